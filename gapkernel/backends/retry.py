"""Computing a tile again in parts: the pairs that overflowed in wider arithmetic, or all of it in halves.

The last two axes of a block are the tile's rows and columns. Any axes before them are planes, such as derivatives.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gapkernel.core.tile import STOP, Band, Tile

Compute = Callable[[Tile], np.ndarray]


def retry_overflowed(block: np.ndarray, wider: Compute, tile: Tile) -> np.ndarray:
    """The block, with the pairs that are infinite or NaN in any plane computed again by `wider`."""
    failed = ~np.isfinite(block).reshape(-1, *block.shape[-2:]).all(axis=0)
    if failed.any() and not tile.control[STOP]:
        i, j = np.flatnonzero(failed.any(axis=1)), np.flatnonzero(failed.any(axis=0))
        if tile.diagonal:
            i = j = np.union1d(i, j)
        again = wider(part(tile, i, j))
        block[..., i[:, None], j] = np.where(failed[i[:, None], j], again, block[..., i[:, None], j])
    return block


def in_halves(compute: Compute, tile: Tile, by_rows: bool | None = None) -> np.ndarray:
    """The block of a tile with more than one pair, from smaller tiles.

    `by_rows` says which side to halve where both have several items. By default it is the one with more.
    """
    i, j = np.arange(len(tile.rows)), np.arange(len(tile.columns))
    if tile.diagonal:
        low, high = np.array_split(i, 2)
        parts = [(low, low), (high, low), (high, high)]
    elif len(i) > len(j) if by_rows is None or min(len(i), len(j)) == 1 else by_rows:
        parts = [(half, j) for half in np.array_split(i, 2)]
    else:
        parts = [(i, half) for half in np.array_split(j, 2)]
    found = [compute(part(tile, *places)) for places in parts]
    block = np.zeros((*found[0].shape[:-2], len(i), len(j)), np.result_type(*found))
    for (i, j), values in zip(parts, found, strict=True):
        block[..., i[:, None], j] = values
    return block


def part(tile: Tile, i: np.ndarray, j: np.ndarray) -> Tile:
    """These rows and columns of the tile. Their bands have no key, so nothing is cached for them."""
    rows, columns = Band(tile.rows.indices[i]), Band(tile.columns.indices[j])
    diagonal = tile.diagonal and np.array_equal(i, j)
    row_scale, column_scale = tile.row_scale[i], tile.column_scale[j]
    return replace(tile, rows=rows, columns=columns, row_scale=row_scale, column_scale=column_scale, diagonal=diagonal)
