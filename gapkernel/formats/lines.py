"""Plain text, an item on each line."""

from __future__ import annotations

import io
from collections.abc import Iterator

from gapkernel.formats.records import Records, Request, numbered


def read_lines(text: str, request: Request) -> Records:
    items = [line for _, line in filled_lines(text)]
    return Records(items, numbered(items))


def filled_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. Unlike `splitlines`, only CR and LF end one."""
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield number, line.removesuffix("\n")
