"""Explaining `Subsequence`: by its recurrence and a search, or with `max_gaps` by listing its features."""

from __future__ import annotations

import numpy as np

from gapkernel.backends.listing.lister import BATCH_NODES, Source
from gapkernel.backends.listing.occurrences import Shares
from gapkernel.backends.listing.sparse_map import largest_rows
from gapkernel.core.kernel import Attribution, Contributions, Term
from gapkernel.core.options import Options
from gapkernel.core.threads import batches
from gapkernel.core.tile import Band, new_control
from gapkernel.encoding.sequences import ABSENT
from gapkernel.engines.subsequence.attribution import Positions, Symbols
from gapkernel.engines.subsequence.best_features import Matched, best_subsequences
from gapkernel.engines.subsequence.gaps import GapsRecurrence
from gapkernel.engines.subsequence.sparse import SubsequenceLister
from gapkernel.numerics.wide import Wide

_FIRST = np.zeros(1, np.int64)  # the indices of a collection's only item


def attribution(term: Term) -> Attribution:
    if term.kernel.max_gaps is not None:
        return _ListedFeatures(term).attribution()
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
        return _ListedFeatures(term).contributions(top)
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


class _ListedFeatures:
    """For each feature of the term's row: its value there, and the sum of its scaled values in the columns."""

    def __init__(self, term: Term) -> None:
        recurrence, control = term.kernel._recurrence, new_control()
        self.lister = SubsequenceLister(recurrence, term.row.tokens)
        self.row, self.columns = self.lister.source(term.row), self.lister.source(term.columns)
        self.row.check_patterns()
        self.columns.check_patterns()
        self.vocabulary = self.row.vocabulary_for(_FIRST)
        square = GapsRecurrence(recurrence, term.row, term.row, Options()).self_values(term.row, Band(_FIRST), control)
        # Moving the row's norm to the columns keeps both sides in range.
        self.scale, self.their_scales = square.sqrt().inverse(), term.scales * square.sqrt()
        own = self.row.rows(_FIRST, self.scale, self.vocabulary, control)
        self.own, self.theirs = np.bincount(own.features, own.values, own.width), np.zeros(own.width)
        self.vocabulary.grows, weighted = False, np.flatnonzero(self.their_scales.mantissa)
        for run in batches(self.columns.loads[weighted], max(BATCH_NODES, own.width)):
            rows = self.columns.rows(weighted[run], self.their_scales[weighted[run]], self.vocabulary, control)
            self.theirs += np.bincount(rows.features, rows.values, own.width)

    def contributions(self, top: int) -> Contributions:
        totals = self.own * self.theirs
        nodes = largest_rows(totals[:, None], top)
        return list(zip(self.lister.names(self.vocabulary, nodes), totals[nodes].tolist(), strict=True))

    def attribution(self) -> Attribution:
        right = self._spread(self.columns, self.their_scales, self.own) if len(self.their_scales) == 1 else np.zeros(0)
        return self._spread(self.row, self.scale, self.theirs), right

    def _spread(self, item: Source, scale: Wide, weights: np.ndarray) -> np.ndarray:
        """Each occurrence in `item` times its feature's weight, divided equally among its matched positions."""
        shares = Shares(weights.astype(np.float64), np.zeros(item.items.total))
        item.rows(_FIRST, scale, self.vocabulary, new_control(), shares)
        return shares.totals
