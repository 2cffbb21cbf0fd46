"""What the transformers and the learners share: they hold a kernel, and take raw items in place of a table."""

from __future__ import annotations

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from gapkernel.encoding.collection import as_items
from gapkernel.kernels.base import Collection
from gapkernel.kernels.prepared import Prepared
from gapkernel.sklearn.parameters import KernelParameters, check_kernel


class KernelEstimator(KernelParameters, BaseEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        accepted = tags.input_tags
        accepted.string = accepted.dict = accepted.sparse = True
        tags.no_validation = True  # the kernel checks the items, which have no columns to count
        return tags


def training_items(kernel: Any, X: Collection) -> Prepared:
    """Like `kernel.prepare`, but errors call the items X, and norms wait until they are needed."""
    items = X.items if isinstance(X, Prepared) else as_items(X, "X")
    training = Prepared(check_kernel(kernel), items, kernel._encoded(X if isinstance(X, Prepared) else items, "X"))
    if not len(training):
        raise ValueError("X is empty; fitting needs at least one item")
    return training
