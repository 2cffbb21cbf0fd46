"""All that a kernel matrix can do, without SciPy. `gram`, `matvec`, `nearest` and `plan` are thin callers of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.cached import Locks
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Encoded
from gapkernel.matrix.maps import Workload
from gapkernel.matrix.tiled import TiledMatrix
from gapkernel.matrix.tiled_map import TiledMap
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.running import gram

if TYPE_CHECKING:
    from gapkernel.kernels.hooks import Hooks


class LazyMatrix:
    """K(rows, columns), with what its calls share: the engine of its tiles, and the route of its products."""

    def __init__(self, kernel: Hooks, rows: Encoded, columns: Encoded, options: Options, workload: Workload | None):
        self.kernel, self.rows, self.columns, self.options, self.workload = kernel, rows, columns, options, workload
        self.tiled, self._lock = TiledMatrix(kernel._engine, rows, columns, options), Locks()
        self._route: FeatureMap | None = None
        self._is_ready = False

    def planned_route(self) -> FeatureMap:
        with self._lock():
            self._route = self._route or self.kernel._feature_map(self.tiled, self.workload)
            return self._route

    def ready_route(self) -> FeatureMap:
        with self._lock():
            route = self.planned_route()
            if not self._is_ready:
                self._route = None  # Ctrl-C must not leave a map that is half built
                if self._is_crowded(route):
                    self.tiled.forget()
                if not route.ready(Wide.ones(len(self.columns))):
                    route = TiledMap(self.tiled, self.workload is not None and self.workload.products > 1)
                    route.ready(Wide.ones(len(self.columns)))
                self._route, self._is_ready = route, True
            return route

    def filled(self, out: Any) -> Any:
        """The whole matrix, in a new array or wherever `out` says."""
        tiled = self.tiles()
        return gram(tiled.engine_source, self.rows, self.columns, out, self.options, self.kernel)

    def tiles(self) -> TiledMatrix:
        """The tiled matrix, after dropping the products' map if `max_memory` has no room for both."""
        with self._lock():
            if self._is_ready and self.options.client is None and self.options.max_memory:
                _ = self.tiled.engine
                if self._is_crowded(self.planned_route()):
                    self._route, self._is_ready = None, False
        return self.tiled

    def product(self, given: ArrayLike) -> np.ndarray:
        V, dtype = checked_vectors(given, len(self.columns)), self.options.dtype
        shape = len(self.rows), *V.shape[1:]
        if not (V.size and len(self.rows)):
            return np.zeros(shape, dtype)
        V, route = V.reshape(len(V), -1).astype(np.float64), self.ready_route()
        # At a largest weight of about 1, no route leaves the range of its floats because of V.
        exponents = np.frexp(np.abs(V).max(axis=0))[1]
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            V = np.ldexp(V, -exponents, order="C")
            if self.rows is self.columns:
                product = route.product(V)
            else:
                product = route.fold(V).scores(self.rows, Wide.ones(len(self.rows)), self.options)
            product = np.ldexp(product, exponents)
            if not np.abs(product).max() <= np.finfo(dtype).max:
                raise OverflowError(f"K @ V is too large for {dtype}; scale V down, or use normalize=True")
            return product.astype(dtype, copy=False).reshape(shape)

    def _is_crowded(self, route: FeatureMap) -> bool:
        """Whether the map and the engine together leave less than half of `max_memory` for the work itself."""
        shares_engine = isinstance(route, TiledMap) and route.matrix is self.tiled
        return not shares_engine and self.tiled.kept_bytes + route.bytes > (self.options.max_memory or np.inf) / 2

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_route": None, "_is_ready": False}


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
