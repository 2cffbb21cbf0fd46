"""The features of the algebra: those of a sum's terms, a constant's one feature, and a product's conjunctions."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.kernel import Listed, Scale
from gapkernel.core.options import Options, ParameterPath
from gapkernel.encoding.collection import Encoded
from gapkernel.encoding.operands import operand_of
from gapkernel.engines.custom import FeatureRows, FeatureRowsMap
from gapkernel.kernels.base import Kernel
from gapkernel.matrix.lazy import LazyMatrix, PairMap
from gapkernel.matrix.maps import SumMap, qualified
from gapkernel.numerics.wide import Wide, in_range
from gapkernel.tiles.norms import self_values

MOST_ENTRIES = 5 * 10**7  # conjunctions, over all items


class Linear(NamedTuple):
    """An operation whose raw kernel is factor · Σ terms. Each term's path, such as ("k1", "k2"), leads to it."""

    terms: list[tuple[ParameterPath, Kernel]]
    factor: float = 1.0

    def feature_map(self, matrix: LazyMatrix) -> FeatureMap | None:
        """Each term takes its own route, in an equal part of `max_memory`. If none has features, one pass is better."""
        limit, routes = matrix.options.max_memory, []
        options = replace(matrix.options, max_memory=limit and max(limit // len(self.terms), 1))
        for path, kernel in self.terms:
            sides = operand_of(matrix.rows, path), operand_of(matrix.columns, path)
            route = kernel._feature_map(own := LazyMatrix(kernel, *sides, options, matrix.workload))
            if own.workload is None and options.engine == "auto" and not kernel._is_constant:
                # A model folds only the terms that it then scores sooner.
                route = min(route, PairMap(own), key=lambda either: either.score_seconds(own.rows, 1))
            routes.append((path, route))
        if all(isinstance(route, PairMap | ConstantMap) for _, route in routes):
            return None
        return SumMap(routes, matrix.columns, matrix.options, factor=math.sqrt(self.factor))

    def features(self, items: Encoded, scale: Wide) -> Listed:
        from scipy.sparse import hstack

        scale = scale * Wide.of(self.factor).sqrt()
        found = [kernel._scaled_features(operand_of(items, path), scale) for path, kernel in self.terms]
        if len(found) == 1:
            return found[0]
        names = [qualified(name, path) for (path, _), (_, own) in zip(self.terms, found, strict=True) for name in own]
        return hstack([matrix for matrix, _ in found], format="csr"), names

    def sketch(self, items: Encoded, dim: int, seed: int, options: Options) -> np.ndarray:
        """Sketches with unrelated seeds are nearly orthogonal, so their sum is a sketch of the sum."""
        total = np.zeros((), options.dtype)
        with np.errstate(over="ignore", under="ignore"):
            for place, (path, kernel) in enumerate(self.terms):
                hashed = int.from_bytes(hashlib.shake_256(b"%d %d" % (seed, place)).digest(7))
                own = hashed if len(self.terms) > 1 else seed
                total = total + kernel._sketch(operand_of(items, path), dim, own, options)
            return in_range(total * np.sqrt(np.float64(self.factor)), options.dtype)


class ConstantFeature(FeatureRows):
    """A collection as a constant reads it: every item has the one feature `()`, whose value is the constant's root."""

    def identities(self) -> list[Hashable]:
        return [None] * len(self)

    def fingerprint(self) -> bytes:
        return hashlib.sha256(str(len(self)).encode()).digest()


class ConstantMap(FeatureRowsMap):
    route = "constant"


def conjunctions(first: tuple[Kernel, Encoded], repeats: int, last: tuple[Kernel, Encoded], scale: Scale) -> Listed:
    """The features of first^repeats · last, where each is a kernel with its encoding of the items.

    Row by row, they are every product of one feature from each factor, named by the tuple of their names.
    """
    from scipy.sparse import csr_array

    # The norms of the first factors are moved to the last, so that the products on the way stay in range.
    kernel, items = first
    norms = self_values(kernel._engine(items, items, kernel._exact_options()), items).sqrt()
    factors = [kernel._scaled_features(items, norms.inverse())] * repeats
    factors.append(last[0]._scaled_features(last[1], scale() * norms**repeats))
    with np.errstate(over="ignore"):
        entries = np.prod([np.diff(matrix.indptr).astype(np.float64) for matrix, _ in factors], axis=0).sum()
    if not entries <= MOST_ENTRIES:
        raise MemoryError(f"the product has {entries:.3g} features over all items, past {MOST_ENTRIES:,}; use gram")
    matrix, names = factors[0][0], [(name,) for name in factors[0][1]]
    for factor, factor_names in factors[1:]:
        # Entry n of a row of the product pairs its entry n // width so far with the factor's entry n % width.
        counts, widths = np.diff(matrix.indptr).astype(np.int64), np.diff(factor.indptr)
        rows = np.repeat(np.arange(len(counts)), counts * widths)
        starts = np.concatenate([[0], np.cumsum(counts * widths)])
        left, right = np.divmod(np.arange(len(rows)) - starts[rows], widths[rows])
        left, right = left + matrix.indptr[rows], right + factor.indptr[rows]
        pairs = matrix.indices[left].astype(np.int64) * factor.shape[1] + factor.indices[right]
        used, columns = np.unique(pairs, return_inverse=True)
        with np.errstate(over="ignore"):
            matrix = csr_array((matrix.data[left] * factor.data[right], columns, starts), (len(counts), len(used)))
        names = [(*names[i], factor_names[j]) for i, j in zip(*np.divmod(used, factor.shape[1]), strict=True)]
    return matrix, names
