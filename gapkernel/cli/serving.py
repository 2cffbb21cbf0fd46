"""The commands that use a trained model. Each reads and writes in batches, so a file may be of any size."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, groupby, starmap
from typing import Any

import click
import numpy as np
from click import Argument, IntRange

from gapkernel.cli.inputs import INPUT_FLAGS, Input, expected_records, read_record_batches, recalled
from gapkernel.cli.kernels import RUNNING, use_options
from gapkernel.cli.labels import MULTILABEL, Label, Targets, written_labels
from gapkernel.cli.messages import check_featureless, command, note, timed
from gapkernel.cli.output import (
    TABLES,
    Output,
    Rows,
    label_cells,
    output_columns,
    output_flags,
    reserved,
    rows_of,
    text_cell,
)
from gapkernel.core.errors import ItemError
from gapkernel.core.files import writing
from gapkernel.explain.explanation import feature_name
from gapkernel.kernels.algebra import leaves
from gapkernel.kernels.base import Prepared
from gapkernel.kernels.lsgkm import BASES
from gapkernel.models.model import Model, best_classes, count_outputs, load
from gapkernel.models.positions import check_sequence, tokenized

MODEL = Argument(["model"])
FLAGS = [*output_flags(TABLES), *INPUT_FLAGS, *RUNNING]
ATTRIBUTIONS = (*TABLES, "npz")


class Serving:
    """A loaded model, with the flags that say what it reads and where its result goes."""

    def __init__(self, flags: dict[str, Any], formats: Sequence[str] = TABLES) -> None:
        self.output = Output(flags["out"], flags["out_format"], formats)
        use_options(flags)
        self.model = model = load(flags["model"])
        self.flags, self.outputs = recalled(flags, model), count_outputs(model.weights)
        self.classes = None if model.classes is None else model.classes.tolist()

    def batches(self, path: str, scored: bool = False) -> Iterator[tuple[Input, Prepared, Any]]:
        """Each batch of a file, its encoding, and if `scored` its scores by [record, output].

        An error about an item names its record. It fails at the end if most items share no feature with the model.
        While that is so, a batch waits for the next one, so that a small file fails before any of it is written.
        """
        model, count, unmatched = self.model, 0, 0
        waiting: list[tuple[Input, Prepared, Any]] = []
        for batch in read_record_batches(path, self.flags, model.kernel):
            yield from waiting
            items = batch.prepared(model.kernel)
            model = model if count else model.expecting(expected_records(path, batch))
            scores = model.scores(items).reshape(len(batch), -1) if scored else None
            count += len(batch)
            unmatched += int(model.unmatched(items, scores).sum())
            waiting = [(batch, items, scores)]
            if 2 * unmatched <= count:
                yield waiting.pop()
        check_featureless(unmatched, count, batch.source, "no feature in common with the model")

    def columns(self, *names: str) -> list[str]:
        return [column for name in names for column in output_columns(name, self.classes, self.outputs)]


@command(MODEL, Argument(["file"]), *FLAGS, MULTILABEL)
@click.option(
    "--keep", metavar="COLUMN", multiple=True, help="Copy this column of FILE to the result. Repeat it for more."
)
def predict(**flags: Any) -> None:
    """MODEL's prediction for each item of FILE, which is read as the model's own items were.

    The result has the columns id, prediction and, for a classifier, its scores and any probabilities. If FILE has
    labels, the usual measures go to standard error. MODEL is a file that `train` or LS-GKM wrote.
    """
    job, count = Serving(flags), 0
    model, classes, calibrated = job.model, job.classes, job.model.calibration is not None
    header = ["id", "prediction", *job.columns("score")] if classes else ["id", *job.columns("prediction")]
    header += job.columns("probability") if calibrated else []
    header += [f"input_{name}" if name in header else name for name in dict.fromkeys(flags["keep"])]
    # A measure of ranks needs the label and the score of every record. Of more than two classes only the best is kept.
    labels, measured = list[Label](), list[np.ndarray]()

    def rows() -> Rows:
        nonlocal count
        for batch, _, scores in job.batches(flags["file"], scored=True):
            count += len(batch)
            best = scores > 0 if model.multilabel else best_classes(scores)
            if batch.labels is not None and (classes or job.outputs == 1):
                separator = job.flags["multilabel"]
                if model.multilabel and separator is None and batch.label_lists is None:
                    separator = ","  # as they are written here
                labels.extend(written_labels(batch, separator))
                measured.append(scores if model.multilabel else scores[:, 0] if job.outputs == 1 else best)
            predictions = [label_cells(classes, best)] if classes else []
            probabilities = [model.calibrated(scores)] if calibrated else []
            yield from rows_of(batch.ids, *predictions, scores, *probabilities, *batch.columns.values())

    def run() -> None:
        job.output.write(header, table := rows())
        deque(table, maxlen=0)  # a terminal shows the first rows, but the measures are of them all

    _, timing = timed(run, None)
    note(f"Scored {count:,} items {timing}")
    targets = Targets.for_model(labels, classes, model.multilabel, job.flags["positive_class"])
    if used := len(targets.places):
        measures = targets.measures(np.concatenate(measured)[targets.places])
        found = ", ".join(f"{name} {value:.4g}" for name, value in measures.items())
        note(f"On {used:,} labels{f' (and not on {len(labels) - used:,} more)' * (used < len(labels))}: {found}")


@command(MODEL, Argument(["file"]), *output_flags(ATTRIBUTIONS), *INPUT_FLAGS, *RUNNING)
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
    job = Serving(flags, ATTRIBUTIONS)
    if mutations and (hypothetical or job.output.format == "npz"):
        raise ValueError("mutations make a table of their own; leave out --mutations, or --hypothetical and the .npz")
    if job.output.format == "npz":
        return _write_arrays(job, hypothetical, one_hot)
    if one_hot is not None:
        raise ValueError("--one-hot goes with an array of weights; pass --out with a name that ends in .npz")
    model, symbols = job.model, _mutation_symbols(job.model, alphabet) if mutations else []
    endings = [[text_cell(symbol)] for symbol in symbols] or [[]]
    numbers = job.columns(*(BASES if hypothetical else ["change" if mutations else "weight"]))

    def rows() -> Rows:
        for batch, items, _ in job.batches(flags["file"]):
            results = _attributions(model, items, hypothetical, symbols)
            for name, s, found in zip(map(text_cell, batch.ids), batch.items, results, strict=True):
                tokens = tokenized(model.kernel, check_sequence(model.kernel, s, "attribute"))
                values = rows_of(found.reshape(-1, len(numbers)))
                for position, token in enumerate(map(cache(text_cell), tokens), 1):
                    yield from ([name, str(position), token, *ending, *next(values)] for ending in endings)

    job.output.write(["id", "position", "symbol", *["mutation"] * mutations, *numbers], rows())


def _attributions(model: Model, batch: Prepared, hypothetical: bool, symbols: Sequence[Any] = ()) -> Iterator[Any]:
    """The array of each item. Neighbours of one length get their hypothetical scores together."""
    if not hypothetical:
        yield from (model.mutations(s, symbols) if symbols else model.attribute(s) for s in batch)
        return
    for _, run in groupby(range(len(batch)), lambda place: len(batch[place])):
        yield from model.hypothetical(batch._take(np.array(list(run))))


def _write_arrays(job: Serving, hypothetical: bool, one_hot: str | None) -> None:
    """Write the weights, and the sequences to `one_hot`, as arr_0 by [sequence, base, position]."""
    kernels: list[Any] = leaves(job.model.kernel)
    if any(set(getattr(getattr(kernel, "_alphabet", None), "symbols", ())) != set(BASES) for kernel in kernels):
        raise ValueError("an .npz has a row for each base, but this model's alphabet is not ACGT; write a .tsv")
    paths = [path for path in (job.output.path, one_hot and reserved(one_hot)) if path]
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
        for mark, found in zip(marks, _attributions(job.model, items, hypothetical), strict=True):
            weights.append(found if hypothetical else np.einsum("pb,p...->pb...", mark, found))
    for path, array in zip(paths, (np.array(weights), np.array(sequences, np.int8)), strict=False):
        with writing(path) as draft, draft.open("wb") as file:
            np.savez(file, np.ascontiguousarray(array.swapaxes(1, 2)))


@command(MODEL, *output_flags(TABLES), *RUNNING)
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
    job, top = Serving(flags), top or 20
    if every:
        rows = chain.from_iterable(starmap(rows_of, job.model.window_scores()))
        # deltasvm.pl passes over the first line, whatever it holds.
        return job.output.write(["#window", *job.columns("score")], rows)
    best, separator = job.model.top_features(top), " " if _reads_tokens(job.model) else ""
    names, numbers = [feature_name(name, separator) for name, _ in best], np.array([weight for _, weight in best])
    job.output.write(["feature", *job.columns("weight")], rows_of(names, numbers), most=top)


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
