"""The .cu files under NVIDIA's compiler, which needs no GPU."""

from functools import cache
from itertools import cycle, product

import pytest

from benchmarks import cuda_counts
from benchmarks.cuda_counts import ARCHITECTURES, DISASSEMBLER, global_bytes, inner_loop
from gapkernel.backends.cuda import blocks
from gapkernel.engines.subsequence.cuda import dp, features
from gapkernel.engines.subsequence.cuda.dp import CudaVariant

pytest.importorskip("cuda.bindings.nvrtc")
compiled = cache(cuda_counts.compiled)

MAIN = CudaVariant("float32", 5, scaled=True)

# With the main one these take every branch of the source. Narrow strips compile sooner.
VARIANTS = [
    CudaVariant("float64", 5, scaled=True),
    CudaVariant("float32", 10, weighted=True, soft=True),
    CudaVariant("float64", 1, all_lengths=True, scaled=True),
    CudaVariant("float64", 1, scaled=True, soft=True),
    CudaVariant("float32", 0),
    CudaVariant("float64", 0, soft=True),
]


@cache
def loop_of(variant, architecture):
    return inner_loop(compiled(dp.SOURCE, variant.macros, architecture))


# The main variant meets every architecture, and the others one each. `benchmarks.cuda_counts` crosses them all.
@pytest.mark.parametrize(
    ("variant", "architecture"), [*product([MAIN], ARCHITECTURES), *zip(VARIANTS, cycle(ARCHITECTURES))], ids=str
)
def test_the_recurrence_compiles_without_spills(variant, architecture):
    assert compiled(dp.SOURCE, variant.macros, architecture).spilled_bytes == 0


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("levels", [1, 16])
def test_the_features_compile_without_spills(levels, architecture):
    assert compiled(features.SOURCE, (f"LEVELS={levels}",), architecture).spilled_bytes == 0


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("real", ["float", "double"])
def test_finishing_compiles_without_spills(real, architecture):
    assert compiled(blocks.SOURCE, (f"REAL={real}",), architecture).spilled_bytes == 0


@pytest.mark.skipif(not DISASSEMBLER, reason="nvdisasm is not installed")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_inner_loop_is_lean(architecture):
    loop, cell_levels = loop_of(MAIN, architecture), MAIN.strip * MAIN.levels
    assert sum(opcode.startswith("FFMA") for opcode in loop) == 9 * MAIN.strip  # so it is the right loop
    carries = [place for place, opcode in enumerate(loop) if opcode.startswith("LDG") and "CONSTANT" not in opcode]
    assert len(carries) == MAIN.levels - 1 and max(carries) < len(loop) / 5  # the next row's are loaded early in this
    assert len(loop) / cell_levels <= 2.6
    assert 0 < global_bytes(loop) / cell_levels <= 0.25


@pytest.mark.skipif(not DISASSEMBLER, reason="nvdisasm is not installed")
def test_soft_matches_take_under_twice_the_instructions():
    hard, soft = (len(loop_of(variant, "sm_90")) / variant.strip for variant in (MAIN, MAIN._replace(soft=True)))
    assert hard < soft < 2 * hard
