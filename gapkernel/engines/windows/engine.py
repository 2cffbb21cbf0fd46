"""The window kernels' engine over the n-gram index, and the choice between it and `direct`."""

from __future__ import annotations

from gapkernel.backends.costs import COSTS
from gapkernel.backends.ngram_index.engine import (
    Indexed,
    Work,
    choose,
    considers_index,
    match_chance,
    product_seconds,
    unique_depth,
)
from gapkernel.backends.ngram_index.index import Index
from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.tile import new_control
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.windows.direct import WindowPairs
from gapkernel.engines.windows.gapped import index_windows
from gapkernel.engines.windows.neighborhoods import Neighborhood


def windows_engine(
    neighborhood: Neighborhood, alphabet: Alphabet | None, rows: Sequences, columns: Sequences, options: Options
) -> Engine:
    direct = WindowPairs(neighborhood, alphabet, rows, columns, options)
    indexable = considers_index(direct) and not direct.empty and direct.patterns
    return choose(IndexedWindows(direct)) if indexable else direct


class IndexedWindows(Indexed):
    direct: WindowPairs

    def __init__(self, direct: WindowPairs) -> None:
        self.exponent, chance = 1 - direct.strands, match_chance(direct.columns)
        sides = [direct.rows] if direct.symmetric else [direct.rows, direct.columns]
        windows = [direct.strands * int((side.sizes - direct.length + 1).clip(0).sum()) for side in sides]
        each = windows[0] / len(sides[0]), windows[-1] / len(sides[-1])
        steps = entries = most_entries = seconds = 0.0
        for kept, count in direct.patterns.items():
            grams = sum(map(len, sides)) * direct.symbols(direct.columns) ** min(kept, 64)
            shared = min(0.5 + min(windows) * chance**kept, 1)  # the rest of the grams is never stored
            steps += count * sum(windows) * min(kept, 2 * unique_depth(min(windows), chance))
            most_entries += count * min(sum(windows), grams)
            entries += count * min(sum(windows) * shared, grams)
            seconds += count * (COSTS.index_pattern + direct.pairs * product_seconds(*each, chance**kept))
        positions = direct.strands * sum(side.total for side in sides)
        super().__init__(direct, Work(positions, steps, entries, most_entries, seconds))

    def build(self) -> Index | None:
        return index_windows(self.direct.neighborhood, list(self.direct.sides[self.symmetric :]), new_control())
