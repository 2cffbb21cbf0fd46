"""The commands that use a trained model. Each reads and writes in batches, so a file may be of any size."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

import click
import numpy as np
from click import Argument, IntRange

from gapkernel.cli.inputs import (
    INPUT_FLAGS,
    MULTILABEL,
    expected_records,
    input_name,
    name_records,
    read_record_batches,
    recalled,
)
from gapkernel.cli.kernels import RUNNING, running_options
from gapkernel.cli.labels import Label, Targets, written_labels
from gapkernel.cli.messages import Command, check_featureless, note, timed
from gapkernel.cli.output import TABLES, Output, Rows, label_cells, output_columns, output_flags, reserved
from gapkernel.core.errors import ItemError
from gapkernel.core.files import writing
from gapkernel.explain.explanation import feature_name
from gapkernel.formats.records import Records
from gapkernel.formats.writing import number_cells, text_cell, text_cells
from gapkernel.kernels.base import Prepared
from gapkernel.kernels.lsgkm import BASES
from gapkernel.models.loading import load
from gapkernel.models.model import Model, best_classes, count_outputs
from gapkernel.models.positions import check_sequence, leaves, tokenized

MODEL = Argument(["model"])
FLAGS = [*output_flags(TABLES), *INPUT_FLAGS, *RUNNING]
ATTRIBUTIONS = (*TABLES, "npz")


@dataclass(frozen=True)
class Serving:
    """A loaded model, with the flags that say what it reads, how it runs and where its result goes."""

    model: Model
    flags: dict[str, Any]
    options: dict[str, Any]
    output: Output

    @staticmethod
    def of(flags: dict[str, Any], formats: Sequence[str] = TABLES) -> Serving:
        output, options = Output.of(flags, formats), running_options(flags)
        model = load(flags["model"])
        return Serving(model, recalled(flags, model), options, output)

    @property
    def classes(self) -> list[Any] | None:
        return None if self.model.classes is None else self.model.classes.tolist()

    def batches(self, path: str, scored: bool = False) -> Iterator[tuple[Records, Prepared, Any]]:
        """Each batch of a file, its encoding, and if `scored` its scores by [record, output].

        An error about an item names its record. It fails at the end if most items share no feature with the model.
        While that is so, a batch waits for the next one, so that a small file fails before any of it is written.
        """
        model, count, unmatched = self.model, 0, 0
        waiting: list[tuple[Records, Prepared, Any]] = []
        for batch in read_record_batches(path, self.flags, model.kernel):
            yield from waiting
            name_records("X", (path, batch))
            items = Prepared(model.kernel, batch.items, model.kernel._encoded(batch.items, "X"))
            model = model if count else model.expecting(expected_records(path, batch))
            scores = model.scores(items, **self.options).reshape(len(batch), -1) if scored else None
            count += len(batch)
            unmatched += int(model.unmatched(items, scores, **self.options).sum())
            waiting = [(batch, items, scores)]
            if 2 * unmatched <= count:
                yield waiting.pop()
        check_featureless(unmatched, count, input_name(path), "no feature in common with the model")

    def columns(self, name: str) -> list[str]:
        return output_columns(name, self.classes, count_outputs(self.model.weights))


class Evaluation:
    """How well a model's predictions agree with a file's labels.

    It keeps the label and the score of each record, since a measure of ranks needs them all. Of more than two classes
    it keeps only the best one.
    """

    def __init__(self, job: Serving) -> None:
        self._job = job
        self._labels: list[Label] = []
        self._outputs: list[np.ndarray] = []

    def add(self, batch: Records, scores: np.ndarray) -> None:
        """Count a batch's scores, by [record, output]."""
        several, separator = self._job.model.multilabel, self._job.flags["multilabel"]
        if batch.labels is None or not (self._job.classes or scores.shape[1] == 1):
            return
        if several and separator is None and batch.label_lists is None:
            separator = ","  # as `predict` writes them
        self._labels += written_labels(batch, separator)
        self._outputs.append(scores if several else scores[:, 0] if scores.shape[1] == 1 else best_classes(scores))

    def report(self) -> None:
        """Write the measures to standard error, if there were any labels."""
        job = self._job
        targets = Targets.for_model(self._labels, job.classes, job.model.multilabel, job.flags["positive_class"])
        if len(targets.places):
            measures = targets.measures(np.concatenate(self._outputs)[targets.places])
            found = ", ".join(f"{name} {value:.4g}" for name, value in measures.items())
            others = len(self._labels) - len(targets.places)
            note(f"On {len(targets.places):,} labels{f' (and not on {others:,} more)' * bool(others)}: {found}")


