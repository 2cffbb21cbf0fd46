"""The local alignment kernel by listing every alignment, and by the textbook tables for longer items."""

import math
from decimal import Decimal, localcontext
from functools import cache
from itertools import combinations, pairwise, product

import numpy as np
from Bio.Align import substitution_matrices

from gapkernel import LocalAlignment
from tests import naive


@cache
def scores_of(kernel):
    if isinstance(kernel.scores, str):
        return dict(substitution_matrices.load(kernel.scores).items())
    symbols, matrix = kernel.scores
    return {(a, b): matrix[i][j] for (i, a), (j, b) in product(enumerate(symbols), repeat=2)}


@naive.raw.register
@cache
def by_listing(kernel: LocalAlignment, s, t):
    s, t, scores, total = naive.tokens(kernel, s), naive.tokens(kernel, t), scores_of(kernel), 0.0
    for n in range(1, min(len(s), len(t)) + 1):
        for in_s, in_t in product(combinations(range(len(s)), n), combinations(range(len(t)), n)):
            gaps = [b - a - 1 for side in (in_s, in_t) for a, b in pairwise(side) if b > a + 1]
            score = sum(scores[s[a], t[b]] for a, b in zip(in_s, in_t, strict=True))
            total += math.exp(kernel.beta * (score - sum(kernel.gap_open + (g - 1) * kernel.gap_extend for g in gaps)))
    return math.log1p(total) / kernel.beta if kernel.log else 1 + total


@cache
def by_table(kernel, s, t):
    """The raw value as a Decimal."""
    with localcontext(prec=400 if len(s) * len(t) < 100 else 30, Emax=10**9, Emin=-(10**9)):
        beta, zeros = Decimal(kernel.beta), [Decimal(0)] * (len(t) + 1)
        factors = {(a, b): (beta * Decimal(scores_of(kernel)[a, b])).exp() for a in set(s) for b in set(t)}
        o, e = ((-beta * Decimal(cost)).exp() for cost in (kernel.gap_open, kernel.gap_extend))
        M, X, Y, Z = zeros, zeros, zeros, Decimal(1)
        for a in s:
            ending = [factors[a, b] * (1 + M[j] + X[j] + Y[j]) for j, b in enumerate(t)]
            M, X, Y = [Decimal(0), *ending], [o * m + e * x for m, x in zip(M, X, strict=True)], zeros.copy()
            for j in range(len(t)):
                Y[j + 1] = o * (M[j] + X[j]) + e * Y[j]
            Z += sum(M)
        return Z.ln() / beta if kernel.log else Z


def by_antidiagonals(kernel, s, t):
    """ln(Z) / beta by the same tables, for thousands of residues: in long doubles, whose range reaches 10^4932."""
    symbols, real = sorted({*s, *t}), np.longdouble
    factors = np.exp(kernel.beta * np.array([[scores_of(kernel)[a, b] for b in symbols] for a in symbols], real))
    s, t = (np.array([symbols.index(symbol) for symbol in item]) for item in (s, t))
    o, e = np.exp(-kernel.beta * np.array([kernel.gap_open, kernel.gap_extend], real))
    M, X, Y, earlier, Z = *np.zeros((4, len(s) + 1), real), real(1)  # by row, for the cells of one antidiagonal
    for d in range(len(s) + len(t) - 1):
        low, high = max(d - len(t) + 1, 0), min(d + 1, len(s))
        above, here = slice(low, high), slice(low + 1, high + 1)
        m = factors[s[above], t[d - high + 1 : d - low + 1][::-1]] * (1 + earlier[above])
        x, y = o * M[above] + e * X[above], o * (M[here] + X[here]) + e * Y[here]
        earlier[low : high + 1] = M[low : high + 1] + X[low : high + 1] + Y[low : high + 1]
        M[here], X[here], Y[here], Z = m, x, y, Z + m.sum()
    return float(np.log(Z) / kernel.beta)
