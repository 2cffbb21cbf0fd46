"""JSON Lines: on each line an item, or an object that holds one."""

from __future__ import annotations

import json
from typing import Any

from gapkernel.formats.columns import find_column, tagged
from gapkernel.formats.lines import filled_lines
from gapkernel.formats.records import ReadError, Records, Request, numbered, shown


def read_json_lines(text: str, request: Request) -> Records:
    items, tags = [], []
    for number, line in filled_lines(text):
        try:
            item, fields = _record(json.loads(line), request)
        except json.JSONDecodeError as error:
            raise ReadError(
                f"line {number} is not JSON at column {error.colno} ({error.msg}); "
                f"give each record a line of its own, with no array around them"
            ) from None
        except (ValueError, RecursionError) as error:
            raise ReadError(f"line {number}: {error}") from None
        items.append(item)
        tags.append(fields)
    return Records(items, tagged(tags, "id", request.id) or numbered(items), tagged(tags, "label", request.label))


def _record(value: Any, request: Request) -> tuple[Any, dict[str, str]]:
    """The item, and the other fields as text."""
    fields = {}
    if isinstance(value, dict):
        fields, names = value, list(value)
        value = fields.pop(names[find_column(names, "column", request.column) or 0])
    elif request.column is not None:
        raise ReadError(f"{shown(value)} is not an object, so it has no {request.column!r}; leave out column=")
    if not isinstance(value, str | list):
        raise ReadError(f"the item is {shown(json.dumps(value))}; it must be a string or an array")
    if isinstance(value, list) and any(isinstance(token, dict) for token in value):
        raise ReadError("it is an array of objects; write one object on each line")
    written = {name: field for name, field in fields.items() if field is not None}
    return value, {name: field if isinstance(field, str) else json.dumps(field) for name, field in written.items()}
