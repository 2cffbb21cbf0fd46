"""Kernel ridge regression, by conjugate gradients with a preconditioner of low rank.

A small stored matrix is solved directly instead, and conjugate gradients only refine that solution if it needs it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.core.threads import Progress
from gapkernel.kernels.value import check_flag, check_number
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.models.solvers.problem import Problem, Solved, needs_float64, share_solved

MOST_PRODUCTS = 5000
# Ctrl-C is not heard during a call of LAPACK or BLAS. These two limits keep each call under a second.
DIRECT_ITEMS = 3000
FACTOR_WORK = 5e9  # items × rank²
LANDMARKS = 512  # from kept tiles, these columns of K cost one pass
LANDMARKS_PER_OUTPUT = 4  # by features, each column costs as much as a product of one output
VECTORS = 12  # float64 numbers for each item and output
STRIP = 128  # rows of the preconditioner's factor are widened to float64 this many at a time
COARSEST = 1e-3  # of the largest target: the most by which float32 may move a score, unless `tol` allows more


class Ridge(Problem):
    """(K + alpha · I) weights = targets − bias. `KernelRidge` describes the settings."""

    advice = "raise alpha or tol"

    def __init__(self, alpha: float = 1.0, tol: float = 1e-6, fit_intercept: bool = False) -> None:
        self.alpha, self.tol = check_number("alpha", alpha, zero=True), check_number("tol", tol)
        self.fit_intercept = check_flag("fit_intercept", fit_intercept)

    def accuracy(self, targets: ArrayLike, bias: ArrayLike) -> float:
        return max(self.tol, COARSEST) * np.abs(np.asarray(targets, np.float64) - np.asarray(bias)).max()

    def _outputs_that_fit(self, importance: np.ndarray, room: int) -> int:
        """An output with sample weights of its own has a system of its own."""
        return max(room * 3 // 4 // (8 * VECTORS * len(importance)), 1) if importance.ndim == 1 else 1

    def _solve(self, K: LazyMatrix, targets: np.ndarray, importance: np.ndarray, bar: Progress) -> Solved | None:
        items = np.flatnonzero(importance[:, 0])
        own, wanted, bias = importance[items, 0], targets[items], np.zeros(targets.shape[1])
        if self.fit_intercept:  # The mean is taken from the first target, so that equal targets leave exactly 0.
            bias = wanted[0] + (own / own.sum()) @ (wanted - wanted[0])
            wanted -= bias
        sizes = np.abs(wanted).max(axis=0)  # targets of size 1 keep every square within the range of floats
        wanted /= np.where(sizes > 0, sizes, 1)
        system = System(K, items, self.alpha / own, len(sizes))
        solution, error = _solve(system, wanted, self.tol, bar)
        stalled = K.options.dtype == "float32" and not error <= self.tol
        if stalled or needs_float64(system.diagonal, solution, self.accuracy(wanted, 0)):
            return None
        weights = np.zeros(targets.shape)
        weights[items] = solution * sizes
        return Solved(weights, bias, error)


class System:
    """K + diag(shift), for the items that are trained on."""

    def __init__(self, K: LazyMatrix, items: np.ndarray, shift: np.ndarray, outputs: int) -> None:
        self.K, self.items, self.shift, self.outputs = K, items, shift[:, None], outputs
        self.map, self.diagonal = K.ready_map(), K.diagonal()[items]
        self.stored, self.room = self.map.stored, K.spare_bytes - 8 * VECTORS * outputs * len(items)

    def __call__(self, V: np.ndarray) -> np.ndarray:
        return self.kernel_product(V) + self.shift * V

    def kernel_product(self, V: np.ndarray) -> np.ndarray:
        if len(V) == self.K.shape[0]:
            return self.map.product(np.ascontiguousarray(V, np.float64))
        padded = np.zeros((self.K.shape[0], V.shape[1]))
        padded[self.items] = V
        return self.map.product(padded)[self.items]

    def direct_solution(self, targets: np.ndarray) -> np.ndarray | None:
        if self.stored and len(targets) <= DIRECT_ITEMS and 3 * 8 * len(targets) ** 2 <= self.room:
            matrix = self.K.block(self.items, self.items, "float64")
            matrix[np.diag_indices(len(matrix))] += self.shift[:, 0]
            with suppress(np.linalg.LinAlgError):  # repeated items with alpha = 0
                return np.linalg.solve(matrix, targets)
        return None

    def preconditioner(self) -> Callable[[np.ndarray], np.ndarray]:
        """The inverse of F Fᵀ + D, where F Fᵀ is a Nyström approximation of K and D is the rest of the diagonal."""
        diagonal = np.maximum(self.diagonal[:, None].astype(np.float64), 0)
        whole = np.where(diagonal + self.shift > 0, diagonal + self.shift, 1)
        factor = self._factor(whole)
        strips = [slice(start, start + STRIP) for start in range(0, len(factor), STRIP)]
        explained = np.einsum("ij,ij->i", factor, factor, dtype=np.float64)[:, None]
        rest = np.maximum(diagonal - explained, diagonal / 1000) + (whole - diagonal)
        # By Woodbury's identity, the inverse is D⁻¹ − D⁻¹ F core⁻¹ Fᵀ D⁻¹, where `rest` is D. The core is computed from
        # F as it was rounded, so that the result is positive definite whatever F's dtype.
        core = np.eye(factor.shape[1]) + sum((factor[some] / rest[some]).T @ factor[some] for some in strips)
        root = _inverse_root(core, 0)

        def precondition(residuals: np.ndarray) -> np.ndarray:
            smoothed = residuals / rest
            along = root @ (root.T @ sum(factor[some].T @ smoothed[some] for some in strips))
            for some in strips:
                smoothed[some] -= factor[some] @ along / rest[some]
            return smoothed

        return precondition

    def _rank(self, wanted: int, entry_bytes: int) -> int:
        """The columns of F that fit, beside two strips and a few square matrices of that side."""
        count = len(self.items)
        most = max(min(wanted, count, math.isqrt(int(FACTOR_WORK / count)), self.room // (entry_bytes * count)), 1)
        return max(min(most, self.room // (entry_bytes * count + 8 * (2 * STRIP + 4 * most))), 1)

    def _factor(self, whole: np.ndarray) -> np.ndarray:
        """F from the columns of K at random items, the landmarks. `whole` is the system's diagonal."""
        order = np.random.default_rng(0).permutation(len(whole))
        if self.stored:  # F is in float32 if that leaves room for more columns
            narrow = self._rank(LANDMARKS, 8) < self._rank(LANDMARKS, 4) and whole.min() > 1e-20 and whole.max() < 1e20
            chosen = order[: self._rank(LANDMARKS, 4 if narrow else 8)]
            factor = self.K.block(self.items, self.items[chosen], "float32" if narrow else "float64")
        else:
            chosen = order[: self._rank(LANDMARKS_PER_OUTPUT * self.outputs, 32)]
            factor = self.kernel_product(np.arange(len(whole))[:, None] == chosen)
        scale, rounding = whole[chosen] ** -0.5, max(np.finfo(self.diagonal.dtype).eps, np.finfo(factor.dtype).eps)
        root = scale * _inverse_root(scale * factor[chosen] * scale.T, 100 * rounding)
        for start in range(0, len(factor), STRIP):
            factor[start : start + STRIP, : root.shape[1]] = factor[start : start + STRIP] @ root
        return factor[:, : root.shape[1]]


