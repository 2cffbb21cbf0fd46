"""Items and soft matches, laid out as `subsequence.cu` reads them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gapkernel.core.tile import Band
from gapkernel.encoding.sequences import Sequences, renumber
from gapkernel.encoding.similarity import Matches
from gapkernel.engines.subsequence.cuda.variants import LANES
from gapkernel.jit import jit

KEPT_SYMBOLS = 2**26  # a collection up to this size keeps its layouts, in the host's memory


class WarpPacks(NamedTuple):
    """Items in groups of `lanes`. A row of a pack holds one symbol of each; one row of padding follows the last."""

    symbols: np.ndarray  # int32
    starts: np.ndarray  # int64: where each pack begins, and where the last ends
    sizes: np.ndarray  # int32, of each item
    used: np.ndarray  # the code that each symbol stands for, if they were renumbered

    @property
    def heights(self) -> np.ndarray:
        """The rows of each pack, if they have LANES lanes."""
        return np.diff(self.starts) // LANES


def packed(items: Sequences, band: Band, lanes: int, renumbered: bool) -> WarpPacks:
    """The band's items in packs. If `renumbered`, the symbols that they use are numbered from 0."""

    def build() -> WarpPacks:
        codes, offsets, indices, sizes = items.codes, items.offsets, band.indices, items.sizes[band.indices]
        used: list[int] = []
        if renumbered:
            some = items.take(indices)
            (codes, used), offsets, indices = renumber(some.codes), some.offsets, np.arange(len(some))
        starts = np.append(0, np.cumsum(np.maximum.reduceat(sizes, np.arange(0, len(sizes), lanes)))) * lanes
        symbols = np.zeros(starts[-1] + lanes, np.int32)
        _interleave(codes, offsets, indices, starts, lanes, symbols)
        return WarpPacks(symbols, starts, sizes.astype(np.int32), np.array(used, np.int64))

    return items.band_memo(band, ("cuda packs", lanes, renumbered), build) if items.total <= KEPT_SYMBOLS else build()


@jit(_nrt=False)
def _interleave(
    codes: np.ndarray, offsets: np.ndarray, indices: np.ndarray, starts: np.ndarray, lanes: int, symbols: np.ndarray
) -> None:
    for place, item in enumerate(indices):
        first = starts[place // lanes] + place % lanes
        for position in range(offsets[item + 1] - offsets[item]):
            symbols[first + position * lanes] = codes[offsets[item] + position]


def match_table(cupy: Any, matches: Matches, queries: WarpPacks, targets: WarpPacks, dtype: str) -> Any:
    """On the device, the similarities by [query symbol, target symbol], after a row of zeros for padding."""
    table = cupy.zeros((len(queries.used) + 1, len(targets.used)), dtype)
    if not matches.vectors:
        table[1:] = cupy.asarray(matches.table(queries.used, targets.used))
        return table
    # A large vocabulary's cosines would take the host longer than the recurrence takes the device. They are computed
    # in float64, which TF32 never replaces.
    left, right = matches.left[queries.used], matches.right[targets.used]
    vectors = [cupy.asarray(matches.values[np.maximum(side, 0)] * (side >= 0)[:, None]) for side in (left, right)]
    table[1:] = cupy.where(cupy.asarray(left[:, None]) == cupy.asarray(right), 1.0, vectors[0] @ vectors[1].T)
    return table
