"""Where each window is in the table.

A window is read as a left half a, a middle base m if its length is odd, and a right half whose reverse complement is b.
Its cell is row a and column b of plane m. Hamming distances are the same in this spelling, and the window's reverse
complement is simply row b and column a of the plane of m's complement.

So when both strands count, the table is symmetric. For an odd length only the planes of A and C are then stored, which
halves the work, and for any length only the forward strand of each item is ever read.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from gapkernel.jit import jit

MOST_TABLE_LENGTH = 13  # the table of one more base takes 2 GB in float64
PAD = 16  # unused cells after each row, so that the cells of a column do not all fall in one set of the cache
LEAST_SIDE_BITS = 6  # the transform works on 64 cells at a time, so shorter halves are padded with zeros


class Layout(NamedTuple):
    length: int
    stranded: bool
    side_bits: int  # a plane has 2^side_bits rows and columns
    mirrored: np.ndarray  # the reverse complement of each half
    places: np.ndarray  # by position, where a window's base lies among those of its cell's number, from the lowest

    @property
    def side(self) -> int:
        return 1 << self.side_bits

    @property
    def shape(self) -> tuple[int, int]:
        """The planes are stacked one below the other."""
        planes = 1 if self.length % 2 == 0 else 2 if self.stranded else 4
        return planes * self.side, self.side + PAD

    @property
    def cells(self) -> int:
        return self.shape[0] * self.shape[1]

    def cells_of(self, windows: np.ndarray, padded: bool = False) -> np.ndarray:
        """The number of each packed window's cell or, if `padded`, its index in the flattened table."""
        _find_cells(self, windows.ravel(), self.side + PAD * padded, cells := np.empty(windows.size, np.int64))
        return cells.reshape(windows.shape)


def has_table(length: int, symbols: int) -> bool:
    return length <= MOST_TABLE_LENGTH and symbols <= 4


@cache
def layout_of(length: int, stranded: bool) -> Layout:
    half, bits = length // 2, max(length & ~1, LEAST_SIDE_BITS)
    mirrored = np.arange(4**half, dtype=np.uint16)[::-1].reshape((4,) * half).T.ravel().copy()
    places = [*reversed(range(bits // 2, bits // 2 + half)), *[bits] * (length % 2), *range(half)]
    return Layout(length, stranded, bits, mirrored, np.array(places))


@jit(_nrt=False, inline="always")
def cell_of(layout: Layout, window: int, stride: int) -> int:
    """row · stride + column, for a window of two bits a base with its first base highest."""
    half_bits, odd = layout.length & ~1, layout.length & 1
    row, column = window >> half_bits + 2 * odd, int(layout.mirrored[np.uint64(window & (1 << half_bits) - 1)])
    middle = window >> half_bits & 3 * odd
    flip = -(middle >> 1 & layout.stranded)  # all ones to take the other strand; a branch would mispredict
    swap = (row ^ column) & flip
    return ((middle ^ 3 & flip) << layout.side_bits | row ^ swap) * stride + (column ^ swap)


@jit(_nrt=False)
def _find_cells(layout: Layout, windows: np.ndarray, stride: int, out: np.ndarray) -> None:
    for at in range(len(out)):
        out[at] = cell_of(layout, windows[at], stride)
