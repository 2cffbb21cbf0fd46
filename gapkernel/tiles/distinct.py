"""A collection without its duplicates, so that each distinct pair is computed once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapkernel.cached import cached_property
from gapkernel.encoding.collection import Encoded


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
    """One item for each group, and the groups. A prepared collection keeps both."""

    def find() -> Duplicates:
        numbers: dict[Any, int] = {}
        groups = [numbers.setdefault(identity, len(numbers)) for identity in items.identities()]
        return Duplicates(np.array(groups, np.int64), len(numbers))

    duplicates = items.memo("duplicates", find)
    if duplicates.count == len(items):
        return items, duplicates
    return items.memo("distinct", lambda: items.take(duplicates.firsts)), duplicates
