"""The arguments of `read`, checked once, and the columns or fields of a file that they name.

In a column's name, letter case and surrounding spaces do not count.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from gapkernel.formats.records import ReadError, Record, as_text, listed, shown
from gapkernel.formats.sources import Source
from gapkernel.kernels.value import check_flag, check_whole

ITEM_NAMES = ("text", "sequence", "smiles", "tree", "tokens")  # what `column` is, unless it is given
_VALUES_REMEMBERED = 100  # of those that `where` turned down, for its messages


@dataclass(frozen=True)
class Request:
    """See `read` for the meaning of each field."""

    format: str | None = None
    column: str | tuple[str, ...] | None = None
    label: str | None = None
    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    id: str | None = None
    header: bool = True
    skip: int = 0
    where: Where | None = None
    sheet: str | None = None
    shape: str | None = None

    @staticmethod
    def of(**arguments: Any) -> Request:
        for name in arguments.keys() - _CHECKS.keys():
            raise TypeError(f"read has no argument {name!r}")
        return Request(**{name: _CHECKS[name](value) for name, value in arguments.items() if value is not None})


class Where:
    """The test of `where`. It remembers some of the values that it turns down, to explain a result that surprises."""

    def __init__(self, wanted: Mapping[Any, Any]) -> None:
        if not isinstance(wanted, Mapping):
            raise TypeError(f"where must be a dict such as {{'split': 'train'}}, not {wanted!r}")
        self.wanted = {str(key): _spellings(values) for key, values in wanted.items()}
        self._others: dict[str, dict[str, None]] = {key: {} for key in self.wanted}

    def without(self, keys: Iterable[str]) -> Where | None:
        """The test of the other keys, which shares this one's memory, or None if there are no others."""
        rest = copy(self)
        rest.wanted = {key: values for key, values in self.wanted.items() if key not in keys}
        return rest if rest.wanted else None

    def keeps(self, values: Mapping[str, Any]) -> bool:
        """Whether a record with these values, by key of `wanted`, is kept."""
        for key, value in values.items():
            if (text := as_text(value).strip()) not in self.wanted[key]:
                if len(self._others[key]) < _VALUES_REMEMBERED:
                    self._others[key][text] = None
                return False
        return True

    def report(self, source: Source, kept: int) -> None:
        """Raise if no record was kept, and warn of values that missed only by their case or by a decimal point."""
        for key, others in self._others.items():
            near = set(map(_roughly, self.wanted[key]))
            if kept and (missed := [text for text in others if _roughly(text) in near]):
                source.warn(f"records whose {key!r} is {listed(missed)} are left out", "list that too in where=")
        if not kept and any(self._others.values()):
            test = " and ".join(f"{key!r} equal to {listed(sorted(values))}" for key, values in self.wanted.items())
            found = [
                f"{key!r} is {listed(list(others))}" if any(others) else f"none has a {key!r}"
                for key, others in self._others.items()
                if others
            ]
            raise ReadError(f"no record has {test} ({', and '.join(found)}); change where=")


def _spellings(values: Any) -> frozenset[str]:
    """The texts that a wanted value, or any of a list of them, has in a file."""
    texts: set[str] = set()
    for value in values if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]:
        if isinstance(value, bool | np.bool_):
            texts |= {str(value), str(value).lower(), str(value).upper()}
        elif callable(value):
            raise TypeError(f"where takes values or lists of values, not {shown(value)}")
        else:
            texts.add(as_text(value).strip())
    return frozenset(texts)


def _roughly(text: str) -> str:
    return text.casefold().removesuffix(".0")


def _check_column(column: Any) -> str | tuple[str, ...]:
    if not isinstance(column, Sequence) or isinstance(column, str):
        return str(column)
    if not column:
        raise ValueError("column must name at least one column")
    return tuple(map(str, column))


def _check_delimiter(delimiter: Any) -> str:
    if delimiter in ("tab", r"\t"):
        return "\t"
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '\r\n"':
        raise ValueError(f"delimiter must be one character other than a quote, or 'tab', not {delimiter!r}")
    return delimiter


