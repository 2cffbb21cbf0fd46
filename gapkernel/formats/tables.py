"""Tables: CSV and TSV, whose header shows where they start and what splits their cells; and Parquet."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from operator import itemgetter
from typing import IO, Any

from gapkernel.extras import require
from gapkernel.formats.records import ReadError, Reading, Record, counted, numbered, shown
from gapkernel.formats.request import Columns, Request, candidates, missing_column
from gapkernel.formats.sources import LONGEST_LINE, Source, check_expansion

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

DELIMITERS = ",;\t|"
TITLE_ROWS = 20  # how far down a header is looked for
_LINES_AHEAD = 1000  # that are looked at to see whether a TSV file is quoted
_ROWS_AT_A_TIME = 512  # of Parquet
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|average|mean)\b")  # how a spreadsheet's last row is titled


def table_columns(first: Sequence[str], request: Request) -> Columns:
    """The columns of a table with this first row. Without a header they are numbered, and a lone one is the items."""
    if not request.header and request.column is None:
        if len(first) > 1:
            raise ReadError(f"its columns are numbered 1 to {len(first)}", "choose one with $column")
        request = replace(request, column="1")
    return Columns(first if request.header else numbered(first), request)


def find_header(rows: Sequence[Row], request: Request, unit: str) -> int | None:
    """The place among a table's first rows of the one that names the column of items, or None.

    The rows above it must be a title. They might be records of a file without a header, unless they have fewer cells
    than it, or are comments, or it names the ids or the labels too.
    """
    for place, (number, names) in enumerate(rows):
        if candidates(names, "column", request.first_column):
            known = candidates(names, "label", request.label) or candidates(names, "id", request.id)
            above = (cells for _, cells in rows[:place] if not cells[0].startswith("#"))
            if not known and any(_filled(cells) >= _filled(names) for cells in above):
                way_out = "pass $skip, or else choose a column of the first row with $column"
                raise ReadError(f"the header may be on {unit} {number}, under a title", way_out, skip=number - 1)
            return place
    return None


def no_header(names: Sequence[str], request: Request, titled: bool, skip: int | None = None) -> ReadError:
    """With `titled` these names may be a title, which takes `skip` lines if that is known."""
    also = ", or pass $header if the first row is a record" + ", or $skip if it is a title" * titled
    return missing_column(names, "column", request.first_column, also, header=False, skip=skip)


def table_record(columns: Columns, cells: list[str], line: int, source: Source) -> Record | None:
    """The record of a row of several columns. A total has no item, and its label would be far from all the others."""
    record = columns.record(cells)
    if record and record[0] == "":
        if any(_TOTAL.match(cell.strip()) for cell in cells):
            source.doubt(line, "a total is left out in {}", "give it an item if it is a record")
            return None
        source.doubt(line, "the item is empty in {}", "remove any that is a total or a row of units")
    return record


def read_delimited(source: Source, request: Request, usual: str) -> Reading:
    """A CSV or TSV file, whose delimiter is the `usual` one unless its header shows another."""
    start, delimiter, spaced = _layout(source.head, request, usual)
    # None leaves it to the quotation marks themselves, since programs differ on whether they quote cells between tabs.
    quoted = None if delimiter == "\t" else True
    if request.delimiter and (request.format or usual != delimiter):
        quoted = usual == ","
    rows = _rows(islice(enumerate(source.lines(), 1), start - 1, None), delimiter, quoted, spaced)
    if (first := next(rows, None)) is None:
        return
    columns, names = table_columns(first[1], request), first[1] if request.header else numbered(first[1])
    needed, width = columns.used[-1] + 1, max(place for place, name in enumerate(names) if name.strip()) + 1
    cure = (
        f"remove a row that is a comment or a total, or put quotes around text that holds a line break or "
        f"{_named(delimiter)!r}, or check $delimiter{'' if request.header else ' and $skip'}"
    )
    for line, cells in rows if request.header else chain([first], rows):
        if request.header and cells == names and width > 1:  # files that were joined keep a header each
            continue
        if cells[0].startswith("# "):
            if len(cells) < needed or (len(cells) < width and len(cells) == 1):
                source.doubt(line, "a comment is left out in {}", "give it all its cells if it is a record")
                continue
            source.doubt(line, "what may be a comment is read as a record in {}", "if it is one, remove it")
        if len(cells) != width:
            if len(cells) < needed or any(map(str.strip, cells[len(names) :])):
                cause = f"line {line} has {counted(len(cells), 'cell')} where the first row has {len(names)}"
                raise ReadError(f"{cause}, ending in {shown(cells[-1])}", cure)
            if len(cells) < width:
                source.doubt(line, "cells are missing from {}", cure)
            elif any(map(str.strip, cells[width:])):
                source.doubt(line, "text in unnamed columns is left out of {}", f"name those columns, {cure}")
        yield table_record(columns, cells, line, source) if width > 1 else columns.record(cells)


def _layout(head: str, request: Request, usual: str) -> tuple[int, str, bool]:
    """The line on which the table starts, its delimiter, and whether a space after each is no part of the next cell."""
    numbered_lines = enumerate(head.split("\n"), 1)
    lines = list(islice((line for line in numbered_lines if line[1].strip(DELIMITERS + ' "').strip()), TITLE_ROWS))
    start, given = 1, request.delimiter
    if lines and (declared := re.fullmatch(r'(?i)"?sep=(.)"?[,;\t]*', lines[0][1])):  # as Excel understands it
        start, given = lines.pop(0)[0] + 1, given or declared[1]
    first, usual = lines[0][1] if lines else "", given or usual
    others = [] if given else [tried for tried in DELIMITERS if tried != usual]
    present = [] if usual in first else [tried for tried in others if tried in first]
    if not request.header:
        several = request.label is not None or request.column not in (None, "1")
        return start, present[0] if several and len(present) == 1 else usual, False
    if first.count('"') % 2 and usual != "\t":  # a name holds a line break, which only the parser can read
        return start, present[0] if len(present) == 1 else usual, False

    splits = {tried: [(number, _cells(line, tried)) for number, line in lines] for tried in [usual, *others]}
    for count in range(1, len(lines) + 1):  # the first line that is a header, split by any delimiter, is taken
        number, line = lines[count - 1]
        # A text may hold a semicolon by chance, so below the first line a delimiter must occur in the next line too.
        fitting = [
            tried for tried in splits if count in (1, len(lines)) or tried not in line or tried in lines[count][1]
        ]
        found = [tried for tried in fitting if find_header(splits[tried][:count], request, "line") == count - 1]
        if len(found) > 1 and usual not in found:
            marks = " or ".join(repr(_named(mark)) for mark in found)
            raise ReadError(f"its columns may be split by {marks}", "choose with $delimiter")
        if found:
            return number, found[0], line.count(found[0]) == line.count(found[0] + " ") > 0
    if not lines:
        return start, usual, False
    delimiter = present[0] if present else usual
    below = 0 if delimiter in first else next((number for number, line in lines if delimiter in line), 0)
    raise no_header(_cells(first, delimiter), request, titled=below > 0, skip=below - 1)


def _rows(lines: Iterator[tuple[int, str]], delimiter: str, quoted: bool | None, spaced: bool) -> Iterator[Row]:
    """The rows that are not blank. A lone "" is not blank: that is how a table of one column holds an empty item."""
    first, bare_comma = True, False
    for number, line in lines:
        if '"' in line and quoted is None:
            ahead = list(islice(lines, _LINES_AHEAD))
            quoted = _is_quoted(line + "".join(text for _, text in ahead), number, first, bare_comma)
            yield from _rows(chain([(number, line)], ahead, lines), delimiter, quoted, spaced)
            return
        if '"' in line and quoted:
            yield from _quoted_rows(chain([line], map(itemgetter(1), lines)), number, delimiter, spaced)
            return
        cells = line.rstrip("\r\n").split(delimiter)
        if any(map(str.strip, cells)):
            first, bare_comma = False, bare_comma or "," in line
            yield number, [cell.lstrip(" ") for cell in cells] if spaced else cells


def _quoted_rows(lines: Iterator[str], first: int, delimiter: str, spaced: bool) -> Iterator[Row]:
    reader, line = _own_csv().reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True), first
    try:
        for cells in reader:
            if any(map(str.strip, cells)) or cells == [""]:
                yield line, cells
            line = first + reader.line_num
    except _own_csv().Error as error:
        cause = f"the row on line {line} has a stray or unclosed quotation mark ({error})"
        way_out = "double it inside quotes, or if the file is unquoted pass $format $delimiter"
        raise ReadError(cause, way_out, format="tsv", delimiter=_named(delimiter)) from None


def _is_quoted(text: str, line: int, first: bool, bare_comma: bool) -> bool:
    """Whether a program added the quotation marks in these lines of a TSV file, the first of which is `line`.

    Programs wrap a cell that holds a tab, a line break or a quotation mark, which they double. Excel also wraps every
    cell with a comma, and R every cell of text. Marks that belong to the text itself follow no such rule.
    `first` is whether the lines open the table, and `bare_comma` whether a comma stood outside quotes before them.
    """
    wrapped = re.compile(r'(?<![^\t\r\n])"((?:[^"]|"")*+)(?:"(?![^\t\r\n])|\Z)')
    cells, rest = wrapped.findall(text), wrapped.sub("", text)
    inside = "".join(cells)
    if '"' in rest or (len(cells) == 1 and text.count('"') % 2):
        return False
    if "\n" in inside and len({row.count("\t") for row in text.splitlines() if row.strip()}) == 1:
        cause = f"the quotation marks from line {line} on may join lines into one cell"
        way_out = "if so pass $format $delimiter, and if they belong to the text $format $delimiter"
        raise ReadError(cause, way_out, format=["csv", "tsv"], delimiter=["tab", "tab"])
    every_text = first and not any(map(str.isalpha, re.sub(r"\b(NA|TRUE|FALSE|e)\b", "", rest)))
    return every_text or bool(re.search(r'["\t\n]', inside)) or ("," in inside and not bare_comma and "," not in rest)


@cache
def _own_csv() -> Any:
    """A second instance of the csv module's parser, whose limit on a cell's length is not the whole process's."""
    spec: Any = find_spec("_csv")
    spec.loader.exec_module(module := module_from_spec(spec))
    module.field_size_limit(LONGEST_LINE)
    return module


