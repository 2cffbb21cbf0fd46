"""The engine of the tree kernels. It works in floats where those are enough, and otherwise in wide numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import takewhile

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.forest import Forest
from gapkernel.encoding.sequences import ABSENT
from gapkernel.encoding.similarity import Matches
from gapkernel.engines.trees.recurrence import TreeRecurrence
from gapkernel.engines.trees.walk import (
    RowTrees,
    Rule,
    SoftMatches,
    SubtreeIndex,
    build_index,
    new_scratch,
    steps_of,
    walk,
)
from gapkernel.numerics.compiled import pack, unpack
from gapkernel.numerics.wide import Wide, above_rounding

RUN_NODES = 2**14  # of the trees that are indexed or walked together, so that an index stays in the cache
LONE_RUN_NODES = 2**17  # more for a single row, which reads an index only once
SOFT_RUN_NODES = 2**11  # fewer with a similarity, whose table has the square of this
# Where no self-value is below this, whatever underflows a float is far inside the error bound.
SAFE_FLOOR = 1e-150
NO_KEY = ABSENT - 1  # the `soft_key` where there is no similarity: no subtree has it
LARGEST_TABLE = 2**27  # of similarities, for a single pair of trees
INDEX_BYTES = 48  # to index a node


class CpuTrees(Engine):
    rows: Forest
    columns: Forest

    def __init__(self, recurrence: TreeRecurrence, rows: Forest, columns: Forest, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.recurrence = recurrence
        self.run_nodes = RUN_NODES if recurrence.similarity is None else SOFT_RUN_NODES
        scratch = partial(scratch_bytes, recurrence, rows, columns)
        while self.run_nodes > 64 and scratch(self.run_nodes) > (options.max_memory or np.inf) / 4:
            self.run_nodes //= 2
        roomy = options.max_memory is None and recurrence.similarity is None
        self.lone_run_nodes = LONE_RUN_NODES if roomy else self.run_nodes
        self.hints = Hints(shared_bytes=INDEX_BYTES * columns.total, scratch_bytes=scratch(self.lone_run_nodes))

    @cached_property
    def seconds(self) -> float:
        share = self.pairs / max(len(self.rows) * len(self.columns), 1)
        indexing = (self.rows.total + self.columns.total) * COSTS.tree_node
        return share * rectangle_seconds(self._comparison, self.rows, self.columns, self.run_nodes) + indexing

    def self_seconds(self, items: Forest) -> float:
        return items.total * COSTS.tree_node

    def block(self, tile: Tile) -> np.ndarray:
        values, exponents = np.zeros((len(tile.rows), len(tile.columns))), None
        run_nodes = self.lone_run_nodes if len(tile.rows) == 1 else self.run_nodes
        build = partial(self._indexes, tile.columns, run_nodes)
        indexes = self.columns.band_memo(tile.columns, (self.recurrence, run_nodes), build)
        row_runs = list(self._runs(self.rows, tile.rows, self.run_nodes))
        for right, index in indexes:
            for left, trees in row_runs:
                if tile.control[STOP] or (tile.diagonal and left.stop <= right.start):
                    continue
                width, share = right.stop - right.start, 1 / len(indexes) / len(row_runs)
                values[left, right], powers = self._comparison.values(trees, index, width, 0, tile.control, share)
                if powers is not None:
                    exponents = np.zeros(values.shape, np.int64) if exponents is None else exponents
                    exponents[left, right] = powers
        return tile.scale(values, 0 if exponents is None else exponents)

    def self_values(self, items: Forest, band: Band, control: np.ndarray) -> Wide:
        comparison = self._alike(items)
        values = self._diagonal(comparison, items, band, control)
        if comparison.matches is None or not comparison.matches.signed:
            return values
        return above_rounding(values, self._diagonal(comparison.unsigned(), items, band, control), self.options.dtype)

    def _diagonal(self, comparison: TreeComparison, items: Forest, band: Band, control: np.ndarray) -> Wide:
        """Each tree with itself. The stride gives each its own range of keys, so one walk serves a whole run."""
        values, exponents, stride = np.zeros(len(band)), np.zeros(len(band), np.int64), items.subtrees.code_count + 1
        for run, trees in self._runs(items, band, self.run_nodes):
            if control[STOP]:
                return Wide.ones(len(band))
            index = build_index(trees, comparison.column_keys, stride)
            found, powers = comparison.values(trees, index, 1, stride, control, len(trees) / len(band))
            values[run], exponents[run] = found[:, 0], 0 if powers is None else powers[:, 0]
        return Wide.of(values, exponents)

    def _indexes(self, band: Band, run_nodes: int) -> list[tuple[slice, SubtreeIndex]]:
        keys = self._comparison.column_keys
        return [(run, build_index(trees, keys, 0)) for run, trees in self._runs(self.columns, band, run_nodes)]

    def _runs(self, items: Forest, band: Band, run_nodes: int) -> Iterator[tuple[slice, Forest]]:
        """The band's trees, `run_nodes` nodes or one tree at a time. Empty trees come first, and are left out."""
        ends = np.cumsum(items.sizes[band.indices])
        start = int(np.searchsorted(ends, 1))
        while start < len(band):
            limit = (ends[start - 1] if start else 0) + run_nodes
            run = slice(start, max(int(np.searchsorted(ends, limit, "right")), start + 1))
            yield run, items.take(band.indices[run])
            start = run.stop

    @cached_property
    def _comparison(self) -> TreeComparison:
        return self._alike(self.rows) if self.symmetric else TreeComparison.of(self.recurrence, self.rows, self.columns)

    def _alike(self, items: Forest) -> TreeComparison:
        return items.memo(self.recurrence, partial(TreeComparison.of, self.recurrence, items, items))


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
        # An overflow anywhere reaches the sum, as inf or NaN. Such rows are walked again in wide numbers.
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
        rows = RowTrees(steps, self.row_keys, stride, self.row_leaves)
        out: np.ndarray = np.zeros((len(trees), width), dtype)
        soft, scratch = self._soft(trees, index, dtype, control), new_scratch(index, trees.longest, dtype)
        rule = _rule(self.recurrence.match, self.recurrence.decay, self.recurrence.depth_decay, dtype)
        walk(rule, rows, index, soft, scratch, out, control, share / len(steps))
        return out

    def _soft(self, trees: Forest, index: SubtreeIndex, dtype: type, control: np.ndarray) -> SoftMatches:
        """The similarities of just the labels that these trees and this index hold."""
        if self.matches is None:
            return SoftMatches(NO_KEY, np.zeros((0, 0), dtype), np.zeros(0, np.int64), np.zeros(0, np.int64))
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
        for place, block in takewhile(lambda _: not control[STOP], self.matches.blocks(left, right)):
            table[place] = pack(Wide.of(block)) if dtype is complex else block
        return SoftMatches(self.soft_key, table, rows, columns)


