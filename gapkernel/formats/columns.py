"""Finding the named fields of a table or a record. Letter case and surrounding spaces do not count."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gapkernel.formats.records import ReadError, shown

ITEM_NAMES = ("text", "sequence", "smiles", "tree", "tokens")  # what `column` is, unless it is given


def candidates(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The places of the wanted names. One that is spelt exactly wins over those that differ in case."""
    folded = {name.strip().casefold() for name in wanted}
    exact = [place for place, name in enumerate(names) if [name] == list(wanted)]
    return exact or [place for place, name in enumerate(names) if name.strip().casefold() in folded]


def find_column(names: Sequence[str], argument: str, given: str | None) -> int | None:
    """The place of the column for `argument`, which is column, label or id. Only the first of them must exist."""
    found = candidates(names, wanted_names(argument, given))
    if len(found) > 1:
        way_out = f"choose one with {argument}=" if len({names[place] for place in found}) > 1 else "rename one"
        raise ReadError(f"it has the columns {_listed([names[place] for place in found])}; {way_out}")
    if not found and (given is not None or argument == "column"):
        raise ReadError(missing_column(names, argument, given))
    return found[0] if found else None


def missing_column(names: Sequence[str], argument: str, given: str | None) -> str:
    wanted = ", ".join(ITEM_NAMES[:-1]) + f" or {ITEM_NAMES[-1]}" if given is None else repr(given)
    return f"it has no column named {wanted}, only {_listed(names)}; choose one with {argument}="


def wanted_names(argument: str, given: str | None) -> Sequence[str]:
    return (given,) if given is not None else ITEM_NAMES if argument == "column" else (argument,)


def tagged(records: Sequence[Mapping[str, str]], argument: str, given: str | None) -> list[str] | None:
    """Each record's label or id, from its key=value pairs. A key that was asked for must be in every record."""
    values = []
    for number, tags in enumerate(records, 1):
        names = list(tags)
        found = candidates(names, wanted_names(argument, given))
        if not found and given is not None:
            has = f", but has {_listed(names)}" if names else ""
            raise ReadError(f"record {number} has no {given!r}{has}; add it, or change {argument}=")
        values.append(tags[names[found[0]]] if found else "")
    return values if any(values) or given is not None else None


def _listed(names: Sequence[str]) -> str:
    named = [shown(name) for name in names if name.strip()]
    return ", ".join(named[:12]) + (f" and {len(named) - 12} more" if len(named) > 12 else "") or "none"
