"""Finding the features that items share, by growing them a symbol at a time: a trie that is walked and never stored.

A *place* is where a feature occurs, and a *group* holds all the places of one feature. Sorting a group by the next
symbol gives the groups of the longer features. A group that cannot add to any pair of items is dropped with all its
longer features, so the work follows what items share, and not what they have.

- Without gaps this is the corpus's suffix tree. Lengths over which a group does not split have the same counts, so they
  make one feature with the sum of their weights, which is what makes "all" lengths affordable.
- With gaps it is PrefixSpan (Pei et al. 2001). Before a group is sorted, each place is copied for each symbol that it
  may skip. A place is kept as if its symbols were contiguous, so skipping one moves it forward by one.

Features that differ in their first symbol or in their pattern never meet. So they are grown as separate tasks, with no
table in common, and come out as *slabs*: every item's row over some of the features.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.simd.emitter import stopped
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.cached import cached_property
from gapkernel.core.tile import STOP
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.jit import jit
from gapkernel.numerics.compiled import kahan

# What a string adds to the value of two items that have it a and b times.
SUMMED = 0  # a · b
ONCE = 1  # 1
SMALLER = 2  # min(a, b), as if its k-th occurrence in an item were a feature of its own

UNBOUNDED = -1  # a `max_gaps` that lets an occurrence skip any number of symbols
POSITION = 2**32 - 1  # a mask: a place is item · 2^32 + position
MOST_POSITIONS = 2**31 - 2
TEXT_BYTES = 24  # for each position: its symbol, its gap factor and its place, with their temporary copies
PLACE_BYTES, GAPPED_PLACE_BYTES = 28, 52  # for each place of a running task
BUCKETS = 4096  # several symbols are read at once while their values fit this many
LEAP = 8  # a group that does not split leaps ahead by comparing symbols, this many in the time of one step
MOST_READ = 2**20  # the most symbols compared in one leap, which would be quadratic on a run of one symbol
STEPS_AT_ONCE = 2**22  # in one compiled call, after which the budget is checked

GROUP = np.dtype(
    [
        ("start", np.int32),  # its places are those from `start` to `stop`, in order of item
        ("stop", np.int32),
        ("depth", np.int32),  # how many symbols they agree on
        ("shortest", np.int32),  # the lengths from this to `depth` have the same places, and become one feature
    ]
)
# What is known of a repeat in an item: the text from `start` to `stop` equals the text `shift` positions earlier.
REPEAT = np.dtype([("shift", np.int64), ("start", np.int64), ("stop", np.int64)])
COUNTS = np.dtype([("groups", np.int64), ("entries", np.int64), ("features", np.int64)])


@dataclass(frozen=True, eq=False)
class LengthWeights:
    """A feature of n symbols weighs weights[n] · 2^exponent, and weights[0] is 0."""

    weights: np.ndarray
    exponent: int

    @cached_property
    def shortest(self) -> int:
        """The least length that has a weight."""
        return int((self.weights != 0).argmax())

    @cached_property
    def sums(self) -> np.ndarray:
        """Running sums of the weights beside their rounding errors, so that a difference of two keeps its digits."""
        totals = self.weights.cumsum()
        before = np.append(0.0, totals[:-1])
        errors = (before - (totals - (totals - before))) + (self.weights - (totals - before))  # Knuth's two-sum
        return np.stack([totals, errors.cumsum()], axis=1)


@dataclass(frozen=True, eq=False)
class Features:
    """What a kernel counts. Each family is some patterns, with the weights of their lengths.

    A pattern is a row of offsets, and its feature of length n is the symbols at the first n of them from a position.
    With gaps there is one pattern, whose offsets are 0, 1, 2 and so on.
    """

    families: list[tuple[np.ndarray, LengthWeights]]  # the weights all have the same exponent
    repeats: int = SUMMED
    max_gaps: int | None = None  # None for features that are only counted, and have neither gaps nor factors
    decay: float = 1.0  # the factor for a skipped symbol, unless the sides have `gap_factors`
    match_factors: np.ndarray | None = None  # by code, the factor for a matched symbol

    @staticmethod
    def contiguous(term: LengthWeights) -> list[tuple[np.ndarray, LengthWeights]]:
        return [(np.arange(len(term.weights) - 1)[None], term)]

    @property
    def gapped(self) -> bool:
        return self.max_gaps is not None

    @property
    def place_bytes(self) -> int:
        return GAPPED_PLACE_BYTES if self.gapped else PLACE_BYTES

    def most_places(self, places: float, commonest: float, positions: float) -> float:
        """A bound on the places that wait at one time, in a task with at most `commonest` for one first symbol."""
        later = max(len(self.families[0][1].weights) - 2, 0)  # the symbols after the first, which may follow gaps
        if self.max_gaps == UNBOUNDED:  # each depth has one sorted group, with no position in it twice
            return places + later * positions
        return places + commonest * min(math.comb(later + (self.max_gaps or 0), later) - 1, MOST_POSITIONS)


class Side(NamedTuple):
    """Some items, in the codes that both sides share. No feature has a symbol that is ABSENT."""

    items: Sequences
    starts: np.ndarray | None = None  # by position, whether features start there, if they do not at every symbol
    gap_factors: np.ndarray | None = None  # by position, the factor for skipping it


class Slab(NamedTuple):
    """K is the sum over all slabs of the `sparse_product` of rows and columns, except for an item with itself."""

    rows: SparseRows
    columns: SparseRows


class Task(NamedTuple):
    patterns: list[tuple[np.ndarray, LengthWeights]]
    places: np.ndarray
    room: int  # for the places that wait; see `Features.most_places`


class OverBudgetError(Exception):
    """It stops a search for features that has outgrown its steps, its memory or the range of floats."""


class Budget:
    """What all the tasks of one growth may spend. Whether their sum passes it does not depend on their order."""

    def __init__(self, steps: float = math.inf, entries: float = math.inf) -> None:
        self._left, self._lock = np.array([steps, entries], float), threading.Lock()

    def spend(self, steps: int, entries: int) -> None:
        with self._lock:
            self._left -= steps, entries
            if self._left.min() < 0:
                raise OverBudgetError


class Text(NamedTuple):
    """The items of both sides in a row, with ABSENT after each."""

    symbols: np.ndarray
    ends: np.ndarray  # by item, the position of that ABSENT
    kinds: int  # every symbol is below this
    first_column: int  # the items from this one on are the columns. If it is 0, all items meet all
    gap_factors: np.ndarray  # by position; it is empty if they all equal `decay`
    match_factors: np.ndarray  # by symbol; it is empty if they are all 1
    decay: float


class Pattern(NamedTuple):
    offsets: np.ndarray
    weights: np.ndarray
    sums: np.ndarray  # see LengthWeights
    shortest: int
    repeats: int
    gapped: bool
    max_gaps: int


class Places(NamedTuple):
    places: np.ndarray
    amounts: np.ndarray  # with gaps, the product of the factors of the symbols that the occurrence matched and skipped
    gaps: np.ndarray  # with gaps, how many it skipped


class Work(NamedTuple):
    """The memory of one task."""

    held: Places  # those of the groups on the stack, in the same order, so the top group has free room after it
    spare: Places  # those of the group that is being sorted
    keys: np.ndarray  # by spare place, 1 + the value of its next symbols, or 0 if it cannot go on
    sizes: np.ndarray  # by key, its number of places. It is all 0 between groups
    used: np.ndarray  # the keys that occur
    stack: np.ndarray  # of GROUP
    repeats: np.ndarray  # of REPEAT, by item
    counts: np.ndarray  # one COUNTS: the groups on the stack, and what `Found` holds


class Found(NamedTuple):
    """An entry says that an item has a feature, with a value. They come feature by feature."""

    items: np.ndarray
    features: np.ndarray
    values: np.ndarray
    weights: np.ndarray  # by feature
    own: np.ndarray  # by item: the sum over its features that no other item has, beside that sum's rounding error


class Growth:
    """The features that two sides share, or one side's items among themselves, cut into about so many tasks."""

    def __init__(self, features: Features, sides: list[Side], tasks: int = 1) -> None:
        def joined(field: list, filler: float) -> np.ndarray:
            whole = np.full(len(inside), filler, field[0].dtype)
            whole[inside] = np.concatenate(field)
            return whole

        self.features, ends = features, np.concatenate([side.items.sizes + 1 for side in sides]).cumsum() - 1
        inside = np.ones(ends.max(initial=-1) + 1, bool)
        inside[ends] = False
        symbols, kinds = joined([side.items.codes for side in sides], ABSENT), len(sides[-1].items.tokens)
        starts = symbols >= 0 if sides[0].starts is None else joined([side.starts for side in sides], False)
        gaps = np.zeros(0) if sides[0].gap_factors is None else joined([side.gap_factors for side in sides], 0)
        matches = np.zeros(0) if features.match_factors is None else features.match_factors
        first_column = len(ends) - len(sides[-1].items)
        self.text = Text(symbols, ends, kinds, first_column, gaps, matches, float(features.decay))

        # Several patterns are shared out among the tasks. The places of a single one are, by their first symbols.
        patterns = [(offsets, term) for rows, term in features.families for offsets in rows]
        counts = np.zeros(kinds + 1, np.int64)
        _count_starts(symbols, starts, counts)
        total, parts = int(counts.sum()), 1 if len(patterns) > 1 or patterns[0][0][:1].tolist() != [0] else tasks
        # Each part is a run of first symbols, with about an equal share of the places.
        part_of = (counts.cumsum() - counts // 2) * parts // (total + 1)
        bounds = np.append(0, np.bincount(part_of, counts, parts).cumsum()).astype(np.int64)
        places, step, self.tasks = np.empty(total, np.int64), math.ceil(len(patterns) / tasks), list[Task]()
        _sort_starts(symbols, starts, ends, part_of, bounds[:-1].copy(), places)
        for part in np.flatnonzero(np.diff(bounds)):
            some = places[bounds[part] : bounds[part + 1]]
            room = int(features.most_places(len(some), int(counts[part_of == part].max()), len(symbols)))
            self.tasks += [Task(patterns[first : first + step], some, room) for first in range(0, len(patterns), step)]
        self.tasks.sort(key=lambda task: -len(task.places))  # the small ones then fill the threads to the end
        self.task_bytes = features.place_bytes * max((task.room for task in self.tasks), default=0)

    def slabs(self, task: Task, size: int, own: np.ndarray, budget: Budget, control: np.ndarray) -> Iterator[Slab]:
        """The task's features, in slabs of about `size` entries.

        With one side and no gaps, each item's value with itself is added to `own`, which is by item.
        """
        text, features, size = self.text, self.features, size + len(self.text.ends)
        work, parts = self._work(task), np.zeros((len(text.ends), 2))
        found = Found(np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size), np.empty(size), parts)
        counts, count = work.counts[0], len(task.places)
        rules = features.repeats, features.gapped, features.max_gaps or 0
        for offsets, term in task.patterns if _meets.py_func(text.first_column, *task.places[[0, -1]]) else []:
            pattern = Pattern(offsets, term.weights, term.sums, term.shortest, *rules)
            work.held.places[:count], work.held.amounts[:count], work.held.gaps[:count] = task.places, 1, 0
            work.stack[0], counts["groups"] = (0, count, 0, 1), 1
            while counts["groups"] and not control[STOP]:
                before = int(counts["entries"])
                budget.spend(_grow(text, pattern, work, found, control), int(counts["entries"]) - before)
                if counts["entries"] + len(text.ends) > size:
                    yield self._slab(found, counts)
        if counts["entries"]:
            yield self._slab(found, counts)
        own += parts.sum(axis=1)

    def _work(self, task: Task) -> Work:
        text, gapped, room, top = self.text, self.features.gapped, task.room, max(len(row) for row, _ in task.patterns)
        held, spare = (
            Places(np.empty(room, np.int64), np.empty(room * gapped), np.empty(room * gapped, np.int32)) for _ in "ab"
        )
        sizes, used = np.zeros((2, max(text.kinds, BUCKETS) + 2), np.int32)
        stack, repeats = np.empty(min(room // 2, top * len(sizes)) + 1, GROUP), np.zeros(len(text.ends), REPEAT)
        return Work(held, spare, np.empty(room, np.int32), sizes, used, stack, repeats, np.zeros(1, COUNTS))

    def _slab(self, found: Found, counts: np.void) -> Slab:
        """The entries so far, as rows. `found` is then empty."""
        count, width, first = int(counts["entries"]), int(counts["features"]), self.text.first_column
        offsets, entries = np.zeros(len(self.text.ends) + 1, np.int64), (np.empty(count, np.int32), np.empty(count))
        _by_item(found, self.features.repeats, not (first or self.features.gapped), offsets, *entries)
        counts["entries"] = counts["features"] = 0
        rows = SparseRows(offsets[: first + 1] if first else offsets, *entries, width, found.weights[:width].copy())
        return Slab(rows, SparseRows(offsets[first:], *entries, width) if first else rows)


def own_value(features: Features, item: Side, control: np.ndarray) -> float:
    """The value of one item with itself, without the exponent of the weights. The features may have no gaps."""
    growth, own = Growth(features, [item]), np.zeros(1)
    for task in growth.tasks:
        list(growth.slabs(task, 1, own, Budget(), control))
    return float(own[0])


@jit(_nrt=False)
def _count_starts(symbols: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> None:
    for position in range(len(symbols)):
        counts[np.uint64(symbols[position] + 1)] += starts[position]


@jit(_nrt=False)
def _sort_starts(symbols, starts, ends, part_of, free, places):  # type: ignore[no-untyped-def]
    """Append each start to the places of its symbol's part, whose next one is at free[part]."""
    for item in range(len(ends)):
        for position in range(ends[item - 1] + 1 if item else 0, ends[item]):
            if starts[position]:
                part = np.uint64(part_of[np.uint64(symbols[position] + 1)])
                places[np.uint64(free[part])] = item << 32 | position
                free[part] += 1


@jit(_nrt=False, forceinline=True)
def _meets(first_column: int, first: int, last: int) -> bool:
    """Whether the places from `first` to `last` have items of both sides, if there are two."""
    return first_column == 0 or first >> 32 < first_column <= last >> 32


@jit(_nrt=False)
def _grow(text, pattern, work, found, control):  # type: ignore[no-untyped-def]
    """Take groups off the stack until it is empty, `found` is full or STEPS_AT_ONCE are spent. It returns the steps."""
    top, steps, counts, held, sizes = len(pattern.offsets), 0, work.counts[0], work.held, work.sizes
    while counts.groups and counts.entries + len(text.ends) <= len(found.items) and steps < STEPS_AT_ONCE:
        if stopped(control):
            break
        counts.groups -= 1
        group = work.stack[counts.groups]
        start, stop, depth, shortest = group.start, group.stop, np.int64(group.depth), np.int64(group.shortest)
        count: Any = np.int64(stop - start)
        kinds, stride, buckets = 0, 1, text.kinds
        if depth < top:
            source = held.places[start:stop]
            if pattern.gapped:
                count = _skip(text, pattern, held, start, stop, depth, work.spare)
                source = work.spare.places[:count]
            else:
                while depth + stride < pattern.shortest and buckets * text.kinds <= min(BUCKETS, count):
                    stride, buckets = stride + 1, buckets * text.kinds
            kinds = _read(text, pattern.offsets[depth : depth + stride], source, work)
        steps += (count + 2) * (4 + stride) // 5  # a further symbol in the same pass costs little
        if kinds == 1 and work.used[0] and not pattern.gapped:  # all go on alike, so the group stays as it is
            depth, sizes[work.used[0]] = depth + stride, 0
            if top - depth > LEAP and pattern.offsets[top - 1] == top - 1:
                farthest = min(top, depth + MOST_READ // count)
                depth, read = _common_depth(text.symbols, held.places[start:stop], depth, farthest, work.repeats)
                steps += read // LEAP
            group.depth = depth
            counts.groups += 1
            continue

        weight = pattern.weights[depth] if shortest >= depth else between(pattern.sums, shortest - 1, depth)
        if weight and held.places[start] >> 32 == held.places[stop - 1] >> 32:
            _add(found.own[held.places[start] >> 32], weight * with_itself(float(stop - start), pattern.repeats))
        elif weight:
            found.weights[counts.features] = weight
            counts.entries = _enter(held, start, stop, pattern, counts.features, counts.entries, found)
            counts.features += 1

        _sort(work, count if kinds else 0, kinds, start, pattern.gapped)
        for key in work.used[:kinds]:
            stop, sizes[np.uint32(key)] = sizes[np.uint32(key)], 0
            first, last = held.places[np.uint32(start)], held.places[np.uint32(stop - 1)]
            # With gaps, what an item shares only with itself is too much to follow. Without, it is its own value.
            several = first >> 32 != last >> 32 if pattern.gapped else stop - start > 1
            if key and several and _meets(text.first_column, first, last):
                child = work.stack[counts.groups]
                child.start, child.stop, child.depth, child.shortest = start, stop, depth + stride, depth + 1
                counts.groups += 1
            elif key and not (text.first_column or pattern.gapped):  # all its longer features occur just once too
                longest = min(top, text.ends[first >> 32] - (first & POSITION))
                _add(found.own[first >> 32], between(pattern.sums, depth, longest))
            start = stop
    return steps


@jit(_nrt=False, forceinline=True)
def _skip(text, pattern, held, start, stop, depth, spare):  # type: ignore[no-untyped-def]
    """Write to `spare` each place from which the group's occurrences can take their next symbol, and count them.

    If gaps are UNBOUNDED, occurrences that reach the same place have the same future, so their amounts are added.
    """
    k, count, needed = np.uint64(start), np.uint64(0), max(pattern.shortest, depth + 1)
    merges, weighted, one = pattern.max_gaps == UNBOUNDED, len(text.gap_factors) > 0, np.uint64(1)
    while k < np.uint64(stop):
        place, amount, gaps = held.places[k], held.amounts[k], np.int64(held.gaps[k])
        k += one
        last = (place & ~POSITION) + text.ends[np.uint64(place >> 32)] - needed  # a later one leaves too few symbols
        if not (merges and depth):  # nothing is skipped before the first symbol
            last = min(last, place + (pattern.max_gaps - gaps if depth else 0))
        while place <= last and amount:
            spare.places[count], spare.amounts[count], spare.gaps[count] = place, amount, gaps
            amount *= text.gap_factors[np.uint64((place & POSITION) + depth)] if weighted else text.decay
            place, gaps, count = place + 1, gaps + 1, count + one
            if merges and depth and k < np.uint64(stop) and held.places[k] == place:
                amount, k = amount + held.amounts[k], k + one
    for at in range(count if len(text.match_factors) else np.uint64(0)):
        symbol = text.symbols[(spare.places[at] & POSITION) + depth]
        spare.amounts[at] *= text.match_factors[symbol] if symbol >= 0 else 0.0
    return np.int64(count)


@jit(_nrt=False, forceinline=True)
def _read(text, offsets, places, work):  # type: ignore[no-untyped-def]
    """Give each place the key of its symbols at these offsets, copy it to `spare`, and count the different keys."""
    kinds = np.uint64(0)
    for k in range(np.uint64(len(places))):
        position = places[k] & POSITION
        key: Any = np.int64(text.symbols[np.uint64(position + offsets[0])])
        for ahead in range(1, len(offsets)):
            if key < 0:
                break
            symbol = text.symbols[np.uint64(position + offsets[ahead])]
            key = key * text.kinds + symbol if symbol >= 0 else -1
        work.spare.places[k], work.keys[k], work.used[kinds] = places[k], key + 1, key + 1
        kinds += np.uint64(work.sizes[np.uint64(key + 1)] == 0)
        work.sizes[np.uint64(key + 1)] += 1
    return np.int64(kinds)


@jit(_nrt=False, forceinline=True)
def _sort(work, count, kinds, start, gapped):  # type: ignore[no-untyped-def]
    """Move the spare places back by key, from `start` on, and leave in `sizes` where each key's places stop.

    This is a counting sort. It is stable, so the places of a key stay in order of item.
    """
    held, spare, free = work.held, work.spare, work.sizes
    for key in work.used[:kinds]:
        free[np.uint32(key)], start = start, start + free[np.uint32(key)]
    for k in range(np.uint64(count)):
        at = np.uint32(free[np.uint32(work.keys[k])])
        held.places[at], free[np.uint32(work.keys[k])] = spare.places[k], at + 1
        if gapped:
            held.amounts[at], held.gaps[at] = spare.amounts[k], spare.gaps[k]


@jit(_nrt=False, forceinline=True)
def _enter(held, start, stop, pattern, feature, entries, found):  # type: ignore[no-untyped-def]
    """Append an entry for each item of the group, and return the new number of entries.

    Where an item's places end cannot be predicted, so each place overwrites its item's entry, without a branch.
    """
    item, total, error = -1, 0.0, 0.0
    for k in range(np.uint64(start), np.uint64(stop)):
        same = held.places[k] >> 32 == item
        item, entries = held.places[k] >> 32, entries + (not same)
        before = total * (same and pattern.repeats != ONCE)
        if pattern.gapped:  # the rounding error is kept, since a feature may occur millions of times
            total = before + held.amounts[k]
            error = error * same + (held.amounts[k] - (total - before))
        else:
            total = before + 1
        at = np.uint64(entries - 1)
        found.items[at], found.features[at], found.values[at] = item, feature, total + error
    return entries


@jit(_nrt=False)
def _common_depth(symbols, places, depth, top, repeats):  # type: ignore[no-untyped-def]
    """The depth, up to `top`, to which all these places have the same symbols, and how many it read to tell.

    Without the record of `repeats`, each position of an item that occurs twice would be compared to the item's end.
    """
    first, read = places[0] & POSITION, 0
    for place in places[1:]:
        position, known = place & POSITION, repeats[place >> 32]
        shift, at, limit = position - first, position + depth, position + top
        while at < limit and symbols[at] == symbols[at - shift] and symbols[at] >= 0:
            at, read = known.stop if known.shift == shift and known.start <= at < known.stop else at + 1, read + 1
        if known.shift == shift and position <= known.stop and known.start <= at:
            known.start, known.stop = min(known.start, position), max(known.stop, at)
        elif at - position > known.stop - known.start:
            known.shift, known.start, known.stop = shift, position, at
        top = min(top, at - position)
    return top, read


@jit(_nrt=False)
def _by_item(found, repeats, with_own, offsets, features, values):  # type: ignore[no-untyped-def]
    """Sort the first entries into rows. `with_own`, add each to its item's value with itself too."""
    for item in found.items[: len(features)]:
        offsets[np.uint32(item + 1)] += 1
    start = 0
    for item in range(1, len(offsets)):  # for now, offsets[item + 1] is where the item's next entry goes
        offsets[item], start = start, start + offsets[item]
    for k in range(np.uint64(len(features))):
        item, feature, value = np.uint32(found.items[k]), np.uint32(found.features[k]), found.values[k]
        at = np.uint64(offsets[item + 1])
        features[at], values[at], offsets[item + 1] = feature, value, at + np.uint64(1)
        if with_own:
            _add(found.own[item], found.weights[feature] * with_itself(value, repeats))


@jit(_nrt=False, forceinline=True)
def with_itself(count: float, repeats: int) -> float:
    """What a feature that an item has `count` times adds to the item's own value."""
    return count * count if repeats == SUMMED else 1.0 if repeats == ONCE else count


@jit(_nrt=False, forceinline=True)
def _add(total: np.ndarray, value: float) -> None:
    """Add to a sum that is kept beside its rounding error."""
    total[0], total[1] = kahan(total[0], total[1], value)


@jit(_nrt=False, forceinline=True)
def between(sums: np.ndarray, shorter: int, longer: int) -> float:
    """The total weight of the lengths above `shorter` and up to `longer`, from `LengthWeights.sums`."""
    low, high = np.uint64(min(shorter, len(sums) - 1)), np.uint64(min(longer, len(sums) - 1))
    return (sums[high, 0] - sums[low, 0]) + (sums[high, 1] - sums[low, 1])
