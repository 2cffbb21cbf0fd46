"""A support vector machine from products K @ v, in as few of them as it can.

Each step minimises the problem with K replaced by an estimate that is cheap to work with,

    K ≈ F Fᵀ + damping · D,    where D is the diagonal of K,

and then spends one product on the step d that it found. That product tests the step, and also improves the estimate:

- F gains a column, after which F Fᵀ d = K d (a symmetric rank-one update). So F learns the few large eigenvalues that
  grow with the corpus, which would otherwise force tiny steps. When F is full it keeps the directions that matter most
  to the free items.
- `damping` becomes the curvature along d that F had missed, as in Barzilai and Borwein's method.
- The next step is not damped along d, where the estimate is now exact. That acts as in conjugate gradients.

A step that would raise the objective is not taken, but the estimate learns from it all the same.

Near copies of an item give K tiny eigenvalues, along which damped steps crawl. Once a few items account for most of the
movement, one step is therefore found from the exact entries of K among those items.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gapkernel.cached import cached_property
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.models.solvers.box_step import SLACK, BoxStep
from gapkernel.models.solvers.dual import Dual
from gapkernel.models.solvers.problem import Product

MOST_PRODUCTS = 5000  # a DNA corpus needs 20 to 200
BLOCK_PRODUCTS = 400  # for a stored block of a larger problem, which need not be solved to the end
# The columns of F. On DNA, 16 take a tenth more products than 32. A solve that drags on has many large eigenvalues, so
# after PATIENCE products F keeps every new column, up to MOST_RANK.
LEAST_RANK, RANK, MOST_RANK = 4, 32, 512
PATIENCE = 150
FOCUS_FROM, FOCUS_EVERY = 30, 6  # in products: when the solver looks for a few items that do most of the moving
SMALL_BLOCK_COST, SMALL_BLOCK_ITEMS = 3, range(16, 513)  # a small block takes about as long as this many products
VECTORS = 12  # float64 numbers for each item and output, besides F
FIRST_DAMPING, LEAST_DAMPING = 1.0, 1e-12
# A new column is divided by the root of a curvature, which can be nearly 0 if K is indefinite. This share of the
# damping is added to that curvature, and it doubles each time that F turns out to overstate K.
LEAST_RIDGE, MOST_RIDGE = 1e-3, 1.0


def minimise(
    product: Product,
    diagonal: np.ndarray,
    duals: list[Dual],
    tol: float,
    room: int,
    most_products: int,
    blocks: SmallBlocks | None = None,
    report: Callable[[], None] = lambda: None,
) -> None:
    """Move each problem on until its gap is at most `tol`. As many as fit in `room` bytes share each product.

    `diagonal` is K's, and its dtype is the precision of the products.
    """
    waiting, count = [dual for dual in duals if dual.gap > tol], len(diagonal)
    metric = np.where(diagonal > 0, diagonal, diagonal.max() if diagonal.max() > 0 else 1).astype(np.float64)

    def most_rank(outputs: int) -> int:
        """Each output has its own F. The one whose turn it is also has two copies of some of F's rows."""
        return int((room / count - outputs * 8 * VECTORS) / ((outputs + 2) * diagonal.itemsize))

    together = max(sum(most_rank(outputs + 1) >= RANK for outputs in range(len(waiting))), 1)
    rank_limit = max(min(most_rank(together), MOST_RANK, count), LEAST_RANK)
    searches: list[Search] = []
    while searches or waiting:
        while waiting and len(searches) < together:
            searches.append(Search(waiting.pop(0), metric, diagonal.dtype, rank_limit))
        steps = [search.propose(blocks, tol) for search in searches]
        images = product(np.stack(steps, axis=1))
        for search, step, image in zip(searches, steps, images.T, strict=True):
            search.learn(step, np.ascontiguousarray(image))
        searches = [s for s in searches if s.dual.gap > tol and s.products < most_products and not s.stuck]
        report()


def solve_block(block: np.ndarray, parts: list[Dual], tol: float, room: int) -> np.ndarray:
    """The best weights for problems whose whole matrix is `block`, with a column for each problem."""

    def product(V: np.ndarray) -> np.ndarray:
        return (block @ V.astype(block.dtype)).astype(np.float64)

    minimise(product, block.diagonal(), parts, tol, room, BLOCK_PRODUCTS)
    return np.stack([part.weights for part in parts], axis=1)


