"""A trained model: a kernel, some items, and a weight for each of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.encoding.collection import as_items
from gapkernel.kernels.base import Collection, Kernel
from gapkernel.kernels.prepared import Prepared
from gapkernel.models.items import take_items


class Model:
    """f(x) = Σ_j weights[j] · K(x, items[j]) + bias."""

    def __init__(
        self, kernel: Kernel, items: Collection, weights: ArrayLike, bias: ArrayLike = 0.0, classes: Any = None
    ) -> None:
        self.kernel = kernel
        self.items = items.items if isinstance(items, Prepared) else as_items(items, "items")
        self.weights, self.bias = np.array(weights, np.float64), np.array(bias, np.float64)
        self.classes = None if classes is None else np.array(classes)
        self._prepared = Prepared(
            kernel, self.items, kernel._encoded(items if isinstance(items, Prepared) else self.items, "items")
        )

    def scores(self, X: Collection, **options: Any) -> np.ndarray:
        """f for each item."""
        return self.kernel.matvec(X, self._prepared, self.weights, **options) + self.bias

    def pruned(self) -> Model:
        """The same model without the items whose weights are all 0."""
        kept = np.flatnonzero(self.weights if self.weights.ndim == 1 else self.weights.any(axis=1))
        items = Prepared(self.kernel, take_items(self.items, kept), self._prepared.encoded.take(kept))
        return Model(self.kernel, items, self.weights[kept], self.bias, self.classes)

    def predict(self, X: Collection, **options: Any) -> np.ndarray:
        """The best class of each item, or its scores if the model has no classes."""
        scores = self.scores(X, **options)
        if self.classes is None:
            return scores
        table = scores if scores.ndim == 2 else scores[:, None]
        return self.classes[(table[:, 0] > 0).astype(int) if table.shape[1] == 1 else table.argmax(axis=1)]
