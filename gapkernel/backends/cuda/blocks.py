"""A tile's way through a GPU: which one takes it, what happens when it cannot, and how its block is finished.

Scaling, checking, casting and mirroring happen on the GPU, so that the host only copies the block, if that.
"""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gapkernel.advice import advice
from gapkernel.backends.cuda.devices import C_TYPES, CudaError, Device, least_busy, named_devices
from gapkernel.cached import Cache
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.tile import STOP, Tile, in_halves
from gapkernel.encoding.sequences import Sequences

SOURCE = Path(__file__).with_name("finish.cu")
THREADS = 256  # in a block of the grid

T = TypeVar("T")
Offsets = tuple[np.ndarray, np.ndarray]  # entry (i, j) goes to element offsets[0][i] + offsets[1][j] of an array


class Sums(NamedTuple):
    """A block as a GPU's kernel leaves it. The values are `array` times the tile's scales times 2^exponent."""

    array: Any  # float64, on the GPU
    tile: Tile
    exponent: int = 0
    transposed: bool = False  # whether the array is by [column, row]


class FinishedPart(NamedTuple):
    """Finished values in the host's memory, with the rows and columns of the matrix that they belong in."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def scaled_block(device: Device, sums: Sums) -> np.ndarray:
    """The float64 block that `Engine.block` returns. An overflow is left in it, as inf or NaN."""
    height, width = len(sums.tile.rows), len(sums.tile.columns)
    staged = device.cupy.empty((height, width), np.float64)
    Finishing().launch(device, sums, staged, [(np.arange(height) * width, np.arange(width))])
    return _to_host(device, staged)


@dataclass(frozen=True, eq=False)
class Finishing:
    """How a block is to be finished, and where it is going."""

    dtype: str = "float64"
    ceiling: float = np.inf
    diagonal: np.ndarray | None = None  # values that replace the diagonal of a diagonal tile
    matrix: Any = None  # the NumPy or CuPy array that is being filled, if there is one
    mirror: bool = False  # whether the block's transpose belongs in that matrix too

    def read(self, device: Device, sums: Sums) -> list[FinishedPart] | np.ndarray:
        """The parts that are left for the host to place, or the unfinished block if a value overflowed.

        Without a matrix, there is one part in the tile's own order. For a matrix on this GPU there are none. For any
        other matrix, rows and columns ascend, so that the host writes to it in order.
        """
        rows, columns = sums.tile.rows.indices, sums.tile.columns.indices
        if isinstance(self.matrix, device.cupy.ndarray) and self.matrix.device.id == device.index:
            down, across = (stride // self.matrix.dtype.itemsize for stride in self.matrix.strides)
            places = [(rows * down, columns * across), (rows * across, columns * down)][: 1 + self.mirror]
            return scaled_block(device, sums) if self.launch(device, sums, self.matrix, places).get() else []

        height, width = len(rows), len(columns)
        i, j = np.arange(height), np.arange(width)
        if self.matrix is not None:
            rows, columns, i, j = np.sort(rows), np.sort(columns), rows.argsort().argsort(), columns.argsort().argsort()
        places = [(i * width, j), (height * width + i, j * height)][: 1 + self.mirror]
        staged = device.cupy.empty((len(places), height * width), self.dtype)
        if self.launch(device, sums, staged, places).get():
            del staged
            return scaled_block(device, sums)
        copies = zip(_to_host(device, staged), [(rows, columns), (columns, rows)], strict=False)
        return [FinishedPart(left, right, values.reshape(len(left), len(right))) for values, (left, right) in copies]

    def launch(self, device: Device, sums: Sums, out: Any, places: list[Offsets]) -> Any:
        """Queue the writing of the block to each of these places in `out`. The result is a flag for an overflow."""
        cupy, tile = device.cupy, sums.tile
        height, width, overflowed = len(tile.rows), len(tile.columns), cupy.zeros(1, np.int32)
        arguments = (
            sums.array,
            *map(np.int32, (height, width, sums.transposed, tile.diagonal)),
            *(cupy.asarray(np.stack([s.mantissa, s.exponent], axis=1)) for s in (tile.row_scale, tile.column_scale)),
            np.float64(sums.exponent),
            cupy.asarray(np.zeros(1) if self.diagonal is None else self.diagonal),
            np.int32(self.diagonal is not None),
            np.float64(self.ceiling),
            *(cupy.asarray(np.array(side, np.int64)) for side in zip(*places, strict=True)),
            np.int32(len(places)),
            out,
            overflowed,
        )
        kernel = device.kernel(SOURCE, (f"REAL={C_TYPES[self.dtype]}",))
        kernel((-(-height * width // THREADS),), (THREADS,), arguments)
        return overflowed


def _to_host(device: Device, array: Any) -> np.ndarray:
    """A copy in pinned memory, which the GPU fills without the host's help. CuPy reuses it once it is dropped."""
    pinned = np.ndarray(array.shape, array.dtype, device.cupy.cuda.alloc_pinned_memory(array.nbytes))
    return array.get(out=pinned)


Reading = Callable[[Device, Sums], T]


class CudaEngine(Engine[Sequences]):
    """An engine whose blocks are computed on `devices`, and by `on_cpu` where those cannot.

    It pickles, since it keeps only the devices' names and speeds, and its caches pickle as empty ones.
    """

    hints = Hints(least_items=512, most_items=2048)  # with fewer than 512, a tile does not fill a large GPU

    def __init__(self, on_cpu: Engine, devices: list[Device]) -> None:
        super().__init__(on_cpu.rows, on_cpu.columns, on_cpu.options)
        self.on_cpu, self.names = on_cpu, [device.name for device in devices]
        self.norms_from = on_cpu  # one pair for each item is a small share of any job that repays a GPU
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

    @abstractmethod
    def _compute(self, tile: Tile, read: Reading[T]) -> T | np.ndarray: ...

    def _on_device(self, summing: Callable[[Device, Tile], Sums], read: Reading[T], tile: Tile) -> T | np.ndarray:
        """Compute on the least busy GPU, in smaller parts if its memory runs out."""

        def work() -> T | np.ndarray:
            sums = None if tile.control[STOP] else summing(device, tile)
            if sums is None or tile.control[STOP]:  # unfinished sums must not reach the user's array
                return np.zeros((len(tile.rows), len(tile.columns)))
            return read(device, sums)

        with least_busy([named_devices(name)[0] for name in self.names]) as device:
            with suppress(MemoryError):
                return device.run(work)
            self.caches[device.name] = Cache(0)  # this goes first, as a smaller tile could change how cuBLAS rounds
            try:
                return device.run(work)
            except MemoryError as error:
                if len(tile.rows) == len(tile.columns) == 1:
                    cause = f"{device.name} has too little free memory for one pair"
                    raise MemoryError(advice(cause, "free some, or use $device", device="cpu")) from error
        return in_halves(partial(self._on_device, summing, scaled_block), tile)
