"""Time `gram` on a GPU that does nothing, which leaves the host's share of the work. `cuda_host` runs this script.

It uses whichever gapkernel is on the path, of any release, and prints the CPU seconds of one call and of its norms.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from functools import cache
from itertools import cycle
from string import ascii_lowercase
from types import SimpleNamespace
from typing import Any

import numpy as np

BUFFERS = 3  # of each size, as for three streams


class Idle:
    """A device, a stream or a kernel, on which every operation returns at once."""

    num_regs = 255

    def __call__(self, *arguments: Any, **keywords: Any) -> Idle:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    __enter__ = use = synchronize = compile = __call__


class IdleArray:
    """An array that has no contents. Copying to or from it costs what the copy would cost a real GPU's host."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.like = np.broadcast_to(np.zeros((), dtype), shape)
        self.shape, self.dtype, self.nbytes = self.like.shape, self.like.dtype, self.like.nbytes

    def __len__(self) -> int:
        return len(self.like)

    def __getitem__(self, index: slice) -> IdleArray:
        return IdleArray(self.like[index].shape, self.dtype)

    def get(self, out: np.ndarray | None = None) -> np.ndarray:
        """The GPU fills pinned memory without the host's help. The driver copies it from there to any other."""
        if out is not None and isinstance(out.base, Pinned):
            return out
        out = np.empty(self.shape, self.dtype) if out is None else out
        out[...] = np.ndarray(self.shape, self.dtype, pinned(self.nbytes)) if self.dtype.kind == "f" else 0
        return out


class Pinned(bytearray):
    """Page-locked memory of the host."""


def upload(array: np.ndarray) -> IdleArray:
    """CuPy copies an array to pinned memory on its way to the GPU."""
    np.ndarray(array.shape, array.dtype, next(_pool("up", (array.nbytes - 1).bit_length())))[...] = array
    return IdleArray(array.shape, array.dtype)


def pinned(size: int) -> Pinned:
    return next(_pool("down", (size - 1).bit_length()))


@cache
def _pool(direction: str, bits: int) -> Iterator[Pinned]:
    """CuPy keeps pinned buffers in powers of two. These take turns, so that a large one is not in the CPU's cache.

    Their bytes make a number between 0 and 1 in either precision.
    """
    return cycle([Pinned(b"\x3f" * 2**bits) for _ in range(BUFFERS)])


def idle_h100() -> SimpleNamespace:
    """A stand-in for the `cupy` module."""
    runtime = SimpleNamespace(
        driverGetVersion=lambda: 13000,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: {"totalGlobalMem": 80 * 2**30, "major": 9, "minor": 0},
        deviceGetAttribute=lambda attribute, device: {16: 132, 87: 2}[attribute],
        cudaDevAttrMultiProcessorCount=16,
        cudaDevAttrSingleToDoublePrecisionPerfRatio=87,
    )
    idle, nvrtc = Idle(), SimpleNamespace(getSupportedArchs=lambda: (90,))
    cuda = SimpleNamespace(
        Device=idle, Stream=idle, get_current_stream=idle, alloc_pinned_memory=pinned, runtime=runtime, nvrtc=nvrtc
    )
    return SimpleNamespace(
        cuda=cuda, RawKernel=idle, ndarray=IdleArray, empty=IdleArray, zeros=IdleArray, asarray=upload
    )


def main(count: int, shortest: int, longest: int) -> None:
    sys.modules["cupy"] = idle_h100()  # type: ignore[assignment]
    import gapkernel as gk

    # A device that computes nothing would fail its self-test, whose module has another name in each release.
    (self_test,) = (m for name, m in sys.modules.items() if name.startswith("gapkernel.") and hasattr(m, "_mismatch"))
    self_test._mismatch = lambda device, engine: None

    rng, letters = np.random.default_rng(0), np.frombuffer(ascii_lowercase.encode(), np.uint8)
    items = [rng.choice(letters, size).tobytes().decode() for size in rng.integers(shortest, longest + 1, count)]
    kernel = gk.Subsequence(5).with_options(device="cuda", engine="dp", dtype="float32", n_jobs=1, progress=False)
    kernel.gram(items[:600])  # to compile the host's loops
    for bits in range(26):  # a process pins its buffers once
        pinned(2**bits)
    # A virtual machine's first touch of a page can cost ten times an ordinary page fault, and falls on runs at random.
    np.ones((count, count + count // 4), np.float32)
    start = time.process_time()
    K = kernel.gram(items)
    seconds = time.process_time() - start
    assert K.all(), "some entries were not written"
    raw = kernel.replace(normalize=False)
    prepared, start = raw.prepare(items), time.process_time()
    raw.diag(prepared)
    print(seconds, time.process_time() - start, gk.__file__)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
