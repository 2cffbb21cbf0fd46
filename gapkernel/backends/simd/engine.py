"""What the engines that run on the sweep share: which side fills the lanes, and how much memory a block takes."""

from __future__ import annotations

import math
from abc import abstractmethod

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.batches import ENTRY_BYTES, symbol_bytes
from gapkernel.backends.simd.comparison import Comparison, Values
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.tile import Tile
from gapkernel.encoding.matches import block_bytes
from gapkernel.encoding.sequences import Sequences
from gapkernel.numerics.wide import Wide

LEAST_ROOM, MOST_ROOM = 2**14, 2**25  # bytes, for each of the four things that `Comparison.room` names
MOST_LANES = 16
MERGED_PLANES = 3  # a block that is put together from halves or retries takes the memory of this many plain ones
SAMPLE = 2**16  # the symbols of a band, as the estimate of a table's size assumes


class SweepEngine(Engine):
    """A recurrence with `states` numbers in a cell.

    `width` is None for hard matches, and otherwise the numbers that each symbol's similarities are computed from.
    """

    rows: Sequences
    columns: Sequences

    def __init__(
        self, rows: Sequences, columns: Sequences, options: Options, states: int, width: int | None, weighted: bool
    ) -> None:
        super().__init__(rows, columns, options)
        self.width = width
        # Columns fill the lanes, unless they are too few.
        self.transposed = len(columns) < min(len(rows), 64)
        longest, each = max(rows.longest, columns.longest), symbol_bytes(width is not None, weighted)
        # What one pair needs cannot be divided. Whatever memory is left decides how many pairs run together.
        edge = longest * states * 8
        fixed = 2 * edge + 2 * longest * each + 2048 * states + 2**15
        growing = [6 * edge, (rows.total + columns.total) * each]
        if width is not None:
            symbols = max(len(rows.tokens), len(columns.tokens)) + 2
            fixed += block_bytes(symbols, width) + min(symbols, longest) * MOST_LANES * 8
            growing += [symbols**2 * 8, symbols * longest * MOST_LANES * 4]
        spare = MOST_ROOM if options.max_memory is None else (options.max_memory - fixed) // 8
        self.room = min(max(spare, LEAST_ROOM), MOST_ROOM)
        scratch = fixed + sum(min(size, self.room) for size in growing)
        self.hints = self.hints.but(scratch_bytes=scratch, planes=1 if width is None else MERGED_PLANES)

    @abstractmethod
    def _compare(self, queries: Sequences, targets: Sequences) -> Comparison: ...

    @abstractmethod
    def _cell_seconds(self, longest: int) -> float:
        """The time of one cell in float64, where the shorter item has at most `longest` symbols."""

    def self_seconds(self, items: Sequences) -> float:
        cell = self._cell_seconds(items.longest)
        if self.width is not None:
            size = max(int(items.total_squares / max(items.total, 1)), 1)  # of the items that take most of the time
            cell += COSTS.soft_gather + self._entry_seconds * (_distinct(items, size) / size) ** 2
        return items.total_squares * cell * (2 if self.width else 1)  # cosines can cancel, which takes a second pass

    def pair_values(self, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide:
        """The value of rows[i[n]] and columns[j[n]] for each n, with a different pair in each lane."""
        comparison, (i, j) = self._comparison, (j, i) if self.transposed else (i, j)
        order = np.lexsort((comparison.queries.sizes[i], comparison.targets.sizes[j]))
        return comparison.paired(i[order], j[order], control)[0, np.argsort(order)] if len(i) else Wide.ones(0)

    def _values(self, comparison: Comparison, tile: Tile) -> Values:
        """By [plane, row, column], without the tile's scales."""
        if not self.transposed:
            return comparison.values(tile)
        mantissas, exponents = comparison.values(tile.turned())
        return Values(mantissas.mT, exponents if isinstance(exponents, int) else exponents.mT)

    @cached_property
    def _comparison(self) -> Comparison:
        return self._compare(*((self.columns, self.rows) if self.transposed else (self.rows, self.columns)))

    def _own_comparison(self, items: Sequences) -> Comparison:
        """The comparison of `rows` or `columns` with itself."""
        if self.symmetric:
            return self._comparison
        kept = self.__dict__.setdefault("_own_comparisons", {})
        if (side := items is self.rows) not in kept:
            kept[side] = self._compare(items, items)
        return kept[side]

    @cached_property
    def _soft_seconds(self) -> float:
        """What soft matches add to a cell of the matrix: its part of the table, and of the profile or of a gather."""
        if self.width is None:
            return 0.0
        sides = [self.columns, self.rows] if self.transposed else [self.rows, self.columns]
        counts = [max(min(side.total, max(SAMPLE, side.longest)), 1) for side in sides]
        distinct = [_distinct(side, count) for side, count in zip(sides, counts, strict=True)]
        while distinct[0] * distinct[1] * ENTRY_BYTES > self.room:  # halve, as the tiles will be
            k = int(distinct[1] > distinct[0])
            counts[k] //= 2
            distinct[k] = _distinct(sides[k], counts[k])
        if counts[1] < 3 * sides[1].total / max(len(sides[1]), 1):  # too few targets to fill the lanes
            reading = COSTS.soft_gather
        else:
            reading = COSTS.soft_profile_entry * distinct[0] / counts[0]
        return reading + (COSTS.soft_batch + self._entry_seconds * math.prod(distinct)) / math.prod(counts)

    @property
    def _entry_seconds(self) -> float:
        return COSTS.soft_table_entry + (self.width or 0) * COSTS.dense_product


def _distinct(items: Sequences, count: int) -> int:
    """How many different symbols there are among the first `count`."""
    return len(items.tokens) if count > 64 * len(items.tokens) else len(np.unique(items.codes[:count]))
