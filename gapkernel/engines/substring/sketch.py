"""A count sketch of the substring features: each substring adds its weight to one entry, with a sign, by its hash."""

from __future__ import annotations

import math

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.costs import COSTS
from gapkernel.backends.growth import ONCE
from gapkernel.backends.hashing import mixed, token_keys
from gapkernel.core.engine import Embedding
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.engines.subsequence.sketch import SubsequenceSketch
from gapkernel.engines.substring.spectrum import Spectrum
from gapkernel.jit import jit
from gapkernel.numerics.compiled import ZERO_EXPONENT


def sketch_substrings(spectrum: Spectrum, items: Sequences, dim: int, seed: int) -> Embedding:
    gapless = Recurrence(spectrum.lengths, 0.0, spectrum.decay)
    if spectrum.lengths.high == math.inf and spectrum.repeats != ONCE:  # linear time, where hashing each is quadratic
        return SubsequenceSketch(gapless, items, dim, seed)
    return SubstringSketch(spectrum, gapless, items, dim, seed)


class SubstringSketch(Embedding):
    def __init__(self, spectrum: Spectrum, gapless: Recurrence, items: Sequences, dim: int, seed: int) -> None:
        self.items, self.dim, self.binary = items, dim, spectrum.repeats == ONCE
        self.roots, self.keys = gapless.roots(spectrum.top(items.longest)), token_keys(items.tokens, seed)
        self.seconds = (items.sizes * items.sizes.clip(0, len(self.roots)) + dim / 2) * COSTS.sketch_substring
        self.scratch_bytes = (8 + 32 * self.binary) * items.longest

    def rows(self, start: int, stop: int, control: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, exponents = np.zeros((stop - start, self.dim)), np.full(stop - start, ZERO_EXPONENT)
        longest = int(self.items.sizes[start:stop].max())
        _sketch(
            self.items.codes, self.items.offsets[start : stop + 1], self.keys, self.roots.mantissa, self.roots.exponent,
            np.empty(longest, np.uint64), np.empty(self.binary * 4 * longest, np.uint64), control, rows, exponents,
        )  # fmt: skip
        return rows, exponents


@jit(_nrt=False)
def _sketch(codes, offsets, keys, roots, root_exponents, hashes, seen, control, rows, exponents):  # type: ignore[no-untyped-def]
    """Sketch each item into its row, in units of 2^exponents[i], which is the largest weight that the item has.

    In round n, hashes[p] becomes the hash of the n + 1 symbols from position p.
    """
    for i in range(len(rows)):
        item, top = codes[offsets[i] : offsets[i + 1]], min(len(roots), offsets[i + 1] - offsets[i])
        for n in range(top):
            if roots[n]:
                exponents[i] = max(exponents[i], root_exponents[n])
        for n in range(top):
            if stopped(control):
                return
            count = len(item) - n
            for p in range(count):
                hashes[p] = mixed((hashes[p] if n else np.uint64(0)) + keys[np.uint32(item[p + n])])
            if roots[n]:
                factor = math.ldexp(roots[n], max(root_exponents[n] - exponents[i], -2048))
                _add(hashes[:count], factor, seen[: 4 * count], rows[i])


@jit(_nrt=False)
def _add(hashes: np.ndarray, factor: float, seen: np.ndarray, row: np.ndarray) -> None:
    """Add ± factor to the entry that each hash picks. If `seen` is not empty, it is a hash table that drops repeats."""
    for slot in range(len(seen)):
        seen[slot] = 0
    for value in hashes:
        if len(seen):
            place = np.int64(value % np.uint64(len(seen)))
            while seen[place] and seen[place] != value:
                place -= 1  # a negative place counts from the end
            if seen[place]:
                continue
            seen[place] = value
        row[(value >> np.uint64(32)) % np.uint64(len(row))] += factor * (1.0 - 2.0 * (value & np.uint64(1)))
