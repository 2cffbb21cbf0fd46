"""Support vector machines for classes and for numbers, and the choice among three methods that solve them.

    coordinate descent    a start, where the features are sparse rows
    quasi-Newton steps    from products alone, so at any size and on any route
    SMO                   on entries in memory: all of a small matrix, or a block of a large one

Neither of the last two suits every problem. SMO crawls where K has a low rank and C is large, and quasi-Newton steps
where the items differ greatly in size. So they take turns of equal and doubling length, each going on from the other's
weights. Most problems end within the first turn. All end by LIBSVM's rule, or after the last turn.

Near copies of an item give K tiny eigenvalues, along which quasi-Newton steps crawl too. Once a few items account for
most of the movement, SMO therefore solves for those between two such steps.
"""

from __future__ import annotations

import math
from itertools import islice

import numpy as np

from gapkernel.cached import cached_property
from gapkernel.core.threads import Progress, run_each
from gapkernel.kernels.value import check_number
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.models.solvers.coordinate_descent import descend
from gapkernel.models.solvers.dual import Dual
from gapkernel.models.solvers.problem import Problem, Solved, needs_float64, share_solved
from gapkernel.models.solvers.quasi_newton import outputs_that_fit, quasi_newton_steps
from gapkernel.models.solvers.smo import optimise_pairs, usual_seconds

ROUNDING = 1e-13  # of the targets' range: no smaller gap is pursued
START_SHARE = 0.8  # of tol, for coordinate descent, which measures the gap while the weights still move
MOST_TURNS, MOST_PRODUCTS = 10, 5000  # a DNA corpus needs 20 to 200 products
BLOCK_BYTES = 2**29  # the most for the entries that SMO works on
# SMO has the first turn on this many items of a stored matrix, or on any route if it should take only this long.
FEW_ITEMS, BRIEF_SECONDS = 2000, 0.02
LONE_PRODUCTS = 300  # the shortest turn of quasi-Newton steps where SMO can take only some of the items
STEP_SECONDS, STEP_ITEM_SECONDS = 5e-4, 5e-7  # the rough time to find a quasi-Newton step, and more for each item
FOCUS_FROM, FOCUS_EVERY = 30, 5  # in steps: when the solver looks for a few items that do most of the moving
FOCUS_COST, FOCUS_ITEMS = 3, range(16, 513)  # the entries among those items take about as long as this many products


