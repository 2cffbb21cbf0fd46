"""What a call would do, said before it runs."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.memory import format_bytes
from gapkernel.core.options import Options
from gapkernel.matrix.kept import format_seconds
from gapkernel.matrix.lazy import LazyMatrix, PairMap, Workload
from gapkernel.matrix.maps import route_seconds
from gapkernel.tiles.cutting import cut


@dataclass(frozen=True)
class Plan:
    """What a call would do, as `kernel.plan` and `model.plan` return it.

    Attributes:
        shape: the matrix's.
        dtype: the result's.
        engine: "dp" or "features", or both joined by "+" for a combination of kernels.
        device: "cpu", or the GPUs.
        threads: how many would run.
        seconds: an estimate of the time, without reading the items and compiling.
        bytes: an estimate of the memory, the result included.
        route: how a product or a model's scores are computed, such as "tiles", "sparse rows" or "fold of sparse rows".

    >>> gk.Subsequence(3).plan(["cat", "cart"]).engine
    'dp'
    """

    shape: tuple[int, int]
    dtype: str
    engine: str
    device: str
    threads: int
    seconds: float
    bytes: int
    route: str = ""

    @staticmethod
    def of(engine: Engine, options: Options, result_bytes: int | None = None) -> Plan:
        """The plan of all the engine's tiles. The result is the whole matrix, unless its size is given."""
        hints, layout = engine.hints, cut(engine)
        count, result = layout.threads(options), math.prod(engine.shape) * np.dtype(options.dtype).itemsize
        seconds = COSTS.call + engine.seconds / (count if hints.device == "cpu" else 1) + engine.ready_seconds / count
        size = (result if result_bytes is None else result_bytes) + hints.shared_bytes + count * layout.tile_bytes
        return Plan(engine.shape, options.dtype, hints.method, hints.device, count, seconds, size)

    @staticmethod
    def of_product(lazy: LazyMatrix, route: FeatureMap | None = None) -> Plan:
        route, options, shape = route or lazy.planned_map(), lazy.options, lazy.shape
        if isinstance(route, PairMap):
            return replace(Plan.of(lazy.engine, options, 16 * sum(shape)), route=route.route)
        seconds = COSTS.call + route_seconds(route, lazy.rows, lazy.workload or Workload()) / options.threads
        return Plan(shape, options.dtype, "features", "cpu", options.threads, seconds, route.bytes, route.route)

    def __str__(self) -> str:
        place = f"{self.device}, {self.threads} thread{'s' * (self.threads != 1)}"
        route = f" ({self.route})" if self.route else ""
        return (
            f"{self.shape[0]:,} × {self.shape[1]:,} {self.dtype} by the {self.engine} engine{route} on {place}: "
            f"about {format_seconds(self.seconds)}, {format_bytes(self.bytes)}"
        )
