"""`Wide` numbers and long sums in compiled code.

`plus`, `times` and `settled` let one compiled loop serve both floats and wide numbers. A wide number is packed into a
complex128 as mantissa + exponent · i, because that is the only pair that Numba keeps in an array and passes by value.
Only the functions here may compute with it. A float becomes the same number when it is cast to a complex, and any
number with a mantissa of 0 is zero, whatever its exponent, so `np.zeros` makes an array of zeros.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

ZERO_EXPONENT = -(2**40)  # the exponent of 0, so that 0 never decides a sum's exponent
ZERO, ONE = complex(0, 0), complex(0.5, 1)  # packed


def pack(numbers: Wide) -> np.ndarray:
    return np.asarray(numbers.mantissa + 1j * numbers.exponent)


def unpack(numbers: np.ndarray) -> Wide:
    return Wide.of(numbers.real, numbers.imag.astype(np.int64))


def _or_for_floats(plain: Callable[..., Any]) -> Callable[[Any], Any]:
    """Let compiled code call a function of packed numbers, and call `plain` in its place if they are floats."""

    def register(packed: Any) -> Any:
        overload(packed, strict=False)(lambda a, *others: plain if isinstance(a, types.Float) else packed)
        return packed

    return register


@_or_for_floats(lambda a, b: a + b)
def plus(a: complex, b: complex) -> complex:
    """a + b, for mantissas near 1, such as those of products of a few settled numbers. The sum is settled."""
    top = max(_exponent(a), _exponent(b))
    return _normal(a.real * _two_to(_exponent(a) - top) + b.real * _two_to(_exponent(b) - top), top)


@_or_for_floats(lambda a, b: a * b)
def times(a: complex, b: complex) -> complex:
    """a · b. The mantissa shrinks, so a long chain of products must be `settled`."""
    return complex(a.real * b.real, a.imag + b.imag)


@_or_for_floats(lambda a: a)
def settled(a: complex) -> complex:
    """The same number, with its mantissa back in [1/2, 1)."""
    return _normal(a.real, int(a.imag))


@jit(_nrt=False, forceinline=True)
def kahan(total: float, error: float, value: float) -> tuple[float, float]:
    """total + value, and what rounding has left out of it so far. A sum of millions of terms then keeps its digits."""
    rounded = total + (value + error)
    return rounded, (value + error) - (rounded - total)


@jit
def magnitude(a: complex) -> complex:
    return complex(abs(a.real), a.imag)


@jit
def larger(a: complex, b: complex) -> complex:
    """The larger of two packed numbers that are not negative."""
    a, b = settled(a), settled(b)
    return a if (a.imag, a.real) > (b.imag, b.real) else b


@jit
def _normal(value: float, exponent: int) -> complex:
    """value · 2^exponent, by `frexp` on its bits. A denormal `value` counts as 0."""
    bits = np.float64(value).view(np.int64)
    field = (bits >> 52) & 0x7FF
    if field == 0:
        return complex(0, ZERO_EXPONENT)
    return complex(np.int64(bits - ((field - 1022) << 52)).view(np.float64), exponent + field - 1022)


@jit
def _two_to(exponent: int) -> float:
    """2^exponent for an exponent ≤ 0. It stops at 2^−900, which is negligible and makes no denormal."""
    return np.int64((1023 + max(exponent, -900)) << 52).view(np.float64)


@jit
def _exponent(a: complex) -> int:
    return int(a.imag) if a.real else ZERO_EXPONENT
