"""Numbers that may fit no float, such as the 10^6000 subsequences that two long strings share.

`Wide` is an array of them, and Decimals serve for the few that Python works out one by one. `in_range` checks that a
final result fits its type.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.advice import advice
from gapkernel.cached import cached_property

DIGITS = 40  # so many more than a float's that results are rounded once, and counts stay whole
TOLERANCE = {"float32": 1e-4, "float64": 1e-11}  # the promised error, as a share of sqrt(K(s, s) · K(t, t))

_NO_EXPONENT = -(2**60)
_ONE = np.float64(0.5), np.int64(1)


@dataclass(frozen=True, eq=False)
class Wide:
    """mantissa · 2^exponent, elementwise. Build one with `of`, which keeps |mantissa| in [1/2, 1) or 0."""

    mantissa: np.ndarray
    exponent: np.ndarray

    @staticmethod
    def of(values: ArrayLike, exponent: ArrayLike = 0) -> Wide:
        """values · 2^exponent."""
        mantissa, own = np.frexp(np.asarray(values, np.float64))
        if type(exponent) is int and not exponent:  # the commonest call, which small jobs make dozens of times
            return Wide(mantissa, own.astype(np.int64))
        exponents = (own + np.asarray(exponent, np.int64)) * (mantissa != 0)
        return Wide(mantissa if mantissa.shape == exponents.shape else np.full(exponents.shape, mantissa), exponents)

    @staticmethod
    def ones(count: int) -> Wide:
        return _Ones(*(np.ndarray(count, value.dtype, value, strides=(0,)) for value in _ONE))

    @staticmethod
    def concatenate(parts: Sequence[Wide]) -> Wide:
        parts = parts or [Wide.ones(0)]
        return Wide(np.concatenate([p.mantissa for p in parts]), np.concatenate([p.exponent for p in parts]))

    @property
    def is_ones(self) -> bool:
        """Whether this came from `ones`, so that scaling by it can be skipped."""
        return isinstance(self, _Ones)

    def __len__(self) -> int:
        return len(self.mantissa)

    def __getitem__(self, index: Any) -> Wide:
        return Wide(self.mantissa[index], self.exponent[index])

    def __mul__(self, other: Wide) -> Wide:
        return Wide.of(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: Wide) -> Wide:
        """The quotient, with x / 0 = 0: an item without features scores 0."""
        return Wide.of(self.mantissa / np.where(other.mantissa, other.mantissa, np.inf), self.exponent - other.exponent)

    def __add__(self, other: Wide) -> Wide:
        top = np.maximum(*(np.where(x.mantissa, x.exponent, _NO_EXPONENT) for x in (self, other)))
        return Wide.of(ldexp(self.mantissa, self.exponent - top) + ldexp(other.mantissa, other.exponent - top), top)

    def __pow__(self, powers: ArrayLike) -> Wide:
        """Non-negative integer powers, by squaring."""
        left = np.asarray(powers, np.int64)
        result, square = Wide.of(np.ones(np.broadcast(self.mantissa, left).shape)), self
        while left.any():
            odd = left % 2
            result = result * Wide(np.where(odd, square.mantissa, 1.0), square.exponent * odd)
            square, left = square * square, left // 2
        return result

    def settled(self) -> Wide:
        """The same numbers as `of` would give them, for those that were built without it."""
        return Wide.of(self.mantissa, self.exponent)

    def inverse(self) -> Wide:
        """1 / x, and 0 for 0."""
        return Wide.of(1.0) / self

    def sqrt(self) -> Wide:
        return Wide.of(np.sqrt(self.mantissa * (1 + (self.exponent & 1))), self.exponent >> 1)

    @cached_property
    def span(self) -> int:
        """The largest magnitude of an exponent."""
        return int(np.abs(self.exponent).max(initial=0))

    @cached_property
    def plain(self) -> np.ndarray:
        """`floats`, kept and shared: do not write to it."""
        return self.floats()

    def floats(self) -> np.ndarray:
        """The nearest float64s: 0 where too small and inf where too large."""
        return ldexp(self.mantissa, self.exponent)


class _Ones(Wide):
    """The scale that every tile starts with. It takes no memory, and no time to multiply by."""

    def __mul__(self, other: Wide) -> Wide:
        return other if other.mantissa.shape == self.mantissa.shape else super().__mul__(other)


def ldexp(values: np.ndarray, exponent: ArrayLike) -> np.ndarray:
    """values · 2^exponent for any int64 exponent; an overflow is inf, without a warning."""
    with np.errstate(over="ignore", under="ignore"):
        return np.ldexp(values, np.maximum(np.minimum(exponent, 4096), -4096).astype(np.int32))


def unbounded(digits: int = DIGITS) -> AbstractContextManager[Context]:
    """A block in which no Decimal overflows or underflows."""
    return localcontext(Context(digits, "ROUND_HALF_EVEN", MIN_EMIN, MAX_EMAX))


def to_wide(numbers: Iterable[Decimal]) -> Wide:
    with unbounded():
        pairs = [(number, int(number.adjusted() * math.log2(10))) for number in numbers]
        return Wide.of([float(number / Decimal(2) ** power) for number, power in pairs], [power for _, power in pairs])


def to_decimals(numbers: Wide) -> list[Decimal]:
    pairs = zip(numbers.mantissa.tolist(), numbers.exponent.tolist(), strict=True)
    with unbounded():
        return [Decimal(mantissa) * Decimal(2) ** exponent for mantissa, exponent in pairs]


def above_rounding(self_values: Wide, unsigned: Wide, dtype: str) -> Wide:
    """The self-values, with 0 for those that are only the rounding left where negative similarities cancelled.

    `unsigned` are the same values computed with the similarities' magnitudes, to which the error is proportional.
    """
    return self_values * Wide.of((self_values / unsigned).floats() > TOLERANCE[dtype])


def in_range(values: np.ndarray, dtype: str, ceiling: float = np.inf) -> np.ndarray:
    """Final values in `dtype` and clipped to ± `ceiling`, or an OverflowError that names a way out."""
    peak = max(values.max(initial=0), -values.min(initial=0))
    if not peak <= np.finfo(dtype).max:
        wider = ", or $dtype" if np.isfinite(peak) or values.dtype == np.float32 else ""
        cause, way_out = f"a raw kernel value is too large for {dtype}", f"use $normalize or a smaller decay{wider}"
        raise OverflowError(advice(cause, way_out, normalize=True, dtype="float64"))
    if peak > ceiling:
        values = np.clip(values, -ceiling, ceiling, out=values)
    with np.errstate(under="ignore"):
        return values.astype(dtype, copy=False)