def _inverse_root(matrix: np.ndarray, rounding: float) -> np.ndarray:
    """W with Wᵀ matrix W = I, without the directions that are no larger than rounding or a negative eigenvalue."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > max(rounding * values.max(initial=0), -2 * values.min(initial=0))
    return vectors[:, kept] / np.sqrt(values[kept])


def _solve(system: System, targets: np.ndarray, tol: float, bar: Progress) -> tuple[np.ndarray, float]:
    """The solution, and the largest relative residual of any output.

    Conjugate gradients update their residual by a recurrence, which drifts from the true one. So each run is checked by
    a product, and followed by another for as long as that halves the error.
    """
    norms = np.maximum(np.linalg.norm(targets, axis=0), 1)
    solution, residuals = np.zeros(targets.shape), targets / norms

    def halves_error(change: np.ndarray) -> bool:
        nonlocal solution, residuals
        before, left_over = _error(residuals), targets / norms - system(solution + change)
        if _error(left_over) < before:
            solution, residuals = solution + change, left_over
        return _error(residuals) < before / 2

    if (direct := system.direct_solution(residuals)) is not None and np.isfinite(direct).all():
        halves_error(direct)
    if _error(residuals) > tol:
        precondition, left = system.preconditioner(), MOST_PRODUCTS
        while left and _error(residuals) > tol:
            change, left = _conjugate_gradients(system, precondition, residuals, tol, left, bar)
            if not halves_error(change):
                break
    return solution * norms, _error(residuals)


def _conjugate_gradients(
    system: System, precondition: Callable, residuals: np.ndarray, tol: float, products: int, bar: Progress
) -> tuple[np.ndarray, int]:
    """The solution of least error, and how many of the `products` are left.

    All the columns are solved as one long vector. They have the same eigenvalues, so that takes no more steps.
    """
    best = solution = direction = np.zeros(residuals.shape)
    least, error, previous = _error(residuals), _error(residuals), 1.0
    while products and tol < error < 1 / np.finfo(float).eps:  # a singular system can diverge
        smoothed = precondition(residuals)
        energy = np.vdot(residuals, smoothed)
        direction = smoothed + energy / previous * direction
        image, previous, products = system(direction), energy, products - 1
        if not (energy and (curvature := np.vdot(direction, image))):  # it may be negative, if K is indefinite
            break
        solution, residuals = solution + energy / curvature * direction, residuals - energy / curvature * image
        if (error := _error(residuals)) < least:
            best, least = solution, error
        bar.update(share_solved([least], 1, tol))
    return best, products


def _error(residuals: np.ndarray) -> float:
    """The largest norm of a column."""
    return math.sqrt(np.einsum("ij,ij->j", residuals, residuals).max())
