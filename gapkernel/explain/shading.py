"""An explanation as shaded text, for a notebook and for a terminal."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gapkernel.printable import cells, printable

if TYPE_CHECKING:
    from gapkernel.explain.explanation import Explanation

POSITIVE, NEGATIVE = (245, 130, 32), (66, 146, 230)  # orange and blue, both light enough for black text
BARS = " ▁▂▃▄▅▆▇█"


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
    tokens = ("·" if token is None else printable(token).replace(" ", "␣") for token in feature)
    return separator.join(tokens) if feature else "(constant)"


def color(shade: float) -> tuple[int, ...]:
    """The red, green and blue of a shade on white."""
    return tuple(round(255 - abs(shade) * (255 - full)) for full in (POSITIVE if shade > 0 else NEGATIVE))


def wrapped(words: list[Word], gap: int, width: int) -> list[list[Word]]:
    """Lines of at most `width` cells, with `gap` cells between words. Letters break after a space if one is near."""
    lines: list[list[Word]] = [[]]
    used = 0
    for word in words:
        if lines[-1] and used + cells(word.text) > width:
            line = lines[-1]
            cut = next((i for i in range(len(line), len(line) * 2 // 3, -1) if line[i - 1].text == " "), len(line))
            lines[-1:] = line[:cut], line[cut:]
            used = sum(cells(moved.text) + gap for moved in lines[-1])
        lines[-1].append(word)
        used += cells(word.text) + gap
    return lines


def html(explanation: Explanation) -> str:
    """The items on white, so that the shades mean the same in a dark theme, and a table of the features."""
    box = "font-family:monospace;white-space:pre-wrap;overflow-wrap:anywhere;background:#fff;color:#000;padding:.5em"
    parts = [f"<p>K(s, t) = <b>{explanation.value:.6g}</b></p>"]
    for words in shaded_items(explanation):
        spans = (f'<span style="background:rgb{color(word.shade)}">{_html_text(word.text)}</span>' for word in words)
        parts.append(f'<p dir="auto" style="{box};border:1px solid #ccc">{explanation._separator.join(spans)}</p>')
    rows = "".join(
        f'<tr><td style="text-align:left"><code>{_html_text(feature_name(feature, explanation._separator))}</code></td>'
        f'<td style="text-align:right">{contribution:.4g}</td></tr>'
        for feature, contribution in explanation.features
    )
    if rows:
        parts.append(f'<table><tr><th style="text-align:left">feature</th><th>contribution</th></tr>{rows}</table>')
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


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
    return ("−" if height < 0 else BARS[height]) * cells(word.text)
