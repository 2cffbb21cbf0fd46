"""What the GPU engines share: which device takes a tile, and what happens when it cannot."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from gapkernel.backends.cuda.devices import CudaError, Device, least_busy, named_devices
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.numerics.wide import Wide

Compute = Callable[[Tile], np.ndarray]

PAIR_SECONDS = 1e-9  # of the host's threads together, to put a value in its place


class CudaEngine(Engine):
    """A kernel whose blocks are computed on `devices`, and by `on_cpu` where those cannot.

    It keeps only the devices' names and speeds, so it pickles.
    """

    rows: Sequences
    columns: Sequences
    hints = Hints(least_items=512, most_items=2048)  # with fewer than 512, a tile does not fill a large device

    def __init__(self, on_cpu: Engine, devices: list[Device]) -> None:
        super().__init__(on_cpu.rows, on_cpu.columns, on_cpu.options)
        self.on_cpu, self.names = on_cpu, [device.name for device in devices]
        option = "cuda" if self.options.device == "auto" else self.options.device
        self.hints = self.hints.but(
            method=on_cpu.hints.method,
            device=option,
            shared_bytes=on_cpu.hints.shared_bytes,
            scratch_bytes=on_cpu.hints.scratch_bytes,
        )
        # The multiprocessors of all the GPUs. In float64 each counts as the fraction of its speed that is left.
        self.power = {
            p: sum(device.processors / device.slowdown[p] for device in devices) for p in ("float32", "float64")
        }

    @property
    def identity(self) -> Hashable:
        return self.on_cpu.identity

    def block(self, tile: Tile) -> np.ndarray:
        try:
            return self._block(tile)
        except (CudaError, MemoryError) as error:
            if self.options.device != "auto":
                raise
            warnings.warn(f"{error}; using the CPU", RuntimeWarning, stacklevel=1)
            return self.on_cpu.block(tile)

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        """One pair an item is a sliver of a job that repays a GPU."""
        return self.on_cpu.self_values(items, band, control)

    def self_seconds(self, items: Sequences) -> float:
        return self.on_cpu.self_seconds(items)

    @abstractmethod
    def _block(self, tile: Tile) -> np.ndarray: ...

    def _on_device(self, compute: Callable[[Device, Tile], np.ndarray], tile: Tile) -> np.ndarray:
        """Compute on the least busy device."""
        with least_busy([named_devices(name)[0] for name in self.names]) as device, device.stream():
            return _shrinking(partial(compute, device), device.name, tile)


def _shrinking(compute: Compute, name: str, tile: Tile) -> np.ndarray:
    """The block, in smaller parts if the device's memory runs out."""
    if tile.control[STOP]:
        return np.zeros((len(tile.rows), len(tile.columns)))
    try:
        return compute(tile)
    except MemoryError as error:
        if len(tile.rows) == len(tile.columns) == 1:
            raise MemoryError(
                f"{name} has too little free memory for one pair; free some, or use device='cpu'"
            ) from error
    # Only out here has the traceback let go of the arrays.
    return in_halves(partial(_shrinking, compute, name), tile)


def in_halves(compute: Compute, tile: Tile) -> np.ndarray:
    """The block of a tile with more than one pair, from smaller tiles."""
    block, i, j = np.zeros((len(tile.rows), len(tile.columns))), np.arange(len(tile.rows)), np.arange(len(tile.columns))
    if tile.diagonal:
        low, high = np.array_split(i, 2)
        parts = [(low, low), (high, low), (high, high)]
    elif len(i) > len(j):
        parts = [(half, j) for half in np.array_split(i, 2)]
    else:
        parts = [(i, half) for half in np.array_split(j, 2)]
    for i, j in parts:
        block[np.ix_(i, j)] = compute(part(tile, i, j))
    return block


def retry_overflowed(block: np.ndarray, wider: Compute, tile: Tile) -> np.ndarray:
    """The block with its NaNs, which mark an overflow, computed again."""
    failed = np.isnan(block)
    if failed.any() and not tile.control[STOP]:
        i, j = np.flatnonzero(failed.any(axis=1)), np.flatnonzero(failed.any(axis=0))
        if tile.diagonal:
            i = j = np.union1d(i, j)
        place = np.ix_(i, j)
        block[place] = np.where(failed[place], wider(part(tile, i, j)), block[place])
    return block


def part(tile: Tile, i: np.ndarray, j: np.ndarray) -> Tile:
    """These rows and columns of the tile. Their bands have no key, so nothing is cached for them."""
    rows, columns = Band(tile.rows.indices[i]), Band(tile.columns.indices[j])
    diagonal = tile.diagonal and np.array_equal(i, j)
    row_scale, column_scale = tile.row_scale[i], tile.column_scale[j]
    return replace(tile, rows=rows, columns=columns, row_scale=row_scale, column_scale=column_scale, diagonal=diagonal)
