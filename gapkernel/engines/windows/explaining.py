"""Explaining `Mismatch` and `GappedKmer`. With both strands, s is read forwards and t both ways."""

from __future__ import annotations

import numpy as np

from gapkernel.core.terms import Attribution, Contributions, Term
from gapkernel.encoding.windows import Windows
from gapkernel.engines.windows.attribution import best_features, window_shares
from gapkernel.engines.windows.neighborhoods import GAP
from gapkernel.numerics.wide import Wide


def attribution(term: Term) -> Attribution:
    neighborhood, size = term.kernel._neighborhood, term.row.total
    row, columns = _windows(term)
    scales = (term.scales * Wide.of(1.0, neighborhood.weights[1])).floats()
    weights = np.where(columns.runs > 0, np.repeat(scales, columns.strands.sizes), 0)
    s, t = row.strands.codes[:size], columns.strands.codes
    left, right = window_shares(neighborhood, s, (row.runs[:size] > 0) * 1.0, t, weights)
    if len(right) > term.columns.total:
        right = (right + right[::-1])[: term.columns.total]
    return left, right


def contributions_of(term: Term, top: int) -> Contributions:
    """A feature of `GappedKmer` has None where it is open."""
    row, column = _windows(term)
    tokens, span = [*column.strands.tokens, ""], np.arange(term.kernel.length)  # "" for the symbols that t lacks
    s, t = (
        side.strands.codes[np.flatnonzero(side.runs[:size])[:, None] + span]
        for side, size in ((row, term.row.total), (column, None))
    )
    symbols = len(tokens) - (term.kernel._alphabet is not None)
    found = best_features(term.kernel._neighborhood, (s % symbols, t), symbols, top)
    return [
        (tuple(None if c == GAP else tokens[c] for c in codes), float((Wide.of(count) * term.scales[0]).floats()))
        for codes, count in found
    ]


def _windows(term: Term) -> list[Windows]:
    return [
        Windows.of(side, term.kernel.length, term.kernel._alphabet, term.columns) for side in (term.row, term.columns)
    ]
