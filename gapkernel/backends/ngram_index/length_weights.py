"""The weight that an n-gram of each length has."""

from typing import NamedTuple

import numpy as np

from gapkernel.jit import jit


class LengthWeights(NamedTuple):
    """An n-gram weighs weights[n] · 2^exponent, and weights[0] is 0. A kernel is one such term, or a sum of them."""

    weights: np.ndarray
    exponent: int

    @property
    def shortest(self) -> int:
        """The least length that has a weight."""
        return int((self.weights != 0).argmax())

    def cumulative(self) -> np.ndarray:
        """Running sums of the weights beside their rounding errors, so that a difference of two keeps its digits."""
        sums = np.empty((len(self.weights), 2))
        _accumulate(self.weights, sums)
        return sums


@jit(_nrt=False)
def _accumulate(weights: np.ndarray, sums: np.ndarray) -> None:
    total = error = 0.0
    for n in range(len(weights)):
        before, total = total, total + weights[n]
        added = total - before
        error += (before - (total - added)) + (weights[n] - added)
        sums[n, 0], sums[n, 1] = total, error
