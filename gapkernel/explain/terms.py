"""A kernel of the algebra as a sum of scaled plain kernels, which is the form that can be explained."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gapkernel.encoding.operands import select
from gapkernel.kernels import algebra
from gapkernel.kernels.base import UnsupportedError
from gapkernel.tiles.norms import inverse_norms
from gapkernel.wide import Wide

Features = list[tuple[Any, float]]
Shares = tuple[np.ndarray, np.ndarray]  # of the row's positions and, if there is just one column, of its positions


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


def plain_terms(term: Term, operation: str) -> Iterator[Term]:
    kernel, row, columns = term.kernel, term.row, term.columns
    if kernel._normalizes:
        bound = kernel._bind(row, columns, kernel._exact_options())
        term = replace(term, scales=term.scales * inverse_norms(bound, row) * inverse_norms(bound, columns))
    if isinstance(kernel, algebra.Binary):
        first = replace(term, kernel=kernel.k1, row=row.first, columns=columns.first)
        second = replace(term, kernel=kernel.k2, row=row.second, columns=columns.second)
    if isinstance(kernel, algebra.Sum):
        inner = [first, second]
    elif isinstance(kernel, algebra.Product) and isinstance(kernel.k2, algebra.Constant):
        inner = [replace(first, scales=term.scales * Wide.of(kernel.k2.scale))]
    elif isinstance(kernel, algebra.On):
        inner = [replace(term, kernel=kernel.kernel, keys=(*term.keys, kernel.key))]
    elif isinstance(kernel, algebra.Normalized):
        inner = [replace(term, kernel=kernel.kernel)]
    elif isinstance(kernel, algebra.Binary | algebra.Unary):
        raise UnsupportedError(
            f"{operation} is not available for {kernel!r}, whose features are conjunctions; call it on each factor"
        )
    else:
        inner = []
        yield term
    for part in inner:
        yield from plain_terms(part, operation)
