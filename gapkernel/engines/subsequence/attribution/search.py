"""The subsequences that contribute most to one pair's value, exactly, by branch and bound over prefixes."""

from __future__ import annotations

import heapq
import math
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.attribution.prefixes import Side, extend, fill_prospects, weigh
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.packed import ONE, ZERO, pack, unpack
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
            raise SearchTooLongError(
                f"these items share too many subsequences of similar weight to find the best {top} exactly; "
                f"use a smaller length, decay or top, or top=0 for the weights of the tokens alone"
            )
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


def _side(recurrence: Recurrence, item: Sequences, matched: Matched, symbol_count: int) -> Side:
    codes, (weights, gaps) = item[0], recurrence.token_weights(item.tokens)
    starts = np.searchsorted(matched.codes, np.arange(codes.max() + 2))
    strengths = pack(Wide.of(matched.strengths) * Wide.of(weights[matched.codes]) * Wide.of(recurrence.match_decay))
    decays = pack(Wide.of(gaps[codes].max()) ** np.arange(len(codes) + 1))
    return Side(codes, starts, matched.symbols.astype(np.int64), strengths, symbol_count, pack(Wide.of(gaps)), decays)


def _prospects(side: Side, weights: np.ndarray, every_length: bool) -> list[np.ndarray]:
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
