"""A kernel as two linear maps: from weights on items to weights on features, and from those to a score for any item.

With Φ the matrix that has a row of features for each item, K @ V is Φ (Φᵀ V), which takes time linear in the corpus.
The inner product Φᵀ V is also a whole model, whose cost no longer depends on the number of items.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.core.options import Options
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class FeatureMap(ABC):
    """Φ for one encoded collection. Building one is cheap: it estimates its costs, and computes nothing.

    Its methods may be called from several threads. They honour `n_jobs` and Ctrl-C, and the same call gives the same
    bits on any number of threads. The error of a score is within the bound of `options.dtype` times Σ_j |V_j|.
    """

    route: str  # how Φ is held, as a plan names it, such as "sparse rows"
    setup_seconds: float  # an estimate for `ready` on one thread
    product_seconds: float  # an estimate for `product` with one column
    bytes: int  # an estimate of the peak memory of `ready` and of such a product

    def __init__(self, items: Any, options: Options) -> None:
        self.items, self.options = items, options

    @abstractmethod
    def ready(self, scale: Wide) -> bool:
        """Build Φ, whose row i is item i's raw features times scale[i]. It is called once, before any product.

        False means that Φ turned out too large for its memory or for floats, and the caller must go by tiles.
        """

    @abstractmethod
    def fold(self, V: np.ndarray) -> FeatureWeights:
        """Φᵀ V, for a float64 array with a row for each item and a column for each output."""

    @abstractmethod
    def product(self, V: np.ndarray) -> np.ndarray:
        """Φ Φᵀ V in float64. Solvers call this many times."""

    def sparse_rows(self) -> csr_array | None:
        """Φ itself if it is held as sparse rows, for solvers that visit one item at a time. Do not write to it."""
        return None


class FeatureWeights(ABC):
    """A weight for each feature and output. It keeps no reference to the items that it was folded from."""

    @abstractmethod
    def scores(self, items: Any, scale: Wide, options: Options) -> np.ndarray:
        """By [item, output], the weighted sum of the item's raw features times scale[item], in float64.

        `items` is any collection that the same kernel encoded. A feature that has no weight counts as 0.
        """

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]] | None:
        """The `k` features with the largest absolute weight in any output, as (name, weight by output).

        The names are those of `kernel.features`. None means that the features have no names.
        """
        return None
