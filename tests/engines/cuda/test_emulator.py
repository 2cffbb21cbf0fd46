"""The emulator must refuse what a GPU would, and offer nothing that CuPy lacks."""

import ast
import inspect
import re
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

from tests.engines.cuda.emulator import Emulator
from tests.engines.cuda.errors import real_cupy as real

FUNCTIONS = ["RawKernel", "asarray", "zeros", "empty", "where", "cuda.Stream", "cuda.Device"]


def parameters(function):
    """Some of Cython's classes have their signatures only in their docstrings."""
    if inspect.isclass(function) and function.__module__.startswith("cupy"):
        first, *rest = function.__doc__.splitlines()
        return re.findall(r"[(,] ?(?:\w+ )?(\w+)", first) or re.findall(r"(?m)^ +(\w+) \(", "\n".join(rest))
    return list(inspect.signature(function).parameters)


def test_cupy_has_all_that_is_emulated():
    emulated = Emulator()
    for name in FUNCTIONS:
        theirs, ours = (parameters(attrgetter(name)(module)) for module in (real, emulated))
        assert ours == [parameter for parameter in theirs if parameter in ours], name
    for name, value in vars(emulated.cuda.runtime).items():
        found = getattr(real.cuda.runtime, name)
        assert callable(found) if callable(value) else found == value
    # Importing cupy.cublas needs the cuBLAS library.
    tree = ast.parse(Path(real.__file__).with_name("cublas.py").read_text())
    (gemm,) = (node for node in tree.body if getattr(node, "name", "") == "gemm")
    assert parameters(emulated.cublas.gemm) == [arg.arg for arg in gemm.args.args if arg.arg != "alpha"]
    assert re.match(r".*astype\(self, dtype, order", real.ndarray.astype.__doc__)
    assert attrgetter("RawKernel.num_regs", "RawKernel.compile", "cuda.compiler.CompileException")(real)
    assert re.match(r".*get\(self, .*out=None, blocking=True", real.ndarray.get.__doc__)
    assert attrgetter("Device.use", "Stream.use", "alloc_pinned_memory", "nvrtc.getSupportedArchs")(real.cuda)


def test_work_runs_only_when_its_own_stream_is_waited_for(cupy):
    first = cupy.cuda.Stream(non_blocking=True).use()
    ones = cupy.asarray(np.ones(3))
    cupy.cuda.Stream(non_blocking=True).use()
    assert np.isnan(ones.get()).all()
    first.synchronize()
    assert (ones.get() == 1).all()


def test_a_wrong_argument_is_refused(cupy):
    kernel = cupy.RawKernel('extern "C" __global__ void put(int value, double* out) { *out = value; }', "put")
    kernel.compile()
    out = cupy.zeros(1, "float64")
    kernel((1,), (1,), (np.int32(7), out))
    assert out.get() == 7
    for arguments in (np.int64(7), out), (np.int32(7), cupy.zeros(1, "float32")), (np.int32(7), np.zeros(1)):
        with pytest.raises(AssertionError):
            kernel((1,), (1,), arguments)
