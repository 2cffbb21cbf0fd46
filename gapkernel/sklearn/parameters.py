"""A kernel's parameters as parameters of the estimator that holds it."""

from __future__ import annotations

from typing import Any, Self

from gapkernel.kernels.base import Kernel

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


def check_kernel(kernel: Any) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a gapkernel kernel, such as gk.Subsequence(5), not {kernel!r}")
    return kernel
