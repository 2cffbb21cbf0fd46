"""Decimals, for the few numbers that Python works out one by one and that may fit no float."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext

from gapkernel.numerics.wide import Wide

DIGITS = 40  # so many more than a float's that results are rounded once, and counts stay whole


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
