"""The polynomial kernel: a matrix product and then a power, or its explicit monomials.

A plain sum of n terms can be off by n roundings, and the polynomial kernel multiplies that error by its degree. So
plain sums are kept to `longest_sum` terms, and are then added by Kahan's compensated summation, which costs two
roundings however many there are.

Dense rows go through BLAS, and so does one dense collection with a sparse one. Two sparse ones take the shared sparse
product. A row whose square could leave the range of floats is first divided by a power of two.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.sparse_rows import PART, SCRATCH_BYTES, SparseRows, sparse_product
from gapkernel.cached import cached_property
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP, STRIP_ENTRIES, Band, Tile, scaled
from gapkernel.encoding.vectors import Vectors
from gapkernel.jit import jit
from gapkernel.numerics.compiled import kahan
from gapkernel.numerics.wide import TOLERANCE, Wide, ldexp

PLAIN_VALUE = 900  # a block is computed in plain floats if its items' self-values lie within 2 to the ± this
BLOCK_FLOPS = 2**32  # BLAS cannot be interrupted, so one product is kept to a fraction of a second
ROUNDING = 2.0**-53  # the relative error of one operation in float64
# Numbers with exponents have many temporaries, so they are worked on this many at a time, at these bytes for each.
WIDE_STRIP, WIDE_BYTES = 2**12, 160
OTHER_ROUNDINGS = 16  # those that the degree multiplies beside a dot product's: gamma, coef0, the power and the norms
PLAIN_SQUARE = 2.0**400  # a row is multiplied as it is if its x · x lies between the inverse of this and this
WIDEST_SLAB = 2**14  # the most coordinates of dense rows that are copied and multiplied at a time


class PolynomialEngine(Engine[Vectors]):
    """(gamma · x·z + coef0)^degree. The arithmetic is always float64, since the power multiplies any error."""

    def __init__(self, degree: int, gamma: float, coef0: float, rows: Vectors, columns: Vectors, options: Options):
        super().__init__(rows, columns, options)
        self.degree, self.gamma, self.coef0 = degree, gamma, coef0
        self.linear = (degree, gamma, coef0) == (1, 1, 0)  # then the rows' powers of two can join the tile's scales
        factors = max(degree, options.factors)  # the algebra may raise this kernel to a further power
        longest_sum = max(int(TOLERANCE[options.dtype] / (ROUNDING * factors)) - OTHER_ROUNDINGS, 1)
        terms = min(rows.most_entries, columns.most_entries)
        self.sparse = not (rows.dense or columns.dense)
        self.compensates = self.sparse and min(terms, PART) + terms // PART > longest_sum
        self.slab = max(min(rows.width, longest_sum, WIDEST_SLAB), 1)
        whole = self.sparse and not self.compensates
        self.hints = Hints("features") if whole else _slab_hints(self.slab * (1 + self.sparse), options.max_memory)
        scratch = self.hints.scratch_bytes + self.sparse * SCRATCH_BYTES
        strip = 0 if self.linear else min(WIDE_STRIP, len(rows) * len(columns)) * WIDE_BYTES
        # Sparse rows are renumbered, and sparse columns are also turned into postings.
        shared = self.sparse * (4 * rows.entries + 40 * columns.entries)
        self.hints = self.hints.but(shared_bytes=shared, scratch_bytes=scratch + strip)

    @property
    def seconds(self) -> float:
        entries = min(side.entries / max(len(side), 1) for side in (self.rows, self.columns))
        pair = COSTS.polynomial_pair + entries * (
            COSTS.polynomial_dense_term if self.rows.dense and self.columns.dense else COSTS.polynomial_sparse_term
        )
        if not (self.linear or (self._plain(self.rows).all() and self._plain(self.columns).all())):
            pair += COSTS.polynomial_squaring * self.degree.bit_length()
        return self.pairs * pair + (self.rows.entries + self.columns.entries) * COSTS.polynomial_entry

    def block(self, tile: Tile) -> np.ndarray:
        with nullcontext() if self.sparse else one_blas_thread():
            dots = _total(self._sparse_dots(tile) if self.sparse else self._dense_dots(tile), tile.control)
        rows, columns = tile.rows.indices, tile.columns.indices
        left, right = magnitudes(self.rows).exponents[rows], magnitudes(self.columns).exponents[columns]
        if self.linear:
            return tile.rescaled(Wide.of(1.0, left), Wide.of(1.0, right)).scale(dots)
        if self._plain(self.rows)[rows].all() and self._plain(self.columns)[columns].all():
            with np.errstate(under="ignore"):
                dots *= self.gamma
                dots += self.coef0
                return tile.scale(_power(dots, self.degree))
        step = WIDE_STRIP // len(columns) + 1
        for strip in (slice(start, start + step) for start in range(0, len(rows), step)):
            values = self._value(Wide.of(dots[strip], np.add.outer(left[strip], right)))
            dots[strip] = scaled(values.mantissa, tile.row_scale[strip], tile.column_scale, values.exponent)
        return dots

    def self_values(self, items: Vectors, band: Band, control: np.ndarray) -> Wide:
        squares = magnitudes(items).squares[band.indices]
        return squares if self.linear else self._value(squares)

    def _dense_dots(self, tile: Tile) -> Iterator[np.ndarray]:
        """The dot products of the divided rows and columns, over one slab of coordinates after another."""

        def slab(items: Vectors, band: Band, start: int) -> Any:
            part = items.matrix[items.places[band.indices], start : start + self.slab]
            return divided(part, magnitudes(items).exponents[band.indices])

        for start in range(0, max(self.rows.width, 1), self.slab):
            yield np.ascontiguousarray(slab(self.rows, tile.rows, start) @ slab(self.columns, tile.columns, start).T)

    def _sparse_dots(self, tile: Tile) -> Iterator[np.ndarray]:
        """The same for sparse rows. A slab is the next few entries of each row, unless whole rows are short enough."""
        left, right = self._sides
        if not self.compensates:
            yield sparse_product(left, right, tile)
            return
        starts, stops = left.offsets[tile.rows.indices], left.offsets[tile.rows.indices + 1]
        slab_tile = replace(tile, rows=Band(np.arange(len(starts))), diagonal=False)
        for start in range(0, max((stops - starts).max(), 1), self.slab):
            entries = starts[:, None] + np.arange(start, start + self.slab)
            inside = entries < stops[:, None]
            offsets, entries = np.append(0, inside.sum(axis=1).cumsum()), entries[inside]
            slab = SparseRows(offsets, left.features[entries], left.values[entries], left.width)
            yield sparse_product(slab, right, slab_tile)

    @cached_property
    def _sides(self) -> tuple[SparseRows, SparseRows]:
        right = self.columns.memo("sparse rows", lambda: _renumbered(self.columns, self.columns))
        return right if self.symmetric else _renumbered(self.rows, self.columns), right

    def _value(self, dots: Wide) -> Wide:
        return (dots * Wide.of(self.gamma) + Wide.of(self.coef0)) ** self.degree

    def _plain(self, items: Vectors) -> np.ndarray:
        """For each item, whether its values can be computed in plain floats, without exponents of their own."""

        def find() -> np.ndarray:
            exponents, squares = magnitudes(items)
            return (exponents == 0) & (np.abs(self._value(squares).exponent) < PLAIN_VALUE)

        return items.memo(("plain", self.degree, self.gamma, self.coef0), find)


def _slab_hints(slab: int, max_memory: int | None) -> Hints:
    """Bands whose product is soon done, and whose two copied slabs take at most half of `max_memory`."""
    room, most_items = (max_memory or np.inf) / 2, Hints.most_items
    while most_items > 16 and (most_items**2 * slab > BLOCK_FLOPS or 16 * most_items * slab > room):
        most_items //= 2
    return Hints("features", most_items=most_items, may_widen=max_memory is None, scratch_bytes=16 * most_items * slab)


def _total(blocks: Iterator[np.ndarray], control: np.ndarray) -> np.ndarray:
    """The compensated sum of the slabs' blocks, of which there is at least one."""
    total, lost = next(blocks), None
    while not control[STOP] and (block := next(blocks, None)) is not None:
        lost = np.zeros(total.size) if lost is None else lost
        _add_block(total.ravel(), lost, block.ravel())
    return total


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


