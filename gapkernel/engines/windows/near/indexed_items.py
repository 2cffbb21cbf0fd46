"""A DNA model that has no table of windows, such as one on `rbf`: its answers from its items' sorted windows.

A score is Σ_j weights[j] · g(K(s, item j)), so every answer is a sum over groups of items, which are sorted once and
kept. One pass over a query's close windows gives K for each item of a group. For attribution, a second pass spreads
them over the positions, times the factor that g gives to their item. For mutations, the windows within one more
mismatch give each mutant's K. An `Index` can do all of this, and `Slabs` are quicker for whole sequences.

The groups depend on the items and `max_memory` alone, and their results are added in order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.cached import Cache, cached_property
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import STOP
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.windows.near.index import OWNER_BITS, Index, labels_of
from gapkernel.engines.windows.near.slabs import Slabs
from gapkernel.engines.windows.positions import Source, inverse_root
from gapkernel.engines.windows.table.layout import MOST_TABLE_LENGTH
from gapkernel.jit import jit

# A group has at most this many bases and items. An index is quickest while its sums by position stay in the cache.
GROUPS = {Index: (2**18, 2**11), Slabs: (2**21, 2**OWNER_BITS)}
SCRATCH_BYTES = {Index: 256, Slabs: 128}  # for each of those bases, while the group is sorted or searched
BATCH, CELLS = 2**13, 2**19  # the most bases of the queries that go through a group together, and their most values
LONGEST_SUM = 2**12  # `Slabs` add floats, once for each window, and more could leave the error bound
SAME = 2.0**-46  # as in `RbfEngine`, a distance below this share of K(s, s) + K(t, t) is that of equal items

Group = tuple[Any, int, int]  # the class of its sorted windows, its first item, and the item after its last


class Queries(NamedTuple):
    """Some items end to end."""

    first: int  # the first item's number
    offsets: np.ndarray
    windows: np.ndarray  # by position, as from `Source.windows`
    weights: np.ndarray
    own: np.ndarray  # by item


@dataclass(frozen=True, eq=False)
class IndexedItems(Source):
    items: Sequences
    find_own: Callable[[], np.ndarray]  # gives K(x, x) for each item
    weights: np.ndarray  # by [output, item]
    normalize: bool
    gamma: float | None  # None for a linear model
    room: int  # the bytes for the groups that are kept, and as many again for the threads

    @cached_property
    def least_room(self) -> int:
        return SCRATCH_BYTES[Index] * max(self.items.longest, LONGEST_SUM)

    def plan(self, queries: Sequences, options: Options) -> tuple[Any, float, int, int]:
        """For the scores of these queries, the quicker class of group, its time and threads, and the memory."""
        kinds = [Index, Slabs] if self._suits_slabs(queries.longest) else [Index]
        seconds = {kind: self.seconds(kind, queries.total, len(queries)) for kind in kinds}
        kind = min(kinds, key=seconds.__getitem__)
        threads, kept = self._threads(kind, options), min(sum(map(self._bytes, self._groups[kind])), self.room)
        return kind, seconds[kind], threads, kept + threads * self._scratch(kind)

    def seconds(self, kind: Any, bases: int, count: int, farther: int = 0) -> float:
        """The time to score `count` queries with so many bases in all, if windows may be `farther` than the reach."""
        groups, length, reach = self._groups[kind], self.weighting.length, self.weighting.reach + farther
        windows, strands = max(bases / max(count, 1) - length + 1, 1), 1 + self.alphabet.stranded
        each = len(groups) * kind.seconds(length, reach, strands, self.items.total // len(groups), windows)
        unkept = max(1 - self.room / sum(map(self._bytes, groups)), 0)  # these groups are sorted again for each batch
        sorting = unkept * self.items.total * COSTS.near_sort * (1 + bases // BATCH)
        return len(groups) * COSTS.call + sorting + count * (each + len(self.items) * COSTS.near_value)

    def scores(self, items: Sequences, own: np.ndarray, options: Options) -> np.ndarray:
        def score(queries: Queries, group: Group, control: np.ndarray) -> tuple[int, np.ndarray]:
            raw = self._sorted(group).values(queries.windows, queries.weights, queries.offsets, control)
            return queries.first, self._sums(raw, queries.own, group)

        out = np.zeros((len(items), self.outputs))
        return self._added(score, items, own, out, *self.plan(items, options)[:2], options, "scores")

    def parts(self, items: Sequences, own: np.ndarray, hypothetical: bool, options: Options) -> np.ndarray:
        """An item's g(K) − g(0) is divided in the proportions of K, as `kernels/algebra/attribution.py` says."""
        shares = np.array(self.weighting.shares(hypothetical), np.float64)

        def spread(queries: Queries, group: Group, control: np.ndarray) -> tuple[int, np.ndarray]:
            windows, weights = self._sorted(group), self.weights[:, group[1] : group[2]]
            raw = windows.values(queries.windows, queries.weights, queries.offsets, control)
            values, factors = self._values(raw.copy(), queries.own, group), np.outer(*self._scales(queries.own, group))
            if self.gamma is not None:  # g(0) is g(K) · exp(−gamma · K)
                gains = values * -np.expm1(-self.gamma * factors * raw, where=values > 0, out=np.zeros_like(raw))
                factors = np.divide(gains, raw, where=raw != 0, out=np.zeros_like(raw))
            parts = np.zeros((len(queries.windows), 4, self.outputs))
            for k, some in enumerate(map(slice, queries.offsets[:-1], queries.offsets[1:])):
                found = windows.spread(
                    queries.windows[some], queries.weights[some], shares, weights * factors[k], control
                )
                if control[STOP]:
                    break
                parts[some] = found
                if self.gamma is not None and not hypothetical:  # g(0) belongs to no position, so all share it
                    parts[some, 0] += (weights * (values[k] - gains[k])).sum(axis=1) / max(len(found), 1)
            return items.offsets[queries.first], parts if hypothetical else parts.sum(axis=1)

        out = np.zeros((items.total, 4, self.outputs) if hypothetical else (items.total, self.outputs))
        kind, seconds, *_ = self.plan(items, options)
        return self._added(spread, items, own, out, kind, 3 * seconds, options, "attribution")

    def changes(self, s: Sequences, own: np.ndarray, mutated: np.ndarray, options: Options) -> np.ndarray:
        # Where two windows agree, all three flips add 1 to their distance. Where they differ, one flip takes 1 away.
        steps = np.diff(self.weighting.weights[0], prepend=0, append=[0, 0])
        shares = np.stack([steps[1:], -steps[:-1]], axis=1)

        def change(query: Queries, group: Group, control: np.ndarray) -> tuple[int, np.ndarray]:
            index, out, first = self._sorted(group), np.zeros((s.total, 4, self.outputs)), 0
            raw = index.values(query.windows, query.weights, query.offsets, control)
            for gains in index.by_position(query.windows, query.weights, shares, control):
                some, first = slice(first, first + len(gains)), first + len(gains)
                gains[:, 0] += raw
                out[some, 1:] = self._sums(gains[:, 1:] + gains[:, :1], mutated[some, 1:], group)
            out[:, 1:] -= self._sums(raw, own, group)
            return 0, out

        out, seconds = np.zeros((s.total, 4, self.outputs)), 4 * self.seconds(Index, s.total, 1, farther=1)
        return self._added(change, s, own, out, Index, seconds, options, "mutations")

    def slices(self, s: Sequences, begins: np.ndarray, span: int, own: np.ndarray, control: np.ndarray) -> np.ndarray:
        # The slices' ends cut the windows into runs, and a slice's kernel is a difference of the runs' running sums.
        cuts, scores = np.union1d(begins, begins + span), np.zeros((len(begins), self.outputs))
        windows, weights = (array[: cuts[-1]] for array in self.windows(s))
        for group in (group for group in self._groups[Index] if not control[STOP]):
            sums = self._sorted(group).values(windows, weights, np.append(0, cuts), control)
            for row in range(1, len(sums)):  # several times as quick as `cumsum` along this axis
                sums[row] += sums[row - 1]
            scores += self._sums(sums[cuts.searchsorted(begins + span)] - sums[cuts.searchsorted(begins)], own, group)
        return scores

    def scan_plan(self, width: int, step: int, options: Options) -> tuple[int, int, float]:
        together = max(min(self._most_queries(Index), max(BATCH, 4 * width) // step), 1)
        return together, self._threads(Index, options), self.seconds(Index, width, 1) / width

    @cached_property
    def _own(self) -> np.ndarray:
        return self.find_own()

    @cached_property
    def _groups(self) -> dict[Any, list[Group]]:
        # The sums of `Index.by_position` for each item take as much room as this many bases.
        most = {kind: min(GROUPS[kind][1], self._bases(kind) // self.weighting.length // 2) for kind in GROUPS}
        return {kind: [(kind, *run) for run in _runs(self.items, self._bases(kind), most[kind])] for kind in GROUPS}

    @cached_property
    def _cache(self) -> Cache:
        return Cache(self.room)

    def _bases(self, kind: Any) -> int:
        return min(GROUPS[kind][0], self.room // SCRATCH_BYTES[kind])

    def _scratch(self, kind: Any) -> int:
        return SCRATCH_BYTES[kind] * max(min(self._bases(kind), max(self.items.total, CELLS)), self.items.longest)

    def _threads(self, kind: Any, options: Options) -> int:
        return options.threads_within(self._scratch(kind), self.room)

    def _most_queries(self, kind: Any) -> int:
        return max(min(CELLS, self._bases(kind)) // max(stop - first for _, first, stop in self._groups[kind]), 1)

    def _suits_slabs(self, longest: int) -> bool:
        """`rbf` magnifies their rounding by gamma · K(s, s). Attribution holds sums for each window of the query."""
        length, magnified = self.weighting.length, (self.gamma or 0) * (1 if self.normalize else np.inf)
        exact = max(longest, self.items.longest) * max(magnified, 1) <= LONGEST_SUM
        return exact and length <= MOST_TABLE_LENGTH and 64 * length * (length + 1) * longest <= self.room / 2

    def _bytes(self, group: Group) -> int:
        """A bound for what is kept. An `Index` holds both strands twice, and a long window needs more bytes."""
        kind, first, stop = group
        entry = (4 if self.weighting.center else 2) + (2 if kind is Slabs or self.weighting.length <= 11 else 8)
        return (4 if kind is Index else 1) * (entry + 1) * int(
            self.items.offsets[stop] - self.items.offsets[first]
        ) + 2**15

    def _sorted(self, group: Group) -> Any:
        def build() -> Any:
            kind, items = group[0], self.items.take(np.arange(*group[1:]))
            windows, weights = self.windows(items)
            labels = labels_of(np.repeat(np.arange(len(items)), items.sizes)[weights > 0], weights[weights > 0])
            return kind(self.weighting, self.alphabet.stranded, windows[weights > 0], labels, len(items))

        return self._cache(group, build, self._bytes(group))

    def _added(
        self, work: Callable[[Queries, Group, np.ndarray], tuple[int, np.ndarray]], items: Sequences, own: np.ndarray,
        out: np.ndarray, kind: Any, seconds: float, options: Options, label: str,
    ) -> np.ndarray:  # fmt: skip
        """Add to `out` the rows that `work` gives for each batch of queries and each group, from the place it names."""

        def tasks() -> Iterator[tuple[Queries, Group]]:
            for first, stop in _runs(items, min(BATCH, self._bases(Index) // 4), self._most_queries(kind)):
                some = items.take(np.arange(first, stop))
                queries = Queries(first, some.offsets, *self.windows(some), own[first:stop])
                yield from ((queries, group) for group in self._groups[kind])

        def add(result: tuple[int, np.ndarray]) -> None:
            out[result[0] :][: len(result[1])] += result[1]

        def share(task: tuple[Queries, Group]) -> float:
            return len(task[0].own) / len(items) / len(self._groups[kind])

        _, threads, progress = self._own, self._threads(kind, options), Progress(options.progress, label)
        run_each(
            lambda task, control: work(*task, control), tasks(), add,
            threads=threads, seconds=seconds, share=share, progress=progress,
        )  # fmt: skip
        return out

    def _scales(self, own: np.ndarray, group: Group) -> tuple[np.ndarray, np.ndarray]:
        """What normalises each query and each item."""
        sides = own.ravel(), self._own[group[1] : group[2]]
        return tuple(inverse_root(side) if self.normalize else np.ones(len(side)) for side in sides)  # type: ignore[return-value]

    def _values(self, raw: np.ndarray, own: np.ndarray, group: Group) -> np.ndarray:
        """Turn the raw kernel into the model's, in place. Its axes are those of `own`, and then the items."""
        table, scales = raw.reshape(own.size, -1), self._scales(own, group)
        if self.gamma is None:
            table *= np.outer(*scales)
        else:
            sides = own.ravel(), self._own[group[1] : group[2]]
            _apply_rbf(table, *scales, *(np.sign(side) if self.normalize else side for side in sides), self.gamma)
        return raw

    def _sums(self, raw: np.ndarray, own: np.ndarray, group: Group) -> np.ndarray:
        """The group's part of the scores. BLAS is not used, since its bits depend on its threads."""
        return np.einsum("...j,oj->...o", self._values(raw, own, group), self.weights[:, group[1] : group[2]])


def _runs(items: Sequences, symbols: int, count: int) -> Iterator[tuple[int, int]]:
    """The bounds of runs of at most `count` items with at most so many symbols, or of one item that has more."""
    first = 0
    while first < len(items):
        fitting = int(items.offsets.searchsorted(items.offsets[first] + symbols, "right")) - 1
        yield first, (stop := max(min(fitting, first + count), first + 1))
        first = stop


@jit(_nrt=False, fastmath={"contract"})
def _apply_rbf(raw, row_scales, scales, row_own, own, gamma):  # type: ignore[no-untyped-def]
    for row in range(len(raw)):
        values, scale, first = raw[row], row_scales[row], row_own[row]
        for item in range(len(values)):
            middle = (first + own[item]) / 2
            exponent = values[item] * scale * scales[item] - middle
            values[item] = _exp(gamma * exponent if abs(exponent) > 2 * SAME * middle else 0.0)


LN2_HIGH = 0.693147180369123816490  # it has few bits, so that its multiples are exact
LN2_LOW = 1.90821492927058770002e-10  # the rest of ln 2
ROUNDER = 1.5 * 2**52 + 1023  # adding it rounds to a whole number, and leaves that in the low bits, as an exponent
TAYLOR = tuple(1 / math.factorial(n) for n in reversed(range(14)))


@jit(_nrt=False, inline="always")
def _exp(x: float) -> float:
    """exp(x) = 2^n · exp(x − n · ln 2), or 0 where that is denormal. Unlike the C library's, it is vectorised."""
    x = min(max(x, -709.0), 710.0)  # n is then the exponent of 0 or of infinity at most
    rounded = np.float64(x * (1 / math.log(2)) + ROUNDER)
    rest, odd, even = x - (rounded - ROUNDER) * LN2_HIGH - (rounded - ROUNDER) * LN2_LOW, 0.0, 0.0
    for n in range(0, len(TAYLOR), 2):  # as two sums, which do not wait for each other
        odd, even = odd * (rest * rest) + TAYLOR[n], even * (rest * rest) + TAYLOR[n + 1]
    return (odd * rest + even) * np.int64(rounded.view(np.int64) << 52).view(np.float64)
