"""A similarity between the codes of two collections, from which engines take tables of the symbols that they need."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from gapkernel.cached import cached_property
from gapkernel.core.blas import one_blas_thread

BLOCK_ENTRIES, BLOCK_COLUMNS = 2**15, 256  # a table is computed in blocks, which keeps its temporary arrays small
NO_FIELD = -1


@dataclass(frozen=True, eq=False)
class Matches:
    """`values` is a square matrix, unless it holds unit `vectors`, or the codes of fields that have `field_weights`."""

    left: np.ndarray  # each code's row in `values`; for a token outside it, a negative number of its own
    right: np.ndarray
    values: np.ndarray
    vectors: bool = False
    field_weights: np.ndarray | None = None
    absolute: bool = False  # drop the signs, as the error bound does

    @cached_property
    def signed(self) -> bool:
        return self.vectors or (self.field_weights is None and self.values.min(initial=0) < 0)

    def table(self, left_codes: np.ndarray, right_codes: np.ndarray) -> np.ndarray:
        """table[i, j] is the similarity of left_codes[i] and right_codes[j], in float64."""
        table = np.empty((len(left_codes), len(right_codes)))
        for place, block in self.blocks(left_codes, right_codes):
            table[place] = block
        return table

    def blocks(
        self, left_codes: np.ndarray, right_codes: np.ndarray
    ) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
        """The parts of `table`, each a new array, with their places in it."""
        with one_blas_thread() if self.vectors else nullcontext():
            for j in range(0, len(right_codes), BLOCK_COLUMNS):
                right = self.right[right_codes[j : j + BLOCK_COLUMNS]]
                known = right[right >= 0]
                columns = self.values[known].T if self.vectors else known
                height = BLOCK_ENTRIES // max(len(right), self.values.shape[1] * self.vectors) + 1
                for i in range(0, len(left_codes), height):
                    left = self.left[left_codes[i : i + height]]
                    block = inner = self._known(left[left >= 0], columns)
                    if inner.shape != (len(left), len(right)):
                        block = np.equal.outer(left, right).astype(np.float64)
                        block[np.outer(left >= 0, right >= 0)] = inner.ravel()
                    yield np.s_[i : i + height, j : j + BLOCK_COLUMNS], np.abs(block) if self.absolute else block

    def weakest(self, left_codes: np.ndarray, right_codes: np.ndarray) -> float:
        """The least similarity of one of these symbols with itself, or 1 if that is more."""
        if self.vectors:
            return 1.0
        places = np.concatenate([self.left[left_codes], self.right[right_codes]])
        places = places[places >= 0]
        if self.field_weights is None:
            return max(float(self.values.diagonal()[places].min(initial=1)), 0.0)
        return float(((self.values[places] != NO_FIELD) * self.field_weights).sum(axis=1).min(initial=1))

    def _known(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The block for these rows of `values`. `columns` are more of its rows, or their vectors if it holds those."""
        if self.vectors:
            return self.values[rows] @ columns
        if self.field_weights is None:
            return self.values[np.ix_(rows, columns)]
        block = np.zeros((len(rows), len(columns)))
        for codes, weight in zip(self.values.T, self.field_weights, strict=True):
            left = codes[rows, None]
            block += (left == codes[columns]) * (weight * (left != NO_FIELD))
        return block


def block_bytes(symbols: int, width: int) -> int:
    """The temporary memory of `Matches.blocks` for this many symbols a side, with vectors of `width` numbers."""
    return 8 * (5 * min(symbols * max(symbols, width), BLOCK_ENTRIES) + 2 * min(symbols, BLOCK_COLUMNS) * width)
