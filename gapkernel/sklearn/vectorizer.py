"""A kernel's explicit features, with columns that are fixed by `fit`."""

from __future__ import annotations

from itertools import repeat
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.validation import check_is_fitted

from gapkernel.explain.explanation import feature_name, is_spelt
from gapkernel.kernels.base import Collection, Kernel
from gapkernel.numerics.wide import in_range
from gapkernel.sklearn.estimator import training_items
from gapkernel.sklearn.transformers import KernelTransformer


class Vectorizer(KernelTransformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """`kernel.features` as a transformer, with a sparse column for each feature of the training items.

    `transform(Z) @ transform(X).T` is `kernel.gram(Z, X)` for the fitted `X`, so a linear model on these rows is the
    kernel's model. A feature that no training item has gets no column, but still counts in its item's norm.

    Args:
        kernel: any kernel that has `features`.

    Attributes:
        vocabulary_: the column of each feature, by its name in `kernel.features`.

    >>> import gapkernel as gk
    >>> from gapkernel.sklearn import Vectorizer
    >>> vectorizer = Vectorizer(gk.Substring(2, normalize=False)).fit(["banana"])
    >>> vectorizer.get_feature_names_out().tolist()
    ['ba', 'an', 'na']
    >>> vectorizer.transform(["ananas"]).toarray().tolist()
    [[0.0, 2.0, 2.0]]
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def fit(self, X: Collection, y: Any = None) -> Self:
        """Learn the columns from the items `X`, and return this transformer. `y` is ignored."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Collection, y: Any = None) -> csr_array:
        """Learn the columns from the items `X`, and return their rows. The features are listed only once."""
        training = training_items(self.kernel, X)
        matrix, names = self.kernel.features(training)
        self.vocabulary_ = {name: column for column, name in enumerate(names)}
        self._example = training._take(np.arange(1))  # the fitted kernel, and the kind of item
        return self._typed(matrix)

    def transform(self, X: Collection) -> csr_array:
        """A sparse row for each item of `X`."""
        check_is_fitted(self)
        items = self._example.kernel._prepared(X, "X")
        items.encoded.check_comparable(self._example.encoded)
        matrix, names = items.kernel.features(items)
        places = np.fromiter(map(self.vocabulary_.get, names, repeat(-1)), np.int32, len(names))
        known = matrix[:, np.flatnonzero(places >= 0)]
        columns = places[places >= 0][known.indices]
        matrix = csr_array((known.data, columns, known.indptr), (len(items), len(self.vocabulary_)))
        matrix.sort_indices()
        return self._typed(matrix)

    def set_output(self, *, transform: str | None = None) -> Self:
        """The rows stay sparse, as `TfidfVectorizer`'s do: a data frame would need a dense column for each feature."""
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Each column's feature as `explain` shows it. If two would read alike, all are as Python writes them."""
        check_is_fitted(self)
        spelt = all(map(is_spelt, self.vocabulary_)) and not getattr(self._example.kernel, "tokenizer", None)
        texts = [feature_name(name, "" if spelt else " ") for name in self.vocabulary_]
        return np.array(texts if len(set(texts)) == len(texts) else list(map(repr, self.vocabulary_)), object)

    def _typed(self, matrix: csr_array) -> csr_array:
        matrix.data = in_range(matrix.data, self._example.kernel._resolve({}).dtype)
        return matrix
