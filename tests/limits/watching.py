"""Running a job in a forked copy of this process, to measure its resident memory and to send it a real Ctrl-C.

All times are the child's CPU time, and compiling does not count, so a busy machine changes no result. Linux only.
"""

import ctypes
import gc
import math
import mmap
import multiprocessing
import os
import re
import signal
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from numba.core.event import Listener, register

from tests.tiles.examples import exit_code, fork

DEAF = 1.0  # seconds after Ctrl-C; a child that is still working then is killed
STUCK = 300  # seconds on the wall's clock, for a child that uses no CPU

# The cells of the array that parent and child share.
SINCE = 0  # the child's CPU time when the job began or last compiled; infinite outside the job and while it compiles
ATTEMPT = 1


class Outcome(NamedTuple):
    ending: str  # "finished", "interrupted", "deaf", or "refused" for a MemoryError
    peak: int = 0  # the most resident bytes, beyond those at the job's start and those of its result


def watch(make_job, press_after=math.inf, attempts=1, allowed=0):
    """Run `make_job()()` in a child, and press Ctrl-C once that has run for `press_after` seconds.

    Compiled code takes memory too. So while `attempts` remain, a job that had to compile or load some is run again,
    unless its peak was within the `allowed` bytes even so.
    """
    shared, (receiver, sender) = np.frombuffer(mmap.mmap(-1, 16)), multiprocessing.Pipe(duplex=False)
    shared[SINCE] = math.inf
    child = fork(lambda: sender.send(_attempts(make_job, attempts, allowed, shared)))
    sender.close()
    process, pressed, deadline = psutil.Process(child), {}, time.monotonic() + STUCK
    try:
        while not receiver.poll(0.01):
            now, (since, attempt) = sum(process.cpu_times()[:2]), shared.tolist()
            if attempt not in pressed and now - since > press_after:
                os.kill(child, signal.SIGINT)
                pressed[attempt] = sum(process.cpu_times()[:2])
            if now - max(since, pressed.get(attempt, math.inf)) > DEAF:
                return Outcome("deaf")
            assert time.monotonic() < deadline, "the job is stuck"
        outcome = receiver.recv()
    finally:
        os.kill(child, signal.SIGKILL)
        exit_code(child)
    assert isinstance(outcome, Outcome), outcome
    return outcome


class _Compiling(Listener):
    """Stops the job's clock while Numba compiles, or loads what it compiled before."""

    def __init__(self, shared):
        self.shared, self.depth, self.seen = shared, 0, False

    def on_start(self, _):
        self.depth, self.seen, self.shared[SINCE] = self.depth + 1, True, math.inf

    def on_end(self, _):
        self.depth -= 1
        if not self.depth:
            self.shared[SINCE] = time.process_time()


def _attempts(make_job, attempts, allowed, shared):
    """The outcome, or the text of an unexpected error."""
    libc, compiling = ctypes.CDLL(None), _Compiling(shared)
    libc.prctl(41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE: huge pages would round every array up
    libc.mallopt(-3, 2**17)  # M_MMAP_THRESHOLD, at glibc's default: else it depends on what the parent has freed
    # Collecting the test runner's many objects is no work of the job's, and Python drops a Ctrl-C that arrives in a
    # collection's callback, of which Hypothesis has one.
    gc.freeze()
    gc.callbacks.clear()
    register("numba:compiler_lock", compiling)
    try:
        for shared[ATTEMPT] in range(attempts):
            job = make_job()
            libc.malloc_trim(0)  # or the job would reuse memory that is free and already resident
            compiling.seen = False
            outcome = _measured(job, shared)
            if not compiling.seen or outcome.peak < allowed:
                break
    except Exception:
        return traceback.format_exc()
    return outcome


def _measured(job, shared):
    Path("/proc/self/clear_refs").write_text("5")  # sets the peak to what is resident now
    before, ending, result = _status(), "interrupted", None
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        shared[SINCE] = time.process_time()
        try:
            result, ending = job(), "finished"
        except MemoryError:
            ending = "refused"
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    shared[SINCE], after = math.inf, _status()
    libraries = after["RssFile"] - before["RssFile"]  # a child has to map the pages of their code again
    return Outcome(ending, after["VmHWM"] - before["VmRSS"] - libraries - _result_bytes(result))


def _status():
    sizes = re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text())
    return {name: 1024 * int(size) for name, size in sizes}


def _result_bytes(result):
    if isinstance(result, dict | tuple):
        return sum(map(_result_bytes, result.values() if isinstance(result, dict) else result))
    if hasattr(result, "indptr"):
        return _result_bytes((result.data, result.indices, result.indptr))
    return result.nbytes if isinstance(result, np.ndarray) else 0
