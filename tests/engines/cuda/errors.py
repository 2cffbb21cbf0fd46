"""CuPy's own exception classes, for the emulator to raise. Without CuPy, whatever imports this is skipped."""

import sys
from functools import partial

import pytest

real_cupy = pytest.importorskip("cupy")
# CuPy loads some modules at their first use. Hypothesis looks into every module, and would do so under the emulator.
for module in [module for name, module in sys.modules.items() if name.startswith("cupy")]:
    getattr(module, "__file__", None)

CompileException = real_cupy.cuda.compiler.CompileException
CUDARuntimeError = real_cupy.cuda.runtime.CUDARuntimeError
OutOfMemoryError = real_cupy.cuda.memory.OutOfMemoryError

try:
    from cupy_backends.cuda.libs.cublas import CUBLASError
except ImportError:  # its module links to cuBLAS, which is too large for the dev extra

    class CUBLASError(RuntimeError):
        def __init__(self, status):
            super().__init__(f"cuBLAS status {status}")
            self.status = status


def _without_library(kind, status):
    """These classes' constructors ask a library for the status's name, and the library may not be there."""
    error = kind.__new__(kind, f"status {status}")
    error.status = status
    return error


driver_error = partial(_without_library, real_cupy.cuda.driver.CUDADriverError)
nvrtc_error = partial(_without_library, real_cupy.cuda.nvrtc.NVRTCError)
