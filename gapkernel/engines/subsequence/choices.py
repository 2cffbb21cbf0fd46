"""Picks the engine and the device for a subsequence matrix.

Each engine estimates its own time from sizes and counts alone, so the same call always gets the same engine. A GPU is
compared with the CPU on a few pairs before its first use.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

from gapkernel.advice import advice
from gapkernel.backends.costs import COSTS, GPU_COSTS
from gapkernel.backends.cuda.blocks import CudaEngine
from gapkernel.backends.cuda.devices import CudaError, Device, named_devices
from gapkernel.backends.planner import features_may_gain, no_features_engine, quickest
from gapkernel.core.engine import Engine
from gapkernel.core.lengths import Lengths
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.cuda.dp import CudaDP
from gapkernel.engines.subsequence.cuda.features import CudaFeatures
from gapkernel.engines.subsequence.dense import DenseFeatures
from gapkernel.engines.subsequence.dp import NormsByFeatures, SubsequenceEngine
from gapkernel.engines.subsequence.gaps import GapsRecurrence
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.engines.subsequence.sparse import SharedSubsequences
from gapkernel.numerics.wide import TOLERANCE, Wide

LEAST_MEMORY = 2**22  # below this, panels are too small to be quick

# The test of a GPU compares items of these sizes.
SIZES = np.arange(1, 100, 3)  # more items than a warp has lanes, and longer than two strips
QUERIES = np.array([3, 32])


def subsequence_engine(recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> Engine:
    if recurrence.max_gaps is not None:
        return _with_bounded_gaps(GapsRecurrence(recurrence, rows, columns, options))
    direct = SubsequenceEngine(recurrence, rows, columns, options)
    if _has_features(direct) and not recurrence.weighted:
        for items in (rows,) if direct.symmetric else (rows, columns):
            if (seconds := direct.self_seconds(items)) > COSTS.estimating:
                choose = partial(_norms_by_features, direct, items, seconds)
                direct.norms_by_features[items is rows] = items.memo(("norms by features", direct.identity), choose)
    engines: list[Engine] = [direct]
    if options.engine == "features":
        engines = _required_features(direct)
    elif _has_features(direct) and features_may_gain(direct):
        engines += _by_features(direct)
    best = quickest(engines)
    to_beat = best.seconds / GPU_COSTS.cpu_threads - GPU_COSTS.start if options.device == "auto" else math.inf
    if options.device == "cpu" or to_beat <= 0 or recurrence.weighted:  # no GPU engine reads token weights
        return best
    return _on_gpus(engines, to_beat) or best


def _with_bounded_gaps(direct: GapsRecurrence) -> Engine:
    if features_may_gain(direct) and (shared := SharedSubsequences(direct)).fits:
        return quickest([direct, shared])
    if direct.options.engine == "features" and direct.pairs:
        gaps = direct.recurrence.max_gaps
        raise no_features_engine(f"these items have too many subsequences with up to {gaps:,} gaps")
    return direct


def _norms_by_features(direct: SubsequenceEngine, items: Sequences, to_beat: float) -> NormsByFeatures | None:
    """The self-values of `items` from dense features, if that takes less than `to_beat` seconds."""
    own = SubsequenceEngine(direct.recurrence, items, items, direct.options)
    if not DenseFeatures.holds(own):
        return None
    dense = DenseFeatures(own)
    seconds = dense.filling_seconds(dense.space.rows)
    return NormsByFeatures(dense.squared_norms, seconds) if seconds < to_beat else None


def _required_features(direct: SubsequenceEngine) -> list[Engine]:
    """The engines that `engine="features"` asks for, or an error that says why there is none."""
    if direct.recurrence.similarity is not None:
        raise no_features_engine("soft matches have no explicit features")
    if not (engines := list(_by_features(direct))):
        longest = direct.recurrence.top(direct.longest)
        raise no_features_engine(f"these items have too many subsequences of up to {longest:,} symbols")
    return engines


def _has_features(direct: SubsequenceEngine) -> bool:
    """Whether the kernel and the options leave explicit features as a choice."""
    allowed = direct.options.engine != "dp" and direct.recurrence.similarity is None
    return allowed and (direct.options.max_memory or LEAST_MEMORY) >= LEAST_MEMORY


def _by_features(direct: SubsequenceEngine) -> Iterator[Engine]:
    if not direct.recurrence.weighted and DenseFeatures.holds(direct):
        yield DenseFeatures(direct)
    if (shared := SharedSubsequences(direct)).fits:
        yield shared


def _on_gpus(on_cpu: list[Engine], to_beat: float) -> Engine | None:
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
