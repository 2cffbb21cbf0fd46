import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import gapkernel as gk
from gapkernel.core.threads import AHEAD, run_each
from gapkernel.core.tile import STOP, new_control
from tests.tiles.examples import (
    Letters,
    distinct_words,
    exit_code,
    fork,
    letter_products,
    peak_bytes,
    survives_ctrl_c_anywhere,
    words,
)

run = partial(run_each, threads=2, seconds=1.0)


def test_results_come_in_order_on_the_calling_thread():
    second_is_done, collected = threading.Event(), []
    jobs = [lambda: second_is_done.wait(60) and "first", lambda: second_is_done.set() or "second"]
    run(lambda job, _: job(), jobs, lambda result: collected.append((result, threading.get_ident())))
    assert collected == [("first", threading.get_ident()), ("second", threading.get_ident())]


def test_parts_are_drawn_only_a_little_ahead():
    drawn, leads = [], []
    parts = (drawn.append(i) or i for i in range(100))
    run(lambda i, _: i, parts, lambda i: leads.append(len(drawn) - i), share=lambda _: 0.01)
    assert len(leads) == 100 and max(leads) <= 2 * AHEAD


def test_no_part_starts_once_the_enclosing_task_is_stopped():
    outer, done = new_control(), []
    run(lambda i, _: done.append(i) or outer.put(STOP, i == 2), range(9), seconds=0, within=outer)
    assert done == [0, 1, 2]


def test_threads_change_nothing(seams):
    kernel, X, threads = gk.Subsequence(3, decay=0.7).with_options(engine="dp"), words(300, sizes=(5, 30)), set()
    seams.small_tiles_on_a_pool(64)
    one, two_have_begun = kernel.gram(X, n_jobs=1), threading.Event()

    def watched(digested, *arguments):
        threads.add(threading.get_ident())
        if len(threads) > 1:
            two_have_begun.set()
        assert two_have_begun.wait(60)
        return digested(*arguments)

    seams.wrap("digested", watched)
    np.testing.assert_array_equal(kernel.gram(X, n_jobs=4), one)
    assert 1 < len(threads) <= 4 and (one == one.T).all()


def test_an_error_stops_the_other_parts_and_leaves_no_thread():
    def work(divisor, control):
        while 1 / divisor and not control[STOP]:
            time.sleep(0.01)

    with pytest.raises(ZeroDivisionError):
        run(work, [0, 1])
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gapkernel")]


@pytest.mark.parametrize("operation", ["gram", "nearest", "matvec", "K.zarr", "K.npy"])
def test_ctrl_c_stops_a_long_pair_within_a_second(operation, tmp_path):
    kernel = gk.Subsequence(3, normalize=False).with_options(engine="dp", device="cpu", n_jobs=1)
    job = {
        "gram": kernel.gram,
        "nearest": partial(kernel.nearest, k=1),
        "matvec": partial(kernel.matvec, Y=None, V=[1, 1]),
    }.get(operation, lambda X: kernel.gram(X, out=tmp_path / str(len(X[0])) / operation))
    job(["ab" * 500, "ba" * 500])
    pressed, main = [], threading.get_ident()

    def press():
        pressed.append(time.process_time())  # CPU time, so that a busy machine does not fail the test
        signal.pthread_kill(main, signal.SIGINT)

    X, timer = ["ab" * 300_000, "ba" * 300_000], threading.Timer(0.2, press)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        job(X)
    assert time.process_time() - pressed[0] < 1
    assert not list(tmp_path.glob("600000/*.npy*")) and not list(tmp_path.glob("600000/K.zarr/c"))


def test_ctrl_c_at_any_place_leaves_no_lock_of_the_pool_held():
    assert survives_ctrl_c_anywhere(lambda: run(lambda pause, _: time.sleep(pause), [0.002, 0, 0]), within="run_each")


def test_ctrl_c_at_any_place_leaves_the_listing_threads_their_turns(seams):
    seams.set(BRIEF=0, BATCH_NODES=1)
    job = partial(gk.Subsequence(2).features, ["abc", "bca"])
    # The pause keeps the worker busy with the second item while the caller collects the first.
    seams.wrap("Source.rows", lambda rows, *arguments: time.sleep(0.002) or rows(*arguments))
    with gk.options(n_jobs=1):
        job()
        assert survives_ctrl_c_anywhere(job, within="run_in_order")


def test_a_forked_child_can_use_threads_after_its_parent_did():
    kernel, X = gk.Subsequence(3), words(600, sizes=(5, 30))
    K = kernel.gram(X, n_jobs=2)
    assert exit_code(fork(lambda: np.testing.assert_array_equal(kernel.gram(X, n_jobs=2), K))) == 0


def test_several_threads_can_share_a_kernel_and_a_prepared_collection():
    kernel, Y = gk.Subsequence(3), words(2000, sizes=(5, 30))
    queries, prepared = [words(30, seed, sizes=(3, 10 * seed)) for seed in range(1, 7)], kernel.prepare(Y)
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda X: (kernel.gram(X, prepared, n_jobs=2), kernel.nearest(X, prepared)), queries))
    for X, (K, neighbours) in zip(queries, found, strict=True):
        np.testing.assert_array_equal(K, kernel.gram(X, Y))
        np.testing.assert_array_equal(neighbours, kernel.nearest(X, Y))


@pytest.mark.parametrize("name", [None, "K.zarr"])
def test_max_memory_bounds_the_working_memory_on_many_threads(name, tmp_path):
    kernel, X, out = gk.Subsequence(3), distinct_words(1000), np.empty((1000, 1000))
    paths = (tmp_path / str(attempt) / str(name) for attempt in range(4))

    def job(max_memory):
        kernel.gram(X, out=next(paths) if name else out, n_jobs=8, max_memory=max_memory)

    assert peak_bytes(lambda: job("1MB")) < 1e6 < peak_bytes(lambda: job(None))


def test_too_small_a_max_memory_names_one_that_works():
    X = words(40)
    with pytest.raises(MemoryError, match=r"at least .* but max_memory is 100 bytes") as refusal:
        Letters().gram(X, max_memory=100)
    enough = " ".join(str(refusal.value).split()[5:7])
    assert (Letters().gram(X, max_memory=enough) == letter_products(X)).all()
