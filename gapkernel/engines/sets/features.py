"""The feature map of the subsets kernel. A subset is a subsequence of its set, once that is sorted."""

from __future__ import annotations

from gapkernel.backends.listing.lister import Source
from gapkernel.backends.listing.sparse_map import sparse_map
from gapkernel.backends.listing.subsequences import SubsequenceLister
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.encoding.sets import Sets
from gapkernel.engines.sets.subset_sums import SubsetSums


def subsets_map(sums: SubsetSums, items: Sets, options: Options) -> FeatureMap | None:
    return sparse_map(SubsetLister(items.tokens, sums.sizes, sums.decay, 1.0, None), items, options)


class SubsetLister(SubsequenceLister):
    def source(self, items: Sets) -> Source:  # type: ignore[override]
        """Tokens are sorted by their names, which gives the same order in every collection."""
        return super().source(items.memo("alphabetical", items.alphabetical))
