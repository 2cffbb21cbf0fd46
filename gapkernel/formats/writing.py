"""Results as text: tables with ids, and LIBSVM's precomputed kernels."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

import numpy as np

from gapkernel.formats.records import Records
from gapkernel.printable import printable

NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_HARMLESS = re.compile(r"[\w.,:;*<>\[\]]*", re.ASCII)  # cells that a spreadsheet and a terminal show as they are


def matrix_rows(K: np.ndarray, rows: Records, columns: Records) -> Iterator[list[str]]:
    yield ["id", *map(text_cell, columns.ids)]
    for name, values in zip(rows.ids, K, strict=True):
        yield [text_cell(name), *number_cells(values)]


def write_table(file: TextIO, rows: Iterable[Sequence[str]], format: str) -> None:
    """Write "csv" or "tsv". Both put a cell that holds a quotation mark in quotes, as pandas and R expect."""
    delimiter = "," if format == "csv" else "\t"
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    for row in rows:
        line = delimiter.join(row)  # three times as quick as the writer, which only a row that needs quotes goes to
        if line and line.count(delimiter) < len(row) and '"' not in line and "\n" not in line and "\r" not in line:
            file.write(line + "\n")
        else:
            writer.writerow(row)


def write_libsvm(file: TextIO, K: np.ndarray, targets: Sequence[str]) -> None:
    """`target 0:row 1:K(x, x_1) …`, with rows numbered from 1 and zeros written out."""
    for row, (target, values) in enumerate(zip(targets, K, strict=True), 1):
        # LIBSVM refuses a whole file for one denormal number.
        numbers = number_cells(np.where(np.abs(values) < np.finfo(values.dtype).tiny, 0, values))
        file.write(f"{target} 0:{row} {' '.join(f'{j}:{number}' for j, number in enumerate(numbers, 1))}\n")


def number_cells(values: np.ndarray) -> list[str]:
    """The fewest digits that read back as the same numbers."""
    return list(map(repr, values.tolist()) if values.dtype == np.float64 else map(str, values))


def text_cells(texts: Sequence[str]) -> Sequence[str]:
    """`text_cell` of each. One look at all of them usually saves looking at each."""
    return texts if _HARMLESS.fullmatch("".join(texts)) else list(map(text_cell, texts))


def text_cell(name: object) -> str:
    """An id or other text on one line, behind an apostrophe if a spreadsheet would take it for a formula."""
    text = printable(name)
    return f"'{text}" if re.match(r"[\s\"]*[-=+@＝＋－＠]", text) and not NUMBER.fullmatch(text) else text
