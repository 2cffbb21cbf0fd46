"""The values of listed pairs of items, without the rest of their matrix."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gapkernel.advice import advice
from gapkernel.backends.costs import COSTS
from gapkernel.core.kernel import KernelLike
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import Wide, in_range
from gapkernel.tiles.cutting import GRANULE, SHORTEST_TILE, cut, tile_edge

BATCH = 2**18  # pairs; the more are sorted together, the more evenly they fill a vector's lanes
PAIR_BYTES = 128  # of a batch
TASK_PAIRS = 4096


class ListedPairs:
    """Computes pairs on this machine's CPU, at most `batch` at a time."""

    def __init__(self, kernel: KernelLike, rows: Encoded, columns: Encoded, options: Options) -> None:
        if options.device.startswith("cuda"):
            raise ValueError(advice("listed pairs have no CUDA engine", "use $device or 'cpu'", device="auto"))
        # The planner would choose for the whole matrix, whose features a few pairs cannot repay.
        self.engine = kernel._engine(rows, columns, replace(options, device="cpu", client=None, engine="dp"))
        self.engine.ready()
        self.threads = cut(self.engine).threads(options) if options.max_memory else options.threads
        self.batch = int(min(BATCH, (options.max_memory or np.inf) / 4 / PAIR_BYTES + 1))

    def values(self, i: np.ndarray, j: np.ndarray, progress: bool | None = False) -> np.ndarray:
        """K(rows[i[n]], columns[j[n]]) for each n."""
        out = np.empty(len(i), self.engine.options.dtype)
        for some in (slice(start, start + self.batch) for start in range(0, len(i), self.batch)):
            out[some] = self._values(i[some], j[some], Progress(progress, "pairs"))
        return out

    def _values(self, i: np.ndarray, j: np.ndarray, progress: Progress) -> np.ndarray:
        engine, out = self.engine, np.zeros(len(i))
        left, right = engine.rows.sizes[i], engine.columns.sizes[j]
        order, pair_seconds = np.argsort(left * (engine.columns.longest + 1) + right), engine.seconds / engine.pairs
        count = int(min(max(SHORTEST_TILE / (pair_seconds + COSTS.listed_pair), GRANULE), TASK_PAIRS))
        # Where an engine has only blocks, a tile of n pairs computes n² values. This n balances that against its cost.
        side = int(min(math.sqrt(COSTS.tile / max(pair_seconds, 1e-12)) + 1, tile_edge(engine)))

        def fill(some: np.ndarray, control: np.ndarray) -> None:
            if (found := engine.pair_values(i[some], j[some], control)) is not None:
                out[some] = found.floats()
                return
            for few in (some[start : start + side] for start in range(0, len(some), side) if not control[STOP]):
                (rows, row_places), (columns, column_places) = _band(engine.rows, i[few]), _band(engine.columns, j[few])
                tile = Tile(rows, columns, Wide.ones(len(rows)), Wide.ones(len(columns)), control=control)
                out[few] = engine.block(tile)[row_places, column_places]

        parts = (order[start : start + count] for start in range(0, len(i), count))
        run_each(fill, parts, threads=self.threads, seconds=len(i) * side * pair_seconds, progress=progress)
        return in_range(out, engine.options.dtype, engine.hints.ceiling)


def paired_values(kernel: KernelLike, rows: Encoded, columns: Encoded, options: Options) -> np.ndarray:
    """K(rows[i], columns[i]) for each i that both have."""
    places = np.arange(min(len(rows), len(columns)))
    return ListedPairs(kernel, rows, columns, options).values(places, places, options.progress)


def _band(items: Encoded, indices: np.ndarray) -> tuple[Band, np.ndarray]:
    """The band of these items, and the place of each in it."""
    keys, places = np.unique(items.sizes[indices] * len(items) + indices, return_inverse=True)
    return Band(keys % len(items)), places
