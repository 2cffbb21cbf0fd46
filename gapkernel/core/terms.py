"""One term of a sum of kernels, in the form in which its family explains it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapkernel.encoding.operands import select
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
    keys: tuple[Any, ...] = ()  # the fields that lead from a record to the item

    def field_of(self, record: Any) -> Any:
        for key in self.keys:
            (record,) = select([record], key, "the pair")
        return record
