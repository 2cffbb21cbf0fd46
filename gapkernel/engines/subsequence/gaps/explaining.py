"""Explaining `Subsequence` with `max_gaps`, from the list of its occurrences."""

from __future__ import annotations

import numpy as np

from gapkernel.backends.listing.batching import BATCH_NODES
from gapkernel.backends.listing.lister import batches
from gapkernel.backends.listing.occurrences import APART
from gapkernel.backends.listing.sparse_map import largest_rows
from gapkernel.backends.listing.steps import DEPTH, OFFSET
from gapkernel.core.terms import Attribution, Contributions, Term
from gapkernel.core.tile import new_control
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.features.named import gaps_lister
from gapkernel.numerics.wide import Wide

_FIRST = np.zeros(1, np.int64)


def attribution(term: Term) -> Attribution:
    shared = _SharedFeatures(term)
    left = shared.spread(term.row, shared.scale, shared.theirs)
    if len(term.columns) != 1:
        return left, np.zeros(0)
    return left, shared.spread(term.columns, shared.their_scales, shared.own)


def contributions_of(term: Term, top: int) -> Contributions:
    shared = _SharedFeatures(term)
    totals = shared.own * shared.theirs
    nodes = largest_rows(totals[:, None], top)
    return list(zip(shared.lister.names(shared.vocabulary, nodes), totals[nodes].tolist(), strict=True))


class _SharedFeatures:
    """For each feature of the term's row: its value there, and the sum of its scaled values in the columns."""

    def __init__(self, term: Term) -> None:
        self.recurrence, control = term.kernel._recurrence, new_control()
        self.lister = lister = gaps_lister(self.recurrence, term.row.tokens)
        row, columns = lister.source(term.row), lister.source(term.columns)
        norm = lister.squared_norms(row, _FIRST, control).sqrt()  # moving it to the columns keeps both sides in range
        self.scale, self.their_scales = norm.inverse(), term.scales * norm
        own, self.vocabulary = lister.fresh_rows(row, _FIRST, self.scale, control)
        self.own, self.theirs = np.bincount(own.features, own.values, own.width), np.zeros(own.width)
        weighted = np.flatnonzero(self.their_scales.mantissa)
        for run in batches(columns.nodes[weighted], max(BATCH_NODES, own.width)):
            some = weighted[run]
            rows = lister.rows(columns, some, self.their_scales[some], self.vocabulary, False, control)
            self.theirs += np.bincount(rows.features, rows.values, own.width)

    def spread(self, item: Sequences, scale: Wide, weights: np.ndarray) -> np.ndarray:
        """Each occurrence in `item` times its feature's weight, divided equally among its matched positions."""
        lister = gaps_lister(self.recurrence, self.lister.known.tokens)
        lister.repeats, table, shares = APART, lister.steps(item.longest).table, np.zeros(item.total)
        rows, tallies, _ = lister.occurrences(lister.source(item), _FIRST, scale, self.vocabulary, False, new_control())
        starts, steps = np.divmod(tallies.astype(np.int64), max(len(table), 1))
        depths = table[steps, DEPTH]
        each = rows.values * weights[rows.features] / (depths + 1)
        for depth in range(depths.max(initial=-1) + 1):
            # Steps are in preorder, so a step's ancestor at this depth is the last step there before it.
            ancestors = np.maximum.accumulate(np.where(table[:, DEPTH] == depth, np.arange(len(table)), 0))
            deep = depths >= depth
            shares += np.bincount(starts[deep] + table[ancestors[steps[deep]], OFFSET], each[deep], len(shares))
        return shares
