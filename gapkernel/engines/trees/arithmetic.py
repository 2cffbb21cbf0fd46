"""Sums and products that compile for floats and for wide numbers alike, so that the recurrence is written once.

A wide number is held in a complex128: the mantissa is its real part and the exponent its imaginary part.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from gapkernel.numerics.compiled import wide, wide_add
from gapkernel.numerics.wide import Wide


def pack(values: Wide) -> np.ndarray:
    return values.mantissa + 1j * values.exponent


def unpack(numbers: np.ndarray) -> Wide:
    return Wide.of(numbers.real, numbers.imag.astype(np.int64))


def plus(a: Any, b: Any) -> Any:
    return a + b


def times(a: Any, b: Any) -> Any:
    return a * b


def _wide_plus(a: Any, b: Any) -> Any:
    if a.real == 0 or b.real == 0:  # the exponent of 0 means nothing
        return b if a.real == 0 else a
    mantissa, exponent = wide_add(a.real, np.int64(a.imag), b.real, np.int64(b.imag))
    return complex(mantissa, exponent)


def _wide_times(a: Any, b: Any) -> Any:
    mantissa, exponent = wide(a.real * b.real, np.int64(a.imag + b.imag))
    return complex(mantissa, exponent)


overload(plus, strict=False)(lambda a, b: _wide_plus if isinstance(a, types.Complex) else plus)
overload(times, strict=False)(lambda a, b: _wide_times if isinstance(a, types.Complex) else times)
