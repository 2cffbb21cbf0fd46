"""Checks of a model's weights, bias and classes. Each returns an array of the model's own, which is read-only."""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import Any

import numpy as np


def check_weights(weights: Any, count: int) -> np.ndarray:
    numbers = _finite(weights, "weights")
    if numbers.ndim not in (1, 2) or len(numbers) != count or 0 in numbers.shape[1:]:
        way_out = "; pass their transpose" if numbers.ndim == 2 and numbers.shape[1] == count else ""
        raise ValueError(
            f"weights must have a row for each item, so shape ({count},) or ({count}, outputs), "
            f"not {numbers.shape}{way_out}"
        )
    return numbers


def check_bias(bias: Any, weights: np.ndarray) -> float | np.ndarray:
    """A float for weights of shape (n,), and otherwise a number for each output."""
    numbers, outputs = _finite(bias, "bias"), count_outputs(weights)
    if numbers.shape not in ((), (outputs,)):
        raise ValueError(f"bias must be one number, or one for each of the {outputs} outputs, not {numbers.shape}")
    return numbers.item() if weights.ndim == 1 else np.broadcast_to(numbers, outputs)


def check_classes(classes: Any, weights: np.ndarray) -> np.ndarray | None:
    if classes is None:
        return None
    if isinstance(classes, str | bytes | Set) or not isinstance(classes, Iterable):
        raise TypeError(f"classes must list the classes in order, not be a {type(classes).__name__}")
    labels, outputs = list(classes), count_outputs(weights)
    if len(labels) != max(outputs, 2):
        needed = "one output needs 2 classes" if outputs == 1 else f"{outputs} outputs need {outputs} classes"
        raise ValueError(f"{needed}, but classes has {len(labels)}")
    if len(set(labels)) < len(labels):
        raise ValueError("classes lists a class twice; list each once")
    if isinstance(classes, np.ndarray):
        array = classes.copy()
    elif len(set(map(type, labels))) == 1 and np.isscalar(labels[0]):
        array = np.array(labels)
    else:  # NumPy would turn [1, "a"] into text, and tuples into rows
        array = np.fromiter(labels, object, len(labels))
    array.flags.writeable = False
    return array


def count_outputs(weights: np.ndarray) -> int:
    return 1 if weights.ndim == 1 else weights.shape[1]


def _finite(given: Any, name: str) -> np.ndarray:
    if np.ma.is_masked(given):
        raise ValueError(f"{name} has masked entries; fill them in, as with .filled(0)")
    array = np.asarray(given)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real numbers in a dense array, not {type(given).__name__} of {array.dtype}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must hold no NaN or infinity")
    numbers = np.array(array, np.float64, order="C")
    numbers.flags.writeable = False
    return numbers
