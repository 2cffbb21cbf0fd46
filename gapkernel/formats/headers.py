"""A table's header. If it lacks the column of items, the error names the cause and the arguments that cure it."""

from __future__ import annotations

import csv
from itertools import islice

from gapkernel.formats.columns import candidates, missing_column
from gapkernel.formats.lines import filled_lines
from gapkernel.formats.records import ReadError

DELIMITERS = ",;\t|"
TITLE_ROWS = 20  # how far down a header is looked for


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
    lines = ((number, line) for number, line in filled_lines(text.split("\n")) if line.strip(delimiter + ' "'))
    return list(islice(lines, TITLE_ROWS))


def _names(line: str, delimiter: str) -> list[str]:
    """The cells of one line, without their quotes."""
    return next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=delimiter != " "))
