"""The choice between the CPU's subsequence engines and their forms on a GPU, and the test of a GPU before its use."""

from __future__ import annotations

import warnings

import numpy as np

from gapkernel.advice import advice
from gapkernel.backends.cuda.blocks import CudaEngine
from gapkernel.backends.cuda.devices import CudaError, Device, named_devices
from gapkernel.core.engine import Engine
from gapkernel.core.lengths import Lengths
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.cuda.dp import CudaDP
from gapkernel.engines.subsequence.cuda.features import CudaFeatures
from gapkernel.engines.subsequence.dense import DenseFeatures
from gapkernel.engines.subsequence.dp import SubsequenceEngine
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import TOLERANCE, Wide

# The test of a GPU compares items of these sizes.
SIZES = np.arange(1, 100, 3)  # more items than a warp has lanes, and longer than two strips
QUERIES = np.array([3, 32])


def devices() -> list[str]:
    """The usable values of the `device` option. Each GPU is compared with the CPU on a few pairs first.

    Returns:
        "cpu", and then a name such as "cuda:0" for each working GPU.

    >>> import gapkernel as gk
    >>> gk.devices()[0]
    'cpu'
    """
    try:
        found = named_devices("cuda")
    except CudaError:
        found = []
    return ["cpu", *(device.name for device in found if fault(device, "dp") is None)]


def gpu_engine(on_cpu: list[Engine], to_beat: float) -> Engine | None:
    """The quickest form of these engines for the GPUs that the `device` option names.

    Under "auto" it must take less than `to_beat` seconds on GPUs that work, or the result is None.
    """
    option = on_cpu[0].options.device
    try:
        devices = named_devices(option)
    except CudaError:
        if option == "auto":
            return None
        raise
    engines: list[CudaEngine] = [CudaDP(engine, devices) for engine in on_cpu if isinstance(engine, SubsequenceEngine)]
    engines += [CudaFeatures(engine, devices) for engine in on_cpu if isinstance(engine, DenseFeatures)]
    for engine in sorted(engines, key=lambda engine: engine.seconds):
        if engine.options.engine in ("auto", engine.hints.method) and engine.seconds <= to_beat:
            faults = {device: fault(device, engine.hints.method) for device in devices}
            for reason in filter(None, faults.values()):
                if option != "auto":
                    raise CudaError(advice(reason, "use $device, or another of gapkernel.devices()", device="cpu"))
                warnings.warn(f"{reason}; going on without it", RuntimeWarning, stacklevel=1)
            if working := [device for device in devices if faults[device] is None]:
                return type(engine)(engine.on_cpu, working)
    if option != "auto":
        cause = "a GPU's features are dense, and these items could share too many"
        raise MemoryError(advice(cause, "use $engine or $device", engine="dp", device="cpu"))
    return None


def fault(device: Device, engine: str) -> str | None:
    """Why this GPU must not be used for this engine, or None. Each engine has its own test, as only one loads cuBLAS.

    Only a test that ran to its end is remembered. An error may pass, as when another process had filled the GPU.
    """
    try:
        return device.verdicts(engine, lambda: _mismatch(device, engine))
    except MemoryError:
        return f"{device.name} has no free memory"
    except Exception as error:  # CuPy's errors for a broken installation have no common base
        return f"{device.name} cannot run the {engine} engine ({type(error).__name__}: {error})"


def _mismatch(device: Device, engine: str) -> str | None:
    items = Sequences((np.arange(SIZES.sum()) ** 2 // 7 % 4).astype(np.int32), SIZES, list("ACGT"))
    on_cpu = SubsequenceEngine(Recurrence(Lengths.of(3), 0.5, 0.5), items, items, Options("float32", device.name))
    band, ones = Band(np.arange(len(items))), Wide.ones(len(items))
    tile = Tile(band, band, ones, ones)
    expected = on_cpu.block(tile)
    allowed = TOLERANCE["float32"] * np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    on_device = CudaDP(on_cpu, [device]) if engine == "dp" else CudaFeatures(DenseFeatures(on_cpu), [device])
    found = on_device.block(tile.part(QUERIES, band.indices))
    if (np.abs(found - expected[QUERIES]) <= allowed[QUERIES]).all():
        return None
    return f"{device.name} disagrees with the CPU on test pairs, which points to a fault in the GPU, driver or compiler"
