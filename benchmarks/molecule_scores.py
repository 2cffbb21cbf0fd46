"""Gaussian processes on SMILES strings, as in FlowMO (Moss and Griffiths 2020): 20 random splits of 90:10."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, WhiteKernel
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

import gapkernel as gk
from benchmarks.measuring import Data, Row
from gapkernel.sklearn import GPKernel

PUBLISHED_RMSE = {"Photoswitch": "26.0 ± 3.6", "ESOL": "0.65 ± 0.04", "FreeSolv": "1.29 ± 0.22"}
KERNELS = {
    "Subsequence((1, 5)) of letters, fitted decays": gk.Subsequence((1, 5), match_decay=0.5),
    "The same of SMILES tokens": gk.Subsequence((1, 5), match_decay=0.5, tokenizer="smiles"),
    "Tanimoto of 1 to 5 tokens": gk.Substring((1, 5), tokenizer="smiles", normalize=False).tanimoto(),
}
STARTING_DECAYS = 0.1, 0.5, 0.9


def run(data: Data, splits: int = 20) -> Iterator[Row]:
    for (name, published), (title, kernel) in itertools.product(PUBLISHED_RMSE.items(), KERNELS.items()):
        if corpus := data.corpus(f"smiles_{name.lower()}.tsv"):
            kernel = kernel.with_options(dtype="float32", n_jobs=1)
            error = partial(split_error, kernel, corpus.items, np.array(corpus.labels, float))
            errors = Parallel(n_jobs=-1)(map(delayed(error), range(splits)))
            yield {
                "data": name,
                "kernel": f"{title}, Gaussian process, {splits} splits",
                "ours": f"RMSE {np.mean(errors):#.3g} ± {np.std(errors):#.2g}",
                "published": f"RMSE {published} (FlowMO)",
            }


def split_error(kernel: gk.Kernel, smiles: list[str], values: np.ndarray, seed: int) -> float:
    """The test RMSE of one split. Its fit sees its own training molecules only, and no other split's result."""
    train, test, known, truth = train_test_split(smiles, values, test_size=0.1, random_state=seed)

    def fit(start: gk.Kernel, optimizer: Callable[..., Any] | None) -> GaussianProcessRegressor:
        covariance = ConstantKernel(1.0) * GPKernel(start) + WhiteKernel(0.1)
        return GaussianProcessRegressor(covariance, optimizer=optimizer, normalize_y=True).fit(train, known)

    # The likelihood can have two peaks, and a value is much cheaper than a restart.
    starts = [kernel.replace(decay=decay) for decay in STARTING_DECAYS] if "decay" in kernel.parameters else [kernel]
    start = max(starts, key=lambda start: fit(start, None).log_marginal_likelihood_value_)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* upper bound 1.0", ConvergenceWarning)  # a decay of 1 is a fair result
        process = fit(start, partial(optimize, count=len(train)))
    return root_mean_squared_error(truth, process.predict(test))


def optimize(objective: Callable[..., Any], start: np.ndarray, bounds: np.ndarray, count: int) -> tuple[Any, float]:
    """L-BFGS-B on the loss per molecule. Its first step is the whole gradient, which for the sum ends at the bounds."""

    def mean_loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = objective(theta)
        return loss / count, gradient / count

    result = minimize(mean_loss, start, method="L-BFGS-B", jac=True, bounds=bounds, options={"ftol": 1e-4})
    return result.x, result.fun * count
