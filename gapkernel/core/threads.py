"""Running tasks on a pool of threads that lives for one call, with a progress bar.

Numba's own `prange` is not used: its thread pools abort when called from several threads or after a fork, and do not
yield to Ctrl-C.
"""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

import numpy as np

from gapkernel.core.tile import DONE, STOP, Tile, new_control

T = TypeVar("T")
Mailbox = SimpleQueue[Any]  # receives the future of one task, once that is done

BRIEF = 4e-3  # seconds; a job this short is done before a pool would have started
POLL = 0.1  # seconds between looks at the progress
AHEAD = 4  # tasks queued for each thread
PATIENCE = 2.0  # seconds before a bar appears unasked
BAR = "{desc} {percentage:3.0f}%|{bar}| {remaining} left"


class Progress:
    """A bar on standard error for a job of size 1. `show=None` waits, and needs a terminal or a notebook.

    `done` is the share that an earlier run finished; `update` takes the share finished since.
    """

    def __init__(self, show: bool | None, label: str = "", done: float = 0) -> None:
        self._show, self._label, self._done = show, label, done
        self._bar: Any = None

    def update(self, share: float) -> None:
        share = min(self._done + share, 1)
        if self._bar is None and (self._show or (self._show is None and share < 1 and _is_watched())):
            from tqdm import tqdm

            self._bar = tqdm(
                total=1, initial=share, desc=self._label, bar_format=BAR,
                file=sys.stderr, miniters=0, delay=0 if self._show else PATIENCE,
            )  # fmt: skip
        if self._bar is not None:
            self._bar.update(max(share - self._bar.n, 0))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Pool:
    """Up to `threads` threads, which take tasks in order.

    `ThreadPoolExecutor` is not used: its futures and semaphores take their locks in Python code, where Ctrl-C can leave
    one held, and the job then hangs. Here the caller shares only `SimpleQueue`s with the threads, which are atomic.
    """

    def __init__(self, threads: int, name: str) -> None:
        self.size, self._name, self._closed = threads, name, False
        self._threads: list[Thread] = []  # with any whose start Ctrl-C broke off, which `_started` does not count
        self._started, self._starting = 0, Lock()
        self._tasks: SimpleQueue[Any] = SimpleQueue()

    def submit(self, work: Callable[..., Any], *arguments: Any) -> Mailbox:
        with self._starting:
            if self._started < self.size:
                self._threads.append(Thread(target=self._serve, name=f"{self._name}_{self._started}", daemon=True))
                try:
                    self._threads[-1].start()
                except RuntimeError as error:
                    _raise_hidden_interrupt(error)
                    raise
                self._started += 1
        self._tasks.put((partial(work, *arguments), mailbox := Mailbox()))
        return mailbox

    def close(self) -> None:
        """Drop the tasks that have not begun, and wait for the others."""
        self._closed = True
        for _ in self._threads:
            self._tasks.put(None)
        for thread in filter(Thread.is_alive, self._threads):
            thread.join()

    def _serve(self) -> None:
        while (task := self._tasks.get()) and not self._closed:
            (work, mailbox), future = task, Future[Any]()
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
            mailbox.put(future)
            del task, work, mailbox, future  # so that an idle thread keeps no array alive


def run_each(
    work: Callable[[T, np.ndarray], Any],
    parts: Iterable[T],
    collect: Callable[[Any], object] | None = None,
    *,
    threads: int,
    seconds: float,
    share: Callable[[T], float] | None = None,
    progress: Progress | None = None,
    within: np.ndarray | None = None,
) -> list[Any]:
    """The results of `work(part, control)` for each part, in the parts' order.

    Args:
        work: it gets a new control array, or a tile's own. Once that says STOP, its result is not used.
        parts: with `share`, they are drawn only a little ahead of the work.
        collect: takes each result in turn, on this thread, and then none is returned.
        threads: even one thread is a worker, so that this one can hear Ctrl-C.
        seconds: the estimated time of all the parts. Under BRIEF they run on this thread, which hears Ctrl-C only
            between them.
        share: a part's share of the whole, for the bar. Without it, the parts count alike.
        within: the control of a task that this call is part of. Once that is stopped, no more parts start.
    """
    results: list[Any] = []
    collect = collect or results.append
    if share is None:
        count = len(parts := list(parts))
        share = lambda _: 1 / count  # noqa: E731
    wanted = (part for part in parts if within is None or not within[STOP])
    with closing(progress or Progress(False)) as bar:
        if seconds < BRIEF:
            try:
                for part in wanted:
                    collect(work(part, _control(part)))
            except SystemError as error:
                _raise_hidden_interrupt(error)
                raise
        else:
            with closing(Pool(threads, "gapkernel")) as pool:
                run_in_order(wanted, collect, partial(pool.submit, work), share, lambda: threads, bar)
        bar.update(1)
    return results


def batches(sizes: np.ndarray, most: float) -> list[slice]:
    """Runs of items whose sizes add up to no more than `most`. A larger item is a run of its own."""
    ends, runs = sizes.cumsum(), [slice(0, 0)]
    while (start := runs[-1].stop) < len(sizes):
        stop = int(np.searchsorted(ends, ends[start] - sizes[start] + most, "right"))
        runs.append(slice(start, max(stop, start + 1)))
    return runs[1:]


def _control(part: object) -> np.ndarray:
    return part.control if isinstance(part, Tile) else new_control()


def _raise_hidden_interrupt(error: BaseException | None) -> None:
    """Ctrl-C becomes a SystemError while Numba returns several arrays, and a RuntimeError while a thread starts."""
    while isinstance(error, SystemError | RuntimeError):
        error = error.__context__
    if isinstance(error, KeyboardInterrupt):
        raise error from None


def run_in_order(
    parts: Iterable[T],
    collect: Callable[[Any], object],
    submit: Callable[[T, np.ndarray], Mailbox],
    share: Callable[[T], float],
    threads: Callable[[], int],
    progress: Progress,
) -> None:
    """Keep a few parts submitted for each thread, of a pool or of Dask, and stop them all on an error or Ctrl-C."""
    waiting, finished, next_look = iter(parts), 0.0, 0.0
    running: deque[tuple[float, np.ndarray, Any]] = deque()  # each part's share, control and mailbox
    try:
        while True:
            for part in islice(waiting, max(AHEAD * threads() - len(running), 0)):
                size, control = share(part), _control(part)
                running.append((size, control, None))  # first, so that Ctrl-C finds every part that has started
                running[-1] = size, control, submit(part, control)
            if not running:
                return
            try:
                future = running[0][2].get(timeout=POLL)
            except Empty:
                pass
            else:
                finished += running.popleft()[0]
                collect(future.result())
            if (now := time.monotonic()) >= next_look:
                next_look = now + POLL
                begun = (size * (control[DONE] if mailbox.empty() else 1) for size, control, mailbox in running)
                progress.update(finished + sum(begun))
    finally:
        for _, control, _ in running:
            control[STOP] = 1
