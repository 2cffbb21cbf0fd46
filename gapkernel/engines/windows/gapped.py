"""A window kernel as a weighted sum of counts of equal gapped n-grams, which takes time linear in the items."""

from __future__ import annotations

from functools import lru_cache
from itertools import combinations
from math import comb

import numpy as np

from gapkernel.backends.growth import Features, LengthWeights, Side
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import Source
from gapkernel.engines.windows.weighting import Weighting

MOST_GAPS, MOST_PATTERNS = 64, 50_000
MOST_OFFSETS = 2**22  # in all the patterns together, which are listed before a job is planned
MOST_CANCELLATION = 100  # weights can be negative; this is the most by which the terms may outweigh their sum


@lru_cache(64)
def pattern_counts(weighting: Weighting) -> dict[int, int]:
    """The number of patterns by how many positions they keep. It is empty if they are too many or too inexact."""
    length = weighting.length
    if weighting.reach > MOST_GAPS or weighting.weights[1] or weighting.center:
        return {}
    weights = {gaps: float(weight) for gaps, weight in enumerate(weighting.gap_weights) if weight}
    counts = {length - gaps: comb(length, gaps) for gaps in weights}
    exact = all(
        sum(abs(a) * comb(length - d, g - d) for g, a in weights.items() if g >= d) <= MOST_CANCELLATION * abs(shared)
        for d, shared in enumerate(weighting.weights[0].tolist())
    )
    return counts if exact and sum(counts.values()) <= min(MOST_PATTERNS, MOST_OFFSETS / length) else {}


@lru_cache(8)
def window_features(weighting: Weighting, strands: int) -> Features:
    """The patterns with their weights. Where both strands of both items meet, each pair of windows counts twice."""
    families = []
    for kept in pattern_counts(weighting):
        weights = np.append(np.zeros(kept), float(weighting.gap_weights[weighting.length - kept]))
        patterns = np.array(list(combinations(range(weighting.length), kept)), np.int64)
        families.append((patterns, LengthWeights(weights, 1 - strands)))
    return Features(families)


def window_side(source: Source) -> Side:
    windows = source.windows(source.strands)
    codes = windows.symbols[: len(windows.weights)].astype(np.int32)
    return Side(Sequences(codes, np.diff(windows.offsets), list(range(source.symbols))), windows.weights > 0)
