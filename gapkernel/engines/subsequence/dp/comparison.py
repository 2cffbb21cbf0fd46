"""Raw values for two sets of items, each pair in the narrowest arithmetic that holds it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gapkernel.backends.simd.emitter import Machine
from gapkernel.core.tile import STOP
from gapkernel.encoding.sequences import Sequences, renumber
from gapkernel.encoding.similarity import Matches
from gapkernel.engines.subsequence.dp.driver import BELOW, DIAGONAL, RECTANGLE, TRIANGLE, run
from gapkernel.engines.subsequence.dp.packs import Packing, pack
from gapkernel.engines.subsequence.dp.program import Derivative, Program, program
from gapkernel.engines.subsequence.dp.variants import Precision
from gapkernel.engines.subsequence.recurrence import Recurrence

KEPT_QUERIES = 16  # packs are kept for a call with this few queries, where making them would show
TABLE_ENTRIES = 2**21  # a block is split until its table of soft matches is this small
LARGEST_TABLE = 2**27  # of a single pair


class Values(NamedTuple):
    """mantissas · 2^exponents by [plane, query, target]. The planes are each total and, if wanted, its derivative."""

    mantissas: np.ndarray
    exponents: np.ndarray | int

    def overwritten(self, place: tuple[np.ndarray, ...], other: Values, where: np.ndarray | bool = True) -> Values:
        exponents = np.broadcast_to(self.exponents, self.mantissas.shape).astype(np.int64)
        for mine, theirs in zip((self.mantissas, exponents), other, strict=True):
            mine[:, place[0], place[1]] = np.where(where, theirs, mine[:, place[0], place[1]])
        return Values(self.mantissas, exponents)


@dataclass(frozen=True, eq=False)
class Comparison:
    """A recurrence between the items of two collections."""

    recurrence: Recurrence
    queries: Sequences  # with the targets' codes, unless there are soft matches
    targets: Sequences
    matches: Matches | None
    dtype: str
    machine: Machine
    longest: int  # no shared subsequence is longer
    derivatives: tuple[Derivative, ...] = ()
    each_length: bool = False

    def values(
        self, rows: np.ndarray, columns: np.ndarray, shape: int, control: np.ndarray, key: bytes | None = None
    ) -> Values:
        """`rows` are queries and `columns` targets, both by ascending size. Packs are kept under `key`, if any."""
        if not self.recurrence.levels(self.longest):
            return self._zeros(rows, columns, shape)
        if self.matches is not None:
            return self._soft(self.matches, rows, columns, shape, control)
        return self._widening(self._precisions(rows, columns), rows, columns, shape, control, key)

    def _precisions(self, rows: np.ndarray, columns: np.ndarray) -> list[Precision]:
        sizes = int(self.queries.sizes[rows[-1]]), int(self.targets.sizes[columns[-1]])
        narrow = self.dtype == "float32" and self.recurrence.fits_float32(*sizes)
        return ["float32", "float64", "wide"] if narrow else ["float64", "wide"]

    def _widening(
        self,
        precisions: list[Precision],
        rows: np.ndarray,
        columns: np.ndarray,
        shape: int,
        control: np.ndarray,
        key: bytes | None = None,
        table: np.ndarray | None = None,
        lost_bits: int = 0,
    ) -> Values:
        """Compute in the first precision, and what overflows there again in the next."""
        precision, *wider = precisions
        longest = self.recurrence.horizon(self.longest)
        chosen = program(
            self.recurrence, longest, precision, self.machine, self.derivatives, self.each_length, lost_bits
        )
        if chosen is None:
            return self._widening(wider, rows, columns, shape, control, key, table, lost_bits)
        values = self._run(chosen, rows, columns, shape, control, key, table)
        if not wider or control[STOP] or np.isfinite(values.mantissas).all():
            return values
        failed = ~np.isfinite(values.mantissas).all(axis=0)
        i, j = np.flatnonzero(failed.any(axis=1)), np.flatnonzero(failed.any(axis=0))
        if shape in (TRIANGLE, BELOW):
            i = j = np.union1d(i, j)
        again = self._widening(
            wider, rows[j if shape == DIAGONAL else i], columns[j], shape, control, None, table, lost_bits
        )
        return values.overwritten(np.ix_(i, j), again, failed[np.ix_(i, j)])

    def _run(
        self,
        chosen: Program,
        rows: np.ndarray,
        columns: np.ndarray,
        shape: int,
        control: np.ndarray,
        key: bytes | None,
        table: np.ndarray | None,
    ) -> Values:
        sizes = self.queries.sizes[rows]
        packing = Packing.of(chosen, sizes[len(sizes) // 2], int(sizes[-1]), 0 if table is None else len(table))
        if key and len(self.queries) <= KEPT_QUERIES:
            packs = self.targets.memo(("packs", key, packing), lambda: pack(self.targets, columns, packing))
        else:
            packs = pack(self.targets, columns, packing)
        sums = run(chosen, self.queries, rows, packs, shape, table, control)
        if chosen.variant.each_length and chosen.variant.scaled:
            self._undo_gains(sums.reshape(chosen.levels, -1, *sums.shape[1:]))
        if chosen.variant.precision != "wide":
            return Values(sums, chosen.exponent)
        return Values(sums[::2], np.where(sums[::2], sums[1::2], 0).astype(np.int64) + chosen.exponent)

    def _undo_gains(self, totals: np.ndarray) -> None:
        """In the scaled form, a total k levels below the last is too large by decay^−k."""
        g, below = self.recurrence.decay, np.arange(len(totals))[::-1].reshape(-1, 1, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.derivatives:
                totals[:, 1] += below / g * totals[:, 0]
            totals *= g ** below[:, None]

    def _soft(self, matches: Matches, rows: np.ndarray, columns: np.ndarray, shape: int, control: np.ndarray) -> Values:
        """Compute with a table of only the symbols that these items hold."""
        (queries, left), (targets, right) = _compact(self.queries, rows), _compact(self.targets, columns)
        entries = len(left) * len(right)
        if entries > TABLE_ENTRIES // (16 if shape == DIAGONAL else 1) and len(rows) * len(columns) > 1:
            return self._halves(rows, columns, shape, control, len(left) > len(right))
        if entries > LARGEST_TABLE:
            raise MemoryError(
                f"soft matching of two items with {len(left):,} and {len(right):,} distinct tokens needs a table of "
                f"more than {LARGEST_TABLE:,} entries; split the items"
            )
        weakest = matches.weakest(left, right)
        precisions: list[Precision] = self._precisions(rows, columns) if weakest else ["wide"]
        lost_bits = math.ceil(-math.log2(weakest) * self.recurrence.levels(self.longest) - 1e-6) if weakest else 0
        local = replace(self, queries=queries, targets=targets)
        everything = np.arange(len(rows)), np.arange(len(columns))
        return local._widening(precisions, *everything, shape, control, None, matches.table(left, right), lost_bits)

    def _halves(self, rows: np.ndarray, columns: np.ndarray, shape: int, control: np.ndarray, by_rows: bool) -> Values:
        values, i, j = self._zeros(rows, columns, shape), np.arange(len(rows)), np.arange(len(columns))
        if shape != RECTANGLE:
            low, high = np.array_split(j, 2)
            parts = [(low, low, shape), (high, high, shape)] + [(high, low, RECTANGLE)] * (shape != DIAGONAL)
        elif (by_rows and len(rows) > 1) or len(columns) == 1:
            parts = [(half, j, shape) for half in np.array_split(i, 2)]
        else:
            parts = [(i, half, shape) for half in np.array_split(j, 2)]
        for i, j, part in parts:
            if not control[STOP]:
                place = np.ix_(i[:1] * 0 if shape == DIAGONAL else i, j)
                values = values.overwritten(place, self.values(rows[i], columns[j], part, control))
        return values

    def _zeros(self, rows: np.ndarray, columns: np.ndarray, shape: int) -> Values:
        totals = self.recurrence.levels(self.longest) if self.each_length else 1
        planes = totals * (1 + len(self.derivatives))
        return Values(np.zeros((planes, 1 if shape == DIAGONAL else len(rows), len(columns))), 0)


def _compact(items: Sequences, indices: np.ndarray) -> tuple[Sequences, np.ndarray]:
    """These items with their codes renumbered from 0, and the codes they had."""
    some = items.take(indices)
    codes, used = renumber(some.codes)
    return Sequences(codes, some.sizes, []), np.array(used, np.int64)
