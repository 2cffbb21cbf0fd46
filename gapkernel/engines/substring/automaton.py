"""The suffix automaton of one item, and sums over its substrings: all of them, or those that another item has too.

It is built in time linear in the item's length, over any alphabet. A state stands for the substrings that end at the
same positions. They are the suffixes of its longest one, down to just above the length of the state that it links to,
and they all have the same count.

The query is the item whose automaton is built, and a target is an item that is read through it. `sums` holds the
running sums of the lengths' weights, as `LengthWeights.cumulative` gives them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.growth import ONCE, SMALLER, SUMMED, between, with_itself
from gapkernel.core.tile import DONE
from gapkernel.jit import jit

# The columns of `states`, which has a row for each state.
LENGTH = 0  # of its longest substring
LINK = 1  # the state of the longest suffix that is not its own
COUNT = 2  # how often each of its substrings occurs
END = 3  # where one occurrence ends
EDGES = 4  # the slot of its first edge
ORDER = 5  # not about this row's state: the column lists all the states but the root, with each before its link
MARK = 6  # the number, from 1, of the last target that reached it
SEEN = 7  # what that target has used up of it, as `_unseen` and `_smaller_counts` say
# The columns of `edges`, a hash table with linear probing. SIBLING is the slot of the next edge from the same state.
SOURCE, SYMBOL, TARGET, SIBLING = range(4)
# The two numbers of a cell in `moves`: the next state, and the greatest length that a match can have there.
NEXT_STATE, LONGEST = range(2)
# The columns of `matches`. They form one linked list for each length, in which FOLLOWER is the next match.
STATE, FOLLOWER = range(2)
# Which targets each query meets. A positive number n gives each query its own n targets, which follow one another.
ALL_TARGETS, LOWER_TRIANGLE = 0, -1
ROOT, NONE = 0, -1
AUTOMATON_BYTES = 128  # for each symbol
POLL = 4095  # a mask: long loops look at the control once in this many steps


class Selection(NamedTuple):
    """Some items of a collection."""

    codes: np.ndarray
    offsets: np.ndarray
    indices: np.ndarray


class Reader(NamedTuple):
    """The working memory of `sum_matches`."""

    states: np.ndarray
    edges: np.ndarray
    moves: np.ndarray  # see `_tabulate`. It is used for the automata that fit in it
    suffixes: np.ndarray  # SUMMED: by state, the weighted count in the query of all suffixes of its longest substring
    heads: np.ndarray  # SMALLER: by length, the first of the current target's matches, or NONE
    matches: np.ndarray


def automaton_memory(longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for (states, edges): n symbols make at most 2n states and 3n edges."""
    return np.empty((2 * longest + 1, 8), np.int32), np.empty((4 * longest + 1, 4), np.int32)


@jit(_nrt=False, forceinline=True)
def find(edges: np.ndarray, slots: int, state: int, symbol: int) -> np.uint64:
    """The slot of this edge, or the free slot where it would go."""
    mixed = (np.uint64(state << 32) + np.uint64(symbol)) * np.uint64(0x9E3779B97F4A7C15)
    slot = (mixed >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32)
    while edges[slot, SOURCE] != NONE and (edges[slot, SOURCE] != state or edges[slot, SYMBOL] != symbol):
        slot = slot + np.uint64(1) if np.int64(slot) + 1 < slots else np.uint64(0)
    return slot


@jit(_nrt=False, forceinline=True)
def advance(states: np.ndarray, edges: np.ndarray, slots: int, state: Any, length: Any, symbol: int) -> tuple[Any, Any]:
    """The state and length of the longest suffix that the automaton has, of a match followed by `symbol`."""
    slot = find(edges, slots, state, symbol)
    while edges[slot, SOURCE] == NONE and state != ROOT:
        state = np.int64(states[state, LINK])
        length, slot = np.int64(states[state, LENGTH]), find(edges, slots, state, symbol)
    return (state, length) if edges[slot, SOURCE] == NONE else (np.int64(edges[slot, TARGET]), length + 1)


