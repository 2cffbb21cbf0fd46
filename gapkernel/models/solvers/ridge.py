"""Kernel ridge regression, by conjugate gradients with a preconditioner of low rank.

A small stored matrix is solved directly instead, and conjugate gradients only refine that solution if it needs it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.core.blas import one_blas_thread
from gapkernel.core.feature_map import Route
from gapkernel.kernels.value import check_number
from gapkernel.matrix.lazy import PairMap
from gapkernel.models.solvers.problem import (
    Convergence,
    NotConvergedWarning,
    Product,
    Solution,
    checked_sample_weight,
    checked_targets,
    shaped_like,
    warn_unless_converged,
)

if TYPE_CHECKING:
    from gapkernel.matrix.operator import KernelMatrix

ADVICE = "raise alpha or tol, or compute in float64"
MOST_PRODUCTS = 5000
# Ctrl-C is not heard during a call of LAPACK or BLAS. These two limits keep each call under a second.
DIRECT_ITEMS = 3000
FACTOR_WORK = 5e9  # items × rank²
PAIRWISE_RANK = 512  # by tiles or from a stored matrix, many columns cost little more than one
RANK_PER_OUTPUT = 4  # by features, each column costs as much as a product of one output


def solve_ridge(
    K: KernelMatrix,
    targets: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    alpha: float = 1.0,
    tol: float = 1e-6,
    warning: type[Warning] = NotConvergedWarning,
) -> Solution:
    """Solve (K + alpha · I) weights = targets, as scikit-learn's `KernelRidge` does.

    Args:
        K: the training items' matrix, from `kernel.matrix(X)`. It can serve any number of calls.
        targets: a number for each item, or a column of them for each output.
        sample_weight: a factor on each item's squared error. An item with 0 is left out.
        alpha: the strength of the regularisation.
        tol: the largest norm of the residual that is accepted, relative to that of the targets.
        warning: the category of the warning that `tol` was not reached.

    Returns:
        The weights, in the shape of `targets`, and a bias of 0.

    >>> import gapkernel as gk
    >>> solve_ridge(gk.Substring(1).matrix(["aa", "bb"]), [1, 3])[0].round(2)
    array([0.5, 1.5])
    """
    alpha, tol = check_number("alpha", alpha, zero=True), check_number("tol", tol)
    table = checked_targets(targets, K.shape)
    importance = checked_sample_weight(sample_weight, len(table))
    items = np.flatnonzero(importance)
    sizes = np.abs(table[items]).max(axis=0)  # targets of size 1 keep every square within the range of floats
    sizes[sizes == 0] = 1
    system, weights = System(K, items, alpha / importance[items]), np.zeros(table.shape)
    with closing(Convergence(K.options.progress, np.ones(len(sizes)), tol)) as convergence, one_blas_thread():
        solution, errors = _solve(system, table[items] / sizes, tol, convergence.update)
    warn_unless_converged(errors, tol, ADVICE, warning)
    weights[items] = solution * sizes
    return shaped_like(targets, weights, np.zeros(len(sizes)))


class System:
    """K + diag(shift), for the items that are trained on."""

    def __init__(self, K: KernelMatrix, items: np.ndarray, shift: np.ndarray) -> None:
        self.K, self.items, self.shift = K, items, shift[:, None]
        self.map, self.room, limit = K.lazy.ready_map(), K.lazy.spare_bytes, K.options.max_memory
        tiled = K.lazy.take(items, items, progress=False, max_memory=limit and limit - self.room)
        self.tiled = tiled if self.map.kind is Route.TILES else None

    def __call__(self, V: np.ndarray) -> np.ndarray:
        return self.kernel_product(V) + self.shift * V

    def kernel_product(self, V: np.ndarray) -> np.ndarray:
        if self.tiled is not None:
            return self.tiled.product(V).astype(np.float64, copy=False)
        if len(V) == self.K.shape[0]:
            return self.map.product(np.ascontiguousarray(V))
        padded = np.zeros((self.K.shape[0], V.shape[1]))
        padded[self.items] = V
        return self.map.product(padded)[self.items]

    def direct_solution(self, targets: np.ndarray) -> np.ndarray | None:
        small = len(targets) <= DIRECT_ITEMS and 3 * 8 * len(targets) ** 2 <= self.room
        if (
            small
            and isinstance(self.map, PairMap)
            and (gram := self.map.stored_block(self.items, self.room)) is not None
        ):
            with suppress(np.linalg.LinAlgError):  # repeated items with alpha = 0
                return np.linalg.solve(gram + np.diag(self.shift[:, 0]), targets)
        return None

    def preconditioner(self, outputs: int) -> Product:
        """The inverse of F Fᵀ + D, where F Fᵀ is a Nyström approximation of K and D is the rest of the diagonal."""
        count, pairwise = len(self.items), self.tiled is not None or isinstance(self.map, PairMap)
        wanted = PAIRWISE_RANK if pairwise else RANK_PER_OUTPUT * outputs
        rank = max(min(wanted, count, math.isqrt(int(FACTOR_WORK / count)), self.room // (40 * count)), 1)
        diagonal = np.maximum(self.K.diagonal()[self.items, None].astype(np.float64), 0)
        whole = np.where(diagonal + self.shift > 0, diagonal + self.shift, 1)
        rounding, scale = 100 * np.finfo(self.K.dtype).eps, whole**-0.5  # `scale` gives the system a unit diagonal
        basis = scale * self.kernel_product(scale * np.random.default_rng(0).standard_normal((count, rank)))
        basis = scale * (basis @ _inverse_root(basis.T @ basis, 1e-14))
        if not basis.size:
            return lambda residuals: residuals / whole
        image = self.kernel_product(basis)
        factor = image @ _inverse_root(basis.T @ image, rounding)
        rest = np.maximum(diagonal - (factor**2).sum(axis=1, keepdims=True), diagonal / 1000) + (whole - diagonal)
        factor /= np.sqrt(rest)
        values, vectors = np.linalg.eigh(factor.T @ factor)
        factor = factor @ (vectors / np.sqrt(1 + np.abs(values))) / np.sqrt(rest)
        return lambda residuals: residuals / rest - factor @ (factor.T @ residuals)


def _inverse_root(matrix: np.ndarray, rounding: float) -> np.ndarray:
    """W with Wᵀ matrix W = I, without the directions that are no larger than rounding or a negative eigenvalue."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > max(rounding * values[-1], -2 * values[0], 0)
    return vectors[:, kept] / np.sqrt(values[kept])


