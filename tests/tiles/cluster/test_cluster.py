import os
import platform
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from distributed import Client

import gapkernel as gk
from benchmarks.suites.scale import loopback_cluster
from gapkernel.tiles.cluster import broadcast
from tests.seams import current
from tests.tiles.examples import Letters, distinct_words, every_kernel, letter_products, wait_until, words


@pytest.fixture(scope="module")
def client():
    with dask.config.set({"distributed.worker.profile.enabled": False}), loopback_cluster() as client:
        yield client


@pytest.fixture
def log(tmp_path):
    return str(tmp_path / "log")


def broadcasts(client):
    names = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
    return [name for some in names for name in some if name.startswith("gapkernel")]


@every_kernel
def test_a_cluster_gives_the_bits_that_threads_give(kernel, corpus, client, tmp_path):
    X, Y, V = corpus(60, 1), corpus(30, 2), np.random.default_rng(0).normal(size=60)
    K = kernel.gram(X)
    assert (kernel.gram(X, out=tmp_path / "K.zarr", client=client)[:] == K).all()
    assert (kernel.gram(Y, X, client=client) == kernel.gram(Y, X)).all()
    assert (kernel.matvec(X, None, V, client=client) == kernel.matvec(X, None, V)).all()
    np.testing.assert_array_equal(kernel.nearest(X, client=client), kernel.nearest(X))


def test_the_features_engine_runs_on_a_cluster(client):
    kernel, X = gk.Subsequence(3).with_options(engine="features"), words(100, sizes=(20, 40))
    assert (kernel.gram(X, client=client) == kernel.gram(X)).all()


def test_many_tiles_reach_every_sink(client, tmp_path):
    kernel, X, V = Letters().with_options(client=client), words(120), np.arange(120.0)
    K = letter_products(X)
    assert (kernel.gram(X, max_memory="10kB") == K).all()
    assert (kernel.gram(X, out=tmp_path / "K.npy") == K).all()
    assert (kernel.gram(X[:90], out=tmp_path / "K.zarr")[:] == K[:90, :90]).all()
    assert (kernel.gram(X, out=tmp_path / "K.zarr", extend=True)[:] == K).all()
    assert (kernel.matvec(X, None, V) == K @ V).all()
    np.testing.assert_array_equal(kernel.nearest(X), kernel.nearest(X, client=None))
    assert kernel.gram([]).shape == (0, 0) and not broadcasts(client)


def test_a_kernel_may_hold_a_lambda(client):
    kernel = gk.Subsequence(3, tokenizer=lambda text: text.lower())
    assert kernel.nearest(["CAT"], ["dog", "cat"], k=1, client=client)[0].tolist() == [[1]]


def test_each_worker_binds_the_kernel_once_and_the_caller_never(client, log):
    kernel = Letters(pause=0.02, log=log)
    kernel.gram(words(160), client=client)
    workers = sorted(client.run(os.getpid).values())
    assert sorted(process for process, _ in kernel.notes("bound")) == workers
    assert sorted({process for process, _ in kernel.notes("block")}) == workers


def test_tasks_are_few_at_a_time_and_carry_no_corpus(client, monkeypatch):
    futures, in_flight, sizes, submit = [], [], [], client.submit

    def watched(task, *arguments, **options):
        in_flight.append(sum(not future.done() for future in futures))
        sizes.append(len(repr([task, arguments])))
        futures.append(submit(task, *arguments, **options))
        return futures[-1]

    monkeypatch.setattr(client, "submit", watched)
    Letters(pause=0.05).gram([word * 200 for word in distinct_words(160)], client=client)
    assert len(futures) > 3 * current("AHEAD") and max(in_flight) < 2 * current("AHEAD") and max(sizes) < 50_000


def test_workers_write_the_chunks_and_resume(client, log, tmp_path, monkeypatch, seams):
    kernel, X, path = Letters(log=log), words(64), tmp_path / "K.zarr"
    kernel.gram(X, out=path)
    (path / "c/2/1").unlink()
    os.remove(log)
    seams.forbid("Store.write")
    monkeypatch.chdir(tmp_path)
    assert (kernel.gram(X, out="K.zarr", client=client)[:] == letter_products(X)).all() and kernel.entries() == 16 * 16


