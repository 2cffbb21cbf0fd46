"""The commands that use a trained model. Each reads and writes in batches, so a file may be of any size."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import Any

import click
import numpy as np
from click import Argument, IntRange

from gapkernel.cli.evaluation import Evaluation
from gapkernel.cli.inputs import CASE, READING, read_record_batches
from gapkernel.cli.jobs import RUNNING, output_flags, running_options
from gapkernel.cli.messages import Command, counted_from, input_name, note, timed
from gapkernel.cli.output import TABLES, Output
from gapkernel.cli.previews import MOST_ROWS, table_preview
from gapkernel.explain.shading import feature_name
from gapkernel.formats.records import Records
from gapkernel.formats.writing import number_cells, text_cell, write_table
from gapkernel.kernels.prepared import Prepared
from gapkernel.models.checks import count_outputs
from gapkernel.models.loading import load
from gapkernel.models.model import Model, best_classes
from gapkernel.models.positions import check_sequence, leaves, tokenized

Rows = Iterator[Sequence[str]]

MODEL = Argument(["model"])
FLAGS = [*output_flags(TABLES), *READING, CASE, *RUNNING]


@dataclass(frozen=True)
class Serving:
    """A loaded model, with the flags that say what it reads, how it runs and where its result goes."""

    model: Model
    flags: dict[str, Any]
    options: dict[str, Any]
    output: Output

    @staticmethod
    def of(flags: dict[str, Any]) -> Serving:
        inputs = [flags.get(name) for name in ("model", "file", "other")]
        output = Output.checked(flags["out"], flags["out_format"], TABLES, flags["force"], inputs=inputs)
        options = running_options(flags)
        return Serving(load(flags["model"]), flags, options, output)

    def batches(self, path: str) -> Iterator[tuple[Records, Prepared]]:
        """Each batch of a file, and its encoding. An error about an item names its record."""
        kernel = self.model.kernel
        for batch in read_record_batches(path, self.flags, kernel):
            with counted_from(batch.start, path):
                encoded = kernel._encoded(batch.items, "X")
            yield batch, Prepared(kernel, batch.items, encoded)

    def scored(self, path: str) -> Iterator[tuple[Records, np.ndarray]]:
        """Each batch of a file, and its scores by [record, output]."""
        for batch, items in self.batches(path):
            yield batch, self.model.scores(items, **self.options).reshape(len(batch), -1)

    def columns(self, name: str) -> list[str]:
        """A header for each output: `name`, followed by the class or the output's number if there are several."""
        outputs, classes = count_outputs(self.model.weights), self.model.classes
        endings = range(1, outputs + 1) if classes is None else classes.tolist()
        return [name] if outputs == 1 else [text_cell(f"{name}_{ending}") for ending in endings]

    def write(self, rows: Rows, most: int = MOST_ROWS) -> None:
        """Write the table, or show its start on a terminal. If its first row fails, not even the header is written."""
        if self.output.format is None:
            return click.echo(table_preview(rows, most))
        start = list(islice(rows, 2))
        with self.output.opened() as file:
            write_table(file, chain(start, rows), self.output.format)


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
        job.write(table := rows())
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
        raise ValueError("only mutations have an alphabet; pass mutations=True, or leave out alphabet=")
    job = Serving.of(flags)
    model, symbols = job.model, _mutation_symbols(job.model, alphabet) if mutations else []
    endings = [[text_cell(symbol)] for symbol in symbols] or [[]]

    def rows() -> Rows:
        yield [
            "id",
            "position",
            "symbol",
            *(["mutation", *job.columns("change")] if symbols else job.columns("weight")),
        ]
        for batch, _ in job.batches(flags["file"]):
            for name, s in zip(map(text_cell, batch.ids), batch.items, strict=True):
                found = model.mutations(s, symbols, **job.options) if symbols else model.attribute(s, **job.options)
                tokens = tokenized(model.kernel, check_sequence(model.kernel, s, "attribute"))
                cell_of = {token: text_cell(token) for token in set(tokens)}
                values = zip(*map(number_cells, found.reshape(-1, count_outputs(model.weights)).T), strict=True)
                for position, token in enumerate(tokens, 1):
                    yield from ([name, str(position), cell_of[token], *ending, *next(values)] for ending in endings)

    job.write(rows())


@click.command(
    cls=Command, params=[MODEL, Argument(["file"], metavar="REF"), Argument(["other"], metavar="ALT"), *FLAGS]
)
def variants(**flags: Any) -> None:
    """The change in MODEL's score from each record of REF to the record of ALT at the same place.

    The result has the columns id, alt_id, ref_score, alt_score and change.
    """
    paths = flags["file"], flags["other"]
    if paths == ("-", "-"):
        raise ValueError("standard input can be read only once; give REF or ALT as a file")
    job = Serving.of(flags)

    def records(path: str) -> Iterator[tuple[str, np.ndarray]]:
        return (record for batch, scores in job.scored(path) for record in zip(batch.ids, scores, strict=True))

    def rows() -> Rows:
        yield ["id", "alt_id", *job.columns("ref_score"), *job.columns("alt_score"), *job.columns("change")]
        for paired, (ref, alt) in enumerate(zip_longest(*map(records, paths))):
            if ref is None or alt is None:
                shorter, longer = map(input_name, paths if ref is None else paths[::-1])
                raise ValueError(f"{shorter} ends after {paired:,} records, but {longer} has more; they pair in order")
            yield [
                text_cell(ref[0]),
                text_cell(alt[0]),
                *number_cells(np.concatenate([ref[1], alt[1], alt[1] - ref[1]])),
            ]

    job.write(rows())


@click.command(cls=Command, params=[MODEL, *output_flags(TABLES), *RUNNING])
@click.option("-k", "--top", type=IntRange(1), metavar="N", help="How many features to list.  [20]")
@click.option("--all", "every", is_flag=True, help="Score every window of a DNA model, as deltaSVM reads them.")
def weights(top: int | None, every: bool, **flags: Any) -> None:
    """MODEL's features of largest weight, in the columns feature and weight.

    With --all there is no header, and each line has a window and its score.
    """
    if every and top is not None:
        raise ValueError("every window is listed, so there is no top; leave out top= or every=")
    if every and str(flags["out"]).lower().endswith(".txt"):  # as deltaSVM's files are named
        flags["out_format"] = flags["out_format"] or "tsv"
    job, top = Serving.of(flags), top or 20
    if every:
        batches = ((texts, scores.reshape(len(texts), -1)) for texts, scores in job.model.window_scores(**job.options))
        cells = (zip(_window_cells(texts), *map(number_cells, scores.T), strict=True) for texts, scores in batches)
        return job.write(chain.from_iterable(cells))
    separator = " " if _reads_tokens(job.model) else ""
    rows = [
        [text_cell(_feature_text(name, separator)), *number_cells(np.atleast_1d(weight))]
        for name, weight in job.model.top_features(top, **job.options)
    ]
    job.write(iter([["feature", *job.columns("weight")], *rows]), top)


def _mutation_symbols(model: Model, alphabet: str | None) -> list[Any]:
    if alphabet is not None and alphabet.strip():
        return alphabet.split() if _reads_tokens(model) else list(alphabet)
    own = {getattr(leaf, "_alphabet", None) for leaf in leaves(model.kernel)} - {None}
    if alphabet is not None or len(own) != 1:
        raise ValueError("the symbols that a position may take are not known; list them, as in alphabet='ACGT'")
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
