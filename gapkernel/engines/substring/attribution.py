"""What each shared substring adds to a substring kernel. They are found by growing them a symbol at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gapkernel.backends.repeats import ONCE, SUMMED
from gapkernel.encoding.sequences import Sequences
from gapkernel.numerics.wide import Wide


class Shared(NamedTuple):
    """The substrings of one length that occur on both sides, numbered from 0."""

    length: int
    left: np.ndarray  # where they start in s
    left_names: np.ndarray  # which one starts there
    right: np.ndarray  # the same for the codes of all the other items
    right_names: np.ndarray


def shared_substrings(s: np.ndarray, others: Sequences, longest: int) -> Iterator[Shared]:
    """Lengths 1 to `longest`, while any are shared. `others` has the codes of s, and negative ones for the rest."""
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


def contributions(shared: Shared, others: Sequences, scales: Wide, repeats: int) -> np.ndarray:
    """For each substring, the sum over j of scales[j] times what it adds to the value of s with others[j]."""
    items, names = np.searchsorted(others.offsets, shared.right, "right") - 1, shared.right_names
    own = np.bincount(shared.left_names)
    if repeats == SUMMED:
        return np.bincount(names, scales.floats()[items]) * own
    pairs, counts = np.unique(names * len(others) + items, return_counts=True)
    names, items = np.divmod(pairs, len(others))
    return np.bincount(names, scales.floats()[items] * np.minimum(counts, 1 if repeats == ONCE else own[names]))


def spread(totals: np.ndarray, starts: np.ndarray, names: np.ndarray, length: int, size: int) -> np.ndarray:
    """Each substring's total, divided equally among the positions of all its occurrences."""
    begun = np.zeros(size + length)
    begun[starts + length] = (totals / (np.bincount(names) * length))[names]
    np.cumsum(begun, out=begun)
    return begun[length:] - begun[:size]


def _where(keep: np.ndarray, starts: np.ndarray, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return starts[keep], names[keep]
