"""What the two features engines share."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from gapkernel.core.engine import Engine, Hints
from gapkernel.core.tile import Band
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.dp.engine import CpuDP
from gapkernel.numerics.wide import Wide

DEFAULT_MEMORY = 2**28
BAND = 1024  # items, if memory allows


class FeaturesEngine(Engine):
    """Half of `memory` is for a cache, and the rest for running tiles. `direct` gives the self-values."""

    rows: Sequences
    columns: Sequences

    def __init__(self, direct: CpuDP) -> None:
        super().__init__(direct.rows, direct.columns, direct.options)
        self.direct, self.recurrence = direct, direct.recurrence
        self.memory = self.options.max_memory or DEFAULT_MEMORY
        self.hints = Hints("features", most_items=min(BAND, 1 << int(math.log2(self.memory / 256 + 256) / 2)))

    @property
    def identity(self) -> Hashable:
        return self.direct.identity

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        return self.direct.self_values(items, band, control)

    def self_seconds(self, items: Sequences) -> float:
        return self.direct.self_seconds(items)
