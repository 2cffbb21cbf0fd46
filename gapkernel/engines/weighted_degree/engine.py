"""The engine of the weighted degree kernel."""

from __future__ import annotations

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.weighted_degree.runs import FEWEST_LANES, LANES, block_sums, lane_type, own_sums
from gapkernel.numerics.wide import Wide


class AlignedRuns(Engine):
    rows: Sequences
    columns: Sequences

    def __init__(self, length: int, shift: int, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.length, self.shift = length, min(shift, max(rows.longest, columns.longest))
        self.unit = length * (length + 1) / 2  # the runs are summed in whole numbers, which are this many times β_k
        self.lane_type, self.burst = lane_type(length, len(columns.tokens))
        lanes = np.dtype(self.lane_type).itemsize * LANES * self._reach(rows.longest, columns.longest, len(columns))
        self.hints = Hints(shared_bytes=0 if self.symmetric else 4 * rows.total, scratch_bytes=lanes + 2**12)

    @property
    def seconds(self) -> float:
        size = min(side.total / max(len(side), 1) for side in (self.rows, self.columns))
        cell = max(COSTS.aligned_cell, COSTS.aligned_own_cell / max(len(self.columns), 1))
        return self.pairs * ((2 * min(self.shift, size) + 1) * (size + 12) * cell + COSTS.aligned_pair)

    def self_seconds(self, items: Sequences) -> float:
        return float(((2 * np.minimum(self.shift, items.sizes) + 1.0) * items.sizes).sum()) * COSTS.aligned_own_cell

    def ready(self) -> None:
        _ = self._translated_rows

    def block(self, tile: Tile) -> np.ndarray:
        sides = (self._translated_rows, tile.rows.indices), (self.columns, tile.columns.indices)
        longest = (int(items.sizes[indices].max()) for items, indices in sides)
        lanes = np.empty((self._reach(next(longest), next(longest), len(tile.columns)), LANES), self.lane_type)
        rows, columns = ((items.codes, items.offsets, indices) for items, indices in sides)
        sums = np.zeros((len(tile.rows), len(tile.columns)))
        block_sums(
            rows,
            columns,
            self.length,
            self.shift,
            self.burst,
            tile.diagonal,
            lanes,
            np.empty(LANES),
            tile.control,
            sums,
        )
        return tile.scale(np.divide(sums, self.unit, out=sums))

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        sums = np.zeros(len(band))
        own_sums(items.codes, items.offsets, band.indices, self.length, self.shift, control, sums)
        return Wide.of(sums / self.unit)

    def _reach(self, longest_row: int, longest_column: int, columns: int) -> int:
        """The positions of the columns that go into lanes."""
        return min(longest_column, longest_row + self.shift) * (columns >= FEWEST_LANES)

    @cached_property
    def _translated_rows(self) -> Sequences:
        return self.rows.translated(self.columns)
