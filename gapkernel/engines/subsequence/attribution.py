"""The attribution of a subsequence kernel to positions, from a forward and a backward pass.

An occurrence of length n gives 1/n of its weight to each of its matches. So a cell gets the sum, over the levels, of
what ends at it times what may follow it, where the backward pass starts level n at coefficient[n] / n.

A pass goes a row at a time. With m the match of s[a] and t[b], and Q reset for each row, level k of a cell does

    before[k] = start[k] + gain[k] · P[b][k − shift]     what a match here extends
    P[b][k]   = gap(s[a]) · P[b][k] + Q[k]
    Q[k]      = gap(t[b]) · Q[k] + m · before[k]

where shift is 1 if each level extends the one below, and 0 if it feeds itself. The backward pass is the same recurrence
on the reversed items and levels. It meets the matches in exactly the opposite order, so they wait on a stack.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.simd.emitter import flush_denormals, restore_denormals
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.jit import jit
from gapkernel.numerics.compiled import pack, plus, settled, times, unpack
from gapkernel.numerics.wide import Wide, ldexp

STACK_BYTES = 2**24
STEPS_PER_CALL = 2**24  # cells times levels in one compiled call; Python hears Ctrl-C only between calls
CHECKPOINT_BYTES = 2**26  # for the saved states from which runs of rows are computed again
FLOAT_BITS = 500  # how far below the largest coefficient the least may lie, for floats to serve
FEW_LEVELS = 5  # fewer levels are padded to this many, for which the loop is compiled with its short loops unrolled


class Symbols(NamedTuple):
    """The item t as codes, and what the symbols of a pair weigh."""

    t: np.ndarray
    table: np.ndarray  # soft matches, by a code of s and a code of t; if it is empty, equal codes match
    weights: np.ndarray  # of a hard match, by a code of s
    s_gaps: np.ndarray  # the decay of a skipped symbol, by a code of s
    t_gaps: np.ndarray  # the same by a position of t


class Levels(NamedTuple):
    """The constants of one pass."""

    starts: np.ndarray
    gains: np.ndarray
    shift: int


class Positions:
    """Attribution for pairs whose shorter item has at most `longest` symbols."""

    def __init__(self, recurrence: Recurrence, longest: int) -> None:
        powers, factors = reciprocal_terms(max(longest, 1))
        if recurrence.all_lengths(longest) and longest > len(powers):
            # The one level of "all" does not know the length n of an occurrence, so it cannot divide by n. It can
            # multiply by x^(n − 1), and 1/n is a short sum of such powers, so each x gets a level of its own.
            self.unit, firsts = Wide.of(recurrence.match_decay) ** 2, Wide.ones(len(powers))
            gains, lasts = self.unit * Wide.of(powers), Wide.of(factors)
            self.levels, self.shift = len(powers), 0
        else:
            coefficients = recurrence.coefficients(longest)
            if 0 < len(coefficients) < FEW_LEVELS:
                coefficients = Wide.concatenate([coefficients, Wide.of(np.zeros(FEW_LEVELS - len(coefficients)))])
            self.levels, self.shift = len(coefficients), 1
            lengths = np.arange(1, self.levels + 1)
            self.unit = Wide.of(1.0, max(coefficients.exponent[coefficients.mantissa != 0], default=0))
            gains, firsts = Wide.ones(self.levels), Wide.of(lengths == 1)
            lasts = coefficients / (self.unit * Wide.of(lengths))
        self._least_exponent = int(lasts.exponent.min(initial=0))
        passes = (firsts, gains), (lasts[::-1], gains[::-1])
        self._floats = [Levels(starts.floats(), gains.floats(), self.shift) for starts, gains in passes]
        self._wide = [Levels(pack(starts), pack(gains), self.shift) for starts, gains in passes]

    def attribution(self, s: np.ndarray, symbols: Symbols, weakest: float, scale: Wide) -> np.ndarray:
        """The raw attribution times scale / `unit`, for the positions of s and then of t, each last first.

        `weakest` is the least match of a symbol with itself, or 1.
        """
        if not (self.levels and len(s) and len(symbols.t)):
            return np.zeros(len(s) + len(symbols.t))
        lost_bits = -math.log2(weakest) * (self.levels if self.shift else 1) if weakest else math.inf
        if lost_bits < FLOAT_BITS + self._least_exponent:
            floats = self._passes(s, symbols, *self._floats)
            if np.isfinite(floats).all():
                return ldexp(floats * scale.mantissa, scale.exponent)
        wide = Symbols(symbols.t, *(pack(Wide.of(numbers)) for numbers in symbols[1:]))
        return (unpack(self._passes(s, wide, *self._wide)) * scale).floats()

    def _passes(self, s: np.ndarray, symbols: Symbols, there: Levels, back: Levels) -> np.ndarray:
        """The attribution of s and then of t, each last first, in floats or in packed wide numbers.

        The matches of long items are too many for the stack. They are computed again, a stretch of rows at a time,
        from checkpoints, so that memory grows with the lengths and not with their product.
        """
        levels, t, dtype = self.levels, symbols.t, symbols.weights.dtype
        backward = symbols._replace(t=t[::-1].copy(), t_gaps=symbols.t_gaps[::-1].copy())
        sweep = compiled_sweep(levels == FEW_LEVELS and dtype == np.float64)
        most_matches = len(t) if symbols.table.size else int(np.bincount(t)[: len(symbols.weights)].max(initial=1))
        row = levels * most_matches  # the most that one row pushes onto the stack
        stretch = max(min(STACK_BYTES // (row * dtype.itemsize), STEPS_PER_CALL // (levels * len(t)), len(s)), 1)
        stack, weights = np.empty(stretch * row, dtype), np.zeros(len(s) + len(t), dtype)
        following = np.zeros(len(t) * (levels - self.shift), dtype)  # the backward pass's state
        checkpoints = max(CHECKPOINT_BYTES // max(following.nbytes, 1), 2)

        def forward(state: np.ndarray, rows: np.ndarray) -> int:
            return sweep(rows, symbols, there, state, stack, 0, weights[:0], weights[:0])

        def there_and_back(state: np.ndarray, first: int, stop: int) -> None:
            """Attribute the rows `first` to `stop`, given the forward pass's state before them."""
            if stop - first <= stretch:
                top, rows = forward(state, s[first:stop]), s[first:stop][::-1].copy()
                sweep(rows, backward, back, following, stack, top, weights[len(s) - stop :], weights[len(s) :])
                return
            part = stretch * math.ceil((stop - first) / stretch / checkpoints)
            starts, states = range(first, stop, part), [state]
            for start in starts[:-1]:
                states.append(states[-1].copy())
                for a in range(start, start + part, stretch):
                    forward(states[-1], s[a : a + stretch])
            for start in reversed(starts):
                there_and_back(states.pop(), start, min(start + part, stop))

        there_and_back(following.copy(), 0, len(s))
        return weights


