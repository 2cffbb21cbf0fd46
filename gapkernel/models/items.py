"""A model's items: choosing some of them, and keeping only the fields that its kernel reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from gapkernel.encoding.collection import Items, is_table
from gapkernel.encoding.operands import select
from gapkernel.encoding.trees import as_tree
from gapkernel.kernels.algebra import On
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.trees import TreeKernel
from gapkernel.models.positions import leaves


class Columns:
    """A data frame as a model file gives it back, without pandas or polars: a list of values for each column name."""

    def __init__(self, values: dict[Any, list[Any]], count: int) -> None:
        self.values, self.columns, self.shape = values, list(values), (count, len(values))

    def __getitem__(self, column: Any) -> list[Any]:
        return self.values[column]

    def __len__(self) -> int:
        return self.shape[0]

    def to_dicts(self) -> list[dict[Any, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*self.values.values(), strict=True)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(list(self.values.values()), dtype).T


def take_items(items: Items, indices: np.ndarray) -> Items:
    """The items at these positions, in a collection of the same kind."""
    if isinstance(items, Columns):
        return Columns({name: take_items(items[name], indices) for name in items.columns}, len(indices))
    if is_table(items):
        return items.iloc[indices] if hasattr(items, "iloc") else items[indices]
    return [items[index] for index in indices.tolist()]


def as_read(kernel: Kernel, items: Items) -> Items:
    """The items in a form that a file can hold, and that `kernel` reads as it reads `items`.

    Records and data frames lose the fields that the kernel does not read, which may be private or of any type.
    """
    readers = leaves(kernel, within_fields=False)
    keys = [reader.key for reader in readers if isinstance(reader, On) and not isinstance(reader.key, slice)]
    by_fields = len(keys) == len(readers)
    if hasattr(items, "columns"):
        return Columns({key: list(items[key]) for key in (keys if by_fields else items.columns)}, items.shape[0])
    if is_table(items):
        return items
    if by_fields and not set(map(type, items)) <= {list, tuple}:
        fields = [select(items, key, "items") for key in keys]
        return [dict(zip(keys, values, strict=True)) for values in zip(*fields, strict=True)]
    if all(isinstance(reader, TreeKernel) for reader in readers):  # nested tuples may be deeper than JSON can hold
        return [item if isinstance(item, str) else as_tree(item) for item in items]
    return items
