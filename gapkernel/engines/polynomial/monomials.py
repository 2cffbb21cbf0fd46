"""The explicit features of a power of the dot product."""

from __future__ import annotations

import numpy as np

from gapkernel.numerics.wide import Wide


def monomials(
    offsets: np.ndarray, columns: np.ndarray, values: Wide, degree: int
) -> tuple[np.ndarray, np.ndarray, Wide, np.ndarray]:
    """Every product of `degree` entries of a sparse row, times the root of the number of ways to order its factors.

    Returns each product's row, monomial and value, and for each monomial the ascending columns of its factors.
    """
    rows = np.arange(len(offsets) - 1)
    last, repeats = offsets[:-1].astype(np.int64), np.zeros(len(rows))  # the last factor's entry, and its power
    products, orderings = Wide.ones(len(rows)), Wide.ones(len(rows))
    used, codes = np.unique(columns, return_inverse=True)
    kinds, factors = np.zeros(len(rows), np.int64), np.zeros((1, 0), columns.dtype)
    for taken in range(1, degree + 1):
        choices = offsets[rows + 1] - last
        parents = np.repeat(np.arange(len(rows)), choices)
        skipped = np.arange(len(parents)) - (choices.cumsum() - choices)[parents]
        rows, last, repeats = rows[parents], last[parents] + skipped, np.where(skipped, 1, repeats[parents] + 1)
        products, orderings = products[parents] * values[last], orderings[parents] * Wide.of(taken / repeats)
        distinct, kinds = np.unique(kinds[parents] * len(used) + codes[last], return_inverse=True)
        factors = np.column_stack([factors[distinct // len(used)], used[distinct % len(used)]])
    return rows, kinds, products * orderings.sqrt(), factors