def test_a_worker_that_cannot_see_the_store_says_so_before_any_work(client, log, tmp_path, seams):
    kernel, path = Letters(log=log), tmp_path / "K.zarr"
    seams.replace("Store.begin", lambda *_: None)
    with pytest.raises(FileNotFoundError, match=r"a worker cannot see .*K\.zarr; .* that all workers share"):
        kernel.gram(["a"], out=path, client=client)
    assert kernel.entries() == 0 and not path.exists()


@pytest.mark.parametrize("bad", [{"out": "K.txt"}, {"out": np.empty((2, 2))}, {"extend": True}])
def test_a_bad_out_is_refused_before_the_corpus_is_sent(bad, client, log):
    kernel = Letters(log=log)
    with pytest.raises(ValueError, match="out must"):
        kernel.gram(["a"], client=client, **bad)
    assert not kernel.notes("bound")


def test_an_error_on_a_worker_reaches_the_caller(client):
    with pytest.raises(OverflowError, match="normalize=True"):
        (Letters() ** 100).gram(["a" * 100], client=client)
    with pytest.raises(ValueError, match="no CUDA engine"):
        Letters().nearest(["a", "b"], k=1, client=client, device="cuda")
    assert not broadcasts(client)


def test_ctrl_c_stops_the_workers(client, log):
    kernel, main = Letters(pause=600, log=log), threading.get_ident()
    presser = threading.Thread(target=lambda: (wait_until(kernel.entries), signal.pthread_kill(main, signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        presser.start()
        kernel.gram(words(100), client=client)
    wait_until(lambda: len(kernel.notes("stopped")) == len(kernel.notes("block")))
    wait_until(lambda: not any(client.processing().values()))
    assert not broadcasts(client)


def test_a_cluster_without_workers_says_why_it_waits(client, monkeypatch):
    monkeypatch.setattr(client, "nthreads", dict)
    with pytest.warns(UserWarning, match="no workers"):
        Letters().gram(["a"], client=client)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_workers_keep_freed_memory_only_while_a_job_runs(client):
    def faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(20):
            bytearray(b"x") * 2**24
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    def count():
        return client.submit(faults, pure=False).result()

    with broadcast(client, list):
        first = count()
        with broadcast(client, list):
            pass
        after_another_job = count()
    assert count() > 4 * max(first, after_another_job)


def test_the_corpus_of_a_vanished_client_is_dropped(client):
    with Client(client.scheduler.address, set_as_default=False) as other:
        delivery = broadcast(other, list)
        delivery.__enter__()
        assert len(broadcasts(client)) == 2
    wait_until(lambda: not broadcasts(client))


def test_a_client_that_closes_is_named_as_the_cause(client, log, monkeypatch):
    kernel, other = Letters(pause=600, log=log), Client(client.scheduler.address, set_as_default=False)

    def sync_while_open(*arguments, **named):
        if other.status != "running":
            pytest.fail("a call to a closing client may never return")
        return Client.sync(other, *arguments, **named)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(kernel.gram, words(100), client=other)
        wait_until(kernel.entries)
        monkeypatch.setattr(other, "sync", sync_while_open)
        other.close()
    monkeypatch.undo()
    for job in (running.result, lambda: kernel.gram(["a"], client=other)):
        with pytest.raises(ConnectionError, match="client is closed"):
            job()
    wait_until(lambda: not broadcasts(client) and not any(client.processing().values()))


def test_a_worker_killed_mid_run_loses_nothing(client, log, tmp_path):
    kernel, X = Letters(pause=0.02, log=log), words(200)
    with ThreadPoolExecutor(2) as pool:
        stored = pool.submit(kernel.gram, X, out=tmp_path / "K.zarr", client=client)
        product = pool.submit(kernel.matvec, X, None, np.ones(200), client=client)
        wait_until(lambda: len(kernel.notes("block")) > 30)
        os.kill(victim := kernel.notes("block")[-1][0], signal.SIGKILL)
        assert not stored.done() or not product.done()
    assert stored.result().attrs["complete"] and (stored.result()[:] == letter_products(X)).all()
    assert (product.result() == letter_products(X).sum(axis=1)).all()
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()
