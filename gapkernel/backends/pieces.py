"""Running one function on each piece of a job."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gapkernel.core.progress import Progress
from gapkernel.core.threads import Task, run_tasks
from gapkernel.core.tile import new_control

T = TypeVar("T")


def run_each(
    work: Callable[[T, np.ndarray], Any],
    pieces: Sequence[T],
    collect: Callable[[Any], object] = lambda _: None,
    *,
    threads: int,
    seconds: float,
    progress: Progress | None = None,
) -> None:
    """Call work(piece, control) on threads, and `collect` with the results in order. Pieces take about equally long."""

    def task(piece: T) -> Task:
        control = new_control()
        return Task(partial(work, piece, control), 1 / len(pieces), control)

    run_tasks(map(task, pieces), collect, threads=threads, seconds=seconds, progress=progress or Progress(False, ""))
