"""The weights of a product, a few columns at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gapkernel.core.memory import check_fits
from gapkernel.core.threads import run_each as run_each

WEIGHT_BYTES = 2**30  # the most that the weights inside a product take, unless one column's take more


def by_columns(
    product: Callable[[np.ndarray], np.ndarray], V: np.ndarray, column_bytes: int, room: float
) -> np.ndarray:
    """product(V), for as many columns at a time as fit in `room` when each takes `column_bytes` of weights."""
    step = int(max(min(room, WEIGHT_BYTES) // max(column_bytes, 1), 1))
    if V.shape[1] <= step:
        return product(V)
    return np.hstack([product(V[:, start : start + step]) for start in range(0, V.shape[1], step)])


def new_weights(features: int, outputs: int) -> np.ndarray:
    """Zeros by [feature, output], or a MemoryError that says why they do not fit."""
    check_fits((features, outputs), "float64", "these are the features' weights, so use fewer features or outputs")
    return np.zeros((features, outputs))
