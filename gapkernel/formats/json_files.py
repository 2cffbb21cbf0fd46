"""JSON Lines, which has a record on each line, and JSON in the layouts that pandas and web services write."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gapkernel.formats.records import ReadError, Reading, as_text, listed, numbered, shown
from gapkernel.formats.request import Request, candidates, item_places
from gapkernel.formats.sources import Source

SEVERAL_OBJECTS = r'\{[ \t]*".*\}[ \t]*\n\s*\{'  # how JSON Lines starts


def read_json_lines(source: Source, request: Request) -> Reading:
    if re.match(r"\[\s*\{|[\[{] *\n", source.head.lstrip()):  # no line of JSON Lines starts so
        return read_json(source, request)
    return _records(_line_values(source.filled_lines(), source), "line", request)


def read_json(source: Source, request: Request) -> Reading:
    if re.match(SEVERAL_OBJECTS, source.head.lstrip()):  # JSON Lines often goes by the name of JSON
        return read_json_lines(source, request)
    text = source.text("save it as JSON Lines, with a record on each line")
    try:
        whole = json.loads(text) if text.strip() else []
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" or "\n" in text[: error.pos].strip():
            raise _not_json(error, error.lineno, "check that the file is whole") from None
        filled = (entry for entry in enumerate(text.split("\n"), 1) if entry[1].strip())
        return _records(_line_values(filled, source), "line", request)
    except (ValueError, RecursionError) as error:
        raise ReadError(f"it cannot be read as JSON ({error})") from None
    return _records(enumerate(_document_records(whole, source, request), 1), "record", request)


def _line_values(lines: Iterable[tuple[int, str]], source: Source) -> Iterator[tuple[int, Any]]:
    count, value = 0, None
    for line, text in lines:
        count += 1
        try:
            value = json.loads(text)
        except json.JSONDecodeError as error:
            raise _not_json(error, line, "pass $format if the whole file is one array or object") from None
        except (ValueError, RecursionError) as error:
            raise ReadError(f"line {line}: {error}") from None
        yield line, value
    if count == 1 and isinstance(value, dict) and has_columns(value):
        source.warn("the only record has arrays of one length", "if those are columns, pass $format", format="json")


def _not_json(error: json.JSONDecodeError, line: int, way_out: str) -> ReadError:
    cause = f"line {line} is not JSON at column {error.colno} ({error.msg})"
    return ReadError(cause, f"mend it there, or {way_out}", format="json")


def _records(values: Iterable[tuple[int, Any]], unit: str, request: Request) -> Reading:
    """Each value comes with its number, and `unit` says what that counts."""
    for number, value in values:
        named = flattened(value) if isinstance(value, dict) else {}
        if not request.fields.keeps(named):
            yield None
            continue
        try:
            item = _item(value, named, request)
        except ReadError as error:
            raise error.at(f"{unit} {number}") from None
        yield request.fields.record(item, named, number, str(number))


def _item(value: Any, fields: dict[str, Any], request: Request) -> Any:
    if isinstance(value, dict):
        names = tuple(fields)
        chosen = [fields[names[place]] for place in item_places(names, request.column)]
        if isinstance(request.column, tuple) and None not in chosen:
            return dict(zip(request.column, chosen, strict=True))
        value = None if None in chosen else chosen[0]
    elif request.insists_on("column"):
        raise ReadError(f"{shown(value)} is not an object, so it has no {request.column!r}", "leave out $column")
    if not isinstance(value, str | list):
        raise ReadError(f"the item is {shown(json.dumps(value))}; it must be a string or an array")
    if isinstance(value, list) and dict in map(type, value):
        way_out = "choose another with $column" if fields else "pass $format if each object is a record"
        raise ReadError("the item is an array of objects", way_out, format="json")
    return value


def _document_records(whole: Any, source: Source, request: Request) -> Iterable[Any]:
    """The records of a JSON document, each as JSON Lines would have it on a line."""
    if request.sheet is not None:
        parts = flattened(whole) if isinstance(whole, dict) else {}
        if request.sheet not in parts:
            raise ReadError(f"it has no key {request.sheet!r}, only {listed(list(parts))}", "choose one with $sheet")
        whole = parts[request.sheet]
    if isinstance(whole, dict):
        return _object_values(whole, source, request)
    if not isinstance(whole, list):
        return [whole]
    if whole and _all(whole, list):
        if request.column is not None:
            names = list(map(as_text, whole[0])) if request.header else numbered(whole[0])
            return _rows(names, whole[request.header :])
        if request.header:
            _refuse_rows(whole)
    return whole


def _object_values(whole: dict[str, Any], source: Source, request: Request) -> Iterable[Any]:
    column, rows = request.first_column, whole.get("data")
    if isinstance(whole.get("columns"), list) and isinstance(rows, list) and _all(rows, list):  # pandas: "split"
        return _indexed(_rows(list(map(as_text, whole["columns"])), rows), whole.get("index"))
    if "schema" in whole and isinstance(rows, list):  # pandas: "table"
        return rows
    if candidates(list(whole), "column", column):
        if _all(whole.values(), dict):  # pandas: "columns"
            index = list({key: None for cells in whole.values() for key in cells})
            return _indexed(({name: cells.get(key) for name, cells in whole.items()} for key in index), index)
        if not _all(whole.values(), list):
            _warn_of_one_record(whole, source)
            return [whole]
        if len(set(map(len, whole.values()))) > 1:
            way_out = "even them out, or pass $format if it is one record"
            raise ReadError("its columns differ in length", way_out, format="jsonl")
        return _rows(list(whole), zip(*whole.values(), strict=True))
    arrays = {path: value for path, value in flattened(whole).items() if isinstance(value, list) and value}
    if _all(whole.values(), dict) and all(candidates(list(flattened(row)), "column", column) for row in whole.values()):
        holds_columns = any(candidates([path.partition(".")[2]], "column", column) for path in arrays)
        if holds_columns and not all(map(str.isdecimal, whole)):
            raise ReadError(f"it has the tables {listed(list(whole))}", "choose one with $sheet")
        return _indexed(whole.values(), list(whole))  # pandas: "index"
    if all(map(str.isdecimal, whole)) and not any(isinstance(value, dict) for value in whole.values()):  # a Series
        return whole.values()
    tables = [path for path, value in arrays.items() if _all(value, dict)]
    if len(tables) > 1 or (arrays and not tables and not _all(whole.values(), list)):
        raise ReadError(f"it has the arrays {listed(tables or list(arrays))}", "choose the one of records with $sheet")
    return arrays[tables[0]] if tables else [whole]


def _rows(names: list[str], rows: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for number, row in enumerate(rows, 1):
        if len(row) != len(names):
            raise ReadError(f"record {number} has {len(row)} values for {len(names)} columns; add the missing ones")
        yield dict(zip(names, row, strict=True))


def _indexed(records: Iterable[dict[str, Any]], index: Any) -> Iterable[dict[str, Any]]:
    """The records with their keys as the field "index"."""
    keys = iter(index if isinstance(index, list) else [])
    return ({"index": next(keys, None), **record} for record in records)


def _refuse_rows(arrays: list[list[Any]]) -> None:
    """An array is an item, such as a list of tokens, but these arrays may as well be the rows of a table."""
    kinds = set(map(type, arrays[0]))
    headed, mixed = kinds == {str} and candidates(arrays[0], "column", None), str in kinds and kinds - {str, list}
    if (headed or mixed) and len(set(map(len, arrays))) == 1:
        way_out = "name the items with $column, and pass $header if the first is a record"
        way_out += ", or that alone if each array is an item"
        raise ReadError("its arrays may be the rows of a table", way_out, header=False)


def _warn_of_one_record(record: dict[str, Any], source: Source) -> None:
    if has_columns(record):
        source.warn("it is one record, with arrays of one length", "if those are columns, remove the other keys")
    for key, value in record.items():
        if isinstance(value, list) and value and _all(value, dict):
            source.warn(f"it is one record, with objects in {shown(key)}", "to read those, give their key as $sheet")


def has_columns(record: dict[str, Any]) -> bool:
    lengths = [len(value) for value in record.values() if isinstance(value, list)]
    return len(lengths) > 1 and len(set(lengths)) == 1


def _all(values: Iterable[Any], kind: type) -> bool:
    return all(isinstance(value, kind) for value in values)


def flattened(record: dict[str, Any]) -> dict[str, Any]:
    """The fields, and those of the objects inside under names such as "user.name"."""
    if dict not in map(type, record.values()):
        return record
    fields, waiting = dict(record), list(record.items())
    for path, value in waiting:
        fields.setdefault(path, value)
        if isinstance(value, dict):
            waiting += [(f"{path}.{name}", inner) for name, inner in value.items()]
    return fields
