"""Grouping positions by the gram that starts there: a suffix tree, walked from the root and never stored.

A group holds the positions whose first `depth` symbols are equal. It is split by the next symbol. Lengths over which it
does not split have the same counts, so they make one feature with the sum of their weights. A group that cannot add to
a pair of items is dropped with all its longer grams, which is what makes "all" lengths affordable.
"""

from __future__ import annotations

import numpy as np

from gapkernel.backends.repeats import ONCE, SUMMED
from gapkernel.jit import jit

# The fields of a group on the stack. Its lengths from UNPAID to DEPTH are in no feature yet.
START, STOP, DEPTH, UNPAID = range(4)
# The fields of an entry, and of the tally that a run leaves for the next.
ITEM, FEATURE, COUNT = range(3)
GROUPS, FEATURES = range(2)
BUCKETS = 4096  # several symbols are read at once while their values fit this many
LEAP = 8  # symbols that are compared in the time of one step
MOST_READ = 2**20  # in one leap, since a run of one symbol would make it quadratic
POSITION = 2**32 - 1  # a mask: a place is item · 2^32 + position


@jit(_nrt=False)
def split_groups(  # type: ignore[no-untyped-def]
    text, ends, symbols, offsets, below, shortest, first_column, repeats, allowance,
    places, moved, keys, sizes, used, stack, tally, known, own, entries, weights,
):  # fmt: skip
    """Work until the stack is empty, `entries` is full or `allowance` steps are spent; count the work.

    It returns the numbers of steps, of entries and of features, whose `weights` it fills.

    `below[n]` is the weight of the lengths below n, in two parts, and is 0 up to `shortest`. A negative symbol ends a
    gram. Items from `first_column` on are columns; if it is 0, all items meet all, and the grams that only one item
    has go straight to its `own` value.
    """
    top, steps, filled, made = len(offsets), 0, 0, 0
    while tally[GROUPS] and steps < allowance and filled + len(ends) <= len(entries):
        tally[GROUPS] -= 1
        group = stack[tally[GROUPS]]
        start, stop, depth, unpaid = group[START], group[STOP], np.int64(group[DEPTH]), np.int64(group[UNPAID])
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

        weight = _weight(below, unpaid, depth)
        if weight and not first_column and places[start] >> 32 == places[stop - 1] >> 32:
            _add(own[places[start] >> 32], weight * _with_itself(float(stop - start), repeats))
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
                group[START], group[STOP], group[DEPTH], group[UNPAID] = start, stop, depth + stride, depth + 1
                tally[GROUPS] += 1
            elif used[kind] and not first_column:
                _add(own[first], _weight(below, depth + 1, min(top, ends[first] - (places[start] & POSITION))))
            start = stop
    return steps, filled, made


@jit(_nrt=False)
def _common_depth(text: np.ndarray, places: np.ndarray, depth: int, top: int, known: np.ndarray) -> tuple[int, int]:
    """The depth, up to `top`, to which all these places have the same symbols, and how many it read to tell.

    known[item] is (shift, start, stop): the item's text from start to stop is also found so far before it. Without
    that, each position of an item that occurs twice would read on to its end.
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
def _weight(below: np.ndarray, shortest: int, longest: int) -> float:
    return (below[longest + 1, 0] - below[shortest, 0]) + (below[longest + 1, 1] - below[shortest, 1])


@jit(_nrt=False, forceinline=True)
def _with_itself(count: float, repeats: int) -> float:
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
        _add(own[item], weights[feature] * _with_itself(count, repeats))
