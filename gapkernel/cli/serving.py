"""The commands that use a trained model. Each reads and writes in batches, so a file may be of any size."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import click
import numpy as np
from click import Argument, IntRange

from gapkernel.cli.inputs import INPUT_FLAGS, name_records, read_record_batches
from gapkernel.cli.kernels import RUNNING, running_options
from gapkernel.cli.labels import UNKNOWN, as_number, class_places
from gapkernel.cli.messages import Command, note, timed
from gapkernel.cli.output import TABLES, Output, Rows, output_flags
from gapkernel.explain.explanation import feature_name
from gapkernel.formats.records import Records, shown
from gapkernel.formats.writing import number_cells, text_cell
from gapkernel.kernels.base import Prepared
from gapkernel.models.loading import load
from gapkernel.models.measures import class_measures, regression_measures
from gapkernel.models.model import Model, best_classes, count_outputs
from gapkernel.models.positions import check_sequence, leaves, tokenized

MODEL = Argument(["model"])
FLAGS = [*output_flags(TABLES), *INPUT_FLAGS, *RUNNING]


@dataclass(frozen=True)
class Serving:
    """A loaded model, with the flags that say what it reads, how it runs and where its result goes."""

    model: Model
    flags: dict[str, Any]
    options: dict[str, Any]
    output: Output

    @staticmethod
    def of(flags: dict[str, Any]) -> Serving:
        output, options = Output.of(flags, TABLES), running_options(flags)
        return Serving(load(flags["model"]), flags, options, output)

    def batches(self, path: str) -> Iterator[tuple[Records, Prepared]]:
        """Each batch of a file, and its encoding. An error about an item names its record."""
        kernel = self.model.kernel
        for batch in read_record_batches(path, self.flags, kernel):
            name_records("X", (path, batch))
            yield batch, Prepared(kernel, batch.items, kernel._encoded(batch.items, "X"))

    def scored(self, path: str) -> Iterator[tuple[Records, np.ndarray]]:
        """Each batch of a file, and its scores by [record, output]."""
        for batch, items in self.batches(path):
            yield batch, self.model.scores(items, **self.options).reshape(len(batch), -1)

    def columns(self, name: str) -> list[str]:
        """A header for each output: `name`, followed by the class or the output's number if there are several."""
        outputs, classes = count_outputs(self.model.weights), self.model.classes
        endings = range(1, outputs + 1) if classes is None else classes.tolist()
        return [name] if outputs == 1 else [text_cell(f"{name}_{ending}") for ending in endings]


class Evaluation:
    """How well a model's predictions agree with a file's labels.

    It keeps two numbers for each labelled record, since a measure of ranks needs them all.
    """

    def __init__(self, model: Model) -> None:
        self._classes = None if model.classes is None else model.classes.tolist()
        self._one_output = model.weights.shape[1:] in ((), (1,))
        self._truths: list[np.ndarray] = []
        self._outputs: list[np.ndarray] = []  # the score, or the best class of a model with several outputs
        self._strange, self._example = 0, ""  # how many labels the model could not have given, and the first of them

    def add(self, labels: list[str] | None, scores: np.ndarray) -> None:
        """Count a batch's scores, by [record, output]. A record without a label is passed over."""
        if labels is None or not (self._classes or self._one_output):
            return
        labelled = [place for place, label in enumerate(labels) if label.strip()]
        labels, scores = [labels[place] for place in labelled], scores[labelled]
        if self._classes:
            truths = class_places(labels, self._classes)
            strange = truths == UNKNOWN
        else:
            truths = np.array(list(map(as_number, labels)), np.float64)
            strange = np.isnan(truths)
        if strange.any():
            self._strange, self._example = self._strange + strange.sum(), self._example or labels[strange.argmax()]
        self._truths.append(truths)
        self._outputs.append(scores[:, 0] if self._one_output else best_classes(scores))

    def report(self) -> None:
        """Write the measures to standard error, if there were any labels."""
        if not self._truths:
            return
        truths, outputs = np.concatenate(self._truths), np.concatenate(self._outputs)
        none_usable = self._strange == len(truths)
        if self._strange:
            kind = "classes of the model" if self._classes else "numbers"
            result = (
                "there are no measures"
                if none_usable
                else "they count as errors"
                if self._classes
                else "they are left out"
            )
            note(f"Warning: {self._strange:,} labels, such as {shown(self._example)}, are not {kind}, so {result}")
        if none_usable:
            return
        if not self._classes:
            truths, outputs = truths[~np.isnan(truths)], outputs[~np.isnan(truths)]
            measures = regression_measures(truths, outputs.astype(np.float64))
        elif self._one_output:
            measures = class_measures(truths, best_classes(outputs), outputs)
        else:
            measures = class_measures(truths, outputs)
        note(f"On {len(truths):,} labels: {', '.join(f'{name} {value:.4g}' for name, value in measures.items())}")


