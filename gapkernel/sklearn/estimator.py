"""What the estimators share: they hold a kernel, have its parameters, and take raw items in place of a table."""

from __future__ import annotations

from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from gapkernel.kernels.base import Collection, Kernel, Prepared

PREFIX = "kernel__"


class KernelParameters:
    """Gives an estimator the parameter `kernel__<path>` for each path of its kernel.

    scikit-learn sets a nested parameter by changing its owner in place. A kernel cannot change, so it is replaced.
    """

    kernel: Kernel

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)  # type: ignore[misc]
        if deep and isinstance(self.kernel, Kernel):
            params |= {PREFIX + path: value for path, value in self.kernel.parameters.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        own = {name: value for name, value in params.items() if not name.startswith(PREFIX)}
        paths = {name.removeprefix(PREFIX): value for name, value in params.items() if name not in own}
        if paths:
            own["kernel"] = check_kernel(own.get("kernel", self.kernel)).replace(**paths)
        return super().set_params(**own)  # type: ignore[misc]


class KernelEstimator(KernelParameters, BaseEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        accepted = tags.input_tags
        accepted.string = accepted.dict = accepted.sparse = True
        tags.no_validation = True  # the kernel checks the items, which have no columns to count
        return tags


def check_kernel(kernel: Any) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a gapkernel kernel, such as gk.Subsequence(5), not {kernel!r}")
    return kernel


def training_items(kernel: Any, X: Collection) -> Prepared:
    if not len(training := check_kernel(kernel)._prepared(X, "X")):
        raise ValueError("X is empty; fitting needs at least one item")
    return training
