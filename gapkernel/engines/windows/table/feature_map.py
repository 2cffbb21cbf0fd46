"""The feature map of a DNA window kernel, and its postings: the items' windows, sorted by their part of the table.

Adding the windows to the table in the items' order would miss the cache each time. A part is small enough to stay in
the nearest cache, and its windows come in the items' order, so both sides of each addition are at hand.

Sums are kept in float64 whatever the table's type, and none has more than about 2^15 terms, however often a window
is repeated. That is what keeps the error bound on long runs of one base.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.core.threads import batches
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import PIECE, Source, alphabet_of
from gapkernel.engines.windows.table.convolution import PAD, Convolution, Layout, convolution_of, layout_of, runner
from gapkernel.engines.windows.table.weights import TableWeights
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide, ldexp

PART_BITS = 12
PART = 1 << PART_BITS  # the cells of a part
BLOCK = 2**18  # the most symbols in a block
BLOCK_BYTES = 20  # for each of them, while a thread sorts it
MOST_SPAN = 400  # the largest binary exponent of an item's scale; the product of two must fit a float64


class TableMap(FeatureMap):
    """The table has the type of `options.dtype`."""

    route = "table of windows"
    # Windows that are long enough for a slow table make a matrix near the identity, so an SVM needs 9 to 17 products
    # and not 50. Those also write none of a fold's weights, which are two thirds of the usual estimate.
    solver_share = 0.1

    def __init__(self, weighting: Weighting, alphabet: Alphabet | None, items: Sequences, options: Options) -> None:
        super().__init__(items, options)
        self.weighting, self.alphabet, self.open = weighting, alphabet_of(alphabet, items), alphabet is None
        self.layout, self.run = layout_of(weighting.length, self.alphabet.stranded), runner(options.threads)
        one_pass = items.total * COSTS.table_window / 2  # of adding the windows to the table, or reading them
        self.setup_seconds = COSTS.call + items.total * COSTS.table_posting
        self.product_seconds = COSTS.call / 2 + self.layout.seconds(options.dtype) + 2 * one_pass
        starts = 24 * ((items.total + 4 * len(items)) // BLOCK + 1) * (self.layout.cells // PART)
        postings = (5 if weighting.center else 4) * items.total + starts
        # A fold keeps two tables. Each section of a product may hold a sum for every item at once.
        self.weight_bytes = 2 * self.layout.cells * np.dtype(options.dtype).itemsize
        self.block_bytes = BLOCK_BYTES * min(items.total, BLOCK)
        self.bytes = postings + max(self.weight_bytes, self.block_bytes) + 200 * len(items) + 2**17
        self.fold_share = 1 - one_pass / self.product_seconds

    def score_seconds(self, rows: Sequences, columns: int) -> float:
        return rows.total * columns * COSTS.table_lookup

    def ready(self, scale: Wide) -> bool:
        if scale.span > MOST_SPAN:
            return False
        run = runner(self.options.threads_within(self.block_bytes, self.bytes - self.block_bytes))
        self.postings = Postings.of(self.layout, self.weighting.source(self.items, self.alphabet), run)
        self.convolution = convolution_of(self.weighting, self.layout.stranded, self.options.dtype)
        self.scale = scale.floats()[:, None]
        return True

    def fold(self, V: np.ndarray) -> TableWeights:
        counts, (values, exponents) = self.layout.empty(V.shape[1], self.options.dtype), self._scaled(V)
        for table, column in zip(counts, values.T, strict=True):
            scatter = partial(self.postings.scatter, column[self.postings.owners], table)
            self.run(scatter, self.layout.sections, self.postings.seconds)
        tables = self.convolution.applied(counts, self.run)
        return TableWeights(self.weighting, self.alphabet, self.open, self.layout, counts, tables, exponents)

    def product(self, V: np.ndarray) -> np.ndarray:
        values, exponents = self._scaled(V)
        return ldexp(self.postings.product(self.convolution, values, self.run) * self.scale, exponents)

    def _scaled(self, V: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """V times the items' scales, as values · 2^exponents[output] with values near 1 at most, to suit float32."""
        first = np.frexp(np.abs(V).max(axis=0, initial=0))[1]
        values = ldexp(V, -first) * self.scale
        second = np.frexp(np.abs(values).max(axis=0, initial=0))[1]
        return ldexp(values, -second), first + second


