"""A DNA model's index and tables stay within `max_memory`, and its work stops within a second of Ctrl-C."""

import platform
from functools import cache, partial

import numpy as np
import pytest

import gapkernel as gk
from tests.limits.watching import watch

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="memory is measured with Linux and glibc")

BUDGET, INTERPRETER = 24 * 10**6, 1.5 * 10**6
LINEAR = gk.LSGKM(9, informative=6, mismatches=2)
# Each call's kernel and method, the bases of each of its queries, and their number.
CALLS = {
    "scores": (LINEAR.rbf(), lambda model, X: partial(model.scores, X), 200, 100),
    "single windows": (LINEAR.rbf(), lambda model, X: partial(model.scores, X), 9, 1000),
    "hypothetical": (LINEAR.rbf(), lambda model, X: partial(model.hypothetical, X), 200, 20),
    "linear hypothetical": (LINEAR, lambda model, X: partial(model.hypothetical, X), 200, 1500),
    "mutations": (LINEAR.rbf(), lambda model, X: partial(model.mutations, X[0], "ACGT"), 300, 1),
    "scan": (LINEAR.rbf(), lambda model, X: partial(model.scan, X[0], 100), 600, 1),
}


@cache
def dna(count, size):
    letters = np.frombuffer(b"ACGT", np.uint8)[np.random.default_rng(size).integers(4, size=(count, size))]
    return [row.tobytes().decode() for row in letters]


def job(name, items, longer=1, **options):
    kernel, call, size, count = CALLS[name]
    model = gk.Model(kernel.with_options(**options), dna(items, 150), np.ones(items))
    return call(model, dna(longer * count, size) if count > 1 else dna(1, longer * size))


@pytest.mark.parametrize("name", CALLS)
def test_peak_memory_is_within_max_memory(name):
    """The whole index would take more than is left for it."""
    job(name, 500)()  # compiles
    outcome = watch(partial(job, name, 4000, max_memory=BUDGET, n_jobs=4), attempts=3)
    assert outcome.ending == "finished" and outcome.peak <= BUDGET + INTERPRETER, f"{outcome.peak / 1e6:.1f} MB"


@pytest.mark.parametrize("name", ["scores", "hypothetical", "mutations", "scan"])
def test_ctrl_c_is_heard_within_a_second(name):
    job(name, 500)()
    assert watch(partial(job, name, 20_000, longer=100, n_jobs=1), 0.6).ending == "interrupted"
