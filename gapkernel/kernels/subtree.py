"""The subtree kernel."""

from __future__ import annotations

from gapkernel.engines.trees.recurrence import TreeRecurrence
from gapkernel.kernels.trees import ProductionKernel


class Subtree(ProductionKernel):
    """K(s, t) = Σ decay^(inner nodes), over pairs of equal subtrees: an inner node with everything below it.

    Args:
        decay: the factor for each inner node, up to 1.
        leaves: add `decay` for each pair of equal leaves.
        normalize: divide by sqrt(K(s, s) · K(t, t)).
    """

    @property
    def _recurrence(self) -> TreeRecurrence:
        return TreeRecurrence("subtree", self.decay, leaves=self.leaves)
