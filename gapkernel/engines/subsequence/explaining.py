"""Explaining `Subsequence`."""

from __future__ import annotations

import numpy as np

from gapkernel.core.kernel import Attribution, Contributions, Term
from gapkernel.encoding.sequences import ABSENT
from gapkernel.engines.subsequence import gaps as bounded_gaps
from gapkernel.engines.subsequence.attribution import Positions, Symbols
from gapkernel.engines.subsequence.best_features import Matched, best_subsequences


def attribution(term: Term) -> Attribution:
    if term.kernel.max_gaps is not None:
        return bounded_gaps.attribution(term)
    row, columns, recurrence = term.row, term.columns, term.kernel._recurrence
    positions = Positions(recurrence, min(row.longest, columns.longest))
    (s_weights, s_gaps), (t_weights, t_gaps) = (recurrence.token_weights(side.tokens) for side in (row, columns))
    matches = recurrence.similarity and recurrence.similarity.matches(row.tokens, columns.tokens)
    s, own, squares = row[0], np.arange(len(row.tokens)), s_weights**2
    in_s = columns.translation(row) % (len(own) + 1)  # a token that s lacks gets the code after the last
    least_weight = min(s_weights.min(initial=1), t_weights.min(initial=1)) ** 2
    left, right, scales = np.zeros(len(s)), np.zeros(columns.longest), term.scales * positions.unit
    for j in np.flatnonzero(term.scales.mantissa):
        codes, weakest = columns[j], least_weight
        if matches is None:
            t, table = in_s[codes], np.empty((0, 0))
        else:
            used, t = np.unique(codes, return_inverse=True)
            table, weakest = matches.table(own, used), weakest * matches.weakest(own, used)
            table *= s_weights[:, None]
            table *= t_weights[used]
        symbols = Symbols(t.astype(np.int32), table, squares, s_gaps, t_gaps[codes])
        found = positions.attribution(s, symbols, weakest, scales[j])
        left += found[: len(s)][::-1]
        right = found[len(s) :][::-1]
    return left, right


def contributions_of(term: Term, top: int) -> Contributions:
    """With soft matches a feature is a subsequence of s, and contributes all its matches in t."""
    if term.kernel.max_gaps is not None:
        return bounded_gaps.contributions_of(term, top)
    row, column, similarity = term.row, term.columns, term.kernel._recurrence.similarity
    if similarity is None:
        symbols = column.translation(row)
        codes = np.flatnonzero(symbols != ABSENT)
        matched = Matched(codes, symbols[codes], np.ones(len(codes)))
    else:
        everything = np.arange(len(column.tokens)), np.arange(len(row.tokens))
        table = similarity.matches(column.tokens, row.tokens).table(*everything)
        codes, symbols = table.nonzero()
        matched = Matched(codes, symbols, table[codes, symbols])
    found = best_subsequences(term.kernel._recurrence, row, column, matched, top)
    return [(tuple(row.tokens[c] for c in codes), float((raw * term.scales[0]).floats())) for codes, raw in found]