@jit(_nrt=False, forceinline=True)
def _connect(states: np.ndarray, edges: np.ndarray, slot: np.uint64, source: int, symbol: int, target: int) -> None:
    edges[slot, SOURCE], edges[slot, SYMBOL], edges[slot, TARGET] = source, symbol, target
    edges[slot, SIBLING], states[source, EDGES] = states[source, EDGES], slot


@jit(_nrt=False, forceinline=True)
def _start(states: np.ndarray, state: int, length: int, link: int, count: int, end: int) -> None:
    states[state, LENGTH], states[state, LINK], states[state, COUNT], states[state, END] = length, link, count, end
    states[state, EDGES], states[state, MARK] = NONE, 0


@jit(_nrt=False)
def build(item: np.ndarray, states: np.ndarray, edges: np.ndarray, control: np.ndarray) -> tuple[int, int]:
    """Fill in the automaton, and return its numbers of states and of slots. It has no state if it was stopped."""
    root, slots, size, last = np.int64(ROOT), 4 * len(item) + 1, np.int64(1), np.int64(ROOT)
    for k in range(slots):
        if k & POLL == 0 and stopped(control):
            return 0, slots
        edges[k, SOURCE] = NONE
    _start(states, root, root, root - 1, root, root)
    for at in range(len(item)):
        if at & POLL == 0 and stopped(control):
            return 0, slots
        symbol, state, last = np.int64(item[at]), last, size
        _start(states, last, at + 1, root, root + 1, at + 1)
        size += 1
        slot = find(edges, slots, state, symbol)
        while edges[slot, SOURCE] == NONE:
            _connect(states, edges, slot, state, symbol, last)
            state = np.int64(states[state, LINK])
            if state == NONE:
                break
            slot = find(edges, slots, state, symbol)
        if state == NONE:
            continue
        old, length = np.int64(edges[slot, TARGET]), states[state, LENGTH] + 1
        if states[old, LENGTH] == length:
            states[last, LINK] = old
            continue
        # The shorter substrings of `old` now end here too, so they move to a state of their own.
        split = size
        _start(states, split, length, np.int64(states[old, LINK]), root, at + 1)
        size += 1
        states[old, LINK] = states[last, LINK] = split
        edge = states[old, EDGES]
        while edge != NONE:
            copied = np.int64(edges[edge, SYMBOL])
            _connect(states, edges, find(edges, slots, split, copied), split, copied, np.int64(edges[edge, TARGET]))
            edge = edges[edge, SIBLING]
        while edges[slot, TARGET] == old:
            edges[slot, TARGET] = split
            state = np.int64(states[state, LINK])
            if state == NONE:
                break
            slot = find(edges, slots, state, symbol)
    _count(states, size, control)
    return 0 if stopped(control) else int(size), slots


@jit(_nrt=False)
def _count(states: np.ndarray, size: int, control: np.ndarray) -> None:
    """Add each state's count to its link's, once its own is complete, and fill in ORDER.

    MARK is borrowed for the number of counts that a state still awaits, and ends at 0.
    """
    for state in range(1, size):
        if state & POLL == 0 and stopped(control):
            return
        states[states[state, LINK], MARK] += 1
    done = 0
    for state in range(1, size):
        if states[state, MARK] == 0:
            states[done, ORDER] = state
            done += 1
    for place in range(size - 1):
        if place & POLL == 0 and stopped(control):
            return
        state = states[place, ORDER]
        link = states[state, LINK]
        states[link, COUNT] += states[state, COUNT]
        states[link, MARK] -= 1
        if states[link, MARK] == 0:
            states[done, ORDER] = link
            done += 1


@jit(_nrt=False)
def _tabulate(states: np.ndarray, edges: np.ndarray, size: int, moves: np.ndarray) -> None:
    """Store the result of `advance` in moves[state, symbol + 1], so that reading a symbol follows no links."""
    for place in range(size - 1, -1, -1):
        state = states[place, ORDER] if place < size - 1 else ROOT
        own, inherited = moves[state], moves[max(states[state, LINK], ROOT)]
        for symbol in range(len(own)):
            own[symbol, NEXT_STATE] = inherited[symbol, NEXT_STATE] if state else ROOT
            own[symbol, LONGEST] = inherited[symbol, LONGEST] if state else 0
        edge = states[state, EDGES]
        while edge != NONE:
            move = own[edges[edge, SYMBOL] + 1]
            move[NEXT_STATE], move[LONGEST] = edges[edge, TARGET], states[state, LENGTH] + 1
            edge = edges[edge, SIBLING]


