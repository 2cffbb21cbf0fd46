"""The encodings of the algebra: one collection as two kernels read it, and the fields of records."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from gapkernel.core.errors import ItemError
from gapkernel.encoding.collection import Encoded, Items, as_items, is_array, is_table


class Operands(Encoded):
    def __init__(self, first: Encoded, second: Encoded) -> None:
        self.first, self.second, self.sizes = first, second, first.sizes + second.sizes

    def take(self, indices: np.ndarray) -> Operands:
        return Operands(self.first.take(indices), self.second.take(indices))

    def identities(self) -> list[Hashable]:
        return list(zip(self.first.identities(), self.second.identities(), strict=True))

    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.first.fingerprint() + self.second.fingerprint()).digest()

    def check_comparable(self, other: Operands) -> None:
        self.first.check_comparable(other.first)
        self.second.check_comparable(other.second)


def operand_of(items: Any, path: tuple[str, ...]) -> Any:
    """The items as the operand reads them that a path such as ("k1", "k2") leads to."""
    for operand in path:
        items = items.first if operand == "k1" else items.second
    return items


def select(records: Items, key: Any, name: str) -> Items:
    """record[key] for each record, or a data frame's column."""
    if hasattr(records, "columns"):
        if isinstance(key, slice) or key not in records.columns:
            raise ValueError(f"{name} has no column {key!r}; it has {', '.join(map(repr, records.columns))}")
        return as_items(records[key], f"{name}[{key!r}]")
    if is_table(records) and not is_array(records):
        return records.tocsr()[:, key if isinstance(key, slice) else [key]]
    fields = []
    for position, record in enumerate(records):
        # An index into a string would quietly compare single letters.
        if isinstance(record, str | bytes) and not isinstance(key, slice):
            raise ItemError(name, position, f"is a string, but .on({key!r}) reads a field of a record")
        try:
            fields.append(getattr(record, key) if key in getattr(record, "_fields", ()) else record[key])
        except (LookupError, TypeError, ValueError) as error:
            raise ItemError(name, position, f"has no field {key!r} ({error!r})") from error
    return as_items(fields, f"{name}[{key!r}]")
