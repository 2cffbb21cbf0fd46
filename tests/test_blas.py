import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_limits

from gapkernel.core import blas
from gapkernel.core.blas import one_blas_thread
from tests.tiles.examples import exit_code, fork, survives_ctrl_c_anywhere


def counts():
    return {library.num_threads for library in blas._libraries()}


class PerThread(threading.local):
    """A library whose limit is each thread's own, as MKL's is."""

    internal_api, threading_layer, num_threads = "mkl", "intel", 2

    def set_num_threads(self, count):
        self.num_threads = count


def test_the_limit_lasts_until_the_last_one_leaves():
    with threadpool_limits(2, "blas"):
        before = counts()
        with one_blas_thread():
            with one_blas_thread():
                pass
            assert counts() == {1 for _ in before}
        assert counts() == before


def test_a_child_forked_during_another_threads_product_has_no_limit():
    def child():
        assert counts() == before
        with one_blas_thread():
            assert counts() == {1 for _ in before}

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as thread:
        before, stack = counts(), ExitStack()
        thread.submit(stack.enter_context, one_blas_thread()).result()
        code = exit_code(fork(child))
        thread.submit(stack.close).result()
    assert code == 0


@pytest.mark.parametrize("libraries", [blas._libraries(), [PerThread()]], ids=["installed", "per thread"])
def test_threads_may_leave_in_the_order_they_entered(libraries, monkeypatch):
    monkeypatch.setattr(blas, "_libraries", lambda: libraries)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        stacks = {first: ExitStack(), second: ExitStack()}
        before = [thread.submit(counts).result() for thread in stacks]
        for thread, stack in stacks.items():
            thread.submit(stack.enter_context, one_blas_thread()).result()
        for thread, stack in stacks.items():
            inside = thread.submit(counts).result()
            thread.submit(stack.close).result()
            assert inside == {1 for _ in libraries}
        assert [thread.submit(counts).result() for thread in stacks] == before


@pytest.mark.parametrize("libraries", [blas._libraries(), [PerThread()]], ids=["installed", "per thread"])
def test_ctrl_c_at_any_place_leaves_no_limit(libraries, monkeypatch):
    def multiply():
        assert counts() == before
        with one_blas_thread():
            pass

    monkeypatch.setattr(blas, "_libraries", lambda: libraries)
    with threadpool_limits(2, "blas"):
        before = counts()
        assert survives_ctrl_c_anywhere(multiply, within="one_blas_thread")


def test_the_caller_can_still_set_a_limit_afterwards():
    def multiply():
        with one_blas_thread():
            pass

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as thread:
        thread.submit(multiply).result()
        with threadpool_limits(1, "blas"):
            assert counts() == {1 for _ in blas._libraries()}
