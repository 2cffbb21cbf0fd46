"""The suffix automaton of one item, built in time linear in its length over any alphabet.

A state stands for the substrings that end at the same positions. They are the suffixes of its longest one, down to just
above the length of the state that it links to, and they all have the same count.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.jit import jit

# The fields of a state. END is where one occurrence ends, and EDGES is its first edge. The column ORDER is a list of
# all the states but the root, with each before its link. MARK starts at 0; it and SEEN are free for a reader's use.
LENGTH, LINK, COUNT, END, EDGES, ORDER, MARK, SEEN = range(8)
# The fields of an edge, in a hash table with linear probing. NEXT chains the edges of one state.
SOURCE, SYMBOL, TARGET, NEXT = range(4)
ROOT, NONE = 0, -1
AUTOMATON_BYTES = 128  # for each symbol
POLL = 4095  # a mask: long loops look at the control once in this many steps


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
    edges[slot, NEXT], states[source, EDGES] = states[source, EDGES], slot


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
            edge = edges[edge, NEXT]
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
    """Add each state's count to its link's, once its own is complete. MARK is how many counts a state awaits."""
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
def tabulate(states: np.ndarray, edges: np.ndarray, size: int, moves: np.ndarray) -> None:
    """moves[state, symbol + 1] = (the next state, the longest that a match can then be), with the links followed."""
    for place in range(size - 1, -1, -1):
        state = states[place, ORDER] if place < size - 1 else ROOT
        own, inherited = moves[state], moves[max(states[state, LINK], ROOT)]
        for symbol in range(len(own)):
            own[symbol, 0], own[symbol, 1] = (inherited[symbol, 0], inherited[symbol, 1]) if state else (ROOT, 0)
        edge = states[state, EDGES]
        while edge != NONE:
            move = own[edges[edge, SYMBOL] + 1]
            move[0], move[1] = edges[edge, TARGET], states[state, LENGTH] + 1
            edge = edges[edge, NEXT]
