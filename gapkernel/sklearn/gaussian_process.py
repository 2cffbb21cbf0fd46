"""A kernel in the form that scikit-learn's Gaussian processes fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels

from gapkernel.kernels.base import Collection, Kernel
from gapkernel.kernels.value import fitted_ranges, numbers_of, with_numbers
from gapkernel.sklearn.estimator import PREFIX, KernelParameters, check_kernel


class GPKernel(KernelParameters, kernels.GenericKernelMixin, kernels.Kernel):
    """`kernel` for `GaussianProcessRegressor` and `GaussianProcessClassifier`, which fit it by its exact gradient.

    `theta` holds the logarithms of the differentiable parameters, in alphabetical order of path and then by length.
    A parameter or a length weight of 0 has no logarithm, and stays 0. Results are float64 whatever the kernel's dtype,
    since a Cholesky factor needs that.

    Args:
        kernel: the starting point. After a fit, the fitted copy of this object holds the result here.
        bounds: {path: (low, high)}. The default is (1e-3, 1) for a decay and (1e-5, 1e5) for the rest.
        fixed: the paths that keep their values.

    >>> import gapkernel as gk
    >>> from gapkernel.sklearn import GPKernel
    >>> from sklearn.gaussian_process import GaussianProcessRegressor
    >>> process = GaussianProcessRegressor(GPKernel(gk.Subsequence(2)), optimizer=None).fit(["cat", "dog"], [1, 3])
    >>> process.predict(["dog"]).round(2)
    array([3.])
    """

    def __init__(
        self, kernel: Kernel, bounds: Mapping[str, tuple[float, float]] | None = None, fixed: Sequence[str] = ()
    ) -> None:
        self.kernel = check_kernel(kernel)
        self.bounds = bounds
        self.fixed = fixed
        self._ranges()  # which checks the other two

    def __call__(self, X: Collection, Y: Collection | None = None, eval_gradient: bool = False) -> Any:
        """The Gram matrix, and with `eval_gradient` also its derivatives by `theta`, stacked on a last axis."""
        if eval_gradient and Y is not None:
            raise ValueError("the gradient is only evaluated when Y is None")
        paths = list(self._ranges()) if eval_gradient else []
        gram, by_path = self.kernel.gradient(X, wrt=paths) if paths else (self.kernel.gram(X, Y), {})
        gram = gram.astype(np.float64, copy=False)
        if not eval_gradient:
            return gram
        numbers = numbers_of(self.kernel, paths)
        by_theta = np.dstack([np.empty((*gram.shape, 0)), *(by_path[p] for p in paths)]).compress(numbers > 0, axis=2)
        by_theta *= numbers[numbers > 0]  # the derivative by a logarithm
        return gram, by_theta

    def diag(self, X: Collection) -> np.ndarray:
        return self.kernel.diag(X).astype(np.float64, copy=False)

    def is_stationary(self) -> bool:
        return False

    @property
    def hyperparameters(self) -> list[kernels.Hyperparameter]:
        ranges = self._ranges()
        return [
            kernels.Hyperparameter(
                PREFIX + path, "numeric", ranges[path], int(sum(numbers_of(self.kernel, [path]) > 0))
            )
            if path in ranges
            else kernels.Hyperparameter(PREFIX + path, "numeric", "fixed")
            for path in sorted(self.kernel._continuous())
        ]

    @property
    def theta(self) -> np.ndarray:
        numbers = numbers_of(self.kernel, self._ranges())
        return np.log(numbers[numbers > 0])

    @theta.setter
    def theta(self, theta: np.ndarray) -> None:
        if len(theta) != self.n_dims:
            raise ValueError(f"theta must have {self.n_dims} entries, not {len(theta)}")
        self.kernel = with_numbers(self.kernel, self._ranges(), np.exp(theta))

    @property
    def bounds(self) -> Any:
        """The bounds of `theta`, which is what scikit-learn reads here. Those given by path are in `get_params()`."""
        return super().bounds

    @bounds.setter
    def bounds(self, by_path: Mapping[str, tuple[float, float]] | None) -> None:
        self._bounds = by_path

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {"bounds": self._bounds}

    def __repr__(self) -> str:
        given = {"bounds": self._bounds, "fixed": self.fixed}
        return f"GPKernel({self.kernel!r}{''.join(f', {name}={value!r}' for name, value in given.items() if value)})"

    def _ranges(self) -> dict[str, tuple[float, float]]:
        """The bounds of each path that is fitted, in the order of `theta`."""
        return dict(sorted(fitted_ranges(self.kernel, self._bounds, self.fixed).items()))
