"""What a call would do, said before it runs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine
from gapkernel.core.memory import format_bytes
from gapkernel.core.options import Options
from gapkernel.tiles.cutting import cut
from gapkernel.tiles.running import threads


@dataclass(frozen=True)
class Plan:
    """The engine and device of a `gram` call, with estimates of its time and of its memory, the result included."""

    shape: tuple[int, int]
    dtype: str
    engine: str
    device: str
    threads: int
    seconds: float
    bytes: int

    @staticmethod
    def of(engine: Engine, options: Options) -> Plan:
        layout, shape = cut(engine), (len(engine.rows), len(engine.columns))
        count = threads(engine, layout, options)
        size = (
            shape[0] * shape[1] * np.dtype(options.dtype).itemsize
            + engine.hints.shared_bytes
            + count * layout.tile_bytes
        )
        seconds = (
            COSTS.call + engine.seconds / (count if engine.hints.device == "cpu" else 1) + engine.ready_seconds / count
        )
        return Plan(shape, options.dtype, engine.hints.method, engine.hints.device, count, seconds, size)

    def __str__(self) -> str:
        place = f"{self.device}, {self.threads} thread{'s' * (self.threads != 1)}"
        return (
            f"{self.shape[0]:,} × {self.shape[1]:,} {self.dtype} by the {self.engine} engine on {place}: "
            f"about {_spoken(self.seconds)}, {format_bytes(self.bytes)}"
        )


def _spoken(seconds: float) -> str:
    units = {"days": 86400, "hours": 3600, "min": 60, "s": 1}
    unit, size = next(((unit, size) for unit, size in units.items() if seconds >= 2 * size), ("ms", 1e-3))
    return f"{float(f'{seconds / size:.2g}'):,.10g} {unit}"
