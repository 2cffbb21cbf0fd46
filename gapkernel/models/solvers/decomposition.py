"""A support vector machine for a matrix that is too large to store and has no features, one block of items at a time.

Each round takes the items that violate the optimality conditions most, solves their problem on their own stored block,
and then computes only the columns of K whose weights changed. In all, that costs a few times the columns of the support
vectors, where a solver that needs whole products would compute the matrix dozens of times.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.models.solvers.dual import Dual
from gapkernel.models.solvers.quasi_newton import solve_block

LARGEST_BLOCK, SMALLEST_BLOCK = 8192, 16  # items
MOST_SWEEPS = 200  # the solver gives up once its blocks have held each item about this many times


def decompose(K: LazyMatrix, duals: list[Dual], tol: float, report: Callable[[], None]) -> None:
    """Move each problem on until its gap is at most `tol`. They share every block and every column."""
    count, room = K.shape[0], K.spare_bytes // 2
    settings = {"progress": False, "max_memory": K.options.max_memory and K.options.max_memory - K.spare_bytes}
    size = int(np.clip(math.isqrt(room // np.dtype(K.options.dtype).itemsize), SMALLEST_BLOCK, LARGEST_BLOCK))
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(duals[0].low < duals[0].high))
    for _ in range(MOST_SWEEPS * math.ceil(count / size)):
        if not (duals := [dual for dual in duals if dual.gap > tol]):
            return
        items = _worst_items(duals, shuffled, size)
        block = K.take(items, items, **settings).toarray()
        solved = solve_block(block, [dual.take(items) for dual in duals], tol / 2, room)
        del block
        changes = solved - np.stack([dual.weights[items] for dual in duals], axis=1)
        if not (changed := changes.any(axis=1)).any():
            return
        images = K.take(None, items[changed], **settings).product(changes[changed])
        for dual, own, image in zip(duals, solved.T, images.T, strict=True):
            dual.weights[items] = own
            dual.move_to(dual.weights, dual.residuals - image)
        report()


def _worst_items(duals: list[Dual], shuffled: np.ndarray, size: int) -> np.ndarray:
    """The items that most want to rise and those that most want to fall, equally many of each for every problem.

    Ties go by the order of `shuffled`, so that a sorted corpus does not fill a block with items of one kind.
    """
    places = np.full(len(shuffled), len(shuffled))
    for dual in sorted(duals, key=lambda dual: -dual.gap)[: size // 2]:
        for urge in (-dual.least_bias[shuffled], dual.most_bias[shuffled]):
            worst = np.argsort(urge, kind="stable")[:size]
            places[worst] = np.minimum(places[worst], np.arange(len(worst)))
    return np.sort(shuffled[np.argsort(places, kind="stable")[:size]])
