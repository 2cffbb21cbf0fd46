"""Text with a record on each line: plain lines, fastText's labelled lines, and SMILES with their names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from gapkernel.formats.records import LabelList, ReadError, Reading, counted, numbered, shown
from gapkernel.formats.request import Columns, Request, candidates
from gapkernel.formats.sources import Source

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)\s*")
# The characters of SMILES, not its grammar. That is enough to tell a molecule from a name or a header.
_MOLECULE = re.compile(r"(?=[\[(*A-Za-z])(?:\[[^\[\]\s]+\]|Cl|Br|[BCNOPSFIHbcnops*0-9%()=#$:/\\.+\-~<>@])++")
_EXTENSION = re.compile(r"(?<=\S) \|[^|\t]*\|(?!\S)")  # what CXSMILES puts between the molecule and its name
_NAME_COLUMNS = ("id", "name", "title")


def read_lines(source: Source, request: Request) -> Reading:
    return ((line, str(number), None, ()) for number, line in source.filled_lines())


def read_document(source: Source, request: Request) -> Reading:
    yield source.text("split it into several files").strip("\n"), None, None, ()


def read_fasttext(source: Source, request: Request) -> Reading:
    """A word that starts with __label__ is a label, wherever it stands. Several are joined by spaces."""
    fields = request.fields
    for number, line in source.filled_lines():
        pieces = _FASTTEXT_LABEL.split(line)
        named = {"label": LabelList.of(" ".join(pieces[1::2]), pieces[1::2]) or None}
        yield fields.record("".join(pieces[::2]).strip(), named, number, str(number)) if fields.keeps(named) else None


def read_smiles(source: Source, request: Request) -> Reading:
    """A molecule on each line, then its name and any other columns, with or without a header."""
    lines = _molecule_lines(source)
    if (first := next(lines, None)) is None:
        return
    if not _is_header(first[1]) and not request.insists_on("column") and not (request.first_column or "1").isdecimal():
        request = replace(request, column=None)  # a model remembers a table's column, but this file has no names
    column = request.first_column
    headed = request.header and (_is_header(first[1]) or not (column or "1").isdecimal())
    top = first[1].lstrip("# ") if headed else first[1]
    delimiter = request.delimiter or next((mark for mark in ("\t,;" if headed else "\t") if mark in top), None)
    only_named = not headed and column in (None, "1") and request.fields.unused
    names = top.split(delimiter, 1 if only_named and not delimiter else -1)
    names = [name.strip(' "') for name in names] if headed else numbered(range(max(len(names), 2)))
    columns = Columns(names, _with_defaults(request, names, headed))
    needed = max(*columns.items, *columns.tested.values(), *columns.kept, columns.label or 0) + 1
    # With spaces between the columns, a last one that may be a name of several words takes the rest of the line.
    splits = len(names) - 1 if needed < len(names) else -1

    for count, (number, line) in enumerate(lines if headed else chain([first], lines)):
        cells = line.split(delimiter) if delimiter and delimiter in line else line.split(None, splits)
        if len(cells) < needed or ((headed or not delimiter) and any(map(str.strip, cells[len(names) :]))):
            cause = f"line {number} has {counted(len(cells), 'cell')} for {counted(len(names), 'column')}"
            way_out = "put tabs between the cells, or check $delimiter, or if its cells are quoted pass $format"
            raise ReadError(cause, way_out, format="csv")
        cells = [cell.strip() for cell in cells] + [""] * (len(names) - len(cells))
        if not _MOLECULE.fullmatch(molecule := cells[columns.items[0]]):
            first_way = "pass $skip if it is a title, or $column with the name or the number of the molecules' column"
            way_out = "correct or remove that line" if count else f"{first_way}, or check $delimiter"
            raise ReadError(f"line {number} has {shown(molecule)} where a SMILES should be", way_out)
        record = columns.record(cells)
        yield record and (record[0], record[1] or (None if headed else str(number)), *record[2:])


def _molecule_lines(source: Source) -> Iterator[tuple[int, str]]:
    """The lines without comments, though the first may be a header behind a #."""
    started = False
    for number, line in source.filled_lines():
        if not line.lstrip().startswith("#") or (not started and re.match(r"(?i)#\s*smiles([\t,;]| \w+$|$)", line)):
            started = True
            yield number, (_EXTENSION.sub("", line) if "|" in line else line).strip(" ")


def _is_header(line: str) -> bool:
    words = re.split(r"[\s,;]+", line)
    spelt = [word.lower() for word in words if "smiles" in word.lower()]
    return "smiles" in spelt or bool(spelt and not _MOLECULE.fullmatch(words[0]))


def _with_defaults(request: Request, names: list[str], headed: bool) -> Request:
    """The request, with the columns that hold the molecule and its name unless others were chosen."""
    column = request.column
    if column is None:
        spelt = [name for name in names if "smiles" in name.lower()]
        column = "1" if not headed else spelt[0] if len(spelt) == 1 else "smiles"
    known = [name for name in _NAME_COLUMNS if candidates(names, "id", name)]
    if not known and len(names) > 1 and (len(names) == 2 or not headed):
        taken = {*candidates(names, "label", request.label), *candidates(names, "column", str(column))}
        known = [name for place, name in enumerate(names[:2]) if place not in taken]
    return replace(request, column=column, id=request.id or next(iter(known), None))
