"""Explaining a window kernel: each position's part of the value, and the features that add most to it.

With both strands, s is read forwards and t both ways.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from gapkernel.advice import advice
from gapkernel.core.kernel import Attribution, Contributions, Term
from gapkernel.core.threads import run_each
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.windows import MARGIN, Windows, alphabet_of
from gapkernel.engines.windows.neighborhoods import GAP, Neighborhood, count_neighbours
from gapkernel.engines.windows.screening import OTHER, Grid, Screen, next_pairs, pair_seconds
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

MOST_FEATURES = 3 * 10**7  # the most features that are listed in order to find the best


def attribution(term: Term) -> Attribution:
    weighting, (alphabet, both), size = term.kernel._weighting, _read(term), term.row.total
    length, (weights, exponent), parts = weighting.length, weighting.weights, np.zeros(len(both.weights))
    shares = np.array([[float(x / 2**exponent) for x in weighting.by_position(d)] for d in range(len(weights))])
    scales = np.repeat((term.scales * Wide.of(1.0, exponent)).floats(), np.diff(both.offsets[1:]))
    grid = Grid(0, max(size - length + 1, 0), size, max(len(scales) - length + 1, 0), OTHER)
    add = partial(_add_shares, both, grid, scales, shares, parts)
    seconds = grid.rows * grid.columns * length * pair_seconds(weighting)
    run_each(add, [Screen.of(length, len(weights) - 1)], threads=1, seconds=seconds)
    left, right = parts[:size], parts[size:]
    return left, (right + right[::-1])[: term.columns.total] if alphabet.stranded else right


def contributions_of(term: Term, top: int) -> Contributions:
    """A feature of `GappedKmer` has None where it is open. `LSGKM` has no features, and lists the windows of s."""
    weighting, (alphabet, both) = term.kernel._weighting, _read(term)
    if not all(weights.any() for weights in np.split(both.weights, [term.row.total])):
        return []
    if isinstance(weighting, Neighborhood):
        words, values = _shared_features(weighting, both, len(alphabet.symbols))
    else:
        words, values = _added_by_windows(weighting, both)
    best = np.lexsort((*words.T[::-1], -values))[:top]
    names = (tuple(None if code == GAP else alphabet.symbols[code] for code in word) for word in words[best].tolist())
    return list(zip(names, (Wide.of(values[best]) * term.scales[0]).floats().tolist(), strict=True))


def _read(term: Term) -> tuple[Alphabet, Windows]:
    """The row's first strand, and then the columns."""
    alphabet = alphabet_of(term.kernel._alphabet, term.columns, term.row)
    row, columns = (term.kernel._weighting.source(items, alphabet) for items in (term.row, term.columns))
    s, t, size = row.windows(1), columns.windows(columns.strands), term.row.total
    symbols = np.pad(np.append(s.symbols[:size], t.symbols), (MARGIN, 0))[MARGIN:]
    return alphabet, Windows(symbols, np.append(s.weights, t.weights), np.append(0, size + t.offsets), s.length)


def _shared_features(neighborhood: Neighborhood, both: Windows, symbols: int) -> tuple[np.ndarray, np.ndarray]:
    """The features that both items have, as rows of symbols, and the products of their counts."""
    if neighborhood.shared(0) * int(np.count_nonzero(both.weights)) > MOST_FEATURES:
        cause = "these items have too many features to list"
        raise ValueError(advice(cause, "use $top for the weights of the tokens alone", top=0))
    counts, spell = count_neighbours(neighborhood, both, symbols)
    products = counts.toarray().prod(axis=0)
    shared = np.flatnonzero(products)
    return np.column_stack(list(spell(shared))), products[shared]


def _added_by_windows(weighting: Weighting, both: Windows) -> tuple[np.ndarray, np.ndarray]:
    """The distinct windows of s, as rows of symbols, and what each adds to the kernel."""
    starts, span = np.flatnonzero(both.weights), np.arange(both.length)
    s, t = starts[starts < both.offsets[1]], starts[starts >= both.offsets[1]]
    distinct, kinds = np.unique(both.symbols[s[:, None] + span], axis=0, return_inverse=True)
    by_distance, others = np.pad(weighting.weights[0], (0, both.length)), both.symbols[t[:, None] + span]
    added = np.array([(by_distance[(others != window).sum(axis=1)] * both.weights[t]).sum() for window in distinct])
    return distinct, added * np.bincount(kinds.ravel(), both.weights[s])


@jit(_nrt=False)
def _add_shares(windows, grid, scales, shares, parts, screen, control):  # type: ignore[no-untyped-def]
    """A close pair adds shares[distance, 0] to the positions where it agrees, and shares[distance, 1] to the others."""
    symbols, done = windows.symbols, np.int64(0)
    while done >= 0:
        found, done = next_pairs(windows, grid, screen, control, done)
        for pair in screen.pairs[:found]:
            i, j, weight = pair.i, grid.t + pair.j, pair.weight * scales[pair.j]
            for k in range(windows.length):
                share = weight * shares[pair.distance, int(symbols[i + k] != symbols[j + k])]
                parts[i + k] += share
                parts[j + k] += share
