"""A support vector machine from products K @ v alone, in as few of them as it can.

Each step minimises the problem with K replaced by an estimate that is cheap to work with,

    K ≈ F Fᵀ + damping · D,    where D is the diagonal of K,

and then spends one product on the step d that it found. That product tests the step, and also improves the estimate:

- F gains a column, after which F Fᵀ d = K d (a symmetric rank-one update). So F learns the few large eigenvalues that
  grow with the corpus, which would otherwise force tiny steps. When F is full it keeps the directions that matter most
  to the free items.
- `damping` becomes the curvature along d that F had missed, as in Barzilai and Borwein's method.
- The next step is not damped along d, where the estimate is now exact. That acts as in conjugate gradients.

A step that would raise the objective is not taken, but the estimate learns from it all the same.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gapkernel.models.solvers.box_step import SLACK, BoxStep
from gapkernel.models.solvers.dual import Dual
from gapkernel.models.solvers.matrices import Product

MOST_PRODUCTS = 5000  # a DNA corpus needs 20 to 200
# The columns of F. On DNA, 16 take a tenth more products than 32. A solve that drags on has many large eigenvalues, so
# after PATIENCE products F keeps every new column, up to MOST_RANK.
LEAST_RANK, RANK, MOST_RANK = 4, 32, 512
PATIENCE = 150
VECTORS = 12  # float64 numbers for each item and output, besides F
LEAST_DAMPING = 1e-12
# A new column is divided by the root of a curvature, which can be nearly 0 if K is indefinite. This share of the
# damping is added to that curvature, and it doubles each time that F turns out to overstate K.
LEAST_RIDGE, MOST_RIDGE = 1e-3, 1.0


def minimise(
    product: Product,
    diagonal: np.ndarray,
    duals: list[Dual],
    tol: float,
    room: int,
    report: Callable[[], None] = lambda: None,
    most_products: int | None = None,
) -> None:
    """Move each problem on until its gap is at most `tol`. As many as fit in `room` bytes share each product.

    `diagonal` is K's, and its dtype is the precision of the products.
    """
    waiting, count = [dual for dual in duals if dual.gap > tol], len(diagonal)
    most_products = most_products or MOST_PRODUCTS
    metric = np.where(diagonal > 0, diagonal, diagonal.max() if diagonal.max() > 0 else 1).astype(np.float64)

    def most_rank(outputs: int) -> int:
        """Each output has its own F. The one whose turn it is also has copies of F's rows, in float64."""
        return int((room / count - outputs * 8 * VECTORS) / (outputs * diagonal.itemsize + 16))

    together = max(sum(most_rank(outputs + 1) >= RANK for outputs in range(len(waiting))), 1)
    rank_limit = int(np.clip(most_rank(together), LEAST_RANK, max(min(MOST_RANK, count), LEAST_RANK)))
    searches: list[Search] = []
    while searches or waiting:
        while waiting and len(searches) < together:
            searches.append(Search(waiting.pop(0), metric, diagonal.dtype, rank_limit))
        steps = [search.propose() for search in searches]
        images = product(np.stack(steps, axis=1))
        for search, step, image in zip(searches, steps, images.T, strict=True):
            search.learn(step, np.ascontiguousarray(image))
        searches = [search for search in searches if search.dual.gap > tol and search.products < most_products]
        report()


class Search:
    """One problem's estimate of K, and the step that it last proposed."""

    def __init__(self, dual: Dual, metric: np.ndarray, dtype: np.dtype, rank_limit: int) -> None:
        self.dual, self.metric, self.rank_limit = dual, metric, rank_limit
        self.factor = np.zeros((len(metric), min(RANK, rank_limit)), dtype)
        self.total = dual.weights.sum()  # which is not 0 if the problem is a part of a larger one
        self.shares = 1 / metric / (1 / metric).sum()
        self.damping, self.ridge = 1.0, LEAST_RIDGE
        self.columns = self.products = self.refusals = 0
        self.undamped = np.zeros(len(metric))  # D d for the last step d, scaled so that dᵀ D d = 1

    def propose(self) -> np.ndarray:
        """The change of the weights that minimises the estimated objective."""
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
        self.items, self.proposal, self.descent = items, proposal, descent
        step = np.zeros(len(self.metric))
        step[items] = proposal - weights
        self.along = step[items].astype(self.factor.dtype) @ box.factor  # Fᵀ d
        return step

    def learn(self, step: np.ndarray, image: np.ndarray) -> None:
        """Take the proposed step if it lowers the objective, and improve the estimate. `image` is K @ step."""
        dual, weighted = self.dual, self.metric * step
        if not (length := weighted @ step) > 0:  # the step is lost in the rounding of the weights
            self.products = MOST_PRODUCTS
            return
        self.products += 1
        # The weights' sum is fixed, so a constant in the image changes only the bias.
        missed = image - self.shares @ image
        curvature = missed @ step
        missed -= self.factor @ self.along
        missed_curvature = missed @ step
        if taken := curvature / 2 < self.descent @ step[self.items]:
            weights = dual.weights.copy()
            weights[self.items] = self.proposal
            dual.move_to(weights, dual.residuals - image)
        self.refusals = 0 if taken else self.refusals + 1
        damped_length = length - (self.undamped @ step) ** 2 / (1 + SLACK)
        # Plain damped steps are sure to succeed in the end, so they follow repeated refusals.
        self.undamped = weighted * ((self.refusals < 2) / np.sqrt(length))
        if missed_curvature > 0:
            self._add_column(missed / np.sqrt(missed_curvature + self.ridge * self.damping * length))
        elif curvature > missed_curvature:  # F overstates K, which only an indefinite K or rounding can cause
            self.factor *= np.sqrt(max(curvature / (curvature - missed_curvature), 0.25))
            self.ridge = min(2 * self.ridge, MOST_RIDGE)
        wanted = missed_curvature / damped_length if taken else np.inf
        self.damping = max(min(wanted, 2 * self.damping), self.damping / 2, LEAST_DAMPING)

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
