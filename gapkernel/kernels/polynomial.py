"""The polynomial kernel."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import KW_ONLY

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.feature_map import check_listable
from gapkernel.core.kernel import Listed, Scale
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Items
from gapkernel.encoding.vectors import Vectors, encode_vectors
from gapkernel.engines.polynomial import PolynomialEngine, monomials
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.value import check_number, check_whole, parameter
from gapkernel.numerics.wide import Wide

MOST_DEGREE = 2_500  # the degree multiplies every rounding, and past this the error bound has too little room for them


class Polynomial(Kernel):
    """K(x, z) = (gamma · x·z + coef0)^degree, on the rows of a dense or sparse matrix.

    The features are the conjunctions, or products, of up to `degree` coordinates, named like "x0^2 x3".

    Args:
        degree: a whole number from 1 to 2,500.
        gamma: the factor of the dot product, above 0.
        coef0: the constant, from 0. With 0, every conjunction has exactly `degree` factors.
        normalize: divide by sqrt(K(x, x) · K(z, z)).

    Example:
        >>> gk.Polynomial(2).pair((1, 2), (3, 4))
        144.0
    """

    degree: int = parameter(2, check_whole, most=MOST_DEGREE)
    _: KW_ONLY
    gamma: float = parameter(1.0, check_number)
    coef0: float = parameter(1.0, check_number, zero=True)
    normalize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(_error_factor=self.degree)  # a power multiplies the relative error of the dot product

    def _encode(self, items: Items, name: str) -> Vectors:
        return encode_vectors(items, name)

    def _raw_engine(self, rows: Vectors, columns: Vectors, options: Options) -> Engine:
        return PolynomialEngine(self.degree, self.gamma, self.coef0, rows, columns, options)

    def _features(self, items: Vectors, scale: Scale) -> Listed:
        from scipy.sparse import csr_array, hstack

        # The kernel is a plain power of the dot product of (√gamma · x, √coef0).
        matrix = hstack([items.sparse(), csr_array(np.full((len(items), 1), float(self.coef0 > 0)))], format="csr")
        values = Wide.of(matrix.data) * Wide.of(np.where(matrix.indices < items.width, self.gamma, self.coef0)).sqrt()
        entries = Counter(np.diff(matrix.indptr).tolist())
        count = sum(math.comb(size + self.degree - 1, self.degree) * times for size, times in entries.items())
        check_listable(count, count * (200 + 24 * self.degree), "a smaller degree")
        rows, columns, products, factors = monomials(matrix.indptr, matrix.indices, values, self.degree)
        features = csr_array(((products * scale()[rows]).floats(), (rows, columns)), (len(items), len(factors)))
        return features, [_name(monomial, items) for monomial in factors.tolist()]


def _name(factors: list[int], items: Vectors) -> str:
    powers = Counter(column for column in factors if column < items.width)
    names = ((items.names[column] if items.names else f"x{column}", power) for column, power in powers.items())
    return " ".join(f"{name}^{power}" if power > 1 else name for name, power in names) or "1"
