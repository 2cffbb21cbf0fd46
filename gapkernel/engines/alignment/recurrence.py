"""What the alignment engine computes, as plain numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapkernel.encoding.tokens import Token


@dataclass(frozen=True, eq=False)
class AlignmentRecurrence:
    """Z = 1 + Σ M[i, j], where M sums the weights of the local alignments whose last match is s[i] with t[j].

    With o = exp(−gap_open) and e = exp(−gap_extend), a gap of g symbols weighs o · e^(g − 1). The gaps of the two items
    are independent, so the sum over the match before this one is taken along the row and then down the column:

        M[i, j]     = factors[s[i], t[j]] · (1 + H[i − 1, j] + o · X[i, j])
        H[i, j + 1] = M[i, j] + o · Y[i, j]         the alignments that end in row i, and may go on in column j + 1
        Y[i, j + 1] = M[i, j] + e · Y[i, j]         those that are in a gap along the row
        X[i + 1, j] = H[i − 1, j] + e · X[i, j]     those that are in a gap down the column

    Whatever underflows is small beside the 1 that it would be added to. An overflow makes the sum inf or NaN, and that
    pair is computed again in wider arithmetic.
    """

    symbols: tuple[Token, ...]
    factors: np.ndarray  # exp(beta · score)
    gap_open: float  # times beta
    gap_extend: float  # times beta
    beta: float
    log: bool  # whether the value is ln(Z) / beta
