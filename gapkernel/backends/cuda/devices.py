"""The GPUs of this process: finding them, compiling for them and sharing them among threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

STREAMS = 3  # tiles on a device at once: while one is copied, the others compute and fill each other's gaps
FLAGS = ("-std=c++17", "--fmad=false")  # only the FMAs that are written, so that all devices give the same bits
NO_DEVICE = 100  # cudaErrorNoDevice


class CudaError(RuntimeError):
    """A GPU is missing, or cannot be trusted."""


class Device:
    """One GPU. It lives as long as the process, and is never pickled."""

    def __init__(self, cupy: Any, index: int) -> None:
        runtime = cupy.cuda.runtime
        self.cupy, self.index, self.name = cupy, index, f"cuda:{index}"
        self.processors: int = runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, index)
        ratio = runtime.deviceGetAttribute(runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, index)
        self.slowdown: dict[str, int] = {"float32": 1, "float64": ratio}
        self.memory: int = runtime.getDeviceProperties(index)["totalGlobalMem"]
        self.users = 0
        self._streams: list[Any] = []  # idle ones, kept because CuPy pools memory by stream
        self._kernels: dict[tuple[Path, tuple[str, ...]], Any] = {}
        self._vacancies, self._compiling = threading.Semaphore(STREAMS), threading.Lock()

    @contextmanager
    def stream(self) -> Iterator[Any]:
        """Make this device, and a stream that no other thread has, current."""
        with self._vacancies, self.cupy.cuda.Device(self.index):
            try:
                stream = self._streams.pop()
            except IndexError:
                stream = self.cupy.cuda.Stream(non_blocking=True)
            try:
                with stream:
                    yield stream
            finally:
                self._streams.append(stream)

    def kernel(self, file: Path, macros: tuple[str, ...]) -> Any:
        """The function that has this .cu file's name. This device must be current."""
        with self._compiling:
            if (file, macros) not in self._kernels:
                kernel = self.cupy.RawKernel(source(file), file.stem, options=compiler_options(macros))
                try:
                    kernel.compile()
                except self.cupy.cuda.compiler.CompileException as error:
                    raise CudaError(f"{file.name} does not compile for {self.name}: {error}") from error
                self._kernels[file, macros] = kernel
            return self._kernels[file, macros]


def source(file: Path) -> str:
    """The file in ASCII, since CuPy writes it to disk in the locale's encoding. Only comments hold anything else."""
    return file.read_bytes().decode("ascii", "ignore")


def compiler_options(macros: tuple[str, ...]) -> tuple[str, ...]:
    return *FLAGS, *(f"-D{macro}" for macro in macros)


@contextmanager
def least_busy(devices: Sequence[Device]) -> Iterator[Device]:
    with _choosing:
        device = min(devices, key=lambda device: device.users)
        device.users += 1
    try:
        yield device
    finally:
        with _choosing:
            device.users -= 1


def named_devices(option: str) -> list[Device]:
    """The devices that a `device` option stands for. If there are none, the error says what is missing."""
    with _choosing:
        devices = _survey(os.getpid())
    if isinstance(devices, str):
        raise CudaError(f"device={option!r} needs {devices}, or use device='cpu'")
    _, _, index = option.partition(":")
    if index and int(index) >= len(devices):
        raise CudaError(f"there is no {option}; this machine has {', '.join(device.name for device in devices)}")
    return [devices[int(index)]] if index else devices


_choosing = threading.Lock()


@cache
def _survey(process: int) -> list[Device] | str:
    """The devices, or what is missing. A forked process cannot use its parent's, and so looks again."""
    try:
        import cupy
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else f"cannot be imported ({str(error).strip()})"
        return (
            f'CuPy, which {state}; run pip install ".[cuda13]" in a clone of gapkernel '
            f'(".[cuda12]" if nvidia-smi shows CUDA 12)'
        )
    runtime = cupy.cuda.runtime
    no_device = "an NVIDIA GPU, and the driver sees none; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    try:
        if not runtime.driverGetVersion():
            return "an NVIDIA driver, and none is installed; install one (in a container, pass --gpus all)"
        return [Device(cupy, index) for index in range(runtime.getDeviceCount())] or no_device
    except runtime.CUDARuntimeError as error:
        if error.status == NO_DEVICE:
            return no_device
        return (
            f"a working NVIDIA driver, but CUDA reports {error}; update the driver or install the extra for its CUDA "
            f"version, and start worker processes with 'spawn', not 'fork'"
        )
