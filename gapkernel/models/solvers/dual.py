"""The problem that every support vector machine here solves, and LIBSVM's rule for when it is solved.

    minimise    ½ wᵀ K w − targetsᵀ w + epsilon · Σ |w_i|
    subject to  low ≤ w ≤ high  and  Σ w_i = 0

The weights w are the model's own. For a classifier, w_i is LIBSVM's y_i · α_i, epsilon is 0, and one of the two bounds
is 0. The multiplier of the sum is the model's bias, which is therefore not regularised.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Arrays(NamedTuple):
    """A problem, as compiled code takes it."""

    low: np.ndarray
    high: np.ndarray
    epsilon: float
    weights: np.ndarray
    residuals: np.ndarray  # targets − K @ weights


class Dual:
    """The problem of one output, with the weights that have been reached."""

    def __init__(
        self, low: np.ndarray, high: np.ndarray, epsilon: float, weights: np.ndarray, residuals: np.ndarray
    ) -> None:
        self.low, self.high, self.epsilon = low, high, epsilon
        self.move_to(weights, residuals)

    def arrays(self) -> Arrays:
        """With copies of the weights and residuals, which compiled code may change."""
        return Arrays(self.low, self.high, self.epsilon, self.weights.copy(), self.residuals.copy())

    def move_to(self, weights: np.ndarray, residuals: np.ndarray) -> None:
        """Take new weights, and find the biases that each item allows.

        Item i is optimal if least_bias[i] ≤ bias ≤ most_bias[i]. With a bias below that range its weight should
        rise, and with one above it should fall. A free item, which is at no bound, allows a single bias. The gap is
        how far the ranges are from having a bias in common, and LIBSVM stops when it is below `tol`.
        """
        self.weights, self.residuals = weights, residuals
        least = most = residuals
        if self.epsilon:
            least = residuals - np.where(weights >= 0, self.epsilon, -self.epsilon)
            most = residuals - np.where(weights > 0, self.epsilon, -self.epsilon)
        self.least_bias = np.where(weights < self.high, least, -np.inf)
        self.most_bias = np.where(weights > self.low, most, np.inf)
        self.floor, self.ceiling = float(self.least_bias.max()), float(self.most_bias.min())
        self.gap = self.floor - self.ceiling

    def free(self) -> np.ndarray:
        return np.flatnonzero(self.least_bias == self.most_bias)

    def bias(self) -> float:
        """As in LIBSVM: the mean bias of the free items, or else the middle of the range that all items allow."""
        if len(free := self.free()):
            return float(self.least_bias[free].mean())
        return float(np.mean([end for end in (self.floor, self.ceiling) if np.isfinite(end)]))

    def candidates(self) -> np.ndarray:
        """The items that disagree with some other item about the bias. No other weight has a reason to move."""
        return np.flatnonzero((self.least_bias > self.ceiling) | (self.most_bias < self.floor))

    def violations(self) -> np.ndarray:
        """How far each item's range of biases is from the middle of the gap. It is −inf if the weight cannot move."""
        middle = (self.floor + self.ceiling) / 2
        return np.maximum(self.least_bias - middle, middle - self.most_bias)

    def take(self, items: np.ndarray) -> Dual:
        """The problem in which only these items' weights may change."""
        return Dual(self.low[items], self.high[items], self.epsilon, self.weights[items], self.residuals[items])

    def balanced(self, weights: np.ndarray) -> np.ndarray:
        """Weights within the bounds whose sum is nearly 0, changed so that it is 0.

        The side that weighs too much is scaled down. Weights at a bound are spared if the others can bear it.
        """
        excess = weights.sum()
        heavy = np.sign(weights) == np.sign(excess)
        inside = heavy & (weights > self.low) & (weights < self.high)
        scaled = inside if abs(weights[inside].sum()) >= abs(excess) else heavy
        return np.where(scaled, weights * max(1 - excess / weights[scaled].sum(), 0), weights) if excess else weights
