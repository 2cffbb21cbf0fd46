"""The subsequence kernel's features as sparse rows: listed with their names, or multiplied by an engine.

They are few where items are short, such as names and the words of sentences, and wherever `max_gaps` bounds them.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.growth import UNBOUNDED, Features, LengthWeights, Side
from gapkernel.backends.listing.lister import (
    GAP,
    MATCH,
    Lister,
    named_features,
    named_size,
)
from gapkernel.backends.listing.occurrences import SUMMED
from gapkernel.backends.listing.patterns import SubstringLister
from gapkernel.backends.listing.subsequences import SubsequenceLister
from gapkernel.backends.shared_features import SharedFeatures
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide, ldexp

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FLOAT_BITS = 900  # how many powers of two a weight may lie below 1, and still keep all its digits
RANGE_BITS = 300  # shared features are plain floats, so their weights and values must each lie within 2 to the ± this


class SharedSubsequences(SharedFeatures):
    def __init__(self, direct: Any) -> None:
        self.recurrence = recurrence = direct.recurrence
        # Each item with a feature has one of the shortest length, beside which an underflowing weight is negligible.
        weights = recurrence.coefficients(min(direct.rows.longest, direct.columns.longest))
        exponents = np.append(weights.exponent[weights.mantissa != 0], 0)
        rise = exponents[:-1].max(initial=exponents[0]) - exponents[0]
        relative = ldexp(weights.mantissa, (weights.exponent - exponents[0]).clip(max=RANGE_BITS))
        term = LengthWeights(np.append(0.0, relative if len(relative) else 0), int(exponents[0]))
        gaps, matches = recurrence.max_gaps, None
        if recurrence.match_weights is not None:
            matches = recurrence.token_weights(direct.columns.tokens)[MATCH]
        if gaps is None or gaps > max(direct.rows.longest, direct.columns.longest) - term.shortest:
            gaps = UNBOUNDED
        counted = gaps == 0 and matches is None
        features = Features(Features.contiguous(term), SUMMED, None if counted else gaps, recurrence.decay, matches)
        super().__init__(direct, features)
        self.in_range = rise <= RANGE_BITS and all(_fits_floats(recurrence, side) for side in self.sides)

    def side(self, items: Sequences) -> Side:
        if self.recurrence.gap_weights is None:
            return super().side(items)
        return super().side(items)._replace(gap_factors=self.recurrence.token_weights(items.tokens)[GAP][items.codes])


def sparse_engine(direct: Any) -> SharedSubsequences | None:
    """The engine of shared subsequences, unless they are too many."""
    return engine if (engine := SharedSubsequences(direct)).fits else None


def _fits_floats(recurrence: Recurrence, items: Sequences) -> bool:
    """Whether no feature's value can overflow, and only negligible ones can underflow."""
    top, longest, skipped = recurrence.top(items.longest), max(items.longest, 1), recurrence.max_gaps
    choices = top if skipped is None else min(top, skipped + 1)  # of a position, which together fix an occurrence
    bits = min(longest, choices * math.log2(longest))
    if recurrence.weighted and items.total:
        match, gap = recurrence.token_weights(items.tokens)
        bits += top * np.abs(np.log2(match[match > 0])).max(initial=0)
        if not match.all():  # an item may then have no occurrence without gaps
            bits -= min(longest, longest if skipped is None else skipped) * np.log2(gap[gap > 0].min(initial=1))
    return bool(bits < RANGE_BITS)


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
