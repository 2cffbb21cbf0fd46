"""Telling the user how far a solver has come, and when it has given up."""

from __future__ import annotations

import warnings

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.core.progress import Progress


class NotConvergedWarning(UserWarning):
    """A solver stopped before it reached `tol`. The weights are the best that it found."""


class Convergence:
    """A progress bar for errors that must fall to `tol`. Each digit takes about as long as the one before."""

    def __init__(self, show: bool | None, first_errors: ArrayLike, tol: float) -> None:
        self.bar, self.tol = Progress(show, "training"), tol
        self._digits = self._digits_left(first_errors)

    def update(self, errors: ArrayLike) -> None:
        self.bar.update(max(1 - self._digits_left(errors) / self._digits, 0) if self._digits else 1)

    def close(self) -> None:
        self.bar.close()

    def _digits_left(self, errors: ArrayLike) -> float:
        return float(np.log10(np.maximum(errors, self.tol) / self.tol).sum())


def warn_unless_converged(errors: ArrayLike, tol: float, advice: str, category: type[Warning]) -> None:
    if not (worst := np.max(errors)) <= tol:
        message = f"the solver did not converge: its error is {worst:.2g}, and tol is {tol:g}; {advice}"
        warnings.warn(message, category, stacklevel=3)
