"""A command's result as text, and where it goes: a file, a pipe, or a terminal, which gets the start of it."""

from __future__ import annotations

import csv
import io
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any, TextIO

import click
import numpy as np
from click import Choice, Option
from wcwidth import wcswidth

from gapkernel.core.files import claimed, writing
from gapkernel.printable import printable

TABLES, MATRICES = ("csv", "tsv"), ("npy", "zarr", "csv", "tsv", "libsvm")
MOST_ROWS = 20  # on a terminal
FORCE = Option(["--force"], is_flag=True, help="Replace an output that exists.")
NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_HARMLESS = re.compile(r"[\w.,:;*<>\[\]]*", re.ASCII)  # cells that a spreadsheet and a terminal show as they are

Rows = Iterator[Sequence[str]]  # the cells of each row of a table


def output_flags(formats: Sequence[str]) -> list[Option]:
    return [
        Option(["-o", "--out"], metavar="PATH", help=f"Ending in .{', .'.join(formats)}.  [standard output]"),
        Option(["--out-format"], type=Choice(formats), help="The format, if the name does not tell it."),
        FORCE,
    ]


class Output:
    """A checked destination. Its path is held against other writers from the check to the end of the command.

    Attributes:
        path: None for standard output.
        format: one of `formats`, or None for a terminal, which gets the start of the result, laid out to be read.
    """

    def __init__(self, out: str | None = None, format: str | None = None, formats: Sequence[str] = TABLES) -> None:
        """Refuse now what would otherwise fail after the work."""
        self.path, self.format = None, format or (None if out is None and sys.stdout.isatty() else "tsv")
        if out is None or out == "-":
            if format in ("npy", "npz", "zarr"):
                raise ValueError(f"{format} cannot go to standard output; name a file with --out")
            return
        path = Path(out).expanduser()
        extension = path.suffix[1:].lower()
        self.format = format = format or {"svm": "libsvm"}.get(extension, extension)
        if format not in formats:
            raise ValueError(f"{path} has no known extension; end it in .{', .'.join(formats)}, or pass --out-format")
        if format != extension and {format, extension} & {"npy", "npz", "zarr"}:
            raise ValueError(f"{path} is the wrong name for {format}; end it in .{format}")
        self.path = reserved(path, is_zarr=format == "zarr")

    @contextmanager
    def opened(self) -> Iterator[TextIO]:
        """A stream for UTF-8 text. A file gets its name only when it is whole."""
        if self.path is None:
            stream = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="")
            try:
                yield stream
            finally:
                stream.detach()
            return
        with writing(self.path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file

    def write(self, header: Sequence[str], rows: Rows, **preview: int) -> None:
        """Write a table, or show its `table_preview`. If its first row fails, not even the header is written.

        Both "csv" and "tsv" put a cell that holds a quotation mark in quotes, as pandas and R expect.
        """
        rows = chain([list(map(text_cell, header))] if header else [], list(islice(rows, 1)), rows)
        if self.format is None:
            return click.echo(table_preview(rows, **preview))
        delimiter = "," if self.format == "csv" else "\t"
        with self.opened() as file:
            writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
            for row in rows:
                line = delimiter.join(row)  # three times as quick as the writer. No cell holds a line break.
                if line and line.count(delimiter) < len(row) and '"' not in line:
                    file.write(line + "\n")
                else:
                    writer.writerow(row)

    def write_libsvm(self, K: np.ndarray, targets: Sequence[str]) -> None:
        """`target 0:row 1:K(x, x_1) …`, with rows numbered from 1 and zeros written out."""
        with self.opened() as file:
            for row, (target, values) in enumerate(zip(targets, K, strict=True), 1):
                # LIBSVM refuses a whole file for one denormal number.
                numbers = number_cells(np.where(np.abs(values) < np.finfo(values.dtype).tiny, 0, values))
                file.write(f"{target} 0:{row} {' '.join(f'{j}:{number}' for j, number in enumerate(numbers, 1))}\n")


def reserved(out: str | Path, *, is_zarr: bool = False) -> Path:
    """Check a path that the running command will write, and claim it until that command ends.

    A file that the command reads may not be replaced even by force. A dry run claims nothing.
    """
    flags = click.get_current_context().params
    path, inputs = Path(out).expanduser(), map(flags.get, ("model", "file", "other", "positive", "negative", "genome"))
    if path.exists() and not is_zarr and not path.is_file():
        raise ValueError(f"{path} is not a regular file; name a file, or use - for standard output")
    if path.exists() and any(name not in (None, "-") and path.samefile(str(name)) for name in inputs):
        raise ValueError(f"{path} is an input; choose another --out")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"{folder} is not a folder that can be written to; choose another --out")
    if not flags.get("dry_run"):
        # A stored matrix needs no force, since the same command resumes it. It refuses any other command itself.
        click.get_current_context().with_resource(claimed(path, replace=flags["force"] or is_zarr))
    return path


