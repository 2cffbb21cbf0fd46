"""What a call would do, said before it runs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapkernel.blocks import Bound
from gapkernel.settings import Options, format_bytes
from gapkernel.tiles.cutting import cut
from gapkernel.tiles.running import threads

CALL_SECONDS = 8e-4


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
    def of(bound: Bound, options: Options) -> Plan:
        layout, shape = cut(bound), (len(bound.rows), len(bound.columns))
        count = threads(bound, layout, options)
        size = shape[0] * shape[1] * np.dtype(options.dtype).itemsize + bound.shared_bytes + count * layout.tile_bytes
        seconds = CALL_SECONDS + bound.seconds / (count if bound.device == "cpu" else 1) + bound.ready_seconds / count
        return Plan(shape, options.dtype, bound.engine, bound.device, count, seconds, size)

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
