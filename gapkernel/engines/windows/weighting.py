"""What a pair of windows adds to a kernel, as plain numbers.

K(s, t) = Σ p_i · q_j · shared(distance), over each window i of s and each window j of t. The position weights p and q
are 1 unless there is a `Center`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, lru_cache
from itertools import accumulate, combinations, product, takewhile
from math import comb
from typing import Any, NamedTuple

import numpy as np

from gapkernel.advice import advice
from gapkernel.cached import cached_property
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import UNIFORM, Source

Exact = int | Fraction
GAP = -1  # in a feature, a position that any symbol matches


class Center(NamedTuple):
    """Whole weights that fall from `peak` at an item's middle window, by half every `half_life` windows, down to 1."""

    peak: int
    half_life: float


class Extent(NamedTuple):
    """What an estimate of time knows of the rows or of the columns."""

    items: float
    windows: Any  # the mean for an item, on one strand

    @staticmethod
    def of(source: Source) -> Extent:
        windows = int(np.maximum(source.sizes - (source.length - 1), 0).sum())
        return Extent(len(source.sizes), windows / len(source.sizes))


@dataclass(frozen=True)
class Weighting(ABC):
    length: int
    center: Center | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def reach(self) -> int:
        """The largest distance at which two windows count."""

    @abstractmethod
    def shared(self, distance: int) -> Exact:
        """The weight of two windows at this distance, which is at most `reach`. It is largest at distance 0."""

    @property
    def definite(self) -> bool:
        """Whether every matrix of the kernel is positive semi-definite."""
        return True

    def by_position(self, distance: int) -> tuple[Fraction, Fraction]:
        """The part of `shared` that is attributed to each position where the windows agree, and where they differ."""
        if distance == self.length:
            return Fraction(0), Fraction(self.shared(distance), distance)
        return Fraction(self.shared(distance), self.length - distance), Fraction(0)

    def shares(self, hypothetical: bool) -> list[tuple[Fraction, Fraction]]:
        """`by_position` for each distance, or the same for GkmExplain's hypothetical scores."""
        return [self.by_position(distance) for distance in range(self.reach + 1)]

    @property
    def exact_weights(self) -> list[Exact]:
        return [self.shared(distance) for distance in range(self.reach + 1)]

    @cached_property
    def weights(self) -> tuple[np.ndarray, int]:
        """shared(d) as weights[d] · 2^exponent. Those that underflow beside shared(0) are left out."""
        exponent = max(int(self.shared(0)).bit_length() - 500, 0)
        exact = map(self.shared, range(self.reach + 1))
        scaled = takewhile(bool, (weight // 2**exponent for weight in exact)) if exponent else exact
        return np.array(list(scaled), np.float64), exponent

    @cached_property
    def gap_weights(self) -> list[Exact]:
        """The a[g] with K = Σ_g a[g] · (pairs of windows that are equal outside g positions, over all choices of g).

        Windows at distance d are equal under C(length − d, g − d) choices, which makes a triangular system.
        """
        solved: dict[int, Exact] = {}
        for d in range(self.reach, -1, -1):
            if rest := self.shared(d) - sum(a * comb(self.length - d, g - d) for g, a in solved.items()):
                solved[d] = rest
        return [solved.get(g, 0) for g in range(self.reach + 1)]

    def lone_values(self, bases: np.ndarray, stranded: bool) -> np.ndarray:
        """K(x, x) for each of these DNA windows, which come by [position, window], if its position weight is 1."""
        weights, distances = np.pad(self.weights[0], (0, self.length)), (bases != 3 - bases[::-1]).sum(0, np.uint8)
        return (weights[0] + stranded * weights).take(distances)

    def source(self, items: Sequences, alphabet: Alphabet) -> Source:
        """The items' windows, with this kernel's position weights."""
        profile = _profile(self.center, items.longest // 2) if self.center else UNIFORM
        return Source.of(items, self.length, alphabet, profile)


@dataclass(frozen=True)
class CappedMismatches(Weighting):
    """The weights of LS-GKM, which are 0 beyond `mismatches` (Ghandi et al. 2014).

    Without an `estimate` they count shared gapped k-mers. With one, each item's counts of gapped k-mers are first
    turned into estimated counts of whole windows, by a filter that is "full" or "truncated" where it turns negative.
    """

    informative: int
    mismatches: int
    estimate: str | None

    @property
    def reach(self) -> int:
        return self.mismatches if self.estimate else min(self.mismatches, self.length - self.informative)

    @property
    def definite(self) -> bool:
        return _has_no_negative_eigenvalue(self)

    def shared(self, distance: int) -> Exact:
        if self.estimate is None:
            return comb(self.length - distance, self.informative)
        return _filtered_twice(self.length, self.informative, self.estimate == "truncated")[distance]

    def shares(self, hypothetical: bool) -> list[tuple[Fraction, Fraction]]:
        """Where two windows differ, the other's base gets the share that it would have if this window had it too."""
        if not hypothetical:
            return super().shares(hypothetical)
        agreeing = [self.by_position(distance)[0] for distance in range(min(self.mismatches, self.reach + 1) + 1)]
        return list(zip(agreeing, [Fraction(0), *agreeing], strict=False))


@dataclass(frozen=True)
class Neighborhood(Weighting):
    """A kernel that has explicit features. Each window adds 1 to a neighbourhood of them.

    The number of features that two windows share depends only on their Hamming distance, and never grows with it. It is
    the weight of the pair.
    """

    @abstractmethod
    def shared(self, distance: int) -> int:
        """The number of features that two windows at this distance share."""

    @abstractmethod
    def edits(self) -> Iterator[dict[int, int]]:
        """Each feature of a window, as {position: GAP, or how far round the alphabet its symbol moves}."""

    @abstractmethod
    def width(self, symbols: int) -> int:
        """The number of features that windows over this many symbols can have."""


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

    def by_position(self, distance: int) -> tuple[Fraction, Fraction]:
        # A word that is near both windows changes some of the positions where they agree. Where they differ, it follows
        # this window, the other or neither. It is attributed evenly to the positions where it equals this window, or to
        # all positions if there are none.
        most, agreeing, agree, differ = self.mismatches, self.length - distance, Fraction(0), Fraction(0)
        for changed, own, other in product(range(most + 1), repeat=3):
            neither = distance - own - other
            if neither < 0 or changed > agreeing or changed + neither + max(own, other) > most:
                continue
            words = comb(agreeing, changed) * (self.symbols - 1) ** changed
            words *= comb(distance, neither) * (self.symbols - 2) ** neither * comb(own + other, own)
            kept, followed = (agreeing - changed, own) if agreeing - changed + own else (agreeing, distance)
            agree += Fraction(words * kept, (kept + followed) * max(agreeing, 1))
            differ += Fraction(words * followed, (kept + followed) * max(distance, 1))
        return agree, differ

    def edits(self) -> Iterator[dict[int, int]]:
        for count in range(min(self.mismatches, self.reach) + 1):
            for positions in combinations(range(self.length), count):
                for moves in product(range(1, self.symbols), repeat=count):
                    yield dict(zip(positions, moves, strict=True))

    def width(self, symbols: int) -> int:
        return self.symbols**self.length


def check_own_values(values: np.ndarray) -> np.ndarray:
    """These values of K(x, x). Only the full estimate has negative weights, which a cap can leave unbalanced."""
    if (values < 0).any():
        cause = (
            "an item has a negative value with itself, and so no norm: estimate='full' has negative weights, and "
            "mismatches cuts off those that balance them"
        )
        raise ValueError(advice(cause, "use $estimate, or mismatches equal to the length", estimate="truncated"))
    return values


def inverse_root(own: np.ndarray) -> Any:
    """What normalises by these values of K(x, x). An item without windows scores 0."""
    return 1 / np.sqrt(np.where(check_own_values(own) > 0, own, np.inf))


def eigenvalues(length: int, weights: Sequence[Exact]) -> np.ndarray:
    """The exact eigenvalues of the matrix that weighs each pair of DNA windows by its distance.

    There is one for each number of positions that an eigenvector depends on, from 0 to `length`.
    """
    return np.array(weights, object) @ _krawtchouk(length)[: len(weights)]


@lru_cache(64)
def _profile(center: Center, farthest: int) -> np.ndarray:
    """The weight of a window by how far it is from the middle one, until the weights reach 1."""
    peak, half_life = center
    away = np.arange(min(farthest, half_life * math.log2(peak) + 1) + 1)
    return np.minimum(peak, np.floor(peak * np.exp2(-away / half_life) + 1)).astype(np.uint8)


@cache
def _krawtchouk(length: int) -> np.ndarray:
    """The whole numbers that turn weights by distance into eigenvalues. Applying them twice multiplies by 4^length."""

    def value(distance: int, order: int) -> int:
        return sum(
            (-1) ** i * 3 ** (distance - i) * comb(order, i) * comb(length - order, distance - i)
            for i in range(distance + 1)
        )

    return np.array([[value(distance, order) for order in range(length + 1)] for distance in range(length + 1)], object)


@cache
def _has_no_negative_eigenvalue(weighting: Weighting) -> bool:
    return bool((eigenvalues(weighting.length, weighting.exact_weights) >= 0).all())


@cache
def _filtered_twice(length: int, informative: int, truncated: bool) -> list[Fraction]:
    """The filter keeps the eigenvectors that depend on at most `informative` positions. Both items go through it."""
    table = _krawtchouk(length)
    taps = table[: informative + 1].sum(axis=0)
    if truncated:
        taps = np.where(np.logical_and.accumulate(taps > 0), taps, 0)
    return [Fraction(weight, 4 ** (3 * length)) for weight in (taps @ table) ** 2 @ table]
