"""JSON Lines, which has a record on each line, and JSON, which is read whole."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from gapkernel.formats.columns import is_kept, item_places, tagged
from gapkernel.formats.json_layouts import document_records, flattened, has_columns
from gapkernel.formats.lines import filled_lines
from gapkernel.formats.records import ReadError, Reading, Record, shown
from gapkernel.formats.request import Request
from gapkernel.formats.sources import Source

SEVERAL_OBJECTS = r'\{[ \t]*".*\}[ \t]*\n\s*\{'  # how JSON Lines starts


def read_json_lines(source: Source, request: Request) -> Reading:
    return _line_records(source.lines(), source, request)


def read_json(source: Source, request: Request) -> Reading:
    if re.match(SEVERAL_OBJECTS, source.head.lstrip()):  # JSON Lines often goes by the name of JSON
        yield from read_json_lines(source, request)
        return
    text = source.text("save it as JSON Lines, with a record on each line")
    try:
        values = document_records(json.loads(text) if text.strip() else [], source, request)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and "\n" not in text[: error.pos].strip():
            yield from _line_records(text.split("\n"), source, request)
            return
        raise ReadError(
            f"line {error.lineno} is not JSON at column {error.colno} ({error.msg}); "
            f"mend it there, or check that the file is whole"
        ) from None
    except ReadError:
        raise
    except (ValueError, RecursionError) as error:
        raise ReadError(f"it cannot be read as JSON ({error})") from None
    for number, value in enumerate(values, 1):
        yield _record(value, request, number, f"record {number}")


def _line_records(lines: Iterable[str], source: Source, request: Request) -> Reading:
    number, value = 0, None
    for number, (line, text) in enumerate(filled_lines(lines), 1):
        try:
            value = json.loads(text)
        except json.JSONDecodeError as error:
            raise ReadError(
                f"line {line} is not JSON at column {error.colno} ({error.msg}); "
                f"mend it there, or pass format='json' if the whole file is one array or object"
            ) from None
        except (ValueError, RecursionError) as error:
            raise ReadError(f"line {line}: {error}") from None
        yield _record(value, request, number, f"line {line}")
    if number == 1 and isinstance(value, dict) and has_columns(value):
        source.warn("the only record has arrays of one length", "if those are columns, pass format='json'")


def _record(value: Any, request: Request, number: int, place: str) -> Record | None:
    fields = flattened(value) if isinstance(value, dict) else {}
    if not is_kept(fields, request):
        return None
    try:
        item = _item(value, fields, request)
    except ReadError as error:
        raise ReadError(f"{place}: {error}") from None
    return item, tagged(fields, "id", request.id, number), tagged(fields, "label", request.label, number)


def _item(value: Any, fields: dict[str, Any], request: Request) -> Any:
    if isinstance(value, dict):
        names = tuple(fields)
        chosen = [fields[names[place]] for place in item_places(names, request.column)]
        if isinstance(request.column, tuple) and None not in chosen:
            return dict(zip(request.column, chosen, strict=True))
        value = None if None in chosen else chosen[0]
    elif request.column is not None:
        raise ReadError(f"{shown(value)} is not an object, so it has no {request.column!r}; leave out column=")
    if not isinstance(value, str | list):
        raise ReadError(f"the item is {shown(json.dumps(value))}; it must be a string or an array")
    if isinstance(value, list) and dict in map(type, value):
        way_out = "choose another with column=" if fields else "pass format='json' if each object is a record"
        raise ReadError(f"the item is an array of objects; {way_out}")
    return value
