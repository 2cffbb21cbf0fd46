"""What the substring engines compute, as plain numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gapkernel.backends.growth import LengthWeights
from gapkernel.core.lengths import Lengths
from gapkernel.numerics.wide import Wide, ldexp

# Items that share a substring share its shorter parts. So a length whose coefficient is this many powers of two below
# a shorter one's cannot change a value, whatever the counts.
NEGLIGIBLE = 160
SPREAD = 600  # the powers of two that the coefficients of one term may span
FEW = 256  # lengths; the terms of no more than these are cached, since they are a tenth of a small call


@dataclass(frozen=True)
class Spectrum:
    """K = Σ_n weight[n] · decay^(2n) · K_n, where K_n sums over the shared substrings of length n.

    `repeats` says what a substring adds to K_n: the product of its two counts, the smaller of them, or 1.
    """

    lengths: Lengths
    decay: float
    repeats: int

    def top(self, longest: int) -> int:
        """No length above this counts in items no longer than `longest`."""
        top = min(self.without_negligible_lengths().lengths.high, longest)
        return int(top) if top >= self.lengths.low else 0

    def without_negligible_lengths(self) -> Spectrum:
        """The same kernel, without the lengths that `decay` makes too light to change a value."""
        if self.decay == 1 or self.lengths.given is not None:
            return self
        last = self.lengths.low + int(NEGLIGIBLE / (-2 * math.log2(self.decay)))
        return replace(self, lengths=replace(self.lengths, high=min(self.lengths.high, last)))

    def terms(self, longest: int) -> list[LengthWeights]:
        """Terms that sum to the kernel. There are several only for weights that no float can hold side by side."""
        top = self.top(longest)
        return _few_terms(self, top) if top <= FEW else self._terms(top)

    def _terms(self, top: int) -> list[LengthWeights]:
        weights, decay = np.append(0.0, self.lengths.weights(top)), Wide.of(self.decay)
        if len(weights) == 1:
            return []
        if self.lengths.given is None:
            first, counting = decay ** (2 * self.lengths.low), weights[self.lengths.low :]
            counting *= first.mantissa * (self.decay ** (2.0 * np.arange(len(counting))) if self.decay < 1 else 1)
            return [LengthWeights(weights, int(first.exponent))]
        counted = np.flatnonzero(weights)
        coefficients = Wide.of(weights[counted]) * decay ** (2 * counted)
        peaks = np.maximum.accumulate(coefficients.exponent)
        groups = np.where(coefficients.exponent > peaks - NEGLIGIBLE, (peaks - peaks[0]) // SPREAD, -1)
        terms = []
        for group in np.unique(groups[groups >= 0]):
            lengths, own = counted[groups == group], coefficients[groups == group]
            terms.append(LengthWeights(np.zeros(lengths[-1] + 1), int(own.exponent[0])))
            terms[-1].weights[lengths] = ldexp(own.mantissa, own.exponent - own.exponent[0])
        return terms


_few_terms = lru_cache(maxsize=32)(Spectrum._terms)
