"""What all solvers share: the checked targets and sample weights that go in, and the report of how far they came."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.core.threads import Progress
from gapkernel.kernels.value import check_number

ClassWeight = Mapping[Any, float] | str | None
Product = Callable[[np.ndarray], np.ndarray]  # K @ V, in float64 and with a column for each output
Solution = tuple[np.ndarray, np.ndarray | float]  # the weights, in the shape of the targets, and the bias


def one_against_rest(labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Turn labels into the targets of a classifier.

    Args:
        labels: each item's class.

    Returns:
        The sorted classes, and signs of ±1 with a column for each class. Two classes need only one sign for each
        item, which is +1 for the second class.

    >>> one_against_rest(["spam", "ham", "spam"])
    (array(['ham', 'spam'], dtype='<U4'), array([ 1, -1,  1], dtype=int8))
    """
    if np.ndim(labels) != 1:
        raise ValueError(f"there must be one label for each item, but the labels have shape {np.shape(labels)}")
    classes, numbers = np.unique(np.asarray(labels), return_inverse=True)
    if len(classes) < 2:
        found = f"only one class, {classes.tolist()[0]!r}" if len(classes) else "no items"
        raise ValueError(f"a classifier needs at least two classes, but the labels have {found}")
    signs = np.where(numbers[:, None] == np.arange(len(classes)), np.int8(1), np.int8(-1))
    return classes, signs[:, 1].copy() if len(classes) == 2 else signs


def checked_targets(targets: ArrayLike, shape: tuple[int, int]) -> np.ndarray:
    """The targets for a matrix of this shape, with a column for each output. Any but int8 become float64."""
    count, table = shape[0], _real_numbers(targets, "targets")
    if shape[1] != count:
        raise ValueError(f"training needs the matrix of one collection with itself, not one of shape {shape}")
    if not count:
        raise ValueError("X is empty; fitting needs at least one item")
    if table.ndim not in (1, 2) or len(table) != count or not table.size:
        raise ValueError(f"there are {count:,} items, but the targets have shape {table.shape}")
    return table.reshape(count, -1)


def checked_sample_weight(sample_weight: ArrayLike | None, count: int, outputs: int = 0) -> np.ndarray:
    """A weight for each item. Where the number of `outputs` is given, there may be a column of them for each."""
    weights = _real_numbers(1.0 if sample_weight is None else sample_weight, "sample_weight")
    if weights.shape not in ((), (count,)) and not (outputs and weights.shape == (count, outputs)):
        raise ValueError(f"there are {count:,} items, but sample_weight has shape {weights.shape}")
    weights = np.full(weights.shape or count, weights, np.float64)
    for place in np.argwhere(weights < 0)[:1]:
        raise ValueError(f"sample_weight must not be negative, but it is {weights[*place]:g} for item {place[0]}")
    if not weights.any(axis=0).all():
        raise ValueError("every sample weight is zero, so no item is left to train on")
    return weights


def class_factors(
    class_weight: ClassWeight, classes: Sequence[Any], places: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The factor on each item's sample weight, from the place of its class. "balanced" gives all the same total."""
    if class_weight is None:
        return np.ones(len(places))
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(places, weights)
        return (totals[totals > 0].mean() / np.where(totals > 0, totals, np.inf))[places]
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict of label: factor, not {class_weight!r}")
    # A fold may lack a class. A label is taken for a mistake only if some class is also left without a factor.
    if (unknown := class_weight.keys() - set(classes)) and set(classes) - class_weight.keys():
        raise ValueError(f"class_weight has the label {min(unknown, key=repr)!r}, which is not among the labels of y")
    factors = [check_number(f"class_weight[{name!r}]", class_weight.get(name, 1), zero=True) for name in classes]
    return np.array(factors)[places]


def needs_float64(diagonal: np.ndarray, weights: np.ndarray, tol: float) -> bool:
    """Whether K has only float32's digits, and their rounding can move a score under these weights by over `tol`.

    An entry errs by up to half an ulp of sqrt(K[i, i] · K[j, j]), and the errors of a row add up like a random walk.
    """
    if diagonal.dtype != np.float32:
        return False
    with np.errstate(over="ignore"):
        spread = np.sqrt(float(diagonal.max()) * np.abs(np.einsum("i,i...,i...", diagonal, weights, weights)).max())
    return bool(np.finfo(np.float32).eps / 2 * spread > tol)


def shaped_like(targets: ArrayLike, weights: np.ndarray, bias: np.ndarray) -> Solution:
    """Drop the axis of outputs if the targets have none."""
    return (weights[:, 0], float(bias[0])) if np.asarray(targets).ndim == 1 else (weights, bias)


def _real_numbers(given: ArrayLike, name: str) -> np.ndarray:
    values = np.asarray(given)
    if values.dtype.kind not in "biufO":
        raise ValueError(f"{name} must be real numbers, not {values.dtype}")
    values = values if values.dtype == np.int8 else values.astype(np.float64, copy=False)  # signs of many classes
    for item, *_ in np.argwhere(~np.isfinite(np.atleast_1d(values)))[:1]:
        raise ValueError(f"{name} must be finite, but item {item} has NaN or infinity")
    return values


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
