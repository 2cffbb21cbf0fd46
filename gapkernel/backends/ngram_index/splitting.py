"""Grouping positions by the gram that starts there: a suffix tree, walked from the root and never stored.

A group holds the positions whose first `depth` symbols are equal. It is split by the next symbol. Lengths over which it
does not split have the same counts, so they make one feature with the sum of their weights. A group that cannot add to
a pair of items is dropped with all its longer grams, which is what makes "all" lengths affordable.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gapkernel.backends.listing.occurrences import ONCE, SUMMED
from gapkernel.jit import jit

# The fields of a group on the stack, which holds places[START:STOP]. Those places agree on DEPTH symbols. The lengths
# from PENDING to DEPTH have the same counts, and wait to become one feature.
START, STOP, DEPTH, PENDING = range(4)
ITEM, FEATURE, COUNT = range(3)  # the fields of an entry, which says how often an item has a feature
GROUPS, FEATURES = range(2)  # the fields of the tally, which counts the stack and the features from call to call
BUCKETS = 4096  # several symbols are read at once while their values fit this many
LEAP = 8  # a group that does not split leaps ahead by comparing symbols, this many in the time of one step
MOST_READ = 2**20  # the most symbols compared in one leap, which would be quadratic on a run of one symbol
POSITION = 2**32 - 1  # a mask: a place is item · 2^32 + position


class LengthWeights(NamedTuple):
    """An n-gram weighs weights[n] · 2^exponent, and weights[0] is 0. A kernel is one such term, or a sum of them."""

    weights: np.ndarray
    exponent: int

    @property
    def shortest(self) -> int:
        """The least length that has a weight."""
        return int((self.weights != 0).argmax())

    def cumulative(self) -> np.ndarray:
        """Running sums of the weights beside their rounding errors, so that a difference of two keeps its digits."""
        sums = np.empty((len(self.weights), 2))
        _accumulate(self.weights, sums)
        return sums


@jit(_nrt=False)
def _accumulate(weights: np.ndarray, sums: np.ndarray) -> None:
    total = error = 0.0
    for n in range(len(weights)):
        before, total = total, total + weights[n]
        added = total - before
        error += (before - (total - added)) + (weights[n] - added)
        sums[n, 0], sums[n, 1] = total, error


@jit(_nrt=False)
def split_groups(  # type: ignore[no-untyped-def]
    text, ends, symbols, offsets, sums, shortest, first_column, repeats, allowance,
    places, moved, keys, sizes, used, stack, tally, known, own, entries, weights,
):  # fmt: skip
    """Work until the stack is empty, `entries` is full or `allowance` steps are spent.

    It returns the numbers of steps, of entries and of features, whose `weights` it fills.

    `sums` is `LengthWeights.cumulative`, and no length below `shortest` has a weight. A negative symbol ends a
    gram. Items from `first_column` on are columns; if it is 0, all items meet all, and the grams that only one item
    has go straight to its `own` value.
    """
    top, steps, filled, made = len(offsets), 0, 0, 0
    while tally[GROUPS] and steps < allowance and filled + len(ends) <= len(entries):
        tally[GROUPS] -= 1
        group = stack[tally[GROUPS]]
        start, stop, depth, pending = group[START], group[STOP], np.int64(group[DEPTH]), np.int64(group[PENDING])
        stride, buckets, kinds = 1, symbols, 0
        while depth + stride < shortest and buckets * symbols <= min(BUCKETS, stop - start):
            stride, buckets = stride + 1, buckets * symbols
        steps += (stop - start + 2) * stride

        if depth < top:
            for k in range(np.uint64(start), np.uint64(stop)):
                position, key = places[k] & POSITION, 0
                for ahead in range(np.uint64(depth), np.uint64(depth + stride)):
                    symbol = text[np.uint64(position + offsets[ahead])]
                    key = key * symbols + symbol if symbol >= 0 else -1
                    if key < 0:
                        break
                keys[k] = key + 1
                used[np.uint64(kinds)] = key + 1
                kinds += sizes[np.uint64(key + 1)] == 0
                sizes[np.uint64(key + 1)] += 1
            if kinds == 1 and used[0]:
                depth, sizes[used[0]] = depth + stride, 0
                if top - depth > LEAP and offsets[top - 1] == top - 1:
                    farthest = min(top, depth + MOST_READ // (stop - start))
                    depth, read = _common_depth(text, places[start:stop], depth, farthest, known)
                    steps += read // LEAP
                group[DEPTH] = depth
                tally[GROUPS] += 1
                continue

        weight = between(sums, max(pending - 1, 0), depth) if depth else sums[0, 0]  # a pattern may keep no symbol
        if weight and not first_column and places[start] >> 32 == places[stop - 1] >> 32:
            _add(own[places[start] >> 32], weight * with_itself(float(stop - start), repeats))
        elif weight:
            item, count = -1, 0
            for k in range(np.uint64(start), np.uint64(stop)):
                new = places[k] >> 32 != item
                item, count, filled = places[k] >> 32, 1 if new or repeats == ONCE else count + 1, filled + new
                entry = entries[np.uint64(filled - 1)]
                entry[ITEM], entry[FEATURE], entry[COUNT] = item, tally[FEATURES], count
            weights[made], made = weight, made + 1
            tally[FEATURES] += 1
        if not kinds:
            continue

        # The sort is stable, so places stay in order of item.
        free = start
        for kind in range(kinds):
            sizes[used[kind]], free = free, free + sizes[used[kind]]
        for k in range(np.uint64(start), np.uint64(stop)):
            moved[np.uint64(sizes[np.uint64(keys[k])])] = places[k]
            sizes[np.uint64(keys[k])] += 1
        for k in range(np.uint64(start), np.uint64(stop)):
            places[k] = moved[k]
        for kind in range(kinds):
            stop, sizes[used[kind]] = sizes[used[kind]], 0
            first, last = places[start] >> 32, places[stop - 1] >> 32
            if used[kind] and (first < first_column <= last if first_column else stop - start > 1):
                group = stack[tally[GROUPS]]
                group[START], group[STOP], group[DEPTH], group[PENDING] = start, stop, depth + stride, depth + 1
                tally[GROUPS] += 1
            elif used[kind] and not first_column:
                _add(own[first], between(sums, depth, min(top, ends[first] - (places[start] & POSITION))))
            start = stop
    return steps, filled, made


@jit(_nrt=False)
def _common_depth(text: np.ndarray, places: np.ndarray, depth: int, top: int, known: np.ndarray) -> tuple[int, int]:
    """The depth, up to `top`, to which all these places have the same symbols, and how many it read to tell.

    known[item] is (shift, start, stop): the text from start to stop equals the text `shift` positions earlier. Without
    this record, each position of an item that occurs twice would be compared all the way to the item's end.
    """
    first, read = places[0] & POSITION, 0
    for place in places[1:]:
        position, stretch = place & POSITION, known[place >> 32]
        shift, at, limit = position - first, position + depth, position + top
        while at < limit and text[at] == text[at - shift] and text[at] >= 0:
            at, read = stretch[2] if stretch[0] == shift and stretch[1] <= at < stretch[2] else at + 1, read + 1
        if stretch[0] == shift and position <= stretch[2] and stretch[1] <= at:
            stretch[1], stretch[2] = min(stretch[1], position), max(stretch[2], at)
        elif at - position > stretch[2] - stretch[1]:
            stretch[0], stretch[1], stretch[2] = shift, position, at
        top = min(top, at - position)
    return top, read


@jit(_nrt=False, forceinline=True)
def between(sums: np.ndarray, shorter: int, longer: int) -> float:
    """The total weight of the lengths above `shorter` and up to `longer`."""
    low, high = np.uint64(min(shorter, len(sums) - 1)), np.uint64(min(longer, len(sums) - 1))
    return (sums[high, 0] - sums[low, 0]) + (sums[high, 1] - sums[low, 1])


@jit(_nrt=False, forceinline=True)
def with_itself(count: float, repeats: int) -> float:
    """What a gram that an item has `count` times adds to the item's own value."""
    return count * count if repeats == SUMMED else 1.0 if repeats == ONCE else count


@jit(_nrt=False, forceinline=True)
def _add(total: np.ndarray, value: float) -> None:
    """Add to a sum that is kept beside its rounding error, since an item can have millions of terms."""
    rounded = total[0] + value
    total[0], total[1] = rounded, total[1] + (value - (rounded - total[0]))


@jit(_nrt=False)
def distribute(entries, weights, repeats, free, features, counts, own):  # type: ignore[no-untyped-def]
    """Append each entry to its item's row, whose next place is free[item], and add it to the item's own value."""
    for k in range(len(entries)):
        item, feature, count = np.uint64(entries[k, ITEM]), np.uint64(entries[k, FEATURE]), float(entries[k, COUNT])
        features[np.uint64(free[item])], counts[np.uint64(free[item])] = feature, count
        free[item] += 1
        _add(own[item], weights[feature] * with_itself(count, repeats))
