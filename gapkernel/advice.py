"""Messages that carry the arguments which they name, so that a command can show `--skip 2` for `skip=2`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any


class Advice(str):
    """A message in Python's spelling that keeps its parts: the cause, the way out and the arguments' values."""

    parts: tuple[str, str, dict[str, Any]]


def advice(cause: str, way_out: str = "", /, **values: Any) -> Advice:
    """The message of any error or warning whose way out names arguments, each as `$name`.

    A keyword gives the value to show with its argument, or a list of them for one that is named several times.
    Only `cause` and the values may quote a user's text.

    >>> advice("line 1 is a title", "pass $skip, or choose with $column", skip=1)
    'line 1 is a title; pass skip=1, or choose with column='
    """
    if isinstance(cause, Advice) and not way_out:
        return cause
    message = Advice(spelled(as_keyword, cause, way_out, values))
    message.parts = cause, way_out, values
    return message


def spelled(spell: Callable[[str, Any], str], cause: str, way_out: str, values: dict[str, Any]) -> str:
    """A message with `spell(name, value)` for each argument. The value is None if only the name is meant."""
    left = {name: iter(value if isinstance(value, list) else [value]) for name, value in values.items()}
    way_out = re.sub(r"\$(\w+)", lambda named: spell(named[1], next(left.get(named[1], iter(())), None)), way_out)
    return f"{cause}; {way_out}" if way_out else cause


def as_keyword(name: str, value: Any) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"
