"""The polynomial kernel: a matrix product, then a power."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.sparse_rows import SparseRows, sparse_product
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.vectors import Vectors
from gapkernel.numerics.wide import Wide, ldexp

PLAIN_ENTRY = 200  # a row whose largest entry is within 2 to the ± this is multiplied as it is
PLAIN_VALUE = 900  # and a block whose self-values are within 2 to the ± this is computed in floats
BLOCK_FLOPS = 2**32  # BLAS cannot be interrupted, so a block is kept to a fraction of a second


class Scaled(NamedTuple):
    """Row i is matrix[i] · 2^exponents[i], so that no dot product leaves the range of floats."""

    matrix: Any
    exponents: np.ndarray
    squares: Wide  # x · x


class PolynomialEngine(Engine):
    """(gamma · x·z + coef0)^degree. The arithmetic is always float64, since the power multiplies any error."""

    rows: Vectors
    columns: Vectors

    def __init__(self, degree: int, gamma: float, coef0: float, rows: Vectors, columns: Vectors, options: Options):
        super().__init__(rows, columns, options)
        self.degree, self.gamma, self.coef0 = degree, gamma, coef0
        self.dense = rows.dense or columns.dense
        width = rows.width if self.dense else 0
        room, most_items = (options.max_memory or np.inf) / 2, Hints.most_items
        while most_items > 16 and (most_items**2 * width > BLOCK_FLOPS or 16 * most_items * width > room):
            most_items //= 2
        self.hints = Hints(
            "features",
            most_items=most_items,
            shared_bytes=0 if self.dense else 4 * rows.matrix.nnz + 40 * columns.matrix.nnz,
            scratch_bytes=16 * most_items * width,  # the two bands' rows
        )

    @property
    def seconds(self) -> float:
        entries = min(side.matrix.size / max(len(side), 1) for side in (self.rows, self.columns))
        pair = COSTS.polynomial_pair + entries * (
            COSTS.polynomial_dense_term if self.rows.dense and self.columns.dense else COSTS.polynomial_sparse_term
        )
        if not (self._plain(self.rows).all() and self._plain(self.columns).all()):
            pair += COSTS.polynomial_squaring * self.degree.bit_length()
        return self.pairs * pair + (self.rows.matrix.size + self.columns.matrix.size) * COSTS.polynomial_entry

    def block(self, tile: Tile) -> np.ndarray:
        (left, right), rows, columns = map(_scaled, (self.rows, self.columns)), tile.rows.indices, tile.columns.indices
        if self.dense:
            with one_blas_thread():
                dots = left.matrix[rows] @ right.matrix[columns].T
        else:
            dots = sparse_product(*self._sparse_rows, tile)
        if self._plain(self.rows)[rows].all() and self._plain(self.columns)[columns].all():
            with np.errstate(under="ignore"):
                dots *= self.gamma
                dots += self.coef0
                return tile.scale(_power(dots, self.degree))
        values = self._value(Wide.of(dots, np.add.outer(left.exponents[rows], right.exponents[columns])))
        return tile.scale(values.mantissa, values.exponent)

    def self_values(self, items: Vectors, band: Band, control: np.ndarray) -> Wide:
        return self._value(_scaled(items).squares[band.indices])

    def _value(self, dots: Wide) -> Wide:
        return (dots * Wide.of(self.gamma) + Wide.of(self.coef0)) ** self.degree

    def _plain(self, items: Vectors) -> np.ndarray:
        def find() -> np.ndarray:
            _, exponents, squares = _scaled(items)
            return (exponents == 0) & (np.abs(self._value(squares).exponent) < PLAIN_VALUE)

        return items.memo(("plain", self.degree, self.gamma, self.coef0), find)

    @cached_property
    def _sparse_rows(self) -> tuple[SparseRows, SparseRows]:
        """Both sides over just the coordinates that the columns use, as hashed features may have billions."""

        def renumbered(items: Vectors) -> SparseRows:
            matrix = _scaled(items).matrix
            places = np.searchsorted(used, matrix.indices)
            features = np.where(np.append(used, -1)[places] == matrix.indices, places, -1)
            return SparseRows(matrix.indptr.astype(np.int64), features.astype(np.int32), matrix.data, len(used))

        used = self.columns.memo("used", lambda: np.unique(self.columns.matrix.indices))
        right = self.columns.memo("sparse rows", lambda: renumbered(self.columns))
        return right if self.symmetric else renumbered(self.rows), right


def _power(base: np.ndarray, degree: int) -> np.ndarray:
    """By squaring, which is many times faster than `pow`."""
    result = base
    for bit in f"{degree:b}"[1:]:
        result = result * result
        if bit == "1":
            result *= base
    return result


def _scaled(items: Vectors) -> Scaled:
    def scale() -> Scaled:
        matrix = items.matrix
        if items.dense:
            peaks = np.maximum(matrix.max(axis=1, initial=0), -matrix.min(axis=1, initial=0))
        else:
            peaks, owners = np.zeros(len(items)), np.repeat(np.arange(len(items)), np.diff(matrix.indptr))
            np.maximum.at(peaks, owners, np.abs(matrix.data))
        exponents = Wide.of(peaks).exponent
        exponents[np.abs(exponents) < PLAIN_ENTRY] = 0
        if exponents.any() and items.dense:
            matrix = ldexp(matrix, -exponents[:, None])
        elif exponents.any():
            matrix = matrix.copy()
            matrix.data = ldexp(matrix.data, -exponents[owners])
        squares = (
            np.einsum("ij,ij->i", matrix, matrix) if items.dense else np.bincount(owners, matrix.data**2, len(items))
        )
        return Scaled(matrix, exponents, Wide.of(squares, 2 * exponents))

    return items.memo("scaled", scale)
