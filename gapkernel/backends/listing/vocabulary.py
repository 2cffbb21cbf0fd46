"""Exact numbers for strings of symbols: a trie whose edges hold several symbols, in one hash table.

A symbol is written as a digit, which is its code plus 1. Node 0 is the empty string, and every other node has a key of
64 bits in one of three forms. Digits fill a key from its lowest bits, so a key ends at its first digit of 0.

    1 | 63 bits of digits                     the start of a string, which is all that most features need
    0 | parent node | 0 | 31 bits of digits   the parent's string, continued
    0 | parent node | 1 | a number            the parent's string, marked with a position or with a count

Whole keys are compared, so two strings never share a node.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.simd.emitter import prefetch
from gapkernel.jit import jit

START, START_BITS = -(2**63), 63  # the flag of the first form, and its room for digits
NUMBER, LINK_BITS = 2**31, 31  # the flag of the third form, and the room for digits in the second
MOST_NODES = 2**30
NODE_BYTES = 24  # its key, and up to four slots
AT_ONCE = 2**22  # nodes in one compiled call, which does not hear Ctrl-C
SPELT_AT_ONCE = 2**12  # nodes, whose digits make one table
AHEAD = 8  # nodes between fetching a slot, fetching its key, and using them


def digit_shifts(digit_bits: int, longest: int, marked: bool) -> np.ndarray:
    """For each place in a string and the one after its last, how many bits up that digit goes. A 0 starts a new key.

    A string that is `marked` continues the node of its mark, so its first key has the second form.
    """
    places, first = np.arange(longest + 1), 0 if marked else START_BITS // digit_bits
    return digit_bits * np.where(places < first, places, (places - first) % (LINK_BITS // digit_bits))


class Table(NamedTuple):
    """A vocabulary as compiled code sees it."""

    keys: np.ndarray
    slots: np.ndarray
    grows: bool  # whether a key that it lacks is added, for which it must have room


class Vocabulary:
    """Nodes are numbered in the order in which they came, so a parent has a lower number than its children."""

    grows = True  # whether listing adds the strings that it lacks

    def __init__(self, room: int) -> None:
        self.keys = np.empty(room + 1, np.int64)
        self.keys[0] = 1  # node 0 has no key, and its place holds the number of nodes
        self.slots = np.zeros(2 << room.bit_length(), np.int32)  # a hash table of nodes, with 0 for none

    def __len__(self) -> int:
        return int(self.keys[0])

    @property
    def bytes(self) -> int:
        return self.keys.nbytes + self.slots.nbytes

    @property
    def table(self) -> Table:
        return Table(self.keys, self.slots, self.grows)

    def add(self, other: Vocabulary) -> np.ndarray:
        """Take in the strings of `other`, and return the number that each of its nodes has here."""
        if (needed := len(self) + len(other)) > len(self.keys):
            larger = Vocabulary((1 << needed.bit_length()) - 1)
            larger._translate(self, True)
            self.keys, self.slots = larger.keys, larger.slots
        return self._translate(other, True)

    def find(self, other: Vocabulary) -> np.ndarray:
        """The number that each node of `other` has here, or 0."""
        return self._translate(other, False)

    def spell(self, nodes: np.ndarray, digit_bits: int, symbols: list) -> Iterator[tuple[tuple, int]]:
        """Each node's string of `symbols`, and its mark, which is −1 if it has none."""
        table, shifts = np.fromiter([None, *symbols], object, len(symbols) + 1), np.arange(0, START_BITS, digit_bits)
        for start in range(0, len(nodes), SPELT_AT_ONCE):
            some = nodes[start : start + SPELT_AT_ONCE]
            pieces, marks = [], np.full(len(some), -1)
            while some.any():  # go up from each node to its parent, a key at a time
                keys = np.where(some, self.keys[some], 0)
                some, packed = (keys >> 32).clip(0), np.where(keys < 0, keys - START, keys & 0xFFFFFFFF)
                marked = (keys >= 0) & (packed >= NUMBER)
                marks[marked], packed[marked] = packed[marked] - NUMBER, 0
                pieces.append(packed[:, None] >> shifts[1 << shifts <= packed.max()] & (1 << digit_bits) - 1)
            digits = np.hstack(pieces[::-1])
            text, ends = tuple(table[digits[digits != 0]].tolist()), np.count_nonzero(digits, axis=1).cumsum().tolist()
            yield from zip(map(text.__getitem__, map(slice, [0, *ends], ends)), marks.tolist(), strict=True)

    def _translate(self, other: Vocabulary, grows: bool) -> np.ndarray:
        numbers, table = np.zeros(len(other), np.int32), Table(self.keys, self.slots, grows)
        for start in range(1, len(other), AT_ONCE):
            _translate(other.keys, start, min(start + AT_ONCE, len(other)), table, numbers)
        return numbers


@jit(_nrt=False, forceinline=True)
def _home(slots: np.ndarray, key: int) -> np.uint64:
    """The slot at which the search for a key starts."""
    mixed = np.uint64(key ^ key >> 29) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32)


@jit(_nrt=False, forceinline=True)
def node_of(table: Table, key: int) -> Any:
    """The node with this key. If there is none, it is a new node when the table grows, and otherwise 0."""
    keys, slots, grows = table
    slot = _home(slots, key)
    while slots[slot] and keys[np.uint32(slots[slot])] != key:
        slot = slot + np.uint64(1) & np.uint64(len(slots) - 1)
    if grows and not slots[slot]:
        slots[slot], keys[np.uint64(keys[0])] = keys[0], key
        keys[0] += 1
    return np.int64(slots[slot])


@jit(_nrt=False, forceinline=True)
def _renumbered(key: int, numbers: np.ndarray) -> Any:
    return key if key < 0 else np.int64(numbers[np.uint64(key >> 32)]) << 32 | key & 0xFFFFFFFF


@jit(_nrt=False)
def _translate(theirs, start, stop, table, numbers):  # type: ignore[no-untyped-def]
    """Give each node of another vocabulary its number in the table. Those below a node that it lacks keep 0."""
    keys, slots, _ = table
    for node in range(start, stop):
        if node + 2 * AHEAD < stop:  # a large table is not in the cache
            prefetch(slots, _home(slots, _renumbered(theirs[node + 2 * AHEAD], numbers)))
            prefetch(keys, np.uint64(slots[_home(slots, _renumbered(theirs[node + AHEAD], numbers))]))
        parent = max(theirs[node] >> 32, 0)
        if parent == 0 or numbers[parent]:
            numbers[node] = node_of(table, _renumbered(theirs[node], numbers))
