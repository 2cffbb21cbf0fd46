"""A window kernel as a weighted sum of counts of equal gapped n-grams, which takes time linear in the items."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from math import comb

import numpy as np

from gapkernel.backends.ngram_index.index import Index, Pattern, Side, build_index
from gapkernel.backends.ngram_index.splitting import LengthWeights
from gapkernel.encoding.windows import Windows
from gapkernel.engines.windows.weighting import Weighting

MOST_GAPS, MOST_PATTERNS = 64, 50_000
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
    return counts if exact and sum(counts.values()) <= MOST_PATTERNS else {}


def index_windows(weighting: Weighting, sides: list[Windows], control: np.ndarray) -> Index | None:
    """The index of these sides, or None if it was stopped. With two strands on each, it gives twice the kernel."""
    return build_index([Side(side.strands, side.runs > 0) for side in sides], _patterns(weighting), False, control)


def pattern_weights(weighting: Weighting) -> dict[tuple[int, ...], float]:
    """The weight of each pattern, by the positions that it keeps."""
    return {
        offsets: float(weighting.gap_weights[weighting.length - kept])
        for kept in pattern_counts(weighting)
        for offsets in combinations(range(weighting.length), kept)
    }


def _patterns(weighting: Weighting) -> Iterator[Pattern]:
    for kept in pattern_counts(weighting):
        term = LengthWeights(np.append(np.zeros(kept), float(weighting.gap_weights[weighting.length - kept])), 0)
        for offsets in combinations(range(weighting.length), kept):
            yield Pattern(np.array(offsets, np.int64), term)
