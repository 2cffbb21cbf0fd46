"""The compiled steps of the search for the best shared subsequences. All numbers are wide."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gapkernel.jit import jit
from gapkernel.numerics.packed import ZERO, larger, magnitude, plus, settled, times


class Side(NamedTuple):
    """One item, and which symbols each of its codes matches: entries starts[code] to starts[code + 1]."""

    codes: np.ndarray
    starts: np.ndarray
    symbols: np.ndarray
    strengths: np.ndarray  # the similarity times match_decay and the code's match weight
    symbol_count: int
    gaps: np.ndarray  # the decay of a skipped symbol, by code
    decays: np.ndarray  # the largest of those to the power k, at index k


@jit
def fill_prospects(side: Side, stopping: complex, later: np.ndarray, prospects: np.ndarray) -> None:
    """prospects[a] bounds the weight that any one ending adds to a prefix whose last symbol is at a.

    It lets each position choose its own best ending: to stop, or the next symbol whose occurrences have the most
    `later` prospects. `later` may be `prospects` itself.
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
def extend(side: Side, reach: np.ndarray, symbol: int) -> np.ndarray:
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
def weigh(side: Side, reach: np.ndarray, prospects: np.ndarray, values: np.ndarray, bounds: np.ndarray) -> None:
    """For each next symbol, multiply `values` by the longer prefix's φ, and add to `bounds` log2 of its prospects."""
    by_code, by_symbol = np.full((len(side.starts) - 1, 2), ZERO), np.full((side.symbol_count, 2), ZERO)
    for a in range(len(reach)):
        code = side.codes[a]
        by_code[code, 0] = plus(by_code[code, 0], reach[a])
        by_code[code, 1] = plus(by_code[code, 1], times(magnitude(reach[a]), prospects[a]))
    for code in range(len(by_code)):
        for entry in range(side.starts[code], side.starts[code + 1]):
            symbol, strength = side.symbols[entry], side.strengths[entry]
            by_symbol[symbol, 0] = plus(by_symbol[symbol, 0], times(by_code[code, 0], strength))
            by_symbol[symbol, 1] = plus(by_symbol[symbol, 1], times(by_code[code, 1], magnitude(strength)))
    for symbol in range(side.symbol_count):
        values[symbol] = settled(times(values[symbol], by_symbol[symbol, 0]))
        bounds[symbol] += math.log2(by_symbol[symbol, 1].real) + by_symbol[symbol, 1].imag
