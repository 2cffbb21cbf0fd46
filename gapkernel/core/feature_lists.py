"""Explicit features that are listed one by one, in Python."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.numerics.decimals import unbounded

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def check_listable(count: Decimal | int, size: Decimal | int, way_out: str) -> None:
    """Refuse `count` features, over all items, that take `size` bytes."""
    if size > ALWAYS_FITS and size > (free := available_memory()):
        with unbounded():
            needed = format_bytes(float(size)) if size < 10**18 else f"{Decimal(size):.3g} bytes"
            raise MemoryError(
                f"these items have up to {Decimal(count):.3g} features, which take {needed} with their names, and "
                f"{format_bytes(free)} of memory is available; use gram, which lists none, or {way_out}"
            )


def stack_rows(rows: Iterable[Mapping[Any, float]]) -> tuple[csr_array, list[Any]]:
    """A matrix from each item's {feature: value}, and its columns' features in the order in which they came."""
    from scipy.sparse import csr_array

    column_of: dict[Any, int] = {}
    columns, values, ends = [np.zeros(0, np.int64)], [np.zeros(0)], [0]
    for row in rows:
        columns.append(np.array([column_of.setdefault(feature, len(column_of)) for feature in row], np.int64))
        values.append(np.fromiter(row.values(), np.float64, len(row)))
        ends.append(ends[-1] + len(row))
    matrix = csr_array((np.concatenate(values), np.concatenate(columns), ends), (len(ends) - 1, len(column_of)))
    matrix.sort_indices()
    return matrix, list(column_of)
