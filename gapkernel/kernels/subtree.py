"""The subtree kernel."""

from __future__ import annotations

from gapkernel.backends.listing.sparse_map import sparse_map
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.engines.trees.forest import Forest
from gapkernel.engines.trees.fragments import SubtreeLister
from gapkernel.engines.trees.walk import TreeRecurrence
from gapkernel.kernels.trees import ProductionKernel


class Subtree(ProductionKernel):
    """K(s, t) = Σ decay^(inner nodes), over pairs of equal subtrees: an inner node with everything below it.

    Args:
        decay: the factor for each inner node, up to 1.
        leaves: add `decay` for each pair of equal leaves.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> gk.Subtree(1, normalize=False).pair("(NP (D the) (N cat))", "(NP (D the) (N dog))")
    1.0
    """

    @property
    def _recurrence(self) -> TreeRecurrence:
        return TreeRecurrence("subtree", self.decay, leaves=self.leaves)

    def _raw_feature_map(self, items: Forest, options: Options) -> FeatureMap | None:
        return sparse_map(SubtreeLister(self._recurrence, items.subtrees), items, options)
