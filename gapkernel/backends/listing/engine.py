"""The engine that computes blocks as products of listed features.

A band of columns is listed, in parts, over vocabularies of their own. The rows are then listed against each of those,
which leaves out whatever that part lacks.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.lister import Lister, batches
from gapkernel.backends.listing.vocabulary import MOST_NODES, Vocabulary
from gapkernel.backends.ngram_index.engine import match_chance
from gapkernel.backends.sparse_rows import SparseRows, sparse_product
from gapkernel.cached import Cache, cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.numerics.wide import Wide

DEFAULT_MEMORY = 2**28  # without a max_memory. Half is for a cache, and the rest for running tiles
BAND = 1024  # items, if memory allows
ENTRY_BYTES = 80  # a feature of an item: its node, its value, and its posting
PART_BYTES = 2**25


def band_items(memory: int) -> int:
    """The most items in a band of a features engine that has this much memory."""
    return min(BAND, 1 << int(math.log2(memory / 256 + 256) / 2))


class ListedPart(NamedTuple):
    vocabulary: Vocabulary
    features: SparseRows
    units: Wide


class ListedEngine(Engine):
    """`lister` has the columns' tokens, and its longest features have `top` symbols."""

    rows: Sequences
    columns: Sequences

    def __init__(self, lister: Lister, top: int, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.lister, self.top, self.memory = lister, top, options.max_memory or DEFAULT_MEMORY
        self.right = lister.source(columns)
        self.left = self.right if self.symmetric else lister.source(rows)
        self.largest = max(self.left.largest, self.right.largest)
        self.part = int(min(max(min(PART_BYTES, self.memory // 8) / ENTRY_BYTES, self.largest), MOST_NODES))
        self.cache = Cache(int(min(self.right.total * ENTRY_BYTES + 2**16, self.memory // 2)))
        # A running tile holds a part of its columns and a part of its rows.
        scratch = int(min(self.part, self.left.total + self.right.total)) * 2 * ENTRY_BYTES + 8 * len(columns.tokens)
        band = band_items(self.memory)
        self.hints = Hints(
            "features", least_items=band, most_items=band, shared_bytes=self.cache.room, scratch_bytes=scratch
        )

    @abstractmethod
    def units(self, items: Sequences, indices: np.ndarray, control: np.ndarray) -> Wide:
        """A power of two for each item, in units of which its features fit a float and whole numbers stay exact."""

    @abstractmethod
    def unit_seconds(self, items: Sequences) -> float:
        """An estimate of the time for the `units` of all these items."""

    @cached_property
    def seconds(self) -> float:
        rows, columns, half = self.left.total, self.right.total, 1 + self.symmetric
        parts = max(columns / self.part, math.ceil(len(self.columns) / self.hints.most_items))
        cached = min(self.cache.room / max(columns * ENTRY_BYTES, 1), 1)
        builds = cached + (1 - cached) * max(math.ceil(len(self.rows) / self.hints.most_items) / half, 1)
        chance = match_chance(self.columns) ** self.top
        shared = min(rows * columns * chance, rows * len(self.columns), columns * len(self.rows)) / half
        visits = (parts + self.symmetric) / half  # of each row
        walks = sum(
            (side.work.sum() * COSTS.trie_step + self.unit_seconds(side.items)) * times
            for side, times in ((self.left, visits), (self.right, builds))
        )
        distinct = min(columns, parts * len(self.columns.tokens) ** min(self.top, 16))
        features = distinct * builds * COSTS.trie_indexing + rows * visits * COSTS.trie_seeking
        return float(walks + features + shared * COSTS.trie_product + self.pairs * COSTS.trie_pair) + COSTS.trie_start

    def block(self, tile: Tile) -> np.ndarray:
        block, control = np.zeros((len(tile.rows), len(tile.columns))), tile.control
        row_units, column_units = self.units(self.rows, tile.rows.indices, control), []
        row_parts = batches(self.left.nodes[tile.rows.indices], self.part)
        for j in batches(self.right.nodes[tile.columns.indices], self.part):
            columns = tile.columns.indices[j]
            size = int(self.right.nodes[columns].sum()) * ENTRY_BYTES
            part = self.cache.get(tile.columns, j.start, size, control, partial(self._listed, columns, control))
            column_units.append(part.units)
            for i in row_parts:
                if control[STOP]:
                    return block
                if tile.diagonal and i.start < j.start:
                    continue
                rows, same, left = tile.rows.indices[i], tile.diagonal and i == j, part.features
                if not same:
                    left = self.lister.rows(self.left, rows, row_units[i].inverse(), part.vocabulary, False, control)
                local = replace(tile, rows=_first(len(rows)), columns=_first(len(columns)), diagonal=same)
                block[i, j] = sparse_product(left, part.features, local)
                del left
            del part  # or it would still take memory while the next one is listed
        return tile.rescaled(row_units, Wide.concatenate(column_units)).scale(block)

    def _listed(self, columns: np.ndarray, control: np.ndarray) -> ListedPart:
        units = self.units(self.columns, columns, control)
        features, vocabulary = self.lister.fresh_rows(self.right, columns, units.inverse(), control)
        return ListedPart(vocabulary, features, units)


def _first(count: int) -> Band:
    """The first `count` items of a part. The key lets the part keep its postings for as long as it lives."""
    return Band(np.arange(count), b"first %d" % count)
