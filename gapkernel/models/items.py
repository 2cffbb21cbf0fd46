"""A model's items as its file holds them, with only the fields that its kernel reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gapkernel.encoding.collection import Items, is_array, is_table, take_items
from gapkernel.encoding.operands import field_name, select
from gapkernel.encoding.trees import as_tree
from gapkernel.kernels.algebra import On, leaves
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.trees import TreeKernel


class Columns:
    """A table as a model file gives it back, without pandas or polars: a collection of values for each column name."""

    def __init__(self, values: dict[Any, Items], count: int) -> None:
        self.values, self.columns, self.shape = values, list(values), (count, len(values))

    def __getitem__(self, key: Any) -> Any:
        """A column or, for an array of indices, those rows, as in polars."""
        if isinstance(key, np.ndarray):
            return Columns({name: take_items(values, key) for name, values in self.values.items()}, len(key))
        return self.values[key]

    def __len__(self) -> int:
        return self.shape[0]

    def to_dicts(self) -> list[dict[Any, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*self.values.values(), strict=True)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(list(self.values.values()), dtype).T


def as_read(kernel: Kernel, items: Items) -> Items:
    """The items in a form that a file can hold, and that `kernel` reads as it reads `items`.

    They lose whatever the kernel does not read, at any depth, since that may be private or of any type.
    """
    return _read_by(_readers([kernel]), items)


def _readers(kernels: Iterable[Kernel]) -> list[Any]:
    """What reads the items for these kernels: each `.on(key)`, and each kernel that takes an item whole."""
    return [reader for kernel in kernels for reader in leaves(kernel, within_fields=False)]


def _read_by(readers: list[Any], items: Items) -> Items:
    if not all(isinstance(reader, On) for reader in readers):
        if hasattr(items, "columns"):
            return Columns({key: list(items[key]) for key in items.columns}, items.shape[0])
        if not is_table(items) and all(isinstance(reader, TreeKernel) for reader in readers):
            return [item if isinstance(item, str) else as_tree(item) for item in items]  # JSON's depth is limited
        return items
    fields = {}
    for name, key in {field_name(reader.key): reader.key for reader in readers}.items():
        inner = _readers(reader.kernel for reader in readers if reader.key == key)
        fields[name] = _read_by(inner, select(items, key, "items"))
    if is_table(items) and not is_array(items):
        return Columns(fields, items.shape[0])
    return [{name: values[place] for name, values in fields.items()} for place in range(len(items))]
