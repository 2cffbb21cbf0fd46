"""A trained model: a kernel, some items, and a weight for each of them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.cached import Locks
from gapkernel.core.errors import UnsupportedError
from gapkernel.core.feature_map import FeatureWeights
from gapkernel.core.options import OptionKeywords, Options, takes_options
from gapkernel.core.options import options as default_options
from gapkernel.encoding.alphabet import Symbols
from gapkernel.encoding.collection import Items, as_items, snapshot
from gapkernel.kernels.algebra.attribution import attribution
from gapkernel.kernels.base import Collection, Kernel, Prepared
from gapkernel.kernels.value import check_flag, check_whole
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.models import positions
from gapkernel.models.file import write_model
from gapkernel.models.items import take_items
from gapkernel.numerics.wide import Wide


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Model:
    """f(x) = Σ_j weights[j] · K(x, items[j]) + bias.

    On first use, a model folds its items into one weight for each feature, if its kernel allows that. Scoring then
    costs the same however many items it has. A model cannot change, and may be used from several threads.

    Args:
        kernel: any kernel.
        items: a collection that the kernel reads, such as an SVM's support vectors.
        weights: a number for each item, or a row of numbers with one for each output.
        bias: one number, or one for each output.
        classes: for a classifier, two classes if there is one output, and otherwise one class for each output.
        multilabel: each output is a label that an item may have or lack, and `classes` has a name for each.
        calibration: for `probabilities`, a slope and an intercept for each output.
        reading: the flags with which the `gapkernel` command read the items, and which it applies to new ones.

    >>> model = gk.Model(gk.Substring(2, normalize=False), ["good", "bad"], [1, -1], classes=["no", "yes"])
    >>> model.scores(["food", "sad"])
    array([ 2., -1.])
    """

    kernel: Kernel
    items: Items
    weights: np.ndarray
    bias: float | np.ndarray
    classes: np.ndarray | None
    multilabel: bool
    calibration: np.ndarray | None
    reading: Mapping[str, Any]

    def __init__(
        self,
        kernel: Kernel,
        items: Collection,
        weights: ArrayLike,
        bias: ArrayLike = 0.0,
        classes: Any = None,
        *,
        multilabel: bool = False,
        calibration: ArrayLike | None = None,
        reading: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"kernel must be a kernel, such as gapkernel.Substring(), not {kernel!r}")
        own = snapshot(items.items if isinstance(items, Prepared) else as_items(items, "items"))
        encoded = kernel._encoded(items if isinstance(items, Prepared) else own, "items")
        weights = _check_weights(weights, len(encoded))
        vars(self).update(
            kernel=kernel,
            items=own,
            weights=weights,
            bias=_check_bias(bias, weights),
            multilabel=check_flag("multilabel", multilabel),
            classes=_check_classes(classes, weights, multilabel),
            calibration=_check_calibration(calibration, weights),
            reading=_check_reading(reading),
        )
        self._prepared: Prepared
        self._table: np.ndarray  # the weights by [item, output]
        self._folds: dict[Options, FeatureWeights]  # the latest fold, by the options that decide its values
        self._lock: Locks
        table = weights.reshape(len(weights), count_outputs(weights))
        vars(self).update(_prepared=Prepared(kernel, own, encoded), _table=table, _folds={}, _lock=Locks())

    @takes_options
    def scores(self, X: Collection, **options: Unpack[OptionKeywords]) -> np.ndarray:
        """f for each item of `X`.

        Returns:
            An array of shape (len(X),), or (len(X), outputs) if the weights have two axes.

        >>> gk.Model(gk.Substring(2, normalize=False), ["good", "bad"], [1, -1], bias=0.5).scores(["food"])
        array([2.5])
        """
        resolved = self.kernel._resolve(options)
        return self._result(self._sums(X, resolved) + self.bias, resolved)

    @takes_options
    def predict(self, X: Collection, **options: Unpack[OptionKeywords]) -> np.ndarray:
        """The class of each item of `X`, or its scores if the model has no classes.

        Returns:
            With several outputs, the class whose score is highest. With one, `classes[1]` for a score above 0.
            With `multilabel`, an array like the scores, which has 1 where a score is above 0, and 0 elsewhere.

        >>> gk.Model(gk.Substring(2), ["good", "bad"], [1, -1], classes=["no", "yes"]).predict(["food", "sad"]).tolist()
        ['yes', 'no']
        """
        scores = self.scores(X, **options)
        if self.multilabel:
            return (scores > 0).astype(np.int64)
        return scores if self.classes is None else self.classes[best_classes(scores)]

    @takes_options
    def probabilities(self, X: Collection, **options: Unpack[OptionKeywords]) -> np.ndarray:
        """A probability for each score of the items `X`, from the model's `calibration`.

        Returns:
            An array like `scores(X)`. One output gives the probability of `classes[1]`. Several classes have
            probabilities that sum to 1, and each of several labels has its own.

        >>> model = gk.Model(gk.Substring(2), ["good", "bad"], [1, -1], calibration=[[2, 0]])
        >>> model.probabilities(["good", "fair"]).round(2)
        array([0.88, 0.5 ])
        """
        self.calibrated(np.zeros((0, self._table.shape[1])))  # this refuses a model without one, before the work
        return self.calibrated(self.scores(X, **options))

    def calibrated(self, scores: ArrayLike) -> np.ndarray:
        """The `probabilities` for `scores` that you already have: 1 / (1 + exp(−slope · score − intercept)).

        >>> gk.Model(gk.Substring(2), ["good", "bad"], [1, -1], calibration=[[2, 0]]).calibrated([0.0])
        array([0.5])
        """
        if self.calibration is None:
            raise ValueError("this model has no calibration; train it with --probability, or give it calibration=")
        scores, (slopes, intercepts) = np.asarray(scores), self.calibration.T
        with np.errstate(under="ignore"):  # by logarithms, so that classes still compare where all are improbable
            logarithms = -np.logaddexp(0, -(slopes * scores + intercepts))
            if len(slopes) > 1 and not self.multilabel:
                logarithms -= np.logaddexp.reduce(logarithms, axis=-1, keepdims=True)
            return np.exp(logarithms).astype(np.result_type(scores, np.float32))

    @takes_options
    def attribute(self, s: Any, **options: Unpack[OptionKeywords]) -> np.ndarray:
        """A weight for each position of the sequence `s`. Together they make f(s) − bias.

        Returns:
            An array with a row for each symbol, or for each token if the kernel has a tokenizer. It has a last axis
            by output if the weights have one.

        >>> gk.Model(gk.Substring(2, normalize=False), ["good", "bad"], [1, -1]).attribute("food")
        array([0. , 0.5, 1. , 0.5])
        """
        resolved = self.kernel._resolve(options)
        found = self._from_fold("attribute", resolved, s)
        if found is None:
            with default_options(**{**self.kernel._options, **options}):  # so that they reach the kernel's operands
                found = attribution(s, replace(self._prepared, kernel=self.kernel.with_options(**options)), self._table)
        return self._result(found, resolved)

    @takes_options
    def mutations(self, s: Any, alphabet: Symbols, **options: Unpack[OptionKeywords]) -> np.ndarray:
        """The change in f when one position of the sequence `s` takes one symbol of `alphabet`.

        Args:
            s: a sequence. If the kernel has a tokenizer, the positions of a text are its tokens.
            alphabet: the symbols to try, as a string or a list of tokens.

        Returns:
            An array by [position, symbol], with a last axis by output if the weights have one.

        >>> gk.Model(gk.Substring(2, normalize=False), ["good", "bad"], [1, -1]).mutations("god", "bg")
        array([[-1.,  0.],
               [-2., -2.],
               [-1., -1.]])
        """
        resolved = self.kernel._resolve(options)
        s = positions.tokenized(self.kernel, positions.check_sequence(self.kernel, s, "mutations"))
        symbols = positions.check_symbols(alphabet, s)
        found = self._from_fold("mutations", resolved, s, symbols)
        if found is None:
            found = positions.scored_mutations(self._sums, s, symbols, resolved)
        return self._result(found, resolved)

    @takes_options
    def scan(self, s: Any, width: int, step: int = 1, **options: Unpack[OptionKeywords]) -> np.ndarray:
        """f of each `s[i : i + width]`, for i = 0, step, 2 · step and so on, as long as the slice is whole.

        Returns:
            A score for each slice, with a last axis by output if the weights have one.

        >>> gk.Model(gk.Substring(2, normalize=False), ["good", "bad"], [1, -1]).scan("goodbad", 3, step=2)
        array([ 2.,  1., -2.])
        """
        resolved, width, step = self.kernel._resolve(options), check_whole("width", width), check_whole("step", step)
        s = positions.check_sequence(self.kernel, s, "scan")
        found = self._from_fold("scan", resolved, s, width, step)
        if found is None:
            found = positions.scored_windows(self._sums, s, width, step, resolved)
        return self._result(found + self.bias, resolved)

    @takes_options
    def top_features(self, k: int = 20, **options: Unpack[OptionKeywords]) -> list[tuple[Any, Any]]:
        """The `k` features whose weights are largest in magnitude, leaving out any whose weight is 0.

        Returns:
            (name, weight) for each, named as by `kernel.features`. If the model's weights have two axes, a feature's
            weight is an array by output, and its largest magnitude decides the order.

        >>> gk.Model(gk.Substring(2, normalize=False), ["aaab", "ba"], [1, -3]).top_features(2)
        [(('b', 'a'), -3.0), (('a', 'a'), 2.0)]
        """
        resolved, k = self.kernel._resolve(options), check_whole("k", k, least=0)
        if not (k and self.weights.any()):
            return []
        found = self._fold(resolved).top_features(k)
        if found is None:
            found = _listed_top_features(self._prepared, self._table, k)
        return [(name, row.item() if self.weights.ndim == 1 else row) for name, row in found if row.any()]

    @takes_options
    def window_scores(self, **options: Unpack[OptionKeywords]) -> Iterator[tuple[list[str], np.ndarray]]:
        """f of every sequence that is one window long, for a window kernel with an alphabet. deltaSVM reads these.

        Returns:
            Batches of (windows, their scores). If both strands count, a window stands for its reverse complement too.

        >>> kernel = gk.GappedKmer(2, informative=1, alphabet="AB", normalize=False)
        >>> list(gk.Model(kernel, ["AB"], [1]).window_scores())
        [(['AA', 'AB', 'BA', 'BB'], array([1., 2., 0., 1.]))]
        """
        resolved = self.kernel._resolve(options)
        batches = self._from_fold("window_scores", resolved) or positions.scored_words(
            self.kernel, self._sums, resolved
        )
        return ((texts, self._result(sums + self.bias, resolved)) for texts, sums in batches)

    def pruned(self) -> Model:
        """The same model without the items whose weights are all 0.

        >>> gk.Model(gk.Substring(2), ["good", "fair", "bad"], [1, 0, -1]).pruned().items
        ['good', 'bad']
        """
        kept = np.flatnonzero(self._table.any(axis=1))
        if len(kept) == len(self.weights):
            return self
        items = Prepared(self.kernel, take_items(self.items, kept), self._prepared.encoded.take(kept))
        return self.replace(items=items, weights=self.weights[kept])

    def replace(self, **changes: Any) -> Model:
        """A copy of the model in which `changes` replace some of the constructor's arguments.

        >>> gk.Model(gk.Substring(2), ["good", "bad"], [1, -1]).replace(bias=1).scores(["good"])
        array([2.])
        """
        return replace(self, **{"items": self._prepared} | changes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path`, which `gapkernel.load` reads. An older file stays until the new one is whole.

        The file holds no code, so a function that the kernel uses must be passed to `load` again. Nor does it hold
        the options that the kernel carries, which belong to a machine.

        >>> import tempfile, gapkernel as gk
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gk.Model(gk.Substring(2), ["good", "bad"], [1, -1]).save(f"{folder}/tone.model")
        ...     gk.load(f"{folder}/tone.model")
        <Model of 2 items, on Substring(length=2)>
        """
        write_model(path, self._prepared, self.weights, self.bias, self.classes, **self._keywords())

    def __repr__(self) -> str:
        outputs = f" and {self.weights.shape[1]} outputs" if self.weights.ndim == 2 else ""
        return f"<Model of {len(self.weights):,} items{outputs}, on {self.kernel!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The encoding and the fold are private and may change between releases, so they are made again.
        return partial(Model, **self._keywords()), (self.kernel, self.items, self.weights, self.bias, self.classes)

    def _keywords(self) -> dict[str, Any]:
        """The constructor's keyword arguments that are not at their defaults."""
        found = {"multilabel": self.multilabel or None, "calibration": self.calibration}
        found["reading"] = dict(self.reading) or None
        return {name: value for name, value in found.items() if value is not None}

    def _fold(self, options: Options) -> FeatureWeights:
        """The model as a weight for each feature. A kernel with too many features gives weights that go by tiles."""
        key = replace(options, n_jobs=None, progress=None)
        with self._lock():
            if key not in self._folds:
                self._folds.clear()
                items = self._prepared.encoded
                self._folds[key] = LazyMatrix(self.kernel, items, items, options).ready_map().fold(self._table)
            return self._folds[key]

    def _sums(self, X: Collection, options: Options) -> np.ndarray:
        """f − bias by [item, output], in float64."""
        items = self.kernel._encoded(X, "X")
        items.check_comparable(self._prepared.encoded)
        if not (len(items) and len(self._table)):
            return np.zeros((len(items), self._table.shape[1]))
        return self._fold(options).scores(items, Wide.ones(len(items)), options)

    def _from_fold(self, method: str, options: Options, *arguments: Any) -> Any:
        """What the family's explainer reads off the folded weights, or None where it cannot."""
        explainer = self.kernel._explainer
        if not (explainer and explainer.folded and len(self._table)):
            return None
        weights = self._fold(options)
        reader = explainer.folded(self.kernel, getattr(weights, "raw", weights), options)
        return reader and getattr(reader, method)(*arguments)

    def _result(self, by_output: np.ndarray, options: Options) -> np.ndarray:
        """The array in the type that was asked for, and without its last axis if the weights have just one."""
        if not np.abs(by_output).max(initial=0) <= np.finfo(options.dtype).max:
            raise OverflowError(f"a score is too large for {options.dtype}; use smaller weights, or normalize=True")
        with np.errstate(under="ignore"):
            return (by_output[..., 0] if self.weights.ndim == 1 else by_output).astype(options.dtype, copy=False)


