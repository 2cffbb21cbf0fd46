"""Running `subsequence.cu` over a tile: laying out its items, and dividing the work into launches.

A unit is one query against one pack of targets, and is the work of one block. Launches are short enough for Ctrl-C and
for a display's watchdog. How the units are divided among them changes no bit of a value.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.cuda.devices import Device
from gapkernel.backends.simd.comparison import compact
from gapkernel.backends.simd.driver import PACK, fill, stacked
from gapkernel.core.tile import DONE, STOP, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.similarity import Matches
from gapkernel.engines.subsequence.cuda.variants import LANES, CudaProgram

KEPT_SYMBOLS = 2**26  # a collection up to this size keeps its layouts, in the host's memory
KEPT_PLANS = 16  # a plan for the largest tile takes 1 MB
SOURCE = Path(__file__).with_name("subsequence.cu")
LAUNCH_WORK = 2**24  # cell-levels of one thread in float32: about 0.1 s
CARRY_SHARE = 8  # a stream's carries take at most one part in this many of the GPU's memory
MOST_BLOCKS = 16  # on one multiprocessor; every GPU since Turing holds this many


class WarpPacks(NamedTuple):
    """Items in groups of `lanes`. A row of a pack holds one symbol of each; one row of padding follows the last."""

    symbols: Any  # int32; `run` wants them on the GPU
    starts: np.ndarray  # int64: where each pack begins, and where the last ends
    sizes: np.ndarray  # int32, of each item
    used: np.ndarray  # the code that each symbol stands for, if they were renumbered


def packed(items: Sequences, band: Band, lanes: int, renumbered: bool) -> WarpPacks:
    """The band's items in packs. If `renumbered`, the symbols that they use are numbered from 0."""

    def build() -> WarpPacks:
        some, used = compact(items, band.indices) if renumbered else (items, np.zeros(0, np.int64))
        indices, firsts = np.arange(len(band)) if renumbered else band.indices, np.arange(0, len(band), lanes)
        table, sizes = np.zeros(len(firsts), PACK), some.sizes[indices]
        table["first"], table["members"] = firsts, np.minimum(len(band) - firsts, lanes)
        table["height"] = np.maximum.reduceat(sizes, firsts)
        symbols = np.empty((stacked(table) + 1) * lanes, np.int32)
        fill(some.codes, some.offsets, indices, table, lanes, symbols)
        return WarpPacks(symbols, np.append(table["top"] * lanes, len(symbols) - lanes), sizes.astype(np.int32), used)

    return items.band_memo(band, ("cuda packs", lanes, renumbered), build) if items.total <= KEPT_SYMBOLS else build()


def _match_table(cupy: Any, matches: Matches | None, queries: WarpPacks, targets: WarpPacks, dtype: str) -> Any:
    """On the device, the similarities by [query symbol, target symbol], after a row of zeros for padding."""
    if matches is None or not (len(queries.used) and len(targets.used)):
        return cupy.zeros(1, dtype)
    table = cupy.zeros((len(queries.used) + 1, len(targets.used)), dtype)
    if not matches.vectors:
        table[1:] = cupy.asarray(matches.table(queries.used, targets.used))
        return table
    # A large vocabulary's cosines would take the host longer than the recurrence takes the device. They are computed
    # in float64, which TF32 never replaces.
    left, right = matches.left[queries.used], matches.right[targets.used]
    vectors = [cupy.asarray(matches.values[np.maximum(side, 0)] * (side >= 0)[:, None]) for side in (left, right)]
    table[1:] = cupy.where(cupy.asarray(left[:, None]) == cupy.asarray(right), 1.0, vectors[0] @ vectors[1].T)
    return table


class Geometry(NamedTuple):
    """All that a plan depends on. Tiles whose items have the same sizes share one plan."""

    widths: bytes  # the size of each query, as int32
    heights: tuple[int, ...]  # the rows of each pack
    carry_sizes: tuple[int, ...]  # the numbers that a block keeps in memory for each pack
    triangle: bool  # whether query i is target i, so that only the lower triangle is wanted
    strip: int
    cells: float  # the most that one thread computes in a launch
    blocks: int  # how many the GPU runs at once
    room: int  # how many numbers the carries of all blocks may take


class Launch(NamedTuple):
    start: int  # the units `start` to `stop`
    stop: int
    first: int  # over the columns `first` to `last`
    last: int
    share: float  # of those units' work, and in a plan of the tile's


class UnitGroup(NamedTuple):
    """Units that run with the same number of blocks."""

    units: np.ndarray  # int32 rows of (query, pack), by descending work
    blocks: int
    carry_size: int
    launches: list[Launch]


