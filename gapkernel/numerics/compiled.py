"""`Wide` numbers in compiled code: a float64 mantissa and an int64 exponent.

`wide` and `wide_add` take the two as a pair. `plus`, `times` and `settled` let one compiled loop serve both floats and
wide numbers. For those a wide number is packed into a complex128 as mantissa + exponent · i, because that is the only
pair that Numba keeps in an array and passes by value. Only the functions here may compute with it. Any number with a
mantissa of 0 is zero, whatever its exponent, so `np.zeros` makes an array of zeros.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

ZERO_EXPONENT = -(2**40)  # the exponent of 0, so that 0 never decides a sum's exponent
ZERO, ONE = complex(0, 0), complex(0.5, 1)  # packed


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


def pack(numbers: Wide) -> np.ndarray:
    return np.asarray(numbers.mantissa + 1j * numbers.exponent)


def unpack(numbers: np.ndarray) -> Wide:
    return Wide.of(numbers.real, numbers.imag.astype(np.int64))


def plus(a: Any, b: Any) -> Any:
    """a + b, in compiled code. A packed sum has its mantissa back in [1/2, 1)."""
    raise NotImplementedError


def times(a: Any, b: Any) -> Any:
    """a · b, in compiled code. A packed mantissa shrinks, so a long chain of products must be `settled`."""
    raise NotImplementedError


def settled(a: Any) -> Any:
    """The same number, with a packed mantissa back in [1/2, 1)."""
    raise NotImplementedError


@overload(plus)
def _plus(a, b):  # type: ignore[no-untyped-def]
    if isinstance(a, types.Float):
        return lambda a, b: a + b
    return lambda a, b: complex(*wide_add(a.real, _exponent(a), b.real, _exponent(b)))


@overload(times)
def _times(a, b):  # type: ignore[no-untyped-def]
    if isinstance(a, types.Float):
        return lambda a, b: a * b
    return lambda a, b: complex(a.real * b.real, a.imag + b.imag)


@overload(settled)
def _settled(a):  # type: ignore[no-untyped-def]
    if isinstance(a, types.Float):
        return lambda a: a
    return lambda a: complex(*wide(a.real, int(a.imag)))


@jit
def _exponent(a: complex) -> int:
    return int(a.imag) if a.real else ZERO_EXPONENT


@jit
def magnitude(a: complex) -> complex:
    return complex(abs(a.real), a.imag)


@jit
def larger(a: complex, b: complex) -> complex:
    """The larger of two packed numbers that are not negative."""
    a, b = settled(a), settled(b)
    return a if (a.imag, a.real) > (b.imag, b.real) else b
