"""Cutting a matrix into tiles.

Each side is cut into panels, runs of consecutive items, so that a tile's values land close together in the result.
Each panel is sorted by size and cut into bands, so that a tile's items fill vectors evenly. A tile is two bands.
The cuts depend on the job alone, never on the number of threads.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, product

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.memory import format_bytes
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import Wide

Shape = tuple[int, int]
Scales = tuple[Wide, Wide] | None  # any factors for the rows and for the columns, as in one term of a normalised sum

SHORTEST_TILE = 1e-2  # seconds; in a shorter tile, Python's overhead would be noticeable
ENOUGH_TILES = 128  # to keep a large machine's threads busy to the end
GRANULE = 16  # the most lanes that a vector has
ENTRY_BYTES = 32  # an entry of a running block, with its temporaries
WIDEST_PANEL = 2**16  # items, however short the other side is
LONGEST_STRETCH = 60.0  # seconds that a pair of panels may take: a stored matrix saves no less at a time
NARROWEST_PANEL = 64  # LONGEST_STRETCH never cuts a panel narrower than this, which would leave lanes empty


@dataclass(frozen=True, eq=False)
class Layout:
    """All the tiles of one matrix. Of a symmetric matrix, only those on and below the diagonal."""

    rows: list[Band]
    columns: list[Band]
    panel: Shape  # the items in the first panel of each side, and at least 1
    symmetric: bool
    tile_bytes: int  # the working memory of one running tile
    shared_bytes: int  # the part of max_memory that is not for running tiles
    scales: Scales = None

    def tiles(self, rows: Sequence[int] = (), columns: Sequence[int] = ()) -> Iterator[Tile]:
        """The tiles of the bands with these numbers, or of all."""
        ones = lru_cache(Wide.ones)  # kept tiles are listed anew for every product, so this must be quick
        for i, j in product(rows or range(len(self.rows)), columns or range(len(self.columns))):
            if j <= i or not self.symmetric:
                left, right = self.rows[i], self.columns[j]
                scales = ones(len(left)), ones(len(right))
                if self.scales:
                    scales = self.scales[0][left.indices], self.scales[1][right.indices]
                yield Tile(left, right, *scales, self.symmetric and i == j, mirror=self.symmetric and i != j)

    def threads(self, options: Options) -> int:
        """How many threads to use: as many as were asked for, if `max_memory` has room for a tile on each."""
        return options.threads_within(self.tile_bytes, self.shared_bytes)


def cut(engine: Engine, tallest: int | None = None, widest: int | None = None, seams: Shape = (0, 0)) -> Layout:
    """The engine's tiles. Every panel but the last holds a power of two of items, or `tallest` or `widest` if less.

    A new panel also starts at the row and at the column that `seams` names.
    """
    rows, columns, edge = engine.rows, engine.columns, tile_edge(engine)
    parts = min(max(engine.seconds / SHORTEST_TILE, 1), ENOUGH_TILES)  # the number of tiles to aim at
    if engine.symmetric:
        height = width = edge
        row_parts = column_parts = math.sqrt(2 * parts - 1)  # n bands make about n² / 2 tiles
    else:
        # When one side is short, the other's panels grow to keep the tile's area.
        most = WIDEST_PANEL if engine.hints.may_widen else edge
        height, width = (max(edge, min(power_of_two(edge**2 / max(len(other), 1)), most)) for other in (columns, rows))
        row_parts = min(max(math.sqrt(parts * (rows.total + 1) / (columns.total + 1)), 1), parts, max(len(rows), 1))
        column_parts = parts / row_parts
    height, width = min(height, tallest or height), min(width, widest or width)
    entries = min(height, len(rows)) * min(width, len(columns))
    return Layout(
        bands(rows, height, row_parts, engine.hints.least_items, seams[0]),
        bands(columns, width, column_parts, engine.hints.least_items, seams[1]),
        (min(height, len(rows)) or 1, min(width, len(columns)) or 1),
        engine.symmetric,
        entries * ENTRY_BYTES * engine.hints.planes + engine.hints.scratch_bytes,
        engine.hints.shared_bytes,
    )


def bands(items: Encoded, width: int, parts: float, least: int = 1, seam: int = 0) -> list[Band]:
    """About `parts` bands of equal work, each within a panel of `width` items, in the order of the panels."""
    if len(items) == 1:  # cutting would be a tenth of the time of one pair
        return [_LONE]
    per_panel = power_of_two(parts * min(width / max(len(items), 1), 1))

    def build() -> list[Band]:
        panels = pairwise(sorted({*range(0, len(items), width), seam, len(items)}))
        band_size = (items.total + len(items)) / max(len(items) / width, 1) / per_panel if per_panel > 1 else math.inf
        return [band(run) for panel in panels for run in by_size(items, np.arange(*panel), band_size, least)]

    # The key leaves out what changes no cut, so that a small job's norms and tiles share their bands.
    return items.memo(("bands", min(width, len(items)), per_panel, least if per_panel > 1 else 1, seam), build)


def band(indices: np.ndarray) -> Band:
    return Band(indices, hashlib.sha256(indices.tobytes()).digest())


_LONE = band(np.arange(1))


def share_of(engine: Engine, tile: Tile) -> float:
    """The tile's share of the job, from 0 to about 1."""
    return (1 + tile.mirror) * block_share(engine, tile.rows.indices, tile.columns.indices)


