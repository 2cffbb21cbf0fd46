"""Explaining a window kernel. With both strands, s is read forwards and t both ways."""

from __future__ import annotations

import numpy as np

from gapkernel.core.terms import Attribution, Contributions, Term
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import Windows
from gapkernel.engines.windows.attribution import attribute_pairs, best_features, best_windows
from gapkernel.engines.windows.neighborhoods import GAP, Neighborhood
from gapkernel.numerics.wide import Wide


def attribution(term: Term) -> Attribution:
    weighting, size = term.kernel._weighting, term.row.total
    (row, row_weights), (columns, column_weights) = _read(term, term.row), _read(term, term.columns)
    scales = (term.scales * Wide.of(1.0, weighting.weights[1])).floats()
    weights = np.where(column_weights, column_weights * np.repeat(scales, columns.sizes), 0)
    left, right = attribute_pairs(weighting, row.codes[:size], row_weights[:size], columns.codes, weights)
    if len(right) > term.columns.total:
        right = (right + right[::-1])[: term.columns.total]
    return left, right


def contributions_of(term: Term, top: int) -> Contributions:
    """A feature of `GappedKmer` has None where it is open. `LSGKM` has no features, and lists the windows of s."""
    weighting, span = term.kernel._weighting, np.arange(term.kernel.length)
    (row, row_weights), (column, column_weights) = _read(term, term.row), _read(term, term.columns)
    row_starts, column_starts = np.flatnonzero(row_weights[: term.row.total]), np.flatnonzero(column_weights)
    s, t = row.codes[row_starts[:, None] + span], column.codes[column_starts[:, None] + span]
    tokens = [*column.tokens, ""]  # the last stands for the symbols that t lacks
    found: list[tuple[list[int], int]] | list[tuple[list[int], float]]
    if isinstance(weighting, Neighborhood):
        symbols = len(tokens) - (term.kernel._alphabet is not None)
        found = best_features(weighting, (s % symbols, t), symbols, top)
    else:
        found = best_windows(weighting, s, row_weights[row_starts], t, column_weights[column_starts], top)
    return [
        (tuple(None if c == GAP else tokens[c] for c in codes), float((Wide.of(value) * term.scales[0]).floats()))
        for codes, value in found
    ]


def _read(term: Term, items: Sequences) -> tuple[Sequences, np.ndarray]:
    """The items' strands, and the position weight of the window that starts at each symbol, or 0 if none does."""
    weighting = term.kernel._weighting
    windows = Windows.of(items, weighting.length, term.kernel._alphabet, term.columns)
    strands, weights = windows.strands, (windows.runs > 0).astype(np.float64)
    if weighting.center:
        sizes, profile = np.repeat(items.sizes, strands.sizes), weighting.position_weights(items.longest)
        places = np.arange(strands.total) - np.repeat(strands.offsets[:-1], strands.sizes)
        forward = np.where(places < sizes, places, 2 * sizes - weighting.length - places)
        weights *= profile.take(np.abs((sizes - weighting.length + 1) // 2 - forward), mode="clip")
    return strands, weights