class SmallBlocks:
    """Computes the entries of K among a few items, pair by pair on this machine's CPU."""

    def __init__(self, K: LazyMatrix) -> None:
        self.K, self.room = K, K.spare_bytes // 2

    def __call__(self, items: np.ndarray) -> np.ndarray:
        return self._among(items).toarray()

    @cached_property
    def size(self) -> int:
        """The number of items in a block, or 0 if no useful block is small beside the matrix and its products."""
        count, least = self.K.shape[0], SMALL_BLOCK_ITEMS[0]
        if (size := min(SMALL_BLOCK_ITEMS[-1], count // 8, math.isqrt(self.room // 16))) < least:
            return 0
        seconds = self._among(np.arange(size) * (count // size)).engine.seconds
        affordable = SMALL_BLOCK_COST * self.K.ready_map().product_seconds
        size = min(size, int(size * math.sqrt(affordable / max(seconds, 1e-9))))
        return size if size >= least else 0

    def _among(self, items: np.ndarray) -> LazyMatrix:
        return self.K.take(items, items, progress=False, device="cpu", engine="auto", client=None)


class Search:
    """One problem's estimate of K, and the step that it last proposed."""

    def __init__(self, dual: Dual, metric: np.ndarray, dtype: np.dtype, rank_limit: int) -> None:
        self.dual, self.metric, self.rank_limit = dual, metric, rank_limit
        self.total = dual.weights.sum()  # which is not 0 if the problem is a part of a larger one
        self.shares = 1 / metric / (1 / metric).sum()
        self.factor = np.zeros((len(metric), min(RANK, rank_limit)), dtype)
        self.undamped = np.zeros(len(metric))  # D d for the last step d, scaled so that dᵀ D d = 1
        self.damping, self.ridge = FIRST_DAMPING, LEAST_RIDGE
        self.columns = self.products = self.refusals = 0
        self.earlier, self.stuck = dual.weights, False

    def propose(self, blocks: SmallBlocks | None, tol: float) -> np.ndarray:
        """The change of the weights that the next product is to test."""
        self.exact = self._exact_step(blocks, tol) if blocks and self.products % FOCUS_EVERY == 0 else False
        if not self.exact:
            self._estimated_step()
        step = np.zeros(len(self.metric))
        step[self.items] = self.proposal - self.dual.weights[self.items]
        return step

    def learn(self, step: np.ndarray, image: np.ndarray) -> None:
        """Take the proposed step if it lowers the objective, and improve the estimate. `image` is K @ step."""
        dual, weighted = self.dual, self.metric * step
        self.products += 1
        if not (length := weighted @ step) > 0:  # the step is lost in the rounding of the weights
            self.stuck = not self.exact
            return
        missed = image - self.shares @ image  # the weights' sum is fixed, so a constant changes only the bias
        curvature = missed @ step
        if taken := curvature / 2 < self.gain:
            weights = dual.weights.copy()
            weights[self.items] = self.proposal
            dual.move_to(weights, dual.residuals - image)
        if self.exact:
            self.earlier = dual.weights
            return
        missed -= self.factor @ self.along
        if (missed_curvature := missed @ step) > 0:
            self._add_column(missed / np.sqrt(missed_curvature + self.ridge * self.damping * length))
        elif curvature > missed_curvature:  # F overstates K, which only an indefinite K or rounding can cause
            self.factor *= np.sqrt(max(curvature / (curvature - missed_curvature), 0.25))
            self.ridge = min(2 * self.ridge, MOST_RIDGE)
        damped_length = length - (self.undamped @ step) ** 2 / (1 + SLACK)
        wanted = missed_curvature / damped_length if taken else np.inf
        self.damping = max(min(wanted, 2 * self.damping), self.damping / 2, LEAST_DAMPING)
        # Plain damped steps are sure to succeed in the end, so they follow repeated refusals.
        self.refusals = 0 if taken else self.refusals + 1
        self.undamped = weighted * ((self.refusals < 2) / np.sqrt(length))

    def _estimated_step(self) -> None:
        """Set the `items` that move, their `proposal` of weights, the objective's first-order `gain`, and Fᵀ d."""
        dual, items = self.dual, self.dual.candidates()
        weights, low, high = dual.weights[items], dual.low[items], dual.high[items]
        descent = dual.residuals[items] - dual.bias()
        if dual.epsilon:  # Within one step no weight changes its sign, which makes |w| linear.
            side = np.where(weights == 0, np.copysign(1, descent), np.sign(weights))
            low, high = np.where(side > 0, 0, low), np.where(side > 0, high, 0)
            descent -= dual.epsilon * side
        box = BoxStep(weights, low, high, self.metric[items], self.factor.take(items, axis=0), self.undamped[items])
        while (proposal := box.solve(descent, self.damping, dual.weights.sum() - self.total)) is None:
            self.damping *= 4
        self.items, self.proposal, self.gain = items, proposal, descent @ (proposal - weights)
        self.along = (proposal - weights).astype(self.factor.dtype) @ box.factor

    def _exact_step(self, blocks: SmallBlocks, tol: float) -> bool:
        """Propose the best weights for the items that moved most since the last call, if they are few."""
        dual, drift, self.earlier = self.dual, self.metric * (self.dual.weights - self.earlier) ** 2, self.dual.weights
        if self.products < FOCUS_FROM or not (drift.any() and blocks.size):
            return False
        items = np.sort(np.argpartition(-drift, blocks.size)[: blocks.size])
        if drift[items].sum() < drift.sum() / 2:
            return False
        proposal, weights = (
            solve_block(blocks(items), [dual.take(items)], tol / 20, blocks.room)[:, 0],
            dual.weights[items],
        )
        self.items, self.proposal = items, proposal
        self.gain = (dual.residuals[items] - dual.bias()) @ (proposal - weights)
        self.gain -= dual.epsilon * (np.abs(proposal) - np.abs(weights)).sum()
        return True

    def _add_column(self, column: np.ndarray) -> None:
        factor, rank = self.factor, self.factor.shape[1]
        if self.columns == rank < self.rank_limit and self.products > PATIENCE:
            self.factor = factor = np.pad(factor, ((0, 0), (0, min(RANK, self.rank_limit - rank))))
        elif self.columns == rank:
            free, self.columns = self.dual.free(), rank * 3 // 4
            rows = factor.take(free, axis=0) / np.sqrt(self.metric[free, None]).astype(factor.dtype)
            rotation = np.linalg.eigh(rows.T @ rows)[1][:, ::-1].copy()
            rotation[:, self.columns :] = 0
            self.factor = factor = factor @ rotation
        factor[:, self.columns] = column
        self.columns += 1
