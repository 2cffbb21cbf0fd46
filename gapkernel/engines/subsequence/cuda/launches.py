"""Running a program over every query and pack, in launches short enough for Ctrl-C and for a display's watchdog.

A unit is one query against one pack, and is the work of one block. Nothing that is decided here changes a value's bits.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.cuda.devices import Device
from gapkernel.core.tile import DONE, STOP
from gapkernel.engines.subsequence.cuda.packs import WarpPacks
from gapkernel.engines.subsequence.cuda.variants import LANES, CudaProgram
from gapkernel.numerics.wide import Wide

SOURCE = Path(__file__).with_name("subsequence.cu")

LAUNCH_WORK = 2**24  # cell-levels of one thread in float32: about 0.1 s
CARRY_SHARE = 8  # a stream's carries take at most one part in this many of the device's memory
MOST_BLOCKS = 16  # on one processor; every device since Turing holds this many


class Launch(NamedTuple):
    start: int  # the units `start` to `stop`
    stop: int
    first: int  # over the columns `first` to `last`
    last: int
    share: float  # of those units' work


def run(
    device: Device,
    program: CudaProgram,
    queries: WarpPacks,
    targets: WarpPacks,
    scales: tuple[Wide, Wide],
    triangle: bool,
    matches: Any,
    control: np.ndarray,
) -> np.ndarray:
    """The scaled values by [query, target], with NaN for an overflow. Of a `triangle`, query i is target i."""
    cupy, variant = device.cupy, program.variant
    kernel, stream = device.kernel(SOURCE, variant.macros), cupy.cuda.get_current_stream()
    out = cupy.zeros((len(queries.sizes), len(targets.sizes)), np.float64)
    operands = (
        *map(cupy.asarray, (queries.symbols, queries.starts, targets.symbols, targets.starts, targets.sizes)),
        np.int32(len(targets.sizes)),
        cupy.asarray(program.constants),
        np.int32(program.levels),
        matches,
        np.int32(len(targets.used)),
        *(cupy.asarray(np.stack([scale.mantissa, scale.exponent], axis=1)) for scale in scales),
        np.float64(program.exponent),
    )
    units, heights = _units(queries, targets, triangle), targets.heights
    work = queries.sizes[units[:, 0]] * heights[units[:, 1]].astype(np.float64)
    cells = LAUNCH_WORK / device.slowdown[variant.precision] / (program.levels + 1) / (1 if variant.levels else 4)

    # Each quarter of a processor has 16,384 registers, which it hands out 8 a thread at a time.
    resident = device.processors * min(4 * (16384 // LANES // (-(-kernel.num_regs // 8) * 8)), MOST_BLOCKS)
    room = device.memory // CARRY_SHARE // program.constants.itemsize
    # WarpPacks too tall for a carry on every resident block run apart, so that they do not hold back the rest.
    crowding = np.array([(program.carry_size(height) * resident // room).bit_length() for height in heights.tolist()])
    done, total = 0.0, work.sum()
    for crowded in np.unique(crowding[units[:, 1]]):
        chosen = np.flatnonzero(crowding[units[:, 1]] == crowded)
        chosen = chosen[np.argsort(-work[chosen], kind="stable")]
        own, costs, carry_size = (
            units[chosen],
            work[chosen],
            program.carry_size(int(heights[crowding == crowded].max())),
        )
        listed = cupy.asarray(own)
        carries = _carries(cupy, max(min(resident, len(own), room // carry_size), 1), carry_size, variant.precision)
        for launch in schedule(queries.sizes[own[:, 0]], heights[own[:, 1]], len(carries), cells, variant.strip):
            if control[STOP]:
                break
            count = launch.stop - launch.start
            span = listed[launch.start : launch.stop], *map(np.int32, (count, launch.first, launch.last))
            kernel((min(count, len(carries)),), (LANES,), (*span, *operands, carries, np.int64(carry_size), out))
            stream.synchronize()
            done += costs[launch.start : launch.stop].sum() * launch.share
            control[DONE] = done / total
        del carries
    return out.get()


def schedule(widths: np.ndarray, heights: np.ndarray, blocks: int, cells: float, strip: int) -> Iterator[Launch]:
    """Launches that give no block more than `cells` cells, or one strip. The units come by descending work.

    Blocks take the units in rounds. Those of one round are about equal, so no queue is needed to balance them.
    """
    start = 0
    while start < len(widths):
        rounds = int(cells // (int(widths[start]) * int(heights[start])))
        stop = min(start + max(rounds, 1) * blocks, len(widths))
        widest = int(widths[start:stop].max())
        step = widest if rounds else max(int(cells // heights[start:stop].max()) // strip, 1) * strip
        for first in range(0, widest, step):
            last = min(first + step, widest)
            yield Launch(start, stop, first, last, (last - first) / widest)
        start = stop


def _units(queries: WarpPacks, targets: WarpPacks, triangle: bool) -> np.ndarray:
    """The (query, pack) pairs that have any work."""
    wanted = np.outer(targets.heights > 0, queries.sizes > 0)
    if triangle:
        wanted &= np.arange(len(wanted))[:, None] * LANES <= np.arange(len(queries.sizes))
    return np.ascontiguousarray(np.argwhere(wanted)[:, ::-1], np.int32)


def _carries(cupy: Any, blocks: int, size: int, dtype: str) -> Any:
    """A carry for each of this many blocks, or of as many as there is memory for."""
    while blocks > 1:
        try:
            return cupy.empty((blocks, size), dtype)
        except MemoryError:
            blocks //= 2
    return cupy.empty((1, size), dtype)
