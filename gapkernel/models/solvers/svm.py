"""Support vector machines for classes and for numbers, and the choice of a method for each route of the matrix.

    route             method
    sparse rows       dual coordinate descent
    stored matrix     LIBSVM, if scikit-learn is installed
    tiles             decomposition into blocks
    any other         quasi-Newton steps, from products alone

The first two only supply a start. One product then checks it against the stopping rule, and the quasi-Newton solver
finishes whatever is left, so every route ends by the same rule.
"""

from __future__ import annotations

from contextlib import closing
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.core.blas import one_blas_thread
from gapkernel.core.feature_map import Route
from gapkernel.core.threads import Progress
from gapkernel.kernels.value import check_number
from gapkernel.matrix.lazy import PairMap
from gapkernel.models.solvers.coordinate_descent import descend
from gapkernel.models.solvers.decomposition import decompose
from gapkernel.models.solvers.dual import Dual
from gapkernel.models.solvers.libsvm import LARGEST_VALUE, fit_libsvm
from gapkernel.models.solvers.problem import (
    Convergence,
    NotConvergedWarning,
    Solution,
    checked_sample_weight,
    checked_targets,
    shaped_like,
    warn_unless_converged,
)
from gapkernel.models.solvers.quasi_newton import MOST_PRODUCTS, SmallBlocks, minimise

if TYPE_CHECKING:
    from gapkernel.matrix.operator import KernelMatrix

ADVICE = "lower C, raise tol, or normalise the kernel"
ROUNDING = 1e-13  # of the largest target: no smaller gap is pursued
START_SHARE = 0.8  # of tol, for coordinate descent, which measures the gap while the weights still move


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
        sample_weight: a factor on C for each item. An item with 0 is left out.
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
    cost = C * checked_sample_weight(sample_weight, len(table))
    duals = [Dual(cost * (y < 0) * -1, cost * (y > 0), 0.0, np.zeros(len(y)), y.copy()) for y in table.T]
    weights, bias = _solve(K, duals, tol)
    warn_unless_converged([dual.gap for dual in duals], tol, ADVICE, warning)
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
    cost = C * checked_sample_weight(sample_weight, len(table))
    duals = [Dual(-cost, cost, epsilon, np.zeros(len(y)), y.copy()) for y in table.T]
    weights, bias = _solve(K, duals, tol)
    warn_unless_converged([dual.gap for dual in duals], tol, ADVICE, warning)
    return shaped_like(targets, weights, bias)


def _solve(K: KernelMatrix, duals: list[Dual], tol: float) -> tuple[np.ndarray, np.ndarray]:
    tol = max(tol, ROUNDING * max(np.abs(dual.residuals).max() for dual in duals))
    unsolved = [dual for dual in duals if dual.gap > tol]  # a class without items, for one, is solved by its bias
    with closing(Convergence(K.options.progress, [dual.gap for dual in duals], tol)) as convergence, one_blas_thread():

        def report() -> None:
            convergence.update([dual.gap for dual in duals])

        if unsolved and K.lazy.ready_map().kind is Route.TILES:
            decompose(K.lazy, unsolved, tol, report)
        elif unsolved:
            product, diagonal = K.lazy.ready_map().product, K.diagonal()
            if starts := _starts(K, diagonal, unsolved, tol, convergence.bar):
                for dual, weights, scores in zip(unsolved, starts, product(np.stack(starts, axis=1)).T, strict=True):
                    dual.move_to(weights, dual.residuals - scores)
            minimise(product, diagonal, unsolved, tol, K.lazy.spare_bytes, MOST_PRODUCTS, SmallBlocks(K.lazy), report)
        report()
    return np.stack([dual.weights for dual in duals], axis=1), np.array([dual.bias() for dual in duals])


def _starts(K: KernelMatrix, diagonal: np.ndarray, duals: list[Dual], tol: float, bar: Progress) -> list[np.ndarray]:
    """Each problem's weights by a method that suits the route, or an empty list where there is none."""
    room, threads = K.lazy.spare_bytes, K.options.threads
    route = K.lazy.ready_map()
    if (rows := route.sparse_rows()) is not None:
        threads = int(np.clip(room // (8 * sum(rows.shape)), 1, threads))  # each has a weight for every feature
        return descend(rows, diagonal, duals, START_SHARE * tol, threads, bar)
    items = np.flatnonzero(duals[0].low < duals[0].high)
    usable = isinstance(route, PairMap) and diagonal.max() < LARGEST_VALUE and find_spec("sklearn")
    if usable and (gram := route.stored_block(items, room)) is not None:  # type: ignore[attr-defined]
        return fit_libsvm(gram, items, duals, tol, threads, room - gram.nbytes, bar)
    return []
