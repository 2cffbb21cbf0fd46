"""A kernel matrix that computes only what it is asked for. `gram`, `matvec`, the searches and the solvers all use it.

It keeps two things between calls: the engine that computes its tiles, and the feature map that multiplies it. For a
kernel without features that map is a `PairMap`, which goes back to the tiles.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.backends.costs import COSTS
from gapkernel.cached import Locks
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.engine import Engine, MakeEngine
from gapkernel.core.feature_map import FeatureMap, FeatureWeights, Route
from gapkernel.core.kernel import KernelLike
from gapkernel.core.options import Options
from gapkernel.core.threads import run_each
from gapkernel.core.tile import Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.cutting import Layout, cut
from gapkernel.tiles.distinct import Duplicates, distinct
from gapkernel.tiles.running import gram, placed, run
from gapkernel.tiles.sinks import ProductSink, Sink

STORED_BYTES = 2**30  # the largest matrix that is stored for products; with a max_memory, half of that
SOLVER_BYTES = 2**31  # for a solver's own arrays, where there is no max_memory
TASK_ENTRIES, STRIP_ENTRIES = 2**22, 2**16  # of a stored matrix: for one task, and widened to float64 at a time


@dataclass(frozen=True)
class Workload:
    """What the products of a matrix will be asked to do, which decides their route."""

    products: int = 1
    vectors: int = 1  # in each product


MANY = Workload(products=50)  # about what a solver or an eigenvalue routine asks for


class LazyMatrix:
    """K(rows, columns). Without a `workload` its map is for a model, which always gains by folding its items away."""

    def __init__(
        self, kernel: KernelLike, rows: Encoded, columns: Encoded, options: Options, workload: Workload | None = None
    ) -> None:
        self.kernel, self.rows, self.columns, self.options, self.workload = kernel, rows, columns, options, workload
        self.shape, self._lock = (len(rows), len(columns)), Locks()
        self.make_engine: MakeEngine = kernel._engine
        self._engine: Engine | None = None
        self._layout: Layout | None = None
        self._distinct: LazyMatrix | None = None
        self._map: FeatureMap | None = None
        self._map_is_ready = False

    def take(self, rows: np.ndarray | None, columns: np.ndarray | None, **options: Any) -> LazyMatrix:
        """Some rows and columns, still uncomputed and with any changed options. None stands for all of them."""
        left = self.rows if rows is None else self.rows.take(rows)
        symmetric = columns is rows and self.columns is self.rows
        right = left if symmetric else self.columns if columns is None else self.columns.take(columns)
        return LazyMatrix(self.kernel, left, right, replace(self.options, **options), Workload())

    def distinct(self) -> tuple[LazyMatrix, Duplicates, Duplicates]:
        """The matrix without its repeated items, and the groups of equal rows and of equal columns."""
        (rows, row_groups), (columns, column_groups) = distinct(self.rows), distinct(self.columns)
        if rows is self.rows and columns is self.columns:
            return self, row_groups, column_groups
        with self._lock():
            self._distinct = self._distinct or LazyMatrix(self.kernel, rows, columns, self.options)
            return self._distinct, row_groups, column_groups

    # Entries come from the engine.

    @property
    def engine(self) -> Engine:
        """The engine on this machine. Asking for it drops the map if `max_memory` has no room for both."""
        with self._lock():
            self._engine = self._engine or self.make_engine(self.rows, self.columns, self.options)
            if self._map_is_ready and self._is_crowded(self.planned_map()):
                self._map, self._map_is_ready = None, False
            return self._engine

    def ready_engine(self) -> tuple[Engine, Layout]:
        """The engine with its shared work done, and its tiles."""
        with self._lock():
            engine = self.engine
            if self._layout is None:
                engine.ready()
                self._layout = cut(engine)
            return engine, self._layout

    @property
    def engine_source(self) -> MakeEngine:
        """The workers of a cluster each make an engine of their own. Without one, the kept engine serves."""
        if self.options.client:
            return self.make_engine
        engine = self.engine
        return lambda *_: engine

    @property
    def engine_bytes(self) -> int:
        own = self._engine.hints.shared_bytes if self._engine else 0
        return own + (self._distinct.engine_bytes if self._distinct else 0)

    def release_engine(self) -> None:
        self._engine = self._layout = self._distinct = None

    def run(self, sink: Sink) -> None:
        """Compute every tile into the sink."""
        with placed(self.engine_source, self.rows, self.columns, self.options) as engine:
            layout = cut(engine)
            run(engine, layout, layout.tiles(), sink, self.options)

    def toarray(self, out: Any = None) -> Any:
        """The whole matrix, in a new array or wherever `out` says."""
        return gram(self.engine_source, self.rows, self.columns, out, self.options, self.kernel)

    # Products come from the map.

    def planned_map(self) -> FeatureMap:
        with self._lock():
            self._map = self._map or self.kernel._feature_map(self)
            return self._map

    def ready_map(self) -> FeatureMap:
        """The map, built. Its methods check nothing and work in float64, which suits solvers and models."""
        with self._lock():
            route = self.planned_map()
            if not self._map_is_ready:
                self._map = None  # Ctrl-C must not leave a map that is half built
                if self._is_crowded(route):
                    self.release_engine()
                if not route.ready(Wide.ones(len(self.columns))):
                    (route := PairMap(self)).ready(Wide.ones(len(self.columns)))
                self._map, self._map_is_ready = route, True
            return route

    def product(self, given: ArrayLike) -> np.ndarray:
        V, dtype = checked_vectors(given, len(self.columns)), self.options.dtype
        shape = len(self.rows), *V.shape[1:]
        if not (V.size and len(self.rows)):
            return np.zeros(shape, dtype)
        product = self.times(V.reshape(len(V), -1).astype(np.float64))
        if not np.abs(product).max() <= np.finfo(dtype).max:
            raise OverflowError(f"K @ V is too large for {dtype}; scale V down, or use normalize=True")
        with np.errstate(under="ignore"):
            return product.astype(dtype, copy=False).reshape(shape)

    def times(self, V: np.ndarray) -> np.ndarray:
        """`product` in float64 and without its checks, for a V with two axes."""
        # At a largest weight of about 1, no route leaves the range of its floats because of V.
        route, exponents = self.ready_map(), np.frexp(np.abs(V).max(axis=0))[1]
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            V = np.ldexp(V, -exponents, order="C")
            if self.rows is self.columns:
                return np.ldexp(route.product(V), exponents)
            return np.ldexp(route.times(V, self.rows, Wide.ones(len(self.rows)), self.options), exponents)

    @property
    def spare_bytes(self) -> int:
        """The memory that the map leaves for a solver's own arrays."""
        if (limit := self.options.max_memory) is None:
            return SOLVER_BYTES
        return limit // 2 if self.ready_map().kind is Route.TILES else max(limit - self.ready_map().bytes, 0)

    def _is_crowded(self, route: FeatureMap) -> bool:
        """Whether the map and the engine together leave less than half of `max_memory` for the work itself."""
        shares_engine = isinstance(route, PairMap) and route.matrix is self
        return not shares_engine and self.engine_bytes + route.bytes > (self.options.max_memory or np.inf) / 2

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | dict.fromkeys(["_engine", "_layout", "_distinct", "_map"]) | {"_map_is_ready": False}


