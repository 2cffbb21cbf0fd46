"""The GPUs of this process: finding them, compiling for them and running work on them."""

from __future__ import annotations

import os
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from gapkernel.advice import advice
from gapkernel.cached import Cache
from gapkernel.core.threads import Pool

T = TypeVar("T")

STREAMS = 3  # tiles on a GPU at once: while one is copied, the others compute and fill each other's gaps
FLAGS = ("-std=c++17", "--fmad=false")  # only the FMAs that are written, so that all GPUs give the same bits
C_TYPES = {"float32": "float", "float64": "double"}
NO_DEVICE = 100  # cudaErrorNoDevice

# CuPy's errors, each with the status that means "out of memory". They share no base but RuntimeError, and are known by
# name because importing the last would load cuBLAS.
OUT_OF_MEMORY = {"CUDARuntimeError": 2, "CUDADriverError": 2, "NVRTCError": 1, "CUBLASError": 3}


class CudaError(RuntimeError):
    """A GPU is missing, has failed, or cannot be trusted."""


class Device:
    """One GPU. It lives as long as the process, and is never pickled.

    All its work runs on a few threads of its own, each with a stream. They last from call to call because CuPy keeps
    cuBLAS handles by thread and pools memory by stream. They also never select another GPU: leaving a
    `with cupy.cuda.Device(i)` block would select GPU 0, and so open a context of about 500 MB there.
    """

    def __init__(self, cupy: Any, index: int) -> None:
        runtime = cupy.cuda.runtime
        self.cupy, self.index, self.name = cupy, index, f"cuda:{index}"
        self.processors: int = runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, index)
        ratio = runtime.deviceGetAttribute(runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, index)
        self.slowdown: dict[str, int] = {"float32": 1, "float64": ratio}
        properties = runtime.getDeviceProperties(index)
        self.memory: int = properties["totalGlobalMem"]
        self.capability: int = 10 * properties["major"] + properties["minor"]
        self.users = 0
        self.threads, self._thread = Pool(STREAMS, self.name), threading.local()
        self.verdicts, self._kernels = Cache(), Cache()  # what its tests found, and what was compiled for it

    def run(self, work: Callable[[], T]) -> T:
        """Call `work` with this GPU and an idle stream current. CuPy's errors become MemoryError or CudaError."""
        try:
            return self.threads.submit(self._run_here, work).get().result()
        except (MemoryError, RuntimeError) as error:
            traceback.clear_frames(error.__traceback__)  # so that the failed work's arrays are freed now
            if (kind := type(error).__name__) not in OUT_OF_MEMORY:
                raise
            if getattr(error, "status", None) == OUT_OF_MEMORY[kind]:
                raise MemoryError(f"{self.name} is out of memory ({error})") from error
            raise CudaError(f"{self.name} failed with {kind}: {error}") from error

    def wait(self) -> None:
        """Wait for all that is queued on the current stream. Call it inside `run`."""
        self.cupy.cuda.get_current_stream().synchronize()

    def kernel(self, file: Path, macros: tuple[str, ...]) -> Any:
        """The compiled function that has this .cu file's name. Call it inside `run`."""
        return self._kernels((file, macros), lambda: self._compile(file, macros))

    def _run_here(self, work: Callable[[], T]) -> T:
        # This is not the pool's initializer, since a pool never recovers from an error there, and a full GPU may clear.
        if not hasattr(self._thread, "stream"):
            self.cupy.cuda.Device(self.index).use()
            self._thread.stream = self.cupy.cuda.Stream(non_blocking=True).use()
        return work()

    def _compile(self, file: Path, macros: tuple[str, ...]) -> Any:
        if self.capability < min(self.cupy.cuda.nvrtc.getSupportedArchs()):
            raise CudaError(
                f"{self.name} has compute capability {self.capability / 10}, which is too old for this CUDA's "
                f'compiler; uninstall cupy-cuda13x and run pip install ".[cuda12]" in a clone of gapkernel'
            )
        kernel = self.cupy.RawKernel(source(file), file.stem, options=compiler_options(macros))
        try:
            kernel.compile()
        except self.cupy.cuda.compiler.CompileException as error:
            raise CudaError(f"{file.name} does not compile for {self.name}: {error}") from error
        return kernel


def source(file: Path) -> str:
    """The file in ASCII, since CuPy writes it to disk in the locale's encoding. Only comments hold anything else."""
    return file.read_bytes().decode("ascii", "ignore")


def compiler_options(macros: tuple[str, ...]) -> tuple[str, ...]:
    return *FLAGS, *(f"-D{macro}" for macro in macros)


@contextmanager
def least_busy(devices: Sequence[Device]) -> Iterator[Device]:
    """The GPU with the fewest tiles, which counts one more until the block ends."""
    with _choosing:
        device = min(devices, key=lambda device: device.users)
        device.users += 1
    try:
        yield device
    finally:
        with _choosing:
            device.users -= 1


def named_devices(option: str) -> list[Device]:
    """The GPUs that a value of the `device` option stands for. If there are none, the error says what is missing."""
    with _choosing:
        devices = _survey(os.getpid())
    if isinstance(devices, str):
        missing, _, way_out = devices.rpartition("; ")
        raise CudaError(advice(f"device={option!r} needs {missing}", f"{way_out}, or use $device", device="cpu"))
    _, _, index = option.partition(":")
    if index and int(index) >= len(devices):
        raise CudaError(f"there is no {option}; this machine has {', '.join(device.name for device in devices)}")
    return [devices[int(index)]] if index else devices


_choosing = threading.Lock()


@cache
def _survey(process: int) -> list[Device] | str:
    """The GPUs, or what is missing. A forked process cannot use its parent's GPUs, and so looks again."""
    try:
        import cupy
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else f"cannot be imported ({str(error).strip()})"
        return (
            f'CuPy, which {state}; run pip install ".[cuda13]" in a clone of gapkernel '
            f'(".[cuda12]" if nvidia-smi shows CUDA 12, or the GPU\'s compute capability is below 7.5)'
        )
    runtime = cupy.cuda.runtime
    no_gpu = "an NVIDIA GPU, and the driver sees none; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    try:
        if not runtime.driverGetVersion():
            return "an NVIDIA driver, and none is installed; install one (in a container, pass --gpus all)"
        return [Device(cupy, index) for index in range(runtime.getDeviceCount())] or no_gpu
    except runtime.CUDARuntimeError as error:
        if error.status == NO_DEVICE:
            return no_gpu
        return (
            f"a working NVIDIA driver, but CUDA reports {error}; update the driver or install the extra for its CUDA "
            f"version, and start worker processes with 'spawn', not 'fork'"
        )
