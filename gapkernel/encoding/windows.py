"""Sequences as their windows of one length."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.jit import jit

MARGIN = 32  # the symbols that a vector may read before the first and after the last
MOST_BASES = 31  # in a window that is packed into an int64
PIECE = 2**14  # the most windows in a piece of a long item
UNIFORM = np.ones(1, np.uint8)  # the profile of a kernel that does not weigh positions


class Windows(NamedTuple):
    """Some items end to end, each followed by its reverse complement if both strands were read."""

    symbols: np.ndarray  # places in the alphabet, or any place for a symbol outside it
    weights: np.ndarray  # the position weight of the window that starts here; 0 if it leaves its strand or the alphabet
    offsets: np.ndarray
    length: int

    def packed(self) -> np.ndarray:
        """The DNA window at each position, in two bits a base with its first base highest."""
        _pack(self.symbols, self.length, packed := np.empty(len(self.weights), np.int64))
        return packed

    def followed_by(self, other: Windows) -> Windows:
        size = len(self.weights)
        symbols = np.concatenate([np.zeros(MARGIN, self.symbols.dtype), self.symbols[:size], other.symbols])[MARGIN:]
        offsets = np.concatenate([self.offsets[:-1], size + other.offsets])
        return Windows(symbols, np.concatenate([self.weights, other.weights]), offsets, self.length)


class Source(NamedTuple):
    """Stretches of a collection's codes, and how to read their windows. At first each stretch is a whole item."""

    codes: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    middles: np.ndarray  # where the item's middle window starts, counted from the stretch's start
    symbol_of: np.ndarray  # for each code, its place in the alphabet or ABSENT
    symbols: int  # the size of the alphabet
    length: int
    strands: int
    profile: np.ndarray  # a window's position weight by how far it is from the middle one; farther ones have the last

    @staticmethod
    def of(items: Sequences, length: int, alphabet: Alphabet, profile: np.ndarray = UNIFORM) -> Source:
        stretches = items.offsets[:-1], items.sizes, items.sizes - (length - 1) >> 1
        spelling = alphabet.translation(items), len(alphabet.symbols)
        return Source(items.codes, *stretches, *spelling, length, 1 + alphabet.stranded, profile)

    def take(self, chosen: np.ndarray | slice) -> Source:
        return self._replace(starts=self.starts[chosen], sizes=self.sizes[chosen], middles=self.middles[chosen])

    def cut(self, step: int, most: int) -> tuple[Source, np.ndarray]:
        """Stretches of at most `most` symbols that start `step` apart, and the one here that each is cut from.

        Each has at least one, and no more than it takes to reach its end.
        """
        counts = np.maximum(self.sizes - most - 1, -1) // step + 2
        owners = np.repeat(np.arange(len(counts)), counts)
        whole, skipped = self.take(owners), (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) * step
        sizes = (whole.sizes - skipped).clip(0, most)
        return self._replace(starts=whole.starts + skipped, sizes=sizes, middles=whole.middles - skipped), owners

    def pieces(self) -> tuple[Source, np.ndarray]:
        """`cut`, so that each window is in one piece."""
        return self.cut(PIECE, PIECE + self.length - 1)

    def windows(self, strands: int) -> Windows:
        offsets = np.zeros(len(self.sizes) + 1, np.int64)
        (strands * self.sizes).cumsum(out=offsets[1:])
        symbols = np.zeros(offsets[-1] + 2 * MARGIN, np.uint8 if self.symbols <= 256 else np.uint32)[MARGIN:]
        _read(self, windows := Windows(symbols, np.zeros(offsets[-1], np.uint8), offsets, self.length))
        return windows


def alphabet_of(alphabet: Alphabet | None, *sides: Sequences) -> Alphabet:
    """A kernel without an alphabet counts every token that the sides have."""
    return alphabet or Alphabet(tuple(dict.fromkeys(token for items in sides for token in items.tokens)), False)


def emptied_items(items: Sequences, length: int, alphabet: Alphabet) -> np.ndarray:
    """The items that are long enough for a window, but have a symbol outside the alphabet in every one."""
    if ABSENT not in alphabet.translation(items):
        return np.zeros(0, np.int64)
    long = np.flatnonzero(items.sizes >= length)
    windows = Source.of(items, length, alphabet).take(long).windows(1)
    return long[np.maximum.reduceat(windows.weights, windows.offsets[:-1]) == 0]


@jit(_nrt=False)
def _read(source: Source, out: Windows) -> None:
    length, profile, last, peak = source.length, source.profile, len(source.profile) - 1, source.profile[0]
    for k, size in enumerate(source.sizes):
        first, stop, middle = out.offsets[k], out.offsets[k + 1], source.middles[k]
        codes, symbols, weights = source.codes[source.starts[k] :], out.symbols[first:stop], out.weights[first:stop]
        for at in range(size - length + 1):
            weights[np.uint64(at)] = profile[np.uint64(min(abs(at - middle), last))] if last else peak
        for at in range(size):
            symbol = source.symbol_of[np.uint32(codes[np.uint64(at)])]
            symbols[np.uint64(at)] = max(symbol, 0)
            if symbol == ABSENT:
                weights[max(at - length + 1, 0) : at + 1].fill(0)
        if stop - first > size:  # there is room for the other strand
            for at in range(size):
                symbols[np.uint64(size + at)] = 3 - symbols[np.uint64(size - 1 - at)]
            for at in range(size - length + 1):
                weights[np.uint64(size + at)] = weights[np.uint64(size - length - at)]


@jit(_nrt=False)
def _pack(symbols: np.ndarray, length: int, out: np.ndarray) -> None:
    window, mask, last = 0, (1 << 2 * length) - 1, symbols[length - 1 :]
    for at in range(length - 1):
        window = window << 2 | symbols[at]
    for at in range(len(out)):
        window = window << 2 | last[at]
        out[at] = window & mask
