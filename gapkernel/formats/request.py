"""The arguments of `read`, checked once, and the columns or fields of a file that they name.

In a column's name, letter case and surrounding spaces do not count.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gapkernel.cached import cached_property
from gapkernel.formats.records import ReadError, Record, as_label, as_text, listed, shown
from gapkernel.formats.sources import Source, without_packing
from gapkernel.kernels.value import check_flag, check_whole

ITEM_NAMES = ("text", "sequence", "smiles", "tree", "tokens")  # what `column` is, unless it is given
_SPACELESS = ("sequence", "smiles")  # the columns of a table whose items cannot mean the spaces around them
_VALUES_REMEMBERED = 100  # of those that `where` turned down, for its messages


@dataclass(frozen=True)
class Request:
    """See `read` for the meaning of each field.

    `remembered` has the arguments with which a model's items were read, less those that are given now. They apply only
    where a file has such a thing, so that a model that was trained on a column of a table can still score plain lines.
    """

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
    keep: tuple[str, ...] = ()
    genome: Path | None = None
    width: int | None = None
    remembered: Mapping[str, Any] | None = None

    @staticmethod
    def of(**arguments: Any) -> Request:
        for name in arguments.keys() - Request.__annotations__.keys():
            raise TypeError(f"read has no argument {name!r}")
        given = _checked(arguments)
        remembered = {name: value for name, value in given.pop("remembered", {}).items() if name not in given}
        return Request(**given, remembered=remembered)

    def opened(self, path: str | os.PathLike[str]) -> Source:
        """The source at `path`, where "-" is standard input."""
        file = None if path == "-" else Path(path).expanduser()
        return Source(file, self.encoding, self.skip, called=str(file or "standard input"))

    def insists_on(self, argument: str) -> bool:
        """Whether the caller gave this argument, so that a file without such a thing is at fault."""
        return getattr(self, argument) is not None and argument not in (self.remembered or ())

    @property
    def first_column(self) -> str | None:
        return self.column[0] if isinstance(self.column, tuple) else self.column

    @cached_property
    def fields(self) -> Fields:
        """What makes the records of a file that has no columns. Each file is read with its own copy of the request."""
        return Fields(self)


@dataclass(frozen=True)
class Where:
    """The test of `where`. It remembers some of the values that it turns down, to explain a result that surprises."""

    wanted: dict[str, frozenset[str]]
    others: dict[str, dict[str, None]]

    def without(self, keys: Iterable[str]) -> Where | None:
        """The test of the other keys, which shares this one's memory, or None if there are no others."""
        wanted = {key: values for key, values in self.wanted.items() if key not in keys}
        return replace(self, wanted=wanted) if wanted else None

    def keeps(self, values: Mapping[str, Any]) -> bool:
        """Whether a record with these values, by key of `wanted`, is kept."""
        for key, value in values.items():
            if (text := as_text(value).strip()) not in self.wanted[key]:
                if len(self.others[key]) < _VALUES_REMEMBERED:
                    self.others[key][text] = None
                return False
        return True

    def report(self, source: Source, kept: int) -> None:
        """Raise if no record was kept, and warn of values that missed only by their case or by a decimal point."""
        for key, others in self.others.items():
            near = set(map(_roughly, self.wanted[key]))
            if kept and (missed := [text for text in others if _roughly(text) in near]):
                source.warn(f"records whose {key!r} is {listed(missed)} are left out", "list that too in $where")
        if not kept and any(self.others.values()):
            test = " and ".join(f"{key!r} equal to {listed(sorted(values))}" for key, values in self.wanted.items())
            found = [
                f"{key!r} is {listed(list(others))}" if any(others) else f"none has a {key!r}"
                for key, others in self.others.items()
                if others
            ]
            raise ReadError(f"no record has {test} ({', and '.join(found)})", "change $where")


def _check_where(where: Any) -> Where | None:
    if not isinstance(where, Mapping):
        raise TypeError(f"where must be a dict such as {{'split': 'train'}}, not {where!r}")
    wanted = {str(key): _spellings(values) for key, values in where.items()}
    return Where(wanted, {key: {} for key in wanted}) if wanted else None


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


def _checked(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _CHECKS.get(name, str)(value) for name, value in arguments.items() if value is not None}


# Any other argument is text.
_CHECKS: dict[str, Any] = {
    "format": lambda format: without_packing(str(format).lower()) or None,
    "column": _check_column,
    "delimiter": _check_delimiter,
    "header": lambda header: check_flag("header", header),
    "skip": lambda skip: check_whole("skip", skip, least=0),
    "where": _check_where,
    "shape": lambda shape: str(shape).lower(),
    "keep": lambda names: tuple(dict.fromkeys(map(str, [names] if isinstance(names, str | int) else names))),
    "genome": lambda path: Path(path).expanduser(),
    "width": lambda width: check_whole("width", width),
    "remembered": _checked,
}