def divided(matrix: Any, exponents: np.ndarray) -> Any:
    """A dense or sparse matrix with row i divided by 2^exponents[i]. It is copied only if that changes it."""
    if not exponents.any():
        return matrix
    if isinstance(matrix, np.ndarray):
        return ldexp(matrix, -exponents[:, None])
    data = ldexp(matrix.data, -np.repeat(exponents, np.diff(matrix.indptr)))
    return type(matrix)((data, matrix.indices, matrix.indptr), matrix.shape)


def _renumbered(items: Vectors, columns: Vectors) -> SparseRows:
    """The rows divided by their powers of two, over just the coordinates that `columns` uses."""
    matrix, (place_of, width) = items.matrix, items.numbering(columns)
    features = np.empty(matrix.nnz, np.int32)
    for start in range(0, matrix.nnz, STRIP_ENTRIES):
        features[start : start + STRIP_ENTRIES] = place_of(matrix.indices[start : start + STRIP_ENTRIES])
    values = divided(matrix, magnitudes(items).exponents).data
    return SparseRows(matrix.indptr.astype(np.int64), features, values, width)


@jit(_nrt=False)
def _add_block(total: np.ndarray, lost: np.ndarray, terms: np.ndarray) -> None:
    for k in range(len(total)):
        total[k], lost[k] = kahan(total[k], lost[k], terms[k])


