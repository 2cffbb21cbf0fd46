"""Calling a user's function, and naming the item when it fails."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from gapkernel.encoding.collection import Items, is_table


def listed(items: Items) -> list[Any]:
    """The items one by one. A data frame gives a dict for each row, and another table its rows."""
    if hasattr(items, "columns"):
        return items.to_dicts() if hasattr(items, "to_dicts") else items.to_dict("records")
    return [items[i] for i in range(items.shape[0])] if is_table(items) else items


@contextmanager
def reporting(where: Any) -> Iterator[None]:
    """Raise any error again with `where()`, which names the items that the function was given."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{where()}: the kernel's function failed with {type(error).__name__}: {error}") from error


def finite(value: Any) -> float:
    if not isinstance(value, Real | Decimal | np.bool_) or not math.isfinite(value):
        raise ValueError(f"it gave {value!r} where a finite number belongs")
    return float(value)
