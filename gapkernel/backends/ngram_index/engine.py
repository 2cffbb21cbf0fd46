"""The engine that multiplies an index's rows, and the choice between it and a direct engine."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.ngram_index.index import ENTRY_BYTES, MOST_POSITIONS, POSITION_BYTES, Index
from gapkernel.backends.planner import quickest
from gapkernel.backends.sparse_rows import sparse_product
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.tile import Tile
from gapkernel.encoding.sequences import Sequences


class Work(NamedTuple):
    """The work and memory that an index takes, estimated without building it."""

    positions: int
    steps: float
    entries: float
    most_entries: float  # what memory is set aside for
    product_seconds: float


class Indexed(Engine):
    """`direct` gives the self-values, and the blocks too if the index outgrows its limits."""

    rows: Sequences
    columns: Sequences
    exponent = 0  # of the index's weights
    smaller = False  # whether a shared gram adds the smaller of its two counts, and not their product

    def __init__(self, direct: Engine, work: Work) -> None:
        super().__init__(direct.rows, direct.columns, direct.options)
        self.direct = self.norms_from = direct
        self.work = work
        self.index: Index | None = None
        own = POSITION_BYTES * work.positions + ENTRY_BYTES * work.most_entries + 128 * len(self.rows)
        shared = direct.hints.shared_bytes + int(own) + 128 * len(self.columns)
        self.hints = Hints("features", least_items=512, shared_bytes=shared, scratch_bytes=direct.hints.scratch_bytes)

    @abstractmethod
    def build(self) -> Index | None: ...

    @property
    def seconds(self) -> float:
        work, bands = self.work, math.ceil(len(self.columns) / self.hints.most_items)
        sought = work.entries * (0.5 if self.symmetric else self.rows.total / max(work.positions, 1))
        building = (
            work.positions * COSTS.index_position + work.steps * COSTS.index_step + work.entries * COSTS.index_entry
        )
        return (
            COSTS.index_start
            + building
            + sought * bands * COSTS.index_lookup
            + work.product_seconds
            + self.pairs * COSTS.index_pair
        )

    def ready(self) -> None:
        if self.index is None and self.hints.method == "features":
            self.index = self.build()
        if self.index is None:
            self.hints = self.hints.but(method=self.direct.hints.method)
            self.direct.ready()

    def block(self, tile: Tile) -> np.ndarray:
        if self.index is None:
            return self.direct.block(tile)
        values = sparse_product(self.index.rows, self.index.columns, tile, self.smaller)
        if self.symmetric:
            i, j = np.divmod(np.flatnonzero(tile.rows.indices[:, None] == tile.columns.indices), len(tile.columns))
            values[i, j] = self.index.own[tile.rows.indices[i]]
        return tile.scale(values, self.exponent)


def choose(indexed: Indexed) -> Engine:
    """The planner's choice between the index and its direct engine, unless 32 bits cannot number the index."""
    largest = max(indexed.work.positions + len(indexed.rows) + len(indexed.columns), indexed.work.most_entries)
    return indexed.direct if largest > MOST_POSITIONS else quickest([indexed.direct, indexed])


def match_chance(items: Sequences) -> float:
    """The chance that two of the items' symbols are equal, from a sample."""

    def measure() -> float:
        sample = items.codes[np.arange(min(items.total, 2**14)) * 1_000_003 % max(items.total, 1)]
        return float(np.square(np.bincount(sample) / max(len(sample), 1)).sum()) or 1.0

    return items.memo("match chance", measure)


def unique_depth(positions: int, chance: float) -> float:
    """The length past which random text would share no gram. Real text also shares its common phrases."""
    return 1 + math.log(max(positions, 1)) / -math.log(min(chance, 0.99))


def product_seconds(row_grams: float, column_grams: float, chance: float) -> float:
    """The time to multiply two items' counts of one family of grams, of which two match by this chance."""
    kinds = 1 / max(chance, 1e-30)
    left, right = (-math.expm1(-grams / kinds) for grams in (row_grams, column_grams))  # the share that an item has
    return kinds * left * min(right * COSTS.index_sparse_term, COSTS.index_dense_term)
