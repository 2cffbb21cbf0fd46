"""The engine of the tree kernels. It works in floats where those are enough, and otherwise in wide numbers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.threads import batches
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.sequences import ABSENT
from gapkernel.engines.trees.forest import Forest
from gapkernel.engines.trees.walk import RowTrees, SoftMatches, SubtreeIndex, TreeRecurrence, build_index, walk
from gapkernel.numerics.compiled import pack, unpack
from gapkernel.numerics.wide import Wide, above_rounding

RUN_NODES = 2**14  # of the trees that are indexed or walked together, so that an index stays in the cache
SOFT_RUN_NODES = 2**11  # fewer with a similarity, whose table has the square of this
# Where no self-value is below this, whatever underflows a float is far inside the error bound.
SAFE_FLOOR = 1e-150
LARGEST_TABLE = 2**27  # of similarities, for a single pair of trees
INDEX_BYTES = 48  # to index a node


class CpuTrees(Engine[Forest]):
    def __init__(self, recurrence: TreeRecurrence, rows: Forest, columns: Forest, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.recurrence = recurrence
        self.run_nodes = RUN_NODES if recurrence.similarity is None else SOFT_RUN_NODES
        while self.run_nodes > 64 and self._scratch_bytes() > (options.max_memory or np.inf) / 4:
            self.run_nodes //= 2
        self.hints = Hints(shared_bytes=INDEX_BYTES * columns.total, scratch_bytes=self._scratch_bytes())

    @cached_property
    def seconds(self) -> float:
        """An estimate from how often each key occurs on each side."""
        comparison, rows, columns, table = self._comparison, self.rows, self.columns, self.columns.subtrees

        def met(weights: np.ndarray) -> np.ndarray:
            """For each row subtree, the weight of the column subtrees with its key. ABSENT finds the 0 at the end."""
            return np.bincount(comparison.column_keys, weights, table.code_count + 2)[comparison.row_keys]

        copies = np.minimum(columns.uses, columns.total / self.run_nodes + 1)  # a subtree is stored once in each run
        members, children = met(copies), met(copies * table.children.sizes * self.recurrence.partial)
        cells = members + (members + children) * rows.subtrees.children.sizes
        if comparison.matches is not None:
            vector = comparison.matches.values.shape[1] if comparison.matches.vectors else 0
            cells = cells + members * (comparison.row_keys == comparison.soft_key) * (4 + vector / 30)
        rectangle = float((cells * rows.uses).sum()) * (COSTS.tree_cell if comparison.floats else COSTS.tree_wide_cell)
        rectangle += min(float((met(columns.uses) * rows.uses).sum()), len(rows) * columns.total) * COSTS.tree_tally
        pair = rectangle / max(len(rows) * len(columns), 1) + COSTS.tree_pair
        return self.pairs * pair + (rows.total + columns.total) * COSTS.tree_node

    def self_seconds(self, items: Forest) -> float:
        return items.total * COSTS.tree_node

    def block(self, tile: Tile) -> np.ndarray:
        comparison, run_nodes = self._comparison, self.run_nodes

        def indexed() -> list[tuple[slice, SubtreeIndex]]:
            runs = _runs(self.columns, tile.columns, run_nodes)
            return [(run, build_index(self.columns.take(some), comparison.column_keys, 0)) for run, some in runs]

        indexes = self.columns.memo(tile.columns.key_for(self.recurrence, run_nodes), indexed)
        values, row_runs = np.zeros((len(tile.rows), len(tile.columns))), _runs(self.rows, tile.rows, run_nodes)
        for left, some in row_runs:
            trees = self.rows.take(some)
            for right, index in indexes:
                if not (tile.control[STOP] or (tile.diagonal and left.stop <= right.start)):
                    width, share = right.stop - right.start, 1 / len(indexes) / len(row_runs)
                    found = comparison.values(trees, index, width, 0, tile.control, share)
                    values = values.astype(np.result_type(values, found), copy=False)
                    values[left, right] = found
        # The values are floats, unless some run gave packed wide numbers.
        exponents = values.imag.astype(np.int64) if values.dtype == complex else 0
        return tile.scale(np.ascontiguousarray(values.real), exponents)

    def self_values(self, items: Forest, band: Band, control: np.ndarray) -> Wide:
        comparison = self._alike(items)
        values = self._diagonal(comparison, items, band, control)
        if comparison.matches is None or not comparison.matches.signed:
            return values
        unsigned = TreeComparison(self.recurrence, items, items, absolute=True)
        return above_rounding(values, self._diagonal(unsigned, items, band, control), self.options.dtype)

    def _diagonal(self, comparison: TreeComparison, items: Forest, band: Band, control: np.ndarray) -> Wide:
        """Each tree with itself. The stride gives each its own range of keys, so one walk serves a whole run."""
        values, stride = np.zeros(len(band), complex), items.subtrees.code_count + 1
        for run, some in _runs(items, band, self.run_nodes):
            if not control[STOP]:
                index = build_index(trees := items.take(some), comparison.column_keys, stride)
                values[run] = comparison.values(trees, index, 1, stride, control, len(trees) / len(band))[:, 0]
        return unpack(values)

    def _scratch_bytes(self) -> int:
        """The memory for the steps, for sorting the index, for three arrays on each level, and for the similarities."""
        sides, similarity = (self.rows, self.columns), self.recurrence.similarity
        longest = max(side.longest for side in sides)
        nodes = min(max(self.run_nodes, longest), max(side.total for side in sides))
        symbols = 0 if similarity is None else len(similarity.symbols)
        labels = min(symbols, nodes, max(len(side.subtrees.labels.tokens) for side in sides))
        return nodes * (200 + 48 * (longest.bit_length() + 1)) + 16 * labels**2

    @cached_property
    def _comparison(self) -> TreeComparison:
        return self._alike(self.rows) if self.symmetric else TreeComparison(self.recurrence, self.rows, self.columns)

    def _alike(self, items: Forest) -> TreeComparison:
        return items.memo(self.recurrence, partial(TreeComparison, self.recurrence, items, items))


def _runs(items: Forest, band: Band, run_nodes: int) -> list[tuple[slice, np.ndarray]]:
    """The band's trees, `run_nodes` nodes or one tree at a time. Empty trees come first, and are left out."""
    sizes = items.sizes[band.indices]
    empty = int(np.searchsorted(sizes, 1))
    runs = (slice(empty + run.start, empty + run.stop) for run in batches(sizes[empty:], run_nodes))
    return [(run, band.indices[run]) for run in runs]


