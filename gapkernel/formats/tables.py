"""CSV, which is quoted, and TSV, in which a quotation mark is a character like any other."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Iterator
from itertools import chain

from gapkernel.formats.columns import find_column
from gapkernel.formats.headers import check_header, named, padded
from gapkernel.formats.records import ReadError, Records, Request, numbered, shown

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

_SPREADSHEET_QUOTES = re.compile(r'"[^"]*(""[^"]*)+"')


def read_csv(text: str, request: Request) -> Records:
    return _read_table(text, request, request.delimiter or ",", quoted=True)


def read_tsv(text: str, request: Request) -> Records:
    records = _read_table(text, request, request.delimiter or "\t", quoted=False)
    for item in filter(_SPREADSHEET_QUOTES.fullmatch, records.items):
        warnings.warn(
            f"TSV keeps the quotation marks of {shown(item)}; if a spreadsheet added them, "
            f"pass format='csv' delimiter='tab'",
            stacklevel=3,
        )
        break
    return records


def _read_table(text: str, request: Request, delimiter: str, quoted: bool) -> Records:
    if request.header:
        check_header(text, request.column, delimiter, quoted)
    rows = _rows(text, delimiter, quoted, spaced=request.header and padded(text, delimiter))
    if (first := next(rows, None)) is None:
        return Records([], [])
    names = first[1] if request.header else numbered(first[1])
    places = _places(names, request)
    needed, with_names = max(places.values()) + 1, max(place for place, name in enumerate(names) if name.strip()) + 1

    columns: dict[str, list[str]] = {key: [] for key in places}
    spilt = []
    for line, cells in rows if request.header else chain([first], rows):
        if len(cells) < needed or any(map(str.strip, cells[len(names) :])):
            cure = "put quotes around text that holds" if quoted else "keep the text free of"
            raise ReadError(
                f"line {line} has {len(cells)} cell{'s' * (len(cells) != 1)} where the first row has {len(names)}, "
                f"ending in {shown(cells[-1])}; {cure} a line break or {named(delimiter)}, or check delimiter="
                + ("" if request.header else " and skip=")
                + ("" if quoted else f", or if its cells are quoted pass format='csv' delimiter={named(delimiter)}")
            )
        if request.header and cells == names and with_names > 1:
            raise ReadError(f"line {line} repeats the header; remove it")
        if any(map(str.strip, cells[with_names:])):
            spilt.append(line)
        for key, place in places.items():
            columns[key].append(cells[place] if key == "column" else cells[place].strip())
    if spilt:
        count = f"{len(spilt):,} row{'s' * (len(spilt) > 1)}"
        warnings.warn(f"text in unnamed columns is left out of {count}, first on line {spilt[0]}", stacklevel=4)
    return Records(columns["column"], columns.get("id") or numbered(columns["column"]), columns.get("label"))


def _places(names: list[str], request: Request) -> dict[str, int]:
    """Where the items are, and the ids and labels if there are any."""
    asked = {"column": request.column, "id": request.id, "label": request.label}
    if request.column is None and not request.header:
        if len(names) > 1:
            raise ReadError(f"its columns are numbered 1 to {len(names)}; choose one with column=")
        asked["column"] = "1"
    return {key: place for key, given in asked.items() if (place := find_column(names, key, given)) is not None}


def _rows(text: str, delimiter: str, quoted: bool, spaced: bool) -> Iterator[Row]:
    """The rows that are not blank. A lone "" is not: that is how one column holds an empty item."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=spaced,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if cells == [""] or any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ReadError(
            f"the row on line {line} has a stray or unclosed quotation mark ({error}); double it inside quotes, "
            f"or if the file is unquoted pass format='tsv' delimiter={named(delimiter)}"
        ) from None
