"""A model's items as its file holds them, with only the fields that its kernel reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gapkernel.encoding.collection import Items, biopython_types, is_table, take_items
from gapkernel.encoding.operands import select
from gapkernel.encoding.trees import as_tree
from gapkernel.kernels.algebra import On, leaves
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.trees import TreeKernel


class Columns:
    """A data frame as a model file gives it back, without pandas or polars: a list of values for each column name."""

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
    if hasattr(items, "tocsr"):
        matrix = items.tocsr().copy()
        places = [place for place, _ in _places(readers, range(matrix.shape[1]))]
        matrix.data[~np.isin(matrix.indices, places)] = 0
        matrix.eliminate_zeros()
        return matrix
    if any(isinstance(reader.key, slice) for reader in readers):
        return [_blanked(item, readers) for item in items]
    fields = {
        key: _read_by(_readers(reader.kernel for reader in readers if reader.key == key), select(items, key, "items"))
        for key in dict.fromkeys(reader.key for reader in readers)
    }
    if hasattr(items, "columns"):
        return Columns({key: list(values) for key, values in fields.items()}, items.shape[0])
    return [{key: values[place] for key, values in fields.items()} for place in range(len(items))]


def _places(readers: list[Any], places: range) -> Iterator[tuple[int, Kernel | None]]:
    """Each of these places of a sequence that is read, with the kernel of that field, or None if it is read whole."""
    for reader in readers:
        if not isinstance(reader, On):
            yield from ((place, None) for place in places)
        elif isinstance(reader.key, slice):
            yield from _places(_readers([reader.kernel]), places[reader.key])
        elif isinstance(reader.key, str):
            raise TypeError("a model file cannot hold records that are read both by name and by slice; use numbers")
        else:
            yield places[reader.key], reader.kernel


def _blanked(item: Any, readers: list[Any]) -> Any:
    """A sequence of which a slice is read keeps its length, so that slices still mean the same, but loses the rest."""
    item = str(getattr(item, "seq", item)) if isinstance(item, biopython_types()) else item
    kernels: dict[int, list[Any]] = {}
    for place, kernel in _places(readers, range(len(item))):
        kernels.setdefault(place, []).append(kernel)
    if isinstance(item, str | bytes | bytearray):
        blank: Any = " " if isinstance(item, str) else b" "
        return blank[:0].join(item[place : place + 1] if place in kernels else blank for place in range(len(item)))
    is_array = not isinstance(item, list | tuple)
    values: Any = np.asarray(item) if is_array else item
    kept: Any = np.zeros_like(values) if is_array else [None] * len(item)
    for place, used in kernels.items():
        whole = any(kernel is None for kernel in used) or (is_array and values.dtype != object)
        kept[place] = values[place] if whole else _read_by(_readers(used), [values[place]])[0]
    return tuple(kept) if isinstance(item, tuple) else kept
