"""Rows of numbers, dense or sparse."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from gapkernel.encoding.collection import Encoded, Items, is_table


class Vectors(Encoded):
    """`matrix` is in float64: a C-ordered array, or a CSR array with sorted indices and no stored zeros."""

    def __init__(self, matrix: Any, names: list[str] | None = None) -> None:
        self.matrix, self.names = matrix, names  # a data frame's column names
        self.dense, self.width = isinstance(matrix, np.ndarray), matrix.shape[1]
        self.sizes = np.ones(matrix.shape[0], np.int64)  # every pair costs about the same

    def sparse(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array(self.matrix)

    def take(self, indices: np.ndarray) -> Vectors:
        return Vectors(self.matrix[indices], self.names)

    def identities(self) -> list[Hashable]:
        if self.dense:
            return [(row + 0.0).tobytes() for row in self.matrix]  # the sum turns −0 into 0
        parts = (np.split(array, self.matrix.indptr[1:])[:-1] for array in (self.matrix.indices, self.matrix.data))
        return [(columns.tobytes(), values.tobytes()) for columns, values in zip(*parts, strict=True)]

    def fingerprint(self) -> bytes:
        matrix, digest = self.sparse(), hashlib.sha256(ascii((len(self), self.width)).encode())
        for array, dtype in ((matrix.indptr, "<i8"), (matrix.indices, "<i8"), (matrix.data, "<f8")):
            digest.update(array.astype(dtype).data)
        return digest.digest()

    def check_comparable(self, other: Vectors) -> None:
        if len(self) and len(other) and self.width != other.width:
            raise ValueError(f"rows of {self.width} numbers cannot be compared with rows of {other.width}")
        if self.names and other.names and self.names != other.names:
            raise ValueError("the two tables have different column names; give them the same columns, in one order")


def encode_vectors(items: Items, name: str) -> Vectors:
    from scipy.sparse import csr_array, issparse

    names = [str(column) for column in items.columns] if hasattr(items, "columns") else None
    matrix = items if is_table(items) else _stack(items, name)
    if issparse(matrix):
        matrix = csr_array(matrix, copy=True)
        matrix.data = _floats(matrix.data, name)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        faulty = np.searchsorted(matrix.indptr, np.flatnonzero(~np.isfinite(matrix.data)), "right") - 1
    else:
        matrix = _floats(matrix, name)
        faulty = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
    for position in faulty[:1]:
        raise ValueError(
            f"item {position} of {name} holds NaN, infinity or a missing value; fill it in or drop the row"
        )
    return Vectors(matrix, names)


def _stack(items: list[Any], name: str) -> Any:
    from scipy.sparse import csr_array, issparse, vstack

    rows = []
    for position, item in enumerate(items):
        where = f"item {position} of {name}"
        row = item if issparse(item) else _floats(item, where)
        if row.ndim != 1 and row.shape[:-1] != (1,):
            raise ValueError(f"{where} must be one row of numbers, but has the shape {row.shape}")
        rows.append(row.reshape(1, row.shape[-1]))
        if rows[-1].shape != rows[0].shape:
            raise ValueError(f"{where} has {rows[-1].shape[1]} numbers, but item 0 has {rows[0].shape[1]}")
    if any(map(issparse, rows)):
        return vstack(list(map(csr_array, rows)))
    return np.concatenate(rows) if rows else np.zeros((0, 0))


def _floats(numbers: Any, where: str) -> np.ndarray:
    """A copy, so that a prepared collection does not change with the caller's array."""
    try:
        array = np.asarray(numbers)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it holds {array.dtype.name}")
        floats = np.array(array, np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{where} must hold real numbers only: {error}") from None
    if isinstance(numbers, np.ma.MaskedArray):
        floats[numbers.mask] = np.nan
    return floats
