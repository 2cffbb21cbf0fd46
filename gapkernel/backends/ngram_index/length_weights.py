"""The weight that an n-gram of each length has."""

from typing import NamedTuple

import numpy as np


class LengthWeights(NamedTuple):
    """Some of the lengths, with coefficients weights[n] · 2^exponent. Index 0, for no symbol, holds 0."""

    weights: np.ndarray
    exponent: int

    @property
    def shortest(self) -> int:
        """The least length that has a weight."""
        return int((self.weights != 0).argmax())

    def cumulative(self) -> np.ndarray:
        """Running sums of the weights beside their rounding errors, so that a difference of two keeps its digits."""
        sums = self.weights.cumsum()
        before = np.concatenate([[0], sums[:-1]])
        added = sums - before
        return np.stack([sums, ((before - (sums - added)) + (self.weights - added)).cumsum()], axis=1)
