"""Support vector machines on a stored matrix, by scikit-learn's copy of LIBSVM."""

from __future__ import annotations

import warnings
from multiprocessing.pool import ThreadPool

import numpy as np

from gapkernel.core.threads import POLL, Progress
from gapkernel.models.solvers.dual import Dual

# LIBSVM needs a few iterations for each item, unless K has a low rank and C is large. The quasi-Newton solver is
# quicker there, so it takes over.
ITERATIONS_PER_ITEM = 200
LARGEST_VALUE = 1e30  # LIBSVM keeps kernel values in float32
CACHE_BYTES = 2**27


def fit_libsvm(
    gram: np.ndarray, items: np.ndarray, duals: list[Dual], tol: float, threads: int, room: int, progress: Progress
) -> list[np.ndarray]:
    """The weights that solve each problem. `gram` is the matrix of `items`, and all other weights are 0."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import SVC, SVR

    threads = min(threads, len(duals))
    settings = {
        "kernel": "precomputed",
        "tol": tol,
        "max_iter": ITERATIONS_PER_ITEM * len(items),
        "cache_size": max(min(room / threads, CACHE_BYTES), 1) / 2**20,
    }

    def solve(dual: Dual) -> np.ndarray:
        low, high, weights = dual.low[items], dual.high[items], np.zeros(len(dual.weights))
        regression = (low == -high).all()
        machine = SVR(epsilon=dual.epsilon, **settings) if regression else SVC(random_state=0, **settings)
        machine.fit(gram, dual.residuals[items], sample_weight=np.maximum(high, -low))
        weights[items[machine.support_]] = machine.dual_coef_[0]
        return weights

    # LIBSVM cannot be told to stop. This pool does not wait for its threads, so Ctrl-C returns at once, and a solve
    # that has begun runs out in the background.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), ThreadPool(threads) as pool:
        jobs = [pool.apply_async(solve, (dual,)) for dual in duals]
        for job in jobs:
            while not job.ready():
                job.wait(POLL)
                progress.update(sum(other.ready() for other in jobs) / len(jobs))
        return [job.get() for job in jobs]
