"""The features engine for items with few subsequences, such as names and the words of sentences."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from gapkernel.backends.listing.engine import ENTRY_BYTES, ListedEngine
from gapkernel.backends.listing.vocabulary import MOST_NODES
from gapkernel.core.tile import Band
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.dp import SubsequenceEngine
from gapkernel.engines.subsequence.features.named import can_list, subsequence_lister
from gapkernel.engines.subsequence.features.units import has_plain_units, plain_units
from gapkernel.numerics.wide import Wide


class SparseFeatures(ListedEngine):
    """`direct` gives the self-values."""

    def __init__(self, direct: SubsequenceEngine) -> None:
        self.direct, self.recurrence = direct, direct.recurrence
        lister, top = subsequence_lister(self.recurrence, direct.columns.tokens), self.recurrence.top(direct.longest)
        super().__init__(lister, top, direct.rows, direct.columns, direct.options)
        self.hints = self.hints.but(scratch_bytes=self.hints.scratch_bytes + direct.hints.scratch_bytes)

    @property
    def fits(self) -> bool:
        """Whether each item's features fit in memory, and in floats."""
        exact = can_list(self.recurrence, self.rows) and can_list(self.recurrence, self.columns)
        return exact and self.largest <= min(self.memory / 3 / ENTRY_BYTES, MOST_NODES)

    @property
    def identity(self) -> Hashable:
        return self.direct.identity

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        return self.direct.self_values(items, band, control)

    def self_seconds(self, items: Sequences) -> float:
        return self.direct.self_seconds(items)

    def units(self, items: Sequences, indices: np.ndarray, control: np.ndarray) -> Wide:
        if has_plain_units(self.recurrence, items.longest):
            return plain_units(self.recurrence, items.sizes[indices])
        return Wide.of(1.0, SubsequenceEngine.self_values(self.direct, items, Band(indices), control).exponent // 2)

    def unit_seconds(self, items: Sequences) -> float:
        return (
            0.0
            if has_plain_units(self.recurrence, items.longest)
            else SubsequenceEngine.self_seconds(self.direct, items)
        )
