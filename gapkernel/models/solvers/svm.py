"""Support vector machines for classes and for numbers, and the choice among three methods that solve them.

    coordinate descent    a start, where the features are sparse rows
    quasi-Newton steps    from products alone, so at any size and on any route
    SMO                   on entries in memory: all of a small matrix, or a block of a large one

Neither of the last two suits every problem. SMO crawls where K has a low rank and C is large, and quasi-Newton steps
where the items differ greatly in size. So they take turns of equal and doubling length, each going on from the other's
weights. Most problems end within the first turn. All end by LIBSVM's rule, or after the last turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.cached import cached_property
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.feature_map import Route
from gapkernel.core.threads import Progress, run_each
from gapkernel.kernels.value import check_number
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.models.solvers.coordinate_descent import descend
from gapkernel.models.solvers.dual import Dual
from gapkernel.models.solvers.problem import (
    Convergence,
    NotConvergedWarning,
    Solution,
    checked_sample_weight,
    checked_targets,
    needs_float64,
    shaped_like,
    warn_unless_converged,
)
from gapkernel.models.solvers.quasi_newton import QuasiNewton, outputs_that_fit
from gapkernel.models.solvers.smo import optimise_pairs, usual_seconds

if TYPE_CHECKING:
    from gapkernel.matrix.operator import KernelMatrix

ADVICE = "lower C, raise tol, or normalise the kernel"
ROUNDING = 1e-13  # of the largest target: no smaller gap is pursued
START_SHARE = 0.8  # of tol, for coordinate descent, which measures the gap while the weights still move
MOST_TURNS, MOST_PRODUCTS = 10, 5000  # a DNA corpus needs 20 to 200 products
BLOCK_BYTES = 2**29  # the most for the entries that SMO works on
# SMO has the first turn on this many items of a stored matrix, or on any route if it should take only this long.
FEW_ITEMS, BRIEF_SECONDS = 2000, 0.02
LONE_PRODUCTS = 300  # the shortest turn of quasi-Newton steps where SMO can take only some of the items
STEP_SECONDS, STEP_ITEM_SECONDS = 5e-4, 5e-7  # the rough time to find a quasi-Newton step, and more for each item


def solve_svc(
    K: KernelMatrix,
    signs: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    C: float = 1.0,
    tol: float = 1e-3,
    warning: type[Warning] = NotConvergedWarning,
) -> Solution:
    """Train LIBSVM's C-SVC, to LIBSVM's stopping rule.

    Args:
        K: the training items' matrix, from `kernel.matrix(X)`. It can serve any number of calls.
        signs: +1 or −1 for each item, or a column of them for each output.
        sample_weight: a factor on C for each item, or a column of them for each output. An item with 0 is left out.
        C: the cost of a unit of hinge loss.
        tol: the largest violation of the optimality conditions that is accepted.
        warning: the category of the warning that `tol` was not reached.

    Returns:
        The weights, in the shape of `signs`, and the bias. The scores are `K @ weights + bias`.

    >>> import gapkernel as gk
    >>> weights, bias = solve_svc(gk.Substring(1).matrix(["aa", "bb"]), [1, -1], C=10)
    >>> weights.round(2)
    array([ 1., -1.])
    """
    C, tol, table = check_number("C", C), check_number("tol", tol), checked_targets(signs, K.shape)
    if (np.abs(table) != 1).any():
        raise ValueError("signs must be +1 or -1; one_against_rest(labels) makes them from labels")
    importance = np.broadcast_to(checked_sample_weight(sample_weight, *table.shape).T, table.T.shape)

    def problem(output: int) -> Dual:
        cost, y = C * importance[output], table[:, output].astype(np.float64)
        return Dual(cost * (y < 0) * -1, cost * (y > 0), 0.0, np.zeros(len(y)), y)

    weights, bias, gaps = _solve(K.lazy, problem, np.ptp(table, axis=0).astype(np.float64), tol)
    warn_unless_converged(gaps, tol, ADVICE, warning)
    return shaped_like(signs, weights, bias)


def solve_svr(
    K: KernelMatrix,
    targets: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    C: float = 1.0,
    epsilon: float = 0.1,
    tol: float = 1e-3,
    warning: type[Warning] = NotConvergedWarning,
) -> Solution:
    """Train LIBSVM's ε-SVR, to LIBSVM's stopping rule.

    Args:
        targets: a number for each item, or a column of them for each output.
        epsilon: the size of error that costs nothing.
        K, sample_weight, C, tol, warning: as for `solve_svc`.

    Returns:
        The weights, in the shape of `targets`, and the bias.

    >>> import gapkernel as gk
    >>> weights, bias = solve_svr(gk.Substring(1).matrix(["aa", "bb"]), [1, 3], C=10)
    >>> weights.round(2), round(bias, 2)
    (array([-0.9,  0.9]), 2.0)
    """
    C, tol, epsilon = check_number("C", C), check_number("tol", tol), check_number("epsilon", epsilon, zero=True)
    table = checked_targets(targets, K.shape)
    importance = np.broadcast_to(checked_sample_weight(sample_weight, *table.shape).T, table.T.shape)
    # The problem is solved for targets of about size 1 around 0. The unit is a power of two, so it rounds nothing.
    middle = table.max(axis=0) / 2 + table.min(axis=0) / 2
    unit = math.ldexp(0.5, math.frexp(max(np.abs(table - middle).max(), tol))[1])
    table = (table - middle) / unit

    def problem(output: int) -> Dual:
        cost = min(C / unit, 1e300) * importance[output]
        return Dual(-cost, cost, epsilon / unit, np.zeros(len(cost)), table[:, output].copy())

    weights, bias, gaps = _solve(K.lazy, problem, np.ptp(table, axis=0), tol / unit)
    warn_unless_converged(gaps * unit, tol, ADVICE, warning)
    return shaped_like(targets, weights * unit, bias * unit + middle)


class _TooCoarse(Exception):
    """The weights have grown so large that float32's rounding of K matters more than `tol`."""


