"""The subsequence kernel's features as sparse rows: listed with their names, or multiplied by an engine.

They are few where items are short, such as names and the words of sentences, and wherever `max_gaps` bounds them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.listing.engine import ENTRY_BYTES, ListedEngine
from gapkernel.backends.listing.lister import Lister, named_features, named_size, root_weights, unit_exponents
from gapkernel.backends.listing.patterns import SubstringLister
from gapkernel.backends.listing.sparse_map import MOST_BYTES
from gapkernel.backends.listing.subsequences import SubsequenceLister
from gapkernel.backends.listing.vocabulary import MOST_NODES
from gapkernel.core.tile import Band
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FLOAT_BITS = 900  # how many powers of two a weight may lie below 1, and still keep all its digits
SHORT = 256  # symbols; such an item has under 2^256 occurrences, so the square of their count fits a float


class SparseFeatures(ListedEngine):
    """`direct` is the recurrence's engine for the same matrix, and gives the self-values."""

    def __init__(self, direct: Any) -> None:
        recurrence, rows, columns = direct.recurrence, direct.rows, direct.columns
        self.recurrence, self.norms_from, top = recurrence, direct, recurrence.top(min(rows.longest, columns.longest))
        super().__init__(subsequence_lister(recurrence, columns.tokens), top, rows, columns, direct.options)
        self.hints = self.hints.but(scratch_bytes=self.hints.scratch_bytes + direct.hints.scratch_bytes)

    def units(self, items: Sequences, indices: np.ndarray, control: np.ndarray) -> Wide:
        if not self._has_plain_units(items):
            return Wide.of(1.0, self.self_values(items, Band(indices), control).exponent // 2)
        sizes = items.sizes[indices]
        roots = root_weights(self.recurrence.lengths, self.recurrence.match_decay, int(sizes.max(initial=0)))
        return Wide.of(1.0, unit_exponents(roots, sizes))

    def unit_seconds(self, items: Sequences) -> float:
        return 0.0 if self._has_plain_units(items) else self.self_seconds(items)

    def _has_plain_units(self, items: Sequences) -> bool:
        """Whether an item's size alone gives its unit. Otherwise that takes its self-value."""
        return not self.recurrence.weighted and (items.longest <= SHORT or self.recurrence.max_gaps is not None)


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
