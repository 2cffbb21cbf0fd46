"""Dual coordinate descent on sparse rows of features (Hsieh et al. 2008), with a bias that is not regularised.

The solver keeps Φᵀ w, so finding one item's best weight costs one pass over its row. The constraint Σ w = 0 would tie
the items together. It is replaced by a penalty on the sum and a multiplier, the bias, which is corrected after each
pass (the method of multipliers). Items that are firmly at a bound are set aside until the others have converged.

Coordinate descent is slow where a few items are nearly linearly dependent: the features of "Kingswood" plus those of
"Lower Earley" are almost those of "Lower Kingswood" plus "Earley". Weight then moves between these items a little in
each pass. So the items whose weights have moved most get extra passes of their own.
"""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gapkernel.backends.simd.emitter import prefetch, stopped
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import DONE, STOP
from gapkernel.jit import jit
from gapkernel.models.solvers.dual import Arrays, Dual
from gapkernel.models.solvers.problem import share_solved

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Text needs the work of 5 to 30 passes over all items. Rows that are nearly parallel can need thousands, and then the
# quasi-Newton solver is quicker, so it takes over.
MOST_PASSES = 100
PENALTY = 0.1  # on the squared sum of the weights, in units of a typical K(x, x)
SHRINKING = 0.1  # the margin by which an item is set aside, as a share of the last pass's gap
RECALL = 30  # the items that were set aside return whenever the gap has fallen by this factor
AHEAD, PREFETCHED_ENTRIES = 4, 64  # how many items ahead a row is fetched, and how much of it
# From pass FOCUS_FROM on, after every FOCUS_EVERY passes, the 1 / FOCUS_SHARE of the items that moved most get up to
# FOCUS_PASSES extra passes.
FOCUS_FROM, FOCUS_EVERY, FOCUS_SHARE, FOCUS_PASSES = 10, 4, 30, 120
ENTRY_SECONDS = 2e-8  # a rough time of a whole solve for each stored feature; it decides whether threads are started


def descend(
    rows: csr_array, diagonal: np.ndarray, duals: list[Dual], tol: float, threads: int, progress: Progress
) -> list[np.ndarray]:
    """Weights that nearly solve each problem, from weights of 0. The problems run on separate threads."""
    diagonal = diagonal.astype(np.float64)
    penalty = PENALTY * float(np.median(diagonal[diagonal > 0])) if diagonal.any() else PENALTY
    solve, seconds = partial(_solve, rows, diagonal, penalty, tol), ENTRY_SECONDS * rows.nnz * len(duals)
    return run_each(solve, duals, threads=threads, seconds=seconds, progress=progress)


def _solve(
    rows: csr_array, diagonal: np.ndarray, penalty: float, tol: float, dual: Dual, control: np.ndarray
) -> np.ndarray:
    # Compiled code tests a signed index for being negative, so the features' numbers are read as unsigned.
    matrix, problem = (rows.indptr, rows.indices.view(f"u{rows.indices.itemsize}"), rows.data), dual.arrays()
    weights, folded, rng = problem.weights, np.zeros(rows.shape[1]), np.random.default_rng(0)
    everyone, earlier = np.flatnonzero(dual.low < dual.high), weights.copy()
    bias, total, visits_left = 0.0, 0.0, MOST_PASSES * len(everyone)

    def visit(items: np.ndarray, margin: float) -> tuple[np.ndarray, float]:
        nonlocal total, visits_left
        order, visits_left = rng.permutation(items), visits_left - max(len(items), len(everyone) // 1000, 1)
        kept, total, gap = _visit(order, matrix, diagonal, problem, folded, penalty, bias, total, margin, control)
        return order[:kept], gap

    active, gap, recall_gap = everyone, np.inf, np.inf
    for passes in itertools.count(1):
        kept, gap = visit(active, SHRINKING * max(gap, 10 * tol))
        bias += penalty * total
        if (active is everyone and gap <= tol) or visits_left <= 0 or control[STOP]:
            break
        if passes % FOCUS_EVERY == 0 and passes >= FOCUS_FROM and gap > tol:
            drift = np.abs(weights[kept] - earlier[kept])
            focus = kept[np.argsort(-drift, kind="stable")[: math.ceil(len(kept) / FOCUS_SHARE)]]
            earlier = weights.copy()
            for _ in range(FOCUS_PASSES):
                if visit(focus, np.inf)[1] < gap / 10:
                    break
        recall_gap = max(gap / RECALL, tol) if active is everyone else recall_gap
        active = everyone if gap <= recall_gap else kept
        control[DONE] = max(share_solved([gap], dual.gap, tol), control[DONE])
    return dual.balanced(weights)


@jit(fastmath={"reassoc", "contract"})
def _visit(
    order: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    diagonal: np.ndarray,
    dual: Arrays,
    folded: np.ndarray,
    penalty: float,
    bias: float,
    total: float,
    margin: float,
    control: np.ndarray,
) -> tuple[int, float, float]:
    """Give each item of `order` its best weight in turn. `folded` is Φᵀ weights, and `total` the weights' sum.

    An item at a bound is set aside if leaving the bound would raise the objective by over `margin` for each unit. The
    others move to the front of `order`. Returns their number, the new total, and the gap that the pass met.
    """
    (starts, features, values), (low, high, epsilon, weights, targets) = rows, dual
    kept, most_rise, most_fall = 0, 0.0, 0.0
    for k, i in enumerate(order):
        if stopped(control):
            break
        if k + 2 * AHEAD < len(order):  # the order is random, so the processor cannot guess what comes next
            soon, later = order[k + AHEAD], order[k + 2 * AHEAD]
            prefetch(starts, later)
            for numbers in (diagonal, targets, low, high, weights):
                prefetch(numbers, soon)
            for entry in range(starts[soon], min(starts[soon + 1], starts[soon] + PREFETCHED_ENTRIES), 8):
                prefetch(values, entry)
                prefetch(features, entry)
        first, last, score = np.uint64(starts[i]), np.uint64(starts[i + 1]), 0.0
        for entry in range(first, last):
            score += values[entry] * folded[features[entry]]
        weight, residual = weights[i], targets[i] - score - bias - penalty * total
        rise, fall = -np.inf, -np.inf  # what the objective gains for each unit by which the weight rises, or falls
        if weight < high[i]:
            rise = residual - epsilon if weight >= 0 else residual + epsilon
        if weight > low[i]:
            fall = epsilon - residual if weight > 0 else -epsilon - residual
        if max(rise, fall) < -margin:
            continue
        order[kept] = i
        kept += 1
        most_rise, most_fall = max(most_rise, rise), max(most_fall, fall)
        if rise > 0:  # a weight stops at 0, where the slope of |w| changes
            weights[i] = min(weight + rise / (diagonal[i] + penalty), high[i] if weight >= 0 else 0.0)
        elif fall > 0:
            weights[i] = max(weight - fall / (diagonal[i] + penalty), low[i] if weight <= 0 else 0.0)
        change = weights[i] - weight
        if change != 0:
            total += change
            for entry in range(first, last):
                folded[features[entry]] += change * values[entry]
    return kept, total, most_rise + most_fall + penalty * abs(total)