@lru_cache(KEPT_PLANS)
def plan(geometry: Geometry) -> list[UnitGroup]:
    """The groups that cover every unit with any work."""
    widths, heights = np.frombuffer(geometry.widths, np.int32), np.array(geometry.heights)
    # Sorting every unit by its work would be slow. Queries of one size have equal work, so each such run is sorted as
    # one. `firsts`, `counts` and `work` are by [pack, run]: the first query that meets the pack, and how many do.
    starts = np.flatnonzero(np.diff(widths, prepend=-1))
    stops = np.append(starts[1:], len(widths))
    firsts = np.maximum(starts, np.arange(len(heights))[:, None] * LANES * geometry.triangle)
    counts = np.maximum(stops - firsts, 0)
    work = np.outer(heights.astype(np.float64), widths[starts]) * (counts > 0)  # of one unit
    # Packs that are too tall for every block to have a carry run apart, so that they do not hold back the rest.
    crowding = np.array([(size * geometry.blocks // geometry.room).bit_length() for size in geometry.carry_sizes])
    groups, total = [], (work * counts).sum()
    for crowded in np.unique(crowding[work.any(axis=1)]):
        own = work * (crowding == crowded)[:, None]
        order = np.argsort(-own, axis=None, kind="stable")[: np.count_nonzero(own)]
        (packs, runs), count = np.divmod(order, len(starts)), counts.take(order)
        units = np.empty((count.sum(), 2), np.int32)
        # Each run is written out as its queries, firsts to stops, beside its pack.
        units[:, 0] = np.arange(len(units)) + np.repeat(firsts.take(order) + count - np.cumsum(count), count)
        units[:, 1] = np.repeat(packs, count)
        across, down, costs = (np.repeat(x, count) for x in (widths[starts[runs]], heights[packs], work.take(order)))
        carry_size = int(np.take(geometry.carry_sizes, packs).max())
        blocks = max(min(geometry.blocks, len(units), geometry.room // carry_size), 1)
        launches = schedule(across, down, blocks, geometry.cells, geometry.strip)
        shared = [each._replace(share=each.share * costs[each.start : each.stop].sum() / total) for each in launches]
        groups.append(UnitGroup(units, blocks, carry_size, shared))
    return groups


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


def run(
    device: Device, program: CudaProgram, queries: WarpPacks, targets: WarpPacks, matches: Matches | None, tile: Tile
) -> Any:
    """The sums by [query, target], on the GPU. An overflow is inf or NaN."""
    cupy, variant, control = device.cupy, program.variant, tile.control
    kernel = device.kernel(SOURCE, variant.macros)
    sums = cupy.zeros((len(queries.sizes), len(targets.sizes)), np.float64)
    operands = (
        *(queries.symbols, cupy.asarray(queries.starts)),
        *(targets.symbols, cupy.asarray(targets.starts), cupy.asarray(targets.sizes), np.int32(len(targets.sizes))),
        *(cupy.asarray(program.constants), np.int32(program.levels)),
        *(_match_table(cupy, matches, queries, targets, variant.precision), np.int32(len(targets.used))),
    )
    # Each quarter of a multiprocessor has 16,384 registers, which it hands out 8 a thread at a time.
    resident = min(4 * (16384 // LANES // (-(-kernel.num_regs // 8) * 8)), MOST_BLOCKS)
    heights = tuple((np.diff(targets.starts) // LANES).tolist())
    geometry = Geometry(
        queries.sizes.tobytes(),
        heights,
        tuple(map(program.carry_size, heights)),
        tile.diagonal,
        variant.strip,
        cells=LAUNCH_WORK / device.slowdown[variant.precision] / (program.levels + 1) / (1 if variant.levels else 4),
        blocks=device.processors * resident,
        room=device.memory // CARRY_SHARE // program.constants.itemsize,
    )
    groups, done = plan(geometry), 0.0
    carries = cupy.empty(max((group.blocks * group.carry_size for group in groups), default=1), variant.precision)
    for group in groups:
        units, carry_size = cupy.asarray(group.units), np.int64(group.carry_size)
        for launch in group.launches:
            if control[STOP]:
                return sums
            count = launch.stop - launch.start
            span = units[launch.start : launch.stop], *map(np.int32, (count, launch.first, launch.last))
            kernel((min(count, group.blocks),), (LANES,), (*span, *operands, carries, carry_size, sums))
            device.wait()  # a launch that is queued can no longer be stopped
            control[DONE] = done = done + launch.share
    return sums
