"""The recurrence on a GPU beside the CPU and a plain GPU loop, and the counts of its compiled inner loop."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np

import gapkernel as gk
from benchmarks.cuda_counts import DISASSEMBLER, compiled, global_bytes, inner_loop
from benchmarks.cuda_host import print_rows
from benchmarks.measuring import Data, Row, machine, random_strings, seconds
from gapkernel.backends.cuda.devices import C_TYPES, named_devices
from gapkernel.engines.subsequence.cuda.dp import SOURCE, CudaVariant

LENGTH, DECAY, SIZE = 5, 0.5, 200
ON_CPU, BY_PLAIN_LOOP = 2_000, 768  # strings
PLAIN = Path(__file__).parents[1] / "plain.cu"
TARGETS = {"float32": 8e12, "float64": 4e12}  # on an H100
COUNTED = {
    "n = 5, float32": CudaVariant("float32", 5, scaled=True),
    "n = 5, float64": CudaVariant("float64", 5, scaled=True),
    "n = 3, float32": CudaVariant("float32", 3, scaled=True),
    "n = 10, float32": CudaVariant("float32", 10, scaled=True),
    "lengths 1 to 5, float32": CudaVariant("float32", 5, weighted=True, scaled=True),
    "n = 5, soft, float32": CudaVariant("float32", 5, scaled=True, soft=True),
    '"all", float32': CudaVariant("float32", 1, all_lengths=True, scaled=True),
    "levels in memory, float32": CudaVariant("float32", 0),
}


def run(data: Data) -> Iterator[Row]:
    yield from counts() if DISASSEMBLER else [{"counts": "not made: they need the dev extra"}]
    yield from rates() if len(gk.devices()) > 1 else [{"times": "not measured: there is no usable GPU"}]


def counts() -> Iterator[Row]:
    for name, variant in COUNTED.items():
        binary = compiled(SOURCE, variant.macros, "sm_90")
        loop, cell_levels = inner_loop(binary), variant.strip * (variant.levels or variant.period)
        yield {
            "counted for sm_90": name,
            "strip": variant.strip,
            "registers": binary.registers,
            "bytes spilled": binary.spilled_bytes,
            "instructions per cell-level": len(loop) / cell_levels,
            "bytes per cell-level": global_bytes(loop) / cell_levels,
        }


def rates(count: int = 20_000) -> Iterator[Row]:
    """Ours are timed from strings to the normalised matrix. The slower contenders get fewer strings."""
    import cupy

    items, device = random_strings(count, SIZE, ascii_lowercase), gk.devices()[1]
    for dtype, target in TARGETS.items():
        gram = partial(gk.Subsequence(LENGTH, decay=DECAY).gram, dtype=dtype, engine="dp", n_jobs=-1, progress=False)
        ours, K = _rate(partial(gram, device=device), items, repeats=2)
        sample = slice(None, None, count // 200 + 1)
        difference = float(np.abs(K[sample, sample] - gram(items[sample], device="cpu")).max())
        with cupy.cuda.Device(int(device.removeprefix("cuda:"))):
            out = cupy.empty((count, count), dtype)
        staying, _ = _rate(lambda X, gram=gram, out=out: gram(X, device=device, out=out[: len(X), : len(X)]), items)
        cpu, _ = _rate(partial(gram, device="cpu"), items[:ON_CPU])
        plain, _ = _rate(partial(plain_loop, dtype=dtype, device=device), items[:BY_PLAIN_LOOP], repeats=2)
        yield {
            "dtype": dtype,
            f"T cell-levels/s on {device}": ours / 1e12,
            "target on an H100": target / 1e12,
            "with out= on the GPU": staying / 1e12,
            "times all CPUs": ours / cpu,
            "times the plain GPU loop": ours / plain,
            "largest difference from the CPU": difference,
        }


def print_rates(count: int) -> None:
    print(machine())
    print_rows(rates(count))


def plain_loop(items: list[str], dtype: str, device: str) -> np.ndarray:
    """The lower triangle of the raw matrix, by `plain.cu`."""
    (gpu,), count, threads = named_devices(device), len(items), 128

    def work() -> np.ndarray:
        # This is not `gpu.kernel`, whose flags would deny the baseline the compiler's own FMAs.
        cupy, macros = gpu.cupy, (f"-DREAL={C_TYPES[dtype]}", f"-DLEVELS={LENGTH}")
        kernel = cupy.RawKernel(PLAIN.read_text(), "plain", options=macros)
        kernel.compile()
        codes = cupy.asarray(np.array([list(map(ord, item)) for item in items], np.int32).T.copy())
        states, out = cupy.empty((SIZE * (LENGTH - 1), count, count), dtype), cupy.zeros((count, count), dtype)
        arguments = codes, np.int32(count), np.int32(SIZE), np.dtype(dtype).type(DECAY), states, out
        kernel((-(-count // threads), count), (threads,), arguments)
        return out.get() * DECAY ** (2 * LENGTH)

    return gpu.run(work)


def _rate(gram: Callable[[list[str]], Any], items: list[str], repeats: int = 1) -> tuple[float, Any]:
    """Cell-levels a second, and the matrix."""
    found = [gram(items[:64])]  # to compile
    best = seconds(lambda: found.append(gram(items)), repeats, clock=time.perf_counter)
    return len(items) * (len(items) + 1) / 2 * SIZE**2 * LENGTH / best, found[-1]
