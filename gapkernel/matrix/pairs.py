"""The values of listed pairs of items, without the rest of their matrix."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.progress import Progress
from gapkernel.core.threads import Task, run_tasks
from gapkernel.core.tile import STOP, Band, Tile, new_control
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.ranges import in_range
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.cutting import cut, tile_edge
from gapkernel.tiles.finishing import threads

if TYPE_CHECKING:
    from gapkernel.kernels.hooks import Hooks


def pair_values(
    kernel: Hooks, rows: Encoded, columns: Encoded, i: np.ndarray, j: np.ndarray, options: Options
) -> np.ndarray:
    """K(rows[i[n]], columns[j[n]]) for each n, on this machine's CPU."""
    if options.device.startswith("cuda"):
        raise ValueError("listed pairs have no CUDA engine; use device='auto' or 'cpu'")
    if not len(i):
        return np.zeros(0, options.dtype)
    # The planner would choose for the whole matrix, whose features a few pairs cannot repay.
    options = replace(options, device="cpu", client=None, engine="dp" if options.engine == "auto" else options.engine)
    engine = kernel._engine(rows, columns, options)
    engine.ready()
    return in_range(_by_small_tiles(engine, i, j), options.dtype, engine.hints.ceiling)


def _by_small_tiles(engine: Engine, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """A tile of n pairs computes n² values, so n balances that waste against the fixed cost of a tile."""
    out, pair_seconds = np.empty(len(i)), engine.seconds / engine.pairs
    count = int(min(math.sqrt(COSTS.tile / max(pair_seconds, 1e-12)) + 1, tile_edge(engine)))
    order = np.lexsort((engine.columns.sizes[j], i, engine.rows.sizes[i]))

    def fill(some: np.ndarray, control: np.ndarray) -> None:
        (left, rows), (right, columns) = _band(engine.rows, i[some]), _band(engine.columns, j[some])
        block = engine.block(Tile(left, right, Wide.ones(len(left)), Wide.ones(len(right)), control=control))
        if not control[STOP]:
            out[some] = block[rows, columns]

    def task(start: int) -> Task:
        control = new_control()
        return Task(partial(fill, order[start : start + count], control), count / len(i), control)

    run_tasks(
        map(task, range(0, len(i), count)),
        lambda _: None,
        threads=threads(engine, cut(engine), engine.options),
        seconds=len(i) * count * pair_seconds,
        progress=Progress(engine.options.progress, "pairs"),
    )
    return out


def _band(items: Encoded, indices: np.ndarray) -> tuple[Band, np.ndarray]:
    """The band of these items, and the place of each in it."""
    keys, places = np.unique(items.sizes[indices] * len(items) + indices, return_inverse=True)
    return Band(keys % len(items)), places
