"""Explaining a window kernel: each position's part of the value, and the features that add most to it.

With both strands, s is read forwards and t both ways.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from gapkernel.advice import advice
from gapkernel.core.terms import Attribution, Contributions, Term
from gapkernel.core.threads import run_each
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.windows import Windows, alphabet_of
from gapkernel.engines.windows.neighborhoods import GAP, Neighborhood, count_neighbours
from gapkernel.engines.windows.screening import OTHER, Screen, Strand, close_pairs, pair_seconds
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

MOST_FEATURES = 3 * 10**7  # the most features that are listed in order to find the best


def attribution(term: Term) -> Attribution:
    weighting, (alphabet, s, t) = term.kernel._weighting, _read(term)
    length, (weights, exponent) = weighting.length, weighting.weights
    shares = np.array([[float(x / 2**exponent) for x in weighting.by_position(d)] for d in range(len(weights))])
    scales = np.repeat((term.scales * Wide.of(1.0, exponent)).floats(), np.diff(t.offsets))
    left, right = np.zeros(len(s.weights)), np.zeros(len(t.weights))
    strands = (Strand(side.symbols, side.weights[: max(len(side.weights) - length + 1, 0)]) for side in (s, t))
    add = partial(_add_shares, *strands, scales, shares, left, right)
    seconds = len(left) * len(right) * length * pair_seconds(weighting)
    run_each(add, [Screen.of(length, len(weights) - 1)], threads=1, seconds=seconds)
    return left, (right + right[::-1])[: term.columns.total] if alphabet.stranded else right


def contributions_of(term: Term, top: int) -> Contributions:
    """A feature of `GappedKmer` has None where it is open. `LSGKM` has no features, and lists the windows of s."""
    weighting, (alphabet, s, t) = term.kernel._weighting, _read(term)
    if not (s.weights.any() and t.weights.any()):
        return []
    if isinstance(weighting, Neighborhood):
        words, values = _shared_features(weighting, s, t, len(alphabet.symbols))
    else:
        words, values = _added_by_windows(weighting, s, t)
    best = np.lexsort((*words.T[::-1], -values))[:top]
    names = (tuple(None if code == GAP else alphabet.symbols[code] for code in word) for word in words[best].tolist())
    return list(zip(names, (Wide.of(values[best]) * term.scales[0]).floats().tolist(), strict=True))


def _read(term: Term) -> tuple[Alphabet, Windows, Windows]:
    alphabet = alphabet_of(term.kernel._alphabet, term.columns, term.row)
    row, columns = (term.kernel._weighting.source(items, alphabet) for items in (term.row, term.columns))
    return alphabet, row.windows(1), columns.windows(columns.strands)


def _shared_features(neighborhood: Neighborhood, s: Windows, t: Windows, symbols: int) -> tuple[np.ndarray, np.ndarray]:
    """The features that both items have, as rows of symbols, and the products of their counts."""
    size, weights = len(s.weights), np.append(s.weights, t.weights)
    if neighborhood.shared(0) * int(np.count_nonzero(weights)) > MOST_FEATURES:
        cause = "these items have too many features to list"
        raise ValueError(advice(cause, "use $top for the weights of the tokens alone", top=0))
    both = Windows(np.append(s.symbols[:size], t.symbols), weights, np.array([0, size, len(weights)]), s.length)
    counts, spell = count_neighbours(neighborhood, both, symbols)
    products = counts.toarray().prod(axis=0)
    shared = np.flatnonzero(products)
    return np.column_stack(list(spell(shared))), products[shared]


def _added_by_windows(weighting: Weighting, s: Windows, t: Windows) -> tuple[np.ndarray, np.ndarray]:
    """The distinct windows of s, as rows of symbols, and what each adds to the kernel."""
    left, right = (side.symbols[np.flatnonzero(side.weights)[:, None] + np.arange(s.length)] for side in (s, t))
    distinct, kinds = np.unique(left, axis=0, return_inverse=True)
    by_distance, weights = np.pad(weighting.weights[0], (0, s.length)), t.weights[t.weights > 0]
    added = np.array([(by_distance[(right != window).sum(axis=1)] * weights).sum() for window in distinct])
    return distinct, added * np.bincount(kinds.ravel(), s.weights[s.weights > 0])


@jit(_nrt=False)
def _add_shares(s, t, scales, shares, left, right, screen, control):  # type: ignore[no-untyped-def]
    """A close pair adds shares[distance, 0] to the positions where it agrees, and shares[distance, 1] to the others."""
    for found in close_pairs(s, t, OTHER, screen, control):
        for pair in screen.pairs[:found]:
            i, j, weight = pair.i, pair.j, pair.weight * scales[pair.j]
            for k in range(screen.length):
                share = weight * shares[pair.distance, int(s.symbols[i + k] != t.symbols[j + k])]
                left[i + k] += share
                right[j + k] += share
