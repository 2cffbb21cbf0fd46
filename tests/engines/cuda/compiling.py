"""Compiling a .cu file with g++, and running its threads on the host."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from itertools import count, takewhile
from pathlib import Path

from tests.engines.cuda.errors import CompileException

HEADER = Path(__file__).with_name("emulation.h")


@cache
def build(code, name, options):
    """The library, and the type of each of the kernel's parameters by its name."""
    with tempfile.TemporaryDirectory() as folder:
        # Called as gcc, it does not link the C++ library, which would add half to its time.
        command = ["gcc", "-O0", "-shared", "-fPIC", "-ffp-contract=off", "-include", HEADER, "-o", f"{folder}/k.so"]
        command += [option for option in options if option != "--fmad=false"] + ["-xc++", "-", "-lm"]
        done = subprocess.run(command, input=f"{code}\nEXPORT({name})", text=True, capture_output=True)
        if done.returncode:
            raise CompileException(done.stderr, code, name, options)
        library = ctypes.CDLL(f"{folder}/k.so")
    library.parameter.restype = ctypes.c_char_p
    types = [kind.decode() for kind in takewhile(bool, map(library.parameter, count()))]
    signature = re.search(rf"\b{name}\(([^)]*)\)", re.sub("//.*", "", code))[1]
    return library, dict(zip((parameter.split()[-1] for parameter in signature.split(",")), types, strict=True))


def in_turn(run, threads, arrays):
    run(0, threads)


def in_isolation(run, threads, arrays):
    """Running in turn hides races. Here no thread sees what another writes, and no two may write to one place."""
    memories = [array.reshape(-1).view(f"u{array.itemsize}") for array in arrays]
    before, after = ([memory.copy() for memory in memories] for _ in range(2))
    for thread in range(threads):
        run(thread, thread + 1)
        for memory, old, new in zip(memories, before, after, strict=True):
            written = memory != old
            assert (new[written] == old[written]).all(), "two threads wrote to one place"
            new[written], memory[:] = memory[written], old
    for memory, new in zip(memories, after, strict=True):
        memory[:] = new
