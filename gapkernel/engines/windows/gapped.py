"""A window kernel as a weighted sum of counts of equal grams with gaps, which takes time linear in the items."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from math import comb

import numpy as np

from gapkernel.backends.ngram_index.index import Index, Pattern, Side, build_index
from gapkernel.backends.ngram_index.length_weights import LengthWeights
from gapkernel.encoding.windows import Windows
from gapkernel.engines.windows.neighborhoods import Neighborhood

MOST_GAPS, MOST_PATTERNS = 64, 50_000
MOST_CANCELLATION = 100  # weights can be negative, and the error grows with the terms' size over their sum's


def pattern_counts(neighborhood: Neighborhood) -> dict[int, int]:
    """The number of patterns by how many positions they keep. It is empty if they are too many or too inexact."""
    length = neighborhood.length
    if neighborhood.reach > MOST_GAPS or neighborhood.weights[1]:
        return {}
    weights = {gaps: weight for gaps, weight in enumerate(neighborhood.gap_weights) if weight}
    counts = {length - gaps: comb(length, gaps) for gaps in weights}
    exact = all(
        sum(abs(a) * comb(length - d, g - d) for g, a in weights.items() if g >= d) <= MOST_CANCELLATION * shared
        for d, shared in enumerate(neighborhood.weights[0].tolist())
    )
    return counts if exact and sum(counts.values()) <= MOST_PATTERNS else {}


def index_windows(neighborhood: Neighborhood, sides: list[Windows], control: np.ndarray) -> Index | None:
    """Both strands of both sides count, which makes twice the kernel. None if it was stopped."""
    return build_index([Side(side.strands, side.runs > 0) for side in sides], _patterns(neighborhood), False, control)


def _patterns(neighborhood: Neighborhood) -> Iterator[Pattern]:
    for kept in pattern_counts(neighborhood):
        term = LengthWeights(np.append(np.zeros(kept), float(neighborhood.gap_weights[neighborhood.length - kept])), 0)
        for offsets in combinations(range(neighborhood.length), kept):
            yield Pattern(np.array(offsets, np.int64), term)
