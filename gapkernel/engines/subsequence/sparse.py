"""The subsequence kernel's features as sparse rows: listed with their names, or multiplied by an engine.

They are few where items are short, such as names and the words of sentences, and wherever `max_gaps` bounds them.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.lister import Lister, batches, named_features, named_size, root_weights, unit_exponents
from gapkernel.backends.listing.patterns import SubstringLister
from gapkernel.backends.listing.sparse_map import MOST_BYTES
from gapkernel.backends.listing.subsequences import SubsequenceLister
from gapkernel.backends.listing.vocabulary import MOST_NODES, Vocabulary
from gapkernel.backends.ngram_index.engine import match_chance
from gapkernel.backends.sparse_rows import SparseRows, sparse_product
from gapkernel.cached import Cache, cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.dense import DEFAULT_MEMORY, band_items
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FLOAT_BITS = 900  # how many powers of two a weight may lie below 1, and still keep all its digits
SHORT = 256  # symbols; such an item has under 2^256 occurrences, so the square of their count fits a float
ENTRY_BYTES = 80  # a feature of an item: its node, its value, and its posting
PART_BYTES = 2**25


class ListedPart(NamedTuple):
    vocabulary: Vocabulary
    features: SparseRows
    units: Wide


class SparseFeatures(Engine):
    """Blocks as products of listed features. `direct` is the recurrence's engine, and gives the self-values.

    A band of columns is listed, in parts, over vocabularies of their own. The rows are then listed against each of
    those, which leaves out whatever that part lacks.
    """

    rows: Sequences
    columns: Sequences

    def __init__(self, direct: Any) -> None:
        rows, columns, self.recurrence, self.norms_from = direct.rows, direct.columns, direct.recurrence, direct
        super().__init__(rows, columns, direct.options)
        self.lister = lister = subsequence_lister(self.recurrence, columns.tokens)
        self.memory = self.options.max_memory or DEFAULT_MEMORY
        self.right = lister.source(columns)
        self.left = self.right if self.symmetric else lister.source(rows)
        self.largest = max(self.left.largest, self.right.largest)
        self.part = int(min(max(min(PART_BYTES, self.memory // 8) / ENTRY_BYTES, self.largest), MOST_NODES))
        self.cache = Cache(int(min(self.right.total * ENTRY_BYTES + 2**16, self.memory // 2)))
        # A running tile holds a part of its columns and a part of its rows.
        scratch = int(min(self.part, self.left.total + self.right.total)) * 2 * ENTRY_BYTES + 8 * len(columns.tokens)
        band, scratch = band_items(self.memory), scratch + direct.hints.scratch_bytes
        self.hints = Hints(
            "features", least_items=band, most_items=band, shared_bytes=self.cache.room, scratch_bytes=scratch
        )

    def units(self, items: Sequences, indices: np.ndarray, control: np.ndarray) -> Wide:
        """A power of two for each item, in units of which its features fit a float and whole numbers stay exact."""
        if not self._has_plain_units(items):
            return Wide.of(1.0, self.self_values(items, Band(indices), control).exponent // 2)
        sizes = items.sizes[indices]
        roots = root_weights(self.recurrence.lengths, self.recurrence.match_decay, int(sizes.max(initial=0)))
        return Wide.of(1.0, unit_exponents(roots, sizes))

    def _has_plain_units(self, items: Sequences) -> bool:
        """Whether an item's size alone gives its unit. Otherwise that takes its self-value."""
        return not self.recurrence.weighted and (items.longest <= SHORT or self.recurrence.max_gaps is not None)

    @cached_property
    def seconds(self) -> float:
        rows, columns, half = self.left.total, self.right.total, 1 + self.symmetric
        parts = max(columns / self.part, math.ceil(len(self.columns) / self.hints.most_items))
        cached = min(self.cache.room / max(columns * ENTRY_BYTES, 1), 1)
        builds = cached + (1 - cached) * max(math.ceil(len(self.rows) / self.hints.most_items) / half, 1)
        top = self.recurrence.top(min(self.rows.longest, self.columns.longest))
        chance = match_chance(self.columns) ** top
        shared = min(rows * columns * chance, rows * len(self.columns), columns * len(self.rows)) / half
        visits = (parts + self.symmetric) / half  # of each row
        walks = sum(
            (
                side.work.sum() * COSTS.trie_step
                + (0 if self._has_plain_units(side.items) else self.self_seconds(side.items))
            )
            * times
            for side, times in ((self.left, visits), (self.right, builds))
        )
        distinct = min(columns, parts * len(self.columns.tokens) ** min(top, 16))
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


def sparse_engine(direct: Any) -> SparseFeatures | None:
    """The engine, if each item's features fit in memory, and in floats."""
    recurrence = direct.recurrence
    if not (can_list(recurrence, direct.rows) and can_list(recurrence, direct.columns)):
        return None
    engine = SparseFeatures(direct)
    memory = engine.memory if recurrence.max_gaps is None else (direct.options.max_memory or MOST_BYTES) / 2
    return engine if engine.largest <= min(memory / 3 / ENTRY_BYTES, MOST_NODES) else None


def subsequence_lister(recurrence: Recurrence, tokens: list[Any]) -> Lister:
    if recurrence.max_gaps is not None:
        return gaps_lister(recurrence, tokens)
    weights = recurrence.token_weights if recurrence.weighted else None
    return SubsequenceLister(tokens, recurrence.lengths, recurrence.match_decay, recurrence.decay, weights)


def gaps_lister(recurrence: Recurrence, tokens: list[Any]) -> SubstringLister:
    """The lister for a recurrence with `max_gaps`. The weights of skipped tokens already hold the decay."""
    weights, decay = (recurrence.token_weights, 1.0) if recurrence.weighted else (None, recurrence.decay)
    max_gaps = recurrence.max_gaps or 0
    return SubstringLister(
        tokens, recurrence.lengths, recurrence.match_decay, max_gaps=max_gaps, decay=decay, token_weights=weights
    )


def can_list(recurrence: Recurrence, items: Sequences) -> bool:
    """Whether listing these items keeps the error bound, and has few enough patterns if gaps are bounded.

    Without `max_gaps`, the weight of the gaps may underflow. That matters only if `match_weights` make a subsequence
    with such gaps outweigh all those without any.
    """
    if recurrence.max_gaps is not None:
        return gaps_lister(recurrence, items.tokens).holds(items)
    if not (recurrence.weighted and items.total):
        return True
    match, gap = recurrence.token_weights(items.tokens)
    if items.longest * np.log2(gap[gap > 0].min(initial=1)) > -FLOAT_BITS:
        return True
    return bool(match.all() and recurrence.top(items.longest) * np.ptp(np.log2(match)) < FLOAT_BITS / 2)


def listing_size(recurrence: Recurrence, items: Sequences) -> tuple[int, int]:
    """Upper bounds on the number of values, and on the bytes that they and their names take."""
    return named_size(subsequence_lister(recurrence, items.tokens), items, recurrence.top(items.longest))


def list_subsequences(recurrence: Recurrence, items: Sequences, scale: Wide) -> tuple[csr_array, list[Any]]:
    """A column for each subsequence, named by its tuple of tokens."""
    return named_features(subsequence_lister(recurrence, items.tokens), items, scale)
