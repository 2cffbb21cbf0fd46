"""All the subsequences that two collections could share, cut into boxes, and the features in a box.

Symbols are ranked by how many pairs of items hold them, and a box allows a range of ranks at each place. The first
group of boxes spells the subsequences of common symbols. Each later group spells those whose rarest symbol is one
given symbol, so only the items that hold it take part.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gapkernel.backends.listing.lister import root_weights
from gapkernel.backends.simd.emitter import aligned_empty, flush_denormals, restore_denormals, stopped
from gapkernel.core.threads import batches
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

LONGEST = 16  # with items of up to 2^31 symbols, the square of a feature then fits a float64
COMMON = 0.7  # a symbol is common if this share of the pairs hold it; a group of its own would then save too little
STRETCH = 4096  # positions that are summed apart, so that rounding does not grow with an item's length
LEAST_SCALE = 2.0**-200  # below this, the scale is multiplied into the levels and starts again from 1
# The factors give each item a norm of at least 1/2. Products of features below these would be slow denormals.
NEGLIGIBLE = {"float32": 2.0**-60, "float64": 2.0**-500}

LEVEL = np.dtype(
    [
        ("first", np.int64),  # its symbol may have `ranks` ranks, from this one
        ("ranks", np.int64),
        ("start", np.int64),  # in memory
        ("run", np.int64),  # the size of the level below
    ]
)

Box = tuple[range, ...]


class FeaturePanel(NamedTuple):
    """Boxes whose features stand side by side in one matrix product."""

    rarest: int  # the rank that an item must hold, or ABSENT
    boxes: list[Box]
    width: int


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
    parts = [part for box in boxes if size(box) for part in _sliced(box, widest)]
    sizes = np.array(list(map(size, parts)))
    return (FeaturePanel(rarest, parts[run], int(sizes[run].sum())) for run in batches(sizes, widest))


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


class BandFeatures:
    """The features of the items `indices`, a panel at a time. `ranks` is as in `RankedItems`."""

    def __init__(self, recurrence: Recurrence, items: Sequences, ranks: np.ndarray, indices: np.ndarray) -> None:
        self.decay, self.items, self.ranks, self.indices = recurrence.decay, items, ranks, indices
        # Each length that an item has adds at least its root's square to the item's self-value. So in units of the
        # largest root that it is long enough for, nothing that matters can underflow.
        roots = root_weights(recurrence.lengths, recurrence.match_decay, LONGEST)
        least = roots.exponent.min(initial=0)
        by_size = np.maximum.accumulate(np.append(least, np.where(roots.mantissa, roots.exponent, least)))
        units = by_size[np.minimum(items.sizes[indices], len(roots))]
        self.units = Wide.of(1.0, units)
        # The roots in those units, by [length − 1, item].
        self.factors = Wide(roots.mantissa[:, None], np.minimum(roots.exponent[:, None] - units, 0)).floats()
        held = np.zeros((ranks.max(initial=0) + 2, len(indices)), bool)
        _mark(items.codes, items.offsets, ranks, indices, held)
        # By rank, the places of the items that hold it, if any does. All of them count as holding ABSENT.
        self.holders = {rank: np.flatnonzero(held[rank]) for rank in np.flatnonzero(held[:ABSENT].any(axis=1)).tolist()}
        self.holders[ABSENT] = np.arange(len(indices))

    def fill(self, panel: FeaturePanel, dtype: str, control: np.ndarray) -> np.ndarray:
        """A row for each of the holders of the panel's rarest symbol, in its `units`.

        Level i holds, for each prefix u of i symbols, the weight of its occurrences so far, decayed to this position.
        With level 0 always 1, the next symbol c does this, from the top down:

            total[u c]    += level[n − 1][u]
            level[i][u c]  = decay · level[i][u c] + level[i − 1][u]

        The last symbol of a prefix varies slowest, so each addition is of one run of memory to another. The levels are
        stored divided by a common `scale`, so that multiplying that one number by the decay decays them all.
        """
        chosen, column = self.holders[panel.rarest], 0
        out = np.empty((len(chosen), panel.width), dtype)
        items = self.items.codes, self.items.offsets, self.ranks, self.indices[chosen]
        for box in panel.boxes:
            levels, start, run = [(0, 1, 0, 1)], 8, 1
            for ranks in box:
                levels.append((ranks.start, len(ranks), start, run))
                run *= len(ranks)
                start += 8 * math.ceil(run / 8)  # on a cache line
            factors, state = self.factors[len(box) - 1, chosen], aligned_empty(start + run, np.float64)
            _fill(*items, np.array(levels, LEVEL), self.decay, factors, NEGLIGIBLE[dtype], state, control, out, column)
            column += run
        return out


@jit(_nrt=False)
def _mark(codes: np.ndarray, offsets: np.ndarray, ranks: np.ndarray, indices: np.ndarray, held: np.ndarray) -> None:
    for i in range(len(indices)):
        for position in range(offsets[indices[i]], offsets[indices[i] + 1]):
            held[ranks[codes[position]], i] = True


@jit(_nrt=False, fastmath={"contract"})
def _fill(  # type: ignore[no-untyped-def]
    codes, offsets, ranks, indices, levels, decay, factors, negligible, state, control, out, column
):
    """Write one box of each item's features to `out`, from `column` on.

    `state` holds the levels, of which the top one is the `total` of the present stretch, and then the `sums` of the
    stretches before it.
    """
    float_mode, top, inverse = flush_denormals(), len(levels) - 1, 1 / decay
    width, start = levels[top].ranks * levels[top].run, levels[top].start
    total, sums = state[start : start + width], state[len(state) - width :]
    for k in range(len(state)):
        state[k] = 0
    for i in range(len(indices)):
        scale, end = 1.0, offsets[indices[i] + 1]
        for first in range(offsets[indices[i]], end, STRETCH):
            if stopped(control):
                break
            if first > offsets[indices[i]]:
                for k in range(width):
                    sums[k], total[k] = sums[k] + total[k], 0
            for position in range(first, min(first + STRETCH, end)):
                rank, resets = ranks[np.uint32(codes[position])], scale * decay < LEAST_SCALE
                state[0] = 1 / scale
                for level in range(top, 0, -1):
                    here, run, place = levels[level].start, levels[level].run, rank - levels[level].first
                    if resets and level < top:
                        for k in range(here, levels[level + 1].start):
                            state[np.uint64(k)] *= scale * decay
                    if 0 <= place < levels[level].ranks:
                        # The new term must not decay yet, so it is divided by the decay that `scale` is about to take.
                        # The total, and any level that was just reset, are not stored divided by the scale.
                        factor = scale if resets or level == top else inverse
                        target, source = np.uint64(here + place * run), np.uint64(levels[level - 1].start)
                        for k in range(np.uint64(run)):
                            state[target + k] += factor * state[source + k]
                scale = 1.0 if resets else scale * decay
        row, factor = out[i, column : column + width], factors[i]
        for k in range(width):
            value = (sums[k] + total[k]) * factor
            row[k], sums[k], total[k] = value if value > negligible else 0, 0, 0
        for k in range(start):
            state[k] = 0
    restore_denormals(float_mode)
