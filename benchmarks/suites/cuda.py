"""The recurrence on a GPU beside the CPU and a plain GPU loop, and the counts of its compiled inner loop."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from string import ascii_lowercase

import numpy as np

import gapkernel as gk
from benchmarks.cuda_counts import DISASSEMBLER, compiled, global_bytes, inner_loop
from benchmarks.measuring import Data, Row, random_strings, seconds
from gapkernel.engines.subsequence.cuda.launches import SOURCE
from gapkernel.engines.subsequence.cuda.variants import C_TYPES, CudaVariant

LENGTH, DECAY, SIZE = 5, 0.5, 200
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


def rates(on_gpu: int = 20_000, on_cpu: int = 2_000, by_plain_loop: int = 768) -> Iterator[Row]:
    """Each contender gets as many strings as suit it. Ours are timed from strings to the normalised matrix."""
    items, device = random_strings(on_gpu, SIZE, ascii_lowercase), gk.devices()[1]
    for dtype, target in TARGETS.items():
        gram = partial(gk.Subsequence(LENGTH, decay=DECAY).gram, dtype=dtype, engine="dp", progress=False)
        ours = _rate(partial(gram, device=device), items)
        cpu = _rate(partial(gram, device="cpu"), items[:on_cpu])
        plain = _rate(partial(plain_loop, dtype=dtype, device=device), items[:by_plain_loop])
        yield {
            "dtype": dtype,
            f"T cell-levels/s on {device}": ours / 1e12,
            "target on an H100": target / 1e12,
            "times all CPUs": ours / cpu,
            "times the plain GPU loop": ours / plain,
        }


def plain_loop(items: list[str], dtype: str, device: str) -> np.ndarray:
    """The lower triangle of the raw matrix, by `plain.cu`."""
    import cupy

    code, count, threads = Path(__file__).parents[1].joinpath("plain.cu").read_text(), len(items), 128
    with cupy.cuda.Device(int(device.removeprefix("cuda:"))):
        kernel = cupy.RawKernel(code, "plain", options=(f"-DREAL={C_TYPES[dtype]}", f"-DLEVELS={LENGTH}"))
        kernel.compile()
        codes = cupy.asarray(np.array([list(map(ord, item)) for item in items], np.int32).T.copy())
        states, out = cupy.empty((SIZE * (LENGTH - 1), count, count), dtype), cupy.zeros((count, count), dtype)
        arguments = codes, np.int32(count), np.int32(SIZE), np.dtype(dtype).type(DECAY), states, out
        kernel((-(-count // threads), count), (threads,), arguments)
        return out.get() * DECAY ** (2 * LENGTH)


def _rate(gram: Callable[[list[str]], object], items: list[str]) -> float:
    gram(items[:64])  # to compile
    cell_levels = len(items) * (len(items) + 1) / 2 * SIZE**2 * LENGTH
    return cell_levels / seconds(partial(gram, items), repeats=2, clock=time.perf_counter)
