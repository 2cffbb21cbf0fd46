"""A support vector machine from products K @ v, in as few of them as it can.

Each step minimises the problem with K replaced by an estimate that is cheap to work with,

    K ≈ F Fᵀ + damping · D,    where D is the diagonal of K,

and then spends one product on the step d that it found. That product tests the step, and also improves the estimate:

- F gains a column, after which F Fᵀ d = K d (a symmetric rank-one update). So F learns the few large eigenvalues that
  grow with the corpus, which would otherwise force tiny steps. When F is full it keeps the directions that matter most
  to the free items.
- `damping` becomes the curvature along d that F had missed, as in Barzilai and Borwein's method.
- The next step is not damped along d, where the estimate is now exact. That acts as in conjugate gradients.

The problems of several outputs have the same K, so a few of them share one F, and each learns from the others' steps.

A step that would raise the objective is not taken, but the estimate learns from it all the same.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapkernel.models.solvers.dual import Dual

# The columns of F. On DNA, 16 take a tenth more products than 32. A solve that drags on has many large eigenvalues, so
# after PATIENCE products F keeps every new column, up to MOST_RANK.
LEAST_RANK, RANK, MOST_RANK = 4, 32, 512
PATIENCE = 150
SHARING, RANK_PER_SHARER = 8, 4  # at most this many outputs share an F, and each after the first adds this many columns
VECTORS = 12  # float64 numbers for each item and output, besides F
FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1.0, 1e-12, 1e20
# A new column is divided by the root of a curvature, which can be nearly 0 if K is indefinite. This share of the
# damping is added to that curvature, and it doubles each time that F turns out to overstate K.
LEAST_RIDGE, MOST_RIDGE = 1e-3, 1.0
SUM, UNDAMPED, FACTOR = 0, 1, slice(2, None)  # the places of the multipliers of `BoxStep`
SLACK = 1e-3  # the share of the damping that stays along the last step, so that the problem is strictly convex
MOST_NEWTON_PASSES = 40
ACCURACY, SUM_ACCURACY = 1e-3, 1e-7  # relative to the step


def outputs_that_fit(count: int, room: int) -> int:
    """How many problems of `count` items can be solved together in `room` bytes, with an F of a useful rank."""
    per_output = 8 * VECTORS + 4 * (RANK / SHARING + RANK_PER_SHARER)
    return max(int((room / count - 2 * 4 * RANK) / per_output), 1)


def quasi_newton_steps(
    duals: list[Dual], product: Callable[[np.ndarray], np.ndarray], diagonal: np.ndarray, room: int, tol: float
) -> Iterator[None]:
    """Move the problems on together, by one product each time that it is asked, until each gap is at most `tol`.

    `diagonal` is that of K, and the steps may use `room` bytes. The caller may move the problems between two steps.
    """
    searches = _searches(duals, diagonal, room)
    for done in itertools.count():
        if not (searches := [search for search in searches if search.dual.gap > tol and not search.stuck]):
            return
        steps = [search.propose() for search in searches]
        images = product(np.stack(steps, axis=1))
        for estimate in dict.fromkeys(search.estimate for search in searches):
            estimate.make_room([search.dual for search in searches if search.estimate is estimate], done > PATIENCE)
        for search, step, image in zip(searches, steps, images.T, strict=True):
            search.learn(step, np.ascontiguousarray(image))
        yield


def _searches(duals: list[Dual], diagonal: np.ndarray, room: int) -> list[Search]:
    """A search for each problem, in groups that share an estimate."""
    metric = np.where(diagonal > 0, diagonal, diagonal.max() if diagonal.max() > 0 else 1).astype(np.float64)
    groups = math.ceil(len(duals) / SHARING)
    sharers = math.ceil(len(duals) / groups)
    rank = RANK + RANK_PER_SHARER * (sharers - 1)
    # Each group has its F, and the search whose turn it is has two copies of some of one F's rows.
    row_bytes = (room / len(metric) - 8 * VECTORS * len(duals)) / (groups + 2)
    cramped = row_bytes < 8 * rank and metric.min() > 1e-3 and metric.max() < 1e3
    dtype = np.dtype(np.float32) if cramped else diagonal.dtype
    limit = max(min(int(row_bytes / dtype.itemsize), MOST_RANK, len(metric)), LEAST_RANK * sharers)
    estimates = [Estimate(metric, dtype, min(rank, limit), limit) for _ in range(groups)]
    return [Search(dual, estimates[place % groups]) for place, dual in enumerate(duals)]


class Estimate:
    """F, of which the first `columns` are in use, and D, which is the `metric` that steps are measured in."""

    def __init__(self, metric: np.ndarray, dtype: np.dtype, rank: int, rank_limit: int) -> None:
        self.metric, self.rank_limit = metric, rank_limit
        self.shares = 1 / metric / (1 / metric).sum()  # the weights of a mean over the items
        self.factor, self.columns, self.ridge = np.zeros((len(metric), rank), dtype), 0, LEAST_RIDGE

    def make_room(self, duals: list[Dual], grow: bool) -> None:
        """Free a column for each of these problems. What stays is what matters most to their free items."""
        factor, rank = self.factor, self.factor.shape[1]
        if self.columns + len(duals) <= rank:
            return
        if grow and rank + len(duals) <= self.rank_limit:
            self.factor = np.pad(factor, ((0, 0), (0, min(RANK, self.rank_limit - rank))))
            return
        times_free = np.bincount(np.concatenate([dual.free() for dual in duals]), minlength=len(factor))
        rows = factor.take(free := np.flatnonzero(times_free), axis=0)
        rows *= np.sqrt(times_free[free, None] / self.metric[free, None]).astype(factor.dtype)
        self.columns, rotation = rank * 3 // 4, np.linalg.eigh(rows.T @ rows)[1][:, ::-1].copy()
        rotation[:, self.columns :] = 0
        self.factor = factor @ rotation

    def learn(self, step: np.ndarray, image: np.ndarray, damped_curvature: float) -> float:
        """Make F Fᵀ step equal to `image`, which is K @ step. Returns the curvature along the step that F missed."""
        missed = image - self.factor @ (step.astype(self.factor.dtype) @ self.factor)
        curvature, missed_curvature = image @ step, missed @ step
        if missed_curvature > 0:
            self.factor[:, self.columns] = missed / np.sqrt(missed_curvature + self.ridge * damped_curvature)
            self.columns += 1
        elif curvature > missed_curvature:  # F overstates K, which only an indefinite K or rounding can cause
            self.factor *= np.sqrt(max(curvature / (curvature - missed_curvature), 0.25))
            self.ridge = min(2 * self.ridge, MOST_RIDGE)
        return missed_curvature


class Search:
    """One problem, and the step that it last proposed: new weights, `proposal`, for some `items`.

    `gain` is what the step takes off the objective before its curvature is counted.
    """

    def __init__(self, dual: Dual, estimate: Estimate) -> None:
        self.dual, self.estimate, self.metric = dual, estimate, estimate.metric
        self.undamped = np.zeros(len(self.metric))  # D d for the last step d, scaled so that dᵀ D d = 1
        self.damping, self.refusals = FIRST_DAMPING, 0
        self.stuck = False

    def propose(self) -> np.ndarray:
        """The step of all the weights that the estimate finds best."""
        dual, items = self.dual, self.dual.candidates()
        weights, low, high = dual.weights[items], dual.low[items], dual.high[items]
        descent = dual.residuals[items] - dual.bias()
        if dual.epsilon:  # Within one step no weight changes its sign, which makes |w| linear.
            side = np.where(weights == 0, np.copysign(1, descent), np.sign(weights))
            low, high = np.where(side > 0, 0, low), np.where(side > 0, high, 0)
            descent -= dual.epsilon * side
        factor, proposal = self.estimate.factor.take(items, axis=0), None
        box = BoxStep(weights, low, high, self.metric[items], factor, self.undamped[items])
        while (
            self.damping < MOST_DAMPING and (proposal := box.solve(descent, self.damping, dual.weights.sum())) is None
        ):
            self.damping *= 4
        self.items, self.proposal = items, weights if proposal is None else proposal
        step = np.zeros(len(self.metric))
        step[items] = self.proposal - weights
        self.gain = descent @ step[items]
        return step

    def learn(self, step: np.ndarray, image: np.ndarray) -> None:
        """Take the proposed step if it lowers the objective, and improve the estimate. `image` is K @ step."""
        dual, weighted = self.dual, self.metric * step
        centred = image - self.estimate.shares @ image  # the weights' sum is fixed, so a constant changes only the bias
        length, curvature = weighted @ step, centred @ step
        if not (length > 0 and np.isfinite(length + curvature)):  # the step is lost in rounding, or none was found
            self.stuck = True
            return
        if taken := curvature / 2 < self.gain:
            weights = dual.weights.copy()
            weights[self.items] = self.proposal
            dual.move_to(weights, dual.residuals - image)
        missed_curvature = self.estimate.learn(step, centred, self.damping * length)
        damped_length = length - (self.undamped @ step) ** 2 / (1 + SLACK)
        wanted = missed_curvature / damped_length if taken else np.inf
        self.damping = max(min(wanted, 2 * self.damping), self.damping / 2, LEAST_DAMPING)
        # Plain damped steps are sure to succeed in the end, so they follow repeated refusals.
        self.refusals = 0 if taken else self.refusals + 1
        self.undamped = weighted * ((self.refusals < 2) / np.sqrt(length))


class Trial(NamedTuple):
    multipliers: np.ndarray
    unclipped: np.ndarray
    weights: np.ndarray
    errors: np.ndarray  # of the equation that each multiplier must satisfy
    size: float  # of the step, in the metric D


@dataclass
class BoxStep:
    """One step: a quadratic of low rank plus a diagonal, minimised within bounds.

        minimise    −descentᵀ d + ½ |Fᵀ d|² + ½ damping · (dᵀ D d − (undampedᵀ d)² / (1 + SLACK))
        subject to  low ≤ weights + d ≤ high  and  Σ d_i = −excess

    Given one multiplier for the sum, one for `undamped` and one for each column of F, every item's best weight is a
    clipped linear function of them. Newton's method finds the multipliers, usually in three passes over the items.
    """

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
        for _ in range(MOST_NEWTON_PASSES):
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
        for _ in range(MOST_NEWTON_PASSES):
            weights = np.minimum(np.maximum(now.unclipped - length * shift, self.low), self.high)
            slope = first + pull @ (weights - now.weights) - length * bend
            if abs(slope) <= first / 10:
                return length
            short, long = (length, long) if slope > 0 else (short, length)
            length = 8 * short if long == np.inf else np.sqrt(short * long) if short else long / 8
        return short
