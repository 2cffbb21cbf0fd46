"""The choice of a product's route, and the feature map of a sum, a multiple or a normalised kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import MakeEngine
from gapkernel.core.feature_map import FeatureMap, FeatureWeights
from gapkernel.core.options import Options, ParameterPath
from gapkernel.encoding.collection import Encoded
from gapkernel.encoding.operands import operand_of
from gapkernel.matrix.lazy import LazyMatrix, PairMap, Workload
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.norms import inverse_norms

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def choose_route(raw_map: Callable[[], FeatureMap | None], norms: MakeEngine | None, matrix: LazyMatrix) -> FeatureMap:
    """The quicker of the kernel's feature map and tiles. A model has no workload: it gets the map, and decides itself.

    `norms` makes the engine by whose norms a normalised kernel divides the features of `raw_map`.
    """
    options, rows, workload, tiled = matrix.options, matrix.rows, matrix.workload, PairMap(matrix)
    # Feature maps run on the CPU, so a named GPU gets tiles.
    allowed = options.engine != "dp" and not options.device.startswith("cuda") and all(matrix.shape)
    features = raw_map() if allowed else None
    if features is None or features.bytes > (options.max_memory or np.inf):
        return tiled
    features = SumMap([((), features)], features.items, features.options, norms=norms) if norms else features
    if workload is None or options.engine == "features":
        return features
    return min(tiled, features, key=lambda route: route_seconds(route, rows, workload))


def route_seconds(route: FeatureMap, rows: Encoded, workload: Workload) -> float:
    """An estimate for building the map and running the workload's products, on one thread."""
    vectors, setup = workload.vectors, _setup_seconds(route, workload.vectors)
    if rows is route.items and workload.products > 1:  # a solver, each of whose outputs takes passes of its own
        return setup + workload.products * route.solver_share * vectors * route.product_seconds
    if rows is route.items:
        return setup + route.columns_seconds(vectors)
    # Each group of columns reads the rows' features again.
    groups = math.ceil(vectors / route.columns_at_once)
    scoring = groups * route.score_seconds(rows, math.ceil(vectors / max(groups, 1)))
    return setup + workload.products * (route.fold_share * route.columns_seconds(vectors) + scoring)


def fold_seconds(route: FeatureMap, outputs: int) -> float:
    """An estimate for building the map and folding a model's weights."""
    return _setup_seconds(route, outputs) + route.fold_share * route.columns_seconds(outputs)


def _setup_seconds(route: FeatureMap, columns: int) -> float:
    """The weights take new memory once, and later products reuse it."""
    return route.setup_seconds + columns * route.weight_bytes * COSTS.weight_byte


class SumMap(FeatureMap):
    """The maps of one or more terms side by side, each with the path to its term, such as ("k1", "k2").

    Each item's row is multiplied by `factor`, and divided by its norm if `norms` gives an engine.
    """

    def __init__(
        self,
        terms: list[tuple[ParameterPath, FeatureMap]],
        items: Encoded,
        options: Options,
        factor: float = 1.0,
        norms: MakeEngine | None = None,
    ) -> None:
        super().__init__(items, options)
        self.terms, self.maps, self.scaling = terms, [term for _, term in terms], Scaling(factor, norms)
        self.route = " + ".join(dict.fromkeys(term.route for term in self.maps))
        self.setup_seconds = sum(term.setup_seconds for term in self.maps) + self.scaling.seconds(items, options)
        self.product_seconds = sum(term.product_seconds for term in self.maps)
        folding = sum(term.fold_share * term.product_seconds for term in self.maps)
        self.fold_share = folding / (self.product_seconds or 1)
        self.solver_share = max(term.solver_share for term in self.maps)
        self._count_bytes()

    def _count_bytes(self) -> None:
        self.bytes = sum(term.bytes for term in self.maps)
        self.weight_bytes = sum(term.weight_bytes for term in self.maps)

    def ready(self, scale: Wide) -> bool:
        scale = self.scaling(self.items, scale, self.options)
        built = all(term.ready(scale) for term in self.maps)
        self._count_bytes()
        return built

    def columns_seconds(self, columns: int) -> float:
        return sum(term.columns_seconds(columns) for term in self.maps)

    def score_seconds(self, rows: Encoded, columns: int) -> float:
        scoring = sum(term.score_seconds(operand_of(rows, path), columns) for path, term in self.terms)
        return scoring + self.scaling.seconds(rows, self.options)

    def fold(self, V: np.ndarray) -> FeatureWeights:
        return SumWeights([(path, term.fold(V)) for path, term in self.terms], self.scaling)

    def product(self, V: np.ndarray) -> np.ndarray:
        return reduce(add, (term.product(V) for term in self.maps))

    def sparse_rows(self) -> csr_array | None:
        from scipy.sparse import hstack

        rows = [term.sparse_rows() for term in self.maps]
        return None if any(own is None for own in rows) else rows[0] if len(rows) == 1 else hstack(rows, format="csr")


@dataclass(frozen=True)
class Scaling:
    factor: float
    norms: MakeEngine | None

    def __call__(self, items: Encoded, scale: Wide, options: Options) -> Wide:
        if self.norms:
            scale = scale * inverse_norms(_for_norms(self.norms, items, options), items)
        return scale if self.factor == 1 else scale * Wide.of(self.factor)

    def seconds(self, items: Encoded, options: Options) -> float:
        return _for_norms(self.norms, items, options).self_seconds(items) if self.norms else 0.0


@dataclass(frozen=True, eq=False)
class SumWeights(FeatureWeights):
    terms: list[tuple[ParameterPath, FeatureWeights]]
    scaling: Scaling

    @property
    def raw(self) -> FeatureWeights:
        """For a normalised kernel, the weights of its one term, which is the raw kernel."""
        return self.terms[0][1]

    def scores(self, items: Encoded, scale: Wide, options: Options) -> np.ndarray:
        scale = self.scaling(items, scale, options)
        return reduce(add, (term.scores(operand_of(items, path), scale, options) for path, term in self.terms))

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]] | None:
        features = []
        for path, term in self.terms:
            if (own := term.top_features(k)) is None:
                return None
            features += [(qualified(name, path) if len(self.terms) > 1 else name, weights) for name, weights in own]
        return sorted(features, key=lambda feature: -np.abs(feature[1]).max())[:k]


def qualified(name: Any, path: ParameterPath) -> Any:
    """A term's feature as its sum names it: ("k1", ("k2", name)) for the path ("k1", "k2")."""
    for operand in reversed(path):
        name = operand, name
    return name


def _for_norms(make: MakeEngine, items: Encoded, options: Options) -> Any:
    return make(items, items, replace(options, device="cpu", engine="auto", client=None))
