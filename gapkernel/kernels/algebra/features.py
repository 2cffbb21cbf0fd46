"""The features of the algebra: a sum's maps side by side, a constant's one feature, and a product's conjunctions."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gapkernel.core.feature_map import FeatureMap, FeatureWeights
from gapkernel.core.options import Options, ParameterPath
from gapkernel.encoding.collection import Encoded
from gapkernel.encoding.operands import operand_of
from gapkernel.engines.custom import FeatureRows, FeatureRowsMap
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.hooks import Listed
from gapkernel.matrix.lazy import LazyMatrix, PairMap
from gapkernel.matrix.maps import ScaledMap
from gapkernel.numerics.wide import Wide, in_range

if TYPE_CHECKING:
    from scipy.sparse import csr_array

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
        whole = SumMap(routes, matrix.columns, matrix.options)
        return whole if self.factor == 1 else ScaledMap(whole, math.sqrt(self.factor))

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


def qualified(name: Any, path: ParameterPath) -> Any:
    """A term's feature as its sum names it: ("k1", ("k2", name)) for the path ("k1", "k2")."""
    for operand in reversed(path):
        name = operand, name
    return name


class SumMap(FeatureMap):
    """The maps of a sum's terms, side by side."""

    def __init__(self, terms: list[tuple[ParameterPath, FeatureMap]], items: Encoded, options: Options) -> None:
        super().__init__(items, options)
        self.paths, self.maps = [path for path, _ in terms], [term for _, term in terms]
        self.route = " + ".join(dict.fromkeys(term.route for term in self.maps))
        self.setup_seconds = sum(term.setup_seconds for term in self.maps)
        self.product_seconds = sum(term.product_seconds for term in self.maps)
        folding = sum(term.fold_share * term.product_seconds for term in self.maps)
        self.fold_share = folding / (self.product_seconds or 1)
        self.solver_share = max(term.solver_share for term in self.maps)
        self._count_bytes()

    def _count_bytes(self) -> None:
        self.bytes = sum(term.bytes for term in self.maps)
        self.weight_bytes = sum(term.weight_bytes for term in self.maps)

    def ready(self, scale: Wide) -> bool:
        built = all(term.ready(scale) for term in self.maps)
        self._count_bytes()
        return built

    def columns_seconds(self, columns: int) -> float:
        return sum(term.columns_seconds(columns) for term in self.maps)

    def score_seconds(self, rows: Encoded, columns: int) -> float:
        terms = zip(self.paths, self.maps, strict=True)
        return sum(term.score_seconds(operand_of(rows, path), columns) for path, term in terms)

    def fold(self, V: np.ndarray) -> FeatureWeights:
        return SumWeights(self.paths, [term.fold(V) for term in self.maps])

    def product(self, V: np.ndarray) -> np.ndarray:
        return sum((term.product(V) for term in self.maps), np.zeros(V.shape))

    def sparse_rows(self) -> csr_array | None:
        from scipy.sparse import hstack

        rows = [term.sparse_rows() for term in self.maps]
        return None if any(own is None for own in rows) else rows[0] if len(rows) == 1 else hstack(rows, format="csr")


@dataclass(frozen=True, eq=False)
class SumWeights(FeatureWeights):
    paths: list[ParameterPath]
    terms: list[FeatureWeights]

    def scores(self, items: Any, scale: Wide, options: Options) -> np.ndarray:
        found = [
            term.scores(operand_of(items, path), scale, options)
            for path, term in zip(self.paths, self.terms, strict=True)
        ]
        return np.sum(found, axis=0)

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]] | None:
        features = []
        for path, term in zip(self.paths, self.terms, strict=True):
            if (own := term.top_features(k)) is None:
                return None
            features += [(qualified(name, path) if len(self.terms) > 1 else name, weights) for name, weights in own]
        return sorted(features, key=lambda feature: -np.abs(feature[1]).max())[:k]


class ConstantFeature(FeatureRows):
    """A collection as a constant reads it: every item has the one feature `()`, whose value is the constant's root."""

    def identities(self) -> list[Hashable]:
        return [None] * len(self)

    def fingerprint(self) -> bytes:
        return hashlib.sha256(str(len(self)).encode()).digest()


class ConstantMap(FeatureRowsMap):
    route = "constant"


def conjoin(factors: list[Listed]) -> Listed:
    """Row by row, every product of one feature from each factor, named by the tuple of their names."""
    from scipy.sparse import csr_array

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
