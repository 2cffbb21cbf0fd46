"""Arithmetic that lets one compiled loop serve both floats and `Wide` numbers.

A wide number travels as a complex128, mantissa + exponent · i, because that is the only pair that Numba keeps in an
array and passes by value. It is a container: only the functions here may compute with it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from gapkernel.jit import jit
from gapkernel.numerics.compiled import ZERO_EXPONENT, wide, wide_add
from gapkernel.numerics.wide import Wide

ZERO = complex(0, ZERO_EXPONENT)
ONE = complex(0.5, 1)


def paired(numbers: Wide) -> np.ndarray:
    return np.asarray(numbers.mantissa + 1j * np.where(numbers.mantissa, numbers.exponent, ZERO_EXPONENT))


def unpaired(pairs: np.ndarray) -> Wide:
    return Wide.of(pairs.real, pairs.imag.astype(np.int64))


def plus(a: Any, b: Any) -> Any:
    """a + b, in compiled code. A wide sum has its mantissa back in [1/2, 1)."""
    raise NotImplementedError


def times(a: Any, b: Any) -> Any:
    """a · b, in compiled code. A wide mantissa shrinks, so a long chain of products must be `settled`."""
    raise NotImplementedError


def settled(a: Any) -> Any:
    """The same number, with a wide mantissa back in [1/2, 1)."""
    raise NotImplementedError


@overload(plus)
def _plus(a, b):  # type: ignore[no-untyped-def]
    if isinstance(a, types.Float):
        return lambda a, b: a + b
    return lambda a, b: complex(*wide_add(a.real, int(a.imag), b.real, int(b.imag)))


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
def magnitude(a: complex) -> complex:
    return complex(abs(a.real), a.imag)


@jit
def larger(a: complex, b: complex) -> complex:
    """The larger of two wide numbers that are not negative."""
    a, b = settled(a), settled(b)
    return a if (a.imag, a.real) > (b.imag, b.real) else b
