"""Lists of what a model has learnt, for the kernels whose folded weights cannot list it themselves."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product
from typing import Any

import numpy as np

from gapkernel.core.errors import UnsupportedError
from gapkernel.core.options import Options
from gapkernel.kernels.algebra import leaves
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.prepared import Prepared
from gapkernel.kernels.window_kernel import WindowKernel
from gapkernel.models.positions import Score, batch_items

MOST_WINDOWS = 4**14  # as text, this many windows and their scores take about 10 GB


def listed_top_features(items: Prepared, weights: np.ndarray, k: int) -> list[tuple[Any, np.ndarray]]:
    """The `k` features with the largest weight in any output, found by listing every feature of the items."""
    try:
        features, names = items.kernel.features(items)
    except UnsupportedError:
        raise UnsupportedError(
            f"the features of {items.kernel!r} cannot be listed; attribute and mutations explain single items"
        ) from None
    by_feature = features.T @ weights
    best = np.argsort(-np.abs(by_feature).max(axis=1), kind="stable")[:k]
    return [(names[column], by_feature[column]) for column in best]


def scored_words(kernel: Kernel, score: Score, options: Options) -> Iterator[tuple[list[str], np.ndarray]]:
    """Batches of every text that is one window long, in the alphabet's order, with their scores."""
    letters, length, stranded = _window_shape(kernel)
    if len(letters) ** length > MOST_WINDOWS:
        raise ValueError(f"{kernel!r} has {len(letters)}^{length} windows, and at most {MOST_WINDOWS:,} can be listed")
    words: Iterator[str] = map("".join, product(letters, repeat=length))
    if stranded:  # the letters are then in alphabetical order, and each is the complement of its mirror image
        complement = str.maketrans(letters, letters[::-1])
        words = (word for word in words if word <= word.translate(complement)[::-1])
    batches = iter(lambda: list(islice(words, batch_items(length, options))), [])
    return ((batch, score(batch, options)) for batch in batches)


def _window_shape(kernel: Kernel) -> tuple[str, int, bool]:
    """The letters, the length and whether both strands count, on all of which the kernel's terms must agree."""
    parts: list[Any] = leaves(kernel, within_fields=False)
    shapes = {(part._alphabet, part.length) if isinstance(part, WindowKernel) else (None, 0) for part in parts}  # type: ignore[attr-defined]
    alphabet, length = shapes.pop()
    if shapes or alphabet is None or not all(isinstance(c, str) and len(c) == 1 for c in alphabet.symbols):
        raise UnsupportedError(
            f"only a window kernel with an alphabet of letters has a list of all its windows, and this model's kernel "
            f"is {kernel!r}; ask for its top features"
        )
    return "".join(map(str, alphabet.symbols)), length, alphabet.stranded
