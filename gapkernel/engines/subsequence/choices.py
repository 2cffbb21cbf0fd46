"""Picks the engine and the device for a subsequence matrix.

Each engine estimates its own time from sizes and counts alone, so the same call always gets the same engine.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from gapkernel.backends.costs import COSTS, GPU_COSTS
from gapkernel.backends.planner import features_may_gain, no_features_engine, quickest
from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.cuda.choices import gpu_engine
from gapkernel.engines.subsequence.dense import DenseFeatures
from gapkernel.engines.subsequence.dp import NormsByFeatures, SubsequenceEngine
from gapkernel.engines.subsequence.gaps import GapsRecurrence
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.engines.subsequence.sparse import SharedSubsequences

LEAST_MEMORY = 2**22  # below this, panels are too small to be quick


def subsequence_engine(recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> Engine:
    if recurrence.max_gaps is not None:
        return _with_bounded_gaps(GapsRecurrence(recurrence, rows, columns, options))
    direct = SubsequenceEngine(recurrence, rows, columns, options)
    if _has_features(direct) and not recurrence.weighted:
        for items in (rows,) if direct.symmetric else (rows, columns):
            if (seconds := direct.self_seconds(items)) > COSTS.estimating:
                choose = partial(_norms_by_features, direct, items, seconds)
                direct.norms_by_features[items is rows] = items.memo(("norms by features", direct.identity), choose)
    engines: list[Engine] = [direct]
    if options.engine == "features":
        engines = _required_features(direct)
    elif _has_features(direct) and features_may_gain(direct):
        engines += _by_features(direct)
    best = quickest(engines)
    to_beat = best.seconds / GPU_COSTS.cpu_threads - GPU_COSTS.start if options.device == "auto" else math.inf
    if options.device == "cpu" or to_beat <= 0 or recurrence.weighted:  # no GPU engine reads token weights
        return best
    return gpu_engine(engines, to_beat) or best


def _with_bounded_gaps(direct: GapsRecurrence) -> Engine:
    if features_may_gain(direct) and (shared := SharedSubsequences(direct)).fits:
        return quickest([direct, shared])
    if direct.options.engine == "features" and direct.pairs:
        gaps = direct.recurrence.max_gaps
        raise no_features_engine(f"these items have too many subsequences with up to {gaps:,} gaps")
    return direct


def _norms_by_features(direct: SubsequenceEngine, items: Sequences, to_beat: float) -> NormsByFeatures | None:
    """The self-values of `items` from dense features, if that takes less than `to_beat` seconds."""
    own = SubsequenceEngine(direct.recurrence, items, items, direct.options)
    if not DenseFeatures.holds(own):
        return None
    dense = DenseFeatures(own)
    seconds = dense.filling_seconds(dense.space.rows)
    return NormsByFeatures(dense.squared_norms, seconds) if seconds < to_beat else None


def _required_features(direct: SubsequenceEngine) -> list[Engine]:
    """The engines that `engine="features"` asks for, or an error that says why there is none."""
    if direct.recurrence.similarity is not None:
        raise no_features_engine("soft matches have no explicit features")
    if not (engines := list(_by_features(direct))):
        longest = direct.recurrence.top(direct.longest)
        raise no_features_engine(f"these items have too many subsequences of up to {longest:,} symbols")
    return engines


def _has_features(direct: SubsequenceEngine) -> bool:
    """Whether the kernel and the options leave explicit features as a choice."""
    allowed = direct.options.engine != "dp" and direct.recurrence.similarity is None
    return allowed and (direct.options.max_memory or LEAST_MEMORY) >= LEAST_MEMORY


def _by_features(direct: SubsequenceEngine) -> Iterator[Engine]:
    if not direct.recurrence.weighted and DenseFeatures.holds(direct):
        yield DenseFeatures(direct)
    if (shared := SharedSubsequences(direct)).fits:
        yield shared
