"""The subsequence kernel's features as sparse rows: listed with their names, or multiplied by an engine.

They are few where items are short, such as names and the words of sentences, and wherever `max_gaps` bounds them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gapkernel.backends.growth import SUMMED, UNBOUNDED, Features, LengthWeights, Side
from gapkernel.backends.listing.lister import Lister, Source
from gapkernel.backends.shared_features import SharedFeatures
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.compiled import pack
from gapkernel.numerics.wide import Wide, ldexp

RANGE_BITS = 300  # plain floats serve where the features' weights and amounts each lie within 2 to the ± this


class SubsequenceLister(Lister):
    """A skipped symbol multiplies an occurrence's value by the decay, and each token by its weight."""

    def __init__(self, recurrence: Recurrence, tokens: list[Any]) -> None:
        gaps = UNBOUNDED if recurrence.max_gaps is None else recurrence.max_gaps
        decay = 1.0 if recurrence.weighted else recurrence.decay  # the factors of skipped tokens already hold it
        super().__init__(tokens, recurrence.lengths, recurrence.match_decay, max_gaps=gaps, decay=decay)
        self.recurrence = recurrence

    def source(self, items: Sequences) -> Source:
        if self.max_gaps != UNBOUNDED and not self.recurrence.weighted:
            return Source(self, items)
        factors = np.array(self.recurrence.token_weights(items.tokens))
        plain = self.max_gaps == UNBOUNDED and _fits_floats(self.recurrence, items)
        return Source(self, items, factors if plain else pack(Wide.of(factors)))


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
            matches = recurrence.token_weights(direct.columns.tokens)[0]
        if gaps is None or gaps > max(direct.rows.longest, direct.columns.longest) - term.shortest:
            gaps = UNBOUNDED
        counted = gaps == 0 and matches is None
        features = Features(Features.contiguous(term), SUMMED, None if counted else gaps, recurrence.decay, matches)
        super().__init__(direct, features)
        self.in_range = rise <= RANGE_BITS and all(_fits_floats(recurrence, side) for side in self.sides)

    def side(self, items: Sequences) -> Side:
        if self.recurrence.gap_weights is None:
            return super().side(items)
        return super().side(items)._replace(gap_factors=self.recurrence.token_weights(items.tokens)[1][items.codes])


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
