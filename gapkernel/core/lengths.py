"""The `length` and `size` parameters: which lengths count, and how much."""

from __future__ import annotations

import math
from collections.abc import ItemsView, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

Length = int | tuple[int, int] | Mapping[int, float] | Literal["all"]


class Weights(Mapping[int, float]):
    """A `{length: weight}` dict that cannot change, in order of length."""

    def __init__(self, weights: Mapping[int, float]) -> None:
        self._weights = dict(sorted(weights.items()))

    def __getitem__(self, length: int) -> float:
        return self._weights[length]

    def __iter__(self) -> Iterator[int]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __hash__(self) -> int:
        return hash(tuple(self.items()))

    def items(self) -> ItemsView[int, float]:
        return self._weights.items()  # quicker than Mapping's, and each call hashes its lengths many times

    def __repr__(self) -> str:
        return repr(self._weights)


@dataclass(frozen=True)
class Lengths:
    """Any form of `length`, as engines read it: `low` to `high` inclusive, each with weight 1 unless `given`."""

    low: int
    high: float  # inf for "all"
    given: Weights | None = None

    @staticmethod
    def of(length: Length) -> Lengths:
        if isinstance(length, Mapping):
            counted = [n for n, weight in length.items() if weight > 0]
            return Lengths(min(counted), max(counted), Weights(length))
        if isinstance(length, str):
            return Lengths(1, math.inf)
        return Lengths(*length) if isinstance(length, tuple) else Lengths(length, length)

    def covers(self, longest: int) -> bool:
        """Whether this is the same as "all" on items no longer than `longest`."""
        return self.given is None and self.low == 1 and self.high >= longest

    def weights(self, longest: int) -> np.ndarray:
        """weights[n - 1] for each length n up to the last that counts in items no longer than `longest`."""
        if self.given is None:
            top = int(min(self.high, longest)) if self.low <= longest else 0
            return (np.arange(1, top + 1) >= min(self.low, top)).astype(np.float64)
        top = max((n for n, weight in self.given.items() if weight > 0 and n <= longest), default=0)
        return np.array([self.given.get(n, 0.0) for n in range(1, top + 1)])


def check_length(name: str, length: Any) -> Length:
    """`length` in its plain, hashable form."""
    forms = f"{name} must be a whole number, a (low, high) range, a {{{name}: weight}} dict or 'all', not {length!r}"

    def whole(n: Any) -> int:
        if isinstance(n, bool) or not isinstance(n, Integral):
            raise TypeError(forms)
        if n < 1:
            raise ValueError(f"{name} must be at least 1, not {n}")
        return int(n)

    if isinstance(length, str):
        if length != "all":
            raise ValueError(forms)
        return "all"
    if isinstance(length, Mapping):
        for n, weight in length.items():
            if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
                raise ValueError(f"the weight of {name} {n} must be a finite number ≥ 0, not {weight!r}")
        if not any(length.values()):
            raise ValueError(f"{name} needs at least one weight above 0, but is {length!r}")
        return Weights({whole(n): float(weight) for n, weight in length.items()})
    if isinstance(length, tuple | list):
        if len(length) != 2:
            raise ValueError(forms)
        low, high = map(whole, length)
        if low > high:
            raise ValueError(f"the {name} range {length!r} is empty; give (low, high)")
        return low, high
    return whole(length)
