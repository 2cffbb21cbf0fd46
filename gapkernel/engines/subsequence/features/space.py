"""All the subsequences that two collections could share, cut into boxes.

Symbols are ranked by how many pairs of items hold them, and a box allows a range of ranks at each place. The first
group of boxes spells the subsequences of common symbols. Each later group spells those whose rarest symbol is one
given symbol, so only the items that hold it take part.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.jit import jit

COMMON = 0.7  # a symbol is common if this share of the pairs hold it; a group of its own would then save too little

Box = tuple[range, ...]


class FeaturePanel(NamedTuple):
    """Boxes whose features stand side by side in one matrix product."""

    rarest: int  # the rank that an item must hold, or ABSENT
    boxes: list[Box]


class RankedItems(NamedTuple):
    items: Sequences
    ranks: np.ndarray  # by code; ABSENT for a symbol that the other side lacks
    holders: np.ndarray  # by rank: the share of the items that hold the symbol
    reach: np.ndarray  # by rank: the share of all positions that lie in those items


class Space:
    def __init__(self, rows: Sequences, columns: Sequences, lengths: list[int]) -> None:
        self.lengths, translation = lengths, rows.translation(columns)
        mine = np.flatnonzero(translation != ABSENT)
        theirs = translation[mine]
        shares = _spread(rows)[0, mine] * _spread(columns)[0, theirs]
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        self.symbols, self.common = len(order), int(np.count_nonzero(shares >= COMMON))
        self.rows, self.columns = _side(rows, mine[order]), _side(columns, theirs[order])

    def widths(self, length: int) -> np.ndarray:
        """How many features of this length each group has."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.diff(np.arange(self.common, self.symbols + 1.0) ** length, prepend=0)

    def by_group(self, shares: np.ndarray) -> np.ndarray:
        """Shares by rank as shares by group. All items take part in the first."""
        return np.append(1.0, shares[self.common :])

    def panels(self, widest: int) -> Iterator[FeaturePanel]:
        yield from _packed(ABSENT, [(range(self.common),) * n for n in self.lengths], widest)
        for rank in range(self.common, self.symbols):
            # A box for each place where the symbol first stands.
            commoner, itself, either = range(rank), range(rank, rank + 1), range(rank + 1)
            boxes = [(*[commoner] * i, itself, *[either] * (n - 1 - i)) for n in self.lengths for i in range(n)]
            yield from _packed(rank, boxes, widest)


def size(box: Box) -> int:
    return math.prod(map(len, box))


def _packed(rarest: int, boxes: list[Box], widest: int) -> Iterator[FeaturePanel]:
    taken: list[Box] = []
    for box in (part for whole in boxes if size(whole) for part in _sliced(whole, widest)):
        if sum(map(size, taken)) + size(box) > widest:
            yield FeaturePanel(rarest, taken)
            taken = []
        taken.append(box)
    if taken:
        yield FeaturePanel(rarest, taken)


def _sliced(box: Box, widest: int) -> Iterator[Box]:
    """The box in parts of at most `widest` features. It is cut by its first symbols, which repeats the least work."""
    if size(box) <= widest:
        yield box
        return
    place, ranks = next((place, ranks) for place, ranks in enumerate(box) if len(ranks) > 1)
    step = max(widest * len(ranks) // size(box), 1)
    for start in range(0, len(ranks), step):
        yield from _sliced((*box[:place], ranks[start : start + step], *box[place + 1 :]), widest)


def _side(items: Sequences, codes: np.ndarray) -> RankedItems:
    ranks = np.full(len(items.tokens), ABSENT, np.int32)
    ranks[codes] = np.arange(len(codes))
    return RankedItems(items, ranks, *_spread(items)[:, codes])


def _spread(items: Sequences) -> np.ndarray:
    """By code, the share of the items that hold it, and the share of all positions in those items."""

    def measure() -> np.ndarray:
        counts = np.zeros((2, len(items.tokens)))
        _count_holders(items.codes, items.offsets, np.full(len(items.tokens), -1), counts)
        return counts / [[max(len(items), 1)], [max(items.total, 1)]]

    return items.memo("spread", measure)


@jit(_nrt=False)
def _count_holders(codes: np.ndarray, offsets: np.ndarray, last_holder: np.ndarray, counts: np.ndarray) -> None:
    for item in range(len(offsets) - 1):
        for position in range(offsets[item], offsets[item + 1]):
            code = np.uint32(codes[position])
            if last_holder[code] != item:
                last_holder[code] = item
                counts[0, code] += 1
                counts[1, code] += offsets[item + 1] - offsets[item]