def block_share(engine: Engine, rows: np.ndarray, columns: np.ndarray) -> float:
    """The share of the whole rectangle's work that lies in these rows and columns."""
    sides = (engine.rows, rows), (engine.columns, columns)
    return math.prod((int(side.sizes[some].sum()) + len(some)) / (side.total + len(side)) for side, some in sides)


def check_budget(engine: Engine, tile_bytes: int) -> None:
    """Refuse a `max_memory` without room for one such tile."""
    limit, needed = engine.options.max_memory, engine.hints.shared_bytes + tile_bytes
    if limit is not None and limit < needed:
        raise MemoryError(
            f"this job needs at least {format_bytes(1.005 * needed)} of working memory, "
            f"but max_memory is {format_bytes(limit)}; raise it"
        )


def by_size(items: Encoded, indices: np.ndarray, size: float, least: int) -> Iterator[np.ndarray]:
    """The indices by ascending size, in runs of at least `least` items whose sizes add up to about `size`.

    Unless a run is very short, it is rounded up to whole vectors.
    """
    order = indices[np.argsort(items.sizes[indices], kind="stable")]
    ends, first = np.cumsum(items.sizes[order] + 1), 0
    while first < len(order):
        count = max(int(np.searchsorted(ends, (ends[first - 1] if first else 0) + size)) + 1 - first, least)
        count += -count % GRANULE if count > GRANULE // 4 else 0
        yield order[first : first + count]
        first += count


def tile_edge(engine: Engine) -> int:
    """The most items on a side of a square tile."""
    edge = float(engine.hints.most_items)
    if engine.seconds > LONGEST_STRETCH:
        timely = math.sqrt(LONGEST_STRETCH * engine.pairs / engine.seconds)
        edge = min(edge, max(timely, NARROWEST_PANEL, 2 * engine.hints.least_items - 1))
    if (limit := engine.options.max_memory) is not None:
        entry = ENTRY_BYTES * engine.hints.planes
        check_budget(engine, engine.hints.scratch_bytes + GRANULE**2 * entry)
        edge = min(edge, math.sqrt((limit - engine.hints.shared_bytes - engine.hints.scratch_bytes) / entry))
    return power_of_two(edge)


def power_of_two(limit: float) -> int:
    """The largest one up to `limit`, and at least 1."""
    return 1 << max(int(limit).bit_length() - 1, 0)
