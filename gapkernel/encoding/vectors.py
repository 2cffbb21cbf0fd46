"""Rows of numbers, dense or sparse."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any, Self

import numpy as np

from gapkernel.cached import cached_property
from gapkernel.core.errors import ItemError
from gapkernel.encoding.collection import Encoded, Items, is_table
from gapkernel.encoding.sequences import ABSENT

STRIP = 2**14  # the entries that are converted at a time, where converting all would take more memory than the rows


class NotNumbersError(TypeError, ValueError):
    """An argument cannot be read as an array of real numbers, for its type or for its values."""


class Vectors(Encoded):
    """Item i is row `places[i]` of `matrix`, so that a selection of dense rows needs no copy of them.

    `matrix` is in float64. It is a C-ordered array, or a CSR array with sorted indices and no stored zeros, whose rows
    are always just the items. `names` are a data frame's column names.
    """

    def __init__(self, matrix: Any, names: Any = None, places: np.ndarray | None = None) -> None:
        self.matrix, self.names = matrix, names
        self.places = np.arange(matrix.shape[0]) if places is None else places
        self.dense, self.width = isinstance(matrix, np.ndarray), matrix.shape[1]
        self.sizes = np.ones(len(self.places), np.int64)  # every pair costs about the same

    @property
    def entries(self) -> int:
        """How many numbers are stored for these items."""
        return len(self) * self.width if self.dense else self.matrix.nnz

    @cached_property
    def most_entries(self) -> int:
        """How many numbers are stored for the fullest item."""
        return self.width if self.dense else int(np.diff(self.matrix.indptr).max(initial=0))

    def sparse(self, some: slice = slice(None)) -> Any:
        from scipy.sparse import csr_array

        return csr_array(self.matrix[self.places[some]]) if self.dense else self.matrix[some]

    def numbering(self, other: Self) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
        """A function from coordinates here to their places among those that `other` uses, or ABSENT; and how many.

        Both are sparse. Hashed features may have billions of coordinates, of which few are used.
        """
        used = other.memo("used", lambda: np.append(np.unique(other.matrix.indices), ABSENT))

        def place_of(coordinates: np.ndarray) -> np.ndarray:
            places = np.searchsorted(used[:-1], coordinates)
            return np.where(used[places] == coordinates, places, ABSENT)

        return place_of, len(used) - 1

    def take(self, indices: np.ndarray) -> Vectors:
        if self.dense:
            return Vectors(self.matrix, self.names, self.places[indices])
        return Vectors(self.matrix[indices], self.names)

    def identities(self) -> list[Hashable]:
        """A digest of each row, since the rows' own bytes would be a second copy of the input."""
        if self.dense:
            return [hashlib.sha256(self.matrix[place] + 0.0).digest() for place in self.places]  # the sum makes −0 a 0
        indices, data, spans = self.matrix.indices, self.matrix.data, pairwise(self.matrix.indptr.tolist())
        return [hashlib.sha256(indices[a:b].tobytes() + data[a:b].tobytes()).digest() for a, b in spans]

    def fingerprint(self) -> bytes:
        """Of the shape and then the three arrays of the CSR form, whether the rows are stored densely or not."""
        step = STRIP // max(self.most_entries, 1) + 1
        strips = [slice(start, start + step) for start in range(0, len(self), step)]
        counts = np.concatenate([[0], *(np.diff(self.sparse(strip).indptr) for strip in strips)])
        digest = hashlib.sha256(ascii((len(self), self.width)).encode())
        digest.update(counts.cumsum(dtype="<i8").data)
        for part, dtype in (("indices", "<i8"), ("data", "<f8")):
            for strip in strips:
                digest.update(getattr(self.sparse(strip), part).astype(dtype).data)
        return digest.digest()

    def __getstate__(self) -> dict[str, Any]:
        """A selection is pickled without the rows that it leaves out."""
        if len(self) == self.matrix.shape[0]:
            return vars(self)
        return vars(self) | {"matrix": self.matrix[self.places], "places": np.arange(len(self))}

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
        finite = np.isfinite([matrix.min(initial=0), matrix.max(initial=0)]).all()  # with no array of the input's size
        faulty = np.zeros(0, int) if finite else np.flatnonzero(~np.isfinite(matrix).all(axis=1))
    for position in faulty[:1]:
        raise ItemError(name, position, "holds NaN, infinity or a missing value; fill it in or drop the row")
    return Vectors(matrix, names)


def _stack(items: list[Any], name: str) -> Any:
    from scipy.sparse import csr_array, issparse, vstack

    rows = []
    for position, item in enumerate(items):
        row = item if issparse(item) else _floats(item, name, position)
        if row.ndim != 1 and row.shape[:-1] != (1,):
            raise ItemError(name, position, f"must be one row of numbers, but has the shape {row.shape}")
        rows.append(row.reshape(1, row.shape[-1]))
        if rows[-1].shape != rows[0].shape:
            raise ItemError(name, position, f"has {rows[-1].shape[1]} numbers, but item 0 has {rows[0].shape[1]}")
    if any(map(issparse, rows)):
        return vstack(list(map(csr_array, rows)))
    return np.concatenate(rows) if rows else np.zeros((0, 0))


def finite_floats(given: Any, name: str) -> np.ndarray:
    """A float64 copy of the argument `name`, which must be a dense array of finite, real numbers."""
    if np.ma.is_masked(given):
        raise ValueError(f"{name} has masked entries, whose hidden values would be used; pass {name}.filled(0)")
    for row, *_ in np.argwhere(~np.isfinite(np.atleast_1d(numbers := _floats(given, name))))[:1]:
        raise ValueError(f"row {row} of {name} holds NaN or infinity; it must be finite")
    return numbers


def _floats(numbers: Any, name: str, position: int | None = None) -> np.ndarray:
    """A copy, so that a prepared collection does not change with the caller's array."""
    try:
        array = np.asarray(numbers)
        if array.dtype.kind not in "biufO" or hasattr(numbers, "tocsr"):
            raise TypeError("it must be dense" if hasattr(numbers, "tocsr") else f"it holds {array.dtype.name}")
        floats = np.array(array, np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        fault = f"must hold real numbers only, in rows of the same size ({error})"
        raise (NotNumbersError(f"{name} {fault}") if position is None else ItemError(name, position, fault)) from None
    if isinstance(numbers, np.ma.MaskedArray):
        floats[numbers.mask] = np.nan
    return floats
