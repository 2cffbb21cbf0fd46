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
from gapkernel.engines.cpu.windows import diagonals
from gapkernel.engines.cpu.windows.gapped import index_windows, pattern_counts
from gapkernel.engines.neighborhoods import Neighborhood
from gapkernel.settings import Options
from gapkernel.wide import Wide

WINDOW_BYTES = 32  # for each symbol of each strand, while its windows are found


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
        self.symbols = len(columns.tokens if alphabet is None else alphabet.symbols)
        self.empty = min(rows.longest, columns.longest) < self.length
        self.shared_bytes = WINDOW_BYTES * self.strands * (rows.total + columns.total * (not self.symmetric))
        self.scratch_bytes = POSITION_BYTES * self.strands * max(rows.longest, columns.longest) + 2**12

    @property
    def seconds(self) -> float:
        sweeps = self.pairs / max(len(self.rows) * len(self.columns), 1)
        rows, columns = (items.sizes[items.sizes >= self.length] for items in (self.rows, self.columns))
        return sweeps * self.seconds_for(rows, columns) + self.pairs * 8e-9

    def seconds_for(self, queries: np.ndarray, targets: np.ndarray) -> float:
        """The time for all pairs of items of these sizes."""
        distances = self.neighborhood.reach + 1
        levels = diagonals.distances_per_sweep(distances)
        lanes = 32 // np.dtype(diagonals.lane_type(self.length, self.symbols)).itemsize
        sweeps = np.ceil(self.strands * targets / lanes).sum() * -(-distances // levels)
        return float(sweeps * (queries + 12.0).sum() * (0.55 + 0.16 * levels) * 1e-9)

    @cached_property
    def sides(self) -> tuple[Windows, Windows]:
        return self.windows(self.rows, self.columns), self.windows(self.columns, self.columns)

    def windows(self, items: Sequences, partner: Sequences) -> Windows:
        return Windows.of(items, self.length, self.alphabet, partner)

    def ready(self) -> None:
        if not self.empty:
            _ = self.sides

    def block(self, tile: Tile) -> np.ndarray:
        if self.empty:
            return np.zeros((len(tile.rows), len(tile.columns)))
        (rows, columns), (weights, exponent) = self.sides, self.neighborhood.weights
        shape = diagonals.TRIANGLE if tile.diagonal else diagonals.RECTANGLE
        values = diagonals.weighted_pairs(
            rows,
            tile.rows.indices,
            columns,
            tile.columns.indices,
            self.length,
            self.strands,
            weights,
            shape,
            tile.pulse,
        )
        return tile.scale(values, exponent)

    def self_values(self, items: Sequences, band: Band, pulse: np.ndarray) -> Wide:
        values, sizes = np.zeros(len(band)), items.sizes[band.indices]
        if sizes.max() < self.length:
            return Wide.of(values)
        windows, (weights, exponent) = self.windows(items, items), self.neighborhood.weights
        indexed = sizes > self._longest_direct(int(sizes.max()))
        if len(short := band.indices[~indexed]):
            values[~indexed] = diagonals.weighted_pairs(
                windows, short, windows, short, self.length, self.strands, weights, diagonals.DIAGONAL, pulse
            )[0]
        for place in np.flatnonzero(indexed):
            if index := index_windows(self.neighborhood, [windows.item(band.indices[place])], pulse):
                values[place] = index.private[0] / self.strands
        return Wide.of(values, exponent)

    @cached_property
    def patterns(self) -> dict[int, int]:
        return pattern_counts(self.neighborhood)

    def _longest_direct(self, longest: int) -> float:
        """The size past which an item's own value is quicker by its grams, whose cost is only linear."""
        if longest < 1000 or self.options.engine == "dp" or not self.patterns:
            return np.inf
        cell = self.seconds_for(np.array([1000]), np.array([1000])) / 1000**2
        return max(1000, self.strands * STEP * sum(kept * count for kept, count in self.patterns.items()) / cell)
