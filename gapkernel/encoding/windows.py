"""Sequences as their windows of one length."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences


@dataclass(frozen=True, eq=False)
class Windows:
    """Each item's symbols, followed by their reverse complement if both strands count."""

    strands: Sequences
    runs: np.ndarray  # int32: how many windows in a row start here; 0 if this one leaves its strand or the alphabet

    @staticmethod
    def of(items: Sequences, length: int, alphabet: Alphabet | None, partner: Sequences) -> Windows:
        """Codes are places in the alphabet or, without one, those of `partner`."""
        if alphabet is None and items is not partner:
            return Windows(items.translated(partner), Windows.of(items, length, None, items).runs)
        return items.memo(("windows", length, alphabet), lambda: _windows(items, length, alphabet))

    def item(self, index: int) -> Windows:
        start, stop = self.strands.offsets[index : index + 2]
        return Windows(self.strands.take(np.array([index])), self.runs[start:stop])


def _windows(items: Sequences, length: int, alphabet: Alphabet | None) -> Windows:
    codes, sizes, tokens, ends = items.codes, items.sizes, items.tokens, items.offsets
    if alphabet is not None:
        codes, tokens = alphabet.translation(items)[codes], list(alphabet.symbols)
        if alphabet.stranded:
            codes, sizes = _with_reverse_complements(codes, items), 2 * sizes
            ends = np.concatenate([2 * ends, 2 * ends[:-1] + items.sizes])
    # A window stops short of the next symbol that is unknown or begins another strand.
    unknown = codes == ABSENT
    barriers = np.append(unknown, True)
    barriers[ends] = True
    stops = np.flatnonzero(barriers)
    runs = np.repeat(stops[1:], np.diff(stops))
    runs -= np.arange(length - 1, length - 1 + len(codes))
    runs[unknown] = 0
    return Windows(Sequences(codes, sizes, tokens), runs.clip(0, 2**30, out=runs).astype(np.int32))


def _with_reverse_complements(codes: np.ndarray, items: Sequences) -> np.ndarray:
    both, positions = np.empty(2 * len(codes), np.int32), np.arange(len(codes))
    starts, stops = items.offsets[:-1], items.offsets[1:]
    both[np.repeat(starts, items.sizes) + positions] = codes
    both[np.repeat(starts + 2 * stops - 1, items.sizes) - positions] = np.where(codes == ABSENT, ABSENT, 3 - codes)
    return both
