"""Finding the named fields of a table or a record. Letter case and surrounding spaces do not count."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from gapkernel.formats.records import ReadError, Record, as_text, listed
from gapkernel.formats.request import Request

ITEM_NAMES = ("text", "sequence", "smiles", "tree", "tokens")  # what `column` is, unless it is given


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
