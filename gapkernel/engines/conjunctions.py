"""The explicit features of a product of kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_ENTRIES = 5 * 10**7


def conjoin(factors: list[tuple[csr_array, list[Any]]]) -> tuple[csr_array, list[Any]]:
    """Row by row, every product of one feature from each factor, named by the tuple of their names."""
    from scipy.sparse import csr_array

    with np.errstate(over="ignore"):
        entries = np.prod([np.diff(matrix.indptr).astype(np.float64) for matrix, _ in factors], axis=0).sum()
    if not entries <= MOST_ENTRIES:
        raise MemoryError(f"the product has {entries:.3g} features over all items, past {MOST_ENTRIES:,}; use gram")
    matrix, names = factors[0][0], [(name,) for name in factors[0][1]]
    for factor, factor_names in factors[1:]:
        counts, widths = np.diff(matrix.indptr).astype(np.int64), np.diff(factor.indptr)
        rows = np.repeat(np.arange(len(counts)), counts * widths)
        starts = np.concatenate([[0], np.cumsum(counts * widths)])
        left, right = np.divmod(np.arange(len(rows)) - starts[rows], widths[rows])
        left, right = left + matrix.indptr[rows], right + factor.indptr[rows]
        pairs = matrix.indices[left].astype(np.int64) * factor.shape[1] + factor.indices[right]
        used, columns = np.unique(pairs, return_inverse=True)
        with np.errstate(over="ignore"):
            matrix = csr_array((matrix.data[left] * factor.data[right], columns, starts), (len(counts), len(used)))
        names = [(*names[i], factor_names[j]) for i, j in zip(*np.divmod(used, factor.shape[1]), strict=True)]
    return matrix, names
