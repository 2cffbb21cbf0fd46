"""The subset-tree kernel."""

from __future__ import annotations

from gapkernel.engines.trees.walk import TreeRecurrence
from gapkernel.kernels.trees import ProductionKernel


class SubsetTree(ProductionKernel):
    """K(s, t) = Σ decay^(productions), over pairs of equal fragments (Collins and Duffy).

    A fragment keeps all of a node's children or none of them.

    Args:
        decay: the factor for each production, up to 1.
        leaves: add `decay` for each pair of equal leaves.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> gk.SubsetTree(1, normalize=False).pair("(NP (D the) (N cat))", "(NP (D the) (N dog))")
    3.0
    """

    @property
    def _recurrence(self) -> TreeRecurrence:
        return TreeRecurrence("production", self.decay, leaves=self.leaves)
