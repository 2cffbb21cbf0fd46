"""The subsequence kernel's explicit features, with their names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gapkernel.backends.listing.lister import Lister
from gapkernel.backends.listing.named import named_features, named_size
from gapkernel.backends.listing.subsequences import SubsequenceLister
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def subsequence_lister(recurrence: Recurrence, tokens: list[Any]) -> Lister:
    return SubsequenceLister(tokens, recurrence.lengths, recurrence.match_decay, recurrence.decay, None)


def listing_size(recurrence: Recurrence, items: Sequences) -> tuple[int, int]:
    """Upper bounds on the number of values, and on the bytes that they and their names take."""
    return named_size(subsequence_lister(recurrence, items.tokens), items, recurrence.top(items.longest))


def list_subsequences(recurrence: Recurrence, items: Sequences, scale: Wide) -> tuple[csr_array, list[Any]]:
    """A column for each subsequence, named by its tuple of tokens."""
    return named_features(subsequence_lister(recurrence, items.tokens), items, scale)
