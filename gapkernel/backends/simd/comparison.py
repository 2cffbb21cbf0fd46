"""From a tile to its raw values, by the sweep.

A `SweepEngine` decides which side of a matrix fills the lanes, and how much memory a block may take. A `Comparison`
gives each pair the narrowest arithmetic that holds it, and halves a tile until it fits that memory. A `Batch` is then
one call of the driver: its items, and the tables of just the symbols that they hold.

Values pass between them as a `Wide` by [plane, query, target], whose planes are each result and its derivatives, if
any. They need not be `settled`: after a sweep in floats, the mantissas are its sums, and a plane has a single exponent.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.cell import GAP, MATCH, PADDING, Cell, Precision, Program
from gapkernel.backends.simd.driver import Packing, pack_targets, paired_queries, run, striped
from gapkernel.backends.simd.sweep import BELOW, PAIRED, RECTANGLE, TRIANGLE, Factors, Packs, Queries
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP, Band, Tile, in_halves, retry_overflowed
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


class SweepEngine(Engine[Sequences]):
    """The engine of a recurrence with `states` numbers in a cell.

    `width` is None for hard matches, and otherwise the numbers that each symbol's similarities are computed from.
    """

    def __init__(
        self, rows: Sequences, columns: Sequences, options: Options, states: int, width: int | None, weighted: bool
    ) -> None:
        super().__init__(rows, columns, options)
        self.width, self._comparisons = width, dict[Hashable, Comparison]()
        # Columns fill the lanes, unless they are too few.
        self.transposed = len(columns) < min(len(rows), 64)
        self.sides = (columns, rows) if self.transposed else (rows, columns)  # the queries and the targets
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
    def compare(self, queries: Sequences, targets: Sequences) -> Comparison:
        """Make the family's comparison of two collections."""

    def finished(self, sums: Wide) -> Wide:
        """The kernel's values from the sweep's sums, where the two differ."""
        return sums

    def block(self, tile: Tile) -> np.ndarray:
        tile = tile.turned() if self.transposed else tile
        values = self.finished(self.comparison(*self.sides).values(tile)[0])
        block = tile.scale(values.mantissa, values.exponent)
        return block.T if self.transposed else block

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        return self.finished(self.comparison(items, items).paired(band.indices, band.indices, control)[0])

    def pair_values(self, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide:
        comparison, (i, j) = self.comparison(*self.sides), (j, i) if self.transposed else (i, j)
        order = np.lexsort((comparison.queries.sizes[i], comparison.targets.sizes[j]))
        return self.finished(comparison.paired(i[order], j[order], control)[0, np.argsort(order)])

    def comparison(self, queries: Sequences, targets: Sequences) -> Any:
        """The result of `compare` for the `sides`, or for one of them with itself, which is made once."""
        key = queries is self.rows, targets is self.rows
        return self._comparisons.get(key) or self._comparisons.setdefault(key, self.compare(queries, targets))

    def own_seconds(self, items: Sequences, cell: float) -> float:
        """The time of the self-values of `rows` or `columns`, if a cell with hard matches takes `cell` seconds."""
        if self.width is not None:
            size = max(int(items.total_squares / max(items.total, 1)), 1)  # of the items that take most of the time
            cell += COSTS.soft_gather + self._entry_seconds() * (_distinct(items, size) / size) ** 2
        return items.total_squares * cell * (2 if self.width else 1)  # cosines can cancel, which takes a second pass

    @cached_property
    def soft_seconds(self) -> float:
        """What soft matches add to a cell of the matrix: its part of the table, and of the profile or of a gather."""
        if self.width is None:
            return 0.0
        counts = [max(min(side.total, max(SAMPLE, side.longest)), 1) for side in self.sides]
        distinct, targets = list(map(_distinct, self.sides, counts)), self.sides[1]
        while math.prod(distinct) * ENTRY_BYTES > self.room:  # halve, as the tiles will be
            k = int(distinct[1] > distinct[0])
            counts[k] //= 2
            distinct[k] = _distinct(self.sides[k], counts[k])
        few_targets = counts[1] < 3 * targets.total / max(len(targets), 1)  # to fill the lanes
        reading = COSTS.soft_gather if few_targets else COSTS.soft_profile_entry * distinct[0] / counts[0]
        return reading + (COSTS.soft_batch + self._entry_seconds() * math.prod(distinct)) / math.prod(counts)

    def _entry_seconds(self) -> float:
        return COSTS.soft_table_entry + (self.width or 0) * COSTS.dense_product


def _distinct(items: Sequences, count: int) -> int:
    """How many different symbols there are among the first `count`."""
    return len(items.tokens) if count > 64 * len(items.tokens) else len(np.unique(items.codes[:count]))


def symbol_bytes(soft: bool, weighted: bool) -> int:
    """The working memory for a symbol of a batch: its place in a pack, its gap weight, and its renumbering."""
    return 8 + 16 * weighted + 40 * soft


class TokenFactors(NamedTuple):
    """By [code, MATCH or GAP], the factors of a pair of equal symbols and of one skipped symbol."""

    queries: np.ndarray
    targets: np.ndarray


@dataclass(frozen=True, eq=False)
class Comparison(ABC):
    """A recurrence between the items of two collections. A family's subclass says which program computes it."""

    queries: Sequences  # with the targets' codes, unless there are soft matches
    targets: Sequences
    dtype: Any  # the narrowest precision to try
    room: int  # the bytes that each of these may take: the packs, the edge, a table of soft matches and its profile
    matches: Matches | None = None
    weights: TokenFactors | None = None
    planes: int = 1
    pairs: tuple[np.ndarray, np.ndarray] | None = None  # if given, a tile has one row, and its columns number these

    @abstractmethod
    def program(self, precision: Precision, batch: Batch) -> Program | None:
        """The program for this batch, or None if this precision cannot keep its error bound. "wide" always can."""

    @property
    def is_zero(self) -> bool:
        """Whether no pair can share a feature, so that there is no program to run."""
        return False

    def paired(
        self, rows: np.ndarray, columns: np.ndarray, control: np.ndarray, tried: int = 0, share: float = 1.0
    ) -> Wide:
        """By [plane, i], the value of query rows[i] and target columns[i]. The targets come by ascending size."""
        tile = row_of_pairs(Wide.ones(len(rows)), control)
        return replace(self, pairs=(rows, columns)).values(tile, tried, share).settled()[:, 0]

    def values(self, tile: Tile, tried: int = 0, share: float = 1.0) -> Wide:
        """The tile's rows are queries and its columns targets. Its scales are not applied.

        The first `tried` precisions are skipped, and `share` is added to the tile's progress.
        """
        area = len(tile.rows) * len(tile.columns)
        if tile.control[STOP] or self.is_zero or not area:
            return _with_exponent(np.zeros((self.planes, len(tile.rows), len(tile.columns))), 0)

        def smaller(part: Tile) -> np.ndarray:
            return pack(self.values(part, tried, share * len(part.rows) * len(part.columns) / area))

        batch = Batch(self, tile)
        if area > 1 and (by_rows := batch.side_to_halve()) is not None:
            del batch  # or each level of halving would keep its own copy of the items
            return unpack(in_halves(smaller, tile, by_rows))
        tried = max(tried, PRECISIONS.index(self.dtype))
        while (program := self.program(PRECISIONS[tried], batch)) is None:
            tried += 1
        values = batch.run(program, tile.control, share)
        del batch
        if program.cell.precision == "wide" or np.isfinite(values.mantissa).all():
            return values
        return unpack(self._retried(pack(values), tile, tried + 1))

    def _retried(self, block: np.ndarray, tile: Tile, tried: int) -> np.ndarray:
        """The packed block, with its overflows computed again in wider arithmetic.

        If only a few scattered pairs overflowed, as when each item has one close relative, just those pairs are run.
        Otherwise it is quicker to run the whole rectangle of their rows and columns.
        """
        if tile.diagonal:
            block = np.tril(block, -tile.skip_diagonal)  # a pack also computes a few entries that nobody asked for
        j, i = np.nonzero(~np.isfinite(block).all(axis=0).T)
        if self.pairs is not None or PAIRED_COST * len(i) >= len(np.unique(i)) * len(np.unique(j)):
            return retry_overflowed(block, lambda part: pack(self.values(part, tried, 0)), tile)
        block[:, i, j] = pack(self.paired(tile.rows.indices[i], tile.columns.indices[j], tile.control, tried, 0))
        return block


def row_of_pairs(scales: Wide, control: np.ndarray) -> Tile:
    """The tile of all the `pairs` of a comparison, each with its scale."""
    return Tile(Band(np.zeros(1, np.int64)), Band(np.arange(len(scales))), Wide.ones(1), scales, control=control)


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
        self.sizes = self.queries.sizes[self.rows], self.targets.sizes[self.columns]

    def side_to_halve(self) -> bool | None:
        """True if the rows take too much memory, False if the columns do, and None if the batch fits."""
        soft = self.matches is not None
        left = int(self.sizes[0].sum()) if soft or self.shape == PAIRED else 0  # other queries are not copied
        right = int(self.sizes[1].sum())
        if (left + right) * symbol_bytes(soft, self.weights is not None) > self.room:
            return left > right if soft or len(self.columns) > 1 else None
        if not soft:
            return None
        left, right = (len(used) for _, used in self._compact)
        spare = PAIRED_TABLE if self.shape == PAIRED else 1
        return left > right if left * right * ENTRY_BYTES * spare > self.room else None

    @property
    def weakest(self) -> float:
        """The least match of one of the batch's symbols with itself, or 1."""
        return 1.0 if self.matches is None else self.matches.weakest(*(used for _, used in self._compact))

    def run(self, program: Program, control: np.ndarray, share: float) -> Wide:
        queries, targets, rows, columns = self.queries, self.targets, self.rows, self.columns
        left: Any = slice(None)
        right, profiled = left, 0
        if self.matches is not None:
            (queries, left), (targets, right) = self._compact
            if len(rows) == len(columns) == 1 and len(left) * len(right) * ENTRY_BYTES > self.room:
                return self._in_pieces(program, control, share)
            rows, columns = np.arange(len(rows)), np.arange(len(columns))
            profiled = 0 if self.shape == PAIRED else len(left) - PADDING
        packing = Packing.of(program, self.sizes[0], self.room, profiled)
        build = partial(pack_targets, targets, columns, packing)
        kept = self.key and len(rows) <= KEPT_QUERIES and self.matches is None
        packs = targets.memo(("packs", self.key, packing), build) if kept else build()
        if self.shape == PAIRED:
            asked = paired_queries(
                queries, rows, packs, program.cell, queries is targets and np.array_equal(rows, columns)
            )
        else:
            asked = Queries(
                queries.codes, queries.offsets[rows], self.sizes[0], packs.symbols, int(self.sizes[0].max())
            )
        job = run(program, asked, packs, self.shape, self._factors(program.cell, packs, left, right), control, share)
        return _as_values(program, job.out)

    def _in_pieces(self, program: Program, control: np.ndarray, share: float) -> Wide:
        """One pair whose table would not fit. The target goes by in pieces, each with a table of its own symbols."""
        (query, left), target, cell = self._compact[0], self.targets[self.columns[0]], program.cell
        # Only the last piece may hold padding, so the others are whole rows. Stripes need no profile, so the table may
        # take its room too.
        rows = 2 * self.room // (len(left) * cell.machine.vector_bytes)
        step = cell.lanes * min(max(rows, 1), program.chunk)
        total, scratch = Wide.of(0.0), None
        for start in range(0, len(target), step):
            codes, right = renumber(target[start : start + step])
            packs = striped(codes, np.array([0, len(codes)]), (len(codes),), cell)
            asked = Queries(query.codes, query.offsets, query.sizes, packs.symbols, query.longest)
            factors = self._factors(cell, packs, left, np.array(right))
            job = run(program, asked, packs, RECTANGLE, factors, control, share * len(codes) / len(target), scratch)
            with np.errstate(invalid="ignore"):  # after an overflow
                total += _as_values(program, job.out).settled()
            scratch = job.scratch
            del factors, job  # so that this table is freed before the next is made
            if control[STOP] or not np.isfinite(total.mantissa).all():
                break
        return total

    def _factors(self, cell: Cell, packs: Packs, left: np.ndarray, right: np.ndarray) -> Factors:
        """The factors where the queries' codes stand for those in `left`, and the packs' for those in `right`."""
        table, weights, row_gaps = None, None, None
        if self.weights is not None:
            weights, target_weights = self.weights.queries[left], self.weights.targets[right]
        if cell.gap_weights:
            row_gaps = target_weights[:, GAP].take(packs.symbols, mode="clip").astype(cell.dtype, copy=False)
        if self.matches is not None:
            table = np.zeros((len(right) - PADDING, len(left) - PADDING), cell.dtype)
            for (i, j), block in self.matches.blocks(left, right):
                with np.errstate(over="ignore", under="ignore"):
                    if weights is not None:
                        block *= np.sqrt(np.outer(weights[i, MATCH], target_weights[j, MATCH]))
                    table.T[-PADDING:, -PADDING:][i, j] = block
        return Factors(table, weights if cell.match_weights or cell.gap_weights else None, row_gaps)

    @cached_property
    def _compact(self) -> list[tuple[Sequences, np.ndarray]]:
        """For each side, its items with their codes renumbered from 0, and the codes that they had."""
        return [compact(self.queries, self.rows), compact(self.targets, self.columns)]


def compact(items: Sequences, indices: np.ndarray) -> tuple[Sequences, np.ndarray]:
    """These items with their codes renumbered from 0, and the codes that they had."""
    some = items.take(indices)
    codes, used = renumber(some.codes)
    return Sequences(codes, some.sizes, []), np.array(used, np.int64)


def _with_exponent(floats: np.ndarray, exponent: int) -> Wide:
    return Wide(floats, np.full((len(floats), 1, 1), exponent))


def _as_values(program: Program, sums: np.ndarray) -> Wide:
    if program.cell.precision != "wide":
        return _with_exponent(sums, program.exponent)
    mantissas, exponents = sums[::2], sums[1::2]
    return Wide(mantissas, np.where(mantissas, exponents, 0).astype(np.int64) + program.exponent)
