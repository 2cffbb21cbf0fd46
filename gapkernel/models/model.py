"""A trained model: a kernel, some items, and a weight for each of them."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from inspect import signature
from pathlib import Path
from types import MappingProxyType
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.advice import advice
from gapkernel.cached import Locks
from gapkernel.core.errors import ItemError, UnsupportedError
from gapkernel.core.options import OptionKeywords, Options, takes_options
from gapkernel.core.options import options as default_options
from gapkernel.encoding.alphabet import Symbols
from gapkernel.encoding.collection import Encoded
from gapkernel.encoding.operands import operand_of
from gapkernel.encoding.vectors import finite_floats
from gapkernel.formats.records import ReadError
from gapkernel.formats.sources import Source
from gapkernel.kernels.algebra import Operation, leaves
from gapkernel.kernels.algebra.attribution import attribution
from gapkernel.kernels.base import Collection, Kernel, Prepared
from gapkernel.kernels.lsgkm import LSGKM
from gapkernel.kernels.value import check_flag, check_whole
from gapkernel.matrix.lazy import LazyMatrix, checked_vectors
from gapkernel.matrix.plan import Plan
from gapkernel.models import positions
from gapkernel.models.dna import DnaFolding, linear_part
from gapkernel.models.file import read_model, write_model
from gapkernel.models.folding import Folding
from gapkernel.numerics.wide import TOLERANCE

Functions = Callable[..., Any] | Sequence[Callable[..., Any]] | None

BLOCK_ENTRIES = 2**20  # the most values that `unmatched` holds at a time


class Model:
    """f(x) = Σ_j weights[j] · K(x, items[j]) + bias.

    Where that pays, a model folds its items into one weight for each feature, and scoring then costs the same however
    many items it has. `plan` says whether it will. A model cannot change, and may be used from several threads.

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
        self._prepared = kernel._prepared(items, "items", copy=True)
        self.kernel, self.items = kernel, self._prepared.items
        self.weights = _read_only(checked_vectors(weights, len(self._prepared), "weights"))
        self._table = self.weights if self.weights.ndim == 2 else self.weights[:, None]  # by [item, output]
        if not (outputs := self._table.shape[1]):
            raise ValueError(f"weights must have a column for at least one output, not the shape {self.weights.shape}")
        if (bias := finite_floats(bias, "bias")).shape not in ((), (outputs,)):
            raise ValueError(f"bias must be one number, or one for each of the {outputs} outputs, not {bias.shape}")
        self.bias: float | np.ndarray = bias.item() if self.weights.ndim == 1 else np.broadcast_to(bias, outputs)
        self.calibration = None if calibration is None else _read_only(finite_floats(calibration, "calibration"))
        if self.calibration is not None and self.calibration.shape != (outputs, 2):
            wanted = f"a slope and an intercept for each output, so shape {outputs, 2}"
            raise ValueError(f"calibration must have {wanted}, not {self.calibration.shape}")
        self.multilabel = check_flag("multilabel", multilabel)
        self.classes = None if classes is None else _read_only(_check_classes(classes, outputs, multilabel))
        self.reading = _check_reading(reading)
        self._foldings: dict[Options, Folding] = {}  # the latest, by the options that decide its values
        self._expected: int | None = None
        self._lock = Locks()

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, "_lock"):  # which the constructor sets last
            raise AttributeError(f"a model cannot change; use model.replace({name}=...)")
        super().__setattr__(name, value)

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
    def unmatched(
        self, X: Collection, scores: ArrayLike | None = None, **options: Unpack[OptionKeywords]
    ) -> np.ndarray:
        """Whether each item of `X` shares no feature with the model's items, so that its score says nothing about it.

        That happens to items that are too short, or that are spelt otherwise than in training. If you have their
        `scores`, pass them: an item whose score differs from the bias then need not be looked at.

        >>> gk.Model(gk.Substring(2), ["good", "bad"], [1, -1]).unmatched(["food", "GOOD", "o"])
        array([False,  True,  True])
        """
        resolved, rows, items = self.kernel._resolve(options), self._rows(X), self._prepared.encoded
        doubtful = np.arange(len(rows))
        if scores is not None and leaves(self.kernel) == [self.kernel]:  # rbf and constants give every item a score
            scores = np.reshape(scores, (len(rows), self._table.shape[1]))
            noise = TOLERANCE[resolved.dtype] * (np.abs(self._table).max(axis=0, initial=0) + np.abs(self.bias))
            doubtful = np.flatnonzero((np.abs(scores - self.bias) <= noise).all(axis=1))
        return np.isin(np.arange(len(rows)), _unmatched(self.kernel, rows, items, doubtful, resolved))

    @takes_options
    def plan(self, X: Collection, **options: Unpack[OptionKeywords]) -> Plan:
        """What `scores(X)` would do as the model's first call: a `Plan` that includes the fold, if there will be one.

        >>> gk.Model(gk.Substring(2), ["good", "bad"], [1, -1]).plan(["food"], engine="features").route
        'fold of sparse rows'
        """
        resolved = self.kernel._resolve(options)
        return self._folding(resolved).plan(self._rows(X), self._expected, resolved)

    def expecting(self, count: int) -> Model:
        """The same model, which chooses its route for about `count` items in all, however they are split into calls.

        Otherwise a model knows only the items of one call, and spends up to a second on a fold for later ones.

        >>> gk.Model(gk.Substring(2), ["good", "bad"], [1, -1]).expecting(10**6).scores(["good"])
        array([1.])
        """
        twin = object.__new__(type(self))  # it shares the encoding and any fold
        vars(twin).update(vars(self), _expected=check_whole("count", count, least=0))
        return twin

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
        found = self._from_windows("attribute", resolved, s)
        if found is None:
            with default_options(**{**self.kernel._options, **options}):  # so that they reach the kernel's operands
                found = attribution(s, replace(self._prepared, kernel=self.kernel.with_options(**options)), self._table)
        return self._result(found, resolved)

    @takes_options
    def hypothetical(self, X: Collection, **options: Unpack[OptionKeywords]) -> np.ndarray:
        """GkmExplain's hypothetical scores: the weight that each position would have if it held each base.

        The kernel must be `LSGKM` or its `rbf`, and the sequences `X` must have one length.

        Returns:
            An array by [sequence, position, base], in the order ACGT, with a last axis by output if the weights have
            one. A position's own base has its weight from `attribute`, less the part of `rbf` that all share equally.

        >>> kernel = gk.LSGKM(2, informative=1, mismatches=1, estimate=None, reverse_complement=False, normalize=False)
        >>> gk.Model(kernel, ["AC"], [1]).hypothetical(["AT"]).round(2) + 0
        array([[[1., 0., 0., 0.],
                [0., 1., 0., 0.]]])
        """
        if not isinstance(linear_part(self.kernel), LSGKM):
            raise UnsupportedError(f"hypothetical scores need LSGKM or its rbf, not {self.kernel!r}; use attribute")
        resolved, rows = self.kernel._resolve(options), self._rows(X)
        if len(other := np.flatnonzero(rows.sizes != rows.sizes[:1])):
            cause = f"has {rows.sizes[other[0]]:,} bases, but the first has {rows.sizes[0]:,}"
            raise ItemError("X", other[0], f"{cause}; hypothetical scores need sequences of one length")
        found = self._from_windows("hypothetical", resolved, rows) if rows.total else None
        if found is None:  # there are no bases, or the model has no items
            found = np.zeros((len(rows), rows.longest, 4, self._table.shape[1]))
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
        found = self._from_windows("mutations", resolved, s, symbols)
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
        found = self._from_windows("scan", resolved, s, width, step)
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
        folded = self._folding(resolved).folded(resolved)
        if folded is None and resolved.max_memory:  # listing the features would take more than the fold
            unlimited = Folding(self.kernel, self._prepared.encoded, self._table, replace(resolved, max_memory=None))
            if unlimited.may_fit:
                raise MemoryError(
                    "top_features needs a weight for every feature, and those do not fit; raise max_memory"
                )
        found = None if folded is None else folded.top_features(k)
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
        batches = self._from_windows("window_scores", resolved) or positions.scored_words(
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
        return self.replace(items=self._prepared._take(kept), weights=self.weights[kept])

    def replace(self, **changes: Any) -> Model:
        """A copy of the model in which `changes` replace some of the constructor's arguments.

        >>> gk.Model(gk.Substring(2), ["good", "bad"], [1, -1]).replace(bias=1).scores(["good"])
        array([2.])
        """
        changes.setdefault("items", self._prepared)  # which saves encoding them again
        return type(self)(**self._arguments() | changes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path`, which `gapkernel.load` reads. An older file stays until the new one is whole.

        The file holds no code, so a function that the kernel uses must be passed to `load` again. Nor does it hold
        the options that the kernel carries, which belong to a machine. A name that ends in .model.txt or .model.txt.gz
        gets LS-GKM's format.

        >>> import tempfile, gapkernel as gk
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gk.Model(gk.Substring(2), ["good", "bad"], [1, -1]).save(f"{folder}/tone.model")
        ...     gk.load(f"{folder}/tone.model")
        <Model of 2 items, on Substring(length=2)>
        """
        write_model(path, self._arguments() | {"items": self._prepared})

    def __repr__(self) -> str:
        outputs = f" and {self.weights.shape[1]} outputs" if self.weights.ndim == 2 else ""
        return f"<Model of {len(self.weights):,} items{outputs}, on {self.kernel!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The encoding and the fold are private and may change between releases, so they are made again.
        return partial(Model, **self._arguments()), ()

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in signature(Model).parameters} | {"reading": dict(self.reading)}

    def _folding(self, options: Options) -> Folding:
        key = replace(options, n_jobs=None, progress=None)
        with self._lock():
            if key not in self._foldings:
                self._foldings.clear()
                kind = DnaFolding if DnaFolding.suits(self.kernel, self._prepared.encoded) else Folding
                self._foldings[key] = kind(self.kernel, self._prepared.encoded, self._table, key)
            return self._foldings[key]

    def _rows(self, X: Collection) -> Encoded:
        rows = self.kernel._encoded(X, "X")
        rows.check_comparable(self._prepared.encoded)
        return rows

    def _sums(self, X: Collection, options: Options) -> np.ndarray:
        """f − bias by [item, output], in float64."""
        if not (len(rows := self._rows(X)) and len(self._table)):
            return np.zeros((len(rows), self._table.shape[1]))
        return self._folding(options).sums(rows, self._expected, options)

    def _from_windows(self, method: str, options: Options, *arguments: Any) -> Any:
        """What a DNA model reads off its table or its index, or None where it cannot."""
        if not (len(self._table) and DnaFolding.suits(self.kernel, self._prepared.encoded)):
            return None
        return getattr(self._folding(options), method)(*arguments, options)

    def _result(self, by_output: np.ndarray, options: Options) -> np.ndarray:
        """The array in the type that was asked for, and without its last axis if the weights have just one."""
        if not np.maximum(by_output.max(initial=0), -by_output.min(initial=0)) <= np.finfo(options.dtype).max:
            cause = f"a score is too large for {options.dtype}"
            raise OverflowError(advice(cause, "use smaller weights, or $normalize", normalize=True))
        with np.errstate(under="ignore"):
            return (by_output[..., 0] if self.weights.ndim == 1 else by_output).astype(options.dtype, copy=False)


def load(path: str | os.PathLike[str], *, tokenizer: Functions = None, function: Functions = None) -> Model:
    """Read a file that `Model.save` wrote, a model of LS-GKM's, or deltaSVM's table of weights.

    The last two may be gzipped. A table becomes the model whose score is the sum over an item's windows. No code in a
    file is ever run.

    Args:
        path: the file. Its content decides how it is read, not its name.
        tokenizer: the kernel's tokenizer again, if that was a function. A kernel with several takes a list of them,
            in the order in which they first appear in it.
        function: likewise, the function of a `Features` or `Pairwise` kernel.

    Returns:
        The model. A file that is cut off, damaged, foreign or from a later release raises a ValueError that says so.

    >>> import tempfile, gapkernel as gk
    >>> model = gk.Model(gk.Substring(1, tokenizer=str.split, normalize=False), ["good film"], [2])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/tone.model")
    ...     gk.load(f"{folder}/tone.model", tokenizer=str.split).scores(["a good book"])
    array([2.])
    """
    with Source(Path(path).expanduser(), called=os.fspath(path)) as source:
        arguments = read_model(source, {"tokenizer": tokenizer, "function": function})
        try:
            return Model(**arguments)
        except (ValueError, TypeError) as error:
            if function is not None:  # the fault may well be the function's
                raise
            raise ReadError(f"it is damaged ({error})") from None


def best_classes(scores: np.ndarray) -> np.ndarray:
    """For each row of a classifier's scores, the place of its class."""
    return (scores.ravel() > 0).astype(np.intp) if count_outputs(scores) == 1 else scores.argmax(axis=1)


def _unmatched(kernel: Kernel, rows: Any, items: Any, among: np.ndarray, options: Options) -> np.ndarray:
    """Those of the rows `among` whose value with every item is 0, under each plain kernel inside `kernel`."""
    if isinstance(kernel, Operation):
        for path, operand in kernel._chain():
            among = _unmatched(operand, operand_of(rows, path), operand_of(items, path), among, options)
        return among
    # Most rows share a feature with the first few items, so the rest meet ever larger batches.
    start, options = 0, replace(options, engine="auto", progress=False)
    while len(among) and start < len(items) and not kernel._is_constant:
        stop = min(start + min(4 + 4 * start, BLOCK_ENTRIES // len(among) + 1), len(items))
        block = LazyMatrix(kernel, rows.take(among), items.take(np.arange(start, stop)), options).toarray()
        among, start = among[~block.any(axis=1)], stop
    return among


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


def _check_classes(classes: Any, outputs: int, multilabel: bool) -> np.ndarray:
    if isinstance(classes, str | bytes | Set) or not isinstance(classes, Iterable):
        raise TypeError(f"classes must list the classes in order, not be a {type(classes).__name__}")
    labels, binary = list(classes), outputs == 1 and not multilabel
    if len(labels) != outputs + binary:
        needed = "one output needs 2 classes" if binary else f"{outputs} outputs need {outputs} classes"
        raise ValueError(f"{needed}, but classes has {len(labels)}")
    if len(set(labels)) < len(labels):
        raise ValueError("classes lists a class twice; list each once")
    if isinstance(classes, np.ndarray):
        return classes.copy()
    if len(set(map(type, labels))) == 1 and np.isscalar(labels[0]) and np.array(labels).tolist() == labels:
        return np.array(labels)
    # NumPy would turn [1, "a"] into text and tuples into rows, and would drop a final "\0".
    return np.fromiter(labels, object, len(labels))


def _check_reading(reading: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """A read-only copy, as a file would give it back."""
    try:
        return MappingProxyType(json.loads(json.dumps({**(reading or {})})))
    except TypeError as error:
        raise TypeError(f"reading must be a dict of values that JSON can hold ({error})") from None


def count_outputs(weights: np.ndarray) -> int:
    return 1 if weights.ndim == 1 else weights.shape[1]


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