@click.command(cls=Command, params=[MODEL, Argument(["file"]), *FLAGS, MULTILABEL])
@click.option(
    "--keep", metavar="COLUMN", multiple=True, help="Copy this column of FILE to the result. Repeat it for more."
)
def predict(**flags: Any) -> None:
    """MODEL's prediction for each item of FILE, which is read as the model's own items were.

    The result has the columns id, prediction and, for a classifier, its scores and any probabilities. If FILE has
    labels, the usual measures go to standard error. MODEL is a file that `train` or LS-GKM wrote.
    """
    job = Serving.of(flags)
    model, classes, evaluation, count = job.model, job.classes, Evaluation(job), 0
    header = ["id", "prediction", *job.columns("score")] if classes else ["id", *job.columns("prediction")]
    header += job.columns("probability") if model.calibration is not None else []
    kept = list(dict.fromkeys(flags["keep"]))
    header += [text_cell(f"input_{name}" if name in header else name) for name in kept]

    def rows() -> Rows:
        nonlocal count
        yield header
        for batch, _, scores in job.batches(flags["file"], scored=True):
            count += len(batch)
            evaluation.add(batch, scores)
            columns: list[Any] = (
                [label_cells(classes, scores > 0 if model.multilabel else best_classes(scores))] if classes else []
            )
            columns += map(number_cells, scores.T)
            if model.calibration is not None:
                columns += map(number_cells, model.calibrated(scores).T)
            columns += (text_cells(batch.columns[name]) for name in kept)
            yield from zip(text_cells(batch.ids), *columns, strict=True)

    def run() -> None:
        job.output.write(table := rows())
        deque(table, maxlen=0)  # a terminal shows the first rows, but the measures are of them all

    _, timing = timed(run, None)
    note(f"Scored {count:,} items {timing}")
    evaluation.report()


@click.command(cls=Command, params=[MODEL, Argument(["file"]), *output_flags(ATTRIBUTIONS), *INPUT_FLAGS, *RUNNING])
@click.option("--mutations", is_flag=True, help="Give the change in score when a position takes each symbol.")
@click.option("--alphabet", metavar="SYMBOLS", help="Those symbols: letters, or tokens a space apart.  [the kernel's]")
@click.option("--hypothetical", is_flag=True, help="Give GkmExplain's weight for each base at each position.")
@click.option("--one-hot", metavar="PATH", help="Also write the sequences to this .npz, as TF-MoDISco reads them.")
def attribute(mutations: bool, alphabet: str | None, hypothetical: bool, one_hot: str | None, **flags: Any) -> None:
    """What each position of FILE's sequences adds to MODEL's score.

    The result has the columns id, position (from 1), symbol and weight. A sequence's weights add up to its score less
    the model's bias. With --mutations the last two columns are mutation and change, and with --hypothetical the last
    four are A, C, G and T. An .npz holds one array by [sequence, base, position], for DNA of one length.
    """
    if alphabet is not None and not mutations:
        raise ValueError("only mutations have an alphabet; pass --mutations, or leave out --alphabet")
    job = Serving.of(flags, ATTRIBUTIONS)
    if mutations and (hypothetical or job.output.format == "npz"):
        raise ValueError("mutations make a table of their own; leave out --mutations, or --hypothetical and the .npz")
    if job.output.format == "npz":
        return _write_arrays(job, hypothetical, one_hot)
    if one_hot is not None:
        raise ValueError("--one-hot goes with an array of weights; pass --out with a name that ends in .npz")
    model, symbols = job.model, _mutation_symbols(job.model, alphabet) if mutations else []
    endings = [[text_cell(symbol)] for symbol in symbols] or [[]]
    names = BASES if hypothetical else ["change" if symbols else "weight"]
    numbers = [column for name in names for column in job.columns(name)]

    def rows() -> Rows:
        yield ["id", "position", "symbol", *["mutation"] * mutations, *numbers]
        for batch, items, _ in job.batches(flags["file"]):
            results = _attributions(job, items, hypothetical, symbols)
            for name, s, found in zip(map(text_cell, batch.ids), batch.items, results, strict=True):
                tokens = tokenized(model.kernel, check_sequence(model.kernel, s, "attribute"))
                cell_of = {token: text_cell(token) for token in set(tokens)}
                values = zip(*map(number_cells, found.reshape(-1, len(numbers)).T), strict=True)
                for position, token in enumerate(tokens, 1):
                    yield from ([name, str(position), cell_of[token], *ending, *next(values)] for ending in endings)

    job.output.write(rows())


