"""What every reader is given, and what it returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any


class ReadError(ValueError):
    """A file cannot be read as asked. The message gives the place, the cause and, after a semicolon, the way out."""


@dataclass(frozen=True, repr=False)
class Records:
    """A file's items, in order. It is a collection of them, so a kernel accepts it as it is.

    Attributes:
        items: strings, lists of tokens or trees.
        ids: the file's name for each item, or its number from 1.
        labels: each item's label as it was written, or None if the file has none.
    """

    items: list[Any]
    ids: list[str]
    labels: list[str] | None = None

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def __repr__(self) -> str:
        return f"<{len(self):,} records{' with labels' * (self.labels is not None)}>"


@dataclass(frozen=True)
class Request:
    """The arguments of `read` that a format may use."""

    column: str | None = None
    label: str | None = None
    id: str | None = None
    delimiter: str | None = None
    header: bool = True


def numbered(items: Sequence[Any]) -> list[str]:
    return [str(number) for number in range(1, len(items) + 1)]


def shown(text: Any) -> str:
    """Enough of a value to recognise it in a message."""
    return repr(text) if len(str(text)) <= 40 else f"{str(text)[:40]!r}…"
