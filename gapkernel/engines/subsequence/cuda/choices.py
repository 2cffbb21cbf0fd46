"""The choice between the CPU's subsequence engines and their forms on a GPU."""

from __future__ import annotations

import warnings

from gapkernel.backends import planner
from gapkernel.backends.costs import GPU_COSTS
from gapkernel.backends.cuda.devices import CudaError, Device, named_devices
from gapkernel.backends.cuda.engine import CudaEngine
from gapkernel.core.engine import Engine
from gapkernel.engines.subsequence.cuda.dp import CudaDP
from gapkernel.engines.subsequence.cuda.features import CudaFeatures
from gapkernel.engines.subsequence.cuda.self_test import fault
from gapkernel.engines.subsequence.dp.engine import CpuDP
from gapkernel.engines.subsequence.features.dense import DenseFeatures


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


def quickest(on_cpu: list[Engine]) -> Engine:
    """Of these engines and their forms on GPUs, the quickest that the `device` option allows."""
    best = planner.quickest(on_cpu)
    option = best.options.device
    if option.startswith("cuda"):
        return _required(on_cpu, named_devices(option))
    if option == "cpu" or (to_beat := best.seconds / GPU_COSTS.cpu_threads - GPU_COSTS.start) <= 0:
        return best
    try:
        devices = named_devices(option)
    except CudaError:
        return best
    for engine in _on_devices(on_cpu, devices):
        if engine.seconds < to_beat:
            faults = {device: fault(device, engine.hints.method) for device in devices}
            for reason in filter(None, faults.values()):
                warnings.warn(f"{reason}; going on without it", RuntimeWarning, stacklevel=1)
            if working := [device for device in devices if faults[device] is None]:
                return type(engine)(engine.on_cpu, working)
    return best


def _required(on_cpu: list[Engine], devices: list[Device]) -> Engine:
    if not (engines := _on_devices(on_cpu, devices)):
        raise MemoryError(
            "a GPU's features are dense, and these items could share too many; use engine='dp' or device='cpu'"
        )
    for reason in filter(None, (fault(device, engines[0].hints.method) for device in devices)):
        raise CudaError(f"{reason}; use device='cpu', or another of gapkernel.devices()")
    return engines[0]


def _on_devices(on_cpu: list[Engine], devices: list[Device]) -> list[CudaEngine]:
    """The engines that have a form for GPUs and that the `engine` option allows, quickest first."""
    engines: list[CudaEngine] = [CudaDP(engine, devices) for engine in on_cpu if isinstance(engine, CpuDP)]
    engines += [CudaFeatures(engine, devices) for engine in on_cpu if isinstance(engine, DenseFeatures)]
    allowed = (engine for engine in engines if engine.options.engine in ("auto", engine.hints.method))
    return sorted(allowed, key=lambda engine: engine.seconds)
