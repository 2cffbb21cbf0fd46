"""Numbers for distinct rows of codes, such as a label followed by its children."""

from __future__ import annotations

import numpy as np

from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.jit import jit


class Numbering:
    """Row i is heads[i] followed by tails[i], and `codes[i]` is equal for equal rows. They count up from 0.

    With `nested`, a tail is the position of an earlier row, and stands for that row's code.

    It is a trie whose edges are in one hash table, so that rows of any length are told apart exactly. A state is a
    head, or after `head_count` the slot of the edge that leads to it.
    """

    def __init__(self, heads: np.ndarray, head_count: int, tails: Sequences, nested: bool) -> None:
        self._nested, slots = nested, 2 << (3 * tails.total // 4).bit_length()
        self._edges, self._numbers = np.full(slots, ABSENT, np.int64), np.full(head_count + slots, ABSENT, np.int32)
        self.codes = self._walk(heads, tails, True)

    def find(self, heads: np.ndarray, tails: Sequences) -> np.ndarray:
        """The codes that these other rows have here, or ABSENT. Their heads and tails may be ABSENT too."""
        return self._walk(heads, tails, False)

    def _walk(self, heads: np.ndarray, tails: Sequences, insert: bool) -> np.ndarray:
        codes = np.empty(len(heads), np.int32)
        _walk(heads, tails.offsets, tails.codes, self._nested, insert, self._edges, self._numbers, codes)
        return codes


@jit(_nrt=False)
def _walk(
    heads: np.ndarray,
    offsets: np.ndarray,
    tails: np.ndarray,
    nested: bool,
    insert: bool,
    edges: np.ndarray,
    numbers: np.ndarray,
    codes: np.ndarray,
) -> None:
    count, mask = 0, len(edges) - 1
    for row in range(len(heads)):
        state = np.int64(heads[row])
        for k in range(offsets[row], offsets[row + 1]):
            tail = codes[tails[k]] if nested else tails[k]
            if min(state, tail) == ABSENT:
                state = np.int64(ABSENT)
                break
            edge = state << 31 | tail
            slot = np.int64(np.uint64(edge) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
            while edges[slot] != edge and edges[slot] != ABSENT:
                slot = (slot + 1) & mask
            if insert:
                edges[slot] = edge
            state = len(numbers) - len(edges) + slot if edges[slot] == edge else np.int64(ABSENT)
        if insert and numbers[state] == ABSENT:
            numbers[state], count = count, count + 1
        codes[row] = ABSENT if state == ABSENT else numbers[state]
