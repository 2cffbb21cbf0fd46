"""Support vector machines and ridge regression that take raw items and any kernel, at any size."""

from __future__ import annotations

import warnings
from inspect import signature
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from gapkernel.kernels.base import Collection, Kernel, Prepared
from gapkernel.matrix.operator import KernelMatrix
from gapkernel.models.model import Model
from gapkernel.models.solvers.problem import (
    ClassWeight,
    Problem,
    checked_sample_weight,
    class_factors,
    needs_float64,
    one_against_rest,
)
from gapkernel.models.solvers.ridge import Ridge
from gapkernel.models.solvers.svm import Svc, Svr
from gapkernel.sklearn.estimator import KernelEstimator, check_kernel, training_items


class KernelLearner(KernelEstimator):
    """An estimator whose fit is a `gk.Model`. `fit` takes the items, or `kernel.matrix(items)` to share with others."""

    _problem: type[Problem]  # whose settings are the estimator's parameters of the same names

    def _fit(self, X: Collection, targets: ArrayLike, sample_weight: ArrayLike | None, **labels: Any) -> Self:
        settings = signature(self._problem).parameters
        problem = self._problem(**{name: getattr(self, name) for name in settings if hasattr(self, name)})
        items, K = self._items_and_matrix(X)
        weights, bias = problem.solve(K, targets, sample_weight, ConvergenceWarning)
        # Weights that are too large for float32 in training are so in scoring too, and a large bias takes the digits.
        accuracy, rounding = problem.accuracy(targets, bias), np.finfo(np.float32).epsneg * np.abs(bias).max()
        coarse = K.dtype == np.float32 and (rounding > accuracy or needs_float64(K.lazy.diagonal(), weights, accuracy))
        kernel = self.kernel.with_options(dtype="float64") if coarse else self.kernel
        model, route = Model(kernel, items, weights, bias, **labels), K.route
        del weights, K  # pruning copies the weights again
        self.model_, self.route_ = model.pruned(), route
        return self

    def _items_and_matrix(self, X: Collection) -> tuple[Prepared, KernelMatrix]:
        if not isinstance(X, KernelMatrix):
            items = training_items(self.kernel, _iterable(X))
            return items, self.kernel.matrix(items)
        if X.kernel._key() != check_kernel(self.kernel)._key():  # type: ignore[attr-defined]
            raise ValueError(f"X is a matrix of {X.kernel!r}, but the learner's kernel is {self.kernel!r}")
        if X.items is None:
            raise ValueError(f"training needs kernel.matrix(X), of one collection with itself, not {X!r}")
        return Prepared(self.kernel, X.items, X.lazy.rows), X

    def predict(self, X: Collection) -> np.ndarray:
        """The class of each item, or for a regression its value."""
        check_is_fitted(self)
        return self.model_.predict(_iterable(X))


