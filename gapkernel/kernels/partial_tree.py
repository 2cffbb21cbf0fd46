"""The partial-tree kernel."""

from __future__ import annotations

from dataclasses import KW_ONLY

from gapkernel.encoding.similarity import Similarity, check_similarity
from gapkernel.engines.trees.walk import TreeRecurrence
from gapkernel.kernels.trees import TreeKernel
from gapkernel.kernels.value import check_number, parameter


class PartialTree(TreeKernel):
    """K(s, t) = Σ depth_decay^nodes · decay^(2 · leaves + skipped), over pairs of equal fragments (Moschitti).

    A fragment keeps any subsequence of a node's children. `skipped` counts the children left out between two kept
    ones, in both trees.

    Args:
        decay: the factor for each skipped child, up to 1. Each leaf of a fragment takes it twice.
        depth_decay: the factor for each node, up to 1.
        similarity: soft matches between labels. Fragments of one shape then match, times their labels' similarities.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> gk.PartialTree(1, depth_decay=1, normalize=False).pair("(S a b)", "(S a c b)")
    6.0
    """

    decay: float = parameter(0.4, check_number, most=1)
    _: KW_ONLY
    depth_decay: float = parameter(0.4, check_number, most=1)
    similarity: Similarity | None = parameter(None, check_similarity)
    normalize: bool = True

    @property
    def _recurrence(self) -> TreeRecurrence:
        return TreeRecurrence("label", self.decay, self.depth_decay, similarity=self.similarity)
