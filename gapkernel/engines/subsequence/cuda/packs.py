"""Items and soft matches, laid out as `subsequence.cu` reads them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gapkernel.core.tile import Band
from gapkernel.encoding.sequences import Sequences, renumber
from gapkernel.encoding.similarity import Matches
from gapkernel.engines.subsequence.cuda.variants import LANES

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
    def build() -> WarpPacks:
        some = items.take(band.indices)
        codes, used = renumber(some.codes) if renumbered else (some.codes, [])
        places = np.arange(len(some))
        starts = np.append(0, np.cumsum(np.maximum.reduceat(some.sizes, places[::lanes]))) * lanes
        shifts = starts[places // lanes] + places % lanes - some.offsets[:-1] * lanes
        symbols = np.zeros(starts[-1] + lanes, np.int32)
        symbols[np.repeat(shifts, some.sizes) + np.arange(len(codes)) * lanes] = codes
        return WarpPacks(symbols, starts, some.sizes.astype(np.int32), np.array(used, np.int64))

    if band.key and items.total <= KEPT_SYMBOLS:
        return items.memo(("cuda packs", band.key, lanes, renumbered), build)
    return build()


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
