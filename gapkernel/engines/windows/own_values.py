"""K(x, x) for a window kernel: for each item, for all the mutants of one, or for its overlapping slices.

It is a sum over the item's close pairs of windows, which are tallied by distance in integers so that no rounding adds
up. Finding them takes time quadratic in the size, so one genome among short reads would cost more than all the other
pairs. Long items therefore go through their shared features or the table, which are linear.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gapkernel.backends.costs import COSTS
from gapkernel.backends.growth import PLACE_BYTES, TEXT_BYTES, own_value
from gapkernel.core.options import Options
from gapkernel.core.threads import batches
from gapkernel.core.tile import DONE, STOP
from gapkernel.encoding.windows import Source
from gapkernel.engines.windows.bits import differing_bases
from gapkernel.engines.windows.diagonals import Sweeps
from gapkernel.engines.windows.gapped import pattern_counts, window_features, window_side
from gapkernel.engines.windows.screening import REVERSED, Grid, Screen, next_pairs, pair_seconds
from gapkernel.engines.windows.table.convolution import convolution_of, has_table, layout_of, runner
from gapkernel.engines.windows.table.feature_map import Postings
from gapkernel.engines.windows.weighting import Extent, Weighting, check_own_values
from gapkernel.jit import jit

BATCH = 2**16  # the symbols whose windows are read at a time


class OwnValues:
    """The values of some items, each by the way that is quickest for its size."""

    def __init__(self, weighting: Weighting, source: Source, options: Options) -> None:
        self.weighting, self.source = weighting, source
        self.ways, costs = zip(*self._costs(options), strict=True)
        seconds = np.array(costs)
        self.choices, self.seconds = seconds.argmin(axis=0).astype(np.uint8), float(seconds.min(axis=0).sum())

    def values(self, indices: np.ndarray, control: np.ndarray) -> np.ndarray:
        """The values of these items, in the unit of `weighting.weights`."""
        values, choices = np.zeros(len(indices)), self.choices[indices]
        calls, sizes = [], self.source.sizes[indices]
        for choice, way in enumerate(self.ways):
            taken = np.flatnonzero(choices == choice)
            calls += [taken[run] for run in batches(sizes[taken], BATCH)] if way in BATCHED else list(taken[:, None])
        for done, places in enumerate(places for places in calls if not control[STOP]):
            control[DONE], way = done / len(calls), self.ways[choices[places[0]]]
            values[places] = way(self.weighting, self.source.take(indices[places]), control)
        return values if control[STOP] else check_own_values(values)

    def _costs(self, options: Options) -> Iterator[tuple[Any, np.ndarray]]:
        """Each way that this kernel and these options allow, with its time for each item. The screen comes first."""
        weighting, sizes, strands = self.weighting, self.source.sizes, self.source.strands
        yield _by_screen, (screened := sizes * (sizes * (strands / 2 * pair_seconds(weighting)) + COSTS.near_base))
        if not weighting.center:
            each = Extent(1, np.maximum(sizes - weighting.length + 1, 0))
            reading = sizes * (strands * COSTS.window_find)
            yield _by_sweeps, reading + Sweeps.of(weighting, self.source).pair_seconds(each, each)
        if options.engine == "dp" or screened.max(initial=0) < min(COSTS.shared_start, COSTS.call):
            return  # the linear ways take longer than that to start
        if patterns := pattern_counts(weighting):
            steps = strands * sum((1 + kept / 5) * count for kept, count in patterns.items())
            start = COSTS.shared_start + sum(patterns.values()) * COSTS.shared_pattern
            yield _by_features, start + sizes * (steps * COSTS.shared_step)
        if has_table(weighting.length, self.source.symbols):
            layout = layout_of(weighting.length, strands == 2)
            # The choice may not depend on `n_jobs`, so room is left for a table in each of 64 threads.
            if 8 * layout.cells * min(len(sizes), 64) <= (options.max_memory or np.inf):
                start = COSTS.call + layout.seconds("float64")
                yield _by_table, start + sizes * (COSTS.table_posting + COSTS.table_window)


def own_bytes(strands: int, longest: int, total: int) -> int:
    """The working memory of `OwnValues.values`: a screen, and a batch of windows or the features of one item."""
    return Screen.bytes(longest) + strands * max(
        Sweeps.position_bytes * min(BATCH, total), (TEXT_BYTES + PLACE_BYTES + 24) * longest
    )


def _by_screen(weighting: Weighting, items: Source, control: np.ndarray) -> np.ndarray:
    return _slice_values(weighting, items, int(items.sizes.max()), 1, control)[:, 0]


def _by_sweeps(weighting: Weighting, items: Source, control: np.ndarray) -> np.ndarray:
    return Sweeps.of(weighting, items).own_values(items, control)


BATCHED = _by_screen, _by_sweeps  # the other ways take one item at a time


def _by_features(weighting: Weighting, item: Source, control: np.ndarray) -> float:
    return own_value(window_features(weighting, item.strands), window_side(item), control) / item.strands


def _by_table(weighting: Weighting, item: Source, control: np.ndarray) -> float:
    convolution, run = convolution_of(weighting, item.strands == 2, "float64"), runner(1, control)
    return Postings.of(convolution.layout, item, run).product(convolution, np.ones((1, 1)), run)[0, 0]


def slice_values(weighting: Weighting, s: Source, width: int, step: int, control: np.ndarray) -> np.ndarray:
    """K(x, x) for each whole slice x of `width` that starts at a multiple of `step`.

    Position weights would move with the slice, so a kernel that has them may ask only for slices of one window.
    """
    if width == s.length:  # a window meets only itself and its reverse complement
        windows, count = s.windows(1), s.sizes[0] - width + 1
        bases = sliding_window_view(windows.symbols, count)[:width, ::step]
        return weighting.lone_values(bases, s.strands == 2) * windows.weights[:count:step].astype(np.float64) ** 2
    together = max((width - weighting.length + 1) // step, 1)  # slices that overlap are screened as one stretch
    stretches, _ = s.cut(together * step, (together - 1) * step + width)
    values = _slice_values(weighting, stretches, width, (together - 1) * step + 1, control)
    return values[:, ::step].ravel()[: (s.sizes[0] - width) // step + 1]


def mutation_changes(weighting: Weighting, s: Source, control: np.ndarray) -> np.ndarray:
    """By [position, x], the change in K(s, s) when the base at that position has its two bits flipped by x."""
    windows, changes = s.windows(s.strands), np.zeros((s.sizes[0], 4))
    screen = Screen.of(s.length, weighting.reach + 2)  # a mutation that both windows hold may bring them closer by 2
    weights = np.pad(weighting.weights[0], (0, s.length))
    _add_changes(windows, windows.packed(), s.strands, screen, weights, control, changes)
    return changes


def _slice_values(weighting: Weighting, source: Source, width: int, count: int, control: np.ndarray) -> np.ndarray:
    """By [stretch, start], K(x, x) for the first `count` slices of `width`."""
    weights, windows = weighting.weights[0], source.windows(source.strands)
    screen, steps = Screen.of(source.length, len(weights) - 1), np.zeros((count + 1, len(weights)), np.int64)
    out = np.zeros((len(source.sizes), count))
    _add_slices(windows, source.strands, width - source.length + 1, screen, weights, steps, control, out)
    return out


@jit(_nrt=False)
def _add_slices(windows, strands, span, screen, weights, steps, control, out):  # type: ignore[no-untyped-def]
    """A slice has `span` windows, so windows i ≤ j are both in the slices from j − span + 1 to i.

    steps[slice, distance] is how much the slice's tally of pairs exceeds that of the slice before.
    """
    slices = out.shape[1]
    for item in range(len(out)):
        s, size = windows.offsets[item], (windows.offsets[item + 1] - windows.offsets[item]) >> strands - 1
        count, own = max(size - windows.length + 1, 0), windows.weights[s:]
        for i in range(min(span, count)):  # each window is paired with itself
            steps[0, 0] += np.int64(own[np.uint64(i)]) * own[np.uint64(i)]
        for i in range(min(slices - 1, count - span)):
            steps[i + 1, 0] = np.int64(own[i + span]) * own[i + span] - np.int64(own[i]) * own[i]
        for relation in range(strands):  # SAME, and then REVERSED
            grid, done = Grid(s, count, s + relation * size, count, relation), np.int64(0)
            while done >= 0:
                found, done = next_pairs(windows, grid, screen, control, done)
                for k in range(found):
                    pair = screen.pairs[k]
                    first, stop = np.uint64(max(pair.j - span + 1, 0)), np.uint64(min(pair.i + 1, slices))
                    if first < stop:
                        steps[first, pair.distance] += pair.weight
                        steps[stop, pair.distance] -= pair.weight
        for distance in range(len(weights)):
            tally = np.int64(0)
            for start in range(slices):
                tally, steps[start, distance] = tally + steps[start, distance], 0
                out[item, start] += weights[distance] * tally


@jit(_nrt=False)
def _add_changes(windows, packed, strands, screen, weights, control, changes):  # type: ignore[no-untyped-def]
    length, count = windows.length, max(len(changes) - windows.length + 1, 0)
    for relation in range(strands):
        grid, done = Grid(windows.offsets[0], count, relation * len(changes), count, relation), np.int64(0)
        while done >= 0:
            found, done = next_pairs(windows, grid, screen, control, done)
            for k in range(found):
                pair = screen.pairs[k]
                i, j = pair.i, pair.j
                if pair.distance == screen.reach and j - i >= length:
                    continue  # the windows share no position, so no one mutation makes them count
                difference = packed[i] ^ packed[len(packed) - length - j if relation == REVERSED else j]
                for first, stop in ((i, min(i + length, j)), (j, j + length)):
                    for at in range(first, stop):
                        flip = 1 << 2 * (i + length - 1 - at) if at < i + length else 0  # its low bit in each window
                        if at >= j:
                            flip ^= 1 << 2 * (at - j if relation == REVERSED else j + length - 1 - at)
                        for x in range(1, 4):
                            moved = np.uint64(differing_bases(difference ^ flip * x))
                            changes[np.uint64(at), x] += pair.weight * (weights[moved] - weights[pair.distance])
