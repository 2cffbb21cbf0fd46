"""The suffix automaton of one item, and sums over its substrings: all of them, or those that another item has too.

It is built in time linear in the item's length, over any alphabet. A state stands for the substrings that end at the
same positions. They are the suffixes of its longest one, down to just above the length of the state that it links to,
and they all have the same count.

The query is the item whose automaton is built, and a target is an item that is read through it. `sums` holds the
running sums of the lengths' weights, as `LengthWeights.sums` gives them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.growth import ONCE, SMALLER, SUMMED, between, with_itself
from gapkernel.backends.simd.emitter import stopped
from gapkernel.core.tile import DONE
from gapkernel.jit import jit
from gapkernel.numerics.compiled import kahan

STATE = np.dtype(
    [
        ("length", np.int32),  # of its longest substring
        ("link", np.int32),  # the state of the longest suffix that is not its own
        ("count", np.int32),  # how often each of its substrings occurs
        ("end", np.int32),  # where one occurrence ends
        ("edge", np.int32),  # the slot of its first edge
        ("mark", np.int32),  # the number, from 1, of the last target that reached it
        ("seen", np.int32),  # what that target has had of it; see `_unseen` and `_smaller_counts`
    ]
)
# A slot of a hash table with linear probing. `sibling` is the slot of the next edge from the same state.
EDGE = np.dtype([(name, np.int32) for name in ("source", "symbol", "target", "sibling")])
MOVE = np.dtype([("state", np.int32), ("longest", np.int32)])  # the next state, and the longest that a match is there
MATCH = np.dtype([("state", np.int32), ("follower", np.int32)])  # an element of a linked list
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


class Automaton(NamedTuple):
    states: np.ndarray
    edges: np.ndarray
    order: np.ndarray  # all the states but the root, with each before its link

    @staticmethod
    def room(longest: int) -> Automaton:
        """n symbols make at most 2n states and 3n edges."""
        states = 2 * longest + 1
        return Automaton(np.empty(states, STATE), np.empty(4 * longest + 1, EDGE), np.empty(states, np.int32))


class Reader(NamedTuple):
    """The working memory of `sum_matches`."""

    moves: np.ndarray  # see `_tabulate`. It is used for the automata that fit in it
    suffixes: np.ndarray  # SUMMED: by state, the weighted count in the query of all suffixes of its longest substring
    heads: np.ndarray  # SMALLER: by length, the first of the current target's matches, or NONE
    matches: np.ndarray


@jit(_nrt=False, forceinline=True)
def _find(edges: np.ndarray, state: int, symbol: int) -> np.uint64:
    """The slot of this edge, or the free slot where it would go."""
    mixed = (np.uint64(state << 32) + np.uint64(symbol)) * np.uint64(0x9E3779B97F4A7C15)
    slot = (mixed >> np.uint64(32)) * np.uint64(len(edges)) >> np.uint64(32)
    while edges[slot].source != NONE and (edges[slot].source != state or edges[slot].symbol != symbol):
        slot = slot + np.uint64(1) if np.int64(slot) + 1 < len(edges) else np.uint64(0)
    return slot


@jit(_nrt=False, forceinline=True)
def advance(states: np.ndarray, edges: np.ndarray, state: Any, length: Any, symbol: int) -> tuple[Any, Any]:
    """The state and length of the longest suffix that the automaton has, of a match followed by `symbol`."""
    edge = edges[_find(edges, state, symbol)]
    while edge.source == NONE and state != ROOT:
        state = np.int64(states[state].link)
        length, edge = np.int64(states[state].length), edges[_find(edges, state, symbol)]
    return (state, length) if edge.source == NONE else (np.int64(edge.target), length + 1)


@jit(_nrt=False, forceinline=True)
def _connect(states: np.ndarray, edges: np.ndarray, source: int, symbol: int, target: int) -> None:
    slot = _find(edges, source, symbol)
    edge, state = edges[slot], states[source]
    edge.source, edge.symbol, edge.target, edge.sibling, state.edge = source, symbol, target, state.edge, slot


@jit(_nrt=False, forceinline=True)
def _start(state: Any, length: int, end: int) -> None:
    """A prefix of the item occurs once where it ends. Any other state gets all its count from those that link to it."""
    state.length, state.end, state.count, state.edge, state.mark = length, end, length == end, NONE, 0


@jit(_nrt=False)
def build(item: np.ndarray, room: Automaton, control: np.ndarray) -> tuple[int, int]:
    """Fill in the item's automaton, and return its numbers of states and of slots. It has no state if it is stopped."""
    states, edges, size, last = room.states, room.edges[: 4 * len(item) + 1], np.int64(1), np.int64(ROOT)
    for slot in range(len(edges)):
        if slot & POLL == 0 and stopped(control):
            break
        edges[slot].source = NONE
    _start(states[ROOT], last, last)
    states[ROOT].link = NONE
    for at in range(len(item)):
        if at & POLL == 0 and stopped(control):
            break
        symbol, state, last, size = np.int64(item[at]), last, size, size + 1
        _start(states[last], at + 1, at + 1)
        # Each suffix that has never been followed by this symbol gets an edge to the new state.
        while state != NONE and edges[_find(edges, state, symbol)].source == NONE:
            _connect(states, edges, state, symbol, last)
            state = np.int64(states[state].link)
        old = states[last].link = ROOT if state == NONE else np.int64(edges[_find(edges, state, symbol)].target)
        if state == NONE or states[old].length == states[state].length + 1:
            continue
        # The shorter substrings of `old` now end here too, so they move to a state of their own.
        split, size, copied = size, size + 1, np.int64(states[old].edge)
        _start(states[split], states[state].length + 1, at + 1)
        states[split].link, states[old].link, states[last].link = states[old].link, split, split
        while copied != NONE:
            _connect(states, edges, split, np.int64(edges[copied].symbol), np.int64(edges[copied].target))
            copied = np.int64(edges[copied].sibling)
        while state != NONE:
            edge = edges[_find(edges, state, symbol)]
            if edge.target != old:
                break
            edge.target, state = split, np.int64(states[state].link)
    _count(states[:size], room.order, control)
    return 0 if stopped(control) else int(size), len(edges)


