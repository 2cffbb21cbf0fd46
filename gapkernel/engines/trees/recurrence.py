"""What the tree engines compute, as plain numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gapkernel.encoding.forest import NodeMatch
    from gapkernel.encoding.similarity import Similarity


@dataclass(frozen=True)
class TreeRecurrence:
    """K sums Δ(x, y) over all pairs of nodes, and Δ is 0 unless the two nodes have `match` in common.

    With λ = decay, nodes that share a subtree (σ = 0) or a production (σ = 1) have

        Δ = λ · ∏ (σ + Δ(children)), over the children that are not leaves.

    A pair of leaves counts only with `leaves`. With μ = depth_decay, nodes that share a label have

        Δ = μ · (λ² + Σ E), over the grid of their children, times the labels' similarity if there is one:

        E[i, j] = Δ(i, j) · (1 + Q[i−1, j−1])
        R[i, j] = E[i, j] + λ · R[i, j−1]
        Q[i, j] = R[i, j] + λ · Q[i−1, j]
    """

    match: NodeMatch
    decay: float
    depth_decay: float = 1.0
    leaves: bool = True
    similarity: Similarity | None = None

    @property
    def partial(self) -> bool:
        return self.match == "label"

    @property
    def least(self) -> float:
        """Δ of two leaves. Any tree with a feature has a node that gives this much with itself."""
        return self.depth_decay * self.decay**2 if self.partial else self.decay
