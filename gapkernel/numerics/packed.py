"""Arithmetic that lets one compiled loop serve both floats and extended-range numbers.

An extended-range number is packed into a complex128 as mantissa + exponent · i, because that is the only pair that
Numba keeps in an array and passes by value. Only the functions here may compute with it. Any number with a mantissa
of 0 is zero, whatever its exponent, so `np.zeros` makes an array of zeros.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from gapkernel.jit import jit
from gapkernel.numerics.compiled import ZERO_EXPONENT, wide, wide_add
from gapkernel.numerics.wide import Wide

ZERO = complex(0, 0)
ONE = complex(0.5, 1)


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
