"""Patterns as a list of steps, which is followed from each position of an item.

A pattern picks the symbols at some offsets from the position. Patterns that begin alike share their first steps, so the
steps form a tree, which is listed in preorder. These are the patterns of three symbols with at most one gap:

    depth 0    depth 1    depth 2
    offset 0 ─ offset 1 ─ offset 2     abc
             │          └ offset 3     ab_d
             └ offset 2 ─ offset 3     a_cd
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from math import comb
from typing import NamedTuple

import numpy as np

from gapkernel.backends.listing.lister import root_weights
from gapkernel.core.lengths import Lengths
from gapkernel.numerics.wide import Wide

# The columns of a step. DEPTH counts the steps above it, and SYMBOLS those above or at it that read a symbol. SPAN is
# the number of symbols that its shortest pattern covers. An OPEN step reads none. AFTER is the step after its subtree.
DEPTH, OFFSET, SPAN, SYMBOLS, OPEN, AFTER = range(6)
MOST_STEPS = 2**19  # they are laid out in Python, in under a second


class Steps(NamedTuple):
    table: np.ndarray  # int32, a row for each step
    factors: Wide  # the value of one occurrence of the pattern that ends at each step, or 0 if none does


def count_gapped_steps(lengths: Lengths, max_gaps: int, longest: int) -> int:
    """The number of `gapped_steps`, or any number past MOST_STEPS."""
    total = 0
    for depth, gaps in enumerate(_most_gaps(lengths, max_gaps, longest)):
        total += comb(depth + gaps, depth)
        if total > MOST_STEPS:
            break
    return total


@lru_cache(maxsize=4)
def gapped_steps(lengths: Lengths, max_gaps: int, decay: float, match_decay: float, longest: int) -> Steps:
    """The subsequences that skip at most `max_gaps` symbols, in items no longer than `longest`."""
    most, rows = list(_most_gaps(lengths, max_gaps, longest)), []
    waiting = [(0, 0)] if most else []
    while waiting:
        depth, gaps = waiting.pop()
        rows.append((depth, depth + gaps, max(depth + 1, lengths.low) + gaps, depth + 1, 0, 0))
        if depth + 1 < len(most):
            waiting += [(depth + 1, more) for more in range(most[depth + 1], gaps - 1, -1)]
    table = _linked(rows)
    depths, gaps = table[:, DEPTH], table[:, OFFSET] - table[:, DEPTH]
    roots = root_weights(lengths, match_decay, longest)
    return Steps(table, roots[depths] * (Wide.of(decay) ** np.arange(gaps.max(initial=0) + 1))[gaps])


def window_steps(length: int, weights: Mapping[tuple[int, ...], float]) -> Steps:
    """Whole windows of `length` symbols. A pattern keeps the positions in its key, and leaves the others open."""
    masks = {tuple(offset not in kept for offset in range(length)): weight for kept, weight in weights.items()}
    rows, ends, previous = [], {}, tuple[bool, ...]()
    for mask in sorted(masks):
        shared = next((depth for depth, is_open in enumerate(previous) if is_open != mask[depth]), 0)
        rows += [(d, d, length, mask[: d + 1].count(False), mask[d], 0) for d in range(shared, length)]
        ends[len(rows) - 1], previous = masks[mask], mask
    signed = np.zeros(len(rows))
    signed[list(ends)] = list(ends.values())
    return Steps(_linked(rows), Wide.of(np.sign(signed) * np.sqrt(np.abs(signed))))


def _most_gaps(lengths: Lengths, max_gaps: int, longest: int) -> Iterator[int]:
    """For each depth, the most gaps that leave room for a whole pattern."""
    for depth in range(len(lengths.weights(longest))):
        yield min(max_gaps, longest - max(depth + 1, lengths.low))


def _linked(rows: list) -> np.ndarray:
    """The table of these steps, with AFTER filled in."""
    after, above = [len(rows)] * len(rows), list[int]()
    for step, row in enumerate(rows):
        while len(above) > row[DEPTH]:
            after[above.pop()] = step
        above.append(step)
    table = np.array(rows, np.int32).reshape(-1, AFTER + 1)
    table[:, AFTER] = after
    return table
