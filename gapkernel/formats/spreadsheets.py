"""Excel workbooks. A sheet is read as the table of text that saving it as CSV would give."""

from __future__ import annotations

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

from gapkernel.extras import require
from gapkernel.formats.records import ReadError, Reading, listed
from gapkernel.formats.request import Request, candidates
from gapkernel.formats.sources import Source, check_expansion, check_whole_size
from gapkernel.formats.tables import TITLE_ROWS, find_header, no_header, table_columns, table_record

MOST_ROWS = 2**20  # Excel's own limit
MOST_CELLS = 10**8  # empty ones to the left of a filled one count too, since they take time

Row = tuple[int, Sequence[Any]]  # its number, and its values


def read_xlsx(source: Source, request: Request) -> Reading:
    file = source.seekable()
    sheet = _chosen_sheet(_workbook(file, formulas=False), request.sheet)
    rows = (row for row in _rows(sheet) if row[0] > request.skip and _is_filled(row[1]))
    if not (top := list(islice(rows, TITLE_ROWS))):
        return
    texts = [(number, list(map(_text, values))) for number, values in top]
    if (start := find_header(texts, request, "row") if request.header else 0) is None:
        raise no_header(texts[0][1], request, titled=True)
    header, names = top[start][1], texts[start][1]
    if not request.header:  # a row ends at its last filled cell, so the first may be the shorter
        names += [""] * (max(len(values) for _, values in top) - len(names))
    columns, source.unit = table_columns(names, request), "row"
    _check_formulas(file, sheet, columns.used, top[start][0])
    width = max(place for place, name in enumerate(names) if name.strip() or not request.header) + 1
    for number, values in chain(top[start + request.header :], rows):
        if request.header and width > 1 and values == header:  # tables that were joined keep a header each
            continue
        if _is_filled(values[width:]):
            source.doubt(number, "text in unnamed columns is left out of {}", "name those columns, or clear them")
        if any(isinstance(values[place], datetime.date) for place in columns.items if place < len(values)):
            source.doubt(number, "the item is a date in {}", "if Excel made it one, format its column as text")
        yield table_record(columns, [*map(_text, values), *[""] * (len(names) - len(values))], number, source)


def _workbook(file: IO[bytes], formulas: bool) -> Any:
    openpyxl = require("openpyxl", "formats")
    with _faults():
        parts = zipfile.ZipFile(file).infolist()  # reading a part stops at the size that is declared here
        unpacked = sum(part.file_size for part in parts)
        check_whole_size(unpacked, "save the sheet as CSV")
        check_expansion(unpacked, sum(part.compress_size for part in parts), "save the sheet as CSV")
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it would not write back
            return openpyxl.load_workbook(file, read_only=True, data_only=not formulas, keep_links=False)


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except (ReadError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
        cause = str(error).partition("\n")[0]
        way_out = "save it again as .xlsx with no password, or if it is text pass its $format, such as $format"
        raise ReadError(f"it is not a whole Excel workbook ({cause})", way_out, format=[None, "csv"]) from None


def _chosen_sheet(workbook: Any, name: str | None) -> Any:
    """The sheet of this name or number, or else the only visible one that holds anything."""
    sheets, titles = workbook.worksheets, [sheet.title for sheet in workbook.worksheets]
    if name is not None:
        found = candidates(titles, "sheet", name) or [place for place in range(len(titles)) if name == str(place + 1)]
        if not found:
            raise ReadError(f"it has no sheet {name!r}, only {listed(titles)}", "choose one with $sheet")
        return sheets[found[0]]
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    filled = [sheet for sheet in visible if any(_is_filled(values) for _, values in _rows(sheet))]
    if len(filled) > 1 or not sheets:
        raise ReadError(f"it has the sheets {listed([sheet.title for sheet in filled])}", "choose one with $sheet")
    return (filled or sheets)[0]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs declare too few rows, which would be lost without a sign
    cells = 0
    with _faults():
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > MOST_ROWS or (cells := cells + len(values)) > MOST_CELLS:
                raise ReadError(
                    f"the sheet is over the limit of {MOST_ROWS:,} rows or {MOST_CELLS:,} cells; save it as CSV"
                )
            yield number, values


def _is_filled(values: Sequence[Any]) -> bool:
    return values.count(None) < len(values) and any(_text(value).strip() for value in set(values))


def _check_formulas(file: IO[bytes], sheet: Any, used: list[int], first: int) -> None:
    """Raise if a formula in these columns, from this row on, was never computed.

    A program that cannot compute formulas saves each with 0 or no value, and asks Excel to compute them on loading.
    """
    archive = zipfile.ZipFile(file)
    with _faults():
        parts = (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/"))
        if not any(re.search(rb"<(\w+:)?f[ >]", part) for part in parts):
            return
        postponed = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    values: dict[Any, int] = {}  # the first row with a formula whose value is None, 0, or any other: "computed"
    for (number, saved), (_, written) in zip(
        _rows(sheet), _rows(_workbook(file, formulas=True)[sheet.title]), strict=True
    ):
        for place in used if number >= first else ():
            if place < len(saved) and saved[place] != written[place]:
                values.setdefault(saved[place] if saved[place] in (None, 0) else "computed", number)
    if (postponed and (None in values or values.keys() == {0})) or values.keys() == {None}:
        row = values.get(None, values.get(0))
        raise ReadError(f"the formula in row {row} was never computed; open the workbook in Excel and save it")


def _text(value: Any) -> str:
    if isinstance(value, str):
        if "_x" in value:  # Excel writes a control character, such as the CR of a pasted line break, as _x000D_
            value = require("openpyxl.utils.escape", "formats").unescape(value)
        return value.replace("\r\n", "\n")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that Excel keeps
    return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value)
