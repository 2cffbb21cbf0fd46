"""What threads and a cluster's workers share: how many tiles may run at once, and how a block is finished."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.tile import Tile, mirrored
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.ranges import in_range
from gapkernel.tiles.cutting import Layout

MakeEngine = Callable[[Encoded, Encoded, Options], Engine]


def threads(engine: Engine, layout: Layout, options: Options) -> int:
    """How many threads to use: as many as were asked for, if `max_memory` has room for a tile on each."""
    return min(options.threads, tiles_in_budget(engine, layout, options) or options.threads)


def tiles_in_budget(engine: Engine, layout: Layout, options: Options) -> int | None:
    """How many tiles may run at once, or None without a `max_memory`."""
    if options.max_memory is None:
        return None
    return max(1, (options.max_memory - engine.hints.shared_bytes) // max(layout.tile_bytes, 1))


def finish(engine: Engine, tile: Tile, block: np.ndarray) -> np.ndarray:
    """The block as the user gets it: whole, in range and in the result's type."""
    return in_range(mirrored(block) if tile.diagonal else block, engine.options.dtype, engine.hints.ceiling)
