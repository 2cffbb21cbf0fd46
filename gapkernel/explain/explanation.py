"""What `kernel.explain` returns, and how it is shown: in a notebook, in a terminal and as a figure."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape
from typing import Any, NamedTuple

import numpy as np
from wcwidth import wcswidth

from gapkernel.encoding.sequences import Token
from gapkernel.extras import require
from gapkernel.printable import printable

POSITIVE, NEGATIVE = (245, 130, 32), (66, 146, 230)  # orange and blue, both light enough for black text
BARS = " ▁▂▃▄▅▆▇█"
COLUMNS, MOST_LINES = 80, 30  # an item of more lines is drawn as a curve of its weights
LINE_INCHES = 0.24
TEXT = {"parse_math": False, "usetex": False}  # so that users' text is never read as mathematics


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
        gap = len(self._separator)
        items = [wrapped(words, gap, COLUMNS) for words in shaded_items(self)]
        heights = [len(lines) if len(lines) <= MOST_LINES else 7 for lines in items] + [max(len(self.features), 1)]
        size = 8, LINE_INCHES * sum(heights) + 0.3 * len(items) + 1
        figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
        figure.suptitle(f"K(s, t) = {self.value:.4g}")
        # Each panel has margins of its own, so that long feature names do not squeeze the text.
        ratios = [height + 0.5 for height in heights[:-1]] + [heights[-1] + 2.5]
        axes = [panel.subplots() for panel in figure.subfigures(len(ratios), height_ratios=ratios, squeeze=False).flat]
        for ax, name, lines, weights in zip(axes, "st", items, (self.left, self.right), strict=False):
            if len(lines) <= MOST_LINES:
                _draw_text(ax, lines, gap)
            else:
                ax.plot(weights, color=_rgb(1), linewidth=0.6)
                ax.margins(x=0)
                ax.set_xlabel("position")
            ax.set_ylabel(name, rotation=0, style="italic", va="center", labelpad=10)
        _draw_features(axes[-1], self)
        return figure

    def __str__(self) -> str:
        return terminal(self, color=False)

    def _repr_html_(self) -> str:
        """The items on white, so that the shades mean the same in a dark theme, and a table of the features."""
        box = (
            "font-family:monospace;white-space:pre-wrap;overflow-wrap:anywhere;background:#fff;color:#000;padding:.5em"
        )
        parts = [f"<p>K(s, t) = <b>{self.value:.6g}</b></p>"]
        for words in shaded_items(self):
            spans = (
                f'<span style="background:rgb{color(word.shade)}">{_html_text(word.text)}</span>' for word in words
            )
            parts.append(f'<p dir="auto" style="{box};border:1px solid #ccc">{self._separator.join(spans)}</p>')
        rows = "".join(
            f'<tr><td style="text-align:left"><code>{_html_text(feature_name(feature, self._separator))}</code></td>'
            f'<td style="text-align:right">{contribution:.4g}</td></tr>'
            for feature, contribution in self.features
        )
        if rows:
            parts.append(f'<table><tr><th style="text-align:left">feature</th><th>contribution</th></tr>{rows}</table>')
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Word(NamedTuple):
    text: str
    shade: float  # from −1 to 1


def shaded_items(explanation: Explanation) -> list[list[Word]]:
    """The tokens of s and of t. Each item's heaviest token has the full shade."""
    items = []
    for tokens, weights in ((explanation.left_tokens, explanation.left), (explanation.right_tokens, explanation.right)):
        if weights is not None:
            shades = weights / (np.abs(weights).max(initial=0) or 1)
            items.append([Word(printable(token), shade) for token, shade in zip(tokens, shades.tolist(), strict=True)])
    return items


def feature_name(feature: Any, separator: str) -> str:
    """A feature as text: ␣ is a space within it, and · a position that may hold anything."""
    if not isinstance(feature, tuple):
        return printable(feature)
    match feature:
        case ("k1" | "k2" as operand, tuple() as inner):  # of a sum
            return f"{operand}: {feature_name(inner, separator)}"
        case (int() as position, tuple() as tokens):  # of `WeightedDegree`
            return f"{feature_name(tokens, separator)} at {position}"
        case (tuple() as tokens, int() as count):  # of `Substring` with `intersection`: the count-th occurrence
            return f"{feature_name(tokens, separator)} #{count}"
    shown = ("·" if token is None else printable(token).replace(" ", "␣") for token in feature)
    return separator.join(shown) if feature else "(constant)"


