"""The subsequence kernel's explicit features, with their names, and the lister that finds them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.listing.lister import Lister
from gapkernel.backends.listing.named import named_features, named_size
from gapkernel.backends.listing.patterns import SubstringLister
from gapkernel.backends.listing.subsequences import SubsequenceLister
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FLOAT_BITS = 900  # how many powers of two a weight may lie below 1, and still keep all its digits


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
