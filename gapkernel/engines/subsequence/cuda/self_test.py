"""The check of a GPU against the CPU, before its first use."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from gapkernel.backends.cuda.devices import Device
from gapkernel.backends.retry import part
from gapkernel.core.lengths import Lengths
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.cuda.dp import CudaDP
from gapkernel.engines.subsequence.cuda.features import CudaFeatures
from gapkernel.engines.subsequence.dp.engine import CpuDP
from gapkernel.engines.subsequence.features.dense import DenseFeatures
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.ranges import TOLERANCE
from gapkernel.numerics.wide import Wide

SIZES = np.arange(1, 100, 3)  # more items than a warp has lanes, and longer than two strips
QUERIES = np.array([3, 32])

_verdicts: WeakKeyDictionary[Device, dict[str, str | None]] = WeakKeyDictionary()


def fault(device: Device, engine: str) -> str | None:
    """Why this GPU must not be used for this engine, or None. Each engine has its own test, as only one loads cuBLAS.

    Only a test that ran to its end is remembered. An error may pass, as when another process had filled the GPU.
    """
    verdicts = _verdicts.setdefault(device, {})
    if engine not in verdicts:
        try:
            verdicts[engine] = _mismatch(device, engine)
        except MemoryError:
            return f"{device.name} has no free memory"
        except Exception as error:  # CuPy's errors for a broken installation have no common base
            return f"{device.name} cannot run the {engine} engine ({type(error).__name__}: {error})"
    return verdicts[engine]


def _mismatch(device: Device, engine: str) -> str | None:
    items = Sequences((np.arange(SIZES.sum()) ** 2 // 7 % 4).astype(np.int32), SIZES, list("ACGT"))
    on_cpu = CpuDP(Recurrence(Lengths.of(3), 0.5, 0.5), items, items, Options("float32", device.name))
    band, ones = Band(np.arange(len(items))), Wide.ones(len(items))
    tile = Tile(band, band, ones, ones)
    expected = on_cpu.block(tile)
    allowed = TOLERANCE["float32"] * np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    on_device = CudaDP(on_cpu, [device]) if engine == "dp" else CudaFeatures(DenseFeatures(on_cpu), [device])
    found = on_device.block(part(tile, QUERIES, band.indices))
    if (np.abs(found - expected[QUERIES]) <= allowed[QUERIES]).all():
        return None
    return f"{device.name} disagrees with the CPU on test pairs, which points to a fault in the GPU, driver or compiler"
