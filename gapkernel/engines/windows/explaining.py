"""Explaining a window kernel: its features, those that add most to a value, and each position's part of the value.

With both strands, s is read forwards and t both ways.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.advice import advice
from gapkernel.core.feature_map import check_listable
from gapkernel.core.kernel import Attribution, Contributions, Term
from gapkernel.core.threads import run_each
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import Windows, alphabet_of
from gapkernel.engines.windows.screening import OTHER, Grid, Screen, next_pairs, pair_seconds
from gapkernel.engines.windows.weighting import GAP, Neighborhood, Weighting
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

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


def list_neighbours(
    neighborhood: Neighborhood, alphabet: Alphabet | None, items: Sequences, find_scale: Callable[[], Wide]
) -> tuple[csr_array, list[Any]]:
    """A column for each word near some window, named by its tuple of tokens with None for a gap."""
    from scipy.sparse import csr_array

    alphabet, length = alphabet_of(alphabet, items), neighborhood.length
    windows, symbols = neighborhood.source(items, alphabet).windows(1 + alphabet.stranded), len(alphabet.symbols)
    if not (places := int(np.count_nonzero(windows.weights))):
        return csr_array((len(items), 0)), []
    # These bound the number of values, and the bytes that they and their names take.
    each, width = neighborhood.shared(0), neighborhood.width(symbols)
    count, neighbours = min(places * each, len(items) * width), min(places, symbols**length) * each
    size = 80 * (places + neighbours) + 64 * count + min(neighbours, width) * (64 + 32 * length)
    check_listable(count, size, "a smaller length")

    matrix, spell = _count_neighbours(neighborhood, windows, symbols)
    # Where both strands of both items meet, they make twice the kernel.
    scale = find_scale() * Wide.of(0.5**alphabet.stranded).sqrt()
    matrix.data = (scale[np.repeat(np.arange(len(items)), np.diff(matrix.indptr))] * Wide.of(matrix.data)).floats()
    tokens = np.fromiter([*alphabet.symbols, None], object)
    return matrix, list(zip(*(tokens[codes] for codes in spell(slice(None))), strict=True))


def _count_neighbours(neighborhood: Neighborhood, windows: Windows, symbols: int) -> tuple[csr_array, Any]:
    """How often each item has each feature, and a function that gives some columns' symbols, position by position."""
    from scipy.sparse import csr_array

    places, offsets = np.flatnonzero(windows.weights), range(neighborhood.length)
    examples, kinds = _distinct((windows.symbols[places + offset] for offset in offsets), symbols)
    owners, shape = np.searchsorted(windows.offsets, places, "right") - 1, (len(windows.offsets) - 1, len(examples))
    counts = csr_array((np.ones(len(places)), (owners, kinds)), shape)

    moves = np.zeros((neighborhood.length, neighborhood.shared(0)), np.int32)
    for edit, changes in enumerate(neighborhood.edits()):
        moves[list(changes), edit] = list(changes.values())

    def spell(starts: np.ndarray, edits: np.ndarray) -> Iterator[np.ndarray]:
        for offset, move in enumerate(moves):
            yield np.where(move[edits] == GAP, GAP, (windows.symbols[starts + offset] + move[edits]) % symbols).ravel()

    # Each distinct window is expanded once, whichever items hold it.
    starts, each = places[examples], moves.shape[1]
    spelt = (codes % (symbols + 1) for codes in spell(starts[:, None], np.arange(each)))
    (words, columns), ends = _distinct(spelt, symbols + 1), np.arange(len(starts) + 1) * each
    matrix = counts @ csr_array((np.ones(len(columns)), columns, ends), (len(starts), len(words)))
    matrix.sort_indices()
    return matrix, lambda chosen: spell(starts[words[chosen] // each], words[chosen] % each)


def _distinct(digits: Iterable[np.ndarray], base: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort words that come as one array for each position. Return a place of each distinct word, and every rank."""
    keys, limit = np.zeros(1, np.int64), 1
    for digit in digits:
        if limit * base >= 2**63:
            keys, limit = np.unique(keys, return_inverse=True)[1], len(keys)
        keys, limit = keys * base + digit, limit * base
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _read(term: Term) -> tuple[Alphabet, Windows]:
    """The row's first strand, and then the columns."""
    alphabet = alphabet_of(term.kernel._alphabet, term.columns, term.row)
    row, columns = (term.kernel._weighting.source(items, alphabet) for items in (term.row, term.columns))
    return alphabet, row.windows(1).followed_by(columns.windows(columns.strands))


def _shared_features(neighborhood: Neighborhood, both: Windows, symbols: int) -> tuple[np.ndarray, np.ndarray]:
    """The features that both items have, as rows of symbols, and the products of their counts."""
    if neighborhood.shared(0) * int(np.count_nonzero(both.weights)) > MOST_FEATURES:
        cause = "these items have too many features to list"
        raise ValueError(advice(cause, "use $top for the weights of the tokens alone", top=0))
    counts, spell = _count_neighbours(neighborhood, both, symbols)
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
