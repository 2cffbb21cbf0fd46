"""The substring kernel's explicit features."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.substring.spectrum import Spectrum
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def listing_size(spectrum: Spectrum, items: Sequences) -> tuple[int, int]:
    """Upper bounds on the number of values, and on the bytes that they and their names take."""
    lengths = np.flatnonzero(spectrum.lengths.weights(items.longest)) + 1
    holders = np.bincount(items.sizes, minlength=1)[::-1].cumsum(dtype=np.float64)  # from the longest length down
    places, holders = holders.cumsum()[::-1][lengths], holders[::-1][lengths]
    words = float(len(items.tokens)) ** np.minimum(lengths, 60 / np.log2(max(len(items.tokens), 2)))
    count = np.minimum(places, holders * words).sum()
    return int(count), int(80 * items.total + 48 * count + np.minimum(places, words) @ (64 + 8.0 * lengths))


def list_substrings(spectrum: Spectrum, items: Sequences, scale: Wide) -> tuple[csr_array, list[Any]]:
    """A column for each substring, named by its tuple of tokens; the shorter come first."""
    from scipy.sparse import csc_array, csr_array, hstack

    weights, owners = spectrum.lengths.weights(items.longest), np.repeat(np.arange(len(items)), items.sizes)
    tokens = np.fromiter(items.tokens, object, len(items.tokens))
    # ranks[p] numbers the substring of `known` symbols at p. Two that overlap or touch give a longer one's number.
    positions, ranks, known = np.arange(items.total), items.codes.astype(np.int64), 1
    parts, names = [csc_array((len(items), 0))], list[Any]()
    for length in (np.flatnonzero(weights) + 1).tolist():
        while known < length:
            step = min(known, length - known)
            known += step
            positions = positions[positions + known <= items.offsets[owners[positions] + 1]]
            ranks[positions] = np.unique(ranks[positions] << 32 | ranks[positions + step], return_inverse=True)[1]
        columns = ranks[positions]
        counts = csc_array((np.ones(len(columns)), (owners[positions], columns)), (len(items), columns.max() + 1))
        factors = scale * Wide.of(weights[length - 1]).sqrt() * Wide.of(spectrum.decay) ** length
        counts.data = (factors[counts.indices] * Wide.of(1.0 if spectrum.binary else counts.data)).floats()
        parts.append(counts)
        examples = np.zeros(counts.shape[1], np.int64)
        examples[columns] = positions
        names += map(tuple, tokens[items.codes[examples[:, None] + np.arange(length)]])
    return csr_array(hstack(parts, "csc")), names
