"""Every engine and every operation stays within `max_memory`, and stops within a second of Ctrl-C."""

import copy
import inspect
import platform
import zlib
from contextlib import suppress
from functools import cache, lru_cache, partial

import numpy as np
import pytest
from numba import njit

import gapkernel as gk
from tests.limits.table import BY_ANOTHER_OPERATION, COMPUTE_NOTHING, KERNELS, KERNELS_OF, OPERATIONS, WITHOUT_OPTIONS
from tests.limits.watching import watch
from tests.seams import only_encoded

pytestmark = [
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="memory is measured with Linux and glibc"),
    pytest.mark.filterwarnings("ignore:.*has no features"),
]

BUDGET = 6 * 10**6  # doubled for as long as a job refuses it
INTERPRETER = 1.5 * 10**6  # what Python and four threads take beside any job: stacks, arenas and small objects
EVERY_OPERATION = OPERATIONS | WITHOUT_OPTIONS
# These run the same engines as `gram`, `sketch` or `matvec`, so long items would show nothing new in them.
SHORT_ITEMS_ONLY = ("gram to", "gram extending", "nearest", "matches", "matrix", "fit", "unmatched")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@lru_cache(3)
def encoded(name, shape):
    """The items with their encoding, which the budget leaves out, and with nothing else computed yet."""
    case = KERNELS[name]
    items = case.items(*shape)
    if shape == case.many and isinstance(items, list | np.ndarray):
        items[-1] = items[0]  # so that duplicates are dropped
    return only_encoded(case.kernel, items)


def cases(operations):
    """By kernel, so that its items are encoded once."""
    return sorted((name, operation) for operation in operations for name in KERNELS_OF[operation])


@cache
def warm_up(name, operation):
    """Import and compile here most of what the child needs."""
    case = KERNELS[name]
    items = case.items(20, 5 if operation in WITHOUT_OPTIONS else case.many[1])
    with suppress(MemoryError):  # too many features to list
        EVERY_OPERATION[operation](case.kernel, only_encoded(case.kernel, items))()


@pytest.mark.parametrize(("name", "operation"), cases(OPERATIONS))
def test_peak_memory_is_within_max_memory(name, operation):
    case = KERNELS[name]
    warm_up(name, operation)

    def make_job(X, budget):
        fresh = gk.Prepared(X.kernel, X.items, copy.deepcopy(X.encoded))  # without what an earlier attempt cached
        return OPERATIONS[operation](case.kernel.with_options(max_memory=budget, n_jobs=4), fresh)

    # Long items take their memory early, so there is no need to wait for their result.
    for shape, seconds in [(case.many, np.inf), (case.long, 0.08)][
        : 1 if operation.startswith(SHORT_ITEMS_ONLY) else 2
    ]:
        X, budget = encoded(name, shape), BUDGET
        while (outcome := watch(partial(make_job, X, budget), seconds, attempts=3, allowed=budget)).ending == "refused":
            budget *= 2
            assert budget < 20 * BUDGET, f"every budget is refused for {shape}"
        assert outcome.ending != "deaf", f"Ctrl-C is not heard for {shape}"
        assert outcome.peak <= budget + INTERPRETER, f"{outcome.peak / 1e6:.1f} of {budget / 1e6} MB for {shape}"


@pytest.mark.parametrize(("name", "operation"), cases(EVERY_OPERATION))
def test_ctrl_c_is_heard_within_a_second(name, operation):
    case = KERNELS[name]
    warm_up(name, operation)
    X, kernel = encoded(name, case.endless), case.kernel.with_options(n_jobs=1)
    moment = 0.02 + 0.08 * zlib.crc32(operation.encode()) / 2**32  # operations share stages, so each tries another
    assert watch(partial(EVERY_OPERATION[operation], kernel, X), case.delay + moment).ending == "interrupted"


def test_the_table_has_every_kernel():
    exported = (getattr(gk, name) for name in gk.__all__)
    kernels = {kind for kind in exported if isinstance(kind, type) and issubclass(kind, gk.Kernel)} - {gk.Kernel}
    assert kernels - {type(case.kernel) for case in KERNELS.values()} == set()


def test_the_table_has_every_operation():
    methods = {name for kind in (gk.Kernel, gk.Model) for name, _ in inspect.getmembers(kind, inspect.isfunction)}
    methods = {name for name in methods if not name.startswith("_")} - BY_ANOTHER_OPERATION
    assert methods - COMPUTE_NOTHING - {name.split()[0] for name in EVERY_OPERATION} == set()
    assert KERNELS_OF.keys() == EVERY_OPERATION.keys()


@pytest.mark.parametrize("name", ["substring-index", "lsgkm", "weighted-degree", "features"])
def test_the_table_has_products_that_go_by_features(name):
    case = KERNELS[name]
    assert case.kernel.matrix(encoded(name, case.many), max_memory=BUDGET).route not in ("tiles", "stored matrix")


@njit(nogil=True)
def _spin(size, steps):
    """Compiled code that allocates `size` bytes of its own, and never looks for Ctrl-C."""
    cells = np.ones(size // 8)
    for step in range(steps):
        cells[0] = np.sqrt(cells[0] + step)
    return cells.sum()


def test_the_watch_sees_memory_that_compiled_code_has_freed_again():
    outcome = watch(lambda: partial(_spin, 2 * BUDGET, 0), attempts=2)
    assert outcome.ending == "finished" and outcome.peak == pytest.approx(2 * BUDGET, abs=INTERPRETER)


def test_the_watch_sees_a_job_that_ignores_ctrl_c():
    assert watch(lambda: partial(_spin, 8, 10**12), 0.02).ending == "deaf"
