"""Sums over the substrings of an automaton's item: all of them, or those that another item has too.

`sums` holds the running sums of the lengths' weights, as `LengthWeights.cumulative` gives them. The query is the item
whose automaton is built, and a target is an item that is read through it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.repeats import ONCE, SMALLER, SUMMED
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
    advance,
    build,
    tabulate,
)
from gapkernel.jit import jit

# Which targets each query meets. A positive number n gives each query its own n targets, which follow one another.
ALL_TARGETS, LOWER_TRIANGLE = 0, -1
WHERE, NEXT = range(2)  # the fields of a match in the lists that `_smaller_counts` reads


@jit(_nrt=False, forceinline=True)
def between(sums: np.ndarray, shorter: int, longer: int) -> float:
    """The total weight of the lengths above `shorter` and up to `longer`."""
    low, high = np.uint64(min(shorter, len(sums) - 1)), np.uint64(min(longer, len(sums) - 1))
    return (sums[high, 0] - sums[low, 0]) + (sums[high, 1] - sums[low, 1])


@jit(_nrt=False)
def sum_with_self(codes, offsets, indices, sums, repeats, states, edges, control, out):  # type: ignore[no-untyped-def]
    for i in range(len(indices)):
        size, _ = build(codes[offsets[indices[i]] : offsets[indices[i] + 1]], states, edges, control)
        part = 0.0  # summed apart, so that rounding does not grow with the length
        for state in range(1, size):
            count = float(states[state, COUNT])
            times = count * count if repeats == SUMMED else 1.0 if repeats == ONCE else count
            part += times * between(sums, states[states[state, LINK], LENGTH], states[state, LENGTH])
            if state & POLL == 0:
                out[i], part = out[i] + part, 0.0
                if stopped(control):
                    return
        out[i] += part
        control[DONE] = (i + 1) / len(indices)


@jit(_nrt=False)
def sum_matches(  # type: ignore[no-untyped-def]
    codes, offsets, queries, target_codes, target_offsets, targets, sums, shortest, repeats, meeting,
    states, edges, moves, suffixes, heads, matches, control, out,
):  # fmt: skip
    """out[i] gets the values of query i with the targets that `meeting` gives it. No length below `shortest` counts."""
    for i in range(len(queries)):
        size, slots = build(codes[offsets[queries[i]] : offsets[queries[i] + 1]], states, edges, control)
        # suffixes[state] is the weighted count, in the query, of all the suffixes of the state's longest substring.
        suffixes[ROOT] = 0.0
        for place in range(size - 2 if repeats == SUMMED else -1, -1, -1):
            if place & POLL == 0 and stopped(control):
                return
            state = states[place, ORDER]
            link = states[state, LINK]
            own = states[state, COUNT] * between(sums, states[link, LENGTH], states[state, LENGTH])
            suffixes[state] = suffixes[link] + own
        tabled = 0 < size <= len(moves)
        if tabled:
            tabulate(states, edges, size, moves)
        for j in range(i + 1 if meeting == LOWER_TRIANGLE else out.shape[1]):
            target = targets[i * max(meeting, 0) + j]
            start, state, length, part, listed, longest = target_offsets[target], np.int64(ROOT), 0, 0.0, 0, 0
            for at in range(target_offsets[target + 1] - start):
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
                    state, length = advance(states, edges, slots, state, length, symbol)
                if length < shortest:
                    continue
                if repeats == SUMMED:
                    link, count = np.uint64(states[np.uint64(state), LINK]), states[np.uint64(state), COUNT]
                    part += suffixes[link] + count * between(sums, states[link, LENGTH], length)
                elif repeats == ONCE:
                    part += _unseen(states, sums, state, length, j + 1)
                else:
                    listed, longest = _push(heads, matches, listed, state, length), max(longest, length)
            if repeats == SMALLER:
                part = _smaller_counts(states, sums, heads, matches, listed, longest, shortest, j + 1, control)
            out[i, j] += part
            control[DONE] = (i + (j + 1) / out.shape[1]) / len(queries)


@jit(_nrt=False, forceinline=True)
def _unseen(states: np.ndarray, sums: np.ndarray, state: Any, length: Any, mark: int) -> float:
    """The weight of those suffixes of a match that the target has not had before.

    A state that has this target's `mark` holds in SEEN the longest of its substrings that the target has had.
    """
    total = 0.0
    while state != ROOT and states[state, MARK] != mark:
        link = np.int64(states[state, LINK])
        total += between(sums, states[link, LENGTH], length)
        states[state, MARK], states[state, SEEN] = mark, length
        state, length = link, np.int64(states[link, LENGTH])
    if state != ROOT and length > states[state, SEEN]:
        total += between(sums, states[state, SEEN], length)
        states[state, SEEN] = length
    return total


@jit(_nrt=False, forceinline=True)
def _push(heads: np.ndarray, matches: np.ndarray, listed: int, where: int, length: int) -> int:
    """Put a match at the head of the list for its length, and return the number of matches."""
    match, head = matches[np.uint64(listed)], np.uint64(length)
    match[WHERE], match[NEXT], heads[head] = where, heads[head], listed
    return listed + 1


@jit(_nrt=False, forceinline=True)
def _smaller_counts(states, sums, heads, matches, listed, longest, shortest, mark, control):  # type: ignore[no-untyped-def]
    """Σ weight · min(count in the query, count in the target), from the target's matches in lists by length.

    The first COUNT occurrences that reach a state are those that count, so the longest matches go first. SEEN is how
    many have reached a state with this target's `mark`. They all go on to its link as one match, whose WHERE is ~state.
    The lists are left empty.
    """
    total, part, visits = 0.0, 0.0, 0
    for length in range(longest, shortest - 1, -1):
        match, heads[length] = heads[length], NONE
        while match != NONE:
            visits += 1
            if visits & POLL == 0:
                total, part = total + part, 0.0
                if stopped(control):
                    return total
            where, match = matches[np.uint32(match), WHERE], matches[np.uint32(match), NEXT]
            child = states[np.uint32(max(~where, 0))]
            state, times = (child[LINK], child[SEEN]) if where < 0 else (where, np.int32(1))
            own = states[np.uint32(state)]
            before, below = own[SEEN] * (own[MARK] == mark), states[np.uint32(own[LINK]), LENGTH]
            part += max(min(times, own[COUNT] - before), 0) * between(sums, below, length)
            own[MARK], own[SEEN] = mark, before + times
            if before == 0 and below >= shortest:
                listed = _push(heads, matches, listed, ~state, below)
    return total + part
