"""Explaining `Substring`. The substrings that items share are found by growing them a symbol at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gapkernel.backends.growth import ONCE, SUMMED
from gapkernel.core.kernel import Attribution, Contributions, Term
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.substring.engines import strands
from gapkernel.numerics.wide import Wide


class Shared(NamedTuple):
    """The substrings of one length that occur on both sides, numbered from 0."""

    length: int
    left: np.ndarray  # where they start in s
    left_names: np.ndarray  # which one starts there
    right: np.ndarray  # the same for the codes of all the other items
    right_names: np.ndarray


def attribution(term: Term) -> Attribution:
    alphabet, size = term.kernel._alphabet, term.columns.total
    left, right = np.zeros(term.row.total), np.zeros(2 * size if alphabet and alphabet.stranded else size)
    for shared, totals in _by_length(term):
        left += _spread(totals, shared.left, shared.left_names, shared.length, len(left))
        if len(term.columns) == 1:
            right += _spread(totals, shared.right, shared.right_names, shared.length, len(right))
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
    row, columns = term.row, term.columns
    row, others = strands(row, columns, alphabet) if alphabet else (row, columns.translated(row))
    if alphabet and alphabet.stranded:
        scales = Wide.concatenate([scales, scales[::-1]])
    weights = spectrum.lengths.weights(spectrum.top(min(row.longest, others.longest)))
    coefficients = Wide.of(weights) * Wide.of(spectrum.decay) ** (2 * np.arange(1, len(weights) + 1))
    for shared in _shared_substrings(row[0], others, len(weights)):
        if weights[shared.length - 1]:
            yield shared, _totals(shared, others, scales * coefficients[shared.length - 1], spectrum.repeats)


def _shared_substrings(s: np.ndarray, others: Sequences, longest: int) -> Iterator[Shared]:
    """Lengths 1 to `longest`, while any are shared. `others` has the codes of s, and another one for the rest."""
    base, ends = len(others.tokens) + 1, np.repeat(others.offsets[1:], others.sizes)
    left, right = np.arange(len(s)), np.arange(len(others.codes))
    left_names, right_names = np.zeros_like(left), np.zeros_like(right)
    for step in range(longest):
        left, left_names = _where(left + step < len(s), left, left_names)
        right, right_names = _where(right + step < ends[right], right, right_names)
        if not len(left):
            return
        keys, left_names = np.unique(left_names * base + s[left + step] + 1, return_inverse=True)
        right_keys = right_names * base + others.codes[right + step] + 1
        right_names = np.searchsorted(keys, right_keys).clip(max=len(keys) - 1)
        right, right_names = _where(keys[right_names] == right_keys, right, right_names)
        if not len(right):
            return
        both = np.bincount(right_names, minlength=len(keys)) > 0
        left, left_names = _where(both[left_names], left, left_names)
        renumbered = np.cumsum(both) - 1
        left_names, right_names = renumbered[left_names], renumbered[right_names]
        yield Shared(step + 1, left, left_names, right, right_names)


def _totals(shared: Shared, others: Sequences, scales: Wide, repeats: int) -> np.ndarray:
    """For each substring, the sum over j of scales[j] times what it adds to the value of s with others[j]."""
    items, names = np.searchsorted(others.offsets, shared.right, "right") - 1, shared.right_names
    own = np.bincount(shared.left_names)
    if repeats == SUMMED:
        return np.bincount(names, scales.floats()[items]) * own
    pairs, counts = np.unique(names * len(others) + items, return_counts=True)
    names, items = np.divmod(pairs, len(others))
    return np.bincount(names, scales.floats()[items] * np.minimum(counts, 1 if repeats == ONCE else own[names]))


def _spread(totals: np.ndarray, starts: np.ndarray, names: np.ndarray, length: int, size: int) -> np.ndarray:
    """Each substring's total, divided equally among the positions of all its occurrences."""
    begun = np.zeros(size + length)
    begun[starts + length] = (totals / (np.bincount(names) * length))[names]
    np.cumsum(begun, out=begun)
    return begun[length:] - begun[:size]


def _where(keep: np.ndarray, starts: np.ndarray, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return starts[keep], names[keep]
