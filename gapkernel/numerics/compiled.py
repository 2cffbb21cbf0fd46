"""One `Wide` number in compiled code: a float64 mantissa and an int64 exponent."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gapkernel.jit import jit

ZERO_EXPONENT = -(2**40)  # the exponent of 0, so that 0 never decides a sum's exponent


def _bitcast(source: Any, target: Any, llvm_type: Any) -> Any:
    return target(source), lambda context, builder, signature, args: builder.bitcast(args[0], llvm_type)


@intrinsic
def _bits(_: Any, value: Any) -> Any:
    return _bitcast(types.float64, types.int64, ir.IntType(64))


@intrinsic
def _from_bits(_: Any, bits: Any) -> Any:
    return _bitcast(types.int64, types.float64, ir.DoubleType())


@jit
def wide(value: float, exponent: int) -> tuple[float, int]:
    """value · 2^exponent with its mantissa in [1/2, 1). A denormal `value` counts as 0."""
    bits = _bits(value)
    own = (bits >> 52) & 0x7FF
    if own == 0:
        return 0.0, ZERO_EXPONENT
    return _from_bits(bits - ((own - 1022) << 52)), exponent + own - 1022


@jit
def wide_add(a: float, a_exponent: int, b: float, b_exponent: int) -> tuple[float, int]:
    """The sum of two numbers whose mantissas are near 1, such as products of a few results of `wide`."""
    top = max(a_exponent, b_exponent)
    a *= _from_bits((1023 + max(a_exponent - top, -900)) << 52)
    b *= _from_bits((1023 + max(b_exponent - top, -900)) << 52)
    return wide(a + b, top)
