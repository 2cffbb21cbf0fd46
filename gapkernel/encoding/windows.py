"""Sequences as their windows of one length."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.jit import jit


@dataclass(frozen=True, eq=False)
class Windows:
    """Each item's symbols, followed by their reverse complement if both strands count."""

    strands: Sequences
    runs: np.ndarray  # int32: how many windows in a row start here; 0 if this one leaves its strand or the alphabet

    @staticmethod
    def of(items: Sequences, length: int, alphabet: Alphabet | None, partner: Sequences) -> Windows:
        """The items' windows. A code is a place in the alphabet or, without one, a code of `partner`."""
        if alphabet is None and items is not partner:
            return Windows(items.translated(partner), Windows.of(items, length, None, items).runs)
        return items.memo(("windows", length, alphabet), lambda: _windows(items, length, alphabet))

    def chosen(self, items: np.ndarray) -> Chosen:
        return Chosen(self.strands.codes, self.strands.offsets, self.runs, items)


class Chosen(NamedTuple):
    """Some items of a `Windows`, as compiled code reads them."""

    codes: np.ndarray
    offsets: np.ndarray
    runs: np.ndarray
    items: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.offsets[self.items + 1] - self.offsets[self.items]


def base_codes(items: Sequences, alphabet: Alphabet | None) -> np.ndarray | None:
    """For each of the items' codes, a number of two bits or ABSENT. None if there are more than four symbols."""
    if alphabet is None:
        return np.arange(len(items.tokens), dtype=np.int32) if len(items.tokens) <= 4 else None
    return alphabet.translation(items) if len(alphabet.symbols) <= 4 else None


def emptied_items(items: Sequences, length: int, alphabet: Alphabet) -> np.ndarray:
    """The items that are long enough for a window, but have a symbol outside the alphabet in every one."""
    outside, lacks = alphabet.translation(items) == ABSENT, np.zeros(len(items), bool)
    if outside.any():
        _find_lacking(items.codes, items.offsets, outside, length, lacks)
    return np.flatnonzero(lacks & (items.sizes >= length))


@jit(_nrt=False)
def _find_lacking(codes: np.ndarray, offsets: np.ndarray, outside: np.ndarray, length: int, lacks: np.ndarray) -> None:
    for item in range(len(lacks)):
        at, run = offsets[item], 0
        while run < length and at < offsets[item + 1]:
            at, run = at + 1, 0 if outside[codes[at]] else run + 1
        lacks[item] = run < length


def _windows(items: Sequences, length: int, alphabet: Alphabet | None) -> Windows:
    codes, sizes, tokens, ends = items.codes, items.sizes, items.tokens, items.offsets
    if alphabet is not None:
        codes, tokens = alphabet.translation(items)[codes], list(alphabet.symbols)
        if alphabet.stranded:
            codes, sizes = _with_reverse_complements(codes, items), 2 * sizes
            ends = np.concatenate([2 * ends, 2 * ends[:-1] + items.sizes])
    # A window stops short of the next symbol that is unknown or begins another strand.
    unknown = codes == ABSENT
    barriers = np.append(unknown, True)
    barriers[ends] = True
    stops = np.flatnonzero(barriers)
    runs = np.repeat(stops[1:], np.diff(stops))
    runs -= np.arange(length - 1, length - 1 + len(codes))
    runs[unknown] = 0
    return Windows(Sequences(codes, sizes, tokens), runs.clip(0, 2**30, out=runs).astype(np.int32))


def _with_reverse_complements(codes: np.ndarray, items: Sequences) -> np.ndarray:
    both, positions = np.empty(2 * len(codes), np.int32), np.arange(len(codes))
    starts, stops = items.offsets[:-1], items.offsets[1:]
    both[np.repeat(starts, items.sizes) + positions] = codes
    both[np.repeat(starts + 2 * stops - 1, items.sizes) - positions] = np.where(codes == ABSENT, ABSENT, 3 - codes)
    return both
