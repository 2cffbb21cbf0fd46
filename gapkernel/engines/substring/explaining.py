"""Explaining `Substring`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gapkernel.core.terms import Attribution, Contributions, Term
from gapkernel.engines.substring.attribution import Shared, contributions, shared_substrings, spread
from gapkernel.numerics.wide import Wide


def attribution(term: Term) -> Attribution:
    left, right = np.zeros(term.row.total), np.zeros(term.columns.total)
    for shared, totals in _by_length(term):
        left += spread(totals, shared.left, shared.left_names, shared.length, len(left))
        if len(term.columns) == 1:
            right += spread(totals, shared.right, shared.right_names, shared.length, len(right))
    return left, right


def contributions_of(term: Term, top: int) -> Contributions:
    best: list[tuple[float, int, int]] = []  # among equals, the longest substring says the most
    for shared, totals in _by_length(term):
        starts = shared.left[np.unique(shared.left_names, return_index=True)[1]]
        best += [(-totals[name], -shared.length, starts[name]) for name in np.argsort(-totals, kind="stable")[:top]]
        best = sorted(best)[:top]
    tokens = [term.row.tokens[code] for code in term.row[0].tolist()]
    return [(tuple(tokens[start : start - length]), float(-total)) for total, length, start in best]


def _by_length(term: Term) -> Iterator[tuple[Shared, np.ndarray]]:
    """The shared substrings of each length that counts, and what each contributes."""
    kernel, others = term.kernel, term.columns.translated(term.row)
    weights = kernel._spectrum.lengths.weights(kernel._spectrum.top(min(term.row.longest, others.longest)))
    coefficients = Wide.of(weights) * Wide.of(kernel.decay) ** (2 * np.arange(1, len(weights) + 1))
    for shared in shared_substrings(term.row[0], others, len(weights)):
        if weights[shared.length - 1]:
            yield shared, contributions(shared, others, term.scales * coefficients[shared.length - 1], kernel.binary)