def _cells(line: str, delimiter: str) -> list[str]:
    """The cells of one line, without their quotes."""
    return next(_own_csv().reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "))


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _named(delimiter: str) -> str:
    return "tab" if delimiter == "\t" else delimiter


def read_parquet(source: Source, request: Request) -> Reading:
    """Only the columns that are needed are read, a few rows at a time."""
    arrow, parquet = require("pyarrow", "formats"), require("pyarrow.parquet", "formats")
    file = source.seekable()
    try:
        table = parquet.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
        names = table.schema_arrow.names
        columns = Columns(names, request)
        for number, cells in enumerate(_parquet_rows(table, file, {place: names[place] for place in columns.used}), 1):
            record = columns.record(cells)
            for place in columns.items if record else ():
                if cells[place] is None:
                    cause = f"row {number} has no value for {names[place]!r}"
                    raise ReadError(cause, "drop such rows, or fill them with empty text")
                if not (columns.several or isinstance(cells[place], str | bytes | list)):
                    cause = f"the {names[place]!r} of row {number} is {shown(cells[place])}, not text or a list"
                    raise ReadError(cause, "change $column")
            yield record
    except (arrow.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise ReadError(f"it is not a whole Parquet file ({cause})", "fetch it again, or check $format") from None


def _parquet_rows(table: Any, file: IO[bytes], names: dict[int, str]) -> Iterator[dict[int, Any]]:
    size, unpacked, way_out = file.seek(0, os.SEEK_END), 0, "save it as CSV or JSON Lines"
    groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
    check_expansion(max(table.metadata.num_rows, sum(group.total_byte_size for group in groups)), size, way_out)
    for batch in table.iter_batches(_ROWS_AT_A_TIME, columns=list(names.values()), use_threads=False):
        check_expansion(unpacked := unpacked + batch.nbytes, size, way_out)  # a repeated value is stored only once
        for values in zip(*(batch.column(name).to_pylist() for name in names.values()), strict=True):
            yield dict(zip(names, values, strict=True))
