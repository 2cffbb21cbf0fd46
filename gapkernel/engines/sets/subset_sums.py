"""What the subsets of a set weigh, as plain numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from gapkernel.core.lengths import Lengths, Weights
from gapkernel.numerics.decimals import DIGITS, unbounded


@dataclass(frozen=True)
class SubsetSums:
    """A subset of j tokens weighs weight[j] · decay^(2j)."""

    sizes: Lengths
    decay: float

    def weights(self, tokens: int) -> dict[int, Decimal]:
        """The weight of one subset, for each size that counts in a set of so many tokens."""
        with unbounded():
            square = Decimal(self.decay) ** 2
            return {j: Decimal(w) * square**j for j, w in enumerate(self.sizes.weights(tokens).tolist(), 1) if w}

    def total(self, tokens: int) -> Decimal:
        """Σ_j weight[j] · decay^(2j) · C(tokens, j)."""
        # The closed form subtracts 1, which costs as many digits as decay² has zeros.
        with unbounded(DIGITS - 2 * Decimal(self.decay).adjusted()):
            square = Decimal(self.decay) ** 2
            if self.sizes.covers(tokens):
                return (1 + square) ** tokens - 1
        with unbounded():
            return sum(self._terms(tokens, +square), Decimal(0))

    def count(self, tokens: int) -> Decimal:
        """How many subsets have a weight."""
        given = self.sizes.given and Weights({j: float(weight > 0) for j, weight in self.sizes.given.items()})
        return SubsetSums(replace(self.sizes, given=given), 1).total(tokens)

    def _terms(self, tokens: int, square: Decimal) -> Iterator[Decimal]:
        term = Decimal(1)
        for j, weight in enumerate(self.sizes.weights(tokens).tolist(), 1):
            term = term * square * (tokens - j + 1) / j
            if weight:
                yield Decimal(weight) * term