def reciprocal_terms(longest: int) -> tuple[np.ndarray, np.ndarray]:
    """(x, c) with Σ c · x^(n − 1) = 1/n to 13 digits, for n up to `longest`: about 45 terms for a thousand.

    They are the trapezoid rule for 1/n = ∫ exp(−n·u) du, with u = exp(v − exp(−v)) / longest.
    """
    step = 0.29
    v = np.arange(-3.35, math.log(32 * longest) + step, step)
    u = np.exp(v - np.exp(-v)) / longest
    return np.exp(-u), step * u * (1 + np.exp(-v)) * np.exp(-u)


@cache
def compiled_sweep(few: bool) -> Any:
    """With `few`, it is for exactly `FEW_LEVELS` that extend each other, and its short loops are unrolled."""

    @jit(variant=str(int(few)), fastmath={"contract"})
    def sweep(
        s: np.ndarray,
        symbols: Symbols,
        constants: Levels,
        P: np.ndarray,
        stack: np.ndarray,
        top: int,
        left: np.ndarray,
        right: np.ndarray,
    ) -> int:
        """Advance the flat P over the rows of s, and return the stack's new top.

        If `left` is empty, each match pushes m · before. Otherwise it pops that, multiplies it by its own `before`,
        which is now what may follow it, and adds the product to left[a] and right[b].
        """
        float_mode, u = flush_denormals(), np.uint64  # unsigned indices skip the test for negative ones
        (t, table, weights, s_gaps, t_gaps), (starts, gains, shift) = symbols, constants
        levels, zero, one = len(starts), P.dtype.type(0), P.dtype.type(1)
        if few:
            levels, shift = FEW_LEVELS, 1
        soft, count = table.size > 0, levels - shift
        Q, before = np.empty(count, P.dtype), starts.copy()
        for a in range(len(s)):
            # Between matches Q only fades, so it is left as it was and `fade` gathers the decays.
            symbol, fade = s[a], one
            decay, Q[:] = s_gaps[symbol], zero
            for b in range(len(t)):
                cell = b * count
                if not (soft or t[b] == symbol):
                    for k in range(count):
                        P[u(cell + k)] = plus(times(decay, P[u(cell + k)]), times(fade, Q[k]))
                    fade = settled(times(fade, t_gaps[b]))
                    continue
                match = table[symbol, t[b]] if soft else weights[symbol]
                for k in range(count):
                    before[u(k + shift)] = plus(starts[u(k + shift)], times(gains[u(k + shift)], P[u(cell + k)]))
                for k in range(count):
                    faded = times(fade, Q[k])
                    P[u(cell + k)] = plus(times(decay, P[u(cell + k)]), faded)
                    Q[k] = plus(times(t_gaps[b], faded), times(match, before[k]))
                fade = one
                if len(left):
                    weight = zero
                    for k in range(levels):
                        weight = plus(weight, times(stack[u(top - 1 - k)], before[k]))
                    left[a], right[b], top = plus(left[a], weight), plus(right[b], weight), top - levels
                else:
                    for k in range(levels):
                        stack[u(top + k)] = times(match, before[k])
                    top += levels
        restore_denormals(float_mode)
        return top

    return sweep