_CHECKS: dict[str, Any] = {
    "format": lambda format: str(format).lower(),
    "column": _check_column,
    "label": str,
    "encoding": str,
    "delimiter": _check_delimiter,
    "id": str,
    "header": lambda header: check_flag("header", header),
    "skip": lambda skip: check_whole("skip", skip, least=0),
    "where": lambda where: None if where == {} else Where(where),
    "sheet": str,
    "shape": lambda shape: str(shape).lower(),
}


class Columns:
    """The places of the items, ids, labels and tested values in a table whose rows all have the same `names`."""

    def __init__(self, names: Sequence[str], request: Request) -> None:
        self.several = request.column if isinstance(request.column, tuple) else None
        self.items = item_places(tuple(names), request.column)
        self.id, self.label = find_column(names, "id", request.id), find_column(names, "label", request.label)
        self.where = request.where
        self.tested = {key: find_column(names, "where", key) or 0 for key in (self.where.wanted if self.where else ())}
        places = {*self.items, *self.tested.values(), self.id, self.label}
        self.used = sorted(place for place in places if place is not None)

    def record(self, cells: Sequence[Any] | Mapping[int, Any]) -> Record | None:
        """The record of a row, which needs only the places in `used`, or None if `where` leaves it out."""
        if self.where and not self.where.keeps({key: cells[place] for key, place in self.tested.items()}):
            return None
        return (
            {name: cells[place] for name, place in zip(self.several, self.items, strict=True)}
            if self.several
            else cells[self.items[0]],
            None if self.id is None else as_text(cells[self.id]).strip(),
            None if self.label is None else as_text(cells[self.label]).strip(),
        )


@lru_cache(256)
def item_places(names: tuple[str, ...], column: str | tuple[str, ...] | None) -> list[int]:
    """The place of the column of items, or of each of several."""
    return [find_column(names, "column", given) or 0 for given in (column if isinstance(column, tuple) else [column])]


def first_column(request: Request) -> str | None:
    return request.column[0] if isinstance(request.column, tuple) else request.column


def find_column(names: Sequence[str], argument: str, given: str | None) -> int | None:
    """The place of the column that `argument` names. Only an id or a label that was not asked for may be absent."""
    found = candidates(names, argument, given)
    if len(found) > 1:
        way_out = f"choose one with {argument}=" if len({names[place] for place in found}) > 1 else "rename one"
        raise ReadError(f"it has the columns {listed([names[place] for place in found])}; {way_out}")
    if not found and (given is not None or argument == "column"):
        raise ReadError(missing_column(names, argument, given))
    return found[0] if found else None


def candidates(names: Sequence[str], argument: str, given: str | None) -> list[int]:
    """The places of the names that `argument` may mean. One that is spelt exactly wins over those in another case."""
    wanted = (given,) if given is not None else ITEM_NAMES if argument == "column" else (argument,)
    folded = {name.strip().casefold() for name in wanted}
    exact = [place for place, name in enumerate(names) if (name,) == wanted]
    return exact or [place for place, name in enumerate(names) if name.strip().casefold() in folded]


def missing_column(names: Sequence[str], argument: str, given: str | None) -> str:
    wanted = ", ".join(ITEM_NAMES[:-1]) + f" or {ITEM_NAMES[-1]}" if given is None else repr(given)
    return f"it has no column named {wanted}, only {listed(names)}; choose one with {argument}="


def is_kept(fields: Mapping[str, Any], request: Request) -> bool:
    """Whether `where` keeps a record that names its own fields. A field that it lacks counts as empty."""
    if request.where is None:
        return True
    keys = {key: _key(tuple(fields), "where", key) for key in request.where.wanted}
    return request.where.keeps({key: None if found is None else fields[found] for key, found in keys.items()})


def tagged(fields: Mapping[str, Any], argument: str, given: str | None, number: int) -> str | None:
    """The id or the label of a record that names its own fields. One that was asked for must be there."""
    key = _key(tuple(fields), argument, given)
    value = None if key is None else fields[key]
    if value is None and given is not None:
        present = [name for name, field in fields.items() if field is not None]
        has = f", but has {listed(present)}" if present else ""
        raise ReadError(f"record {number} has no {given!r}{has}; add it, or change {argument}=")
    return as_text(value) or (None if given is None else "")


@lru_cache(256)
def _key(names: tuple[str, ...], argument: str, given: str | None) -> str | None:
    return next((names[place] for place in candidates(names, argument, given)), None)
