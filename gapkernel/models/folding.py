"""Whether a model folds its items into one weight for each feature, and its sums by either route.

The choice depends on the model, the options and the call alone, and never on whether a fold has been built. So the same
call gives the same bits whatever came before it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.planner import AUTO_BYTES
from gapkernel.cached import Cache, cached_property
from gapkernel.core.feature_map import FeatureMap, FeatureWeights
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Encoded
from gapkernel.engines.windows.table.feature_map import TableMap
from gapkernel.kernels.algebra import leaves
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.substring import Substring
from gapkernel.kernels.weighted_degree import WeightedDegree
from gapkernel.matrix.lazy import LazyMatrix, PairMap, Workload
from gapkernel.matrix.maps import fold_seconds, route_seconds
from gapkernel.matrix.plan import Plan
from gapkernel.numerics.wide import Wide

SAMPLE = 64  # of the model's own items, which stand for those that it will score
# A first call may take 1.5 times the better route plus a second, for the sake of later calls. These leave room for
# errors in the estimates.
SLOWER, SPARE_SECONDS = 1.25, 0.7
# Models of substrings and of DNA are often large, and served one item at a time. Their folds cost a few times as much
# as one pass over the items, which pairs would repeat in every call. So they may also spend this on each symbol.
SERVED_SYMBOL_SECONDS = 0.6e-6
BRIEF = 0.02  # seconds of scoring that would not repay a plan of the pairs, which reads all the model's items


class Unfolded(NamedTuple):
    """A call that does not take the kept fold is a `matvec`, which keeps nothing."""

    matrix: LazyMatrix
    route: FeatureMap

    @property
    def seconds(self) -> float:
        planning = COSTS.call + COSTS.estimating
        return planning + route_seconds(self.route, self.matrix.rows, self.matrix.workload or Workload())


class Folding:
    """A model under one set of options."""

    def __init__(self, kernel: Kernel, items: Encoded, weights: np.ndarray, options: Options) -> None:
        self.kernel, self.items, self.weights, self.options = kernel, items, weights, options
        self.outputs, self.room, self._cache = weights.shape[1], options.max_memory or AUTO_BYTES, Cache()
        self.sample = items.take(np.linspace(0, len(items) - 1, min(SAMPLE, len(items))).astype(np.int64))

    def sums(self, rows: Encoded, expected: int | None, options: Options) -> np.ndarray:
        """K(rows, items) @ weights in float64. `expected` is the number of rows in all calls together, if known."""
        unfolded, ones = self._choose(rows, expected, options), Wide.ones(len(rows))
        if unfolded is None and (folded := self.folded(options)) is not None:
            return folded.scores(rows, ones, options)
        matrix, route = unfolded or self._unfolded(rows, options)
        if not isinstance(route, PairMap):
            return matrix.times(self.weights)
        route.ready(Wide.ones(len(self.items)))
        return route.times(self.weights, rows, ones, options)

    def plan(self, rows: Encoded, expected: int | None, options: Options) -> Plan:
        if unfolded := self._choose(rows, expected, options):
            return Plan.of_product(unfolded.matrix, unfolded.route)
        planned, threads = self._planned, options.threads
        seconds = (
            COSTS.call + (fold_seconds(planned, self.outputs) + planned.score_seconds(rows, self.outputs)) / threads
        )
        shape, size = (len(rows), len(self.items)), min(planned.bytes + self.outputs * planned.weight_bytes, self.room)
        return Plan(shape, options.dtype, "features", "cpu", threads, seconds, size, f"fold of {planned.route}")

    def folded(self, options: Options) -> FeatureWeights | None:
        """The weight of each feature, or None if the kernel has no feature map or the weights do not fit."""

        def build() -> FeatureWeights | None:
            route = self._map(options)  # a new one, since `ready` makes a map large
            built = route.ready(Wide.ones(len(self.items)))
            fits = built and route.bytes + self.outputs * route.weight_bytes <= self.room
            return route.fold(self.weights) if fits else None

        return self._cache("fold", build) if self.may_fit else None

    def _choose(self, rows: Encoded, expected: int | None, options: Options) -> Unfolded | None:
        """How to score these rows without the fold, or None if the fold pays."""
        if self.may_fit and options.engine == "features":
            return None
        # A served model's calls must not grow with its items, as planning the pairs would.
        if self.may_fit and expected is None and self._pays_for_one_item and self._rough_seconds(rows) < BRIEF:
            return None
        unfolded = self._unfolded(rows, options)
        return None if self.may_fit and self._pays(unfolded, expected) else unfolded

    def _pays(self, unfolded: Unfolded, expected: int | None) -> bool:
        """Whether to fold. Without `expected`, a fold that quickens later calls may slow this one a little."""
        rows, otherwise = unfolded.matrix.rows, unfolded.seconds
        folding, scoring = fold_seconds(self._planned, self.outputs), self._planned.score_seconds(rows, self.outputs)
        if expected is None and scoring < otherwise and self._quickens_scores:
            dna = self._planned.route == TableMap.route
            served = dna or all(isinstance(leaf, Substring | WeightedDegree) for leaf in leaves(self.kernel))
            spare = SPARE_SECONDS + served * self.items.total * SERVED_SYMBOL_SECONDS
            return folding + scoring <= SLOWER * otherwise + spare
        calls = max((expected or 0) / max(len(rows), 1), 1)
        return folding + calls * scoring <= calls * otherwise

    def _rough_seconds(self, rows: Encoded) -> float:
        """Of scoring with the fold. Rows no longer than the model's items are taken to cost what its sample does."""
        if rows.longest > self.items.longest:
            return self._planned.score_seconds(rows, self.outputs)
        return self._sample_seconds * (rows.total + len(rows)) / (self.sample.total + len(self.sample))

    @cached_property
    def _sample_seconds(self) -> float:
        return self._planned.score_seconds(self.sample, self.outputs)

    @cached_property
    def _pays_for_one_item(self) -> bool:
        median = self.sample.take(np.argsort(self.sample.sizes)[[len(self.sample) // 2]])
        return self._pays(self._unfolded(median, self.options), None)

    @cached_property
    def _quickens_scores(self) -> bool:
        """Whether, once there is a fold, items like the model's own are scored sooner with it."""
        return self._sample_seconds < self._unfolded(self.sample, self.options).seconds

    @cached_property
    def may_fit(self) -> bool:
        """Whether there is a feature map with room for the weights. Until it is built, its `bytes` is a loose bound."""
        route = self._planned
        size = min(route.bytes, self.room / 2) + self.outputs * route.weight_bytes
        return not isinstance(route, PairMap) and size <= self.room

    @cached_property
    def _planned(self) -> FeatureMap:
        """The map of the fold, for its estimates alone."""
        return self._map(self.options)

    def _map(self, options: Options) -> FeatureMap:
        return LazyMatrix(self.kernel, self.sample, self.items, options).planned_map()

    def _unfolded(self, rows: Encoded, options: Options) -> Unfolded:
        """Planning a map reads all the items, so it is skipped where the pairs take less time than building one."""
        matrix = self.kernel._checked(
            LazyMatrix(self.kernel, rows, self.items, options, Workload(vectors=self.outputs))
        )
        by_pairs = Unfolded(matrix, PairMap(matrix))
        if options.engine != "features" and (
            isinstance(self._planned, PairMap) or by_pairs.seconds < self._planned.setup_seconds
        ):
            return by_pairs
        return Unfolded(matrix, matrix.planned_map())
