"""The recurrence for bounded gaps: from each pair of equal symbols, follow the occurrences that start there.

Occurrences that start at s[a] and t[b] have their symbol number n at s[a + n + g] and t[b + n + h], where g and h count
the gaps so far. Let E_n[g, h] be their weight, w the weight of a match, and d that of a skipped symbol. Then

    R[g, h]       = d(t[b + n + h]) · R[g, h − 1] + E_n[g, h]
    P[g, h]       = d(s[a + n + g]) · P[g − 1, h] + R[g, h]
    E_(n+1)[g, h] = w² · P[g, h]   if s[a + n + 1 + g] = t[b + n + 1 + h], and otherwise 0

Most starts die within a level or two. All numbers are in extended range, since this loop serves the longest patterns.
"""

from __future__ import annotations

from gapkernel.backends.control import stopped
from gapkernel.core.tile import DONE
from gapkernel.jit import jit
from gapkernel.numerics.compiled import ZERO, plus, settled, times

MATCH, GAP = range(2)  # the rows of a side's weights, which are by code; MATCH holds w²


@jit(_nrt=False)
def compare_pairs(  # type: ignore[no-untyped-def]
    codes, offsets, translation, weights, other_codes, other_offsets, other_weights, pairs, coefficients,
    ending, above, control, out,
):  # fmt: skip
    """out[k] is the value of the two items in pairs[k]. `ending` has a row and a column for each number of gaps."""
    for k in range(len(pairs)):
        s = codes[offsets[pairs[k, 0]] : offsets[pairs[k, 0] + 1]]
        t = other_codes[other_offsets[pairs[k, 1]] : other_offsets[pairs[k, 1] + 1]]
        for a in range(len(s)):
            if stopped(control):
                return
            row, symbol = ZERO, translation[s[a]]  # summed apart, so that rounding grows with one size alone
            for b in range(len(t)):
                if t[b] == symbol:
                    found = _from_start(
                        s[a:], t[b:], translation, weights, other_weights, coefficients, ending, above, control
                    )
                    row = plus(row, found)
            out[k] = plus(out[k], row)
        control[DONE] = (k + 1) / len(pairs)


@jit(_nrt=False)
def _from_start(s, t, translation, weights, other_weights, coefficients, ending, above, control):  # type: ignore[no-untyped-def]
    """The weight of the occurrences that start at s[0] and t[0]. `ending` is E, and `above` is one row of P."""
    level = weights[MATCH, s[0]]
    total = ZERO
    for n in range(min(len(coefficients), len(s), len(t))):
        total = plus(total, times(coefficients[n], level))
        if n + 1 == len(coefficients) or not level.real or stopped(control):
            break
        first, level, width = level, ZERO, min(len(above), len(t) - n - 1)
        for g in range(min(len(ending), len(s) - n - 1)):
            row, symbol = ZERO, translation[s[n + 1 + g]]
            for h in range(width):
                own = ending[g, h] if n else first if g + h == 0 else ZERO
                row = plus(times(other_weights[GAP, t[n + h]], row), own) if row.real else own
                above[h] = plus(times(weights[GAP, s[n + g]], above[h]), row) if g else row
                ending[g, h] = ZERO
                if t[n + 1 + h] == symbol:
                    ending[g, h] = settled(times(weights[MATCH, s[n + 1 + g]], above[h]))
                    level = plus(level, ending[g, h])
    return total
