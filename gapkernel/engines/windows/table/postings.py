"""Every window of a collection, sorted by the part of the table that it falls in.

Adding the windows to the table in the items' order would miss the cache each time. A part is small enough to stay in
the nearest cache, and its windows come in the items' order, so both sides of each addition are at hand.

Sums are kept in float64 whatever the table's type, and none has more than about 2^15 terms, however often a window
is repeated. That is what keeps the error bound on long runs of one base.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.windows.table.layout import PAD, Layout, cell_of, pack_windows
from gapkernel.engines.windows.weighting import position_weight
from gapkernel.jit import jit

PART_BITS = 12
PART = 1 << PART_BITS  # the cells of a part
PIECE = 2**14  # the most windows in a piece
BLOCK = 2**20  # about the most windows in a block


class Pieces(NamedTuple):
    """The items' windows in runs of at most PIECE, which are gathered into blocks of at most 2^16 pieces."""

    owners: np.ndarray
    firsts: np.ndarray  # the first window of each piece, counted within its item
    blocks: np.ndarray  # the first piece of each block, and then the number of pieces

    @staticmethod
    def of(items: Sequences, length: int) -> Pieces:
        windows = np.maximum(items.sizes - length + 1, 0)
        counts = -(-windows // PIECE)
        owners = np.repeat(np.arange(len(items)), counts)
        firsts = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) * PIECE
        block_of = (np.minimum(windows[owners] - firsts, PIECE) + (BLOCK >> 16)).cumsum() // BLOCK
        return Pieces(owners, firsts, np.flatnonzero(np.diff(block_of, prepend=-1, append=-2)))

    def by_item(self, values: np.ndarray, count: int) -> np.ndarray:
        """For each of `count` items, the sum of its pieces' values."""
        return np.bincount(self.owners, values, count).astype(np.float64, copy=False)


class Source(NamedTuple):
    """A collection as the compiled loops read it."""

    layout: Layout
    codes: np.ndarray
    offsets: np.ndarray
    base_of: np.ndarray  # for each code, its two bits or ABSENT
    pieces: Pieces


class Postings:
    """A posting's low 16 bits are a window's cell within its part, and its high ones are its piece within its block."""

    def __init__(
        self, layout: Layout, items: Sequences, base_of: np.ndarray, profile: np.ndarray, run: Callable[..., None]
    ) -> None:
        self.layout, self.pieces = layout, Pieces.of(items, layout.length)
        blocks, seconds = range(len(self.pieces.blocks) - 1), items.total * COSTS.table_posting / 2
        counts = np.zeros((len(blocks), layout.shape[0] * layout.side >> PART_BITS), np.int64)
        source = Source(layout, items.codes, items.offsets, base_of, self.pieces)
        run(lambda block: _count(source, block, counts[block]), blocks, seconds)
        # Those of part p and block b start at starts[p · len(blocks) + b].
        self.starts = np.concatenate([[0], counts.T.cumsum()])
        self.entries = np.empty(self.starts[-1], np.uint32)
        self.weights = np.empty(len(self.entries), np.uint8) if profile[0] > 1 else None

        def post(block: int) -> None:
            free = self.starts[block : -1 : len(blocks)].copy()
            _post(source, block, free, profile, self.entries, self.weights)

        run(post, blocks, seconds)

    def scatter(self, values: np.ndarray, table: np.ndarray, rows: slice) -> None:
        """Set each cell of these rows to the sum of its windows' values, which are given by piece."""
        _scatter(self._starts_from(rows), self.pieces.blocks, self.entries, self.weights, values, table[rows])

    def gather(self, table: np.ndarray, rows: slice) -> np.ndarray:
        """For each piece, the sum of the cells of those of its windows that fall in these rows."""
        sums = np.zeros(len(self.pieces.owners))
        _gather(self._starts_from(rows), self.pieces.blocks, self.entries, self.weights, table[rows], sums)
        return sums

    def _starts_from(self, rows: slice) -> np.ndarray:
        return self.starts[(rows.start * self.layout.side >> PART_BITS) * (len(self.pieces.blocks) - 1) :]


