"""Running `subsequence.cu` over every query and pack of a tile."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from gapkernel.backends.cuda.devices import Device
from gapkernel.core.tile import DONE, STOP
from gapkernel.engines.subsequence.cuda.packs import WarpPacks
from gapkernel.engines.subsequence.cuda.plans import Batch, Geometry, plan
from gapkernel.engines.subsequence.cuda.variants import LANES, CudaProgram

SOURCE = Path(__file__).with_name("subsequence.cu")

LAUNCH_WORK = 2**24  # cell-levels of one thread in float32: about 0.1 s
CARRY_SHARE = 8  # a stream's carries take at most one part in this many of the GPU's memory
MOST_BLOCKS = 16  # on one multiprocessor; every GPU since Turing holds this many


def run(
    device: Device,
    program: CudaProgram,
    queries: WarpPacks,
    targets: WarpPacks,
    symbols: tuple[Any, Any],
    triangle: bool,
    matches: Any,
    control: np.ndarray,
) -> Any:
    """The sums by [query, target], on the GPU, where both sides' `symbols` are. An overflow is inf or NaN."""
    cupy, variant = device.cupy, program.variant
    kernel = device.kernel(SOURCE, variant.macros)
    sums = cupy.zeros((len(queries.sizes), len(targets.sizes)), np.float64)
    operands = (
        symbols[0],
        cupy.asarray(queries.starts),
        symbols[1],
        *map(cupy.asarray, (targets.starts, targets.sizes)),
        np.int32(len(targets.sizes)),
        cupy.asarray(program.constants),
        np.int32(program.levels),
        matches,
        np.int32(len(targets.used)),
    )
    # Each quarter of a multiprocessor has 16,384 registers, which it hands out 8 a thread at a time.
    resident = min(4 * (16384 // LANES // (-(-kernel.num_regs // 8) * 8)), MOST_BLOCKS)
    heights = tuple(targets.heights.tolist())
    geometry = Geometry(
        queries.sizes.tobytes(),
        heights,
        tuple(map(program.carry_size, heights)),
        triangle,
        variant.strip,
        cells=LAUNCH_WORK / device.slowdown[variant.precision] / (program.levels + 1) / (1 if variant.levels else 4),
        blocks=device.processors * resident,
        room=device.memory // CARRY_SHARE // program.constants.itemsize,
    )
    batches, carries = _with_carries(cupy, geometry, variant.precision)
    done = 0.0
    for batch in batches:
        units, carry_size = cupy.asarray(batch.units), np.int64(batch.carry_size)
        for launch, share in batch.launches:
            if control[STOP]:
                return sums
            count = launch.stop - launch.start
            span = units[launch.start : launch.stop], *map(np.int32, (count, launch.first, launch.last))
            kernel((min(count, batch.blocks),), (LANES,), (*span, *operands, carries, carry_size, sums))
            device.wait()  # a launch that is queued can no longer be stopped
            control[DONE] = done = done + share
    return sums


def _with_carries(cupy: Any, geometry: Geometry, dtype: str) -> tuple[list[Batch], Any]:
    """A plan, and memory for its carries. Where memory is short, the plan has fewer blocks."""
    while True:
        batches = plan(geometry)
        size = max((batch.blocks * batch.carry_size for batch in batches), default=1)
        try:
            return batches, cupy.empty(size, dtype)
        except MemoryError:
            if size <= max(geometry.carry_sizes):
                raise
            geometry = geometry._replace(room=size // 2)