class Postings(NamedTuple):
    """Long items are cut into pieces, and the pieces are gathered into blocks of at most 2^16.

    An entry's low 16 bits are a window's cell within its part, and its high ones are its piece within its block.
    """

    owners: np.ndarray  # by piece, its item
    blocks: np.ndarray  # the first piece of each block
    starts: np.ndarray  # the entries of part p and block b start at starts[p · len(blocks) + b]
    entries: np.ndarray
    weights: np.ndarray  # by entry, its position weight. It is empty if they are all 1

    @staticmethod
    def of(layout: Layout, items: Source, run: Callable[..., None], part_bits: int = PART_BITS) -> Postings:
        """A counting sort, in which each block is read once to count its windows and again to place them."""
        pieces, owners = items.pieces()
        blocks, seconds = batches(pieces.sizes.clip(BLOCK >> 16), BLOCK), items.sizes.sum() * COSTS.table_posting / 2
        free = np.zeros((len(blocks), max(layout.shape[0] * layout.side >> part_bits, 1)), np.int64)

        def post(block: int) -> None:
            windows = pieces.take(blocks[block]).windows(1)
            _post(windows, layout.cells_of(windows.packed()), part_bits, free[block], entries, weights)

        entries, weights = np.empty(0, np.uint32), np.empty(0, np.uint8)
        run(post, range(len(blocks)), seconds)
        starts = np.append(0, free.T.cumsum())
        free.T[:] = starts[:-1].reshape(free.T.shape)
        entries, weights = np.empty(starts[-1], np.uint32), np.empty(starts[-1] * (items.profile[0] > 1), np.uint8)
        run(post, range(len(blocks)), seconds)
        return Postings(owners, np.array([block.start for block in blocks], np.int64), starts, entries, weights)

    @property
    def seconds(self) -> float:
        """The time to add the windows to the table, or to read them."""
        return len(self.entries) * COSTS.table_window / 2

    def product(self, convolution: Convolution, V: np.ndarray, run: Callable[..., None]) -> np.ndarray:
        """The raw matrix times V."""
        (table,), out = convolution.layout.empty(1, convolution.factors.dtype), np.empty(V.shape)
        for output in range(V.shape[1]):
            fill, read = partial(self.scatter, V[self.owners, output], table), partial(self.gather, table)
            sums = np.zeros(len(self.owners))
            convolution.apply(table, run, fill=fill, read=read, collect=sums.__iadd__, seconds=self.seconds)
            out[:, output] = np.bincount(self.owners, sums, len(V))
        return out

    def scatter(self, values: np.ndarray, table: np.ndarray, rows: slice) -> None:
        """Set each cell of these rows to the sum of its windows' values, which are given by piece."""
        _scatter(self, values, table[rows], rows.start, np.zeros(PART))

    def gather(self, table: np.ndarray, rows: slice) -> np.ndarray:
        """For each piece, the sum of the cells of those of its windows that fall in these rows."""
        _gather(self, table[rows], rows.start, np.empty(PART), sums := np.zeros(len(self.owners)))
        return sums


@jit(_nrt=False)
def _post(windows, cells, part_bits, free, entries, weights):  # type: ignore[no-untyped-def]
    """Put each window of a block at entries[free[its part]], and move that on. With no entries it only counts."""
    for piece in range(len(windows.offsets) - 1):
        for at in range(np.uint64(windows.offsets[piece]), np.uint64(windows.offsets[piece + 1])):
            if windows.weights[at]:
                part = np.uint64(cells[at] >> part_bits)
                entry = np.uint64(free[part])
                free[part] += 1
                if len(entries):
                    entries[entry] = cells[at] & (1 << part_bits) - 1 | piece << 16
                if len(weights):
                    weights[entry] = windows.weights[at]


@jit(_nrt=False)
def _scatter(postings, values, rows, first_row, sums):  # type: ignore[no-untyped-def]
    height = PART // (rows.shape[1] - PAD)
    for top in range(0, len(rows), height):
        cells, terms = rows[top : top + height], 0
        starts = postings.starts[(first_row + top) // height * len(postings.blocks) :]
        for row in range(height):
            cells[row].fill(0)
        for block, piece in enumerate(postings.blocks):
            for first in range(starts[block], starts[block + 1], PIECE):
                stop = min(first + PIECE, starts[block + 1])
                _transfer(postings, first, stop, values[piece:], 16, sums)
                terms += stop - first
                if terms > 2 * PIECE:
                    terms = _flush(sums, cells)
        _flush(sums, cells)


@jit(_nrt=False, no_cpython_wrapper=True)
def _flush(sums: np.ndarray, cells: np.ndarray) -> int:
    """Move a part's sums into its rows of the table, and return the terms that are left in them."""
    side = cells.shape[1] - PAD
    for row in range(len(cells)):
        source, target = sums[row * side :], cells[row]
        for column in range(side):
            target[column] += source[column]
            source[column] = 0
    return 0


@jit(_nrt=False)
def _gather(postings, rows, first_row, cells, sums):  # type: ignore[no-untyped-def]
    side = rows.shape[1] - PAD
    height = PART // side
    for top in range(0, len(rows), height):
        for row in range(height):
            source, target = rows[top + row], cells[row * side :]
            for column in range(side):
                target[column] = source[column]
        transfer_part(postings, (first_row + top) // height, cells, sums, False)


@jit(_nrt=False, no_cpython_wrapper=True)
def transfer_part(postings: Postings, part: int, cells: np.ndarray, by_piece: np.ndarray, to_cells: bool) -> None:
    """For each window of a part, add its piece's value to its cell, or else its cell's value to its piece."""
    starts = postings.starts[part * len(postings.blocks) :]
    for block, piece in enumerate(postings.blocks):
        if to_cells:
            _transfer(postings, starts[block], starts[block + 1], by_piece[piece:], 16, cells)
        else:
            _transfer(postings, starts[block], starts[block + 1], cells, 0, by_piece[piece:])


@jit(_nrt=False, inline="always")
def _transfer(postings, first, stop, source, shift, target):  # type: ignore[no-untyped-def]
    """Add a value of `source` to one of `target` for each posting, which holds a piece and a cell.

    With a `shift` of 16 the piece's value goes to the cell, and with 0 the cell's value goes to the piece.
    """
    entries, weights = postings.entries, postings.weights
    for at in range(np.uint64(first), np.uint64(stop)):
        value = source[np.uint16(entries[at] >> shift)]
        target[np.uint16(entries[at] >> 16 - shift)] += value * weights[at] if len(weights) else value
