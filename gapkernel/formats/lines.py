"""Plain text: an item on each line, the whole file as one item, and fastText's lines with their labels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from gapkernel.formats.columns import is_kept
from gapkernel.formats.records import Reading
from gapkernel.formats.request import Request
from gapkernel.formats.sources import Source

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)\s*")


def read_lines(source: Source, request: Request) -> Reading:
    return ((line.rstrip("\r\n"), None, None) for line in source.lines() if not line.isspace())


def read_document(source: Source, request: Request) -> Reading:
    yield source.text("split it into several files").strip("\n"), None, None


def read_fasttext(source: Source, request: Request) -> Reading:
    """A word that starts with __label__ is a label, wherever it stands. Several are joined by spaces."""
    for _, line in filled_lines(source.lines()):
        pieces = _FASTTEXT_LABEL.split(line)
        label = " ".join(pieces[1::2]) or None
        yield ("".join(pieces[::2]).strip(), None, label) if is_kept({"label": label}, request) else None


def filled_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, without their endings and with their numbers."""
    return ((number, line.rstrip("\r\n")) for number, line in enumerate(lines, 1) if line and not line.isspace())