def _solve(
    K: LazyMatrix, problem: Callable[[int], Dual], spreads: np.ndarray, tol: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights, bias and gap of each output, whose targets have these `spreads`. As many as fit go together."""
    K.expect(len(spreads))
    weights, bias, gaps = np.zeros((K.shape[0], len(spreads))), np.zeros(len(spreads)), spreads.copy()
    tol, diagonal = max(tol, ROUNDING * spreads.max()), K.diagonal()
    duals: dict[int, Dual] = {}

    def report() -> None:
        for output, dual in duals.items():
            gaps[output] = dual.gap
            if needs_float64(diagonal, dual.weights, tol):
                raise _TooCoarse
        convergence.update(gaps)

    try:
        with closing(Convergence(K.options.progress, gaps, tol)) as convergence, one_blas_thread():
            solver = Solver(K, diagonal, tol, report)
            groups = math.ceil(len(gaps) / outputs_that_fit(K.shape[0], solver.room))
            for outputs in np.array_split(np.arange(len(gaps)), groups):
                duals.clear()
                duals.update((output, problem(output)) for output in outputs)
                solver.solve(list(duals.values()), convergence.bar if groups == 1 else Progress(False))
                report()
                for output, dual in duals.items():
                    weights[:, output], bias[output] = dual.weights, dual.bias()
        return weights, bias, gaps
    except _TooCoarse:
        del solver  # and with it the float32 map
    return _solve(K.widened(), problem, spreads, tol)


class Solver:
    """Solves problems on one matrix. Its choices rest on estimates of time, so no clock or free room changes a bit."""

    def __init__(self, K: LazyMatrix, diagonal: np.ndarray, tol: float, report: Callable[[], None]) -> None:
        self.K, self.tol, self.report = K, tol, report
        self.route, self.diagonal, self.room = K.ready_map(), diagonal, K.spare_bytes
        self.quasi_newton = QuasiNewton(K, self.diagonal, self.room)
        self.block_size = max(math.isqrt(min(self.room // 2, BLOCK_BYTES) // self.diagonal.itemsize), 16)

    def solve(self, duals: list[Dual], bar: Progress) -> None:
        if not (duals := self._unsolved(duals)):  # a class without items, for one, is solved by its bias
            return
        used = np.flatnonzero(np.any([dual.low < dual.high for dual in duals], axis=0))
        whole, stored = len(used) <= self.block_size, self.route.kind is Route.STORED
        smo_seconds = len(duals) * usual_seconds(min(len(used), self.block_size))
        brief = smo_seconds <= BRIEF_SECONDS and self._block_seconds <= BRIEF_SECONDS
        smo_first = whole and (brief or (stored and len(used) <= FEW_ITEMS))
        if not smo_first:
            self._descend(duals, bar)
        products_left = MOST_PRODUCTS
        for turn in range(MOST_TURNS):
            if not (duals := self._unsolved(duals)):
                return
            step_seconds = len(duals) * (STEP_SECONDS + STEP_ITEM_SECONDS * len(used))
            step_seconds += self.route.product_seconds * (1 if stored else len(duals))
            seconds = max(
                3 * smo_seconds + self._block_seconds, BRIEF_SECONDS, LONE_PRODUCTS * step_seconds * (not whole)
            )
            seconds, before = seconds * 2**turn, [dual.weights for dual in duals]
            if turn or not smo_first:
                products = min(math.ceil(seconds / step_seconds), products_left)
                with np.errstate(all="ignore"):  # a search that leaves the range of floats notices that itself
                    products_left -= self.quasi_newton.minimise(duals, self.tol, products, self.report)
            if whole and (unsolved := self._unsolved(duals)):
                self._smo(unsolved, used, seconds / len(unsolved))
            for dual in self._unsolved(duals) if not whole else ():
                self._smo_by_blocks(dual, seconds / len(duals))
            if all(dual.weights is weights for dual, weights in zip(duals, before, strict=True)):
                return

    def _unsolved(self, duals: list[Dual]) -> list[Dual]:
        return [dual for dual in duals if dual.gap > self.tol]

    @cached_property
    def _block_seconds(self) -> float:
        """An estimate of the time to get SMO's largest block, from a sample of its items."""
        count = len(self.diagonal)
        size, sample = min(count, self.block_size), min(count, self.block_size, 1000)
        growth = 1 if self.route.kind is Route.STORED else (size / sample) ** 2
        return growth * self.K.block_seconds(np.arange(sample) * count // sample)

    def _descend(self, duals: list[Dual], bar: Progress) -> None:
        """Start from the weights of coordinate descent, if the route has sparse rows. One product checks them."""
        if (rows := self.route.sparse_rows()) is not None:
            # Each thread has a weight for every feature.
            threads = int(np.clip(self.room // 4 // (8 * sum(rows.shape)), 1, self.K.options.threads))
            starts = descend(rows, self.diagonal, duals, START_SHARE * self.tol, threads, bar)
            for dual, weights, scores in zip(duals, starts, self.route.product(np.stack(starts, 1)).T, strict=True):
                dual.move_to(weights, dual.residuals - scores)
            self.report()

    def _smo(self, duals: list[Dual], items: np.ndarray, seconds: float) -> float:
        """Give each problem `seconds` of SMO among these items, and return the least that one leaves unspent.

        Only these items' residuals are kept up to date.
        """
        (block,), parts = self.K.blocks([(items, items)]), [dual.take(items) for dual in duals]
        left: list[float] = []
        run_each(
            lambda part, control: optimise_pairs(block, part, self.tol, seconds, control), parts, left.append,
            threads=self.K.options.threads, seconds=seconds * len(duals),
        )  # fmt: skip
        for dual, part in zip(duals, parts, strict=True):
            if not np.array_equal(part.weights, dual.weights[items]):
                weights, residuals = dual.weights.copy(), dual.residuals.copy()
                weights[items], residuals[items] = part.weights, part.residuals
                dual.move_to(weights, residuals)
        self.report()
        return min(left)

    def _smo_by_blocks(self, dual: Dual, seconds: float) -> None:
        """SMO on the items that most want to move, again and again. A product carries each change to the others."""
        while seconds > 0 and dual.gap > self.tol:
            weights, residuals, middle = dual.weights, dual.residuals, (dual.floor + dual.ceiling) / 2
            urge = np.maximum(dual.least_bias - middle, middle - dual.most_bias)
            seconds = self._smo([dual], np.sort(np.argsort(-urge, kind="stable")[: self.block_size]), seconds)
            if dual.weights is weights:
                return
            dual.move_to(dual.weights, residuals - self.route.product((dual.weights - weights)[:, None])[:, 0])
            seconds -= self._block_seconds + self.route.product_seconds + STEP_SECONDS
