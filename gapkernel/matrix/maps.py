"""Feature maps that are made of others, and the planner's choice between a feature map and tiles."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.core.feature_map import FeatureMap, FeatureWeights
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Encoded
from gapkernel.matrix.tiled_map import TiledMap
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.finishing import MakeEngine
from gapkernel.tiles.norms import inverse_norms

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Named = list[tuple[Any, np.ndarray]] | None
Route = tuple[tuple[str, ...], FeatureMap]  # the operands, "k1" or "k2", that lead to a term of a sum, and its map


@dataclass(frozen=True)
class Workload:
    """What the products of a matrix will be asked to do, which decides their route."""

    products: int = 1
    vectors: int = 1  # in each product

    def seconds(self, route: FeatureMap, rows: Encoded) -> float:
        if isinstance(route, TiledMap):  # all the vectors share each tile
            return route.setup_seconds + self.products * route.product_seconds
        product = self.vectors * route.product_seconds
        if rows is not route.items:  # each product then lists the rows' features again
            product += (
                (route.setup_seconds + product) * (rows.total + len(rows)) / (route.items.total + len(route.items) + 1)
            )
        return route.setup_seconds + self.products * product


MANY = Workload(products=50)  # about what a solver or an eigenvalue routine asks for


def quicker(features: FeatureMap | None, tiled: TiledMap, workload: Workload | None) -> FeatureMap:
    """The route of a product. Without a workload it is for a model, which always gains by folding its items away."""
    options, rows = tiled.options, tiled.matrix.rows
    if features is None or features.bytes > (options.max_memory or np.inf):
        return tiled
    if workload is None or options.engine == "features":
        return features
    return features if workload.seconds(features, rows) < workload.seconds(tiled, rows) else tiled


class ScaledMap(FeatureMap):
    """Another map with each item's row multiplied by `factor`, and divided by its norm if `norms` gives an engine."""

    def __init__(self, raw: FeatureMap, factor: float = 1.0, norms: MakeEngine | None = None) -> None:
        super().__init__(raw.items, raw.options)
        self.raw, self.scaling = raw, Scaling(factor, norms)
        self.route, self.product_seconds, self.bytes = raw.route, raw.product_seconds, raw.bytes
        self.setup_seconds = raw.setup_seconds
        if norms:
            self.setup_seconds += _for_norms(norms, raw.items, raw.options).self_seconds(raw.items)

    def ready(self, scale: Wide) -> bool:
        return self.raw.ready(self.scaling(self.items, scale, self.options))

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


@dataclass(frozen=True, eq=False)
class ScaledWeights(FeatureWeights):
    raw: FeatureWeights
    scaling: Scaling

    def scores(self, items: Encoded, scale: Wide, options: Options) -> np.ndarray:
        return self.raw.scores(items, self.scaling(items, scale, options), options)

    def top_features(self, k: int) -> Named:
        return self.raw.top_features(k)


class SumMap(FeatureMap):
    """The maps of a sum's terms, side by side."""

    def __init__(self, terms: list[Route], items: Encoded, options: Options) -> None:
        super().__init__(items, options)
        self.paths, self.maps = [path for path, _ in terms], [term for _, term in terms]
        self.route = " + ".join(dict.fromkeys(term.route for term in self.maps))
        self.setup_seconds = sum(term.setup_seconds for term in self.maps)
        self.product_seconds = sum(term.product_seconds for term in self.maps)
        self.bytes = sum(term.bytes for term in self.maps)

    def ready(self, scale: Wide) -> bool:
        return all(term.ready(scale) for term in self.maps)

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
    paths: list[tuple[str, ...]]
    terms: list[FeatureWeights]

    def scores(self, items: Any, scale: Wide, options: Options) -> np.ndarray:
        found = [term.scores(items.at(path), scale, options) for path, term in zip(self.paths, self.terms, strict=True)]
        return np.sum(found, axis=0)

    def top_features(self, k: int) -> Named:
        features = []
        for path, term in zip(self.paths, self.terms, strict=True):
            if (own := term.top_features(k)) is None:
                return None
            for operand in reversed(path if len(self.terms) > 1 else ()):
                own = [((operand, name), weights) for name, weights in own]
            features += own
        return sorted(features, key=lambda feature: -np.abs(feature[1]).max())[:k]


class ConstantMap(FeatureMap):
    """One feature that every item has, with the value `root`."""

    route, setup_seconds, product_seconds, bytes = "constant", 0.0, 0.0, 0

    def __init__(self, root: float, items: Encoded, options: Options) -> None:
        super().__init__(items, options)
        self.root = root

    def ready(self, scale: Wide) -> bool:
        self.column = (scale * Wide.of(self.root)).floats()[:, None]
        return bool(np.isfinite(self.column).all())

    def fold(self, V: np.ndarray) -> ConstantWeights:
        return ConstantWeights(self.root, (self.column * V).sum(axis=0))

    def product(self, V: np.ndarray) -> np.ndarray:
        return self.column * self.fold(V).weights

    def sparse_rows(self) -> csr_array:
        from scipy.sparse import csr_array

        return csr_array(self.column)


@dataclass(frozen=True, eq=False)
class ConstantWeights(FeatureWeights):
    root: float
    weights: np.ndarray

    def scores(self, items: Encoded, scale: Wide, options: Options) -> np.ndarray:
        return (scale * Wide.of(self.root)).floats()[:, None] * self.weights

    def top_features(self, k: int) -> Named:
        return [((), self.weights)][:k]


def _for_norms(make: MakeEngine, items: Encoded, options: Options) -> Any:
    return make(items, items, replace(options, device="cpu", engine="auto", client=None))
