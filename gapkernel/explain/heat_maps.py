"""The heat map of a Gram matrix."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gapkernel.explain.explanation import TEXT, shortened
from gapkernel.extras import require
from gapkernel.printable import printable

MOST_PIXELS = 1000  # a heat map of more items shows the means of blocks
MOST_NAMED_GROUPS = 40


def heat_map(K: Any, labels: Iterable[Any] | None = None, *, ax: Any = None, **image_options: Any) -> Any:
    """Draw a Gram matrix with items of equal label together, and return the matplotlib axes.

    The colours of a square matrix span its entries off the diagonal, since the diagonal would drown the rest.

    Args:
        K: the matrix. It is read a few rows at a time, so it may be on disk.
        labels: a label for each item of a square matrix.
        ax: the matplotlib axes to draw on; by default those of a new figure.
        image_options: passed to `imshow`, such as `cmap`, `vmin` and `vmax`.

    >>> axes = gk.explain.heat_map(gk.Subsequence(2).gram(["cat", "dog", "car"]), ["c", "d", "c"])
    """
    K = K if hasattr(K, "shape") else np.asarray(K)
    if len(K.shape) != 2 or 0 in K.shape:
        raise ValueError(f"K must be a matrix with at least one entry, not of shape {K.shape}")
    rows, columns = K.shape
    names, groups = _groups(labels, K.shape)
    image = _block_means(K, *(np.argsort(groups, kind="stable").argsort() if names else np.arange(n) for n in K.shape))
    spanned = image[~np.eye(len(image), dtype=bool)] if rows == columns > 1 else image
    defaults = {"cmap": "viridis", "aspect": "equal" if rows == columns else "auto"}
    if "norm" not in image_options and spanned.min() < spanned.max():
        low, high = np.quantile(spanned, [0, 0.995])
        defaults |= {"vmin": low, "vmax": high if high > low else spanned.max()}

    ax = ax or require("matplotlib.pyplot", "plot").subplots(figsize=(6.4, 5.4), layout="constrained")[1]
    drawn = ax.imshow(image, **defaults | {"extent": (-0.5, columns - 0.5, rows - 0.5, -0.5)} | image_options)
    ax.figure.colorbar(drawn, ax=ax, label="K", extend="max" if image.max() > drawn.norm.vmax else "neither")
    if names:
        _mark_groups(ax, names, np.bincount(groups))
    else:
        ax.locator_params(integer=True)
    return ax


def _groups(labels: Iterable[Any] | None, shape: tuple[int, int]) -> tuple[list[Any], np.ndarray]:
    """The distinct labels, sorted if they can be, and each item's place among them."""
    if labels is None:
        return [], np.zeros(0, np.int64)
    labels = ["nan" if label != label else label for label in labels]
    if shape != (len(labels),) * 2:
        raise ValueError(f"{len(labels)} labels need a square matrix of that size, not of shape {shape}")
    try:
        names = sorted(set(labels))
    except TypeError:
        names = list(dict.fromkeys(labels))
    place = {name: index for index, name in enumerate(names)}
    return names, np.array([place[label] for label in labels])


def _block_means(K: Any, row_places: np.ndarray, column_places: np.ndarray) -> np.ndarray:
    """K with its rows and columns moved to these places, and averaged down to `MOST_PIXELS` a side."""
    rows, columns = (places * min(len(places), MOST_PIXELS) // len(places) for places in (row_places, column_places))
    order, counts = np.argsort(columns, kind="stable"), np.bincount(columns)
    sums, step = np.zeros((rows.max() + 1, len(counts))), max(2**22 // len(columns), 1)
    for start in range(0, len(rows), step):
        block = np.asarray(K[start : start + step], np.float64)[:, order]
        np.add.at(sums, rows[start : start + step], np.add.reduceat(block, np.cumsum(counts) - counts, axis=1))
    return sums / np.outer(np.bincount(rows), counts)


def _mark_groups(ax: Any, names: list[Any], counts: np.ndarray) -> None:
    """Name and outline the groups, leaving out a name that would run into the one before."""
    ends = np.cumsum(counts) - 0.5
    middles, named = ends - counts / 2, [0]
    for group in range(1, len(names)):
        if middles[group] - middles[named[-1]] >= counts.sum() / MOST_NAMED_GROUPS:
            named.append(group)
    shown = [shortened(printable(names[group]), 24) for group in named]
    ax.set_yticks(middles[named], shown, size=8, **TEXT)
    ax.set_xticks(middles[named], shown, size=8, rotation=90, **TEXT)
    for edge in ends[:-1] if len(names) <= MOST_NAMED_GROUPS else ():
        ax.axhline(edge, color="white", linewidth=0.5)
        ax.axvline(edge, color="white", linewidth=0.5)
