"""What `kernel.explain` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gapkernel.encoding.sequences import Token
from gapkernel.explain import plots, shading


@dataclass(frozen=True, eq=False)
class Explanation:
    """K(s, t), divided among shared features and among tokens.

    Attributes:
        value: K(s, t).
        features: (feature, contribution) pairs, largest first. A sequence's feature is a tuple of tokens.
        left, right: a weight for each token of s and of t; each sums to `value`. None for sets, for trees, and for a
            sum of kernels that read different tokens.
        left_tokens, right_tokens: the tokens that those weights belong to.

    >>> gk.Substring(2, normalize=False).explain("cat", "car").left
    array([0.5, 0.5, 0. ])
    """

    value: float
    features: list[tuple[Any, float]]
    left: np.ndarray | None = field(default=None, repr=False)
    right: np.ndarray | None = field(default=None, repr=False)
    left_tokens: tuple[Token, ...] = field(default=(), repr=False)
    right_tokens: tuple[Token, ...] = field(default=(), repr=False)
    _separator: str = field(default=" ", repr=False)  # what stands between two tokens when they are shown

    def plot(self) -> Any:
        """A matplotlib figure: the two items shaded by weight, over a bar for each feature."""
        return plots.explanation_figure(self)

    def __str__(self) -> str:
        return shading.terminal(self, color=False)

    def _repr_html_(self) -> str:
        return shading.html(self)
