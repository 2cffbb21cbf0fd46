"""The engines of the window kernels, and the choice of an engine and of a feature map."""

from __future__ import annotations

import math

import numpy as np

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
from gapkernel.backends.ngram_index.index import POSITION_BYTES, Index
from gapkernel.backends.planner import features_may_gain
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile, new_control
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import Windows, base_codes
from gapkernel.engines.windows.diagonals import RECTANGLE, TRIANGLE, Counting, changes_shape
from gapkernel.engines.windows.gapped import index_windows, pattern_counts, pattern_weights
from gapkernel.engines.windows.near.pairs import Workspace
from gapkernel.engines.windows.near.sums import cross_values, pair_seconds
from gapkernel.engines.windows.neighborhoods import Gaps
from gapkernel.engines.windows.own_values import OwnValues
from gapkernel.engines.windows.table.feature_map import TableMap
from gapkernel.engines.windows.table.layout import MOST_TABLE_LENGTH
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.numerics.wide import Wide

WINDOW_BYTES = 32  # for each symbol of each strand, while its windows are found


def windows_engine(
    weighting: Weighting, alphabet: Alphabet | None, rows: Sequences, columns: Sequences, options: Options
) -> Engine:
    direct = (CenteredPairs if weighting.center else WindowPairs)(weighting, alphabet, rows, columns, options)
    indexable = features_may_gain(direct) and not direct.empty and pattern_counts(direct.weighting)
    return choose(IndexedWindows(direct)) if indexable else direct


def windows_map(
    weighting: Weighting, alphabet: Alphabet | None, items: Sequences, options: Options
) -> FeatureMap | None:
    """The table for DNA, and otherwise sparse rows with a feature for each window and pattern of open positions."""
    if weighting.length <= MOST_TABLE_LENGTH and base_codes(items, alphabet) is not None:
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
        for kept, count in pattern_counts(direct.weighting).items():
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
        return index_windows(self.direct.weighting, self.direct.sides[self.symmetric :], new_control())


class WindowPairs(Engine):
    """Blocks from the sweeps of `diagonals`, in time that grows with the product of two items' sizes."""

    rows: Sequences
    columns: Sequences

    def __init__(
        self, weighting: Weighting, alphabet: Alphabet | None, rows: Sequences, columns: Sequences, options: Options
    ) -> None:
        super().__init__(rows, columns, options)
        self.weighting, self.alphabet, self.length = weighting, alphabet, weighting.length
        self.strands = 2 if alphabet is not None and alphabet.stranded else 1
        self.empty = min(rows.longest, columns.longest) < self.length
        shared = WINDOW_BYTES * self.strands * (rows.total + columns.total * (not self.symmetric))
        symbols, longest = max(map(self.symbols, (rows, columns))), self.strands * max(rows.longest, columns.longest)
        table = 2 * math.prod(changes_shape(self.length, symbols)) + 8 * symbols
        scratch = max((POSITION_BYTES + 24) * longest + table + 2**12, Workspace.bytes(longest) * (symbols <= 4))
        self.hints = Hints(
            shared_bytes=0 if weighting.center else shared, scratch_bytes=scratch, definite=weighting.definite
        )

    @cached_property
    def seconds(self) -> float:
        if self.empty:
            return self.pairs * COSTS.window_pair
        sides = self.rows.sizes, self.columns.sizes
        sweeps = min(self._pair_seconds(*sides), self._pair_seconds(*sides[::-1]))
        symbols = self.strands * (self.rows.total * COSTS.window_tabulate + self.columns.total * COSTS.window_find)
        return self.pairs * (sweeps + COSTS.window_pair) + symbols

    def self_seconds(self, items: Sequences) -> float:
        return self._own(items).seconds

    @cached_property
    def sides(self) -> list[Windows]:
        return [Windows.of(items, self.length, self.alphabet, self.columns) for items in (self.rows, self.columns)]

    def symbols(self, items: Sequences) -> int:
        return len(items.tokens if self.alphabet is None else self.alphabet.symbols)

    def ready(self) -> None:
        if not self.empty:
            _ = self.sides

    def block(self, tile: Tile) -> np.ndarray:
        if self.empty:
            return np.zeros((len(tile.rows), len(tile.columns)))
        sizes = self.rows.sizes[tile.rows.indices], self.columns.sizes[tile.columns.indices]
        # The two sides play different parts in the loops, so a lopsided block may be quicker as its transpose.
        if not tile.diagonal and self._pair_seconds(*sizes[::-1]) < self._pair_seconds(*sizes):
            values = self._values(tile.turned(), transposed=True).T
        else:
            values = self._values(tile, transposed=False)
        return tile.scale(values, self.weighting.weights[1])

    def _values(self, tile: Tile, transposed: bool) -> np.ndarray:
        rows, columns = self.sides[::-1] if transposed else self.sides
        shape = TRIANGLE if tile.diagonal else RECTANGLE
        return Counting.of(self.weighting).values(
            rows.chosen(tile.rows.indices), columns.chosen(tile.columns.indices), self.strands, shape, tile.control
        )

    def _pair_seconds(self, rows: np.ndarray, columns: np.ndarray) -> float:
        """The mean time for a pair of a row and a column of these sizes."""
        kinds = self.symbols(self.columns)
        (across, _), (_, steps) = (
            Counting.of(self.weighting).seconds(sizes, self.strands, kinds) for sizes in (rows, columns)
        )
        return float(across.mean() * steps.mean() + self.strands * rows.mean() * COSTS.window_tabulate / len(columns))

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        return Wide.of(self._own(items).values(band.indices, control), self.weighting.weights[1])

    def _own(self, items: Sequences) -> OwnValues:
        return OwnValues(self.weighting, self.alphabet, items, self.options)


class CenteredPairs(WindowPairs):
    """The sweeps cannot weigh positions, so a kernel with a center lists its close pairs of windows."""

    @cached_property
    def seconds(self) -> float:
        screening = self.strands * self.size_products * pair_seconds(self.weighting)
        return screening + self.pairs * self.columns.total / max(len(self.columns), 1) * COSTS.near_base

    def ready(self) -> None:
        pass

    def _values(self, tile: Tile, transposed: bool) -> np.ndarray:
        sides = (self.columns, self.rows) if transposed else (self.rows, self.columns)
        rows, columns = (
            (items, self.alphabet.translation(items), band.indices)  # type: ignore[union-attr]
            for items, band in zip(sides, (tile.rows, tile.columns), strict=True)
        )
        return cross_values(self.weighting, self.strands, rows, columns, tile.diagonal, tile.control)

    def _pair_seconds(self, rows: np.ndarray, columns: np.ndarray) -> float:
        """Only what depends on the order of the sides: a column is loaded again for each row."""
        return float(columns.mean()) * COSTS.near_base
