"""Sums over the substrings of an automaton's item: all of them, or those that another item has too.

`sums` holds the running sums of the lengths' weights, as `Term.cumulative` gives them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.core.tile import DONE
from gapkernel.engines.substring.automaton import (
    COUNT,
    LENGTH,
    LINK,
    MARK,
    NONE,
    ORDER,
    POLL,
    ROOT,
    SEEN,
    SOURCE,
    TARGET,
    build,
    find,
    tabulate,
)
from gapkernel.jit import jit


@jit(_nrt=False, forceinline=True)
def _between(sums: np.ndarray, shorter: int, longer: int) -> float:
    """The total weight of the lengths above `shorter` and up to `longer`."""
    low, high = np.uint64(min(shorter, len(sums) - 1)), np.uint64(min(longer, len(sums) - 1))
    return (sums[high, 0] - sums[low, 0]) + (sums[high, 1] - sums[low, 1])


@jit(_nrt=False)
def sum_with_self(codes, offsets, indices, sums, binary, states, edges, control, out):  # type: ignore[no-untyped-def]
    for i in range(len(indices)):
        size, _ = build(codes[offsets[indices[i]] : offsets[indices[i] + 1]], states, edges, control)
        part = 0.0  # summed apart, so that rounding does not grow with the length
        for state in range(1, size):
            count = 1.0 if binary else float(states[state, COUNT])
            part += count * count * _between(sums, states[states[state, LINK], LENGTH], states[state, LENGTH])
            if state & POLL == 0:
                out[i], part = out[i] + part, 0.0
        out[i] += part
        control[DONE] = (i + 1) / len(indices)


@jit(_nrt=False)
def sum_matches(  # type: ignore[no-untyped-def]
    codes, offsets, queries, target_codes, target_offsets, targets, sums, binary, triangle,
    states, edges, moves, suffixes, control, out,
):  # fmt: skip
    for i in range(len(queries)):
        size, slots = build(codes[offsets[queries[i]] : offsets[queries[i] + 1]], states, edges, control)
        # suffixes[state] is the weighted count, in the query, of all the suffixes of the state's longest substring.
        suffixes[ROOT] = 0.0
        for place in range(size - 2, -1, -1):
            state = states[place, ORDER]
            link = states[state, LINK]
            own = states[state, COUNT] * _between(sums, states[link, LENGTH], states[state, LENGTH])
            suffixes[state] = suffixes[link] + own
        tabled = 0 < size <= len(moves)
        if tabled:
            tabulate(states, edges, size, moves)
        for j in range(i + 1 if triangle else len(targets)):
            start = target_offsets[targets[j]]
            state, length, part = np.int64(ROOT), 0, 0.0
            for at in range(target_offsets[targets[j] + 1] - start):
                if at & POLL == 0:
                    if stopped(control):
                        return
                    out[i, j], part = out[i, j] + part, 0.0
                # Move to the longest substring of the query that ends here in the target.
                symbol = np.int64(target_codes[np.uint64(start + at)])
                if tabled:
                    move = moves[np.uint64(state), np.uint64(symbol + 1)]
                    state, length = np.int64(move[0]), min(length + 1, move[1])
                else:
                    slot = find(edges, slots, state, symbol)
                    while edges[slot, SOURCE] == NONE and state != ROOT:
                        state = np.int64(states[state, LINK])
                        length, slot = states[state, LENGTH], find(edges, slots, state, symbol)
                    if edges[slot, SOURCE] != NONE:
                        state, length = np.int64(edges[slot, TARGET]), length + 1
                if state == ROOT:
                    continue
                if binary:
                    part += _unseen(states, sums, state, length, j + 1)
                else:
                    link, count = np.uint64(states[np.uint64(state), LINK]), states[np.uint64(state), COUNT]
                    part += suffixes[link] + count * _between(sums, states[link, LENGTH], length)
            out[i, j] += part
            control[DONE] = (i + (j + 1) / len(targets)) / len(queries)


@jit(_nrt=False, forceinline=True)
def _unseen(states: np.ndarray, sums: np.ndarray, state: Any, length: Any, mark: int) -> float:
    """The weight of a match's suffixes that are new to the target with this mark. SEEN is the longest that is not."""
    total = 0.0
    while state != ROOT and states[state, MARK] != mark:
        link = np.int64(states[state, LINK])
        total += _between(sums, states[link, LENGTH], length)
        states[state, MARK], states[state, SEEN] = mark, length
        state, length = link, np.int64(states[link, LENGTH])
    if state != ROOT and length > states[state, SEEN]:
        total += _between(sums, states[state, SEEN], length)
        states[state, SEEN] = length
    return total
