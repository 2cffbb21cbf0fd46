"""The explicit features of the window kernels."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.encoding.windows import Windows
from gapkernel.engines.windows.neighborhoods import GAP, Neighborhood
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def listing_size(neighborhood: Neighborhood, windows: Windows) -> tuple[int, int]:
    """Upper bounds on the number of values, and on the bytes that they and their names take."""
    places, symbols, length = int(np.count_nonzero(windows.runs)), len(windows.strands.tokens), neighborhood.length
    if not places:
        return 0, 0
    each, width = neighborhood.shared(0), neighborhood.width(symbols)
    count, neighbours = min(places * each, len(windows.strands) * width), min(places, symbols**length) * each
    return count, 80 * (places + neighbours) + 64 * count + min(neighbours, width) * (64 + 32 * length)


def list_neighbours(neighborhood: Neighborhood, windows: Windows, scale: Wide) -> tuple[csr_array, list[Any]]:
    """A column for each word near some window, named by its tuple of tokens with None for a gap."""
    from scipy.sparse import csr_array

    items, places, length = windows.strands, np.flatnonzero(windows.runs), neighborhood.length
    if not len(places):
        return csr_array((len(items), 0)), []
    symbols, owners = len(items.tokens), np.searchsorted(items.offsets, places, "right") - 1
    examples, kinds = _distinct((items.codes[places + offset] for offset in range(length)), symbols)
    counts = csr_array((np.ones(len(places)), (owners, kinds)), (len(items), len(examples)))

    moves = np.zeros((length, neighborhood.shared(0)), np.int32)
    for edit, changes in enumerate(neighborhood.edits()):
        moves[list(changes), edit] = list(changes.values())

    def spell(starts: np.ndarray, edits: np.ndarray, offset: int) -> np.ndarray:
        move = moves[offset, edits]
        return np.where(move == GAP, symbols, (items.codes[starts + offset] + move) % symbols).ravel()

    # Each distinct window is expanded once, whichever items hold it.
    starts, edits = places[examples], np.arange(moves.shape[1])
    words, columns = _distinct((spell(starts[:, None], edits, offset) for offset in range(length)), symbols + 1)
    ends = np.arange(len(starts) + 1) * len(edits)
    matrix = counts @ csr_array((np.ones(len(columns)), columns, ends), (len(starts), len(words)))
    matrix.sort_indices()
    matrix.data = (scale[np.repeat(np.arange(len(items)), np.diff(matrix.indptr))] * Wide.of(matrix.data)).floats()
    tokens, (window, chosen) = np.fromiter([*items.tokens, None], object), np.divmod(words, len(edits))
    return matrix, list(zip(*(tokens[spell(starts[window], chosen, offset)] for offset in range(length)), strict=True))


def _distinct(digits: Iterable[np.ndarray], base: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort words that come as one array for each position. Return a place of each distinct word, and every rank."""
    keys, limit = np.zeros(1, np.int64), 1
    for digit in digits:
        if limit * base >= 2**63:
            keys, limit = np.unique(keys, return_inverse=True)[1], len(keys)
        keys, limit = keys * base + digit, limit * base
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
