"""What the GPU engines share: which GPU takes a tile, and what happens when it cannot."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from gapkernel.backends.cuda.devices import C_TYPES, CudaError, Device, least_busy, named_devices
from gapkernel.backends.cuda.finishing import Sums, scaled_block
from gapkernel.backends.retry import in_halves
from gapkernel.core.cache import Cache
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.numerics.wide import Wide

T = TypeVar("T")

Summing = Callable[[Device, Tile], Sums]
Reading = Callable[[Device, Sums], T]


class CudaEngine(Engine):
    """An engine whose blocks are computed on `devices`, and by `on_cpu` where those cannot.

    It pickles, since it keeps only the devices' names and speeds, and its caches pickle as empty ones.
    """

    rows: Sequences
    columns: Sequences
    hints = Hints(least_items=512, most_items=2048)  # with fewer than 512, a tile does not fill a large GPU

    def __init__(self, on_cpu: Engine, devices: list[Device]) -> None:
        super().__init__(on_cpu.rows, on_cpu.columns, on_cpu.options)
        self.on_cpu, self.names = on_cpu, [device.name for device in devices]
        self.hints = self.hints.but(
            method=on_cpu.hints.method,
            device="cuda" if self.options.device == "auto" else self.options.device,
            shared_bytes=on_cpu.hints.shared_bytes,
            scratch_bytes=on_cpu.hints.scratch_bytes,
        )
        # The multiprocessors of all the GPUs, by precision. One that is half as quick as in float32 counts as half.
        self.power = {dtype: sum(each.processors / each.slowdown[dtype] for each in devices) for dtype in C_TYPES}
        # On each GPU, running tiles may take this many bytes, and the arrays that tiles share as many again.
        self.room = min(self.options.max_memory or 2**62, *(device.memory // 2 for device in devices)) // 2
        self.caches = {device.name: Cache(self.room) for device in devices}

    @property
    def identity(self) -> Hashable:
        return self.on_cpu.identity

    def block(self, tile: Tile) -> np.ndarray:
        return self.compute(tile, scaled_block)

    def compute(self, tile: Tile, read: Reading[T]) -> T | np.ndarray:
        """What `read` makes of the tile's sums while they are on the GPU.

        A tile that is computed in parts or on the CPU has no such sums, and then the result is its block.
        """
        try:
            return self._compute(tile, read)
        except (CudaError, MemoryError) as error:
            if self.options.device != "auto":
                raise
            warnings.warn(f"{error}; using the CPU", RuntimeWarning, stacklevel=1)
            return self.on_cpu.block(tile)

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        """These take one pair for each item, which is a small share of any job that repays a GPU."""
        return self.on_cpu.self_values(items, band, control)

    def self_seconds(self, items: Sequences) -> float:
        return self.on_cpu.self_seconds(items)

    @abstractmethod
    def _compute(self, tile: Tile, read: Reading[T]) -> T | np.ndarray: ...

    def _on_device(self, summing: Summing, tile: Tile, read: Reading[T]) -> T | np.ndarray:
        """Compute on the least busy GPU."""
        with least_busy([named_devices(name)[0] for name in self.names]) as device:
            return self._shrinking(device, summing, tile, read)

    def _shrinking(self, device: Device, summing: Summing, tile: Tile, read: Reading[T]) -> T | np.ndarray:
        """Compute on this GPU, in smaller parts if its memory runs out."""

        def work() -> T | np.ndarray:
            sums = None if tile.control[STOP] else summing(device, tile)
            if sums is None or tile.control[STOP]:  # unfinished sums must not reach the user's array
                return np.zeros((len(tile.rows), len(tile.columns)))
            return read(device, sums)

        with suppress(MemoryError):
            return device.run(work)
        self.caches[device.name] = Cache(0)  # the cache goes first, since a smaller tile could change how cuBLAS rounds
        try:
            return device.run(work)
        except MemoryError as error:
            if len(tile.rows) == len(tile.columns) == 1:
                raise MemoryError(
                    f"{device.name} has too little free memory for one pair; free some, or use device='cpu'"
                ) from error
        return in_halves(partial(self._shrinking, device, summing, read=scaled_block), tile)
