"""Run by `test_sanitizer` in a process with AddressSanitizer: first the shipped kernels, then one with a fault."""

import sys

from gapkernel import Subsequence
from gapkernel.backends.cuda import devices
from gapkernel.core.options import Options
from gapkernel.engines.subsequence.cuda import dp
from gapkernel.engines.subsequence.cuda.dp import CudaDP, CudaProgram
from gapkernel.engines.subsequence.cuda.features import CudaFeatures
from gapkernel.engines.subsequence.dense import DenseFeatures
from gapkernel.engines.subsequence.dp import SubsequenceEngine
from gapkernel.tiles.cutting import cut
from tests.engines.cuda.cases import FORMS, strings
from tests.engines.cuda.emulator import Emulator


def compute(kernel, X, Y, features=False):
    options, found = Options("float32", "cuda"), devices.named_devices("cuda")
    on_cpu = SubsequenceEngine(kernel._recurrence, kernel._encoded(X, "X"), kernel._encoded(Y, "Y"), options)
    engine = CudaFeatures(DenseFeatures(on_cpu), found) if features else CudaDP(on_cpu, found)
    assert all(engine.block(tile).any() for tile in cut(engine).tiles())


if __name__ == "__main__":
    # With this little memory there is one block, whose carry ends where its array does.
    sys.modules["cupy"] = Emulator(memory=2**12, flags=("-fsanitize=address",))
    dp.LAUNCH_WORK = 2**14
    sides = strings([0, 1, 33, 81]), strings([0, 2, 7, 8, 9, 40, 41] * 5, "abce")
    for form in ("one length", "all", "levels in memory", "soft"):
        compute(FORMS[form], *sides)
    compute(Subsequence((1, 3)), sides[0], [*sides[1], "ad"], features=True)
    print("clean", flush=True)

    carry_sizes = CudaProgram.carry_sizes
    CudaProgram.carry_sizes = lambda self, heights: carry_sizes(self, heights - 1)
    compute(FORMS["one length"], *sides)
