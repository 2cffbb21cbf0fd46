"""Each position's share of a subsequence kernel, from a forward and a backward pass.

An occurrence of length n gives 1/n of its weight to each of its matches. So a cell's share is the sum, over the levels,
of what ends at it times what may follow it, where the backward pass starts level n at coefficient[n] / n.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gapkernel.engines.cpu.shares.diagonals import Direction, Grid, sweep
from gapkernel.engines.cpu.shares.numbers import paired, unpaired
from gapkernel.engines.recurrence import Recurrence
from gapkernel.wide import Wide, ldexp

STRETCH_BYTES = 2**21  # the endings that are held at once
CHECKPOINT_BYTES = 2**26  # the states that one stretch of diagonals is resumed from
FLOAT_BITS = 500  # how far below the largest coefficient the least may lie, for floats to serve


class Positions:
    """The shares of pairs whose shorter item has at most `longest` symbols."""

    def __init__(self, recurrence: Recurrence, longest: int) -> None:
        self.decay = Wide.of(recurrence.decay)
        powers, factors = reciprocal_terms(max(longest, 1))
        if recurrence.feeds_back(longest) and longest > len(powers):
            # One level that feeds itself cannot know n, but it can weigh by x^(n − 1): a level for each x.
            self.unit, self.firsts = Wide.of(recurrence.match_decay) ** 2, Wide.ones(len(powers))
            self.gains, self.lasts = self.unit * Wide.of(powers), Wide.of(factors)
            self.levels, self.steps = len(powers), (0, 0)
        else:
            coefficients = recurrence.coefficients(longest)
            self.levels, self.steps = len(coefficients), (-1, 1)
            lengths = np.arange(1, self.levels + 1)
            self.unit = Wide.of(1.0, max(coefficients.exponent[coefficients.mantissa != 0], default=0))
            self.gains, self.firsts = Wide.ones(self.levels), Wide.of(lengths == 1)
            self.lasts = coefficients / (self.unit * Wide.of(lengths))

    def shares(self, s: np.ndarray, t: np.ndarray, table: np.ndarray | None, weakest: float, scale: Wide) -> np.ndarray:
        """The raw shares times `scale`, for the positions of s and then for those of t, last first.

        `table` holds soft matches by code, and `weakest` is the least match of a symbol with itself.
        """
        if not (self.levels and len(s) and len(t)):
            return np.zeros(len(s) + len(t))
        scale = scale * self.unit
        lost_bits = -math.log2(weakest) * (self.levels if self.steps[0] else 1) if weakest else math.inf
        if lost_bits - self.lasts.exponent.min() < FLOAT_BITS:
            floats = self._floats.run(s, t, table)
            if np.isfinite(floats).all():
                return ldexp(floats * scale.mantissa, scale.exponent)
        return (unpaired(self._pairs.run(s, t, None if table is None else paired(Wide.of(table)))) * scale).floats()

    @cached_property
    def _floats(self) -> _Passes:
        return _Passes(self, Wide.floats)

    @cached_property
    def _pairs(self) -> _Passes:
        return _Passes(self, paired)


def reciprocal_terms(longest: int) -> tuple[np.ndarray, np.ndarray]:
    """(x, c) with Σ c · x^(n − 1) = 1/n to 13 digits, for n up to `longest`: about 45 terms for a thousand.

    They are the trapezoid rule for 1/n = ∫ exp(−n·u) du, with u = exp(v − exp(−v)) / longest.
    """
    step = 0.29
    v = np.arange(-3.35, math.log(32 * longest) + step, step)
    u = np.exp(v - np.exp(-v)) / longest
    return np.exp(-u), step * u * (1 + np.exp(-v)) * np.exp(-u)


class _Passes:
    """Both passes in one arithmetic."""

    def __init__(self, positions: Positions, convert: Callable[[Wide], np.ndarray]) -> None:
        levels, gains = np.arange(positions.levels), convert(positions.gains)
        self.forward, self.backward = (
            Direction(levels[:: step or 1].copy(), (levels + step) % (len(levels) + 1), convert(starts), gains)
            for step, starts in zip(positions.steps, (positions.firsts, positions.lasts), strict=True)
        )
        self.hard, self.decay = convert(Wide.of([[0, 1]])), convert(positions.decay).item()

    def run(self, s: np.ndarray, t: np.ndarray, table: np.ndarray | None) -> np.ndarray:
        """The shares of s and then of t reversed.

        The backward pass needs the forward one's endings, which are too many to keep. They are computed again, a
        stretch of diagonals at a time, from checkpoints, so that memory grows with the lengths and not their product.
        Each compiled call covers one stretch, which is what lets Ctrl-C through.
        """
        zero, levels, width = self.hard[0, 0], len(self.forward.levels), min(len(s), len(t))
        grid = Grid(
            s, t[::-1].copy(), self.hard if table is None else table, table is not None, self.decay, zero.item()
        )
        diagonals = len(s) + len(t) - 1
        stretch = min(max(STRETCH_BYTES // (levels * width * zero.itemsize), 4), diagonals)
        endings, scratch = np.empty((stretch, levels, width), zero.dtype), np.empty((2, width), zero.dtype)
        following, shares = np.full((levels + 1, 2 * len(s) + len(t)), zero), np.full(len(s) + len(t), zero)
        checkpoints = max(CHECKPOINT_BYTES // following.nbytes, 2)

        def there_and_back(state: np.ndarray, first: int, stop: int) -> None:
            if stop - first <= stretch:
                sweep(grid, self.forward, state, (first, stop, 1), endings, scratch, shares)
                sweep(grid, self.backward, following, (stop - 1, first - 1, -1), endings, scratch, shares)
                return
            part = stretch * math.ceil((stop - first) / stretch / checkpoints)
            starts, states = range(first, stop, part), [state]
            for start in starts[:-1]:
                states.append(states[-1].copy())
                for d in range(start, start + part, stretch):
                    sweep(grid, self.forward, states[-1], (d, d + stretch, 1), endings, scratch, shares)
            for start in reversed(starts):
                there_and_back(states.pop(), start, min(start + part, stop))

        there_and_back(following.copy(), 0, diagonals)
        return shares