@click.command(cls=Command, params=[MODEL, Argument(["file"]), *FLAGS])
def predict(**flags: Any) -> None:
    """MODEL's prediction for each item of FILE.

    The result has the columns id, prediction and, for a classifier, its scores. If FILE has labels, the usual measures
    go to standard error. MODEL is a file that `train` or LS-GKM wrote.
    """
    job = Serving.of(flags)
    classes, evaluation, count = job.model.classes, Evaluation(job.model), 0

    def rows() -> Rows:
        nonlocal count
        names = [] if classes is None else list(map(text_cell, classes.tolist()))
        yield ["id", "prediction", *job.columns("score")] if names else ["id", *job.columns("prediction")]
        for batch, scores in job.scored(flags["file"]):
            count += len(batch)
            evaluation.add(batch.labels, scores)
            predictions = [[names[place] for place in best_classes(scores).tolist()]] if names else []
            yield from zip(map(text_cell, batch.ids), *predictions, *map(number_cells, scores.T), strict=True)

    def run() -> None:
        job.output.write(table := rows())
        deque(table, maxlen=0)  # a terminal shows the first rows, but the measures are of them all

    _, timing = timed(run, None)
    note(f"Scored {count:,} items {timing}")
    evaluation.report()


@click.command(cls=Command, params=[MODEL, Argument(["file"]), *FLAGS])
@click.option("--mutations", is_flag=True, help="Give the change in score when a position takes each symbol.")
@click.option("--alphabet", metavar="SYMBOLS", help="Those symbols: letters, or tokens a space apart.  [the kernel's]")
def attribute(mutations: bool, alphabet: str | None, **flags: Any) -> None:
    """What each position of FILE's sequences adds to MODEL's score.

    The result has the columns id, position (from 1), symbol and weight. A sequence's weights add up to its score less
    the model's bias. With --mutations the columns are id, position, symbol, mutation and change.
    """
    if alphabet is not None and not mutations:
        raise ValueError("only mutations have an alphabet; pass --mutations, or leave out --alphabet")
    job = Serving.of(flags)
    model, symbols = job.model, _mutation_symbols(job.model, alphabet) if mutations else []
    endings = [[text_cell(symbol)] for symbol in symbols] or [[]]

    def rows() -> Rows:
        numbers = ["mutation", *job.columns("change")] if symbols else job.columns("weight")
        yield ["id", "position", "symbol", *numbers]
        for batch, _ in job.batches(flags["file"]):
            for name, s in zip(map(text_cell, batch.ids), batch.items, strict=True):
                found = model.mutations(s, symbols, **job.options) if symbols else model.attribute(s, **job.options)
                tokens = tokenized(model.kernel, check_sequence(model.kernel, s, "attribute"))
                cell_of = {token: text_cell(token) for token in set(tokens)}
                values = zip(*map(number_cells, found.reshape(-1, count_outputs(model.weights)).T), strict=True)
                for position, token in enumerate(tokens, 1):
                    yield from ([name, str(position), cell_of[token], *ending, *next(values)] for ending in endings)

    job.output.write(rows())


@click.command(cls=Command, params=[MODEL, *output_flags(TABLES), *RUNNING])
@click.option("-k", "--top", type=IntRange(1), metavar="N", help="How many features to list.  [20]")
@click.option("--all", "every", is_flag=True, help="Score every window of a DNA model, as deltaSVM reads them.")
def weights(top: int | None, every: bool, **flags: Any) -> None:
    """MODEL's features of largest weight, in the columns feature and weight.

    With --all there is no header, and each line has a window and its score.
    """
    if every and top is not None:
        raise ValueError("every window is listed, so there is no top; leave out --top or --all")
    if every and str(flags["out"]).lower().endswith(".txt"):  # as deltaSVM's files are named
        flags["out_format"] = flags["out_format"] or "tsv"
    job, top = Serving.of(flags), top or 20
    if every:
        batches = ((texts, scores.reshape(len(texts), -1)) for texts, scores in job.model.window_scores(**job.options))
        cells = (zip(_window_cells(texts), *map(number_cells, scores.T), strict=True) for texts, scores in batches)
        return job.output.write(chain.from_iterable(cells))
    separator = " " if _reads_tokens(job.model) else ""
    rows = [
        [text_cell(_feature_text(name, separator)), *number_cells(np.atleast_1d(weight))]
        for name, weight in job.model.top_features(top, **job.options)
    ]
    job.output.write(iter([["feature", *job.columns("weight")], *rows]), top)


def _mutation_symbols(model: Model, alphabet: str | None) -> list[Any]:
    if alphabet is not None and alphabet.strip():
        return alphabet.split() if _reads_tokens(model) else list(alphabet)
    own = {getattr(leaf, "_alphabet", None) for leaf in leaves(model.kernel)} - {None}
    if alphabet is not None or len(own) != 1:
        raise ValueError("the symbols that a position may take are not known; list them, as in --alphabet ACGT")
    return list(own.pop().symbols)  # type: ignore[union-attr]


def _reads_tokens(model: Model) -> bool:
    """Whether the model's symbols are tokens, and not the characters of a text."""
    tokenizers = (getattr(leaf, "tokenizer", None) for leaf in leaves(model.kernel))
    texts = isinstance(model.items, list) and all(isinstance(item, str) for item in model.items[:1])
    return any(tokenizers) or not texts


def _feature_text(name: Any, separator: str) -> str:
    """A feature of a sum of kernels comes with its operand, "k1" or "k2"."""
    if isinstance(name, tuple) and len(name) == 2 and name[0] in ("k1", "k2") and isinstance(name[1], tuple):
        return f"{name[0]}: {_feature_text(name[1], separator)}"
    return feature_name(name, separator)


def _window_cells(texts: list[str]) -> Sequence[str]:
    """Windows of letters are harmless as they are, which saves checking millions of them one by one."""
    return texts if "".join(texts).isalnum() else list(map(text_cell, texts))
