"""Explaining the weighted degree kernel. Each shared substring is attributed evenly to its positions."""

from __future__ import annotations

import numpy as np

from gapkernel.core.kernel import Attribution, Contributions, Term
from gapkernel.engines.weighted_degree.engine import shift_weight
from gapkernel.jit import jit

CELLS_PER_CALL = 2**24  # compiled code does not hear Ctrl-C, so it returns after about this many


def length_weights(length: int) -> np.ndarray:
    """β_k, for k from 1."""
    return np.arange(length, 0, -1) / (length * (length + 1) / 2)


def attribution(term: Term) -> Attribution:
    s, columns, length = term.row.translated(term.columns).codes, term.columns, term.kernel.length
    parts = np.concatenate([[0], (length_weights(length) / np.arange(1, length + 1)).cumsum()])
    left, right, scales = np.zeros(len(s)), np.zeros(columns.total), term.scales.floats()
    step = max(CELLS_PER_CALL // (len(s) * length + 1), 1)
    for shift in _shifts(term):
        for first in range(0, len(columns), step):
            ends = columns.offsets[first : first + step + 1]
            _add_runs(s, columns.codes, ends, scales[first:] * shift_weight(shift), shift, parts, left, right)
    return left, right


def contributions_of(term: Term, top: int) -> Contributions:
    """A feature is (its position in s, its tokens)."""
    s, t, weights = term.row.translated(term.columns).codes, term.columns.codes, length_weights(term.kernel.length)
    added = np.zeros((len(s), min(len(weights), len(s))))  # by [start, length − 1]
    for shift in _shifts(term):
        starts = np.arange(max(-shift, 0), min(len(s), len(t) - shift))
        for k in range(added.shape[1]):
            starts = starts[starts + k < min(len(s), len(t) - shift)]
            if not len(starts := starts[s[starts + k] == t[starts + k + shift]]):
                break
            added[starts, k] += weights[k] * shift_weight(shift)
    tokens, scale = [term.row.tokens[code] for code in term.row.codes], float(term.scales.floats()[0])
    best = (divmod(int(place), added.shape[1]) for place in np.argsort(-added, None, kind="stable")[:top])
    return [((start, tuple(tokens[start : start + k + 1])), float(added[start, k] * scale)) for start, k in best]


def _shifts(term: Term) -> range:
    return range(-min(term.kernel.shift, term.row.total), min(term.kernel.shift, term.columns.longest) + 1)


@jit
def _add_runs(s, codes, ends, scales, shift, parts, left, right):  # type: ignore[no-untyped-def]
    """A run of r gives the position `back` before its end a part of each length from back + 1 to r."""
    for item in range(len(ends) - 1):
        origin, run = ends[item] + shift, 0
        for at in range(max(-shift, 0), min(len(s), ends[item + 1] - origin)):
            run = min(run + 1, len(parts) - 1) if s[at] == codes[origin + at] else 0
            for back in range(run):
                part = scales[item] * (parts[run] - parts[back])
                left[at - back] += part
                right[origin + at - back] += part