@jit(_nrt=False)
def _count(states: np.ndarray, order: np.ndarray, control: np.ndarray) -> None:
    """Add each state's count to its link's, once its own is complete, and list the states in that `order`.

    `mark` is borrowed for the number of counts that a state still awaits, and ends at 0.
    """
    for state in range(1, len(states)):
        if state & POLL == 0 and stopped(control):
            return
        states[states[state].link].mark += 1
    done = 0
    for state in range(1, len(states)):
        order[done], done = state, done + (states[state].mark == 0)
    for place in range(len(states) - 1):
        if place & POLL == 0 and stopped(control):
            return
        own = states[order[place]]
        link = states[own.link]
        link.count, link.mark = link.count + own.count, link.mark - 1
        order[done], done = own.link, done + (link.mark == 0)


@jit(_nrt=False)
def _tabulate(states: np.ndarray, edges: np.ndarray, order: np.ndarray, moves: np.ndarray) -> None:
    """Store the result of `advance` in moves[state, symbol + 1], so that reading a symbol follows no links."""
    for place in range(len(order), -1, -1):
        state = order[place] if place < len(order) else ROOT
        own, inherited = moves[state], moves[max(states[state].link, ROOT)]
        for symbol in range(len(own)):
            own[symbol].state = inherited[symbol].state if state else ROOT
            own[symbol].longest = inherited[symbol].longest if state else 0
        slot = states[state].edge
        while slot != NONE:
            edge, move = edges[slot], own[edges[slot].symbol + 1]
            move.state, move.longest, slot = edge.target, states[state].length + 1, edge.sibling


@jit(_nrt=False)
def sum_with_self(items, sums, repeats, room, control, out):  # type: ignore[no-untyped-def]
    """out[i] gets the value of a selection's item i with itself."""
    for i, item in enumerate(items.indices):
        size, _ = build(items.codes[items.offsets[item] : items.offsets[item + 1]], room, control)
        total = error = 0.0
        for number in range(1, size):
            if number & POLL == 0 and stopped(control):
                return
            state, link = room.states[number], room.states[room.states[number].link]
            value = with_itself(float(state.count), repeats) * between(sums, link.length, state.length)
            total, error = kahan(total, error, value)
        out[i] = total
        control[DONE] = (i + 1) / len(out)


