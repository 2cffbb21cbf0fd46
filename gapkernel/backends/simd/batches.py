"""One call of the sweep: its items, and the tables of just the symbols that they hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapkernel.backends.simd.cell import Program
from gapkernel.backends.simd.driver import PAIRED, Factors, Queries, run
from gapkernel.backends.simd.matching import GAP, MATCH
from gapkernel.backends.simd.packs import PADDING, Packing, Packs, pack, partners, striped
from gapkernel.cached import cached_property
from gapkernel.core.tile import STOP
from gapkernel.encoding.matches import Matches
from gapkernel.encoding.sequences import Sequences, renumber
from gapkernel.numerics.wide import Wide

KEPT_QUERIES = 16  # packs are kept for a tile with this few queries, where making them would show
ENTRY_BYTES = 16  # the room given to an entry of a table of soft matches
PAIRED_TABLE = 16  # pairs read only a sliver of their table, so it is kept this many times smaller

Sums = tuple[np.ndarray, np.ndarray | int]  # mantissas and exponents


class TokenFactors(NamedTuple):
    """By [code, MATCH or GAP], the factors of a pair of equal symbols and of one skipped symbol."""

    queries: np.ndarray
    targets: np.ndarray


def symbol_bytes(soft: bool, weighted: bool) -> int:
    """The working memory for a symbol of a batch: its place in a pack, its gap weight, and its renumbering."""
    return 8 + 16 * weighted + 40 * soft


@dataclass(frozen=True, eq=False)
class Batch:
    """Queries `rows` against targets `columns`. The other fields are those of `Comparison`."""

    queries: Sequences
    targets: Sequences
    rows: np.ndarray
    columns: np.ndarray
    key: bytes | None  # of the columns' band
    shape: int
    matches: Matches | None
    weights: TokenFactors | None
    room: int

    def side_to_halve(self) -> bool | None:
        """True if the rows take too much memory, False if the columns do, and None if the batch fits."""
        soft = self.matches is not None
        left = int(self._query_sizes.sum()) if soft or self.shape == PAIRED else 0  # others are read where they lie
        right = int(self.targets.sizes[self.columns].sum())
        if (left + right) * symbol_bytes(soft, self.weights is not None) > self.room:
            return left > right if soft or len(self.columns) > 1 else None
        if not soft:
            return None
        left, right = (len(used) for _, used in self._compact)
        spare = PAIRED_TABLE if self.shape == PAIRED else 1
        return left > right if left * right * ENTRY_BYTES * spare > self.room else None

    @cached_property
    def weakest(self) -> float:
        return 1.0 if self.matches is None else self.matches.weakest(*(used for _, used in self._compact))

    def run(self, program: Program, control: np.ndarray, share: float) -> Sums:
        queries, targets, rows, columns = self.queries, self.targets, self.rows, self.columns
        if self.matches is None:
            factors = Factors() if self.weights is None else self._weighted(program, slice(None), slice(None))
        else:
            (queries, left), (targets, right) = self._compact
            if len(rows) == len(columns) == 1 and len(left) * len(right) * ENTRY_BYTES > self.room:
                return self._in_pieces(program, self.matches, control, share)
            rows, columns = np.arange(len(rows)), np.arange(len(columns))
            factors = self._soft(program, self.matches, left, right)
        sizes, profiled = self._query_sizes, factors.matches is not None and self.shape != PAIRED
        longest = int(sizes.max())
        packing = Packing.of(program, sizes[len(sizes) // 2], longest, self.room, len(left) + 2 if profiled else 0)
        if self.key and len(rows) <= KEPT_QUERIES and self.matches is None:
            packs = targets.memo(("packs", self.key, packing), lambda: pack(targets, columns, packing))
        else:
            packs = pack(targets, columns, packing)
        beside: Packs | None = None
        if self.shape == PAIRED and not (queries is targets and np.array_equal(rows, columns)):
            beside = partners(queries, rows, packs, packing.lanes)
        asked = Queries(queries.codes, queries.offsets, rows, longest, beside)
        return _sums(program, run(program, asked, packs, self.shape, factors, control, share)[0])

    def _in_pieces(self, program: Program, matches: Matches, control: np.ndarray, share: float) -> Sums:
        """One pair whose table would not fit. The target goes by in pieces, each with a table of its own symbols."""
        (query, left), target, variant = self._compact[0], self.targets[self.columns[0]], program.variant
        asked = Queries(query.codes, query.offsets, np.zeros(1, np.int64), len(query.codes))
        # Only the last piece may hold padding, so the others are whole rows. Stripes need no profile, so the table may
        # take its room too.
        rows = 2 * self.room // (len(left) * variant.machine.vector_bytes)
        step = variant.lanes * min(max(rows, 1), program.chunk)
        total, edge = Wide.of(0.0), None
        for start in range(0, len(target), step):
            codes, right = renumber(target[start : start + step])
            packs = striped(codes, np.array([0, len(codes)]), (len(codes),), variant)
            factors = self._soft(program, matches, left, np.array(right))
            sums, edge = run(program, asked, packs, PAIRED, factors, control, share * len(codes) / len(target), edge)
            del factors
            with np.errstate(invalid="ignore"):  # after an overflow
                total += Wide.of(*_sums(program, sums))
            if control[STOP] or not np.isfinite(total.mantissa).all():
                break
        return total.mantissa, total.exponent

    def _soft(self, program: Program, matches: Matches, left: np.ndarray, right: np.ndarray) -> Factors:
        """The factors for these codes of the queries and of the targets, each renumbered from 0."""
        table = np.zeros((len(right) - PADDING, len(left) - PADDING), program.variant.dtype)
        for (i, j), block in matches.blocks(left, right):
            with np.errstate(over="ignore", under="ignore"):
                if self.weights is not None:
                    block *= np.sqrt(
                        np.outer(self.weights.queries[left[i], MATCH], self.weights.targets[right[j], MATCH])
                    )
                table.T[-PADDING:, -PADDING:][i, j] = block if program.match_gain == 1 else block * program.match_gain
        return self._weighted(program, left, right)._replace(matches=table)

    def _weighted(self, program: Program, left: np.ndarray | slice, right: np.ndarray | slice) -> Factors:
        if self.weights is None:
            return Factors()
        weights, gaps = self.weights.queries[left], self.weights.targets[right, GAP]
        return Factors(None, weights, gaps if program.variant.gap_weights else None)

    @cached_property
    def _query_sizes(self) -> np.ndarray:
        return self.queries.sizes[self.rows]

    @cached_property
    def _compact(self) -> list[tuple[Sequences, np.ndarray]]:
        """For each side, its items with their codes renumbered from 0, and the codes that they had."""
        sides = []
        for items, indices in ((self.queries, self.rows), (self.targets, self.columns)):
            some = items.take(indices)
            codes, used = renumber(some.codes)
            sides.append((Sequences(codes, some.sizes, []), np.array(used, np.int64)))
        return sides


def _sums(program: Program, sums: np.ndarray) -> Sums:
    if program.variant.precision != "wide":
        return sums, program.exponent
    return sums[::2], np.where(sums[::2], sums[1::2], 0).astype(np.int64) + program.exponent
