"""The engine that compares every pair of windows."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gapkernel.blocks import Band, Bound, Tile
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import Windows
from gapkernel.engines.cpu.grams.index import POSITION_BYTES
from gapkernel.engines.cpu.grams.indexed import STEP
from gapkernel.engines.cpu.windows.diagonals import DIAGONAL, RECTANGLE, TRIANGLE, Counting
from gapkernel.engines.cpu.windows.gapped import index_windows, pattern_counts
from gapkernel.engines.neighborhoods import Neighborhood
from gapkernel.settings import Options
from gapkernel.wide import Wide

WINDOW_BYTES = 32  # for each symbol of each strand, while its windows are found
SHORT = 2000  # symbols; no index is quicker for an item's own value


class WindowPairs(Bound):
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
        self.shared_bytes = WINDOW_BYTES * self.strands * (rows.total + columns.total * (not self.symmetric))
        self.scratch_bytes = (POSITION_BYTES + 24) * self.strands * max(rows.longest, columns.longest) + 2**12

    @cached_property
    def seconds(self) -> float:
        if self.empty:
            return self.pairs * 8e-9
        rows, columns = (items.sizes[items.sizes >= self.length] for items in (self.rows, self.columns))
        rectangle = self._counting(self.columns).seconds(rows, self.strands * columns)
        return self.pairs * (rectangle / (len(self.rows) * len(self.columns)) + 30e-9)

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
        values = self._counting(self.columns).values(
            rows, tile.rows.indices, columns, tile.columns.indices, self.strands, shape, tile.pulse
        )
        return tile.scale(values, self.neighborhood.weights[1])

    def self_values(self, items: Sequences, band: Band, pulse: np.ndarray) -> Wide:
        values, sizes = np.zeros(len(band)), items.sizes[band.indices]
        if sizes.max() < self.length:
            return Wide.of(values)
        windows, counting = self._windows(items, items), self._counting(items)
        indexed = np.array([size > SHORT and self._index_is_quicker(counting, size) for size in sizes.tolist()])
        if len(short := band.indices[~indexed]):
            values[~indexed] = counting.values(windows, short, windows, short, self.strands, DIAGONAL, pulse)[0]
        for place in np.flatnonzero(indexed):
            if index := index_windows(self.neighborhood, [windows.item(band.indices[place])], pulse):
                values[place] = index.own[0] / self.strands
        return Wide.of(values, self.neighborhood.weights[1])

    def _index_is_quicker(self, counting: Counting, size: int) -> bool:
        """For an item's own value. One genome among short reads would otherwise cost more than all the pairs."""
        steps = self.strands * size * sum(kept * count for kept, count in self.patterns.items())
        direct = counting.seconds(np.array([size]), np.array([self.strands * size]))
        return self.options.engine != "dp" and bool(self.patterns) and steps * STEP < direct

    def _windows(self, items: Sequences, partner: Sequences) -> Windows:
        return Windows.of(items, self.length, self.alphabet, partner)

    def _counting(self, targets: Sequences) -> Counting:
        return targets.memo(
            self.neighborhood, lambda: Counting.of(self.length, self.symbols(targets), self.neighborhood.weights[0])
        )
