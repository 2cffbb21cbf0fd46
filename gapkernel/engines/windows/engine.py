"""Choosing a window kernel's engine and feature map, and the engine over the n-gram index."""

from __future__ import annotations

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.patterns import WindowLister
from gapkernel.backends.listing.sparse_map import sparse_map
from gapkernel.backends.ngram_index.engine import (
    Indexed,
    Work,
    choose,
    match_chance,
    product_seconds,
    unique_depth,
)
from gapkernel.backends.ngram_index.index import Index
from gapkernel.backends.planner import features_may_gain
from gapkernel.core.engine import Engine
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.core.tile import new_control
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.windows.direct import CenteredPairs, WindowPairs
from gapkernel.engines.windows.gapped import index_windows, pattern_weights
from gapkernel.engines.windows.neighborhoods import Gaps
from gapkernel.engines.windows.table.feature_map import TableMap, has_table
from gapkernel.engines.windows.weighting import Weighting


def windows_engine(
    weighting: Weighting, alphabet: Alphabet | None, rows: Sequences, columns: Sequences, options: Options
) -> Engine:
    direct = (CenteredPairs if weighting.center else WindowPairs)(weighting, alphabet, rows, columns, options)
    indexable = features_may_gain(direct) and not direct.empty and direct.patterns
    return choose(IndexedWindows(direct)) if indexable else direct


def windows_map(
    weighting: Weighting, alphabet: Alphabet | None, items: Sequences, options: Options
) -> FeatureMap | None:
    """The table for DNA, and otherwise sparse rows with a feature for each window and pattern of open positions."""
    if has_table(weighting, alphabet, items):
        return TableMap(weighting, alphabet, items, options)
    if not (patterns := pattern_weights(weighting)):
        return None
    lister = WindowLister(items.tokens, weighting.length, patterns, alphabet)
    lister.named = isinstance(weighting, Gaps)  # the patterns are the features of no other kernel
    return sparse_map(lister, items, options)


class IndexedWindows(Indexed):
    """Blocks from the n-gram index, whose size and time are estimated pattern by pattern."""

    direct: WindowPairs

    def __init__(self, direct: WindowPairs) -> None:
        self.exponent, chance = 1 - direct.strands, match_chance(direct.columns)
        sides = [direct.rows] if direct.symmetric else [direct.rows, direct.columns]
        windows = [direct.strands * int((side.sizes - direct.length + 1).clip(0).sum()) for side in sides]
        each = windows[0] / len(sides[0]), windows[-1] / len(sides[-1])
        steps = entries = most_entries = seconds = 0.0
        for kept, count in direct.patterns.items():
            grams = sum(map(len, sides)) * direct.symbols(direct.columns) ** min(kept, 64)
            shared = min(0.5 + min(windows) * chance**kept, 1)  # an n-gram that occurs once is not stored
            steps += count * sum(windows) * min(kept, 2 * unique_depth(min(windows), chance))
            most_entries += count * min(sum(windows), grams)
            entries += count * min(sum(windows) * shared, grams)
            seconds += count * (COSTS.index_pattern + direct.pairs * product_seconds(*each, chance**kept))
        positions = direct.strands * sum(side.total for side in sides)
        super().__init__(direct, Work(positions, steps, entries, most_entries, seconds))
        self.hints = self.hints.but(definite=direct.hints.definite)

    def build(self) -> Index | None:
        return index_windows(self.direct.weighting, list(self.direct.sides[self.symmetric :]), new_control())