class PairMap(FeatureMap):
    """The map that every kernel has: an item's features are its kernel values. Repeated products store them."""

    def __init__(self, matrix: LazyMatrix) -> None:
        super().__init__(matrix.columns, matrix.options)
        self.stored_bytes = matrix.shape[0] * matrix.shape[1] * np.dtype(self.options.dtype).itemsize
        limit, repeated = self.options.max_memory, matrix.workload is not None and matrix.workload.products > 1
        self.stores = repeated and self.stored_bytes <= (STORED_BYTES if limit is None else limit // 2)
        self.kind = Route.STORED if self.stores else Route.TILES
        self.route = self.kind.value
        if self.stores:  # by an engine of its own, which is released afterwards
            matrix = matrix.take(None, None, max_memory=limit and limit - self.stored_bytes)
        self.matrix, self._lock = matrix, Locks()
        self._stored: np.ndarray | None = None

    @property
    def setup_seconds(self) -> float:  # type: ignore[override]
        return self._engine().ready_seconds + self._engine().seconds * self.stores

    @property
    def product_seconds(self) -> float:  # type: ignore[override]
        return len(self.matrix.rows) * len(self.items) * COSTS.stored_entry if self.stores else self._engine().seconds

    @property
    def bytes(self) -> int:  # type: ignore[override]
        return self.stored_bytes if self.stores else self.matrix.engine_bytes

    def ready(self, scale: Wide) -> bool:
        self.scale = scale
        return True

    def fold(self, V: np.ndarray) -> FeatureWeights:
        return ItemWeights(self, V)

    def product(self, V: np.ndarray) -> np.ndarray:
        return self.times(V, self.items, self.scale, self.options)

    def times(self, V: np.ndarray, rows: Encoded, scale: Wide, options: Options) -> np.ndarray:
        """K(rows, items) @ V, with each row and each item scaled."""
        expected = rows is self.matrix.rows and options == self.options
        matrix = self.matrix if expected else LazyMatrix(self.matrix.kernel, rows, self.items, options)
        smaller, row_groups, column_groups = matrix.distinct()
        if not (scale.is_ones and self.scale.is_ones):  # a scale comes from a norm, so equal items have equal scales
            scales = scale[row_groups.firsts], self.scale[column_groups.firsts]
            make = partial(ScaledEngine, smaller.engine_source, *scales)
            smaller = smaller.take(None, None)
            smaller.make_engine = make
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            weights = np.stack([np.bincount(column_groups.group, v, column_groups.count) for v in V.T], 1, dtype=float)
        if not (expected and self.stores):
            smaller.run(sink := ProductSink(len(smaller.rows), weights, smaller.rows is smaller.columns))
            return sink.product[row_groups.group]
        return _stored_product(self._kept(smaller), weights, options)[row_groups.group]

    def stored_block(self, items: np.ndarray, room: int) -> np.ndarray | None:
        """These rows and columns in float64, if the matrix is stored and they fit in `room`. Do not write to it."""
        if not self.stores:
            return None
        smaller, row_groups, _ = self.matrix.distinct()
        stored, places = self._kept(smaller), row_groups.group[items]
        if stored.dtype == np.float64 and np.array_equal(places, np.arange(len(stored))):
            return stored
        if 8 * len(places) ** 2 > room:
            return None
        block = np.empty((len(places), len(places)))
        for row, place in zip(block, places, strict=True):
            row[:] = stored[place].take(places)
        return block

    def _kept(self, smaller: LazyMatrix) -> np.ndarray:
        with self._lock():
            if self._stored is None:
                self._stored = smaller.toarray()
                self.matrix.release_engine()
            return self._stored

    def _engine(self) -> Engine:
        """For estimates. The caller of a cluster need not have the workers' GPUs."""
        matrix = self.matrix
        if self.options.client is None:
            return matrix.engine
        return matrix.make_engine(matrix.rows, matrix.columns, replace(matrix.options, device="cpu"))


@dataclass(frozen=True, eq=False)
class ItemWeights(FeatureWeights):
    """Weights that stay with their items, so scoring compares each new item with all of those."""

    map: PairMap
    weights: np.ndarray

    def scores(self, items: Encoded, scale: Wide, options: Options) -> np.ndarray:
        return self.map.times(self.weights, items, scale, options)


class ScaledEngine(Engine):
    """K(s, t) · row_scale[s] · column_scale[t], as one term of a multiple or of a normalised sum."""

    def __init__(self, make: MakeEngine, row_scale: Wide, column_scale: Wide, *job: Any) -> None:
        super().__init__(*job)
        self.inner, self.row_scale, self.column_scale = make(*job), row_scale, column_scale
        self.hints = self.inner.hints.but(ceiling=np.inf)

    @property
    def seconds(self) -> float:
        return self.inner.seconds

    def ready(self) -> None:
        self.inner.ready()

    def block(self, tile: Tile) -> np.ndarray:
        return self.inner.block(
            tile.rescaled(self.row_scale[tile.rows.indices], self.column_scale[tile.columns.indices])
        )


def _stored_product(stored: np.ndarray, V: np.ndarray, options: Options) -> np.ndarray:
    out, width = np.zeros((len(stored), V.shape[1])), max(len(V), 1)
    step = TASK_ENTRIES // width + 1
    strip = step if stored.dtype == np.float64 else STRIP_ENTRIES // width + 1

    def fill(start: int, control: np.ndarray) -> None:
        with one_blas_thread(), np.errstate(over="ignore", under="ignore", invalid="ignore"):
            for first in range(start, min(start + step, len(out)), strip):
                some = slice(first, min(first + strip, start + step))
                out[some] = stored[some].astype(np.float64, copy=False) @ V

    run_each(fill, range(0, len(out), step), threads=options.threads, seconds=stored.size * COSTS.stored_entry)
    return out


def checked_vectors(given: Any, columns: int) -> np.ndarray:
    if np.ma.is_masked(given):
        raise ValueError("V has masked entries, whose hidden values would be used; pass V.filled(0) to leave them out")
    V = np.asarray(given)
    if V.dtype.kind not in "biuf":
        raise TypeError(f"V must be a dense array of real numbers, not {type(given).__name__} of {V.dtype}")
    if V.ndim not in (1, 2) or len(V) != columns:
        raise ValueError(
            f"V must have a row for each item of Y, so shape ({columns},) or ({columns}, m), not {V.shape}"
        )
    for row, *_ in np.argwhere(~np.isfinite(V))[:1]:
        raise ValueError(f"row {row} of V holds NaN or infinity; V must be finite")
    return V