class Svc(Problem):
    """LIBSVM's C-SVC, for targets of ±1. `KernelSVC` describes the settings."""

    advice, epsilon = "lower C, raise tol, or normalise the kernel", 0.0

    def __init__(self, C: float = 1.0, tol: float = 1e-3) -> None:
        self.C, self.tol = check_number("C", C), check_number("tol", tol)

    def _bounds(self, costs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most weight of each item."""
        return np.where(targets < 0, -costs, 0), np.where(targets > 0, costs, 0)

    def _outputs_that_fit(self, importance: np.ndarray, room: int) -> int:
        return outputs_that_fit(len(importance), room)

    def _solve(self, K: LazyMatrix, targets: np.ndarray, importance: np.ndarray, bar: Progress) -> Solved | None:
        # The problem is solved for targets of about size 1 around 0. The unit is a power of two, so it rounds nothing.
        middles = targets.max(axis=0) / 2 + targets.min(axis=0) / 2
        unit = math.ldexp(0.5, math.frexp(max(np.abs(targets - middles).max(), self.tol))[1])
        cost = min(self.C / unit, 1e300)
        duals = [
            Dual(*self._bounds(cost * own, y), self.epsilon / unit, np.zeros(len(y)), (y - middle) / unit)
            for y, own, middle in zip(targets.T, importance.T, middles, strict=True)
        ]
        solver = Solver(K, duals, self.tol / unit, bar)
        solver.solve()
        if solver.is_too_coarse():
            return None
        weights, bias = np.transpose([dual.weights for dual in duals]), np.array([dual.bias() for dual in duals])
        return Solved(weights * unit, bias * unit + middles, max(dual.gap for dual in duals) * unit)


class Svr(Svc):
    """LIBSVM's ε-SVR. `KernelSVR` describes the settings."""

    def __init__(self, C: float = 1.0, epsilon: float = 0.1, tol: float = 1e-3) -> None:
        super().__init__(C, tol)
        self.epsilon = check_number("epsilon", epsilon, zero=True)

    def _bounds(self, costs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return -costs, costs


class Solver:
    """Solves problems on one matrix. Its choices rest on estimates of time, so no clock or free room changes a bit."""

    def __init__(self, K: LazyMatrix, duals: list[Dual], tol: float, bar: Progress) -> None:
        self.K, self.duals, self.bar, self.spread = K, duals, bar, max(np.ptp(dual.residuals) for dual in duals)
        self.diagonal, self.route, self.room = K.diagonal(), K.ready_map(), K.spare_bytes
        self.tol, self.stored = max(tol, ROUNDING * self.spread), self.route.stored
        self.movable = int(np.any([dual.low < dual.high for dual in duals], axis=0).sum())  # the items not left out
        largest_block = max(math.isqrt(min(self.room // 2, BLOCK_BYTES) // self.diagonal.itemsize), 16)
        self.block_size = min(self.movable, largest_block)

    def solve(self) -> None:
        if not (duals := self._unsolved()):  # a class without items, for one, is solved by its bias
            return
        whole, smo_seconds = self.block_size == self.movable, len(duals) * usual_seconds(self.block_size)
        brief = smo_seconds <= BRIEF_SECONDS and self._block_seconds <= BRIEF_SECONDS
        smo_first = whole and (brief or (self.stored and self.movable <= FEW_ITEMS))
        if not smo_first:
            self._descend(duals)
        products_left = MOST_PRODUCTS
        for turn in range(MOST_TURNS):
            if not (duals := self._unsolved()):
                return
            step_seconds = len(duals) * (STEP_SECONDS + STEP_ITEM_SECONDS * self.movable)
            step_seconds += self.route.product_seconds * (1 if self.stored else len(duals))
            shortest = BRIEF_SECONDS if whole else LONE_PRODUCTS * step_seconds
            seconds = max(3 * smo_seconds + self._block_seconds, shortest) * 2**turn
            before = [dual.weights for dual in duals]
            if turn or not smo_first:
                products_left -= self._quasi_newton_turn(duals, min(math.ceil(seconds / step_seconds), products_left))
            self._smo_turn(seconds)
            if all(map(np.array_equal, before, (dual.weights for dual in duals))):
                return

    def is_too_coarse(self) -> bool:
        return any(needs_float64(self.diagonal, dual.weights, self.tol) for dual in self.duals)

    def _unsolved(self) -> list[Dual]:
        """The problems to go on with, of which there are none once float32 is too coarse."""
        return [] if self.is_too_coarse() else [dual for dual in self.duals if dual.gap > self.tol]

    def _report(self) -> None:
        self.bar.update(share_solved([dual.gap for dual in self.duals], self.spread, self.tol))

    def _descend(self, duals: list[Dual]) -> None:
        """Start from the weights of coordinate descent, if the route has sparse rows. One product checks them."""
        if (rows := self.route.sparse_rows()) is not None:
            # Each thread has a weight for every feature.
            threads = int(np.clip(self.room // 4 // (8 * sum(rows.shape)), 1, self.K.options.threads))
            starts = descend(rows, self.diagonal, duals, START_SHARE * self.tol, threads, self.bar)
            for dual, weights, scores in zip(duals, starts, self.route.product(np.stack(starts, 1)).T, strict=True):
                dual.move_to(weights, dual.residuals - scores)

    def _quasi_newton_turn(self, duals: list[Dual], most: int) -> int:
        """Take at most so many steps, and return their number."""
        steps = quasi_newton_steps(duals, self.route.product, self.diagonal, self.room, self.tol)
        done, earlier = 0, {dual: dual.weights for dual in duals}
        with np.errstate(all="ignore"):  # a search that leaves the range of floats notices that itself
            for done, _ in enumerate(islice(steps, most), 1):
                self._report()
                if not (duals := self._unsolved()):
                    break
                if done % FOCUS_EVERY == 0:
                    if done >= FOCUS_FROM and self._focus_size:
                        self._focus({dual: earlier[dual] for dual in duals})
                    earlier = {dual: dual.weights for dual in duals}
        return done

    def _focus(self, earlier: dict[Dual, np.ndarray]) -> None:
        """SMO on the items whose weights have moved most since the `earlier` ones, if they did most of the moving."""
        drift = self.diagonal * sum((dual.weights - weights) ** 2 for dual, weights in earlier.items())
        items = _largest(drift, self._focus_size)
        if drift[items].sum() > drift.sum() / 2:
            self._smo(list(earlier), items, self.tol / 20, 20 * usual_seconds(len(items)))

    def _smo_turn(self, seconds: float) -> None:
        """SMO on the items that most want to move, again and again. They are all the items, if those fit."""
        while seconds > 0 and (duals := self._unsolved()):
            items = _largest(np.max([dual.violations() for dual in duals], axis=0), self.block_size)
            seconds = len(duals) * self._smo(duals, items, self.tol, seconds / len(duals))
            seconds -= self._block_seconds + self.route.product_seconds + STEP_SECONDS

    def _smo(self, duals: list[Dual], items: np.ndarray, tol: float, seconds: float) -> float:
        """Give each problem `seconds` of SMO among these items, and return the least that one leaves unspent."""
        block, parts = self.K.block(items, items), [dual.take(items) for dual in duals]
        left = run_each(
            lambda part, control: optimise_pairs(block, part, tol, seconds, control), parts,
            threads=self.K.options.threads, seconds=seconds * len(duals),
        )  # fmt: skip
        steps = np.zeros((len(self.diagonal), len(duals)))
        steps[items] = np.transpose(
            [part.weights - dual.weights[items] for dual, part in zip(duals, parts, strict=True)]
        )
        # A product carries the change to the other items' residuals, unless none of those can move.
        images = self.route.product(steps) if len(items) < self.movable else steps
        for dual, part, image in zip(duals, parts, images.T, strict=True):
            weights, residuals = dual.weights.copy(), dual.residuals - image
            weights[items], residuals[items] = part.weights, part.residuals
            dual.move_to(weights, residuals)
        self._report()
        return min(left)

    @cached_property
    def _block_seconds(self) -> float:
        """An estimate of the time to get SMO's largest block, from a sample of the items."""
        sample = min(self.block_size, 1000)
        growth = 1 if self.stored else (self.block_size / sample) ** 2
        return growth * self.K.block_seconds(np.arange(sample) * len(self.diagonal) // sample)

    @cached_property
    def _focus_size(self) -> int:
        """The number of items in a focus, or 0 if no useful number is small beside the matrix and a product."""
        count, size = len(self.diagonal), min(FOCUS_ITEMS[-1], self.movable // 8, self.block_size // 4)
        if size in FOCUS_ITEMS and not self.stored:
            seconds = max(self.K.block_seconds(np.arange(size) * (count // size)), 1e-9)
            size = int(size * min(math.sqrt(FOCUS_COST * self.route.product_seconds / seconds), 1))
        return size if size in FOCUS_ITEMS else 0


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` largest values, in ascending order."""
    return np.sort(np.argpartition(-values, count - 1)[:count])