@jit(_nrt=False)
def piece_cells(source, piece, room):  # type: ignore[no-untyped-def]
    """Put the cells of a piece's windows in `room`. Return their number, and the number of its item's windows."""
    layout, codes, offsets, base_of, pieces = source
    item, first = pieces.owners[piece], pieces.firsts[piece]
    windows = offsets[item + 1] - offsets[item] - layout.length + 1
    count = min(windows - first, PIECE)
    pack_windows(codes[offsets[item] + first :], base_of, layout.length, room[:count])
    for at in range(count):
        if room[at] != ABSENT:
            room[at] = cell_of(layout, np.int64(room[at]))
    return count, windows


@jit
def _count(source, block, counts):  # type: ignore[no-untyped-def]
    cells = np.empty(PIECE, np.int32)
    for piece in range(source.pieces.blocks[block], source.pieces.blocks[block + 1]):
        for at in range(piece_cells(source, piece, cells)[0]):
            if cells[at] != ABSENT:
                counts[np.uint64(cells[at] >> PART_BITS)] += 1


@jit
def _post(source, block, free, profile, entries, weights):  # type: ignore[no-untyped-def]
    cells, first = np.empty(PIECE, np.int32), source.pieces.blocks[block]
    for piece in range(first, source.pieces.blocks[block + 1]):
        count, windows = piece_cells(source, piece, cells)
        for at in range(count):
            cell = cells[at]
            if cell != ABSENT:
                part = np.uint64(cell >> PART_BITS)
                entry = np.uint64(free[part])
                free[part] += 1
                entries[entry] = cell & PART - 1 | piece - first << 16
                if weights is not None:
                    weights[entry] = position_weight(profile, source.pieces.firsts[piece] + at, windows)


@jit
def _scatter(starts, blocks, entries, weights, values, rows):  # type: ignore[no-untyped-def]
    side, count = rows.shape[1] - PAD, len(blocks) - 1
    sums, height = np.zeros(PART), PART // side
    for part in range(len(rows) // height):
        cells, terms = rows[part * height : (part + 1) * height], 0
        for row in range(height):
            cells[row].fill(0)
        for block in range(count):
            own, stop = values[blocks[block] :], starts[part * count + block + 1]
            for first in range(starts[part * count + block], stop, PIECE):
                last = min(first + PIECE, stop)
                _transfer(entries, weights, first, last, own, 16, sums)
                terms += last - first
                if terms > 2 * PIECE:
                    terms = _flush(sums, cells)
        _flush(sums, cells)


@jit(_nrt=False)
def _flush(sums: np.ndarray, cells: np.ndarray) -> int:
    side = cells.shape[1] - PAD
    for row in range(len(cells)):
        source, target = sums[row * side :], cells[row]
        for column in range(side):
            target[column] += source[column]
            source[column] = 0
    return 0


@jit
def _gather(starts, blocks, entries, weights, rows, sums):  # type: ignore[no-untyped-def]
    side, count = rows.shape[1] - PAD, len(blocks) - 1
    cells, height = np.empty(PART), PART // side
    for part in range(len(rows) // height):
        for row in range(height):
            source, target = rows[part * height + row], cells[row * side :]
            for column in range(side):
                target[column] = source[column]
        for block in range(count):
            at = part * count + block
            _transfer(entries, weights, starts[at], starts[at + 1], cells, 0, sums[blocks[block] :])


@jit(_nrt=False)
def _transfer(entries, weights, first, stop, source, shift, target):  # type: ignore[no-untyped-def]
    """Add a value of `source` to one of `target` for each posting, which holds a piece and a cell.

    With a `shift` of 16 the piece's value goes to the cell, and with 0 the cell's value goes to the piece.
    """
    for at in range(np.uint64(first), np.uint64(stop)):
        value = source[np.uint16(entries[at] >> shift)]
        target[np.uint16(entries[at] >> 16 - shift)] += value if weights is None else value * weights[at]
