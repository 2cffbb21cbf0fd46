"""Kernels of the distance between two items under another kernel: `kernel.rbf()` and `kernel.tanimoto()`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Encoded
from gapkernel.kernels.algebra import Unary
from gapkernel.kernels.algebra.engines import RbfEngine, TanimotoEngine
from gapkernel.kernels.value import check_number, parameter

INNER = "kernel__"  # goes before a path of the operand that would clash with `gamma`


class Rbf(Unary):
    """K = exp(gamma · (kernel(s, t) − kernel(s, s)/2 − kernel(t, t)/2))."""

    gamma: float = parameter(1.0, check_number)
    _suffix = ".rbf(gamma={gamma!r})"

    @property
    def parameters(self) -> dict[str, Any]:
        return {_outer(path): value for path, value in self.kernel.parameters.items()} | {"gamma": self.gamma}

    def replace(self, **paths: Any) -> Self:
        gamma = paths.pop("gamma", self.gamma)
        inner = self.kernel.replace(**{path.removeprefix(INNER): value for path, value in paths.items()})
        return self._copy(self._options, kernel=inner, gamma=gamma)

    def _continuous(self) -> list[str]:
        return [*map(_outer, self.kernel._continuous()), "gamma"]

    def _raw_engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine:
        wrt = tuple(path[1:] if path[0] == "kernel" else path for path in options.wrt if path != ("gamma",))
        inner = replace(self._wide_enough(options), wrt=wrt)
        if not (self.kernel._normalizes and self.gamma <= 1):  # the exponent magnifies errors by gamma · K(s, s)
            inner = replace(inner, dtype="float64")
        return RbfEngine([self.kernel._engine(rows, columns, inner)], rows, columns, options, gamma=self.gamma)


class Tanimoto(Unary):
    """K = kernel(s, t) / (kernel(s, s) + kernel(t, t) − kernel(s, t))."""

    _combination = TanimotoEngine
    _suffix = ".tanimoto()"

    def _magnified(self, *factors: float) -> float:
        return 4 * factors[0]  # the steepest slope of x / (1 − x) up to x = 1/2


def _outer(path: str) -> str:
    return INNER + path if path == "gamma" or path.startswith(INNER) else path
