"""The choice of a product's route, and the feature map of a normalised or scaled kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import MakeEngine
from gapkernel.core.feature_map import FeatureMap, FeatureWeights
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Encoded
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
    features = ScaledMap(features, norms=norms) if norms else features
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


class ScaledMap(FeatureMap):
    """Another map with each item's row multiplied by `factor`, and divided by its norm if `norms` gives an engine."""

    def __init__(self, raw: FeatureMap, factor: float = 1.0, norms: MakeEngine | None = None) -> None:
        super().__init__(raw.items, raw.options)
        self.raw, self.scaling = raw, Scaling(factor, norms)
        self.route, self.product_seconds, self.fold_share = raw.route, raw.product_seconds, raw.fold_share
        self.bytes, self.weight_bytes, self.solver_share = raw.bytes, raw.weight_bytes, raw.solver_share
        self.kind, self.setup_seconds = raw.kind, raw.setup_seconds + self.scaling.seconds(raw.items, raw.options)

    def ready(self, scale: Wide) -> bool:
        built = self.raw.ready(self.scaling(self.items, scale, self.options))
        self.bytes, self.weight_bytes = self.raw.bytes, self.raw.weight_bytes
        return built

    def columns_seconds(self, columns: int) -> float:
        return self.raw.columns_seconds(columns)

    def score_seconds(self, rows: Encoded, columns: int) -> float:
        return self.raw.score_seconds(rows, columns) + self.scaling.seconds(rows, self.options)

    def fold(self, V: np.ndarray) -> FeatureWeights:
        return ScaledWeights(self.raw.fold(V), self.scaling)

    def product(self, V: np.ndarray) -> np.ndarray:
        return self.raw.product(V)

    def sparse_rows(self) -> csr_array | None:
        return self.raw.sparse_rows()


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
class ScaledWeights(FeatureWeights):
    raw: FeatureWeights
    scaling: Scaling

    def scores(self, items: Encoded, scale: Wide, options: Options) -> np.ndarray:
        return self.raw.scores(items, self.scaling(items, scale, options), options)

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]] | None:
        return self.raw.top_features(k)


def _for_norms(make: MakeEngine, items: Encoded, options: Options) -> Any:
    return make(items, items, replace(options, device="cpu", engine="auto", client=None))
