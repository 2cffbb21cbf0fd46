"""What every collection of items has in common, before and after it is encoded."""

from __future__ import annotations

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gapkernel.cached import Cache, cached_property
from gapkernel.core.errors import ItemError

Items = Any  # a list, or a table as it was given: a 2-D array, a sparse matrix or a data frame


def as_items(collection: Any, name: str) -> Items:
    """A collection that can be read twice, by position. `name` is the argument's, for errors."""
    if (
        isinstance(collection, str | bytes | bytearray)
        or is_nltk_tree(collection)
        or isinstance(collection, biopython_types())
    ):
        raise TypeError(
            f"{name} must be a collection of items, but is one {type(collection).__name__}; "
            f"use kernel.pair(s, t) to compare two items, or put it in a list"
        )
    if is_table(collection):
        return collection.tocsr() if hasattr(collection, "tocsr") else collection
    if isinstance(collection, Mapping):
        raise TypeError(f"{name} must be a collection of items, but is a mapping; pass its .values() or its .keys()")
    if not isinstance(collection, Iterable) or getattr(collection, "ndim", 1) == 0:
        raise TypeError(f"{name} must be a collection of items, such as a list, not {type(collection).__name__}")
    items = list(collection)
    if not set(map(type, items)) <= {str, bytes, list, tuple}:
        for position, item in enumerate(items):
            check_present(item, position, name)
    return items


def take_items(items: Items, indices: np.ndarray) -> Items:
    """The items at these positions, in a collection of the same kind."""
    rows: Any = getattr(items, "iloc", items)
    return rows[indices] if is_table(items) else [rows[index] for index in indices.tolist()]


def snapshot(items: Items) -> Items:
    """A copy of what `as_items` returned, which later changes to the caller's data do not reach.

    Tables, arrays, lists, sets, records and Biopython's sequences are copied at every level. An object of any other
    class is shared, since it may be impossible to copy, and so is an item nested too deeply for Python to pickle.
    """
    if hasattr(items, "iloc"):  # pandas copies an object column's pointers, but not the lists that they point to
        table = items.copy()
        for place in np.flatnonzero(items.dtypes == np.dtype(object)):
            table.isetitem(place, _copied(items.iloc[:, place].to_numpy()))
        return table
    if is_table(items):
        return _copied(items)
    copies = list(items)
    for position, item in enumerate(items):
        if type(item) is not str:
            with suppress(RecursionError):
                copies[position] = _copied(item)
    return copies


def _copied(value: Any) -> Any:
    copied: Any
    if isinstance(value, np.ndarray):
        return np.frompyfunc(_copied, 1, 1)(value, out=value.copy()) if value.dtype == object else value.copy()
    if isinstance(value, list | tuple):
        if is_nltk_tree(value):
            return value.copy(deep=True)  # type: ignore[union-attr,call-arg]
        parts = value if set(map(type, value)) <= {str, int, float, bytes} else list(map(_copied, value))
        if isinstance(value, tuple):
            return value if parts is value else getattr(value, "_make", tuple)(parts)
        copied = copy.copy(value)
        copied[:] = parts
        return copied
    if isinstance(value, dict):
        copied = copy.copy(value)  # of the same class, such as Counter
        for key, field in value.items():
            copied[key] = _copied(field)
        return copied
    mutable = isinstance(value, (set, bytearray, *biopython_types())) or np.size(getattr(value, "shape", ())) > 0
    return copy.deepcopy(value) if mutable else value


def biopython_types() -> tuple[type, ...]:
    """Seq, MutableSeq and SeqRecord, as far as the caller has imported them."""
    homes = {"Seq": "Bio.Seq", "MutableSeq": "Bio.Seq", "SeqRecord": "Bio.SeqRecord"}
    return tuple(getattr(sys.modules[home], name) for name, home in homes.items() if home in sys.modules)


def is_table(items: Items) -> bool:
    return len(getattr(items, "shape", ())) == 2


def is_array(table: Items) -> bool:
    """Whether a table is NumPy's array or another library's tensor, and not a data frame or a sparse matrix."""
    return hasattr(table, "__array__") and not hasattr(table, "columns") and not hasattr(table, "tocsr")


def is_nltk_tree(item: Any) -> bool:
    return isinstance(item, list) and hasattr(item, "label")


def check_present(item: Any, position: int, name: str) -> None:
    missing = item is None or type(item).__name__ in ("NAType", "NaTType")
    if missing or (isinstance(item, float | np.floating) and np.isnan(item)):
        raise ItemError(name, position, f"is missing ({item}); drop it, or replace it with an empty item")


class Encoded(ABC):
    """One collection as arrays. It is made by one kernel, and without regard to any other collection."""

    sizes: np.ndarray  # int64: the work on a pair grows with the product of its two sizes

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def total(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def total_squares(self) -> float:
        return float(np.square(self.sizes, dtype=np.float64).sum())

    @cached_property
    def longest(self) -> int:
        return int(self.sizes.max(initial=0))

    @abstractmethod
    def take(self, indices: np.ndarray) -> Self:
        """The collection of these items."""

    @abstractmethod
    def identities(self) -> list[Hashable]:
        """A value per item, equal for two items of this collection exactly when their encodings are."""

    @abstractmethod
    def fingerprint(self) -> bytes:
        """A SHA-256 of the tokenised items. Stored matrices hold it, so it never changes between releases."""

    def check_comparable(self, other: Self) -> None:  # noqa: B027
        """Raise if the two collections must not meet in one call."""

    @cached_property
    def memo(self) -> Cache:
        """`memo(key, build)` builds once for as long as this collection lives. `prepare` keeps it between calls."""
        return Cache()


@dataclass(frozen=True, eq=False)
class Duplicates:
    """The groups of equal items in a collection, numbered in the order of their first members."""

    group: np.ndarray  # of each item
    count: int

    @cached_property
    def members(self) -> np.ndarray:
        """The items by group, and within a group by position."""
        return np.argsort(self.group, kind="stable")

    @cached_property
    def starts(self) -> np.ndarray:
        """Group g is `members[starts[g]:starts[g + 1]]`."""
        return np.concatenate([[0], np.cumsum(np.bincount(self.group))]).astype(np.int64)

    @property
    def firsts(self) -> np.ndarray:
        """The first member of each group."""
        return self.members[self.starts[:-1]]


def distinct(items: Encoded) -> tuple[Encoded, Duplicates]:
    """One item for each group, and the groups, so that no pair is computed twice. A prepared collection keeps both."""

    def find() -> Duplicates:
        numbers: dict[Any, int] = {}
        groups = [numbers.setdefault(identity, len(numbers)) for identity in items.identities()]
        return Duplicates(np.array(groups, np.int64), len(numbers))

    duplicates = items.memo("duplicates", find)
    if duplicates.count == len(items):
        return items, duplicates
    return items.memo("distinct", lambda: items.take(duplicates.firsts)), duplicates
