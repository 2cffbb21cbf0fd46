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
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.cached import Cache, cached_property
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, batches, run_each
from gapkernel.core.tile import STOP
from gapkernel.encoding.windows import Source
from gapkernel.engines.windows.near.index import Index
from gapkernel.engines.windows.near.slabs import Slabs
from gapkernel.engines.windows.table.convolution import MOST_TABLE_LENGTH
from gapkernel.engines.windows.weighting import Weighting, inverse_root
from gapkernel.jit import jit

BATCH, CELLS = 2**13, 2**19  # the most bases of the queries that go through a group together, and their most values
LONGEST_SUM = 2**12  # `Slabs` add floats, once for each window, and more could leave the error bound
SAME = 2.0**-46  # as in `RbfEngine`, a distance below this share of K(s, s) + K(t, t) is that of equal items


class Groups:
    """A model's items in runs, each of which is sorted as one `kind`, and kept while the cache has room."""

    def __init__(self, kind: Any, weighting: Weighting, items: Source, cache: Cache) -> None:
        self.kind, self.weighting, self.items, self.cache = kind, weighting, items, cache
        self.total, self.longest = int(items.sizes.sum()), int(items.sizes.max())
        bases = min(kind.most_bases, cache.room // kind.scratch_bytes)
        # The sums of `Index.by_position` for each item take as much room as 2 · length bases.
        self.runs = batches(items.sizes.clip(max(bases / kind.most_items, 2 * items.length)), bases)
        self.bytes = sum(map(self._bytes, self.runs))
        self.scratch = kind.scratch_bytes * max(min(bases, max(self.total, CELLS)), self.longest)
        self.most_queries = max(min(CELLS, bases) // max(run.stop - run.start for run in self.runs), 1)

    def sorted(self, run: slice) -> Any:
        build = partial(self.kind, self.weighting, self.items.take(run))
        return self.cache((self.kind, run.start), build, self._bytes(run))

    def threads(self, options: Options) -> int:
        return options.threads_within(self.scratch, self.cache.room)

    def seconds(self, bases: int, count: int, farther: int = 0) -> float:
        """The time to score `count` queries with so many bases in all, if windows may be `farther` than the reach."""
        groups, length, reach = len(self.runs), self.items.length, self.weighting.reach + farther
        windows = max(bases / max(count, 1) - length + 1, 1)
        each = groups * self.kind.seconds(length, reach, self.items.strands, self.total // groups, windows)
        unkept = max(1 - self.cache.room / self.bytes, 0)  # these groups are sorted again for each batch
        sorting = unkept * self.total * COSTS.near_sort * (1 + bases // BATCH)
        return groups * COSTS.call + sorting + count * (each + len(self.items.sizes) * COSTS.near_value)

    def tasks(self, queries: Source) -> Iterator[tuple[slice, slice]]:
        """Each batch of the queries with each run."""
        most = max(min(BATCH, self.cache.room // Index.scratch_bytes // 4), 1)
        return product(batches(queries.sizes.clip(most / self.most_queries), most), self.runs)

    def _bytes(self, run: slice) -> int:
        return self.kind.base_bytes(self.weighting) * int(self.items.sizes[run].sum()) + 2**15


@dataclass(frozen=True, eq=False)
class IndexedItems:
    """It answers as `TableWeights` does, and also gives scores."""

    weighting: Weighting
    items: Source
    find_own: Callable[[], np.ndarray]  # gives K(x, x) for each item
    weights: np.ndarray  # by [output, item]
    normalize: bool
    gamma: float | None  # None for a linear model
    cache: Cache  # its room is for the groups that are kept, and the threads have as much again

    def plan(self, queries: Source) -> tuple[Groups, float]:
        """For the scores of these queries, the quicker kind of groups and its time."""
        kinds = [self.index, self.slabs] if self._suits_slabs(int(queries.sizes.max(initial=0))) else [self.index]
        seconds = {groups: groups.seconds(int(queries.sizes.sum()), len(queries.sizes)) for groups in kinds}
        return min(seconds.items(), key=lambda choice: choice[1])

    def scores(self, items: Source, own: np.ndarray, options: Options) -> np.ndarray:
        out, (groups, seconds) = np.zeros((len(own), len(self.weights))), self.plan(items)

        def score(batch: slice, run: slice, control: np.ndarray) -> tuple[int, np.ndarray]:
            return batch.start, self._sums(groups.sorted(run).values(items.take(batch), control), own[batch], run)

        return self._added(score, groups, items, out, seconds, options, "scores")

    def parts(self, items: Source, own: np.ndarray, hypothetical: bool, options: Options) -> np.ndarray:
        """An item's g(K) − g(0) is divided in the proportions of K, as `kernels/algebra/attribution.py` says."""
        shares, offsets = np.array(self.weighting.shares(hypothetical), np.float64), np.append(0, items.sizes.cumsum())
        out, (groups, seconds) = np.zeros((offsets[-1], 4, len(self.weights))), self.plan(items)

        def spread(batch: slice, run: slice, control: np.ndarray) -> tuple[int, np.ndarray]:
            group, weights, queries = groups.sorted(run), self.weights[:, run], items.take(batch)
            raw = group.values(queries, control)
            values, factors = self._values(raw.copy(), own[batch], run), np.outer(*self._scales(own[batch], run))
            if self.gamma is not None:  # g(0) is g(K) · exp(−gamma · K)
                gains = values * -np.expm1(-self.gamma * factors * raw, where=values > 0, out=np.zeros_like(raw))
                factors = np.divide(gains, raw, where=raw != 0, out=np.zeros_like(raw))
            parts = np.zeros((queries.sizes.sum(), *out.shape[1:]))
            for k, part in enumerate(np.split(parts, queries.sizes.cumsum()[:-1])):
                group.spread(queries.take(slice(k, k + 1)), shares, weights * factors[k], control, part)
                if self.gamma is not None and not hypothetical:  # g(0) belongs to no position, so all share it
                    part[:, 0] += (weights * (values[k] - gains[k])).sum(axis=1) / max(len(part), 1)
            return offsets[batch.start], parts

        return self._added(spread, groups, items, out, 3 * seconds, options, "attribution")

    def changes(self, s: Source, own: np.ndarray, mutated: np.ndarray, options: Options) -> np.ndarray:
        # Where two windows agree, all three flips add 1 to their distance. Where they differ, one flip takes 1 away.
        steps = np.diff(self.weighting.weights[0], prepend=0, append=[0, 0])
        shares, out = np.stack([steps[1:], -steps[:-1]], axis=1), np.zeros((*mutated.shape, len(self.weights)))

        def change(_: slice, run: slice, control: np.ndarray) -> tuple[int, np.ndarray]:
            index, changes = self.index.sorted(run), np.zeros(out.shape)
            raw = index.values(s, control)
            for positions, gains in index.by_position(s, shares, control):
                gains[:, 0] += raw
                changes[positions, 1:] = self._sums(gains[:, 1:] + gains[:, :1], mutated[positions, 1:], run)
            changes[:, 1:] -= self._sums(raw, own, run)
            return 0, changes

        seconds = 4 * self.index.seconds(len(out), 1, farther=1)
        return self._added(change, self.index, s, out, seconds, options, "mutations")

    def slices(self, s: Source, begins: np.ndarray, span: int, own: np.ndarray, control: np.ndarray) -> np.ndarray:
        # The slices' ends cut the windows into stretches, and a slice's kernel is a difference of their running sums.
        cuts, scores = np.union1d(begins, begins + span), np.zeros((len(begins), len(self.weights)))
        starts = np.append(0, cuts[:-1])
        stretches = s._replace(starts=s.starts + starts, sizes=cuts - starts + s.length - 1, middles=s.middles - starts)
        for run in (run for run in self.index.runs if not control[STOP]):
            sums = self.index.sorted(run).values(stretches, control)
            for row in range(1, len(sums)):  # several times as quick as `cumsum` along this axis
                sums[row] += sums[row - 1]
            scores += self._sums(sums[cuts.searchsorted(begins + span)] - sums[cuts.searchsorted(begins)], own, run)
        return scores

    def scan_plan(self, width: int, step: int, options: Options) -> tuple[int, int, float]:
        together = max(min(self.index.most_queries, max(BATCH, 4 * width) // step), 1)
        return together, self.index.threads(options), self.index.seconds(width, 1) / width

    @cached_property
    def index(self) -> Groups:
        return Groups(Index, self.weighting, self.items, self.cache)

    @cached_property
    def slabs(self) -> Groups:
        return Groups(Slabs, self.weighting, self.items, self.cache)

    @cached_property
    def _own(self) -> np.ndarray:
        return self.find_own()

    def _added(
        self, work: Callable[..., tuple[int, np.ndarray]], groups: Groups, queries: Source, out: np.ndarray,
        seconds: float, options: Options, label: str,
    ) -> np.ndarray:  # fmt: skip
        """Add to `out` the rows that `work(batch, run, control)` gives for each task, from the place that it names."""

        def add(result: tuple[int, np.ndarray]) -> None:
            out[result[0] :][: len(result[1])] += result[1]

        _ = self._own  # it is found on this thread, which hears Ctrl-C
        tasks, threads, bar = groups.tasks(queries), groups.threads(options), Progress(options.progress, label)
        run_each(lambda task, control: work(*task, control), tasks, add, threads=threads, seconds=seconds, progress=bar)
        return out

    def _suits_slabs(self, longest: int) -> bool:
        """`rbf` magnifies their rounding by gamma · K(s, s). Attribution holds sums for each window of the query."""
        length, magnified = self.weighting.length, (self.gamma or 0) * (1 if self.normalize else np.inf)
        exact = max(longest, self.index.longest) * max(magnified, 1) <= LONGEST_SUM
        sums = 64 * max(length + 1, 8) * (length + 1) * longest
        return exact and length <= MOST_TABLE_LENGTH and sums <= self.cache.room / 2

    def _scales(self, own: np.ndarray, run: slice) -> list[np.ndarray]:
        """What normalises each query and each item."""
        return [inverse_root(side) if self.normalize else np.ones(len(side)) for side in (own.ravel(), self._own[run])]

    def _values(self, raw: np.ndarray, own: np.ndarray, run: slice) -> np.ndarray:
        """Turn the raw kernel into the model's, in place. Its axes are those of `own`, and then the items."""
        table, scales = raw.reshape(own.size, -1), self._scales(own, run)
        if self.gamma is None:
            table *= np.outer(*scales)
        else:
            sides = own.ravel(), self._own[run]
            _apply_rbf(table, *scales, *(np.sign(side) if self.normalize else side for side in sides), self.gamma)
        return raw

    def _sums(self, raw: np.ndarray, own: np.ndarray, run: slice) -> np.ndarray:
        """A group's part of the scores. BLAS is not used, since its bits depend on its threads."""
        return np.einsum("...j,oj->...o", self._values(raw, own, run), self.weights[:, run])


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
