"""Running tasks on a pool of threads that lives for one call.

Numba's own `prange` is not used: its thread pools abort when called from several threads or after a fork, and do not
yield to Ctrl-C.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from gapkernel.blocks import DONE, STOP, new_pulse
from gapkernel.tiles.progress import Progress

BRIEF = 4e-3  # seconds; a job this short is done before a pool would have started
POLL = 0.1  # seconds between looks at the progress
AHEAD = 4  # tasks queued for each thread


@dataclass(frozen=True, eq=False)
class Task:
    run: Callable[[], Any]
    share: float  # of the whole job
    pulse: np.ndarray = field(default_factory=new_pulse)


def run_tasks(
    tasks: Iterable[Task], collect: Callable[[Any], object], *, threads: int, seconds: float, progress: Progress
) -> None:
    """Run the tasks, and pass each result to `collect` on this thread, in the tasks' order.

    `seconds` is the estimated time of them all. Even one thread is a worker, so that this one can hear Ctrl-C.
    """
    with closing(progress):
        if seconds < BRIEF:
            for task in tasks:
                collect(task.run())
        else:
            with ThreadPoolExecutor(threads, "gapkernel") as pool:
                run_in_order(tasks, collect, pool, lambda: threads, progress)
        progress.update(1)


def run_in_order(
    tasks: Iterable[Task],
    collect: Callable[[Any], object],
    executor: Executor,
    threads: Callable[[], int],
    progress: Progress,
) -> None:
    """Keep a few tasks submitted for each of the executor's threads, and stop them all on an error or Ctrl-C."""
    waiting, finished, next_look = iter(tasks), 0.0, 0.0
    running: deque[tuple[Task, Future[Any]]] = deque()
    try:
        while True:
            for task in islice(waiting, max(AHEAD * threads() - len(running), 0)):
                running.append((task, executor.submit(task.run)))
            if not running:
                return
            task, future = running[0]
            if future.done() or wait([future], POLL).done:
                collect(future.result())
                running.popleft()
                finished += task.share
            if (now := time.monotonic()) >= next_look:
                next_look = now + POLL
                progress.update(finished + sum(t.share * (1 if f.done() else t.pulse[DONE]) for t, f in running))
    finally:
        for task, future in running:
            future.cancel()
            task.pulse[STOP] = 1
