"""The engine that compares every pair of windows."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.ngram_index.index import POSITION_BYTES
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import Windows
from gapkernel.engines.windows.diagonals import DIAGONAL, RECTANGLE, TRIANGLE, Counting, changes_shape
from gapkernel.engines.windows.gapped import index_windows, pattern_counts
from gapkernel.engines.windows.neighborhoods import Neighborhood
from gapkernel.numerics.wide import Wide

WINDOW_BYTES = 32  # for each symbol of each strand, while its windows are found


class WindowPairs(Engine):
    rows: Sequences
    columns: Sequences

    def __init__(
        self,
        neighborhood: Neighborhood,
        alphabet: Alphabet | None,
        rows: Sequences,
        columns: Sequences,
        options: Options,
    ) -> None:
        super().__init__(rows, columns, options)
        self.neighborhood, self.alphabet, self.length = neighborhood, alphabet, neighborhood.length
        self.strands = 2 if alphabet is not None and alphabet.stranded else 1
        self.empty = min(rows.longest, columns.longest) < self.length
        shared = WINDOW_BYTES * self.strands * (rows.total + columns.total * (not self.symmetric))
        symbols, longest = max(map(self.symbols, (rows, columns))), self.strands * max(rows.longest, columns.longest)
        table = 2 * math.prod(changes_shape(self.length, symbols)) + 8 * symbols
        self.hints = Hints(shared_bytes=shared, scratch_bytes=(POSITION_BYTES + 24) * longest + table + 2**12)

    @cached_property
    def seconds(self) -> float:
        if self.empty:
            return self.pairs * COSTS.window_empty_pair
        (rows, _), (_, columns) = (self._costs(items.sizes) for items in (self.rows, self.columns))
        symbols = self.strands * (self.rows.total * COSTS.window_tabulate + self.columns.total * COSTS.window_find)
        return self.pairs * (float(rows.mean() * columns.mean()) + COSTS.window_pair) + symbols

    def self_seconds(self, items: Sequences) -> float:
        return 0.0 if items.longest < self.length else float(np.minimum(*self._own_costs(items.sizes)).sum())

    @cached_property
    def sides(self) -> tuple[Windows, Windows]:
        return self._windows(self.rows, self.columns), self._windows(self.columns, self.columns)

    @cached_property
    def patterns(self) -> dict[int, int]:
        return pattern_counts(self.neighborhood)

    def symbols(self, items: Sequences) -> int:
        return len(items.tokens if self.alphabet is None else self.alphabet.symbols)

    def ready(self) -> None:
        if not self.empty:
            _ = self.sides

    def block(self, tile: Tile) -> np.ndarray:
        if self.empty:
            return np.zeros((len(tile.rows), len(tile.columns)))
        (rows, columns), shape = self.sides, TRIANGLE if tile.diagonal else RECTANGLE
        values = self._counting.values(
            rows, tile.rows.indices, columns, tile.columns.indices, self.strands, shape, tile.control
        )
        return tile.scale(values, self.neighborhood.weights[1])

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        values, sizes = np.zeros(len(band)), items.sizes[band.indices]
        if sizes.max() < self.length:
            return Wide.of(values)
        windows = self._windows(items, items)
        indexed = np.greater(*self._own_costs(sizes))
        if len(short := band.indices[~indexed]):
            values[~indexed] = self._counting.values(windows, short, windows, short, self.strands, DIAGONAL, control)[
                :, 0
            ]
        for place in np.flatnonzero(indexed):
            if index := index_windows(self.neighborhood, [windows.item(band.indices[place])], control):
                values[place] = index.own[0] / self.strands
        return Wide.of(values, self.neighborhood.weights[1])

    def _costs(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._counting.seconds(sizes, self.strands, self.symbols(self.columns))

    def _own_costs(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The time for each item's own value, by sweeps and by an index.

        Without the index, one genome among short reads would cost more than all the pairs.
        """
        swept = np.multiply(*self._costs(sizes)) + self.strands * sizes * COSTS.window_tabulate
        if self.options.engine == "dp" or not self.patterns:
            return swept, np.full(len(sizes), np.inf)
        steps = self.strands * sum(kept * count for kept, count in self.patterns.items())
        return swept, COSTS.index_start + sum(self.patterns.values()) * COSTS.index_pattern + sizes * (
            steps * COSTS.index_step
        )

    def _windows(self, items: Sequences, partner: Sequences) -> Windows:
        return Windows.of(items, self.length, self.alphabet, partner)

    @cached_property
    def _counting(self) -> Counting:
        return self.columns.memo(self.neighborhood, lambda: Counting.of(self.length, self.neighborhood.weights[0]))
