"""The engine that computes the tree recurrences on the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.forest import Forest
from gapkernel.engines.trees.comparison import TreeComparison
from gapkernel.engines.trees.estimates import INDEX_BYTES, rectangle_seconds, scratch_bytes
from gapkernel.engines.trees.index import SubtreeIndex, build_index
from gapkernel.engines.trees.recurrence import TreeRecurrence
from gapkernel.numerics.ranges import TOLERANCE
from gapkernel.numerics.wide import Wide

RUN_NODES = 2**14  # of the trees that are indexed or walked together, so that an index stays in the cache
LONE_RUN_NODES = 2**17  # more for a single row, which reads an index only once
SOFT_RUN_NODES = 2**11  # fewer with a similarity, whose table has the square of this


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
        # Negative similarities can cancel, and what is left within the error bound is rounding.
        bound = self._diagonal(comparison.unsigned(), items, band, control)
        return values * Wide.of((values / bound).floats() > TOLERANCE[self.options.dtype])

    def _diagonal(self, comparison: TreeComparison, items: Forest, band: Band, control: np.ndarray) -> Wide:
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