def _attributions(job: Serving, batch: Prepared, hypothetical: bool, symbols: Sequence[Any] = ()) -> Iterator[Any]:
    """The array of each item. Neighbours of one length get their hypothetical scores together."""
    model, options, items = job.model, job.options, list(batch.items)
    if not hypothetical:
        yield from (model.mutations(s, symbols, **options) if symbols else model.attribute(s, **options) for s in items)
        return
    for _, run in groupby(range(len(items)), lambda place: len(items[place])):
        places = np.array(list(run))
        some = Prepared(batch.kernel, [items[place] for place in places], batch.encoded.take(places))
        yield from model.hypothetical(some, **options)


def _write_arrays(job: Serving, hypothetical: bool, one_hot: str | None) -> None:
    """Write the weights, and the sequences to `one_hot`, as arr_0 by [sequence, base, position]."""
    kernels: list[Any] = leaves(job.model.kernel)
    if any(set(getattr(getattr(kernel, "_alphabet", None), "symbols", ())) != set(BASES) for kernel in kernels):
        raise ValueError("an .npz has a row for each base, but this model's alphabet is not ACGT; write a .tsv")
    paths = [path for path in (job.output.path, one_hot and reserved(one_hot, job.flags)) if path]
    if one_hot and (paths[1].suffix.lower() != ".npz" or paths[1].resolve() == paths[0].resolve()):
        raise ValueError("--one-hot needs a name of its own that ends in .npz")
    weights, sequences = [], list[np.ndarray]()
    for batch, items, _ in job.batches(job.flags["file"]):
        read = kernels[0]._read(batch.items, "X")  # the bases as the model reads them
        bases = np.array([[token == base for base in BASES] for token in read.tokens], bool)
        size = len(sequences[0]) if sequences else read.sizes[0]
        for place in np.flatnonzero(read.sizes != size)[:1]:
            cause = f"has {read.sizes[place]:,} bases, but the first has {size:,}"
            raise ItemError("X", place, f"{cause}; an .npz needs one length, so use --width or write a .tsv")
        sequences += list(marks := bases.reshape(-1, 4)[read.codes].reshape(len(read), size, 4))
        for mark, found in zip(marks, _attributions(job, items, hypothetical), strict=True):
            weights.append(found if hypothetical else np.einsum("pb,p...->pb...", mark, found))
    for path, array in zip(paths, (np.array(weights), np.array(sequences, np.int8)), strict=False):
        with writing(path) as draft, draft.open("wb") as file:
            np.savez(file, np.ascontiguousarray(array.swapaxes(1, 2)))


@click.command(cls=Command, params=[MODEL, *output_flags(TABLES), *RUNNING])
@click.option("-k", "--top", type=IntRange(1), metavar="N", help="How many features to list.  [20]")
@click.option("--all", "every", is_flag=True, help="Score every window of a DNA model, as deltaSVM reads them.")
def weights(top: int | None, every: bool, **flags: Any) -> None:
    """MODEL's features of largest weight, in the columns feature and weight.

    With --all the header starts with #, and each other line has a window and its score.
    """
    if every and top is not None:
        raise ValueError("every window is listed, so there is no top; leave out --top or --all")
    if every and str(flags["out"]).lower().endswith(".txt"):  # as deltaSVM's files are named
        flags["out_format"] = flags["out_format"] or "tsv"
    job, top = Serving.of(flags), top or 20
    if every:
        batches = ((texts, scores.reshape(len(texts), -1)) for texts, scores in job.model.window_scores(**job.options))
        cells = (zip(text_cells(texts), *map(number_cells, scores.T), strict=True) for texts, scores in batches)
        # deltasvm.pl passes over the first line, whatever it holds.
        return job.output.write(chain([["#window", *job.columns("score")]], chain.from_iterable(cells)))
    separator = " " if _reads_tokens(job.model) else ""
    rows = [
        [text_cell(feature_name(name, separator)), *number_cells(np.atleast_1d(weight))]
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