@lru_cache(maxsize=16)
def _rule(match: str, decay: float, depth_decay: float, dtype: type) -> Rule:
    partial = match == "label"
    # λ² is squared as a Wide, since it may be below the least float.
    start, gain = (Wide.of([decay]) ** 2, Wide.of([depth_decay])) if partial else (Wide.ones(1), Wide.of([decay]))
    numbers = Wide.concatenate([Wide.of([0, 1, decay, match == "production"]), start, gain])
    return Rule(partial, *(pack(numbers) if dtype is complex else numbers.floats()).tolist())


def rectangle_seconds(comparison: TreeComparison, rows: Forest, columns: Forest, run_nodes: int) -> float:
    """An estimate from how often each key occurs on each side. A pair that overflows a float takes 10 times longer."""
    table = columns.subtrees

    def met(weights: np.ndarray) -> np.ndarray:
        """For each row subtree, the weight of the column subtrees with its key. ABSENT finds the 0 at the end."""
        return np.bincount(comparison.column_keys, weights, table.code_count + 2)[comparison.row_keys]

    copies = np.minimum(columns.uses, columns.total / run_nodes + 1)  # a subtree is stored once in each run
    members, children = met(copies), met(copies * table.children.sizes * comparison.recurrence.partial)
    cells = members + (members + children) * rows.subtrees.children.sizes
    if comparison.matches is not None:
        vector = comparison.matches.values.shape[1] if comparison.matches.vectors else 0
        cells = cells + members * (comparison.row_keys == comparison.soft_key) * (4 + vector / 30)
    tallies = min(float((met(columns.uses) * rows.uses).sum()), len(rows) * columns.total)
    cell = COSTS.tree_cell if comparison.floats else COSTS.tree_wide_cell
    return (
        float((cells * rows.uses).sum()) * cell
        + tallies * COSTS.tree_tally
        + len(rows) * len(columns) * COSTS.tree_pair
    )


def scratch_bytes(recurrence: TreeRecurrence, rows: Forest, columns: Forest, run_nodes: int) -> int:
    """The memory for the steps, for sorting the index, for three arrays on each level, and for the similarities."""
    longest = max(rows.longest, columns.longest)
    nodes = min(max(run_nodes, longest), max(rows.total, columns.total))
    symbols = 0 if recurrence.similarity is None else len(recurrence.similarity.symbols)
    labels = min(symbols, nodes, max(len(side.subtrees.labels.tokens) for side in (rows, columns)))
    return nodes * (200 + 48 * (longest.bit_length() + 1)) + 16 * labels**2
