"""Checks of the parameters that several kernels share. Each returns the value in its plain Python type."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_number(name: str, value: Any, *, most: float = math.inf, zero: bool = False) -> float:
    """A finite number above 0, or from 0 with `zero`, and up to `most`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not (math.isfinite(number) and 0 <= number <= most and (zero or number > 0)):
        upper = f"at most {most:g}" if most < math.inf else "finite"
        raise ValueError(f"{name} must be {'at least' if zero else 'above'} 0 and {upper}, not {value!r}")
    return number


def check_whole(name: str, value: Any, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
