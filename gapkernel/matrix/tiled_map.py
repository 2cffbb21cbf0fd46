"""Products for a kernel without a feature map: by tiles, or from the stored matrix while that fits."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.cached import Locks
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.engine import Engine, MakeEngine
from gapkernel.core.feature_map import FeatureMap, FeatureWeights
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, Task, run_tasks
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.matrix.tiled import TiledMatrix
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.sinks import ProductSink

STORED_BYTES = 2**30  # the largest matrix that is stored for products; with a max_memory, half of that
TASK_ENTRIES, STRIP_ENTRIES = 2**22, 2**16  # of a stored matrix: for one task, and widened to float64 at a time


class TiledMap(FeatureMap):
    """Each item's features are its kernel values. `matrix` has the items as its columns, and the rows to expect."""

    def __init__(self, matrix: TiledMatrix, repeated: bool) -> None:
        super().__init__(matrix.columns, matrix.options)
        self.stored_bytes = matrix.shape[0] * matrix.shape[1] * np.dtype(self.options.dtype).itemsize
        limit = self.options.max_memory
        self.stores = repeated and self.stored_bytes <= (STORED_BYTES if limit is None else limit // 2)
        self.route = "stored matrix" if self.stores else "tiles"
        if self.stores:  # by an engine of its own, which is released afterwards
            options = replace(self.options, max_memory=limit and limit - self.stored_bytes)
            matrix = TiledMatrix(matrix.make_engine, matrix.rows, matrix.columns, options)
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
        return self.stored_bytes if self.stores else self.matrix.kept_bytes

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
        matrix = self.matrix if expected else TiledMatrix(self.matrix.make_engine, rows, self.items, options)
        smaller, row_groups, column_groups = matrix.distinct()
        if not (scale.is_ones and self.scale.is_ones):  # a scale comes from a norm, so equal items have equal scales
            scales = scale[row_groups.firsts], self.scale[column_groups.firsts]
            make = partial(ScaledEngine, smaller.engine_source, *scales)
            smaller = TiledMatrix(make, smaller.rows, smaller.columns, smaller.options)
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            weights = np.stack([np.bincount(column_groups.group, v, column_groups.count) for v in V.T], 1, dtype=float)
        if not (expected and self.stores):
            smaller.run(sink := ProductSink(len(smaller.rows), weights, smaller.rows is smaller.columns))
            return sink.product[row_groups.group]
        return _stored_product(self._kept(smaller), weights, options)[row_groups.group]

    def stored(self) -> tuple[np.ndarray, np.ndarray]:
        """For an unscaled map that stores: the matrix of the distinct items, and each item's row in it."""
        smaller, row_groups, _ = self.matrix.distinct()
        return self._kept(smaller), row_groups.group

    def _kept(self, smaller: TiledMatrix) -> np.ndarray:
        with self._lock():
            if self._stored is None:
                self._stored = smaller.toarray()
                self.matrix.forget()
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

    map: TiledMap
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

    @property
    def identity(self) -> Hashable:
        return self.inner.identity, self.row_scale, self.column_scale

    def ready(self) -> None:
        self.inner.ready()

    def block(self, tile: Tile) -> np.ndarray:
        return self.inner.block(
            tile.rescaled(self.row_scale[tile.rows.indices], self.column_scale[tile.columns.indices])
        )

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        scale = (self.row_scale if items is self.rows else self.column_scale)[band.indices]
        return self.inner.self_values(items, band, control) * scale * scale


def _stored_product(stored: np.ndarray, V: np.ndarray, options: Options) -> np.ndarray:
    out, width = np.zeros((len(stored), V.shape[1])), max(len(V), 1)
    step = TASK_ENTRIES // width + 1
    strip = step if stored.dtype == np.float64 else STRIP_ENTRIES // width + 1

    def fill(start: int) -> None:
        with one_blas_thread(), np.errstate(over="ignore", under="ignore", invalid="ignore"):
            for first in range(start, min(start + step, len(out)), strip):
                some = slice(first, min(first + strip, start + step))
                out[some] = stored[some].astype(np.float64, copy=False) @ V

    tasks = (Task(partial(fill, start), 0) for start in range(0, len(out), step))
    seconds = stored.size * COSTS.stored_entry
    run_tasks(tasks, lambda _: None, threads=options.threads, seconds=seconds, progress=Progress(False, "product"))
    return out
