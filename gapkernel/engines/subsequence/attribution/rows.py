"""The subsequence recurrence on one pair, a row at a time, keeping what it finds at each match.

With m the match of s[a] and t[b], and Q reset at the start of each row, level k of a cell does

    before[k] = start[k] + gain[k] · P[b][k − shift]     what a match here extends
    P[b][k]   = gap(s[a]) · P[b][k] + Q[k]
    Q[k]      = gap(t[b]) · Q[k] + m · before[k]

where shift is 1 if each level extends the one below, and 0 if it feeds itself. The backward pass is the same recurrence
on the reversed items and levels. It meets the matches in exactly the opposite order, so they wait on a stack.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from gapkernel.backends.simd.emitter import flush_denormals, restore_denormals
from gapkernel.jit import jit
from gapkernel.numerics.packed import plus, settled, times

# The rows of a pass's constants. The last holds 0 and 1 in the pass's arithmetic.
STARTS, GAINS, SCALARS = range(3)
FEW_LEVELS = 5


@cache
def compiled_sweep(few: bool) -> Any:
    """With `few`, it is for exactly `FEW_LEVELS` that extend each other, and its short loops are unrolled."""

    @jit(variant=str(int(few)), fastmath={"contract"})
    def sweep(
        s: np.ndarray,
        t: np.ndarray,
        table: np.ndarray,
        weights: np.ndarray,
        s_gaps: np.ndarray,
        t_gaps: np.ndarray,
        constants: np.ndarray,
        levels: int,
        shift: int,
        P: np.ndarray,
        stack: np.ndarray,
        top: int,
        left: np.ndarray,
        right: np.ndarray,
    ) -> int:
        """Advance the flat P over the rows of s, and return the stack's new top.

        Matches come from `table` or, if that is empty, are hard and have the `weights` of their codes. `s_gaps` is by
        code and `t_gaps` by position.

        If `left` is empty, each match pushes m · before. Otherwise it pops that, multiplies it by its own `before`,
        which is now what may follow it, and adds the product to left[a] and right[b].
        """
        float_mode, u = flush_denormals(), np.uint64  # unsigned indices skip the test for negative ones
        if few:
            levels, shift = FEW_LEVELS, 1
        zero, one = constants[SCALARS, 0], constants[SCALARS, 1]
        starts, gains, soft, count = constants[STARTS], constants[GAINS], table.size > 0, levels - shift
        Q, before = np.empty(count, P.dtype), starts[:levels].copy()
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
