"""The subsequences that contribute most to one pair's value, exactly, by branch and bound over prefixes.

A depth-first search grows a prefix a symbol at a time, and drops it once a bound on its best ending falls below the
weakest contribution kept. The bound lets each position choose its own best ending, so it is tight for short lengths or
small decays. Finding the most frequent subsequence is hard in general, so the search has a limit of steps.
"""

from __future__ import annotations

import heapq
import math
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from gapkernel.advice import advice
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.jit import jit
from gapkernel.numerics.compiled import ONE, ZERO, larger, magnitude, pack, plus, settled, times, unpack
from gapkernel.numerics.wide import Wide

MOST_STEPS = 4e8  # a step is one position or match looked at for one prefix; this many take a few seconds
STEPS_PER_PREFIX = 2000  # Python's own time for a prefix, counted in steps
TIE = 1e-12  # in log2: a bound this close to the weakest feature kept can only tie with it

Spelling = tuple[int, ...]


class Matched(NamedTuple):
    """Which symbols an item's codes match, as the entries of a sparse table, sorted by code."""

    codes: np.ndarray
    symbols: np.ndarray
    strengths: np.ndarray


class SearchedItem(NamedTuple):
    """One item, and which symbols each of its codes matches: entries starts[code] to starts[code + 1]."""

    codes: np.ndarray
    starts: np.ndarray
    symbols: np.ndarray
    strengths: np.ndarray  # the similarity times match_decay and the code's match weight
    symbol_count: int
    gaps: np.ndarray  # the decay of a skipped symbol, by code
    decays: np.ndarray  # the largest of those to the power k, at index k


class SearchTooLongError(ValueError):
    """Finding the most frequent subsequence is hard in general, so the search has a limit."""


def best_subsequences(
    recurrence: Recurrence, row: Sequences, column: Sequences, matched: Matched, top: int
) -> list[tuple[Spelling, Wide]]:
    """The `top` subsequences of s, in the order of their codes, with their raw contributions.

    s and t are the one item of `row` and of `column`, and `matched` is for the codes of t.
    """
    s, t = row[0], column[0]
    longest, count = min(len(s), len(t)), int(s.max()) + 1
    shared = np.unique(matched.symbols)
    sides = [
        _side(recurrence, item, entries, count)
        for item, entries in ((row, Matched(shared, shared, np.ones(len(shared)))), (column, matched))
    ]
    weights = recurrence.lengths.weights(longest)
    prospects = [_prospects(side, weights, recurrence.lengths.covers(longest) and longest > 16) for side in sides]
    factors = pack(Wide.of(weights))
    steps = STEPS_PER_PREFIX + sum(len(side.codes) + 2 * len(side.symbols) + count for side in sides)

    best = _Best(top)
    stack: list[tuple[float, Spelling, list[np.ndarray]]] = [(math.inf, (), [np.full(len(x), ONE) for x in (s, t)])]
    prefixes_left = MOST_STEPS // steps
    while stack:
        bound, prefix, reaches = stack.pop()
        if bound <= best.bar:
            continue
        if (prefixes_left := prefixes_left - 1) < 0:
            cause = f"these items share too many subsequences of similar weight to find the best {top} exactly"
            way_out = "use a smaller length, decay or top, or $top for the weights of the tokens alone"
            raise SearchTooLongError(advice(cause, way_out, top=0))
        if prefix:
            reaches = [extend(side, reach, prefix[-1]) for side, reach in zip(sides, reaches, strict=True)]
        depth = len(prefix)
        values, bounds = np.full(count, factors[depth]), np.zeros(count)
        for side, reach, prospect in zip(sides, reaches, prospects, strict=True):
            weigh(side, reach, prospect[depth], values, bounds)
        # The most promising symbol goes last, so that it is tried first and raises the bar early.
        hopeful = sorted((bounds[symbol], symbol) for symbol in (bounds > best.bar).nonzero()[0].tolist())
        for bound, symbol in hopeful:
            best.offer((*prefix, symbol), values[symbol])
            if depth + 1 < len(weights):
                stack.append((bound, (*prefix, symbol), reaches))
    return [(spelling, unpack(np.asarray(value))) for _, spelling, value in sorted(best.heap, key=itemgetter(1))]


class _Best:
    """The `top` largest contributions so far."""

    def __init__(self, top: int) -> None:
        self.top, self.bar = top, -math.inf  # log2 of what a newcomer must beat
        self.heap: list[tuple[tuple[float, float], Spelling, complex]] = []

    def offer(self, spelling: Spelling, value: complex) -> None:
        if not value.real:
            return
        sign = math.copysign(1, value.real)
        entry = (sign, sign * (math.log2(abs(value.real)) + value.imag)), spelling, value
        (heapq.heappush if len(self.heap) < self.top else heapq.heappushpop)(self.heap, entry)
        sign, size = self.heap[0][0]
        if len(self.heap) == self.top and sign > 0:
            self.bar = size + TIE