class Columns:
    """The places of the items, ids, labels and tested values in a table whose rows all have the same `names`."""

    def __init__(self, names: Sequence[str], request: Request) -> None:
        self.several = request.column if isinstance(request.column, tuple) else None
        self.items = item_places(tuple(names), request.column)
        self.id, self.label = find_column(names, "id", request.id), None
        if request.insists_on("label") or candidates(names, "label", request.label):
            self.label = find_column(names, "label", request.label)
        self.kept = [find_column(names, "keep", name) or 0 for name in request.keep]
        self._bare = not self.several and names[self.items[0]].strip().casefold() in _SPACELESS
        self.where = request.where
        self.tested = {key: find_column(names, "where", key) or 0 for key in (self.where.wanted if self.where else ())}
        places = {*self.items, *self.tested.values(), *self.kept, self.id, self.label}
        self.used = sorted(place for place in places if place is not None)

    def record(self, cells: Sequence[Any] | Mapping[int, Any]) -> Record | None:
        """The record of a row, which needs only the places in `used`, or None if `where` leaves it out."""
        if self.where and not self.where.keeps({key: cells[place] for key, place in self.tested.items()}):
            return None
        item = cells[self.items[0]]
        if self.several:
            item = {name: cells[place] for name, place in zip(self.several, self.items, strict=True)}
        return (
            item.strip() if self._bare and isinstance(item, str) else item,
            None if self.id is None else as_text(cells[self.id]).strip(),
            None if self.label is None else as_label(cells[self.label]),
            [as_text(cells[place]) for place in self.kept] if self.kept else (),
        )


@lru_cache(256)
def item_places(names: tuple[str, ...], column: str | tuple[str, ...] | None) -> list[int]:
    """The place of the column of items, or of each of several."""
    return [find_column(names, "column", given) or 0 for given in (column if isinstance(column, tuple) else [column])]


def find_column(names: Sequence[str], argument: str, given: str | None) -> int | None:
    """The place of the column that `argument` names. Only an id or a label that was not asked for may be absent."""
    found = candidates(names, argument, given)
    if len(found) > 1:
        way_out = f"choose one with ${argument}" if len({names[place] for place in found}) > 1 else "rename one"
        raise ReadError(f"it has the columns {listed([names[place] for place in found])}", way_out)
    if not found and (given is not None or argument == "column"):
        raise missing_column(names, argument, given)
    return found[0] if found else None


def candidates(names: Sequence[str], argument: str, given: str | None) -> list[int]:
    """The places of the names that `argument` may mean. One that is spelt exactly wins over those in another case."""
    wanted = (given,) if given is not None else ITEM_NAMES if argument == "column" else (argument,)
    folded = {name.strip().casefold() for name in wanted}
    exact = [place for place, name in enumerate(names) if (name,) == wanted]
    return exact or [place for place, name in enumerate(names) if name.strip().casefold() in folded]


def missing_column(names: Sequence[str], argument: str, given: str | None, also: str = "", **values: Any) -> ReadError:
    """`also` and `values` add other ways out."""
    wanted = ", ".join(ITEM_NAMES[:-1]) + f" or {ITEM_NAMES[-1]}" if given is None else repr(given)
    cause = f"it has no column named {wanted}, only {listed(names)}"
    return ReadError(cause, f"choose one with ${argument}{also}", **values)


class Fields:
    """What `Columns` is for a table, for records that name their own fields. A field that one lacks counts as empty."""

    def __init__(self, request: Request) -> None:
        self.request, self._first = request, list[str]()
        self.unused = request.label is request.id is request.where is None and not request.keep
        self._unseen = [("keep", name) for name in request.keep]  # what was asked for, until a record has it
        self._unseen += [("label", str(request.label))] if request.insists_on("label") else []

    def keeps(self, fields: Mapping[str, Any]) -> bool:
        where = self.request.where
        return where is None or where.keeps({key: _field(fields, "where", key) for key in where.wanted})

    def record(self, item: Any, fields: Mapping[str, Any], number: int, name: str | None = None) -> Record:
        """`name` is the id of a record that has none."""
        request = self.request
        if self._unseen:
            self._first = self._first or [*fields] or [""]
            self._unseen = [wanted for wanted in self._unseen if _key(tuple(fields), *wanted) is None]
        own, label = _field(fields, "id", request.id), _field(fields, "label", request.label)
        if own is None and request.id is not None:
            cause = f"record {number} has no {request.id!r}, only {listed(list(fields))}"
            raise ReadError(cause, "add it, or change $id")
        kept = [as_text(_field(fields, "keep", key)) for key in request.keep]
        return item, as_text(own) or name, None if label is None else as_label(label), kept

    def finish(self) -> None:
        """Raise if there were records, and none had a field that was asked for."""
        for argument, name in self._unseen if self._first else ():
            raise ReadError(f"no record has {name!r}, and the first has {listed(self._first)}", f"change ${argument}")


def _field(fields: Mapping[str, Any], argument: str, given: str | None) -> Any:
    key = _key(tuple(fields), argument, given)
    return None if key is None else fields[key]


@lru_cache(256)
def _key(names: tuple[str, ...], argument: str, given: str | None) -> str | None:
    return next((names[place] for place in candidates(names, argument, given)), None)