class KernelClassifier(ClassifierMixin, KernelLearner):
    """Two classes are one problem. More are one problem for each class, against all the others, and so are labels."""

    class_weight: ClassWeight

    def fit(self, X: Collection, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the items `X`, or on their `kernel.matrix`. An item whose sample weight is 0 is left out.

        `y` has each item's class. For several labels to an item, it has a column of 0 and 1 for each label.
        """
        validate_data(self, y=y, skip_check_array=True)  # which refuses None
        given = y.toarray() if issparse(y) else np.asarray(y)  # type: ignore[union-attr]
        if given.ndim == 2 and given.shape[1] > 1:
            return self._fit_labels(X, given, sample_weight)
        labels = column_or_1d(y, warn=True)
        for item, label in enumerate(np.asarray(y, object).ravel()):  # among names, NumPy would make NaN a class
            if label is None or (isinstance(label, float) and np.isnan(label)):
                raise ValueError(
                    f"y contains {'None' if label is None else 'NaN'} for item {item}; leave that item out"
                )
        check_classification_targets(labels)
        classes, signs = one_against_rest(labels)
        numbers, weights = classes.searchsorted(labels), checked_sample_weight(sample_weight, len(labels))
        weights *= class_factors(self.class_weight, classes.tolist(), numbers, weights)
        if len(np.unique(numbers[weights > 0])) < 2:
            raise ValueError("a classifier needs at least two classes, but at most one class has a weight above zero")
        self._fit(X, signs, weights, classes=classes)
        self.classes_ = classes
        return self

    def _fit_labels(self, X: Collection, table: np.ndarray, sample_weight: ArrayLike | None) -> Self:
        """`class_weight` applies within each label, to its classes 0 and 1."""
        for item, label in np.argwhere((table != 0) & (table != 1))[:1]:
            value = table[item].tolist()[label]
            raise ValueError(f"a y with several columns must hold 0 or 1 for each label, but item {item} has {value!r}")
        has, weights = (table == 1).astype(np.int8), checked_sample_weight(sample_weight, len(table))
        if self.class_weight is not None:
            factors = [class_factors(self.class_weight, [0, 1], own, weights) for own in has.T]
            weights = weights[:, None] * np.transpose(factors)
        self._fit(X, 2 * has - 1, weights, multilabel=True)
        self.classes_ = np.arange(table.shape[1])
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def decision_function(self, X: Collection) -> np.ndarray:
        """Each item's score for each class or label. Two classes have one score, and above 0 means `classes_[1]`."""
        check_is_fitted(self)
        return self.model_.scores(_iterable(X))


class KernelSVC(KernelClassifier):
    """A support vector classifier: LIBSVM's C-SVC, with one class against the rest if there are more than two.

    Args:
        kernel: any kernel. Its options, such as `n_jobs` and `max_memory`, apply to training and to scoring.
        C: the cost of a unit of hinge loss.
        class_weight: a factor on C for the items of each class, as {label: factor}. "balanced" gives every class the
            same total weight.
        tol: LIBSVM's stopping tolerance, the largest violation of the optimality conditions that is accepted.

    Attributes:
        model_: the `gk.Model`, whose items are the support vectors.
        classes_: the sorted classes, or with several labels the numbers of the columns of `y`.
        route_: how the matrix was multiplied, as in `KernelMatrix.route`.

    >>> import gapkernel as gk
    >>> from gapkernel.sklearn import KernelSVC
    >>> names, countries = ["Hamburg", "Marburg", "Okayama", "Toyama"], ["DE", "DE", "JP", "JP"]
    >>> KernelSVC(gk.Substring((1, 3))).fit(names, countries).predict(["Freiburg", "Wakayama"]).tolist()
    ['DE', 'JP']
    """

    _problem = Svc

    def __init__(self, kernel: Kernel, C: float = 1.0, class_weight: ClassWeight = None, tol: float = 1e-3) -> None:
        self.kernel = kernel
        self.C = C
        self.class_weight = class_weight
        self.tol = tol


class KernelSVR(RegressorMixin, KernelLearner):
    """Support vector regression: LIBSVM's ε-SVR.

    Args:
        kernel: any kernel. Its options apply to training and to scoring.
        C: the cost of each unit of error beyond `epsilon`.
        epsilon: the size of error that costs nothing.
        tol: LIBSVM's stopping tolerance, in the units of the targets.

    Attributes:
        model_: the `gk.Model`, whose items are the support vectors.
        route_: how the matrix was multiplied.

    >>> import gapkernel as gk
    >>> from gapkernel.sklearn import KernelSVR
    >>> KernelSVR(gk.Substring(1), C=10).fit(["aa", "bb"], [1, 3]).predict(["aa", "ab"]).round(2)
    array([1.1, 2. ])
    """

    _problem = Svr

    def __init__(self, kernel: Kernel, C: float = 1.0, epsilon: float = 0.1, tol: float = 1e-3) -> None:
        self.kernel = kernel
        self.C = C
        self.epsilon = epsilon
        self.tol = tol

    def fit(self, X: Collection, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the items `X` with a number for each. An item whose sample weight is 0 is left out."""
        validate_data(self, y=y, skip_check_array=True)  # which refuses None
        self._fit(X, column_or_1d(y, warn=True), sample_weight)
        if not len(self.model_.weights):
            message = (
                f"the model is a constant, since no target is further than epsilon={self.epsilon:g} from it, give or "
                f"take tol={self.tol:g}; epsilon, tol and C are in the units of y, so scale them or y to match"
            )
            warnings.warn(message, stacklevel=2)
        return self


class KernelRidge(MultiOutputMixin, RegressorMixin, KernelLearner):
    """Kernel ridge regression: (K + alpha · I) w = y − bias.

    Args:
        kernel: any kernel. Its options apply to training and to scoring.
        alpha: the strength of the regularisation.
        tol: the largest norm of the residual that is accepted, relative to that of `y` − bias.
        fit_intercept: whether the bias is the weighted mean of `y`. False makes it 0, as in scikit-learn's KernelRidge.

    Attributes:
        model_: the `gk.Model`.
        route_: how the matrix was multiplied.

    >>> import gapkernel as gk
    >>> from gapkernel.sklearn import KernelRidge
    >>> KernelRidge(gk.Substring(1)).fit(["aa", "bb"], [1, 3]).predict(["aa", "bb"]).round(2)
    array([1.5, 2.5])
    """

    _problem = Ridge
    fit_intercept = False  # for a regression that was pickled before there was this parameter

    def __init__(self, kernel: Kernel, alpha: float = 1.0, tol: float = 1e-6, fit_intercept: bool = True) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.tol = tol
        self.fit_intercept = fit_intercept

    def fit(self, X: Collection, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the items `X` with a number, or a row of numbers, for each. A sample weight of 0 leaves one out."""
        validate_data(self, y=y, skip_check_array=True)  # which refuses None
        return self._fit(X, y, sample_weight)


class KernelRidgeClassifier(KernelClassifier):
    """Kernel ridge regression on targets of ±1, with one class against the rest if there are more than two.

    Args:
        kernel, alpha, tol: as for `KernelRidge`.
        class_weight: a factor on the squared errors of each class's items, as for `KernelSVC`.

    Attributes:
        model_: the `gk.Model`.
        classes_: the sorted classes, or with several labels the numbers of the columns of `y`.
        route_: how the matrix was multiplied.

    >>> import gapkernel as gk
    >>> from gapkernel.sklearn import KernelRidgeClassifier
    >>> KernelRidgeClassifier(gk.Substring(1)).fit(["aa", "bb"], ["A", "B"]).predict(["abb"]).tolist()
    ['B']
    """

    _problem = Ridge

    def __init__(self, kernel: Kernel, alpha: float = 1.0, tol: float = 1e-6, class_weight: ClassWeight = None) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.tol = tol
        self.class_weight = class_weight


def _iterable(X: Any) -> Collection:
    """scikit-learn's estimators also accept an object that can do nothing but become an array."""
    if isinstance(X, KernelMatrix):
        raise TypeError("a fitted learner scores items, not a matrix; pass the items themselves")
    return np.asarray(X) if hasattr(X, "__array__") and not hasattr(X, "__iter__") else X
