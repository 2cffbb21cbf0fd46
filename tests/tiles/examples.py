"""Kernels and corpora for the tests of the tiles, which must serve every kernel alike."""

import os
import signal
import sys
import time
import traceback
import tracemalloc
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import gapkernel as gk
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.tile import DONE, STOP
from gapkernel.encoding.sequences import encode_sequences
from gapkernel.numerics.wide import Wide


def words(count, seed=0, alphabet="abcd", sizes=(0, 12)):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(alphabet), rng.integers(*sizes))) for _ in range(count)]


def distinct_words(count):
    return [f"{word}{i}" for i, word in enumerate(words(count))]


def trees(count, seed):
    return [f"(S {' '.join(f'({c.upper()} {c})' for c in word)})" for word in words(count, seed, sizes=(1, 4))]


def vectors(count, seed):
    return np.random.default_rng(seed).integers(-2, 3, (count, 3)) / 3


def records(count, seed):
    return [{"text": s, "tree": t} for s, t in zip(words(count, seed, sizes=(1, 4)), trees(count, seed), strict=True)]


every_kernel = pytest.mark.parametrize(
    ("kernel", "corpus"),
    [
        (gk.Subsequence(3), words),
        (gk.Substring(3), words),
        (gk.GappedKmer(4, informative=2), words),
        (gk.Subsets(tokenizer=None), words),
        (gk.Polynomial(), vectors),
        (gk.SubsetTree(), trees),
        ((gk.Subsequence(3).on("text") + 2.0 * gk.SubsetTree().on("tree") + 1.0) ** 2, records),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, gk.Kernel) else "",
)


class Letters(gk.Kernel):
    """The product of letter counts. Its values are exact, and it can be slowed down and watched.

    Each block waits `pause` seconds, and writes its process and its number of entries to the file `log`.
    """

    side: int = 16
    pause: float = 0.0
    log: str | None = None

    def _encode(self, items, name):
        return encode_sequences(items, None, name)

    def _raw_engine(self, rows, columns, options):
        self.note("bound")
        return LettersEngine(self, rows, columns, options)

    def note(self, event, count=0):
        if self.log:
            with open(self.log, "a") as file:
                file.write(f"{event} {os.getpid()} {count}\n")

    def notes(self, event):
        """(process, count) for each time that this happened."""
        lines = map(str.split, Path(self.log).read_text().splitlines() if Path(self.log).exists() else [])
        return [(int(line[1]), int(line[2])) for line in lines if line[0] == event]

    def entries(self):
        return sum(count for _, count in self.notes("block"))


class LettersEngine(Engine):
    def __init__(self, kernel, rows, columns, options):
        super().__init__(rows, columns, options)
        self.kernel, self.hints = kernel, Hints(most_items=kernel.side)

    @property
    def seconds(self):
        return min(self.pairs / self.hints.most_items**2 * max(self.kernel.pause, 0.002), 50.0)

    def ready(self):
        self.left, self.right = (_counts(side) for side in (self.rows, self.columns))

    def block(self, tile):
        self.kernel.note("block", len(tile.rows) * len(tile.columns))
        start = time.monotonic()
        while (waited := time.monotonic() - start) < self.kernel.pause:
            if tile.control[STOP]:
                self.kernel.note("stopped")
                return np.full((len(tile.rows), len(tile.columns)), np.nan)
            tile.control[DONE] = waited / self.kernel.pause
            time.sleep(0.005)
        block = self.left[tile.rows.indices] @ self.right[tile.columns.indices].T
        return tile.scale(np.tril(block) if tile.diagonal else block)

    def self_values(self, items, band, control):
        return Wide.of(np.square(_counts(items)[band.indices]).sum(axis=1))


def _counts(items):
    counts, letters = np.zeros((len(items), 4)), np.array(["abcd".find(token) for token in items.tokens], int)
    known = letters[items.codes] >= 0
    np.add.at(counts, (np.repeat(np.arange(len(items)), items.sizes)[known], letters[items.codes][known]), 1)
    return counts


def letter_products(X, Y=None):
    """The matrix of `Letters`, by its definition."""
    left, right = (np.array([[s.count(c) for c in "abcd"] for s in side], float) for side in (X, Y or X))
    return left @ right.T


def cluster_in_this_process():
    """One worker. Every address is given, since Dask's defaults listen on all interfaces and seek an outside route."""
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback)


def peak_bytes(job):
    """The most memory that the job held, once it is compiled."""
    job()
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def fork(job):
    """The id of a copy of this process that runs the job, and exits with 0 unless it raises."""
    if child := os.fork():
        return child
    try:
        job()
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def survives_ctrl_c_anywhere(job, within):
    """Run the job once for each place where Python can deliver a Ctrl-C, while the function named `within` runs.

    The places are where a function starts or a built-in one returns. Each time, the job must raise KeyboardInterrupt,
    unless Python dropped that in a finalizer. It all happens in a child, which an alarm ends if it hangs.
    """

    def press_at(place):
        """Whether the job came to that place."""
        places, depth, dropped = count(), 0, []

        def profile(frame, event, _):
            nonlocal depth
            if frame.f_code.co_name == within:
                depth += (event == "call") - (event == "return")
            if depth and event in ("call", "c_return") and next(places) == place:
                signal.raise_signal(signal.SIGINT)

        sys.unraisablehook = dropped.append
        try:
            sys.setprofile(profile)
            job()
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        assert dropped or next(places) <= place, f"Ctrl-C was lost at place {place}"
        return bool(dropped)

    def press_everywhere():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        for place in count():
            signal.alarm(60)
            if not press_at(place):
                break
        assert place > 10

    return exit_code(fork(press_everywhere)) == 0


def wait_until(condition, poll=0.01):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(poll)