@jit(_nrt=False)
def _square(row: np.ndarray, exponent: int) -> float:
    """x · x for the row divided by 2^exponent."""
    total, lost, factor = 0.0, 0.0, math.ldexp(1.0, -exponent)
    for first in range(0, len(row), 4):  # four terms a step, since each step waits for the one before
        terms = 0.0
        for k in range(first, min(first + 4, len(row))):
            terms += (row[k] * factor) ** 2
        total, lost = kahan(total, lost, terms)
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
            exponents[i] = min(max(math.frexp(peak)[1], -1000), 1000)  # so that 2^−exponent is a normal float
            squares[i] = _square(row, exponents[i])


def monomials(
    offsets: np.ndarray, columns: np.ndarray, values: Wide, degree: int
) -> tuple[np.ndarray, np.ndarray, Wide, np.ndarray]:
    """Every product of `degree` entries of a sparse row, times the root of the number of ways to order its factors.

    Returns each product's row, monomial and value, and for each monomial the ascending columns of its factors.
    """
    rows = np.arange(len(offsets) - 1)
    # For each product so far: the entry that is its last factor, how often it has that factor, and its monomial's code.
    last, repeats, kinds = offsets[:-1].astype(np.int64), np.zeros(len(rows)), np.zeros(len(rows), np.int64)
    products, orderings = Wide.ones(len(rows)), Wide.ones(len(rows))
    used, codes = np.unique(columns, return_inverse=True)
    factors = np.zeros((1, 0), columns.dtype)
    for taken in range(1, degree + 1):
        # Each product becomes the parent of one for each entry from its last factor on, so that factors stay in order.
        choices = offsets[rows + 1] - last
        parents = np.repeat(np.arange(len(rows)), choices)
        skipped = np.arange(len(parents)) - (choices.cumsum() - choices)[parents]
        rows, last, repeats = rows[parents], last[parents] + skipped, np.where(skipped, 1, repeats[parents] + 1)
        products, orderings = products[parents] * values[last], orderings[parents] * Wide.of(taken / repeats)
        distinct, kinds = np.unique(kinds[parents] * len(used) + codes[last], return_inverse=True)
        factors = np.column_stack([factors[distinct // len(used)], used[distinct % len(used)]])
    return rows, kinds, products * orderings.sqrt(), factors