def rows_of(*columns: Sequence[str] | np.ndarray) -> Rows:
    """The cells of columns of text or of numbers, a row at a time. An array with two axes is several columns.

    NaN stands for no value, and is an empty cell.
    """
    table: list[Iterable[str]] = []
    for column in columns:
        if not isinstance(column, np.ndarray):  # one look at all the texts usually saves looking at each
            table.append(column if _HARMLESS.fullmatch("".join(column)) else map(cache(text_cell), column))
        elif np.isnan(column).any():
            table += ([cell.removeprefix("nan") for cell in number_cells(part)] for part in np.atleast_2d(column.T))
        else:
            table += map(number_cells, np.atleast_2d(column.T))
    return zip(*table, strict=True)


def number_cells(values: np.ndarray) -> list[str]:
    """The fewest digits that read back as the same numbers."""
    return list(map(str, values) if values.dtype == np.float32 else map(repr, values.tolist()))


def text_cell(name: object) -> str:
    """An id or other text on one line, behind an apostrophe if a spreadsheet would take it for a formula."""
    text = printable(name)
    return f"'{text}" if re.match(r"[\s\"]*[-=+@＝＋－＠]", text) and not NUMBER.fullmatch(text) else text


def class_cells(classes: Sequence[Any]) -> list[str]:
    """A different cell for each class. Names that would be written alike, such as a tab and \\t, are quoted."""
    counts = Counter(map(text_cell, classes))
    return [text_cell(name if counts[text_cell(name)] == 1 else repr(name)) for name in classes]


def label_cells(classes: Sequence[Any], labels: np.ndarray) -> list[str]:
    """A cell for each record, from the place of its class or from a row that says which classes it has."""
    names = class_cells(classes)
    if labels.ndim == 1:
        return [names[place] for place in labels.tolist()]
    return [",".join(compress(names, row)) for row in labels.tolist()]


def output_columns(name: str, classes: Sequence[Any] | None, outputs: int) -> list[str]:
    """A header for each output: `name`, followed by the class or the output's number if there are several."""
    if outputs == 1:
        return [name]
    return class_cells([f"{name}_{ending}" for ending in classes or range(1, outputs + 1)])


def table_preview(rows: Rows, most: int = MOST_ROWS, room: int = 40, columns: int | None = None) -> str:
    """The header and up to `most` rows of so many `columns`, with decimals rounded and other text cut to its `room`."""
    if not (start := list(islice(rows, most + 2))):  # one more than is shown, to see if any are left
        return ""
    table = [[_fitted(row[0], room), *(_rounded(cell, room) for cell in row[1:columns])] for row in start[: most + 1]]
    widths = [max(map(wcswidth, column)) for column in zip(*table, strict=True)]
    padded = ([text + " " * (width - wcswidth(text)) for text, width in zip(row, widths, strict=True)] for row in table)
    lines = ["  ".join(row).rstrip() for row in padded]
    whole = (len(table), len(table[0])) == (len(start), len(start[0]))
    return "\n".join(lines if whole else [*lines, "… pass --out FILE, or --out -, for all of it"])


def _rounded(cell: str, room: int) -> str:
    """Four digits, or three decimals where that is more, so that numbers with a large offset still differ."""
    if not re.fullmatch(r"-?\d+\.\d{5,}(e[-+]\d+)?", cell):
        return _fitted(cell, room)
    return f"{float(cell):{'.3f' if 10 <= abs(float(cell)) < 1e15 else '.4g'}}"


def _fitted(item: str, room: int) -> str:
    text = printable(item[: 4 * room])
    if wcswidth(text) <= room:
        return text
    while wcswidth(text) >= room:
        text = text[:-1]
    return text + "…"
