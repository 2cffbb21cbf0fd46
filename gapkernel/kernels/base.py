"""The operations that every kernel has. A kernel adds its parameters, `_encode` and `_raw_engine`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.errors import UnsupportedError
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.memory import check_fits
from gapkernel.core.options import Options, resolve_options
from gapkernel.encoding.collection import Encoded, Items, as_items, is_table
from gapkernel.kernels.parameters import check_whole
from gapkernel.kernels.prepared import Prepared
from gapkernel.kernels.value import Value
from gapkernel.numerics.ranges import in_range
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.destination import gram
from gapkernel.tiles.matvec import matvec
from gapkernel.tiles.nearest import nearest
from gapkernel.tiles.norms import NormalizedEngine, inverse_norms, self_values
from gapkernel.tiles.plan import Plan

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from gapkernel.explain import Explanation

Collection = Iterable[Any]


class Kernel(Value, ABC):
    """A similarity of two items that is a dot product of their features.

    The `options` of its methods are `dtype`, `device`, `engine`, `n_jobs`, `progress`, `max_memory` and `client`.
    """

    __array_ufunc__ = None  # so that a NumPy scalar times a kernel is a kernel
    _attribution = cast(Any, None)

    def gram(self, X: Collection, Y: Collection | None = None, *, out: Any = None, **options: Any) -> Any:
        """The matrix of K(x, y). Without `Y` it is exactly symmetric, and each pair is computed once.

        `out` is an array to fill, or a path ending in .zarr or .npy; what was filled is returned.
        """
        if getattr(out, "dtype", None) in (np.float32, np.float64):
            options = {"dtype": out.dtype} | options
        resolved, symmetric = self._resolve(options), Y is None or Y is X
        if out is None:  # before encoding, which can be slow
            X, rows = _counted(X, "X")
            Y, columns = (X, rows) if symmetric else _counted(Y, "Y")
            check_fits((rows, columns), resolved.dtype)
        return gram(self._engine, *self._sides(X, Y), out, resolved, self)

    def __call__(self, X: Collection, Y: Collection | None = None, **options: Any) -> Any:
        return self.gram(X, Y, **options)

    def pair(self, s: Any, t: Any) -> float:
        """K(s, t) for two items."""
        options = self._resolve({})
        plain = options.dtype == "float64" and options.device in ("auto", "cpu") and options.engine != "features"
        value = self._short_pair(s, t) if plain else None
        return float(self.gram([s], [t], client=None)[0, 0]) if value is None else value

    def diag(self, X: Collection, **options: Any) -> np.ndarray:
        """K(x, x) for each item, at the cost of one pair each."""
        resolved, items = self._resolve(options), self._encoded(X, "X")
        values = self_values(self._engine(items, items, resolved), items, resolved.progress)
        return in_range(values.floats(), resolved.dtype)

    def nearest(
        self, X: Collection, Y: Collection | None = None, *, k: int = 10, **options: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `k` best matches in `Y` of each item of `X`, as (indices, values), without holding the matrix.

        Equal values go to the lower index. Only without `Y` is an item not its own neighbour.
        """
        return nearest(self._engine, *self._sides(X, Y), check_whole("k", k), Y is None, self._resolve(options))

    def matvec(self, X: Collection, Y: Collection | None, V: Any, **options: Any) -> np.ndarray:
        """K(X, Y) @ V, without holding the matrix."""
        return matvec(self._engine, *self._sides(X, Y), V, self._resolve(options))

    def prepare(self, Y: Collection) -> Prepared:
        """`Y` encoded and with its norms, for repeated queries. It is accepted wherever a collection is."""
        items = Y.items if isinstance(Y, Prepared) else as_items(Y, "Y")
        encoded = self._encode(items, "Y")
        self._engine(self._encode(items[:1], "Y"), encoded, self._resolve({})).ready()
        return Prepared(self, items, encoded)

    def plan(self, X: Collection, Y: Collection | None = None, **options: Any) -> Plan:
        """The engine, device, time and memory of `gram`, without computing it."""
        resolved = self._resolve(options)
        return Plan.of(self._engine(*self._sides(X, Y), resolved), resolved)

    def gradient(
        self, X: Collection, Y: Collection | None = None, *, wrt: Iterable[str] | None = None, **options: Any
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The matrix, and its derivative by each continuous parameter, or by those in `wrt`."""
        from gapkernel.kernels.gradients import gradient

        return gradient(self, *self._sides(X, Y), wrt, self._resolve(options))

    def explain(self, s: Any, t: Any, *, top: int = 10) -> Explanation:
        """Why two items are alike: their `top` shared features, and a weight for each token."""
        from gapkernel.explain import explain

        return explain(self, s, t, check_whole("top", top, least=0))

    def attribute(self, s: Any, Y: Collection, weights: Any) -> np.ndarray:
        """A weight for each position of `s`, summing to Σ_j weights[j] · K(s, Y[j])."""
        from gapkernel.explain import attribute

        return attribute(self, s, Y, weights)

    def features(self, X: Collection) -> tuple[csr_array, list[Any]]:
        """(matrix, names): a sparse row per item, with `matrix @ matrix.T` equal to `gram(X)`."""
        items = self._encoded(X, "X")
        features, names = self._scaled_features(items, Wide.ones(len(items)))
        in_range(features.data, "float64")
        return features, names

    def sketch(self, X: Collection, dim: int = 4096, *, seed: int = 0, **options: Any) -> np.ndarray:
        """A dense row of `dim` numbers per item, whose dot products estimate the kernel. It needs no fitting."""
        dim, seed = check_whole("dim", dim), check_whole("seed", seed, least=0)
        return self._sketch(self._encoded(X, "X"), dim, seed, self._resolve(options))

    def normalized(self) -> Kernel:
        """K(s, t) / sqrt(K(s, s) · K(t, t))."""
        if hasattr(self, "normalize"):
            return self.replace(normalize=True)
        return self if self._normalizes else _algebra().wrap(_algebra().Normalized, self)

    def on(self, key: Any) -> Kernel:
        """This kernel on `item[key]`, or on a data frame's column."""
        return _algebra().wrap(_algebra().On, self, key)

    def __add__(self, other: Kernel | float) -> Kernel:
        return _algebra().combine(_algebra().Sum, self, other)

    def __radd__(self, other: float) -> Kernel:
        return self if type(other) is int and other == 0 else self + other  # `sum` starts from 0

    def __mul__(self, other: Kernel | float) -> Kernel:
        return _algebra().combine(_algebra().Product, self, other)

    __rmul__ = __mul__

    def __pow__(self, exponent: int) -> Kernel:
        return _algebra().wrap(_algebra().Power, self, exponent)

    @abstractmethod
    def _encode(self, items: Items, name: str) -> Encoded:
        """The items as arrays. `name` is the argument's, for errors."""

    @abstractmethod
    def _raw_engine(self, rows: Any, columns: Any, options: Options) -> Engine:
        """The raw kernel on two results of `_encode`, which are one object for a symmetric matrix."""

    def _raw_feature_map(self, items: Any, options: Options) -> FeatureMap | None:
        """The raw kernel as two linear maps, or None where these items have too many features for that."""
        return None

    def _continuous(self) -> list[str]:
        """The paths of the parameters that have a derivative."""
        return []

    def _raw_derivatives(self, paths: list[Any], rows: Any, columns: Any, options: Options) -> Any:
        raise self._unsupported("gradient")

    def _short_pair(self, s: Any, t: Any) -> float | None:
        """`pair` in float64 by a way that skips the tiles, or None where there is none."""
        return None

    def _features(self, items: Any, scale: Wide) -> tuple[csr_array, list[Any]]:
        """The raw features in float64, row i times scale[i], and their names."""
        raise self._unsupported("features")

    def _scaled_features(self, items: Encoded, scale: Wide) -> tuple[csr_array, list[Any]]:
        """`_features`, normalised if this kernel is."""
        if self._normalizes and type(self)._features is not Kernel._features:
            scale = scale * inverse_norms(self._raw_engine(items, items, self._exact_options()), items)
        return self._features(items, scale)

    def _norms(self, items: Encoded) -> Wide:
        return self_values(self._engine(items, items, self._exact_options()), items).sqrt()

    def _exact_options(self) -> Options:
        return self._resolve({"dtype": "float64", "device": "cpu", "engine": "auto"})

    def _sketch(self, items: Any, dim: int, seed: int, options: Options) -> np.ndarray:
        raise self._unsupported("sketch")

    def _unsupported(self, operation: str) -> UnsupportedError:
        return UnsupportedError(f"{operation} is not available for {self!r}")

    @property
    def _normalizes(self) -> bool:
        return getattr(self, "normalize", False)

    def _resolve(self, options: dict[str, Any]) -> Options:
        return resolve_options(self._options, options)

    def _encoded(self, collection: Collection, name: str) -> Encoded:
        if not isinstance(collection, Prepared):
            return self._encode(as_items(collection, name), name)
        return collection.encoded if collection.kernel._key() == self._key() else self._encode(collection.items, name)

    def _sides(self, X: Collection, Y: Collection | None) -> tuple[Encoded, Encoded]:
        rows = self._encoded(X, "X")
        if Y is None or Y is X:
            return rows, rows
        columns = self._encoded(Y, "Y")
        rows.check_comparable(columns)
        return rows, columns

    def _engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine:
        raw = self._raw_engine(rows, columns, options)
        if options.device.startswith("cuda") and raw.hints.device == "cpu":
            raise ValueError(f"{self!r} has no CUDA engine; use device='auto' or 'cpu'")
        return NormalizedEngine(raw) if self._normalizes else raw


def _counted(collection: Any, name: str) -> tuple[Collection, int]:
    items = collection if isinstance(collection, Prepared) else as_items(collection, name)
    return items, items.shape[0] if is_table(items) else len(items)  # type: ignore[union-attr]


def _algebra() -> Any:
    """The algebra's kernels derive from `Kernel`, so they are imported late."""
    from gapkernel.kernels import algebra

    return algebra
