"""Sequential minimal optimisation on a matrix in memory, with LIBSVM's choice of pairs (Fan, Chen and Lin 2005).

Each step moves weight from one item to another, by the best amount for those two. Steps are cheap and need no common
scale, so this suits small problems, and badly scaled ones on which steps of all the weights at once make no headway.
"""

from __future__ import annotations

import numpy as np

from gapkernel.backends.simd.emitter import stopped
from gapkernel.core.tile import STOP
from gapkernel.jit import jit
from gapkernel.models.solvers.dual import Arrays, Dual

ROUND = 1000  # steps, after which items may be set aside
VISIT_SECONDS, STEP_SECONDS = 2.5e-9, 3e-8  # the rough time of a step: for each item that may move, and besides
STEPS_PER_ITEM = 1.5  # about what a well scaled problem needs


def usual_seconds(count: int) -> float:
    """An estimate of the time for a well scaled problem of `count` items."""
    return STEPS_PER_ITEM * count * (STEP_SECONDS + count * VISIT_SECONDS)


def optimise_pairs(block: np.ndarray, dual: Dual, tol: float, seconds: float, control: np.ndarray) -> float:
    """Move on a problem whose whole matrix is `block`, until its gap is at most `tol` or the `seconds` are spent.

    Returns the seconds that are left. They are estimated from the steps, so that no clock decides the result.
    """
    items = dual.candidates()
    while dual.gap > tol and seconds > 0 and not control[STOP]:
        # An item that has had no reason to move is set aside until the others are solved, as in LIBSVM's shrinking.
        part = dual.take(items)
        items = items[part.candidates()] if part.gap > tol else dual.candidates()
        steps = _round(block, items, moved := dual.arrays(), tol, control)
        seconds -= steps * (STEP_SECONDS + len(items) * VISIT_SECONDS)
        if np.array_equal(moved.weights, dual.weights):  # the steps are lost in the rounding of the weights
            return 0
        dual.move_to(moved.weights, moved.residuals)
    return seconds


@jit(fastmath={"contract"})
def _round(block: np.ndarray, items: np.ndarray, dual: Arrays, tol: float, control: np.ndarray) -> int:
    """Take up to ROUND steps among `items`, update all the weights and residuals, and return the number of steps.

    As in `Dual`, an item's least bias is its residual plus `to_least`, and its most bias its residual plus `to_most`.
    Weight moves to the item whose least bias is highest, from the one that then lowers the objective most.
    """
    low, high, epsilon, weights, residuals = dual
    count, steps = len(items), 0
    # These arrays go by the place in `items`. `own` has their residuals, and `row` their entries with the rising item.
    earlier, own, diagonal = np.empty(count), np.empty(count), np.empty(count)
    row, to_least, to_most = np.empty(count), np.empty(count), np.empty(count)
    rising, floor = 0, -np.inf
    for k, item in enumerate(items):
        earlier[k], own[k], diagonal[k] = weights[item], residuals[item], block[item, item]
        to_least[k], to_most[k] = _shifts(weights[item], low[item], high[item], epsilon)
        if own[k] + to_least[k] > floor:
            rising, floor = k, own[k] + to_least[k]
    while steps < ROUND and not stopped(control):
        i, falling, ceiling, best_gain = items[rising], -1, np.inf, -1.0
        for k in range(count):
            row[k] = block[i, np.uint64(items[k])]
            most_bias = own[k] + to_most[k]
            slope, ceiling = max(floor - most_bias, 0.0), min(ceiling, most_bias)
            curvature = max(diagonal[rising] + diagonal[k] - 2 * row[k], 1e-15 * diagonal[rising] + 1e-200)
            if slope * slope > best_gain * curvature and slope > 0:
                falling, best_gain = k, slope * slope / curvature
        if falling < 0 or floor - ceiling <= tol:
            break
        j, steps = items[falling], steps + 1
        # A weight stops at 0, where the slope of |w| changes.
        top, bottom = high[i] if weights[i] >= 0 else 0.0, low[j] if weights[j] <= 0 else 0.0
        step = min(top - weights[i], weights[j] - bottom)
        curvature = diagonal[rising] + diagonal[falling] - 2 * row[falling]
        if curvature > 0:
            step = min(step, (floor - (own[falling] + to_most[falling])) / curvature)
        weights[i] = top if step == top - weights[i] else min(weights[i] + step, top)
        weights[j] = bottom if step == weights[j] - bottom else max(weights[j] - step, bottom)
        to_least[rising], to_most[rising] = _shifts(weights[i], low[i], high[i], epsilon)
        to_least[falling], to_most[falling] = _shifts(weights[j], low[j], high[j], epsilon)
        floor = -np.inf
        for k in range(count):
            own[k] -= step * (row[k] - block[j, np.uint64(items[k])])
            if own[k] + to_least[k] > floor:
                rising, floor = k, own[k] + to_least[k]
    for k, item in enumerate(items):
        change = weights[item] - earlier[k]
        if change != 0:
            for other in range(len(residuals)):
                residuals[other] -= change * block[item, other]
    return steps


@jit
def _shifts(weight: float, low: float, high: float, epsilon: float) -> tuple[float, float]:
    """What one item's residual needs added to become its least bias, and its most bias."""
    to_least = -np.inf if weight >= high else -epsilon if weight >= 0 else epsilon
    to_most = np.inf if weight <= low else -epsilon if weight > 0 else epsilon
    return to_least, to_most
