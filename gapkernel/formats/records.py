"""What the readers return, and how they report a fault."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gapkernel.advice import advice

# A reader yields (item, id, label, the cells of `keep`) for each record, with None for an id or a label that the file
# does not give. In place of a record that `where` leaves out it yields None, so that the others keep their numbers.
Record = tuple[Any, str | None, str | None, Sequence[str]]
Reading = Iterator[Record | None]


class ReadError(ValueError):
    """A file cannot be read as asked. The message gives the place, the cause and, after a semicolon, the way out.

    >>> import gapkernel as gk, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pets.csv")
    ...     _ = path.write_text("id,body")
    ...     try:
    ...         gk.read(path, column="body", label="kind")
    ...     except gk.formats.ReadError as error:
    ...         print(str(error).removeprefix(f"{path}: "))
    it has no column named 'kind', only 'id', 'body'; choose one with label=
    """

    def __init__(self, cause: str, way_out: str = "", /, **values: Any) -> None:
        super().__init__(advice(cause, way_out, **values))

    def at(self, place: str) -> ReadError:
        """The same error, after the name of the file or the line in which it arose."""
        cause, way_out, values = self.args[0].parts
        return ReadError(f"{place}: {cause}", way_out, **values)


@dataclass(frozen=True, repr=False)
class Records:
    """A file's items, in order. It is a collection of them, so a kernel accepts it as it is.

    Attributes:
        items: strings, lists of tokens, trees, or dicts if several columns were read.
        ids: the file's name for each item. Without one, its line if each record is a line, or else its number from 1.
        labels: each item's label as it was written, or None if the file has none. A missing one is empty.
        start: for a batch of `read_batches`, the number of records in the batches before it.
        columns: the text of each column that `keep` named.
        label_lists: each item's labels, if the file lists them as fastText and JSON can; None for one that has none.

    >>> import gapkernel as gk
    >>> records = gk.formats.Records(["cat", "dog"], ids=["a", "b"], labels=["1", "0"])
    >>> records, records[0]
    (<2 records with labels>, 'cat')
    """

    items: list[Any]
    ids: list[str]
    labels: list[str] | None = None
    start: int = field(default=0, compare=False)
    columns: dict[str, list[str]] = field(default_factory=dict)
    label_lists: list[list[str] | None] | None = field(default=None, compare=False)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def __repr__(self) -> str:
        return f"<{len(self):,} records{' with labels' * (self.labels is not None)}>"


class LabelList(str):
    """The text of a label that is a list of labels, which are its `names`."""

    names: list[str]

    @staticmethod
    def of(text: str, names: list[str]) -> LabelList:
        labels = LabelList(text)
        labels.names = [name for name in names if name]
        return labels


def as_label(value: Any) -> str:
    """An array lists labels. So does an object, whose keys are the labels if their values say yes or no."""
    if isinstance(value, list):
        return LabelList.of(as_text(value), [as_text(name).strip() for name in value])
    if isinstance(value, dict):
        present = {key: part for key, part in value.items() if part not in (0, None)}
        names = [key if part == 1 else f"{key}={as_text(part)}" for key, part in present.items()]
        return LabelList.of(as_text(value), names)
    return value if isinstance(value, LabelList) else as_text(value).strip()


def numbered(items: Sequence[Any]) -> list[str]:
    return [str(number) for number in range(1, len(items) + 1)]


def as_text(value: Any) -> str:
    """An id or a label from a format that has types. A missing value is empty, and numbers are spelt as in JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return json.dumps(value, default=str) if isinstance(value, bool | float | list | dict) else str(value)


def shown(text: Any) -> str:
    """Enough of a value to recognise it in a message."""
    return repr(text) if len(str(text)) <= 40 else f"{str(text)[:40]!r}…"


def listed(names: Sequence[str]) -> str:
    """The first few of these names, for a message."""
    named = [shown(name) for name in names if name.strip()]
    return ", ".join(named[:12]) + (f" and {len(named) - 12} more" if len(named) > 12 else "") or "none"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
