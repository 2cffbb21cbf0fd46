"""Several lengths at once: the shortest from dense features, and the others from the recurrence.

In the recurrence each further length costs an addition in every cell, while the few features of a short length cost
one small dot product for each pair. That matters with AVX-512, where the additions compete with the other work.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from gapkernel.backends.simd import emitter
from gapkernel.core.engine import Engine
from gapkernel.core.tile import DONE, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.dp.engine import CpuDP
from gapkernel.engines.subsequence.features.dense import DenseFeatures
from gapkernel.numerics.wide import Wide

LEAST_SECONDS = 0.05  # a shorter job would not repay estimating the splits, and compiling for one


class SplitLengths(Engine):
    """The lengths up to `cut` come from features. `whole` gives the self-values."""

    def __init__(self, whole: CpuDP, cut: int) -> None:
        super().__init__(whole.rows, whole.columns, whole.options)
        short, self.long = (
            CpuDP(replace(whole.recurrence, lengths=lengths), whole.rows, whole.columns, whole.options)
            for lengths in whole.recurrence.lengths.split(cut)
        )
        self.whole, self.short = whole, DenseFeatures(short)
        self.hints = self.long.hints.but(
            method="dp+features",
            most_items=min(self.long.hints.most_items, self.short.hints.most_items),
            may_widen=self.short.hints.may_widen,
            shared_bytes=self.short.hints.shared_bytes,
            scratch_bytes=self.short.hints.scratch_bytes + self.long.hints.scratch_bytes,
            planes=self.long.hints.planes + 1,
        )

    @property
    def identity(self) -> Hashable:
        return self.whole.identity

    @property
    def seconds(self) -> float:
        return self.short.seconds + self.long.seconds

    def block(self, tile: Tile) -> np.ndarray:
        short = self.short.block(tile)
        tile.control[DONE] = 0  # nearly all of the work is still to come
        with np.errstate(over="ignore"):
            return np.add(block := self.long.block(tile), short, out=block)

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        return self.whole.self_values(items, band, control)

    def self_seconds(self, items: Sequences) -> float:
        return self.whole.self_seconds(items)


def splits(whole: CpuDP) -> Iterator[SplitLengths]:
    """The splits at ever greater lengths, for as long as each is quicker than the one before."""
    recurrence, best = whole.recurrence, whole.seconds
    if best < LEAST_SECONDS or not emitter.host().masks or recurrence.weighted or recurrence.all_lengths(whole.longest):
        return
    for cut in np.flatnonzero(recurrence.lengths.weights(whole.longest))[:-1].tolist():
        if not DenseFeatures.holds(whole, cut + 1) or (split := SplitLengths(whole, cut + 1)).seconds >= best:
            return
        best = split.seconds
        yield split
