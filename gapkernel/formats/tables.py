"""Tables: CSV, which is quoted; TSV, in which a quotation mark is a character like any other; and Parquet."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

from gapkernel.extras import require
from gapkernel.formats.records import ReadError, Reading, Record, counted, numbered, shown
from gapkernel.formats.request import Columns, Request, candidates, first_column, missing_column
from gapkernel.formats.sources import LONGEST_LINE, Source, check_expansion

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

DELIMITERS = ",;\t|"
TITLE_ROWS = 20  # how far down a header is looked for
_ROWS_AT_A_TIME = 512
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


def check_filled(source: Source, line: int, record: Record | None) -> None:
    if record and record[0] == "":
        source.doubt(line, "the item is empty in {}", "remove any that is a total or a row of units")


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

    quotes = _Quotes()
    for line, cells in rows if request.header else chain([first], rows):
        if len(cells) != width:
            if len(cells) < needed or any(map(str.strip, cells[len(names) :])):
                raise ReadError(
                    f"line {line} has {counted(len(cells), 'cell')} where the first row has {len(names)}, "
                    f"ending in {shown(cells[-1])}; {cure}"
                )
            if len(cells) < width:
                source.doubt(line, "cells are missing from {}", cure)
            elif any(map(str.strip, cells[width:])):
                source.doubt(line, "text in unnamed columns is left out of {}", f"name those columns, {cure}")
        if request.header and cells == names and width > 1:
            raise ReadError(f"line {line} repeats the header; remove it")
        if cells[0].startswith("# ") and len(cells) >= width:
            source.doubt(line, "what may be a comment is read as a record in {}", "if it is one, remove it")
        if not quoted:
            for place in columns.used:
                if '"' in cells[place]:
                    quotes.see(line, cells[place])
        record = columns.record(cells)
        if width > 1:
            check_filled(source, line, record)
        yield record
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


def check_header(text: str, column: str | None, delimiter: str, quoted: bool) -> None:
    """Raise if the column is not in the first row, naming the arguments that would find it."""
    lines = _first_lines(text, delimiter)
    if not lines or (quoted and lines[0][1].count('"') % 2):  # a name holds a line break; the parser reads it
        return
    for place, (number, line) in enumerate(lines):
        for tried in dict.fromkeys(delimiter + DELIMITERS):
            if not candidates(_names(line, tried), "column", column):
                continue
            causes, arguments = [], {}
            if place:
                causes.append(f"the header is on line {number}, under a title")
                arguments["skip"] = str(number - 1)
            if not quoted and not candidates(line.split(tried), "column", column):
                causes.append("its names are in quotes, which TSV takes for letters")
                arguments |= {"format": "'csv'", "delimiter": named(tried)}
            if tried != delimiter:
                causes.append(f"its columns are split by {named(tried)}, not {named(delimiter)}")
                arguments["delimiter"] = named(tried)
            if causes:
                raise ReadError(f"{', and '.join(causes)}; pass {' '.join(map('='.join, arguments.items()))}")
            return
    raise _unknown_column(lines, column, delimiter)


def padded(text: str, delimiter: str) -> bool:
    """Whether the header has a space after each delimiter, as in "id, text". Such spaces are then no part of a cell."""
    return any(
        line.count(delimiter) == line.count(delimiter + " ") > 0 for _, line in _first_lines(text, delimiter)[:1]
    )


def named(delimiter: str) -> str:
    return repr("tab" if delimiter == "\t" else delimiter)


def _unknown_column(lines: list[tuple[int, str]], column: str | None, delimiter: str) -> ReadError:
    first, also = lines[0][1], ", or pass header=False if the first row is a record"
    if delimiter not in first:
        if below := next((number for number, line in lines if delimiter in line), None):
            also += f", or skip={below - 1} if it is a title"
        if other := next((tried for tried in DELIMITERS if tried in first), None):
            also += f", or delimiter={named(other)}"
    return ReadError(f"{missing_column(_names(first, delimiter), 'column', column)}{also}")


def _first_lines(text: str, delimiter: str) -> list[tuple[int, str]]:
    lines = ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(delimiter + ' "').strip())
    return list(islice(lines, TITLE_ROWS))


def _names(line: str, delimiter: str) -> list[str]:
    """The cells of one line, without their quotes."""
    return next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=delimiter != " "))


def read_parquet(source: Source, request: Request) -> Reading:
    """Only the columns that are needed are read, a few rows at a time."""
    arrow, parquet = require("pyarrow", "formats"), require("pyarrow.parquet", "formats")
    file = source.seekable()
    try:
        table = parquet.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
        names = table.schema_arrow.names
        columns = Columns(names, request)
        for number, cells in enumerate(_parquet_rows(table, file, {place: names[place] for place in columns.used}), 1):
            if record := columns.record(cells):
                for place in columns.items:
                    _check_item(cells[place], names[place], number, alone=not columns.several)
            yield record
    except (arrow.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise ReadError(f"it is not a whole Parquet file ({cause}); fetch it again, or check format=") from None


def _parquet_rows(table: Any, file: IO[bytes], names: dict[int, str]) -> Iterator[dict[int, Any]]:
    size, unpacked, way_out = file.seek(0, os.SEEK_END), 0, "save it as CSV or JSON Lines"
    groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
    check_expansion(max(table.metadata.num_rows, sum(group.total_byte_size for group in groups)), size, way_out)
    for batch in table.iter_batches(_ROWS_AT_A_TIME, columns=list(names.values()), use_threads=False):
        check_expansion(unpacked := unpacked + batch.nbytes, size, way_out)  # a repeated value is stored only once
        for values in zip(*(batch.column(name).to_pylist() for name in names.values()), strict=True):
            yield dict(zip(names, values, strict=True))


def _check_item(value: Any, name: str, number: int, alone: bool) -> None:
    if value is None:
        raise ReadError(f"row {number} has no value for {name!r}; drop such rows, or fill them with empty text")
    if alone and not isinstance(value, str | bytes | list):
        raise ReadError(f"the {name!r} of row {number} is {shown(value)}, not text or a list; change column=")
