"""Running tasks on a pool of threads that lives for one call.

Numba's own `prange` is not used: its thread pools abort when called from several threads or after a fork, and do not
yield to Ctrl-C.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from gapkernel.core.progress import Progress
from gapkernel.core.tile import DONE, STOP, new_control

BRIEF = 4e-3  # seconds; a job this short is done before a pool would have started
POLL = 0.1  # seconds between looks at the progress
AHEAD = 4  # tasks queued for each thread


@dataclass(frozen=True, eq=False)
class Task:
    run: Callable[[], Any]
    share: float  # of the whole job
    control: np.ndarray = field(default_factory=new_control)


def run_tasks(
    tasks: Iterable[Task], collect: Callable[[Any], object], *, threads: int, seconds: float, progress: Progress
) -> None:
    """Run the tasks, and pass each result to `collect` on this thread, in the tasks' order.

    `seconds` is the estimated time of them all. Even one thread is a worker, so that this one can hear Ctrl-C.
    """
    with closing(progress):
        if seconds < BRIEF:
            for task in tasks:
                collect(_run_here(task))
        else:
            pool = ThreadPoolExecutor(threads, "gapkernel")
            try:
                run_in_order(tasks, collect, pool.submit, lambda: threads, progress)
            finally:
                pool.shutdown(cancel_futures=True)
        progress.update(1)


def _run_here(task: Task) -> Any:
    try:
        return task.run()
    except SystemError as error:  # Numba reports in this way a Ctrl-C that arrives while it returns several arrays
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise


def run_in_order(
    tasks: Iterable[Task],
    collect: Callable[[Any], object],
    submit: Callable[[Callable[[], Any]], Any],
    threads: Callable[[], int],
    progress: Progress,
) -> None:
    """Keep a few tasks submitted for each thread, and tell them all to stop on an error or Ctrl-C.

    `submit` returns a future, of the standard library or of Dask.
    """
    waiting, finished, next_look = iter(tasks), 0.0, 0.0
    running: deque[tuple[Task, Any]] = deque()
    news = threading.Event()
    try:
        while True:
            for task in islice(waiting, max(AHEAD * threads() - len(running), 0)):
                running.append((task, None))  # first, so that Ctrl-C finds every task that has started
                running[-1] = task, submit(task.run)
                running[-1][1].add_done_callback(lambda _: news.set())
            if not running:
                return
            task, future = running[0]
            if future.done():
                collect(future.result())
                running.popleft()
                finished += task.share
            else:
                news.wait(POLL)
                news.clear()
            if (now := time.monotonic()) >= next_look:
                next_look = now + POLL
                progress.update(finished + sum(t.share * (1 if f.done() else t.control[DONE]) for t, f in running))
    finally:
        for task, _ in running:
            task.control[STOP] = 1
