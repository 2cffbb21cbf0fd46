"""The subsequence recurrence on one pair, an anti-diagonal at a time, in either direction.

The cells (a, b) with a + b = d do not depend on each other, so every loop here vectorises. With t reversed, its index
j = len(t) − 1 − b rises together with a. At each level a cell does

    ending   = m · (start + gain · before[source][a])    the subsequences whose last match is this cell
    rows[a]  = decay · rows[a] + ending
    before[a], columns[j] = columns[j], decay · columns[j] + rows[a]

which reads the same whether d rises or falls. Falling, `before` holds what may follow a match instead of precede it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gapkernel.engines.cpu.shares.numbers import plus, times
from gapkernel.engines.cpu.vectors import flush_denormals, restore_denormals
from gapkernel.jit import jit


class Grid(NamedTuple):
    s: np.ndarray
    t: np.ndarray  # reversed
    table: np.ndarray  # by the two codes; for hard matches, [[0, 1]]
    soft: bool
    decay: Any
    zero: Any


class Direction(NamedTuple):
    levels: np.ndarray  # in an order that reads each source before it changes
    sources: np.ndarray  # the level that each level extends; one past the last is a level of zeros
    starts: np.ndarray
    gains: np.ndarray


@jit(_nrt=False, fastmath={"contract"})
def sweep(
    grid: Grid,
    direction: Direction,
    state: np.ndarray,
    diagonals: tuple[int, int, int],
    endings: np.ndarray,
    scratch: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Advance `state`, a row of (before, rows, columns) for each level, over `range(*diagonals)`.

    Rising, it fills endings[d − the lowest d]. Falling, it multiplies those by what may follow them, and adds the
    products to `shares`, which holds a number for each position of s and then for each of the reversed t.
    """
    float_mode = flush_denormals()
    first, stop, step = diagonals
    height, width = len(grid.s), len(grid.t)
    for d in range(first, stop, step):
        a, j = max(0, d - width + 1), max(0, width - 1 - d)
        count = min(height - a, width - j)
        matches, through = scratch[0, :count], scratch[1, :count]
        _match(grid, grid.s[a:], grid.t[j:], matches)
        for i in range(count):
            through[i] = grid.zero
        for level in direction.levels:
            start, gain = direction.starts[level], direction.gains[level]
            before = state[direction.sources[level], a:]
            if step > 0:
                ending = endings[d - first, level]
                for i in range(count):
                    ending[i] = times(matches[i], plus(start, times(gain, before[i])))
            else:
                ending = endings[d - stop - 1, level]
                for i in range(count):
                    following = plus(start, times(gain, before[i]))
                    through[i] = plus(through[i], times(ending[i], following))
                    ending[i] = times(matches[i], following)
            own = state[level]
            _advance(grid.decay, ending[:count], own[a:], own[height + a :], own[2 * height + j :])
        if step < 0:
            for place in (a, height + j):
                side = shares[place:]
                for i in range(count):
                    side[i] = plus(side[i], through[i])
    restore_denormals(float_mode)


@jit(inline="always")
def _match(grid: Grid, s: np.ndarray, t: np.ndarray, matches: np.ndarray) -> None:
    if grid.soft:
        for i in range(len(matches)):
            matches[i] = grid.table[s[i], t[i]]
    else:
        zero, one = grid.table[0, 0], grid.table[0, 1]
        for i in range(len(matches)):
            matches[i] = one if s[i] == t[i] else zero


@jit(inline="always")
def _advance(decay: Any, ending: np.ndarray, before: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
    for i in range(len(ending)):
        row, column = plus(times(decay, rows[i]), ending[i]), columns[i]
        rows[i], before[i], columns[i] = row, column, plus(times(decay, column), row)
