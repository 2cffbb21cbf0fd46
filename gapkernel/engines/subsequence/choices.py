"""Picks the engine and the device for a subsequence matrix.

Each engine estimates its own time from sizes and counts alone, so the same call always gets the same engine.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.planner import features_may_gain, quickest
from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.tile import Band
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.cuda import choices as cuda
from gapkernel.engines.subsequence.dense import DenseFeatures
from gapkernel.engines.subsequence.dp import SubsequenceEngine
from gapkernel.engines.subsequence.features.sparse import SparseFeatures
from gapkernel.engines.subsequence.gaps.engines import gaps_engine
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.engines.subsequence.small_jobs import PlainOrSweep
from gapkernel.numerics.wide import Wide

LEAST_MEMORY = 2**22  # below this, panels are too small to be quick


def subsequence_engine(recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> Engine:
    if recurrence.max_gaps is not None:
        return gaps_engine(recurrence, rows, columns, options)
    engines = _engines(Direct(recurrence, rows, columns, options))
    # No GPU engine reads token weights.
    return quickest(engines) if recurrence.weighted else cuda.quickest(engines)


class Direct(PlainOrSweep):
    """The recurrence, with the self-values from features where those are quicker, as they are for long DNA."""

    @property
    def identity(self) -> Hashable:
        return super().identity, self.options.engine == "dp", self.options.max_memory

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        dense = self._dense(items)
        return dense.squared_norms(band, control) if dense else super().self_values(items, band, control)

    def self_seconds(self, items: Sequences) -> float:
        dense = self._dense(items)
        return dense.filling_seconds(dense.space.rows) if dense else super().self_seconds(items)

    def _dense(self, items: Sequences) -> DenseFeatures | None:
        def choose() -> DenseFeatures | None:
            seconds = SubsequenceEngine.self_seconds(self, items)
            if self.recurrence.weighted or seconds <= COSTS.estimating or not _has_features(self):
                return None
            own = SubsequenceEngine(self.recurrence, items, items, self.options)
            dense = DenseFeatures(own) if DenseFeatures.holds(own) else None
            return dense if dense and dense.filling_seconds(dense.space.rows) < seconds else None

        return items.memo(("norms by features", self.identity), choose)


def _engines(direct: SubsequenceEngine) -> list[Engine]:
    """Those of the CPU that the options allow and that may be the quickest."""
    if direct.options.engine == "features":
        if direct.recurrence.similarity is not None:
            raise ValueError("the features engine has no soft matches; use engine='auto' or 'dp'")
        engines = list(_by_features(direct))
        if not engines:
            raise MemoryError(
                f"these items have too many subsequences of up to {direct.recurrence.top(direct.longest):,} symbols "
                f"for the features engine; use engine='auto' or 'dp'"
            )
        return engines
    if _has_features(direct) and features_may_gain(direct):
        return [direct, *_by_features(direct)]
    return [direct]


def _has_features(direct: SubsequenceEngine) -> bool:
    """Whether the kernel and the options leave explicit features as a choice."""
    allowed = direct.options.engine != "dp" and direct.recurrence.similarity is None
    return allowed and (direct.options.max_memory or LEAST_MEMORY) >= LEAST_MEMORY


def _by_features(direct: SubsequenceEngine) -> Iterator[Engine]:
    if not direct.recurrence.weighted and DenseFeatures.holds(direct):
        yield DenseFeatures(direct)
    if (sparse := SparseFeatures(direct)).fits:
        yield sparse
