"""What can be said of a CUDA kernel's speed without a GPU: its registers, and the contents of its inner loop.

`python -m benchmarks.cuda_counts` compiles every form of the recurrence, in about ten minutes, and lists any spills.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import sysconfig
import tempfile
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from gapkernel.backends.cuda.devices import C_TYPES, compiler_options, source
from gapkernel.engines.subsequence.cuda.dp import SOURCE, CudaVariant
from gapkernel.extras import require

ARCHITECTURES = ["sm_75", "sm_90", "sm_120"]
CUPY_FLAGS = "-ftz=true", "--device-as-default-execution-space"  # it adds these to ours
_WHEEL = Path(sysconfig.get_path("platlib"), "nvidia", "cu13", "bin")
DISASSEMBLER = shutil.which("nvdisasm", path=_WHEEL) or shutil.which("nvdisasm")


class Binary(NamedTuple):
    cubin: bytes
    registers: int
    spilled_bytes: int


@cache
def compiled(file: Path, macros: tuple[str, ...], architecture: str) -> Binary:
    """The kernel as CuPy would compile it, which is by NVRTC."""
    nvrtc = require("cuda.bindings.nvrtc", "dev")
    flags = *compiler_options(macros), *CUPY_FLAGS, f"-arch={architecture}", "--ptxas-options=-v"
    _, program = nvrtc.nvrtcCreateProgram(source(file).encode(), file.name.encode(), 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    if failed:
        raise RuntimeError(log.decode())
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    registers, spilled = (int(re.findall(rb"(\d+) " + what, log)[0]) for what in (b"registers", b"bytes spill stores"))
    return Binary(bytes(cubin), registers, spilled)


def inner_loop(binary: Binary) -> list[str]:
    """The opcodes of the longest loop that holds no other."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(binary.cubin)
        listing = subprocess.run([str(DISASSEMBLER), "-c", path], capture_output=True, text=True, check=True).stdout
    opcodes, labels, loops = [], {}, []
    for label, opcode, operands in re.findall(r"(?m)^(?:(\.L_\w+):|\s+/\*\w+\*/\s+(?:@\S+ +)?([\w.]+)(.*);)", listing):
        if label:
            labels[label] = len(opcodes)
            continue
        opcodes.append(opcode)
        if opcode.startswith("BRA"):
            loops += [(labels[to], len(opcodes)) for to in re.findall(r"\.L_\w+", operands) if to in labels]
    innermost = [(start, stop) for start, stop in loops if sum(start <= a and b <= stop for a, b in loops) == 1]
    return max((opcodes[start:stop] for start, stop in innermost), key=len)


def global_bytes(opcodes: list[str]) -> int:
    """What one thread loads and stores, caches aside. Spills count too."""
    accesses = (opcode.split(".") for opcode in opcodes if opcode.startswith(("LDG", "STG", "LDL", "STL")))
    return sum(16 if "128" in parts else 8 if "64" in parts else 4 for parts in accesses)


def all_variants() -> list[CudaVariant]:
    flags = False, True
    return [
        variant
        for variant in map(CudaVariant._make, product(C_TYPES, range(32), flags, flags, flags, flags))
        if variant.strip
        and (variant.levels > 0 or not variant.scaled)
        and (variant.levels > 1 or not variant.weighted)
        and (variant.levels == 1 or not variant.all_lengths)
    ]


if __name__ == "__main__":
    for variant, architecture in product(all_variants(), ARCHITECTURES):
        if spilled := compiled(SOURCE, variant.macros, architecture).spilled_bytes:
            print(f"{variant} spills {spilled} bytes on {architecture}", flush=True)
    print(f"{len(all_variants())} forms compile for {', '.join(ARCHITECTURES)}")
