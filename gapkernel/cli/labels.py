"""A file's labels, which are text, as classes or as numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

UNKNOWN = -1  # the place of a label that is none of a model's classes


def as_number(label: Any) -> float | None:
    """The finite number that a label spells, or None. Python would read "1_0" as 10, which no file means."""
    try:
        number = float(label)
    except (ValueError, TypeError):
        return None
    return number if math.isfinite(number) and "_" not in str(label) else None


def sorted_classes(labels: Sequence[str]) -> list[str]:
    """The distinct labels. If all are numbers they are compared as numbers, so +1 comes after −1 and is 1.0 too."""
    distinct = sorted(set(labels))
    if any(as_number(label) is None for label in distinct):
        return distinct
    by_number = {Decimal(label): label for label in reversed(distinct)}  # floats would merge long integers
    return [by_number[number] for number in sorted(by_number)]


def class_places(labels: Sequence[str], classes: Sequence[Any]) -> np.ndarray:
    """Each label's place among the classes, or UNKNOWN.

    A label that is not spelt as any class may be the same number as one. If the classes are −1 and 1, as LS-GKM's
    are, then 0 stands for −1.
    """
    by_text = {str(name): place for place, name in enumerate(classes)}
    by_number = {number: place for place, name in enumerate(classes) if (number := as_number(name)) is not None}
    if len(classes) == 2 and by_number.keys() == {-1, 1}:
        by_number[0] = by_number[-1]
    places = {label: by_text.get(label, by_number.get(as_number(label), UNKNOWN)) for label in set(labels)}  # type: ignore[arg-type]
    return np.array([places[label] for label in labels], np.intp)
