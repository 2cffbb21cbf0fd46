"""Pictures, with matplotlib. Users' text is never read as mathematics."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.explain.shading import Word, color, feature_name, shaded_items, wrapped
from gapkernel.extras import require
from gapkernel.printable import cells, printable

if TYPE_CHECKING:
    from gapkernel.explain.explanation import Explanation

COLUMNS, MOST_LINES = 80, 30  # an item of more lines is drawn as a curve of its weights
LINE_INCHES = 0.24
MOST_PIXELS = 1000  # a heat map of more items shows the means of blocks
MOST_NAMED_GROUPS = 40
TEXT = {"parse_math": False, "usetex": False}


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


def explanation_figure(explanation: Explanation) -> Any:
    gap = len(explanation._separator)
    items = [wrapped(words, gap, COLUMNS) for words in shaded_items(explanation)]
    heights = [len(lines) if len(lines) <= MOST_LINES else 7 for lines in items] + [max(len(explanation.features), 1)]
    size = 8, LINE_INCHES * sum(heights) + 0.3 * len(items) + 1
    figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    figure.suptitle(f"K(s, t) = {explanation.value:.4g}")
    # Each panel has margins of its own, so that long feature names do not squeeze the text.
    ratios = [height + 0.5 for height in heights[:-1]] + [heights[-1] + 2.5]
    axes = [panel.subplots() for panel in figure.subfigures(len(ratios), height_ratios=ratios, squeeze=False).flat]
    for ax, name, lines, weights in zip(axes, "st", items, (explanation.left, explanation.right), strict=False):
        if len(lines) <= MOST_LINES:
            _draw_text(ax, lines, gap)
        else:
            ax.plot(weights, color=_rgb(1), linewidth=0.6)
            ax.margins(x=0)
            ax.set_xlabel("position")
        ax.set_ylabel(name, rotation=0, style="italic", va="center", labelpad=10)
    _draw_features(axes[-1], explanation)
    return figure


def _draw_text(ax: Any, lines: list[list[Word]], gap: int) -> None:
    shades = np.zeros((len(lines), COLUMNS))
    for y, line in enumerate(lines):
        x = 0
        for word in line:
            text = _shortened(word.text, COLUMNS)
            width = cells(text)
            shades[y, x : x + width] = word.shade
            ax.text(x + width / 2, y + 0.72, text, family="monospace", size=10, ha="center", clip_on=True, **TEXT)
            x += width + gap
    pixels = [[_rgb(shade) for shade in row] for row in shades]
    ax.imshow(pixels, extent=(0, COLUMNS, len(lines), 0), aspect="auto", interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_color("0.8")


def _draw_features(ax: Any, explanation: Explanation) -> None:
    names = [_shortened(feature_name(feature, explanation._separator), 48) for feature, _ in explanation.features]
    values = [value for _, value in explanation.features]
    ax.barh(range(len(values)), values, color=[_rgb(np.sign(value)) for value in values])
    ax.set_yticks(range(len(values)), names, family="monospace", **TEXT)
    ax.set(xlabel="contribution", ylim=(max(len(values), 1) - 0.5, -0.5))
    ax.spines[["top", "right"]].set_visible(False)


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
    shown = [_shortened(printable(names[group]), 24) for group in named]
    ax.set_yticks(middles[named], shown, size=8, **TEXT)
    ax.set_xticks(middles[named], shown, size=8, rotation=90, **TEXT)
    for edge in ends[:-1] if len(names) <= MOST_NAMED_GROUPS else ():
        ax.axhline(edge, color="white", linewidth=0.5)
        ax.axvline(edge, color="white", linewidth=0.5)


def _rgb(shade: float) -> tuple[float, ...]:
    return tuple(part / 255 for part in color(shade))


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
