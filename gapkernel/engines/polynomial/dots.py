"""Dot products of rows that stay in the range of floats, and whose rounding does not grow with the rows' length.

A plain sum of n terms can be off by n roundings, and the polynomial kernel multiplies that error by its degree. So
plain sums are kept to `longest_sum` terms, and are then added by Kahan's compensated summation, which costs two
roundings however many there are.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.sparse_rows import PART, SparseRows, sparse_product
from gapkernel.cached import cached_property
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.tile import STOP, STRIP_ENTRIES, Tile
from gapkernel.encoding.vectors import Vectors
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide, ldexp

PLAIN_SQUARE = 2.0**400  # a row is multiplied as it is if its x · x lies between the inverse of this and this
WIDEST_SLAB = 2**14  # the most coordinates of dense rows that are copied and multiplied at a time


class Magnitudes(NamedTuple):
    exponents: np.ndarray  # row i is divided by 2^exponents[i] before it is multiplied
    squares: Wide  # x · x


def magnitudes(items: Vectors) -> Magnitudes:
    def measure() -> Magnitudes:
        exponents, squares = np.zeros(len(items), np.int64), np.zeros(len(items))
        if items.dense:
            values, starts, stops = items.matrix.ravel(), items.places * items.width, (items.places + 1) * items.width
        else:
            offsets = items.matrix.indptr.astype(np.int64)
            values, starts, stops = items.matrix.data, offsets[:-1], offsets[1:]
        _measure(values, starts, stops, exponents, squares)
        return Magnitudes(exponents, Wide.of(squares, 2 * exponents))

    return items.memo("magnitudes", measure)


class DenseDots:
    """By BLAS, a slab of coordinates at a time. One of the two collections may be sparse."""

    def __init__(self, rows: Vectors, columns: Vectors, longest_sum: int) -> None:
        self.rows, self.columns, self.slab = rows, columns, max(min(rows.width, longest_sum, WIDEST_SLAB), 1)

    def block(self, tile: Tile) -> np.ndarray:
        """The dot products of the tile's rows and columns, each divided by its power of two."""
        with one_blas_thread():
            total = self._product(tile, 0)
            if self.rows.width > self.slab:
                lost = np.zeros_like(total)
                for start in range(self.slab, self.rows.width, self.slab):
                    if tile.control[STOP]:
                        break
                    _add_block(total.ravel(), lost.ravel(), self._product(tile, start).ravel())
        return total

    def _product(self, tile: Tile, start: int) -> np.ndarray:
        left, right = (
            self._slab(self.rows, tile.rows.indices, start),
            self._slab(self.columns, tile.columns.indices, start),
        )
        return np.ascontiguousarray(left @ right.T)

    def _slab(self, items: Vectors, indices: np.ndarray, start: int) -> Any:
        slab = items.matrix[items.places[indices], start : start + self.slab]
        if (exponents := magnitudes(items).exponents[indices]).any():
            if items.dense:
                np.ldexp(slab, -exponents[:, None].astype(np.int32), out=slab)
            else:
                slab.data = ldexp(slab.data, -np.repeat(exponents, np.diff(slab.indptr)))
        return slab


class SparseDots:
    """By the shared sparse product, or by merging each pair of rows where the sums of that would be too long."""

    def __init__(self, rows: Vectors, columns: Vectors, longest_sum: int) -> None:
        self.rows, self.columns = rows, columns
        terms = min(rows.most_entries, columns.most_entries)
        self.merges = min(terms, PART) + terms // PART > longest_sum

    def block(self, tile: Tile) -> np.ndarray:
        """The dot products of the tile's rows and columns, each divided by its power of two."""
        left, right = self._sides
        if not self.merges:
            return sparse_product(left, right, tile)
        out = np.zeros((len(tile.rows), len(tile.columns)))
        sides = ((side.offsets, side.features, side.values) for side in (left, right))
        _merge(*sides, tile.rows.indices, tile.columns.indices, tile.control, out)
        return out

    @cached_property
    def _sides(self) -> tuple[SparseRows, SparseRows]:
        """Both sides over just the coordinates that the columns use, as hashed features may have billions."""
        used = self.columns.memo("used", lambda: np.unique(self.columns.matrix.indices))
        right = self.columns.memo("sparse rows", lambda: _renumbered(self.columns, used))
        return right if self.rows is self.columns else _renumbered(self.rows, used), right


def _renumbered(items: Vectors, used: np.ndarray) -> SparseRows:
    """The rows divided by their powers of two, with each coordinate replaced by its place in `used`, or by −1."""
    matrix, exponents = items.matrix, magnitudes(items).exponents
    features, known = np.empty(matrix.nnz, np.int32), np.append(used, -1)
    for start in range(0, matrix.nnz, STRIP_ENTRIES):
        coordinates = matrix.indices[start : start + STRIP_ENTRIES]
        places = np.searchsorted(used, coordinates)
        features[start : start + STRIP_ENTRIES] = np.where(known[places] == coordinates, places, -1)
    values = ldexp(matrix.data, -np.repeat(exponents, np.diff(matrix.indptr))) if exponents.any() else matrix.data
    return SparseRows(matrix.indptr.astype(np.int64), features, values, len(used))


@jit(_nrt=False, forceinline=True)
def _add(total: float, lost: float, term: float) -> tuple[float, float]:
    """A step of Kahan's summation. `lost` is what rounding has left out of `total` so far."""
    term += lost
    return total + term, term - ((total + term) - total)


@jit(_nrt=False)
def _add_block(total: np.ndarray, lost: np.ndarray, terms: np.ndarray) -> None:
    for k in range(len(total)):
        total[k], lost[k] = _add(total[k], lost[k], terms[k])


@jit(_nrt=False)
def _square(row: np.ndarray, exponent: int) -> float:
    """x · x for the row divided by 2^exponent."""
    total, lost = 0.0, 0.0
    half, rest = math.ldexp(1.0, -exponent // 2), math.ldexp(1.0, -exponent - -exponent // 2)  # the whole may overflow
    for first in range(0, len(row), 4):  # four terms a step, since each step waits for the one before
        terms = 0.0
        for k in range(first, min(first + 4, len(row))):
            terms += (row[k] * half * rest) ** 2
        total, lost = _add(total, lost, terms)
    return total


@jit(_nrt=False)
def _measure(
    values: np.ndarray, starts: np.ndarray, stops: np.ndarray, exponents: np.ndarray, squares: np.ndarray
) -> None:
    for i in range(len(starts)):
        row = values[starts[i] : stops[i]]
        squares[i] = _square(row, 0)
        if not 1 / PLAIN_SQUARE < squares[i] < PLAIN_SQUARE:
            peak = 0.0
            for value in row:
                peak = max(peak, abs(value))
            exponents[i] = math.frexp(peak)[1]
            squares[i] = _square(row, exponents[i])


@jit(_nrt=False)
def _merge(left: Any, right: Any, rows: np.ndarray, columns: np.ndarray, control: np.ndarray, out: np.ndarray) -> None:
    """Each side is (offsets, features, values). A row's features ascend, but for the −1s of the left side."""
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            if stopped(control):
                return
            p, q, total, lost = left[0][row], right[0][column], 0.0, 0.0
            while p < left[0][row + 1] and q < right[0][column + 1]:
                ours, theirs = left[1][p], right[1][q]
                if ours == theirs:
                    total, lost = _add(total, lost, left[2][p] * right[2][q])
                p, q = p + (ours <= theirs), q + (ours >= theirs)
            out[i, j] = total
