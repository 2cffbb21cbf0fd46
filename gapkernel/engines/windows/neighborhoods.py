"""What the window engines compute, as plain numbers.

Each window of `length` symbols adds 1 to a neighbourhood of features. Two windows share a number of features that
depends only on their Hamming distance, so K(s, t) = Σ over pairs of windows of shared(distance).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, product, takewhile
from math import comb

import numpy as np

GAP = -1  # in a feature, a position that any symbol matches


@dataclass(frozen=True)
class Neighborhood(ABC):
    length: int

    @property
    @abstractmethod
    def reach(self) -> int:
        """The largest distance at which two windows can share a feature."""

    @abstractmethod
    def shared(self, distance: int) -> int:
        """The number of features that two windows at this distance share. It never grows with the distance."""

    @abstractmethod
    def edits(self) -> Iterator[dict[int, int]]:
        """Each feature of a window, as {position: GAP, or how far round the alphabet its symbol moves}."""

    @abstractmethod
    def width(self, symbols: int) -> int:
        """The number of features that windows over this many symbols can have."""

    @cached_property
    def weights(self) -> tuple[np.ndarray, int]:
        """shared(d) as weights[d] · 2^exponent. Those that underflow beside shared(0) are left out."""
        exponent = max(self.shared(0).bit_length() - 500, 0)
        scaled = (self.shared(distance) >> exponent for distance in range(self.reach + 1))
        return np.array(list(takewhile(bool, scaled)), np.float64), exponent

    @cached_property
    def gap_weights(self) -> list[int]:
        """The a[g] with K = Σ_g a[g] · (pairs of windows that are equal outside g positions, over all choices of g).

        Windows at distance d are equal under C(length − d, g − d) choices, which makes a triangular system.
        """
        solved: dict[int, int] = {}
        for d in range(self.reach, -1, -1):
            if rest := self.shared(d) - sum(a * comb(self.length - d, g - d) for g, a in solved.items()):
                solved[d] = rest
        return [solved.get(g, 0) for g in range(self.reach + 1)]


@dataclass(frozen=True)
class Gaps(Neighborhood):
    """A window with all but `informative` of its positions left open."""

    informative: int

    @property
    def reach(self) -> int:
        return self.length - self.informative

    def shared(self, distance: int) -> int:
        return comb(self.length - distance, self.informative)

    def edits(self) -> Iterator[dict[int, int]]:
        return (dict.fromkeys(gaps, GAP) for gaps in combinations(range(self.length), self.reach))

    def width(self, symbols: int) -> int:
        return self.shared(0) * symbols**self.informative


@dataclass(frozen=True)
class Substitutions(Neighborhood):
    """The words over `symbols` symbols that differ from a window in at most `mismatches` positions."""

    mismatches: int
    symbols: int

    @property
    def reach(self) -> int:
        return min(2 * self.mismatches, self.length) if self.symbols > 1 else 0

    def shared(self, distance: int) -> int:
        # Where the windows differ, a word follows the first, the second or neither. What is left of the allowance
        # is spent where they agree.
        most, agreeing = self.mismatches, self.length - distance
        within = list(accumulate(comb(agreeing, n) * (self.symbols - 1) ** n for n in range(most + 1)))
        return sum(
            comb(distance, neither)
            * (self.symbols - 2) ** neither
            * comb(distance - neither, first)
            * within[most - max(distance - first, first + neither)]
            for neither in range(min(distance, most) + 1)
            for first in range(max(distance - most, 0), min(distance, most) - neither + 1)
        )

    def edits(self) -> Iterator[dict[int, int]]:
        for count in range(min(self.mismatches, self.reach) + 1):
            for positions in combinations(range(self.length), count):
                for moves in product(range(1, self.symbols), repeat=count):
                    yield dict(zip(positions, moves, strict=True))

    def width(self, symbols: int) -> int:
        return self.symbols**self.length