@jit(_nrt=False)
def sum_with_self(items, sums, repeats, states, edges, control, out):  # type: ignore[no-untyped-def]
    """out[i] gets the value of a selection's item i with itself."""
    codes, offsets, indices = items
    for i in range(len(indices)):
        size, _ = build(codes[offsets[indices[i]] : offsets[indices[i] + 1]], states, edges, control)
        part = 0.0  # summed apart, so that rounding does not grow with the length
        for state in range(1, size):
            times = with_itself(float(states[state, COUNT]), repeats)
            part += times * between(sums, states[states[state, LINK], LENGTH], states[state, LENGTH])
            if state & POLL == 0:
                out[i], part = out[i] + part, 0.0
                if stopped(control):
                    return
        out[i] += part
        control[DONE] = (i + 1) / len(indices)


@jit(_nrt=False)
def sum_matches(queries, targets, meeting, sums, shortest, repeats, reader, control, out):  # type: ignore[no-untyped-def]
    """out[i] gets the values of query i with the targets that `meeting` gives it. No length below `shortest` counts."""
    states, edges, moves, suffixes, heads, matches = reader
    for i, query in enumerate(queries.indices):
        size, slots = build(queries.codes[queries.offsets[query] : queries.offsets[query + 1]], states, edges, control)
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
            _tabulate(states, edges, size, moves)
        for j in range(i + 1 if meeting == LOWER_TRIANGLE else out.shape[1]):
            target = targets.indices[i * max(meeting, 0) + j]
            start, state, length, part, listed, longest = targets.offsets[target], np.int64(ROOT), 0, 0.0, 0, 0
            for at in range(targets.offsets[target + 1] - start):
                if at & POLL == 0:
                    if stopped(control):
                        return
                    out[i, j], part = out[i, j] + part, 0.0
                # Move to the longest substring of the query that ends here in the target.
                symbol = np.int64(targets.codes[np.uint64(start + at)])
                if tabled:
                    move = moves[np.uint64(state), np.uint64(symbol + 1)]
                    state, length = np.int64(move[NEXT_STATE]), min(length + 1, move[LONGEST])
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
            control[DONE] = (i + (j + 1) / out.shape[1]) / len(queries.indices)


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
def _push(heads: np.ndarray, matches: np.ndarray, listed: int, state: int, length: int) -> int:
    """Put a match at the head of the list for its length, and return the number of matches."""
    match, head = matches[np.uint64(listed)], np.uint64(length)
    match[STATE], match[FOLLOWER], heads[head] = state, heads[head], listed
    return listed + 1


@jit(_nrt=False, forceinline=True)
def _smaller_counts(states, sums, heads, matches, listed, longest, shortest, mark, control):  # type: ignore[no-untyped-def]
    """Σ weight · min(count in the query, count in the target), from the target's matches in lists by length.

    A match is an occurrence in the target of all its suffixes. Each state can pair off only COUNT occurrences, and a
    longer match covers more of a state's substrings, so the longest go first. SEEN counts those that have come so far.

    All the matches that reach a state also cover the whole of its link. So they move on to the link together, as one
    entry that stands for SEEN occurrences. That entry holds ~state, which is negative, to tell it from a single match.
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
            entry, match = matches[np.uint32(match), STATE], matches[np.uint32(match), FOLLOWER]
            child = states[np.uint32(max(~entry, 0))]
            state, times = (child[LINK], child[SEEN]) if entry < 0 else (entry, np.int32(1))
            own = states[np.uint32(state)]
            before, below = own[SEEN] * (own[MARK] == mark), states[np.uint32(own[LINK]), LENGTH]
            part += max(min(times, own[COUNT] - before), 0) * between(sums, below, length)
            own[MARK], own[SEEN] = mark, before + times
            if before == 0 and below >= shortest:
                listed = _push(heads, matches, listed, ~state, below)
    return total + part
