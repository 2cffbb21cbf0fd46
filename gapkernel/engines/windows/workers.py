"""Running the many brief steps of a product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gapkernel.core.threads import Progress, Task, run_tasks
from gapkernel.core.tile import STOP


class Workers(NamedTuple):
    threads: int
    control: np.ndarray | None = None  # of the task that this work is part of; once it is stopped, no step runs

    def run(
        self, step: Callable[[Any], Any], parts: Sequence[Any], seconds: float,
        collect: Callable[[Any], object] = lambda _: None,
    ) -> None:  # fmt: skip
        """Collect `step(part)` for each part, in order. `seconds` is the time of them all.

        The steps are brief, so a single thread takes them itself and hears Ctrl-C between them. A compiled function
        in a step must therefore return no array: Numba turns Ctrl-C into a SystemError while it wraps one.
        """
        wanted = (part for part in parts if self.control is None or not self.control[STOP])
        tasks = (Task(partial(step, part), 1 / len(parts)) for part in wanted)
        seconds *= self.threads > 1
        run_tasks(tasks, collect, threads=self.threads, seconds=seconds, progress=Progress(False, ""))
