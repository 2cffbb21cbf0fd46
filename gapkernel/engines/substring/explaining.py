"""Explaining `Substring`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gapkernel.core.terms import Attribution, Contributions, Term
from gapkernel.encoding.sequences import ABSENT
from gapkernel.engines.substring.attribution import Shared, contributions, shared_substrings, spread
from gapkernel.engines.substring.strands import all_strands, given_strands
from gapkernel.numerics.wide import Wide


def attribution(term: Term) -> Attribution:
    alphabet, size = term.kernel._alphabet, term.columns.total
    left, right = np.zeros(term.row.total), np.zeros(2 * size if alphabet and alphabet.stranded else size)
    for shared, totals in _by_length(term):
        left += spread(totals, shared.left, shared.left_names, shared.length, len(left))
        if len(term.columns) == 1:
            right += spread(totals, shared.right, shared.right_names, shared.length, len(right))
    return left, right if len(right) == size else right[:size] + right[size:][::-1]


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
    spectrum, alphabet, scales = term.kernel._spectrum, term.kernel._alphabet, term.scales
    if alphabet is None:
        row, others = term.row, term.columns.translated(term.row)
    else:
        row, others = (
            given_strands(term.row, alphabet, len(alphabet.symbols)),
            all_strands(term.columns, alphabet, ABSENT),
        )
        scales = Wide.concatenate([scales, scales[::-1]]) if alphabet.stranded else scales
    weights = spectrum.lengths.weights(spectrum.top(min(row.longest, others.longest)))
    coefficients = Wide.of(weights) * Wide.of(spectrum.decay) ** (2 * np.arange(1, len(weights) + 1))
    for shared in shared_substrings(row[0], others, len(weights)):
        if weights[shared.length - 1]:
            yield shared, contributions(shared, others, scales * coefficients[shared.length - 1], spectrum.repeats)
