"""The start of a result, laid out for a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any

import numpy as np

from gapkernel.formats.records import Records
from gapkernel.printable import cells, printable

MOST_ROWS = 20


def matrix_preview(K: np.ndarray, rows: Records, columns: Records, width: int) -> str:
    shown = K[:MOST_ROWS, : max((width - 12) // 12, 1)]
    table = [["", *(_fitted(name, 10) for name in columns.ids[: shown.shape[1]])]]
    table += [[_fitted(name, 10), *(f"{x:.4g}" for x in values)] for name, values in zip(rows.ids, shown, strict=False)]
    return _laid_out(table, whole=shown.shape == K.shape)


def neighbours_preview(indices: np.ndarray, values: np.ndarray, rows: Records, columns: Records, width: int) -> str:
    table, room = [["item", "value", "neighbour"]], max((width - 12) // 2, 10)
    for i, rank in islice(product(*map(range, indices.shape)), MOST_ROWS):
        item, neighbour = _fitted(rows.items[i], room), _fitted(columns.items[indices[i, rank]], room)
        table.append(["" if rank else item, f"{values[i, rank]:.3g}", neighbour])
    return _laid_out(table, whole=indices.size <= MOST_ROWS)


def table_preview(rows: Iterator[Sequence[str]], most: int = MOST_ROWS) -> str:
    """The header and up to `most` rows, with long decimals rounded. One more row is read, to see if any are left."""
    table = [[_fitted(row[0], 40), *map(_rounded, row[1:])] for row in islice(rows, most + 2)]
    return _laid_out(table[: most + 1], whole=len(table) <= most + 1)


def _rounded(cell: str) -> str:
    return f"{float(cell):.4g}" if re.fullmatch(r"-?\d+\.\d{5,}(e[-+]\d+)?", cell) else _fitted(cell, 40)


def _laid_out(table: Sequence[Sequence[str]], whole: bool) -> str:
    widths = [max(map(cells, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join(text + " " * (room - cells(text)) for text, room in zip(row, widths, strict=True)) for row in table
    ]
    return "\n".join(map(str.rstrip, lines)) + ("" if whole else "\n… pass --out FILE, or --out -, for all of it")


def _fitted(item: Any, room: int) -> str:
    text = printable(str(item)[: 4 * room])
    if cells(text) <= room:
        return text
    while cells(text) >= room:
        text = text[:-1]
    return text + "…"
