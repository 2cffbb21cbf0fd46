"""A kernel matrix that computes only what it is asked for. `gram`, `matvec`, the searches and the solvers all use it.

It keeps two things between calls: the engine that computes its tiles, and the feature map that multiplies it. For a
kernel without features that map is a `PairMap`, which goes back to the tiles.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.advice import advice
from gapkernel.backends.costs import COSTS
from gapkernel.cached import Locks, cached_property
from gapkernel.core.engine import Engine, MakeEngine
from gapkernel.core.feature_map import FeatureMap, FeatureWeights
from gapkernel.core.kernel import KernelLike
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Duplicates, Encoded, distinct
from gapkernel.encoding.vectors import finite_floats
from gapkernel.matrix.kept import BlockSink, KeptProductSink, KeptTiles, StoredEngine
from gapkernel.numerics.wide import Wide, in_range
from gapkernel.tiles.cutting import Layout, Scales, cut
from gapkernel.tiles.norms import self_values
from gapkernel.tiles.running import destination, gram, run
from gapkernel.tiles.sinks import ProductSink, Sink
from gapkernel.tiles.store import Store

SOLVER_BYTES = 2**31  # for a solver's own arrays, where there is no max_memory
# A plan may not depend on the room that is free. It expects that a matrix up to this size will find a home.
LIKELY_ROOM = 10**11


@dataclass(frozen=True)
class Workload:
    """What the products of a matrix will be asked to do, which decides their route."""

    products: int = 1
    vectors: int = 1  # in each product


MANY = Workload(products=50)  # about what a solver or an eigenvalue routine asks for


@dataclass(eq=False)
class LazyMatrix:
    """K(rows, columns). Without a `workload` its map is for a model, which decides for itself whether to use it.

    A copy made by `replace` or by pickling has nothing kept.
    """

    kernel: KernelLike
    rows: Encoded
    columns: Encoded
    options: Options
    workload: Workload | None = None
    reader: Callable[..., StoredEngine] | None = None  # makes the engine in the kernel's place, to read a Zarr matrix

    def __post_init__(self) -> None:
        self.shape, self._lock = (len(self.rows), len(self.columns)), Locks()
        self._make_engine: MakeEngine = self.reader or self.kernel._engine
        self.wide: LazyMatrix | None = None  # what `widened` last returned
        self._engine: Engine | None = None
        self._layout: Layout | None = None
        self._map: FeatureMap | None = None
        self._map_is_ready = False

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyMatrix, (self.kernel, self.rows, self.columns, self.options, self.workload, self.reader)

    def take(self, rows: np.ndarray, columns: np.ndarray, **options: Any) -> LazyMatrix:
        """Some rows and columns, still uncomputed and with any changed options."""
        left = self.rows.take(rows)
        right = left if columns is rows and self.columns is self.rows else self.columns.take(columns)
        return LazyMatrix(self.kernel, left, right, replace(self.options, **options), Workload())

    def with_options(self, **options: Any) -> LazyMatrix:
        return replace(self, options=replace(self.options, **options))

    def transposed(self) -> LazyMatrix:
        reader = self.reader and partial(self.reader, transposed=True)
        return replace(self, rows=self.columns, columns=self.rows, reader=reader)

    def stored_at(self, path: str | os.PathLike[str]) -> LazyMatrix:
        """The matrix that reads its entries from this Zarr folder, once any that it lacks have been computed."""
        if not (isinstance(path, str | os.PathLike) and Path(os.fsdecode(path)).suffix.lower() == ".zarr"):
            raise ValueError(f"store must be a path ending in .zarr, not {path!r}")
        self.toarray(path)
        store = Store.at(Path(os.fsdecode(path)).expanduser().resolve())
        return replace(self.with_options(device="cpu", client=None), reader=partial(StoredEngine, store))

    def widened(self) -> LazyMatrix:
        """The matrix in float64, for a solver that finds float32 too coarse. It takes the place of this one's map."""
        with self._lock():
            self.wide = self.wide or replace(self.with_options(dtype="float64"), reader=None)
            self._map, self._map_is_ready = None, False
            return self.wide

    def distinct(self) -> tuple[LazyMatrix, Duplicates, Duplicates]:
        """The matrix without its repeated items, and the groups of equal rows and of equal columns."""
        if self.reader:  # which has a row for every item
            return self, *(Duplicates(np.arange(count), count) for count in self.shape)  # type: ignore[return-value]
        (rows, row_groups), (columns, column_groups) = distinct(self.rows), distinct(self.columns)
        smaller = self if rows is self.rows and columns is self.columns else replace(self, rows=rows, columns=columns)
        return smaller, row_groups, column_groups

    # Entries come from the engine.

    @property
    def engine(self) -> Engine:
        """The engine on this machine. Asking for it drops the map if `max_memory` has no room for both."""
        with self._lock():
            self._engine = self._engine or self._make_engine(self.rows, self.columns, self.options)
            if self._map_is_ready and self._is_crowded(self.planned_map()):
                self._map, self._map_is_ready = None, False
            return self._engine

    def local_engine(self) -> Engine:
        """An engine for estimates and self-values. The caller of a cluster need not have the workers' GPUs."""
        options = replace(self.options, device="cpu") if self.options.client else self.options
        return self._engine or self._make_engine(self.rows, self.columns, options)

    def ready_engine(self) -> tuple[Engine, Layout]:
        """The engine with its shared work done, and its tiles."""
        with self._lock():
            engine = self.engine
            if self._layout is None:
                engine.ready()
                self._layout = cut(engine)
            return engine, self._layout

    def placed(self) -> AbstractContextManager[Engine]:
        """The engine where its tiles will run: the kept one, or a proxy for those of a cluster's workers."""
        if self.options.client is None:
            return nullcontext(self.engine)
        from gapkernel.tiles.cluster import on_cluster

        return on_cluster(self._make_engine, self.rows, self.columns, self.options)

    @property
    def engine_bytes(self) -> int:
        return self._engine.hints.shared_bytes if self._engine else 0

    def release_engine(self) -> None:
        self._engine = self._layout = None

    def diagonal(self) -> np.ndarray:
        """The self-values of a symmetric matrix."""
        return in_range(self_values(self.local_engine(), self.rows, self.options.progress).floats(), self.options.dtype)

    def run(self, sink: Sink, scales: Scales = None) -> None:
        """Compute every tile into the sink."""
        with self.placed() as engine:
            run(engine, replace(cut(engine), scales=scales), sink)

    def toarray(self, out: Any = None, extend: bool = False) -> Any:
        """The whole matrix, in a new array or wherever `out` says."""
        out = destination(out, self.shape, self.options.dtype, extend)  # before a cluster is sent the corpus
        if self.options.client is None:
            return gram(self.engine, out, self.kernel, extend)
        with self.placed() as engine:
            return gram(engine, out, self.kernel, extend)

    # Products come from the map.

    def expect(self, outputs: int) -> None:
        """Choose the map for a solver of this many outputs, unless it has been chosen already."""
        if self._map is None and self.workload:
            self.workload = replace(self.workload, vectors=outputs)

    def planned_map(self) -> FeatureMap:
        with self._lock():
            self._map = self._map or (PairMap(self) if self.reader else self.kernel._feature_map(self))
            return self._map

    def ready_map(self) -> FeatureMap:
        """The map, built. Its methods check nothing and work in float64, which suits solvers and models."""
        with self._lock():
            route = self.planned_map()
            if not self._map_is_ready:
                self._map = None  # Ctrl-C must not leave a map that is half built
                self.wide = None if self.options.max_memory else self.wide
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
        product = self.times(V.reshape(len(V), -1))
        if not np.abs(product).max() <= np.finfo(dtype).max:
            cause = f"K @ V is too large for {dtype}"
            raise OverflowError(advice(cause, "scale V down, or use $normalize", normalize=True))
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

    # Solvers also ask for the following.

    @property
    def spare_bytes(self) -> int:
        """The memory that the map leaves for a solver's own arrays."""
        limit = self.options.max_memory
        return SOLVER_BYTES if limit is None else max(limit - self.ready_map().bytes, 0)

    def block(self, rows: np.ndarray, columns: np.ndarray, dtype: str | None = None) -> np.ndarray:
        """The entries of these rows and columns of a symmetric matrix. Kept tiles give them in one pass."""
        route, dtype = self.ready_map(), dtype or self.options.dtype
        if isinstance(route, PairMap) and route.stored:
            return route.block(rows, columns, dtype)
        return self._by_pairs(rows, columns).toarray().astype(dtype, copy=False)

    def block_seconds(self, items: np.ndarray) -> float:
        """An estimate of the time for the entries among these items."""
        route = self.ready_map()
        return route.product_seconds if route.stored else self._by_pairs(items, items).engine.seconds

    def _by_pairs(self, rows: np.ndarray, columns: np.ndarray) -> LazyMatrix:
        return self.take(rows, columns, progress=False, device="cpu", engine="auto", client=None)

    def _is_crowded(self, route: FeatureMap) -> bool:
        """Whether the map and the engine together leave less than half of `max_memory` for the work itself."""
        shares_engine = isinstance(route, PairMap) and not route.stored
        return not shares_engine and self.engine_bytes + route.bytes > (self.options.max_memory or np.inf) / 2


