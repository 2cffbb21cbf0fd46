"""From a tile to its raw values, by the sweep.

A `SweepPlan` decides which side of a matrix fills the lanes, and how much memory a block may take. A `Comparison` gives
each pair the narrowest arithmetic that holds it, and halves a tile until it fits that memory. A `Batch` is then one
call of the driver: its items, and the tables of just the symbols that they hold.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar, get_args

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.retry import in_halves, retry_overflowed
from gapkernel.backends.simd.cell import GAP, MATCH, PADDING, Precision, Program
from gapkernel.backends.simd.driver import (
    BELOW,
    PAIRED,
    RECTANGLE,
    TRIANGLE,
    Factors,
    Packing,
    Packs,
    Queries,
    pack_targets,
    partners,
    run,
    striped,
)
from gapkernel.backends.simd.emitter import Machine
from gapkernel.cached import cached_property
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.matches import Matches, block_bytes
from gapkernel.encoding.sequences import Sequences, renumber
from gapkernel.numerics.compiled import pack, unpack
from gapkernel.numerics.wide import Wide

LEAST_ROOM, MOST_ROOM = 2**14, 2**25  # bytes, for each of the four things that `Comparison.room` names
MOST_LANES = 16
MERGED_PLANES = 3  # a block that is put together from halves or retries takes the memory of this many plain ones
SAMPLE = 2**16  # the symbols of a band, as the estimate of a table's size assumes
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
PAIRED_COST = 3  # of a pair with a query of its own, against one in a rectangle
KEPT_QUERIES = 16  # packs are kept for a tile with this few queries, where making them would show
ENTRY_BYTES = 16  # the room given to an entry of a table of soft matches
PAIRED_TABLE = 16  # pairs read only a sliver of their table, so it is kept this many times smaller

C = TypeVar("C", bound="Comparison")


class SweepPlan(Generic[C]):
    """How an engine sweeps its matrix, for a recurrence with `states` numbers in a cell.

    `compare(queries, targets, room)` makes the family's `Comparison`. `width` is None for hard matches, and otherwise
    the numbers that each symbol's similarities are computed from.
    """

    def __init__(
        self,
        compare: Callable[[Sequences, Sequences, int], C],
        rows: Sequences,
        columns: Sequences,
        options: Options,
        *,
        states: int,
        width: int | None,
        weighted: bool,
    ) -> None:
        self.compare, self.rows, self.columns, self.width = compare, rows, columns, width
        self._own_comparisons: dict[bool, C] = {}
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
        self.scratch_bytes = fixed + sum(min(size, self.room) for size in growing)
        self.planes = 1 if width is None else MERGED_PLANES

    def self_seconds(self, items: Sequences, cell: float) -> float:
        """The time of the self-values of `rows` or `columns`, if a cell with hard matches takes `cell` seconds."""
        if self.width is not None:
            size = max(int(items.total_squares / max(items.total, 1)), 1)  # of the items that take most of the time
            cell += COSTS.soft_gather + self._entry_seconds * (_distinct(items, size) / size) ** 2
        return items.total_squares * cell * (2 if self.width else 1)  # cosines can cancel, which takes a second pass

    def pair_values(self, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide:
        """The value of rows[i[n]] and columns[j[n]] for each n, with a different pair in each lane."""
        comparison, (i, j) = self.comparison, (j, i) if self.transposed else (i, j)
        order = np.lexsort((comparison.queries.sizes[i], comparison.targets.sizes[j]))
        return comparison.paired(i[order], j[order], control)[0, np.argsort(order)] if len(i) else Wide.ones(0)

    def values(self, tile: Tile, comparison: C) -> Values:
        """By [plane, row, column], without the tile's scales. `comparison` is this plan's, or a variation of it."""
        if not self.transposed:
            return comparison.values(tile)
        mantissas, exponents = comparison.values(tile.turned())
        return Values(mantissas.mT, exponents if isinstance(exponents, int) else exponents.mT)

    @cached_property
    def comparison(self) -> C:
        queries, targets = (self.columns, self.rows) if self.transposed else (self.rows, self.columns)
        return self.compare(queries, targets, self.room)

    def own_comparison(self, items: Sequences) -> C:
        """The comparison of `rows` or `columns` with itself."""
        if self.rows is self.columns:
            return self.comparison
        if (side := items is self.rows) not in self._own_comparisons:
            self._own_comparisons[side] = self.compare(items, items, self.room)
        return self._own_comparisons[side]

    @cached_property
    def soft_seconds(self) -> float:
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

    @property
    def is_zero(self) -> bool:
        """Whether no pair can share a feature, so that there is no program to run."""
        return False

    def finish(self, program: Program, sums: np.ndarray) -> None:
        """Turn the sweep's sums into the recurrence's values, in place, where the two differ."""
        return

    def paired(
        self, rows: np.ndarray, columns: np.ndarray, control: np.ndarray, tried: int = 0, share: float = 1.0
    ) -> Wide:
        """By [plane, i], the value of query rows[i] and target columns[i]. The targets come by ascending size."""
        bands = Band(np.zeros(1, np.int64)), Band(np.arange(len(columns)))
        tile = Tile(*bands, Wide.ones(1), Wide.ones(len(columns)), control=control)
        return Wide.of(*replace(self, pairs=(rows, columns)).values(tile, tried, share))[:, 0]

    def values(self, tile: Tile, tried: int = 0, share: float = 1.0) -> Values:
        """The tile's rows are queries and its columns targets. Its scales are not applied.

        The first `tried` precisions are skipped, and `share` is added to the tile's progress.
        """
        area = len(tile.rows) * len(tile.columns)
        if tile.control[STOP] or self.is_zero:
            return Values(np.zeros((self.planes, len(tile.rows), len(tile.columns))), 0)

        def smaller(part: Tile) -> np.ndarray:
            return self.values(part, tried, share * len(part.rows) * len(part.columns) / area).packed()

        batch = Batch(self, tile)
        if area > 1 and (by_rows := batch.side_to_halve()) is not None:
            del batch  # or each level of halving would keep its own copy of the items
            return Values.unpacked(in_halves(smaller, tile, by_rows))
        for precision in PRECISIONS[tried:]:
            if program := self.program(precision, batch.rows, batch.columns, batch.weakest):
                break
        assert program is not None
        values = batch.run(program, tile.control, share)
        del batch
        self.finish(program, values.mantissas)
        tried = PRECISIONS.index(precision) + 1
        if tried == len(PRECISIONS) or np.isfinite(values.mantissas).all():
            return values
        return Values.unpacked(self._retried(values.packed(), tile, tried))

    def _retried(self, block: np.ndarray, tile: Tile, tried: int) -> np.ndarray:
        """The packed block, with its overflows computed again in wider arithmetic.

        If only a few scattered pairs overflowed, as when each item has one close relative, just those pairs are run.
        Otherwise it is quicker to run the whole rectangle of their rows and columns.
        """
        if tile.diagonal:
            block = np.tril(block, -tile.skip_diagonal)  # a pack also computes a few entries that nobody asked for
        j, i = np.nonzero(~np.isfinite(block).all(axis=0).T)
        if self.pairs is not None or PAIRED_COST * len(i) >= len(np.unique(i)) * len(np.unique(j)):
            return retry_overflowed(block, lambda part: self.values(part, tried, 0).packed(), tile)
        block[:, i, j] = pack(self.paired(tile.rows.indices[i], tile.columns.indices[j], tile.control, tried, 0))
        return block


class TokenFactors(NamedTuple):
    """By [code, MATCH or GAP], the factors of a pair of equal symbols and of one skipped symbol."""

    queries: np.ndarray
    targets: np.ndarray


def symbol_bytes(soft: bool, weighted: bool) -> int:
    """The working memory for a symbol of a batch: its place in a pack, its gap weight, and its renumbering."""
    return 8 + 16 * weighted + 40 * soft


class Batch:
    """The queries `rows` against the targets `columns`, of which `shape` says which meet."""

    def __init__(self, comparison: Comparison, tile: Tile) -> None:
        self.queries, self.targets = comparison.queries, comparison.targets
        self.matches, self.weights, self.room = comparison.matches, comparison.weights, comparison.room
        self.rows, self.columns, self.key = tile.rows.indices, tile.columns.indices, tile.columns.key
        self.shape = (BELOW if tile.skip_diagonal else TRIANGLE) if tile.diagonal else RECTANGLE
        if comparison.pairs is not None:
            self.rows, self.columns = (side[self.columns] for side in comparison.pairs)
            self.shape = PAIRED
        self._query_sizes = self.queries.sizes[self.rows]

    def side_to_halve(self) -> bool | None:
        """True if the rows take too much memory, False if the columns do, and None if the batch fits."""
        soft = self.matches is not None
        left = int(self._query_sizes.sum()) if soft or self.shape == PAIRED else 0  # other queries are not copied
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

    def run(self, program: Program, control: np.ndarray, share: float) -> Values:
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
            packs = targets.memo(("packs", self.key, packing), lambda: pack_targets(targets, columns, packing))
        else:
            packs = pack_targets(targets, columns, packing)
        beside: Packs | None = None
        if self.shape == PAIRED and not (queries is targets and np.array_equal(rows, columns)):
            beside = partners(queries, rows, packs, packing.lanes)
        asked = Queries(queries.codes, queries.offsets, rows, longest, beside)
        return _as_values(program, run(program, asked, packs, self.shape, factors, control, share)[0])

    def _in_pieces(self, program: Program, matches: Matches, control: np.ndarray, share: float) -> Values:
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
                total += Wide.of(*_as_values(program, sums))
            if control[STOP] or not np.isfinite(total.mantissa).all():
                break
        return Values(total.mantissa, total.exponent)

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
    def _compact(self) -> list[tuple[Sequences, np.ndarray]]:
        """For each side, its items with their codes renumbered from 0, and the codes that they had."""
        sides = []
        for items, indices in ((self.queries, self.rows), (self.targets, self.columns)):
            some = items.take(indices)
            codes, used = renumber(some.codes)
            sides.append((Sequences(codes, some.sizes, []), np.array(used, np.int64)))
        return sides


def _as_values(program: Program, sums: np.ndarray) -> Values:
    if program.variant.precision != "wide":
        return Values(sums, program.exponent)
    mantissas, exponents = sums[::2], sums[1::2]
    return Values(mantissas, np.where(mantissas, exponents, 0).astype(np.int64) + program.exponent)
