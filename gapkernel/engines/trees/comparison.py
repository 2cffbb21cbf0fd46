"""Raw values between the trees of two collections: in floats where those are enough, and otherwise in wide numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile

import numpy as np

from gapkernel.core.blas import one_blas_thread
from gapkernel.core.tile import STOP
from gapkernel.encoding.forest import Forest
from gapkernel.encoding.sequences import ABSENT
from gapkernel.encoding.similarity import Matches
from gapkernel.engines.trees.index import SubtreeIndex
from gapkernel.engines.trees.recurrence import TreeRecurrence
from gapkernel.engines.trees.steps import steps_of
from gapkernel.engines.trees.walk import Rows, Rule, Soft, new_scratch, walk
from gapkernel.numerics.packed import pack, unpack
from gapkernel.numerics.wide import Wide

# Where no self-value is below this, whatever underflows a float is far inside the error bound.
SAFE_FLOOR = 1e-150
NO_KEY = ABSENT - 1
LARGEST_TABLE = 2**27  # of similarities, for a single pair of trees
TABLE_ROWS = 128  # rows of that table that are filled between checks for Ctrl-C


@dataclass(frozen=True, eq=False)
class TreeComparison:
    """Two nodes are compared if their keys are equal. All labels that a similarity knows have one key, `soft_key`."""

    recurrence: TreeRecurrence
    row_keys: np.ndarray  # by subtree
    column_keys: np.ndarray
    row_leaves: np.ndarray
    column_labels: np.ndarray  # by subtree, if there are `matches`
    matches: Matches | None
    soft_key: int
    floats: bool  # whether to try floats first

    @staticmethod
    def of(recurrence: TreeRecurrence, rows: Forest, columns: Forest) -> TreeComparison:
        left, right, match = rows.subtrees, columns.subtrees, recurrence.match
        row_keys, column_keys, leaves = left.codes_in(right, match), right.codes(match), left.children.sizes == 0
        labels, matches, soft_key, least = column_keys, None, NO_KEY, recurrence.least
        if not recurrence.leaves:
            row_keys = np.where(leaves, ABSENT, row_keys)
        if recurrence.similarity is not None:
            matches, soft_key = recurrence.similarity.matches(left.labels.tokens, right.labels.tokens), right.code_count
            row_keys = np.where(matches.left[left.labels.codes] >= 0, soft_key, row_keys)
            column_keys = np.where(matches.right[labels] >= 0, soft_key, column_keys)
            least *= matches.weakest(left.labels.codes, labels)
        return TreeComparison(recurrence, row_keys, column_keys, leaves, labels, matches, soft_key, least > SAFE_FLOOR)

    def unsigned(self) -> TreeComparison:
        return replace(self, matches=self.matches and replace(self.matches, absolute=True))

    def values(
        self, trees: Forest, index: SubtreeIndex, width: int, stride: int, control: np.ndarray, share: float
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """`trees` against the `width` columns of the index, as values and, if any needs one, their exponents."""
        values = np.full((len(trees), width), np.nan)
        if self.floats:
            values = self._walk(trees, index, width, stride, control, share, np.float64)
        # An overflow anywhere reaches the sum, as inf or NaN.
        again = np.flatnonzero(~np.isfinite(values).all(axis=1))
        if len(again) == 0 or control[STOP]:
            return values, None
        if stride:  # row i meets only tree i of the index, so no row may change its place
            again = np.arange(len(trees))
        exact = unpack(self._walk(trees.take(again), index, width, stride, control, share * (not self.floats), complex))
        exponents = np.zeros(values.shape, np.int64)
        values[again], exponents[again] = exact.mantissa, exact.exponent
        return values, exponents

    def _walk(
        self,
        trees: Forest,
        index: SubtreeIndex,
        width: int,
        stride: int,
        control: np.ndarray,
        share: float,
        dtype: type,
    ) -> np.ndarray:
        steps = steps_of(trees.nodes.codes, trees.subtrees.children.sizes)
        rows = Rows(steps, self.row_keys, stride, self.row_leaves)
        out: np.ndarray = np.zeros((len(trees), width), dtype)
        soft, scratch = self._soft(trees, index, dtype, control), new_scratch(index, trees.longest, dtype)
        rule = _rule(self.recurrence.match, self.recurrence.decay, self.recurrence.depth_decay, dtype)
        walk(rule, rows, index, soft, scratch, out, control, share / len(steps))
        return out

    def _soft(self, trees: Forest, index: SubtreeIndex, dtype: type, control: np.ndarray) -> Soft:
        """The similarities of just the labels that these trees and this index hold."""
        if self.matches is None:
            return Soft(NO_KEY, np.zeros((0, 0), dtype), np.zeros(0, np.int64), np.zeros(0, np.int64))
        rows, columns = np.empty(len(self.row_keys), np.int64), np.zeros(len(index.subtrees), np.int64)
        nodes = trees.nodes.codes[self.row_keys[trees.nodes.codes] == self.soft_key]
        members = self.column_keys[index.subtrees] == self.soft_key
        left, rows[nodes] = np.unique(trees.subtrees.labels.codes[nodes], return_inverse=True)
        right, columns[members] = np.unique(self.column_labels[index.subtrees[members]], return_inverse=True)
        if len(left) * len(right) > LARGEST_TABLE:
            raise MemoryError(
                f"a similarity between trees of {len(left):,} and {len(right):,} distinct labels takes a table past "
                f"the limit of {LARGEST_TABLE:,} entries; compare their parts instead"
            )
        table: np.ndarray = np.zeros((len(left), len(right)), dtype)
        for start in takewhile(lambda _: not control[STOP], range(0, len(left), TABLE_ROWS)):
            with one_blas_thread():
                part = self.matches.table(left[start : start + TABLE_ROWS], right)
            table[start : start + TABLE_ROWS] = pack(Wide.of(part)) if dtype is complex else part
        return Soft(self.soft_key, table, rows, columns)


@lru_cache(maxsize=16)
def _rule(match: str, decay: float, depth_decay: float, dtype: type) -> Rule:
    partial = match == "label"
    # λ² is squared as a Wide, since it may be below the least float.
    start, gain = (Wide.of([decay]) ** 2, Wide.of([depth_decay])) if partial else (Wide.ones(1), Wide.of([decay]))
    numbers = Wide.concatenate([Wide.of([0, 1, decay, match == "production"]), start, gain])
    return Rule(partial, *(pack(numbers) if dtype is complex else numbers.floats()).tolist())
