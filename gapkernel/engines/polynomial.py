"""The polynomial kernel: a matrix product and then a power, or its explicit monomials.

A plain sum of n terms can be off by n roundings, and the polynomial kernel multiplies that error by its degree. So
plain sums are kept to `longest_sum` terms, and are then added by Kahan's compensated summation, which costs two
roundings however many there are.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.costs import COSTS
from gapkernel.backends.sparse_rows import PART, SparseRows, sparse_product
from gapkernel.cached import cached_property
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP, STRIP_ENTRIES, Band, Tile, scaled
from gapkernel.encoding.vectors import Vectors
from gapkernel.jit import jit
from gapkernel.numerics.wide import TOLERANCE, Wide, ldexp

PLAIN_VALUE = 900  # a block is computed in plain floats if its items' self-values lie within 2 to the ± this
BLOCK_FLOPS = 2**32  # BLAS cannot be interrupted, so one product is kept to a fraction of a second
ROUNDING = 2.0**-53  # the relative error of one operation in float64
# Numbers with exponents have many temporaries, so they are worked on this many at a time, at these bytes for each.
WIDE_STRIP, WIDE_BYTES = 2**12, 160
OTHER_ROUNDINGS = 16  # those that the degree multiplies beside a dot product's: gamma, coef0, the power and the norms
PLAIN_SQUARE = 2.0**400  # a row is multiplied as it is if its x · x lies between the inverse of this and this
WIDEST_SLAB = 2**14  # the most coordinates of dense rows that are copied and multiplied at a time


class PolynomialEngine(Engine):
    """(gamma · x·z + coef0)^degree. The arithmetic is always float64, since the power multiplies any error."""

    rows: Vectors
    columns: Vectors
    dots: DenseDots | SparseDots

    def __init__(self, degree: int, gamma: float, coef0: float, rows: Vectors, columns: Vectors, options: Options):
        super().__init__(rows, columns, options)
        self.degree, self.gamma, self.coef0 = degree, gamma, coef0
        factors = max(degree, options.factors)  # the algebra may raise this kernel to a further power
        longest_sum = max(int(TOLERANCE[options.dtype] / (ROUNDING * factors)) - OTHER_ROUNDINGS, 1)
        if rows.dense or columns.dense:
            self.dots = DenseDots(rows, columns, longest_sum)
            self.hints = _dense_hints(self.dots.slab, options.max_memory)
        else:
            self.dots = SparseDots(rows, columns, longest_sum)
            # The rows are renumbered, and the columns are also turned into postings.
            self.hints = Hints("features", shared_bytes=4 * rows.entries + 40 * columns.entries)
        strip = min(WIDE_STRIP, len(rows) * len(columns)) * WIDE_BYTES
        self.hints = self.hints.but(scratch_bytes=self.hints.scratch_bytes + strip)

    @property
    def seconds(self) -> float:
        entries = min(side.entries / max(len(side), 1) for side in (self.rows, self.columns))
        pair = COSTS.polynomial_pair + entries * (
            COSTS.polynomial_dense_term if self.rows.dense and self.columns.dense else COSTS.polynomial_sparse_term
        )
        if isinstance(self.dots, SparseDots) and self.dots.merges:
            pair += 2 * entries * COSTS.polynomial_entry
        if not (self._plain(self.rows).all() and self._plain(self.columns).all()):
            pair += COSTS.polynomial_squaring * self.degree.bit_length()
        return self.pairs * pair + (self.rows.entries + self.columns.entries) * COSTS.polynomial_entry

    def block(self, tile: Tile) -> np.ndarray:
        dots, rows, columns = self.dots.block(tile), tile.rows.indices, tile.columns.indices
        if self._plain(self.rows)[rows].all() and self._plain(self.columns)[columns].all():
            with np.errstate(under="ignore"):
                dots *= self.gamma
                dots += self.coef0
                return tile.scale(_power(dots, self.degree))
        left, right = magnitudes(self.rows).exponents[rows], magnitudes(self.columns).exponents[columns]
        step = WIDE_STRIP // len(columns) + 1
        for strip in (slice(start, start + step) for start in range(0, len(rows), step)):
            values = self._value(Wide.of(dots[strip], np.add.outer(left[strip], right)))
            dots[strip] = scaled(values.mantissa, tile.row_scale[strip], tile.column_scale, values.exponent)
        return dots

    def self_values(self, items: Vectors, band: Band, control: np.ndarray) -> Wide:
        return self._value(magnitudes(items).squares[band.indices])

    def _value(self, dots: Wide) -> Wide:
        return (dots * Wide.of(self.gamma) + Wide.of(self.coef0)) ** self.degree

    def _plain(self, items: Vectors) -> np.ndarray:
        """For each item, whether its values can be computed in plain floats, without exponents of their own."""

        def find() -> np.ndarray:
            exponents, squares = magnitudes(items)
            return (exponents == 0) & (np.abs(self._value(squares).exponent) < PLAIN_VALUE)

        return items.memo(("plain", self.degree, self.gamma, self.coef0), find)


def _dense_hints(slab: int, max_memory: int | None) -> Hints:
    """Bands whose product is soon done, and whose two copied slabs take at most half of `max_memory`."""
    room, most_items = (max_memory or np.inf) / 2, Hints.most_items
    while most_items > 16 and (most_items**2 * slab > BLOCK_FLOPS or 16 * most_items * slab > room):
        most_items //= 2
    return Hints("features", most_items=most_items, may_widen=max_memory is None, scratch_bytes=16 * most_items * slab)


def _power(base: np.ndarray, degree: int) -> np.ndarray:
    """By squaring, which is many times faster than `pow`."""
    result = base
    for bit in f"{degree:b}"[1:]:
        result = result * result
        if bit == "1":
            result *= base
    return result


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
    # 2^−exponent may fit no float, so it is applied as two factors.
    half, rest = math.ldexp(1.0, -exponent // 2), math.ldexp(1.0, -exponent - -exponent // 2)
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
    """Each pair's dot product, by merging its two rows. A row's features ascend, but for the −1s of the left side."""
    (left_offsets, left_features, left_values), (right_offsets, right_features, right_values) = left, right
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            if stopped(control):
                return
            p, q, total, lost = left_offsets[row], right_offsets[column], 0.0, 0.0
            while p < left_offsets[row + 1] and q < right_offsets[column + 1]:
                ours, theirs = left_features[p], right_features[q]
                if ours == theirs:
                    total, lost = _add(total, lost, left_values[p] * right_values[q])
                p, q = p + (ours <= theirs), q + (ours >= theirs)
            out[i, j] = total


def monomials(
    offsets: np.ndarray, columns: np.ndarray, values: Wide, degree: int
) -> tuple[np.ndarray, np.ndarray, Wide, np.ndarray]:
    """Every product of `degree` entries of a sparse row, times the root of the number of ways to order its factors.

    Returns each product's row, monomial and value, and for each monomial the ascending columns of its factors.
    """
    rows = np.arange(len(offsets) - 1)
    last, repeats = offsets[:-1].astype(np.int64), np.zeros(len(rows))  # the last factor's entry, and its power
    products, orderings = Wide.ones(len(rows)), Wide.ones(len(rows))
    used, codes = np.unique(columns, return_inverse=True)
    kinds, factors = np.zeros(len(rows), np.int64), np.zeros((1, 0), columns.dtype)
    for taken in range(1, degree + 1):  # each product so far gains every factor from its last one on
        choices = offsets[rows + 1] - last
        parents = np.repeat(np.arange(len(rows)), choices)
        skipped = np.arange(len(parents)) - (choices.cumsum() - choices)[parents]
        rows, last, repeats = rows[parents], last[parents] + skipped, np.where(skipped, 1, repeats[parents] + 1)
        products, orderings = products[parents] * values[last], orderings[parents] * Wide.of(taken / repeats)
        distinct, kinds = np.unique(kinds[parents] * len(used) + codes[last], return_inverse=True)
        factors = np.column_stack([factors[distinct // len(used)], used[distinct % len(used)]])
    return rows, kinds, products * orderings.sqrt(), factors
