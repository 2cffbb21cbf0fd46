"""What a family of kernels supplies, and how the operations reach it. These methods are private."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.errors import UnsupportedError
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options, resolve_options
from gapkernel.core.terms import Term
from gapkernel.encoding.collection import Encoded, Items, as_items
from gapkernel.kernels.prepared import Prepared
from gapkernel.kernels.value import Value
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.matrix.maps import ScaledMap, Workload, quicker
from gapkernel.matrix.tiled import TiledMatrix
from gapkernel.matrix.tiled_map import TiledMap
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.norms import NormalizedEngine, inverse_norms, self_values

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Collection = Iterable[Any]


class Hooks(Value, ABC):
    """A family writes `_encode` and `_raw_engine`, and any other hook that it can. "Raw" means before normalising."""

    # A kernel of sequences has `_attribution(term)`, the weights of the positions, and `_contributions(term, top)`,
    # the best features. Another kernel can be explained if it has `_shared_features(s, t, top)`.
    _attribution = cast(Any, None)
    _is_constant = False
    _reads_records = cast(bool, False)  # whether an item is a record with fields

    @abstractmethod
    def _encode(self, items: Items, name: str) -> Encoded:
        """The items as arrays. `name` is the argument's, for errors."""

    @abstractmethod
    def _raw_engine(self, rows: Any, columns: Any, options: Options) -> Engine:
        """The engine for two results of `_encode`, which are one object for a symmetric matrix."""

    def _raw_feature_map(self, items: Any, options: Options) -> FeatureMap | None:
        """The kernel as two linear maps, or None where these items have too many features for that."""
        return None

    def _continuous(self) -> list[str]:
        """The paths of the parameters that have a derivative."""
        return []

    def _raw_derivatives(self, paths: list[Any], rows: Any, columns: Any, options: Options) -> Engine:
        """An engine whose jets hold the derivatives by these paths. The algebra's engines pass them on as options."""
        return self._raw_engine(rows, columns, options)

    def _short_pair(self, s: Any, t: Any) -> float | None:
        """`pair` in float64 by a way that skips the tiles, or None where there is none."""
        return None

    def _features(self, items: Any, scale: Wide) -> tuple[csr_array, list[Any]]:
        """The raw features in float64, row i times scale[i], and their names."""
        raise self._unsupported("features")

    def _sketch(self, items: Any, dim: int, seed: int, options: Options) -> np.ndarray:
        raise self._unsupported("sketch")

    def _raw_terms(self, term: Term, operation: str) -> Iterator[Term]:
        """The kernel as a sum of scaled plain kernels, which is the form that can be explained."""
        yield term

    def _raw_map(self, matrix: TiledMatrix, workload: Workload | None) -> FeatureMap | None:
        """`_raw_feature_map` for the matrix's columns. The algebra overrides this to choose a route for each term."""
        return self._raw_feature_map(matrix.columns, replace(matrix.options, client=None))

    @property
    def _error_factor(self) -> float:
        """How many times the kernel's formula magnifies the rounding error of a plain kernel."""
        return 1

    @property
    def _normalizes(self) -> bool:
        return getattr(self, "normalize", False)

    @property
    def _is_cosine(self) -> bool:
        """Whether a value is the cosine of the angle between two items' features."""
        return self._normalizes

    # The methods below add normalising and the planner's choices to those above.

    def _engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine:
        if options.wrt:
            raw = self._raw_derivatives(list(options.wrt), rows, columns, options)
        else:
            raw = self._raw_engine(rows, columns, options)
        if options.device.startswith("cuda") and raw.hints.device == "cpu" and not self._is_constant:
            raise ValueError(f"{self!r} has no CUDA engine; use device='auto' or 'cpu'")
        return NormalizedEngine(raw) if self._normalizes else raw

    def _feature_map(self, matrix: TiledMatrix, workload: Workload | None) -> FeatureMap:
        """The route of the matrix's products. Feature maps run on the CPU, so a named GPU gets tiles."""
        allowed = matrix.options.engine != "dp" and not matrix.options.device.startswith("cuda")
        features = self._raw_map(matrix, workload) if allowed and all(matrix.shape) else None
        if features is not None and self._normalizes:
            features = ScaledMap(features, norms=self._raw_engine)
        return quicker(features, TiledMap(matrix, workload is not None and workload.products > 1), workload)

    def _operator(self, items: Encoded, options: Options) -> FeatureMap:
        """A ready map with which a model folds its items."""
        return LazyMatrix(self, items, items, options, None).ready_route()

    def _scaled_features(self, items: Encoded, scale: Wide) -> tuple[csr_array, list[Any]]:
        if self._normalizes and type(self)._features is not Hooks._features:
            scale = scale * inverse_norms(self._raw_engine(items, items, self._exact_options()), items)
        return self._features(items, scale)

    def _terms(self, term: Term, operation: str) -> Iterator[Term]:
        term = replace(term, kernel=self)
        if self._normalizes:
            raw = self._raw_engine(term.row, term.columns, self._exact_options())
            term = replace(term, scales=term.scales * inverse_norms(raw, term.row) * inverse_norms(raw, term.columns))
        return self._raw_terms(term, operation)

    def _norms(self, items: Encoded) -> Wide:
        return self_values(self._engine(items, items, self._exact_options()), items).sqrt()

    def _exact_options(self) -> Options:
        return self._resolve({"dtype": "float64", "device": "cpu", "engine": "auto"})

    def _unsupported(self, operation: str) -> UnsupportedError:
        return UnsupportedError(f"{operation} is not available for {self!r}")

    def _resolve(self, options: Mapping[str, Any]) -> Options:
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
