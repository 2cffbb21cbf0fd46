"""How a family of kernels explains its values, one term of a sum at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gapkernel.numerics.wide import Wide

Contributions = list[tuple[Any, float]]
# A weight for each position of the row and, if there is just one column, for each position of that.
Attribution = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Term:
    """Σ_j scales[j] · K(row, columns[j]), with K raw: norms and factors are in the scales."""

    kernel: Any
    row: Any  # an encoded collection of one item
    columns: Any
    scales: Wide
    pair: tuple[Any, ...] = ()  # for `explain`, the two items before encoding


class Explainer(NamedTuple):
    """A family's ways to divide a value among features and among positions."""

    contributions: Callable[[Term, int], Contributions]  # the given number of features that add most to a pair's value
    attribution: Callable[[Term], Attribution] | None = None  # None for items that are not rows of positions


def shared_contributions(term: Term, top: int) -> Contributions:
    """For a kernel whose `_shared_features(s, t, top)` finds a pair's best features, with their raw values."""
    found = term.kernel._shared_features(*term.pair, top)
    return [(name, float((raw * term.scales[0]).floats())) for name, raw in found]
