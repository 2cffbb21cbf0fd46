"""The window kernels that have explicit features.

Each window of `length` symbols adds 1 to a neighbourhood of features. The number of features that two windows share
depends only on their Hamming distance, and is the weight of the pair.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, combinations, product
from math import comb
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.core.feature_map import check_listable
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import Windows, alphabet_of
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

GAP = -1  # in a feature, a position that any symbol matches


@dataclass(frozen=True)
class Neighborhood(Weighting):
    @abstractmethod
    def shared(self, distance: int) -> int:
        """The number of features that two windows at this distance share. It never grows with the distance."""

    @abstractmethod
    def edits(self) -> Iterator[dict[int, int]]:
        """Each feature of a window, as {position: GAP, or how far round the alphabet its symbol moves}."""

    @abstractmethod
    def width(self, symbols: int) -> int:
        """The number of features that windows over this many symbols can have."""


@dataclass(frozen=True)
class Gaps(Neighborhood):
    """A window with all but `informative` of its positions left open."""

    informative: int

    @property
    def reach(self) -> int:
        return self.length - self.informative

    def shared(self, distance: int) -> int:
        return comb(self.length - distance, self.informative)

    def edits(self) -> Iterator[dict[int, int]]:
        return (dict.fromkeys(gaps, GAP) for gaps in combinations(range(self.length), self.reach))

    def width(self, symbols: int) -> int:
        return self.shared(0) * symbols**self.informative


@dataclass(frozen=True)
class Substitutions(Neighborhood):
    """The words over `symbols` symbols that differ from a window in at most `mismatches` positions."""

    mismatches: int
    symbols: int

    @property
    def reach(self) -> int:
        return min(2 * self.mismatches, self.length) if self.symbols > 1 else 0

    def shared(self, distance: int) -> int:
        # Where the windows differ, a word follows the first, the second or neither. What is left of the allowance
        # is spent where they agree.
        most, agreeing = self.mismatches, self.length - distance
        within = list(accumulate(comb(agreeing, n) * (self.symbols - 1) ** n for n in range(most + 1)))
        return sum(
            comb(distance, neither)
            * (self.symbols - 2) ** neither
            * comb(distance - neither, first)
            * within[most - max(distance - first, first + neither)]
            for neither in range(min(distance, most) + 1)
            for first in range(max(distance - most, 0), min(distance, most) - neither + 1)
        )

    def by_position(self, distance: int) -> tuple[Fraction, Fraction]:
        # A word that is near both windows changes some of the positions where they agree. Where they differ, it follows
        # this window, the other or neither. It is attributed evenly to the positions where it equals this window, or to
        # all positions if there are none.
        most, agreeing, agree, differ = self.mismatches, self.length - distance, Fraction(0), Fraction(0)
        for changed, own, other in product(range(most + 1), repeat=3):
            neither = distance - own - other
            if neither < 0 or changed > agreeing or changed + neither + max(own, other) > most:
                continue
            words = comb(agreeing, changed) * (self.symbols - 1) ** changed
            words *= comb(distance, neither) * (self.symbols - 2) ** neither * comb(own + other, own)
            kept, followed = (agreeing - changed, own) if agreeing - changed + own else (agreeing, distance)
            agree += Fraction(words * kept, (kept + followed) * max(agreeing, 1))
            differ += Fraction(words * followed, (kept + followed) * max(distance, 1))
        return agree, differ

    def edits(self) -> Iterator[dict[int, int]]:
        for count in range(min(self.mismatches, self.reach) + 1):
            for positions in combinations(range(self.length), count):
                for moves in product(range(1, self.symbols), repeat=count):
                    yield dict(zip(positions, moves, strict=True))

    def width(self, symbols: int) -> int:
        return self.symbols**self.length


def list_neighbours(
    neighborhood: Neighborhood, alphabet: Alphabet | None, items: Sequences, find_scale: Callable[[], Wide]
) -> tuple[csr_array, list[Any]]:
    """A column for each word near some window, named by its tuple of tokens with None for a gap."""
    from scipy.sparse import csr_array

    alphabet, length = alphabet_of(alphabet, items), neighborhood.length
    windows, symbols = neighborhood.source(items, alphabet).windows(1 + alphabet.stranded), len(alphabet.symbols)
    if not (places := int(np.count_nonzero(windows.weights))):
        return csr_array((len(items), 0)), []
    # These bound the number of values, and the bytes that they and their names take.
    each, width = neighborhood.shared(0), neighborhood.width(symbols)
    count, neighbours = min(places * each, len(items) * width), min(places, symbols**length) * each
    size = 80 * (places + neighbours) + 64 * count + min(neighbours, width) * (64 + 32 * length)
    check_listable(count, size, "a smaller length")

    matrix, spell = count_neighbours(neighborhood, windows, symbols)
    # Where both strands of both items meet, they make twice the kernel.
    scale = find_scale() * Wide.of(0.5**alphabet.stranded).sqrt()
    matrix.data = (scale[np.repeat(np.arange(len(items)), np.diff(matrix.indptr))] * Wide.of(matrix.data)).floats()
    tokens = np.fromiter([*alphabet.symbols, None], object)
    return matrix, list(zip(*(tokens[codes] for codes in spell(slice(None))), strict=True))


def count_neighbours(neighborhood: Neighborhood, windows: Windows, symbols: int) -> tuple[csr_array, Any]:
    """How often each item has each feature, and a function that gives some columns' symbols, position by position."""
    from scipy.sparse import csr_array

    places, offsets = np.flatnonzero(windows.weights), range(neighborhood.length)
    examples, kinds = _distinct((windows.symbols[places + offset] for offset in offsets), symbols)
    owners, shape = np.searchsorted(windows.offsets, places, "right") - 1, (len(windows.offsets) - 1, len(examples))
    counts = csr_array((np.ones(len(places)), (owners, kinds)), shape)

    moves = np.zeros((neighborhood.length, neighborhood.shared(0)), np.int32)
    for edit, changes in enumerate(neighborhood.edits()):
        moves[list(changes), edit] = list(changes.values())

    def spell(starts: np.ndarray, edits: np.ndarray) -> Iterator[np.ndarray]:
        for offset, move in enumerate(moves):
            yield np.where(move[edits] == GAP, GAP, (windows.symbols[starts + offset] + move[edits]) % symbols).ravel()

    # Each distinct window is expanded once, whichever items hold it.
    starts, each = places[examples], moves.shape[1]
    spelt = (codes % (symbols + 1) for codes in spell(starts[:, None], np.arange(each)))
    (words, columns), ends = _distinct(spelt, symbols + 1), np.arange(len(starts) + 1) * each
    matrix = counts @ csr_array((np.ones(len(columns)), columns, ends), (len(starts), len(words)))
    matrix.sort_indices()
    return matrix, lambda chosen: spell(starts[words[chosen] // each], words[chosen] % each)


def _distinct(digits: Iterable[np.ndarray], base: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort words that come as one array for each position. Return a place of each distinct word, and every rank."""
    keys, limit = np.zeros(1, np.int64), 1
    for digit in digits:
        if limit * base >= 2**63:
            keys, limit = np.unique(keys, return_inverse=True)[1], len(keys)
        keys, limit = keys * base + digit, limit * base
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
