"""What all solvers share: the checked targets and sample weights that go in, and the run over all the outputs."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.core.blas import one_blas_thread
from gapkernel.core.threads import Progress
from gapkernel.encoding.vectors import finite_floats
from gapkernel.kernels.value import check_number
from gapkernel.matrix.lazy import LazyMatrix

if TYPE_CHECKING:
    from gapkernel.matrix.operator import KernelMatrix

ClassWeight = Mapping[Any, float] | str | None


class Solved(NamedTuple):
    """The solution for a group of outputs."""

    weights: np.ndarray
    bias: np.ndarray
    error: float  # the largest of any output, in the sense of `tol`


class Problem(ABC):
    """A learner's settings, which are checked when it is made."""

    tol: float
    advice: str  # for the warning that `tol` was not reached

    def solve(
        self, K: KernelMatrix, targets: ArrayLike, sample_weight: ArrayLike | None = None, warning: type = UserWarning
    ) -> tuple[np.ndarray, Any]:
        """Find the weights and the bias. If `tol` is not reached, they are the best that were found.

        Args:
            K: the training items' matrix, from `kernel.matrix(X)`. It can serve any number of calls.
            targets: a number for each item, or a column of them for each output.
            sample_weight: a factor on each item's loss, or a column of them for each output. 0 leaves an item out.
            warning: the category of the warning that `tol` was not reached.

        Returns:
            The weights, in the shape of `targets`, and the bias. The scores are `K @ weights + bias`.
        """
        table, matrix = _checked_targets(targets, K.shape[0]), K.lazy
        importance, count = checked_sample_weight(sample_weight, *table.shape), table.shape[1]
        weights, bias, errors = np.zeros(table.shape), np.zeros(count), np.zeros(count)
        matrix.expect(count)
        with closing(Progress(K.options.progress, "training")) as bar, one_blas_thread():
            groups = math.ceil(count / self._outputs_that_fit(importance, matrix.spare_bytes))
            importance = np.broadcast_to(importance.reshape(len(table), -1), table.shape)
            for done, some in enumerate(np.array_split(np.arange(count), groups), 1):
                job = table[:, some].astype(np.float64), importance[:, some], bar if groups == 1 else Progress(False)
                while (solved := self._solve(matrix, *job)) is None:
                    matrix = matrix.widened()
                weights[:, some], bias[some], errors[some] = solved
                bar.update(done / groups)
        if not errors.max() <= self.tol:
            message = f"the solver did not converge: its error is {errors.max():.2g}, and tol is {self.tol:g}"
            warnings.warn(f"{message}; {self.advice}", warning, stacklevel=2)
        return (weights[:, 0], float(bias[0])) if np.asarray(targets).ndim == 1 else (weights, bias)

    def accuracy(self, targets: ArrayLike, bias: ArrayLike) -> float:
        """The most by which rounding may move a score."""
        return self.tol

    @abstractmethod
    def _outputs_that_fit(self, importance: np.ndarray, room: int) -> int:
        """How many outputs can be solved together in `room` bytes, under these sample weights."""

    @abstractmethod
    def _solve(self, K: LazyMatrix, targets: np.ndarray, importance: np.ndarray, bar: Progress) -> Solved | None:
        """Solve for a group of outputs, which are the columns of both arrays. None means that float32 is too coarse."""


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
    classes, numbers = np.unique(np.asarray(labels), return_inverse=True)
    if len(classes) < 2:
        found = f"only one class, {classes.tolist()[0]!r}" if len(classes) else "no items"
        raise ValueError(f"a classifier needs at least two classes, but the labels have {found}")
    signs = np.where(numbers[:, None] == np.arange(len(classes)), np.int8(1), np.int8(-1))
    return classes, signs[:, 1].copy() if len(classes) == 2 else signs


def _checked_targets(targets: ArrayLike, count: int) -> np.ndarray:
    """The targets of `count` items, with a column for each output. Signs of many classes stay in int8, to save room."""
    table = np.asarray(targets) if getattr(targets, "dtype", None) == np.int8 else finite_floats(targets, "targets")
    if not count:
        raise ValueError("X is empty; fitting needs at least one item")
    if table.ndim not in (1, 2) or len(table) != count or not table.size:
        raise ValueError(f"there are {count:,} items, but the targets have shape {table.shape}")
    return table.reshape(count, -1)


def checked_sample_weight(sample_weight: ArrayLike | None, count: int, outputs: int = 0) -> np.ndarray:
    """A weight for each item. Where the number of `outputs` is given, there may be a column of them for each."""
    weights = finite_floats(1.0 if sample_weight is None else sample_weight, "sample_weight")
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


def share_solved(errors: Sequence[float], first: float, tol: float) -> float:
    """The progress of errors that must fall from `first` to `tol`. Each digit takes about as long as the one before."""
    left = sum(math.log(max(error, tol) / tol) for error in errors) / len(errors)
    return max(1 - left / math.log(2 + first / tol), 0)