class PairMap(FeatureMap):
    """The map that every kernel has: an item's features are its kernel values. Repeated products keep the tiles.

    The kept tiles get up to half of `max_memory`, and the rest is for the engine and then for a solver.
    """

    fold_share = 0.0

    def __init__(self, matrix: LazyMatrix) -> None:
        super().__init__(matrix.columns, matrix.options)
        self.products = matrix.workload.products if matrix.workload else 1
        self.stored, limit = self.products > 1, self.options.max_memory
        self.entries = math.comb(len(self.items) + 1, 2) if matrix.rows is self.items else math.prod(matrix.shape)
        self.kept_bytes = self.entries * np.dtype(self.options.dtype).itemsize
        self.memory = self._share = np.inf if limit is None else limit // 2
        self._whole = replace(matrix) if self.stored else matrix  # with no cycle, tiles go when their matrix does
        self._kept: KeptTiles | None = None
        self._lock = Locks()

    @cached_property
    def matrix(self) -> LazyMatrix:
        """Kept tiles come from an engine of their own, which is released afterwards.

        An engine that needs more than its share of `max_memory` gets it all, and then the tiles go straight to disk.
        """
        if not self.stored or (limit := self.options.max_memory) is None:
            return self._whole
        try:
            cut((own := self._whole.with_options(max_memory=limit - self.bytes)).local_engine())
        except MemoryError:
            own, self.memory = self._whole, 0
        return own

    @property
    def route(self) -> str:  # type: ignore[override]
        """Kept tiles that turn out to have no room are computed again, and so count as "tiles" from then on."""
        recomputes = self._kept and self._kept.placed and not self._whole.reader
        return "stored matrix" if self.stored and not recomputes else "tiles"

    @property
    def setup_seconds(self) -> float:  # type: ignore[override]
        return self._estimates[0] + self._estimates[1] * self.stored

    @property
    def product_seconds(self) -> float:  # type: ignore[override]
        is_read = self.stored and self.kept_bytes <= LIKELY_ROOM
        return self.entries * COSTS.stored_entry if is_read else self._estimates[1]

    @property
    def bytes(self) -> int:  # type: ignore[override]
        return int(min(self.kept_bytes, self._share)) if self.stored else self.matrix.engine_bytes

    @cached_property
    def _estimates(self) -> tuple[float, float]:
        """The engine's seconds to get ready, and for all the tiles."""
        engine = self.matrix.local_engine() if self.options.client else self.matrix.engine
        return engine.ready_seconds, engine.seconds

    def columns_seconds(self, columns: int) -> float:
        """All the columns share each block."""
        return self.product_seconds + (columns - 1) * math.prod(self.matrix.shape) * COSTS.dense_product

    def score_seconds(self, rows: Encoded, columns: int) -> float:
        planned = self.matrix.rows
        return self.columns_seconds(columns) * (rows.total + len(rows)) / max(planned.total + len(planned), 1)

    def fold(self, V: np.ndarray) -> FeatureWeights:
        return ItemWeights(self, V)

    def times(self, V: np.ndarray, rows: Encoded, scale: Wide, options: Options) -> np.ndarray:
        """K(rows, items) @ V, with each row and each item scaled."""
        expected = rows is self.matrix.rows and options == self.options
        matrix = self.matrix if expected else LazyMatrix(self.matrix.kernel, rows, self.items, options)
        smaller, row_groups, column_groups = matrix.distinct()
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            weights = np.stack([np.bincount(column_groups.group, v, column_groups.count) for v in V.T], 1, dtype=float)
        scales = None
        if not (scale.is_ones and self.scale.is_ones):  # a scale comes from a norm, so equal items have equal scales
            scales = scale[row_groups.firsts], self.scale[column_groups.firsts]
        kept = expected and self.stored
        sink = (KeptProductSink if kept else ProductSink)(len(smaller.rows), weights)
        if kept:
            self._kept_tiles(smaller, scales).run(sink)
        else:
            smaller.run(sink, scales)
        return sink.result[row_groups.group]

    def block(self, rows: np.ndarray, columns: np.ndarray, dtype: str) -> np.ndarray:
        """`LazyMatrix.block`, for a symmetric matrix whose own map this is."""
        smaller, groups, _ = self.matrix.distinct()
        sink = BlockSink(groups.group[rows], groups.group[columns], groups.count, dtype)
        self._kept_tiles(smaller, None).run(sink)
        return sink.out

    def _kept_tiles(self, smaller: LazyMatrix, scales: Scales) -> KeptTiles:
        with self._lock():
            if self._kept is None:
                self._kept = KeptTiles(smaller.placed, scales, self.memory, self.products)
                if self._kept.placed is None:
                    self.matrix.release_engine()
            return self._kept


@dataclass(frozen=True, eq=False)
class ItemWeights(FeatureWeights):
    """Weights that stay with their items, so scoring compares each new item with all of those."""

    map: PairMap
    weights: np.ndarray

    def scores(self, items: Encoded, scale: Wide, options: Options) -> np.ndarray:
        return self.map.times(self.weights, items, scale, options)


def checked_vectors(given: Any, count: int, name: str = "V") -> np.ndarray:
    """A float64 copy of a finite weight or row of weights for each of `count` items."""
    V = finite_floats(given, name)
    if V.ndim not in (1, 2) or len(V) != count:
        way_out = "; pass the transpose" if V.shape[1:] == (count,) else ""
        shapes = f"({count},) or ({count}, m)"
        raise ValueError(f"{name} must have a row for each item, so shape {shapes}, not {V.shape}{way_out}")
    return V