def _solve(
    system: System, targets: np.ndarray, tol: float, report: Callable[[np.ndarray], None]
) -> tuple[np.ndarray, np.ndarray]:
    """The solution, and each output's relative residual.

    Conjugate gradients update their residual by a recurrence, which drifts from the true one. So each run is checked by
    a product, and followed by another for as long as that halves some output's error.
    """
    norms = np.maximum(np.linalg.norm(targets, axis=0), 1)
    solution, residuals, errors = np.zeros(targets.shape), targets.copy(), np.linalg.norm(targets, axis=0) / norms

    def improves(change: np.ndarray) -> bool:
        new_residuals = targets - system(solution + change)
        new_errors = np.linalg.norm(new_residuals, axis=0) / norms
        better, halved = new_errors < errors, (new_errors < errors / 2).any()
        solution[:, better] += change[:, better]
        residuals[:, better], errors[better] = new_residuals[:, better], new_errors[better]
        return bool(halved)

    if (direct := system.direct_solution(targets)) is not None and np.isfinite(direct).all():
        improves(direct)
    if errors.max() > tol:
        precondition, left = system.preconditioner(len(norms)), MOST_PRODUCTS
        while left and errors.max() > tol:
            change, left = _conjugate_gradients(system, precondition, residuals / norms, tol, left, report)
            if not improves(change * norms):
                break
    report(errors)
    return solution, errors


def _conjugate_gradients(
    system: Product,
    precondition: Product,
    residuals: np.ndarray,
    tol: float,
    products: int,
    report: Callable[[np.ndarray], None],
) -> tuple[np.ndarray, int]:
    """Solve for each column until its residual's norm is at most `tol`. The unfinished ones share each product.

    Returns the solution of least residual for each column, and how many of the `products` are left.
    """
    errors, best = np.linalg.norm(residuals, axis=0), np.zeros(residuals.shape)
    columns, solution, direction = np.arange(len(errors)), np.zeros(best.shape), np.zeros(best.shape)
    previous, going = np.ones(len(errors)), errors > tol
    while products and going.any():
        if not going.all():
            columns, previous = columns[going], previous[going]
            solution, direction, residuals = (V.compress(going, axis=1) for V in (solution, direction, residuals))
        smoothed = precondition(residuals)
        energy = np.einsum("ij,ij->j", residuals, smoothed)
        direction = smoothed + energy / previous * direction
        image, previous, products = system(direction), energy, products - 1
        curvature = np.einsum("ij,ij->j", direction, image)  # it may be negative, if K is indefinite
        length = np.divide(energy, curvature, out=np.zeros(len(energy)), where=curvature != 0)
        solution += length * direction
        residuals -= length * image
        now = np.sqrt(np.einsum("ij,ij->j", residuals, residuals))
        better = now < errors[columns]
        best[:, columns[better]], errors[columns[better]] = solution[:, better], now[better]
        going = (now > tol) & (length != 0) & (now < 1 / np.finfo(float).eps)  # a singular system can diverge
        report(errors)
    return best, products