class TreeComparison:
    """Two nodes are compared if their keys are equal. All labels that a similarity knows have one key, `soft_key`.

    The arrays are by subtree. With `absolute`, the similarities lose their signs.
    """

    def __init__(self, recurrence: TreeRecurrence, rows: Forest, columns: Forest, absolute: bool = False) -> None:
        left, right, least = rows.subtrees, columns.subtrees, recurrence.least
        self.recurrence, self.column_labels, self.soft_key = recurrence, right.labels.codes, right.code_count
        self.row_keys, self.column_keys = left.codes_in(right, recurrence.match), right.codes(recurrence.match)
        if not recurrence.leaves:
            self.row_keys = np.where(left.children.sizes, self.row_keys, ABSENT)
        self.matches = None
        if recurrence.similarity is not None:
            matches = recurrence.similarity.matches(left.labels.tokens, right.labels.tokens)
            self.matches = replace(matches, absolute=absolute)
            self.row_keys = np.where(matches.left[left.labels.codes] >= 0, self.soft_key, self.row_keys)
            self.column_keys = np.where(matches.right[right.labels.codes] >= 0, self.soft_key, self.column_keys)
            least *= matches.weakest(left.labels.codes, right.labels.codes)
        self.floats = least > SAFE_FLOOR  # whether to try floats first

    def values(
        self, trees: Forest, index: SubtreeIndex, width: int, stride: int, control: np.ndarray, share: float
    ) -> np.ndarray:
        """`trees` against the `width` columns of the index, in floats or, if any needs them, in packed wide numbers."""

        def walked(trees: Forest, dtype: type, share: float) -> np.ndarray:
            rows = RowTrees.of(trees, self.row_keys, stride, index)
            out: np.ndarray = np.zeros((len(trees), width), dtype)
            walk(self.recurrence, rows, index, self._soft(trees, rows, index, dtype, control), out, control, share)
            return out

        values = walked(trees, float, share) if self.floats else np.full((len(trees), width), np.nan)
        # An overflow anywhere reaches the sum, as inf or NaN. Such rows are walked again in wide numbers.
        again = np.flatnonzero(~np.isfinite(values).all(axis=1))
        if len(again) and not control[STOP]:
            if stride:  # row i meets only tree i of the index, so no row may change its place
                again = np.arange(len(trees))
            values = values.astype(complex)
            values[again] = walked(trees.take(again), complex, share * (not self.floats))
        return values

    def _soft(
        self, trees: Forest, rows: RowTrees, index: SubtreeIndex, dtype: type, control: np.ndarray
    ) -> SoftMatches:
        """The similarities of just the labels that these trees and this index hold. It gives each node its row."""
        if self.matches is None:
            return SoftMatches(np.zeros((0, 0), dtype), np.zeros(0, np.int64))
        nodes, columns = trees.nodes.codes, np.zeros(len(index.subtrees), np.int64)
        known, members = self.row_keys[nodes] == self.soft_key, self.column_keys[index.subtrees] == self.soft_key
        left, rows.nodes["soft"][known] = np.unique(trees.subtrees.labels.codes[nodes[known]], return_inverse=True)
        right, columns[members] = np.unique(self.column_labels[index.subtrees[members]], return_inverse=True)
        if len(left) * len(right) > LARGEST_TABLE:
            raise MemoryError(
                f"a similarity between trees of {len(left):,} and {len(right):,} distinct labels takes a table past "
                f"the limit of {LARGEST_TABLE:,} entries; compare their parts instead"
            )
        table: np.ndarray = np.zeros((len(left), len(right)), dtype)
        for place, block in takewhile(lambda _: not control[STOP], self.matches.blocks(left, right)):
            table[place] = pack(Wide.of(block)) if dtype is complex else block
        return SoftMatches(table, columns)
