"""The one rule by which every kernel's engine is chosen.

A family offers the engines that can serve a job, and each estimates its own time from `costs` and from the job's sizes.
No clock, thread count or amount of free memory takes part, so the same call always gets the same engine.
"""

from __future__ import annotations

from collections.abc import Sequence

from gapkernel.advice import advice
from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine

AUTO_BYTES = 2**32  # the most that "auto" lets an engine keep when there is no max_memory
TILE_ROOM = 0.1  # the share of max_memory that an engine must leave for the blocks


def features_may_gain(direct: Engine, seconds: float | None = None) -> bool:
    """Whether to offer features too. Estimating them takes time, which a brief job on `direct` would not repay."""
    wanted, seconds = direct.options.engine, direct.seconds if seconds is None else seconds
    return direct.pairs > 0 and (wanted == "features" or (wanted == "auto" and seconds > COSTS.estimating))


def quickest(offered: Sequence[Engine]) -> Engine:
    """The quickest engine that the `engine` option allows and that fits in memory.

    A family with a single method gets it whatever the option says. If none fits, the first is returned, and cutting its
    matrix raises the error that names the memory which it needs.
    """
    allowed = [engine for engine in offered if engine.hints.method == engine.options.engine] or offered
    fitting = [engine for engine in allowed if _fits(engine)] or allowed[:1]
    return min(fitting, key=lambda engine: engine.seconds) if len(fitting) > 1 else fitting[0]


def no_features_engine(cause: str) -> ValueError:
    cause = f"there is no features engine for this call, since {cause}"
    return ValueError(advice(cause, "use $engine or 'dp'", engine="auto"))


def _fits(engine: Engine) -> bool:
    hints, limit = engine.hints, engine.options.max_memory
    if limit is None:
        return hints.shared_bytes <= AUTO_BYTES
    return hints.shared_bytes + hints.scratch_bytes <= (1 - TILE_ROOM) * limit - 2**13