def is_spelt(feature: Any) -> bool:
    """Whether a feature's tokens are single characters, which need no spaces between them."""
    match feature:
        case ("k1" | "k2" | int(), tuple() as inner) | (tuple() as inner, int()):
            return is_spelt(inner)
    return isinstance(feature, tuple) and all(
        token is None or (isinstance(token, str) and len(token) == 1) for token in feature
    )


def color(shade: float) -> tuple[int, ...]:
    """The red, green and blue of a shade on white."""
    return tuple(round(255 - abs(shade) * (255 - full)) for full in (POSITIVE if shade > 0 else NEGATIVE))


def wrapped(words: list[Word], gap: int, width: int) -> list[list[Word]]:
    """Lines of at most `width` cells, with `gap` cells between words. Letters break after a space if one is near."""
    lines: list[list[Word]] = [[]]
    used = 0
    for word in words:
        if lines[-1] and used + wcswidth(word.text) > width:
            line = lines[-1]
            cut = next((i for i in range(len(line), len(line) * 2 // 3, -1) if line[i - 1].text == " "), len(line))
            lines[-1:] = line[:cut], line[cut:]
            used = sum(wcswidth(moved.text) + gap for moved in lines[-1])
        lines[-1].append(word)
        used += wcswidth(word.text) + gap
    return lines


def terminal(explanation: Explanation, color: bool, width: int = 80) -> str:
    """Without `color`, a bar under each token stands for its shade, and − for a negative one."""
    separator, lines = explanation._separator, [f"K(s, t) = {explanation.value:.6g}"]
    for name, words in zip("st", shaded_items(explanation), strict=False):
        lines.append("")
        for number, line in enumerate(wrapped(words, len(separator), width - 3)):
            lead = "   " if number else f"{name}  "
            lines.append(lead + separator.join(_painted(word) if color else word.text for word in line))
            if not color:
                lines.append(f"   {separator.join(_bar(word) for word in line)}".rstrip())
    if explanation.features:
        lines += ["", "contribution  feature"]
        lines += [f"{value:12.4g}  {feature_name(feature, separator)}" for feature, value in explanation.features]
    return "\n".join(lines)


def _html_text(text: str) -> str:
    # JupyterLab typesets what stands between two dollar signs, unless they are in separate elements.
    return escape(text).replace("$", "<span>$</span>")


def _painted(word: Word) -> str:
    red, green, blue = color(word.shade)
    return f"\x1b[38;5;16;48;2;{red};{green};{blue}m{word.text}\x1b[0m"


def _bar(word: Word) -> str:
    height = round(word.shade * (len(BARS) - 1))
    return ("−" if height < 0 else BARS[height]) * wcswidth(word.text)


def _draw_text(ax: Any, lines: list[list[Word]], gap: int) -> None:
    shades = np.zeros((len(lines), COLUMNS))
    for y, line in enumerate(lines):
        x = 0
        for word in line:
            text = shortened(word.text, COLUMNS)
            width = wcswidth(text)
            shades[y, x : x + width] = word.shade
            ax.text(x + width / 2, y + 0.72, text, family="monospace", size=10, ha="center", clip_on=True, **TEXT)
            x += width + gap
    pixels = [[_rgb(shade) for shade in row] for row in shades]
    ax.imshow(pixels, extent=(0, COLUMNS, len(lines), 0), aspect="auto", interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_color("0.8")


def _draw_features(ax: Any, explanation: Explanation) -> None:
    names = [shortened(feature_name(feature, explanation._separator), 48) for feature, _ in explanation.features]
    values = [value for _, value in explanation.features]
    ax.barh(range(len(values)), values, color=[_rgb(np.sign(value)) for value in values])
    ax.set_yticks(range(len(values)), names, family="monospace", **TEXT)
    ax.set(xlabel="contribution", ylim=(max(len(values), 1) - 0.5, -0.5))
    ax.spines[["top", "right"]].set_visible(False)


def _rgb(shade: float) -> tuple[float, ...]:
    return tuple(part / 255 for part in color(shade))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
