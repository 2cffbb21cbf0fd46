"""Kernels that users define by a Python function."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, MISSING
from typing import Any

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.kernel import Explainer, Listed, Scale, shared_contributions
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Items
from gapkernel.engines.custom import FeatureRows, FeatureRowsMap, Objects, PairwiseEngine, encode_features, listed
from gapkernel.engines.polynomial import PolynomialEngine, divided, magnitudes
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.value import parameter
from gapkernel.numerics.wide import Wide


def _check_function(name: str, function: Any) -> Any:
    if not callable(function):
        raise TypeError(f"{name} must be callable, not {function!r}")
    return function


class Features(Kernel):
    """K(s, t) = Σ_u function(s)[u] · function(t)[u]: your own features, in a compiled product.

    Args:
        function: takes an item and returns `{feature: value}`. A feature is anything hashable.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> from collections import Counter
    >>> gk.Features(Counter, normalize=False).pair("banana", "band")
    6.0
    """

    function: Callable[[Any], Mapping[Hashable, float]] = parameter(MISSING, _check_function)
    _: KW_ONLY
    normalize: bool = True

    _explainer = Explainer(shared_contributions)

    def _encode(self, items: Items, name: str) -> FeatureRows:
        return encode_features(self.function, items, name)

    def _raw_engine(self, rows: FeatureRows, columns: FeatureRows, options: Options) -> Engine:
        return PolynomialEngine(1, 1.0, 0.0, rows, columns, options)

    def _raw_feature_map(self, items: FeatureRows, options: Options) -> FeatureMap:
        return FeatureRowsMap(items, options)

    def _features(self, items: FeatureRows, scale: Scale) -> Listed:
        return items.scaled(scale()), list(items.names)

    def _shared_features(self, s: Any, t: Any, top: int) -> list[tuple[Any, Wide]]:
        """The `top` features that add most to the raw value, with what each adds."""
        both = self._encode([s, t], "the pair")
        names, exponents = list(both.names), magnitudes(both).exponents
        products = divided(both.matrix, exponents).toarray().prod(axis=0)
        best = heapq.nlargest(top, np.flatnonzero(products), key=products.__getitem__)
        return [(names[i], Wide.of(products[i], exponents.sum())) for i in best]


class Pairwise(Kernel):
    """K(s, t) = function(s, t): your own kernel, with threads, disk, Dask, the algebra and the estimators.

    Args:
        function: takes two items and returns a number. It must be symmetric, and should be positive semi-definite.
            Threads run it in parallel only if it releases the GIL; a Dask cluster of processes always does.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> gk.Pairwise(min, normalize=False).gram([1, 2])
    array([[1., 1.],
           [1., 2.]])
    """

    function: Callable[[Any, Any], float] = parameter(MISSING, _check_function)
    _: KW_ONLY
    normalize: bool = True

    def _encode(self, items: Items, name: str) -> Objects:
        return Objects(self.function, objects := listed(items), np.arange(len(objects)), name)

    def _raw_engine(self, rows: Objects, columns: Objects, options: Options) -> Engine:
        return PairwiseEngine(rows, columns, options)
