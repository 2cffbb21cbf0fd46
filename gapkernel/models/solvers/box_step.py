"""The step of the quasi-Newton solver: a quadratic of low rank plus a diagonal, minimised within bounds.

    minimise    −descentᵀ d + ½ |Fᵀ d|² + ½ damping · (dᵀ D d − (undampedᵀ d)² / (1 + SLACK))
    subject to  low ≤ weights + d ≤ high  and  Σ d_i = −excess

Given one multiplier for the sum, one for `undamped` and one for each column of F, every item's best weight is a clipped
linear function of them. Newton's method finds those few multipliers, usually in three passes over the items.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

SUM, UNDAMPED, FACTOR = 0, 1, slice(2, None)  # the places of the multipliers
SLACK = 1e-3  # the share of the damping that stays along the last step, so that the problem is strictly convex
MOST_PASSES = 40
ACCURACY, SUM_ACCURACY = 1e-3, 1e-7  # relative to the step


class Trial(NamedTuple):
    multipliers: np.ndarray
    unclipped: np.ndarray
    weights: np.ndarray
    errors: np.ndarray  # of the equation that each multiplier must satisfy
    size: float  # of the step, in the metric D


@dataclass
class BoxStep:
    weights: np.ndarray
    low: np.ndarray
    high: np.ndarray
    metric: np.ndarray  # the diagonal of D
    factor: np.ndarray  # F
    undamped: np.ndarray

    def solve(self, descent: np.ndarray, damping: float, excess: float) -> np.ndarray | None:
        """The new weights, or None if Newton's method needs more damping to find them."""
        rank, self.inverse = self.factor.shape[1], 1 / self.metric
        self.excess, self.stiffness = excess, np.array([0, -1 - SLACK, *[damping] * rank])
        units = np.array([self.inverse.sum(), 1, *[damping] * rank]) ** -0.5  # that make the errors lengths of steps
        rounding = 1e-15 * (np.sqrt(self.weights**2 @ self.metric) + abs(excess) * units[SUM])
        now = self._trial(np.zeros(2 + rank), self.weights + descent * self.inverse / damping)
        hessian, was_free = np.diag(self.stiffness), np.zeros(len(self.weights), bool)
        # The dual function is convex in the multiplier of `undamped` and concave in the others, so no line search suits
        # them all. Any value of that one gives a sound step, so it is held fixed once a whole Newton step has failed.
        unknown = np.ones(2 + rank, bool)
        for _ in range(MOST_PASSES):
            errors = np.abs(now.errors * units)
            if errors[SUM] <= SUM_ACCURACY * now.size + rounding:
                floor = rounding * (1 + np.sqrt(hessian.diagonal()[FACTOR].max() / damping))
                if errors[unknown].max() <= ACCURACY * now.size + floor:
                    return now.weights
            free = (now.unclipped > self.low) & (now.unclipped < self.high)
            # Only the free items, which are at no bound, respond to the multipliers. Few of them change in a pass.
            hessian += self._gram(free & ~was_free) - self._gram(was_free & ~free)
            was_free, move = free, np.zeros(2 + rank)
            system = hessian[np.ix_(unknown, unknown)]
            system[SUM, SUM] += 1e-10 * system[SUM, SUM] if free.any() else self.inverse.max()
            try:
                move[unknown] = np.linalg.solve(system, now.errors[unknown])
            except np.linalg.LinAlgError:  # beside a huge F, rounding has lost the damping
                return None
            # `pull` is the force that the move puts on each weight, which then falls by pull / (its entry of D).
            pull = self.factor @ move[FACTOR].astype(self.factor.dtype) + (move[SUM] + move[UNDAMPED] * self.undamped)
            length = 1.0 if unknown[UNDAMPED] else self._line_search(now, move, pull)
            trial = self._trial(now.multipliers + length * move, now.unclipped - length * self.inverse * pull)
            if unknown[UNDAMPED] and not np.linalg.norm(trial.errors * units) < 0.9 * np.linalg.norm(errors):
                unknown[UNDAMPED] = False
            else:
                now = trial
        return None

    def _trial(self, multipliers: np.ndarray, unclipped: np.ndarray) -> Trial:
        weights = np.minimum(np.maximum(unclipped, self.low), self.high)
        step = weights - self.weights
        sums = [step.sum() + self.excess, self.undamped @ step], step.astype(self.factor.dtype) @ self.factor
        errors = np.concatenate(sums) - self.stiffness * multipliers
        return Trial(multipliers, unclipped, weights, errors, np.sqrt(step * self.metric @ step))

    def _gram(self, chosen: np.ndarray) -> np.ndarray:
        """What these items add to the Hessian while they are free."""
        items = np.flatnonzero(chosen)
        roots, right = np.sqrt(self.inverse[items]), self.factor.take(items, axis=0)
        left = np.stack([roots, roots * self.undamped[items]])
        if (roots != 1).any():
            right *= roots[:, None].astype(right.dtype)
        gram, between = np.empty((len(self.stiffness),) * 2), left.astype(right.dtype) @ right
        gram[:2, :2], gram[FACTOR, FACTOR] = left @ left.T, right.T @ right
        gram[:2, FACTOR], gram[FACTOR, :2] = between, between.T
        return gram

    def _line_search(self, now: Trial, move: np.ndarray, pull: np.ndarray) -> float:
        """How far to go along `move`: to about where the slope of the concave dual function changes its sign."""
        first, bend, shift = move @ now.errors, move @ (self.stiffness * move), self.inverse * pull
        short, long, length = 0.0, np.inf, 1.0
        for _ in range(MOST_PASSES):
            weights = np.minimum(np.maximum(now.unclipped - length * shift, self.low), self.high)
            slope = first + pull @ (weights - now.weights) - length * bend
            if abs(slope) <= first / 10:
                return length
            short, long = (length, long) if slope > 0 else (short, length)
            length = 8 * short if long == np.inf else np.sqrt(short * long) if short else long / 8
        return short
