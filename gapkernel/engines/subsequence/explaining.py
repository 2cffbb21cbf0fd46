"""Explaining `Subsequence`."""

from __future__ import annotations

import numpy as np

from gapkernel.core.terms import Attribution, Contributions, Term
from gapkernel.encoding.sequences import ABSENT
from gapkernel.engines.subsequence.attribution.positions import Positions
from gapkernel.engines.subsequence.attribution.search import Matched, best_subsequences


def attribution(term: Term) -> Attribution:
    row, columns, similarity = term.row, term.columns, term.kernel.similarity
    positions = Positions(term.kernel._recurrence, min(row.longest, columns.longest))
    if similarity is None:
        s, matches = row.translated(columns)[0], None
    else:
        s, matches = row[0], similarity.matches(row.tokens, columns.tokens)
    own = np.arange(len(row.tokens))
    left, right = np.zeros(len(s)), np.zeros(columns.longest)
    for j in np.flatnonzero(term.scales.mantissa):
        t, table, weakest = columns[j], None, 1.0
        if matches is not None:
            used, t = np.unique(t, return_inverse=True)
            table, weakest = matches.table(own, used), matches.weakest(own, used)
        found = positions.attribution(s, t.astype(np.int32), table, weakest, term.scales[j])
        left += found[: len(s)][::-1]
        right = found[len(s) :][::-1]
    return left, right


def contributions_of(term: Term, top: int) -> Contributions:
    """With soft matches a feature is a subsequence of s, and contributes all its matches in t."""
    row, column, similarity = term.row, term.columns, term.kernel.similarity
    if similarity is None:
        symbols = column.translation(row)
        codes = np.flatnonzero(symbols != ABSENT)
        matched = Matched(codes, symbols[codes], np.ones(len(codes)))
    else:
        everything = np.arange(len(column.tokens)), np.arange(len(row.tokens))
        table = similarity.matches(column.tokens, row.tokens).table(*everything)
        codes, symbols = table.nonzero()
        matched = Matched(codes, symbols, table[codes, symbols])
    found = best_subsequences(term.kernel._recurrence, row[0], column[0], matched, top)
    return [(tuple(row.tokens[c] for c in codes), float((raw * term.scales[0]).floats())) for codes, raw in found]
