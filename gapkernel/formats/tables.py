"""CSV, which is quoted, and TSV, in which a quotation mark is a character like any other."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from gapkernel.formats.columns import Columns, first_column
from gapkernel.formats.headers import check_header, named, padded
from gapkernel.formats.records import ReadError, Reading, Record, counted, numbered, shown
from gapkernel.formats.request import Request
from gapkernel.formats.sources import LONGEST_LINE, Source

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

_DOUBLED_QUOTES = re.compile(r'"[^"]*(""[^"]*)+"')


def read_csv(source: Source, request: Request) -> Reading:
    return _read_delimited(source, request, request.delimiter or ",", quoted=True)


def read_tsv(source: Source, request: Request) -> Reading:
    return _read_delimited(source, request, request.delimiter or "\t", quoted=False)


def table_columns(first: Sequence[str], request: Request) -> Columns:
    """The columns of a table with this first row. Without a header they are numbered, and a lone one is the items."""
    if not request.header and request.column is None:
        if len(first) > 1:
            raise ReadError(f"its columns are numbered 1 to {len(first)}; choose one with column=")
        request = replace(request, column="1")
    return Columns(first if request.header else numbered(first), request)


class Doubts:
    """Rows that are read, but may not be what their author meant. Each kind gets one warning, at the end."""

    def __init__(self, source: Source, unit: str = "line") -> None:
        self.source, self.unit = source, unit
        self.counts, self.firsts = Counter[tuple[str, str]](), dict[tuple[str, str], int]()

    def add(self, line: int, cause: str, way_out: str) -> None:
        """`cause` has {} in the place of the number of rows."""
        self.counts[cause, way_out] += 1
        self.firsts.setdefault((cause, way_out), line)

    def check_item(self, line: int, record: Record | None) -> None:
        if record and record[0] == "":
            self.add(line, "the item is empty in {}", "remove any that is a total or a row of units")

    def warn(self) -> None:
        for (cause, way_out), line in self.firsts.items():
            rows = counted(self.counts[cause, way_out], "row")
            self.source.warn(f"{cause.format(rows)}, first on {self.unit} {line}", way_out)


def _read_delimited(source: Source, request: Request, delimiter: str, quoted: bool) -> Reading:
    if request.header:
        check_header(source.head, first_column(request), delimiter, quoted)
    rows = _rows(source, delimiter, quoted, spaced=request.header and padded(source.head, delimiter))
    if (first := next(rows, None)) is None:
        return
    columns, names = table_columns(first[1], request), first[1] if request.header else numbered(first[1])
    needed, width = columns.used[-1] + 1, max(place for place, name in enumerate(names) if name.strip()) + 1
    as_csv = f"pass format='csv' delimiter={named(delimiter)}"
    cure = "remove a row that is a comment or a total, or "
    cure += "put quotes around text that holds" if quoted else "keep the text free of"
    cure += f" a line break or {named(delimiter)}, or check delimiter=" + ("" if request.header else " and skip=")
    cure += "" if quoted else f", or if its cells are quoted {as_csv}"

    doubts, quotes = Doubts(source), _Quotes()
    for line, cells in rows if request.header else chain([first], rows):
        if len(cells) != width:
            if len(cells) < needed or any(map(str.strip, cells[len(names) :])):
                raise ReadError(
                    f"line {line} has {counted(len(cells), 'cell')} where the first row has {len(names)}, "
                    f"ending in {shown(cells[-1])}; {cure}"
                )
            if len(cells) < width:
                doubts.add(line, "cells are missing from {}", cure)
            elif any(map(str.strip, cells[width:])):
                doubts.add(line, "text in unnamed columns is left out of {}", f"name those columns, {cure}")
        if request.header and cells == names and width > 1:
            raise ReadError(f"line {line} repeats the header; remove it")
        if cells[0].startswith("# ") and len(cells) >= width:
            doubts.add(line, "what may be a comment is read as a record in {}", "if it is one, remove it")
        if not quoted:
            for place in columns.used:
                if '"' in cells[place]:
                    quotes.see(line, cells[place])
        record = columns.record(cells)
        if width > 1:
            doubts.check_item(line, record)
        yield record
    doubts.warn()
    if line := quotes.first_added():
        source.warn(f"TSV keeps quotation marks, first on line {line}", f"if a spreadsheet added them, {as_csv}")


class _Quotes:
    """Tells the quotation marks that a spreadsheet adds to a TSV file from those of the text itself.

    A spreadsheet wraps a cell that holds a comma, a line break or a quotation mark, and doubles the marks inside.
    """

    doubled = wrapped = 0  # the first lines on which a cell shows each sign
    opened = False  # whether the last cell opened a quotation and left it open
    natural = False  # whether some cell has a mark where no spreadsheet would leave one

    def see(self, line: int, cell: str) -> None:
        unpaired = cell.count('"') % 2 == 1
        closes, self.opened = self.opened and unpaired and cell[-1] == '"', unpaired and cell[0] == '"'
        if _DOUBLED_QUOTES.fullmatch(cell):
            self.doubled = self.doubled or line
        elif '"' in cell.strip('"').replace('""', ""):
            self.natural = True
        elif closes or (cell[0] == cell[-1] == '"' and "," in cell):
            self.wrapped = self.wrapped or line

    def first_added(self) -> int:
        """The first line with marks that a spreadsheet seems to have added, or 0."""
        return self.doubled or (0 if self.natural else self.wrapped)


def _rows(source: Source, delimiter: str, quoted: bool, spaced: bool) -> Iterator[Row]:
    """The rows that are not blank. A lone "" is not blank: that is how a table of one column holds an empty item."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    reader = csv.reader(
        source.lines(),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=spaced,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) or cells == [""]:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ReadError(
            f"the row on line {line} has a stray or unclosed quotation mark ({error}); double it inside quotes, "
            f"or if the file is unquoted pass format='tsv' delimiter={named(delimiter)}"
        ) from None
