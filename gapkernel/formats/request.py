"""The arguments of `read`, checked once and then handed to a format's reader."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapkernel.formats.records import ReadError, as_text, listed, shown
from gapkernel.formats.sources import Source
from gapkernel.kernels.parameters import check_flag, check_whole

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