def best_classes(scores: np.ndarray) -> np.ndarray:
    """For each row of a classifier's scores, the place of its class."""
    return (scores.ravel() > 0).astype(np.intp) if count_outputs(scores) == 1 else scores.argmax(axis=1)


def _listed_top_features(items: Prepared, weights: np.ndarray, k: int) -> list[tuple[Any, np.ndarray]]:
    """The `k` features with the largest weight in any output, found by listing every feature of the items."""
    try:
        features, names = items.kernel.features(items)
    except UnsupportedError:
        raise UnsupportedError(
            f"the features of {items.kernel!r} cannot be listed; attribute and mutations explain single items"
        ) from None
    by_feature = features.T @ weights
    best = np.argsort(-np.abs(by_feature).max(axis=1), kind="stable")[:k]
    return [(names[column], by_feature[column]) for column in best]


def _check_weights(weights: Any, count: int) -> np.ndarray:
    numbers = _finite(weights, "weights")
    if numbers.ndim not in (1, 2) or len(numbers) != count or 0 in numbers.shape[1:]:
        way_out = "; pass their transpose" if numbers.ndim == 2 and numbers.shape[1] == count else ""
        raise ValueError(
            f"weights must have a row for each item, so shape ({count},) or ({count}, outputs), "
            f"not {numbers.shape}{way_out}"
        )
    return numbers