@jit(_nrt=False)
def sum_matches(queries, targets, meeting, sums, shortest, repeats, room, reader, control, out):  # type: ignore[no-untyped-def]
    """out[i] gets the values of query i with the targets that `meeting` gives it. No length below `shortest` counts."""
    moves, suffixes, heads, matches = reader
    for i, query in enumerate(queries.indices):
        size, slots = build(queries.codes[queries.offsets[query] : queries.offsets[query + 1]], room, control)
        states, edges, order, suffixes[ROOT] = room.states, room.edges[:slots], room.order[: max(size - 1, 0)], 0.0
        for place in range(len(order) - 1 if repeats == SUMMED else -1, -1, -1):
            if place & POLL == 0 and stopped(control):
                return
            own = states[order[place]]
            suffixes[order[place]] = suffixes[own.link] + own.count * between(sums, states[own.link].length, own.length)
        if tabled := 0 < size <= len(moves):
            _tabulate(states, edges, order, moves)
        for j in range(i + 1 if meeting == LOWER_TRIANGLE else out.shape[1]):
            target = targets.indices[i * max(meeting, 0) + j]
            start, total, error = targets.offsets[target], 0.0, 0.0
            state = length = listed = longest = np.int64(0)
            for at in range(targets.offsets[target + 1] - start):
                if at & POLL == 0 and stopped(control):
                    return
                # Move to the longest substring of the query that ends here in the target.
                symbol = np.int64(targets.codes[np.uint64(start + at)])
                if tabled:
                    move = moves[np.uint64(state), np.uint64(symbol + 1)]
                    state, length = np.int64(move.state), min(length + 1, move.longest)
                else:
                    state, length = advance(states, edges, state, length, symbol)
                if length < shortest:
                    continue
                if repeats == SUMMED:
                    link, count = np.uint64(states[np.uint64(state)].link), states[np.uint64(state)].count
                    value = suffixes[link] + count * between(sums, states[link].length, length)
                    total, error = kahan(total, error, value)
                elif repeats == ONCE:
                    total, error = kahan(total, error, _unseen(states, sums, state, length, j + 1))
                else:
                    listed, longest = _push(heads, matches, listed, state, length), max(longest, length)
            if repeats == SMALLER:
                total = _smaller_counts(states, sums, reader, listed, longest, shortest, j + 1, control)
            out[i, j] = total
            control[DONE] = (i + (j + 1) / out.shape[1]) / len(out)


@jit(_nrt=False, forceinline=True)
def _unseen(states: np.ndarray, sums: np.ndarray, state: Any, length: Any, mark: int) -> float:
    """The weight of those suffixes of a match that the target has not had before.

    A state that has this target's `mark` holds in `seen` the longest of its substrings that the target has had.
    """
    total, own = 0.0, states[np.uint64(state)]
    while own.link != NONE and own.mark != mark:
        link = states[np.uint32(own.link)]
        total += between(sums, link.length, length)
        own.mark, own.seen = mark, length
        own, length = link, np.int64(link.length)
    if own.link != NONE and length > own.seen:
        total += between(sums, own.seen, length)
        own.seen = length
    return total


@jit(_nrt=False, forceinline=True)
def _push(heads: np.ndarray, matches: np.ndarray, listed: int, state: int, length: int) -> int:
    """Put a match at the head of the list for its length, and return the number of matches."""
    match, head = matches[np.uint64(listed)], np.uint64(length)
    match.state, match.follower, heads[head] = state, heads[head], listed
    return listed + 1


@jit(_nrt=False, forceinline=True)
def _smaller_counts(states, sums, reader, listed, longest, shortest, mark, control):  # type: ignore[no-untyped-def]
    """Σ weight · min(count in the query, count in the target), from the target's matches in lists by length.

    A match is an occurrence in the target of all its suffixes. Each state can pair off only `count` occurrences, and a
    longer match covers more of a state's substrings, so the longest go first. `seen` counts those that have come.

    All the matches that reach a state also cover the whole of its link. So they move on to the link together, as one
    entry that stands for `seen` occurrences. That entry holds ~state, which is negative, to tell it from a single
    match. The lists are left empty.
    """
    total, error, visits, heads, matches = 0.0, 0.0, 0, reader.heads, reader.matches
    for length in range(longest, shortest - 1, -1):
        match, heads[length] = heads[length], NONE
        while match != NONE:
            visits += 1
            if visits & POLL == 0 and stopped(control):
                return total
            entry, match = matches[np.uint32(match)].state, matches[np.uint32(match)].follower
            child = states[np.uint32(max(~entry, 0))]
            state, times = (child.link, child.seen) if entry < 0 else (entry, np.int32(1))
            own = states[np.uint32(state)]
            before, below = own.seen * (own.mark == mark), np.int64(states[np.uint32(own.link)].length)
            paired = max(min(times, own.count - before), 0)
            total, error = kahan(total, error, paired * between(sums, below, length))
            own.mark, own.seen = mark, before + times
            if before == 0 and below >= shortest:
                listed = _push(heads, matches, listed, ~np.int64(state), below)
    return total
