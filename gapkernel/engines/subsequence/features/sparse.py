"""The features engine for items with few subsequences, such as names and the words of sentences.

A band of columns is listed into a trie of its own. The rows' walks then leave out whatever that band lacks.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.ngram_index.engine import match_chance
from gapkernel.backends.sparse_rows import SparseRows, sparse_product
from gapkernel.core.cache import Cache
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.dp.engine import CpuDP
from gapkernel.engines.subsequence.features.engine import FeaturesEngine
from gapkernel.engines.subsequence.features.trie import MOST_NODES, Trie, listed, most_nodes
from gapkernel.numerics.wide import Wide

ENTRY_BYTES = 80  # a feature of an item: its node, its value, and its posting
BAND_BYTES = 2**25


class ListedBand(NamedTuple):
    trie: Trie
    features: SparseRows
    units: Wide


class Walks(NamedTuple):
    """Bounds on the walks of a collection's items."""

    nodes: np.ndarray  # by item
    total: float
    largest: float
    steps: float


class SparseFeatures(FeaturesEngine):
    def __init__(self, direct: CpuDP) -> None:
        super().__init__(direct)
        rows, columns = self._walks(self.rows), self._walks(self.columns)
        self.row_nodes, self.column_nodes, self.largest = rows.nodes, columns.nodes, max(rows.largest, columns.largest)
        self.part = int(min(max(min(BAND_BYTES, self.memory // 8) / ENTRY_BYTES, self.largest), MOST_NODES))
        self.cache = Cache(int(min(columns.total * ENTRY_BYTES + 2**16, self.memory // 2)))
        held = min(self.part, rows.total + columns.total)
        scratch = direct.hints.scratch_bytes + int(held) * (ENTRY_BYTES + 12) + 8 * len(self.columns.tokens)
        self.hints = self.hints.but(
            least_items=self.hints.most_items, shared_bytes=self.cache.room, scratch_bytes=scratch
        )

    @property
    def fits(self) -> bool:
        """Whether each item's features fit in memory."""
        return self.largest <= min(self.memory / 3 / ENTRY_BYTES, MOST_NODES)

    @cached_property
    def seconds(self) -> float:
        rows, columns, half = self._walks(self.rows).total, self._walks(self.columns).total, 1 + self.symmetric
        parts = max(columns / self.part, math.ceil(len(self.columns) / self.hints.most_items))
        cached = min(self.cache.room / max(columns * ENTRY_BYTES, 1), 1)
        builds = cached + (1 - cached) * max(math.ceil(len(self.rows) / self.hints.most_items) / half, 1)
        top = self.recurrence.top(self.direct.longest)
        chance = match_chance(self.columns) ** top
        shared = min(rows * columns * chance, rows * len(self.columns), columns * len(self.rows)) / half
        seeking = rows * (parts + self.symmetric) / half
        walks = [
            self._walk_seconds(self.rows) * (parts + self.symmetric) / half,
            self._walk_seconds(self.columns) * builds,
        ]
        distinct = min(columns, parts * len(self.columns.tokens) ** min(top, 16))
        features = distinct * builds * COSTS.trie_indexing + seeking * COSTS.trie_seeking + shared * COSTS.trie_product
        return float(sum(walks) + features + self.pairs * COSTS.trie_pair) + COSTS.trie_start

    def block(self, tile: Tile) -> np.ndarray:
        block, control = np.zeros((len(tile.rows), len(tile.columns))), tile.control
        row_units, column_units = self._units(self.rows, tile.rows.indices, control), []
        for j in self._parts(self.column_nodes[tile.columns.indices]):
            columns = tile.columns.indices[j]
            nodes = int(self.column_nodes[columns].sum())
            build = partial(self._index, columns, nodes, control)
            index = self.cache.get(tile.columns, j.start, nodes * ENTRY_BYTES, control, build)
            column_units.append(index.units)
            for i in self._parts(self.row_nodes[tile.rows.indices]):
                if control[STOP]:
                    return block
                if tile.diagonal and i.start < j.start:
                    continue
                rows, same = tile.rows.indices[i], tile.diagonal and i == j
                left = index.features
                if not same:
                    room, scale = int(self.row_nodes[rows].sum()), row_units[i].inverse()
                    left = listed(self.recurrence, self._queries, rows, scale, index.trie, False, room, control)
                local = replace(tile, rows=_first(len(rows)), columns=_first(len(columns)), diagonal=same)
                block[i, j] = sparse_product(left, index.features, local)
        return tile.rescaled(row_units, Wide.concatenate(column_units)).scale(block)

    @cached_property
    def _queries(self) -> Sequences:
        return self.rows.translated(self.columns)

    def _index(self, columns: np.ndarray, nodes: int, control: np.ndarray) -> ListedBand:
        trie, units = Trie.with_room(nodes), self._units(self.columns, columns, control)
        return ListedBand(
            trie, listed(self.recurrence, self.columns, columns, units.inverse(), trie, True, nodes, control), units
        )

    def _units(self, items: Sequences, indices: np.ndarray, control: np.ndarray) -> Wide:
        """A power of two near each item's norm, in which its features fit a float and whole numbers stay exact."""
        return Wide.of(1.0, CpuDP.self_values(self.direct, items, Band(indices), control).exponent // 2)

    def _walk_seconds(self, items: Sequences) -> float:
        return self._walks(items).steps * COSTS.trie_step + CpuDP.self_seconds(self.direct, items)

    def _walks(self, items: Sequences) -> Walks:
        def bound() -> Walks:
            nodes, extended = most_nodes(self.recurrence, items, MOST_NODES)
            # Not a dot product, which on a long collection would leave BLAS's threads spinning.
            return Walks(nodes, nodes.sum(), nodes.max(initial=1), ((extended + 1) * items.sizes).sum())

        return items.memo(("walks", self.recurrence.lengths), bound)

    def _parts(self, nodes: np.ndarray) -> list[slice]:
        """Runs of a band's items that have no more than `part` features together."""
        ends, parts = nodes.cumsum(), [slice(0, 0)]
        while (start := parts[-1].stop) < len(nodes):
            parts.append(slice(start, int(np.searchsorted(ends, ends[start] - nodes[start] + self.part, "right"))))
        return parts[1:]


def _first(count: int) -> Band:
    """The first `count` items of a part. The key lets an index keep its postings."""
    return Band(np.arange(count), b"first %d" % count)