def _check_bias(bias: Any, weights: np.ndarray) -> float | np.ndarray:
    """A float for weights of shape (n,), and otherwise a number for each output."""
    numbers, outputs = _finite(bias, "bias"), count_outputs(weights)
    if numbers.shape not in ((), (outputs,)):
        raise ValueError(f"bias must be one number, or one for each of the {outputs} outputs, not {numbers.shape}")
    return numbers.item() if weights.ndim == 1 else np.broadcast_to(numbers, outputs)


def _check_classes(classes: Any, weights: np.ndarray, multilabel: bool) -> np.ndarray | None:
    if classes is None:
        return None
    if isinstance(classes, str | bytes | Set) or not isinstance(classes, Iterable):
        raise TypeError(f"classes must list the classes in order, not be a {type(classes).__name__}")
    labels, outputs = list(classes), count_outputs(weights)
    binary = outputs == 1 and not multilabel
    if len(labels) != outputs + binary:
        needed = "one output needs 2 classes" if binary else f"{outputs} outputs need {outputs} classes"
        raise ValueError(f"{needed}, but classes has {len(labels)}")
    if len(set(labels)) < len(labels):
        raise ValueError("classes lists a class twice; list each once")
    if isinstance(classes, np.ndarray):
        array = classes.copy()
    elif len(set(map(type, labels))) == 1 and np.isscalar(labels[0]) and np.array(labels).tolist() == labels:
        array = np.array(labels)
    else:  # NumPy would turn [1, "a"] into text and tuples into rows, and would drop a final "\0"
        array = np.fromiter(labels, object, len(labels))
    array.flags.writeable = False
    return array


def _check_calibration(calibration: Any, weights: np.ndarray) -> np.ndarray | None:
    if calibration is None:
        return None
    numbers, shape = _finite(calibration, "calibration"), (count_outputs(weights), 2)
    if numbers.shape != shape:
        raise ValueError(
            f"calibration needs a slope and an intercept for each output, so shape {shape}, not {numbers.shape}"
        )
    return numbers


def _check_reading(reading: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """A read-only copy, as a file would give it back."""
    try:
        return MappingProxyType(json.loads(json.dumps({**(reading or {})})))
    except TypeError as error:
        raise TypeError(f"reading must be a dict of values that JSON can hold ({error})") from None


def count_outputs(weights: np.ndarray) -> int:
    return 1 if weights.ndim == 1 else weights.shape[1]


def _finite(given: Any, name: str) -> np.ndarray:
    if np.ma.is_masked(given):
        raise ValueError(f"{name} has masked entries; fill them in, as with .filled(0)")
    array = np.asarray(given)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real numbers in a dense array, not {type(given).__name__} of {array.dtype}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must hold no NaN or infinity")
    numbers = np.array(array, np.float64, order="C")
    numbers.flags.writeable = False
    return numbers
