"""Items to rows of numbers: exactly, through landmarks, or by hashing."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from gapkernel.encoding.collection import take_items
from gapkernel.kernels.base import Collection, Kernel
from gapkernel.kernels.value import check_whole
from gapkernel.sklearn.estimator import KernelEstimator, check_kernel, training_items

PROJECTED_ROWS = 4096  # at a time and in place, so that a transform holds no second matrix


class KernelTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # the kernel's options set it
        return tags


class GramTransformer(KernelTransformer):
    """Each item's kernel values against the training items: the input of an estimator with kernel="precomputed".

    Args:
        kernel: any kernel.

    Attributes:
        items_: the training items, one for each column of the output.

    >>> import gapkernel as gk
    >>> from gapkernel.sklearn import GramTransformer
    >>> GramTransformer(gk.Substring(2)).fit(["cat", "dog"]).transform(["car"]).round(2).tolist()
    [[0.5, 0.0]]
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def fit(self, X: Collection, y: Any = None) -> Self:
        self.items_ = training_items(self.kernel, X)
        self._n_features_out = len(self.items_)
        return self

    def transform(self, X: Collection) -> np.ndarray:
        check_is_fitted(self)
        return self.items_.kernel.gram(X, self.items_)

    def fit_transform(self, X: Collection, y: Any = None) -> np.ndarray:
        """The training Gram matrix, exactly symmetric and with each pair computed once."""
        self.fit(X)
        return self.kernel.gram(self.items_)


class Nystroem(KernelTransformer):
    """Rows whose dot products are K(s, Z) · K(Z, Z)⁺ · K(Z, t), for landmarks Z drawn from the training items.

    That equals K(s, t) when s or t is a landmark. It serves any kernel, at `n_components` pairs per item.

    Args:
        kernel: any kernel.
        n_components: the number of landmarks.
        random_state: a seed or a generator, which decides the landmarks.

    Attributes:
        components_: the landmarks.
        component_indices_: their positions among the training items.
        projection_: the matrix that takes K(X, Z) to the output.

    >>> import gapkernel as gk
    >>> from gapkernel.sklearn import Nystroem
    >>> rows = Nystroem(gk.Substring(2), n_components=2).fit_transform(["cat", "car"])
    >>> print((rows[0] @ rows[1]).round(2))
    0.5
    """

    def __init__(self, kernel: Kernel, n_components: int = 100, random_state: Any = None) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: Collection, y: Any = None) -> Self:
        wanted, training = check_whole("n_components", self.n_components), training_items(self.kernel, X)
        if wanted > len(training):
            message = f"n_components is {wanted}, but there are {len(training)} items; all of them are landmarks"
            warnings.warn(message, stacklevel=2)
        self.component_indices_ = check_random_state(self.random_state).permutation(len(training))[:wanted].copy()
        self.components_ = self.kernel.prepare(take_items(training.items, self.component_indices_))
        self.projection_ = _whitening(self.kernel.gram(self.components_))
        self._n_features_out = len(self.components_)
        return self

    def transform(self, X: Collection) -> np.ndarray:
        check_is_fitted(self)
        rows = self.components_.kernel.gram(X, self.components_, dtype=self.projection_.dtype)
        for start in range(0, len(rows), PROJECTED_ROWS):
            some = rows[start : start + PROJECTED_ROWS]
            some[:] = some @ self.projection_
        return rows

    def fit_transform(self, X: Collection, y: Any = None) -> np.ndarray:
        items = training_items(self.kernel, X)  # a generator can be read only once
        return self.fit(items).transform(items)


class Sketch(KernelTransformer):
    """`kernel.sketch` as a transformer: `dim` numbers per item, whose dot products estimate the kernel.

    It learns nothing, so batches can be transformed apart and fed to `partial_fit`.

    Args:
        kernel: any kernel that has `sketch`.
        dim, seed: as for `kernel.sketch`.

    >>> import gapkernel as gk
    >>> from gapkernel.sklearn import Sketch
    >>> Sketch(gk.Substring(2), dim=64).fit_transform(["cat", "car"]).shape
    (2, 64)
    """

    def __init__(self, kernel: Kernel, dim: int = 4096, seed: int = 0) -> None:
        self.kernel = kernel
        self.dim = dim
        self.seed = seed

    def fit(self, X: Collection, y: Any = None) -> Self:
        """Check the parameters; the items are not read."""
        check_kernel(self.kernel).sketch([], self.dim, seed=self.seed)
        return self

    def transform(self, X: Collection) -> np.ndarray:
        return check_kernel(self.kernel).sketch(X, self.dim, seed=self.seed)

    @property
    def _n_features_out(self) -> int:
        return self.dim

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def _whitening(gram: np.ndarray) -> np.ndarray:
    """W with W · Wᵀ a generalised inverse of `gram`, in its dtype."""
    # On a unit diagonal, a landmark with a huge raw value cannot push the others under the cutoff.
    norms = np.sqrt(gram.diagonal(), dtype=np.float64)
    scale = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)[:, None]
    values, vectors = np.linalg.eigh(scale * gram * scale.T)
    # Rounding each entry moves an eigenvalue by up to eps · len(gram). Repeated landmarks leave nothing but that.
    kept = values > 8 * np.finfo(gram.dtype).eps * len(gram)
    vectors = vectors[:, kept]
    return (scale * vectors / np.sqrt(values[kept]) @ vectors.T).astype(gram.dtype)
