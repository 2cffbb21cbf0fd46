"""Picks the feature map of a subsequence kernel: sparse rows, or dense panels."""

from __future__ import annotations

from gapkernel.backends.listing.sparse_map import sparse_map
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.features.named import can_list, subsequence_lister
from gapkernel.engines.subsequence.features.panel_map import panel_map
from gapkernel.engines.subsequence.recurrence import Recurrence

PRODUCTS = 10  # how many products a map is taken to serve: one for `matvec`, and tens for a solver


def subsequence_map(recurrence: Recurrence, items: Sequences, options: Options) -> FeatureMap | None:
    """The quicker map that fits in memory. Soft matches have none."""
    if recurrence.similarity is not None:
        return None
    maps: list[FeatureMap | None] = []
    if can_list(recurrence, items):
        maps.append(sparse_map(subsequence_lister(recurrence, items.tokens), items, options))
    if recurrence.max_gaps is None and not recurrence.weighted:
        maps.append(panel_map(recurrence, items, options))
    return min(filter(None, maps), key=lambda m: m.setup_seconds + PRODUCTS * m.product_seconds, default=None)
