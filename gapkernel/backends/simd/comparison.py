"""Raw values for a tile of two collections: each pair in the narrowest arithmetic that holds it, in bounded memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

import numpy as np

from gapkernel.backends.retry import in_halves, retry_overflowed
from gapkernel.backends.simd.batches import Batch, TokenFactors
from gapkernel.backends.simd.cell import Precision, Program
from gapkernel.backends.simd.driver import BELOW, PAIRED, RECTANGLE, TRIANGLE
from gapkernel.backends.simd.emitter import Machine
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.matches import Matches
from gapkernel.encoding.sequences import Sequences
from gapkernel.numerics.packed import pack, unpack
from gapkernel.numerics.wide import Wide

PRECISIONS: tuple[Precision, ...] = get_args(Precision)
PAIRED_COST = 3  # of a pair with a query of its own, against one in a rectangle


class Values(NamedTuple):
    """mantissas · 2^exponents by [plane, query, target]. The planes are each total and its derivatives, if any."""

    mantissas: np.ndarray
    exponents: np.ndarray | int

    @staticmethod
    def unpacked(numbers: np.ndarray) -> Values:
        wide = unpack(numbers)
        return Values(wide.mantissa, wide.exponent)

    def packed(self) -> np.ndarray:
        return pack(Wide.of(*self))


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison(ABC):
    """A recurrence between the items of two collections. A family's subclass says which program computes it."""

    queries: Sequences  # with the targets' codes, unless there are soft matches
    targets: Sequences
    dtype: str
    machine: Machine
    room: int  # the bytes that each of these may take: the packs, the edge, a table of soft matches and its profile
    matches: Matches | None = None
    weights: TokenFactors | None = None
    pairs: tuple[np.ndarray, np.ndarray] | None = None  # if given, a tile has one row, and its columns number these

    @abstractmethod
    def program(self, precision: Precision, rows: np.ndarray, columns: np.ndarray, weakest: float) -> Program | None:
        """The program for these queries and targets, or None if this precision cannot keep their error bound.

        `weakest` is the least match of one of their symbols with itself, or 1. There is always a wide program.
        """

    @property
    def planes(self) -> int:
        return 1

    def finish(self, program: Program, sums: np.ndarray) -> None:
        """Turn the sweep's sums into the recurrence's values, in place, where the two differ."""
        return

    def paired(self, rows: np.ndarray, columns: np.ndarray, control: np.ndarray) -> Wide:
        """By [plane, i], the value of query rows[i] and target columns[i]. The targets come by ascending size."""
        return Wide.of(*self._paired(rows, columns, control, 0, 1.0))[:, 0]

    def values(self, tile: Tile, tried: int = 0, share: float = 1.0) -> Values:
        """The tile's rows are queries and its columns targets. Its scales are not applied.

        The first `tried` precisions are skipped, and `share` is added to the tile's progress.
        """
        area = len(tile.rows) * len(tile.columns)
        if tile.control[STOP]:
            return self.zeros(tile)

        def smaller(part: Tile) -> np.ndarray:
            return self.values(part, tried, share * len(part.rows) * len(part.columns) / area).packed()

        batch = self._batch(tile)
        if area > 1 and (by_rows := batch.side_to_halve()) is not None:
            del batch  # or each level of halving would keep its own copy of the items
            return Values.unpacked(in_halves(smaller, tile, by_rows))
        programs = (self.program(p, batch.rows, batch.columns, batch.weakest) for p in PRECISIONS[tried:])
        program = next(filter(None, programs))
        sums, exponents = batch.run(program, tile.control, share)
        del batch
        self.finish(program, sums)
        values, tried = Values(sums, exponents), PRECISIONS.index(program.variant.precision) + 1
        if tried == len(PRECISIONS) or np.isfinite(sums).all():
            return values
        return Values.unpacked(self._retried(values.packed(), tile, tried))

    def zeros(self, tile: Tile) -> Values:
        return Values(np.zeros((self.planes, len(tile.rows), len(tile.columns))), 0)

    def _paired(self, rows: np.ndarray, columns: np.ndarray, control: np.ndarray, tried: int, share: float) -> Values:
        bands = Band(np.zeros(1, np.int64)), Band(np.arange(len(columns)))
        tile = Tile(*bands, Wide.ones(1), Wide.ones(len(columns)), control=control)
        return replace(self, pairs=(rows, columns)).values(tile, tried, share)

    def _retried(self, block: np.ndarray, tile: Tile, tried: int) -> np.ndarray:
        """The packed block with its overflows computed again. If they are scattered, as relatives are, go by pairs."""
        if tile.diagonal:
            block = np.tril(block, -tile.skip_diagonal)  # a pack also computes a few entries that nobody asked for
        j, i = np.nonzero(~np.isfinite(block).all(axis=0).T)
        if self.pairs is not None or PAIRED_COST * len(i) >= len(np.unique(i)) * len(np.unique(j)):
            return retry_overflowed(block, lambda part: self.values(part, tried, 0).packed(), tile)
        again = self._paired(tile.rows.indices[i], tile.columns.indices[j], tile.control, tried, 0)
        block[:, i, j] = again.packed()[:, 0]
        return block

    def _batch(self, tile: Tile) -> Batch:
        rows, columns, key = tile.rows.indices, tile.columns.indices, tile.columns.key
        shape = (BELOW if tile.skip_diagonal else TRIANGLE) if tile.diagonal else RECTANGLE
        if self.pairs is not None:
            rows, columns, shape = self.pairs[0][columns], self.pairs[1][columns], PAIRED
        return Batch(self.queries, self.targets, rows, columns, key, shape, self.matches, self.weights, self.room)
