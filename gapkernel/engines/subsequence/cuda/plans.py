"""Dividing a tile into launches that are short enough for Ctrl-C and for a display's watchdog.

A unit is one query against one pack of targets, and is the work of one block. Nothing that is decided here changes a
value's bits.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gapkernel.engines.subsequence.cuda.variants import LANES

KEPT_PLANS = 16  # a plan for the largest tile takes 1 MB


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
    share: float  # of those units' work


class Batch(NamedTuple):
    """Units that run with the same number of blocks."""

    units: np.ndarray  # int32 rows of (query, pack), by descending work
    blocks: int
    carry_size: int
    launches: list[tuple[Launch, float]]  # each with its share of the tile's work


@lru_cache(KEPT_PLANS)
def plan(geometry: Geometry) -> list[Batch]:
    """The batches that cover every unit with any work."""
    widths, heights = np.frombuffer(geometry.widths, np.int32), np.array(geometry.heights)
    # Queries of one size are sorted as one run, which is much quicker. The three arrays after these are by [pack, run].
    starts = np.flatnonzero(np.diff(widths, prepend=-1))
    stops = np.append(starts[1:], len(widths))
    firsts = np.maximum(starts, np.arange(len(heights))[:, None] * LANES * geometry.triangle)
    counts = np.maximum(stops - firsts, 0)
    work = np.outer(heights.astype(np.float64), widths[starts]) * (counts > 0)  # of one unit
    # Packs that are too tall for every block to have a carry run apart, so that they do not hold back the rest.
    crowding = np.array([(size * geometry.blocks // geometry.room).bit_length() for size in geometry.carry_sizes])
    batches, total = [], (work * counts).sum()
    for crowded in np.unique(crowding[work.any(axis=1)]):
        own = work * (crowding == crowded)[:, None]
        order = np.argsort(-own, axis=None, kind="stable")[: np.count_nonzero(own)]
        (packs, runs), count = np.divmod(order, len(starts)), counts.take(order)
        units = np.empty((count.sum(), 2), np.int32)
        units[:, 0] = np.arange(len(units)) + np.repeat(firsts.take(order) + count - np.cumsum(count), count)
        units[:, 1] = np.repeat(packs, count)
        across, down, costs = (np.repeat(x, count) for x in (widths[starts[runs]], heights[packs], work.take(order)))
        carry_size = int(np.take(geometry.carry_sizes, packs).max())
        blocks = max(min(geometry.blocks, len(units), geometry.room // carry_size), 1)
        launches = schedule(across, down, blocks, geometry.cells, geometry.strip)
        shared = [(launch, costs[launch.start : launch.stop].sum() / total * launch.share) for launch in launches]
        batches.append(Batch(units, blocks, carry_size, shared))
    return batches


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