def _side(recurrence: Recurrence, item: Sequences, matched: Matched, symbol_count: int) -> SearchedItem:
    codes, (weights, gaps) = item[0], recurrence.token_weights(item.tokens)
    starts = np.searchsorted(matched.codes, np.arange(codes.max() + 2))
    strengths = pack(Wide.of(matched.strengths) * Wide.of(weights[matched.codes]) * Wide.of(recurrence.match_decay))
    decays = pack(Wide.of(gaps[codes].max()) ** np.arange(len(codes) + 1))
    return SearchedItem(
        codes, starts, matched.symbols.astype(np.int64), strengths, symbol_count, pack(Wide.of(gaps)), decays
    )


def _prospects(side: SearchedItem, weights: np.ndarray, every_length: bool) -> list[np.ndarray]:
    """The bounds of `fill_prospects` for a prefix of n symbols, at index n − 1.

    The two sides' bounds are multiplied, so each takes the square root of a length's weight.
    """
    if every_length:
        prospects = np.full(len(side.codes), ZERO)
        fill_prospects(side, ONE, prospects, prospects)
        return [prospects] * len(weights)
    table = np.full((len(weights) + 1, len(side.codes)), ZERO)
    for depth, stopping in reversed(list(enumerate(pack(Wide.of(np.sqrt(weights)))))):
        fill_prospects(side, stopping, table[depth + 1], table[depth])
    return list(table)


@jit
def fill_prospects(side: SearchedItem, stopping: complex, later: np.ndarray, prospects: np.ndarray) -> None:
    """prospects[a] bounds the factor by which any one suffix can multiply an occurrence of a prefix that ends at a.

    The bound is the larger of `stopping`, for the empty suffix, and the best that one more symbol can do:

        max over symbols c of   Σ_{b > a} decay^(b − a − 1) · |strength of c at b| · later[b]

    `later` is the same bound for a prefix of one more symbol, and may be `prospects` itself. It is only a bound because
    each position picks its own suffix. `sums[c]` is the sum for c as it stood at `seen[c]`, where c last occurred.
    """
    sums, seen = np.full(side.symbol_count, ZERO), np.full(side.symbol_count, len(side.codes))
    best = ZERO
    for a in range(len(side.codes) - 1, -1, -1):
        prospects[a] = larger(stopping, best)
        best = times(best, side.decays[1])
        code = side.codes[a]
        for entry in range(side.starts[code], side.starts[code + 1]):
            symbol = side.symbols[entry]
            earlier = times(sums[symbol], side.decays[seen[symbol] - a])
            sums[symbol], seen[symbol] = plus(earlier, times(magnitude(side.strengths[entry]), later[a])), a
            best = larger(best, sums[symbol])
        best = settled(best)


@jit
def extend(side: SearchedItem, reach: np.ndarray, symbol: int) -> np.ndarray:
    """The reach of the prefix with `symbol` appended.

    A prefix's reach at position a is the weight of its occurrences before a, decayed for the gap up to a.
    """
    strength = np.full(len(side.starts) - 1, ZERO)
    for code in range(len(strength)):
        for entry in range(side.starts[code], side.starts[code + 1]):
            if side.symbols[entry] == symbol:
                strength[code] = side.strengths[entry]
    extended, carried = np.empty_like(reach), ZERO
    for a in range(len(reach)):
        extended[a] = carried
        carried = plus(times(carried, side.gaps[side.codes[a]]), times(reach[a], strength[side.codes[a]]))
    return extended


@jit
def weigh(side: SearchedItem, reach: np.ndarray, prospects: np.ndarray, values: np.ndarray, bounds: np.ndarray) -> None:
    """For each next symbol, multiply `values` by φ of the longer prefix, and add log2 of a bound to `bounds`.

    That bound is on |φ| of every subsequence that starts with the longer prefix. Positions are first summed by code.
    """
    code_values, code_bounds = np.full(len(side.starts) - 1, ZERO), np.full(len(side.starts) - 1, ZERO)
    for a in range(len(reach)):
        code = side.codes[a]
        code_values[code] = plus(code_values[code], reach[a])
        code_bounds[code] = plus(code_bounds[code], times(magnitude(reach[a]), prospects[a]))
    own_values, own_bounds = np.full(side.symbol_count, ZERO), np.full(side.symbol_count, ZERO)
    for code in range(len(code_values)):
        for entry in range(side.starts[code], side.starts[code + 1]):
            symbol, strength = side.symbols[entry], side.strengths[entry]
            own_values[symbol] = plus(own_values[symbol], times(code_values[code], strength))
            own_bounds[symbol] = plus(own_bounds[symbol], times(code_bounds[code], magnitude(strength)))
    for symbol in range(side.symbol_count):
        values[symbol] = settled(times(values[symbol], own_values[symbol]))
        bounds[symbol] += math.log2(own_bounds[symbol].real) + own_bounds[symbol].imag
