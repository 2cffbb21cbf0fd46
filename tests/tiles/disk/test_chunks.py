import errno
import itertools
import os
import resource
import signal
import string
import time
from pathlib import Path

import dask.array
import numpy as np
import pytest
import zarr

import gapkernel as gk
from tests.seams import opened
from tests.tiles.examples import (
    Letters,
    LettersEngine,
    every_kernel,
    exit_code,
    fork,
    letter_products,
    wait_until,
    words,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "K.zarr"


def chunk_files(path):
    """What identifies each file's present contents, by the chunk's place."""
    found = {(int(file.parent.name), int(file.name)): file.stat() for file in path.glob("c/*/*")}
    return {place: (status.st_ino, status.st_mtime_ns) for place, status in found.items()}


def check_and_resume(path, K, job):
    """No chunk of a stopped job is torn, and running it again finishes it without redoing a finished one."""
    before = chunk_files(path)
    if (path / "zarr.json").exists():
        stopped = zarr.open_array(path, mode="r")
        (height, width), expected = stopped.chunks, np.full(K.shape, np.nan)
        for i, j in before:
            place = np.s_[i * height : (i + 1) * height, j * width : (j + 1) * width]
            expected[place] = K[place]
        np.testing.assert_array_equal(stopped[:], expected)
        assert not stopped.attrs["complete"] or len(before) == stopped.nchunks
    resumed = job()
    assert resumed.attrs["complete"] and (resumed[:] == K).all()
    assert {place: file for place, file in before.items() if place[::-1] in before}.items() <= chunk_files(path).items()
    assert sorted(os.listdir(path)) == ["c", "zarr.json"]
    return len(before)


@every_kernel
def test_holds_the_bits_of_the_matrix_in_memory(kernel, corpus, tmp_path):
    X = corpus(50, 1)
    for name, Y in (("square.zarr", None), ("oblong.zarr", corpus(7, 2))):
        stored = kernel.gram(X, Y, out=tmp_path / name)
        np.testing.assert_array_equal(stored[:], kernel.gram(X, Y), strict=True)
        assert kernel.gram(X, Y, out=tmp_path / name).attrs["complete"]


@pytest.mark.parametrize(("rows", "columns"), [(1, None), (33, None), (270, None), (3, 300), (300, 3), (260, 270)])
def test_zarr_and_dask_read_it_in_the_order_of_the_input(rows, columns, path):
    X, Y = words(rows), columns and words(columns, 1)
    stored = Letters().gram(X, Y, out=str(path), dtype="float32", n_jobs=3)
    expected = letter_products(X, Y).astype(np.float32)
    assert stored.read_only and (rows < 260 or columns == 3 or stored.chunks == (32, 32))
    np.testing.assert_array_equal(zarr.open_array(path)[:], expected, strict=True)
    np.testing.assert_array_equal(dask.array.from_zarr(path).compute(scheduler="sync"), expected, strict=True)


@pytest.mark.parametrize(("X", "Y", "shape"), [([], None, (0, 0)), (["a"], [], (1, 0)), ([], ["a"], (0, 1))])
def test_an_empty_matrix_is_complete(X, Y, shape, path):
    for _ in range(2):
        stored = Letters().gram(X, Y, out=path)
        assert stored.shape == shape and stored.attrs["complete"]


def test_kill_9_at_20_random_moments(tmp_path):
    kernel, X = gk.Subsequence(3, decay=0.7).with_options(max_memory="300kB", engine="dp"), words(200, sizes=(3, 12))
    K, rng, found = kernel.gram(X), np.random.default_rng(0), []
    total = kernel.gram(X, out=tmp_path / "unbroken.zarr").nchunks
    for attempt in range(20):
        path, chunks = tmp_path / f"{attempt}.zarr", rng.integers(-2, total)
        # The moment follows the child's progress, so that it falls within the job however busy the machine is.
        child = fork(lambda path=path: kernel.gram(X, out=path, n_jobs=2))
        wait_until(lambda path=path, chunks=chunks: len(list(path.glob("c/*/*"))) >= chunks, poll=0.001)
        time.sleep(rng.uniform(0, 0.002))
        os.kill(child, signal.SIGKILL)
        assert exit_code(child) in (0, -signal.SIGKILL)
        found.append(check_and_resume(path, K, lambda path=path: kernel.gram(X, out=path, n_jobs=1)))
    assert sum(0 < count < total for count in found) >= 5


@pytest.mark.parametrize("room", [0, 2, 7])
def test_a_disk_that_fills_loses_nothing_finished_and_keeps_nothing_torn(room, path, monkeypatch):
    X, written, write_bytes = words(64), itertools.count(), Path.write_bytes

    def fill_up(file, data):
        if path not in file.parents or next(written) < room:  # compiled code is cached elsewhere
            return write_bytes(file, data)
        write_bytes(file, bytes(data)[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*K\.zarr"):
        patch.setattr(Path, "write_bytes", fill_up)
        Letters().gram(X, out=path, n_jobs=1)
    assert not list(path.glob("*.partial"))
    assert check_and_resume(path, letter_products(X), lambda: Letters().gram(X, out=path)) == room


def test_a_write_that_the_system_cuts_short_is_not_kept(path, seams):
    X, written = words(64), itertools.count()

    def write_until_full(write, *arguments):
        if next(written) == 5:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        write(*arguments)

    def job():
        seams.wrap("Store.write", write_until_full)
        with pytest.raises(OSError, match="too large"):
            Letters().gram(X, out=path, n_jobs=1)

    assert exit_code(fork(job)) == 0
    assert check_and_resume(path, letter_products(X), lambda: Letters().gram(X, out=path)) == 5


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(b"")])
@pytest.mark.parametrize("place", ["1/2", "2/1"])
def test_a_chunk_is_done_only_with_its_whole_mirror(damage, place, path, tmp_path):
    kernel, X = Letters(log=str(tmp_path / "log")), words(64)
    kernel.gram(X, out=path)
    (path / "c" / place[::-1]).write_bytes(bytes(16 * 16 * 8))
    damage(path / "c" / place)
    (tmp_path / "log").unlink()
    assert (kernel.gram(X, out=path)[:] == letter_products(X)).all() and kernel.entries() == 16 * 16


@pytest.mark.parametrize("alphabet", ["acgt", string.ascii_letters], ids=["dense", "sparse"])
def test_the_features_engine_resumes_to_the_same_bits(alphabet, path):
    kernel = gk.Subsequence(4, decay=0.7).with_options(engine="features", max_memory="8MB")
    X = words(1100, alphabet=alphabet, sizes=(4, 8))
    K = kernel.gram(X, out=path, n_jobs=2)[:]
    for place in ("0/0", "1/0", "2/1"):
        (path / "c" / place).unlink()
    assert (kernel.gram(X, out=path, n_jobs=1)[:] == K).all()
    np.testing.assert_allclose(K, kernel.gram(X, engine="dp"), rtol=0, atol=1e-11)


def test_a_flushed_chunk_of_true_zeros_is_not_computed_again(path, tmp_path):
    kernel, X = Letters(log=str(tmp_path / "log")), ["x"] * 64
    with opened() as seams:
        seams.replace("Store.finish", lambda _: None)
        assert not kernel.gram(X, out=path).attrs["complete"]
    entries = kernel.entries()
    assert kernel.gram(X, out=path).attrs["complete"] and kernel.entries() == entries


def test_a_finished_matrix_is_not_computed_again(path, tmp_path):
    kernel, X = Letters(log=str(tmp_path / "log")), words(40)
    kernel.gram(X, out=path)
    entries = kernel.entries()
    assert kernel.gram(X, out=path).attrs["complete"] and kernel.entries() == entries


@pytest.mark.parametrize(("first", "second"), [("16kB", None), (None, "2MB")])
def test_other_options_resume_into_the_stored_chunks(first, second, path):
    X = words(300)
    chunks = Letters(256).gram(X, out=path, max_memory=first).chunks
    (path / "c/1/0").unlink()
    resumed = Letters(256).gram(X, out=path, max_memory=second)
    assert resumed.chunks == chunks and (resumed[:] == letter_products(X)).all()


def test_stored_chunks_too_large_for_max_memory_are_refused(path):
    Letters(256).gram(words(300), out=path)
    (path / "c/1/0").unlink()
    with pytest.raises(MemoryError, match="raise it"):
        Letters(256).gram(words(300), out=path, max_memory="100kB")


def test_a_second_run_is_refused_until_the_first_is_dead(path, tmp_path):
    kernel, X = Letters(log=str(tmp_path / "log")), words(40)

    def hang():
        LettersEngine.ready = lambda _: (kernel.note("hanging"), time.sleep(120))
        kernel.gram(X, out=path)

    child = fork(hang)
    try:
        wait_until(lambda: kernel.notes("hanging"))
        with pytest.raises(BlockingIOError, match="another run is writing"):
            kernel.gram(X, out=path)
    finally:
        os.kill(child, signal.SIGKILL)
    assert exit_code(child) == -signal.SIGKILL and kernel.gram(X, out=path).attrs["complete"]


def test_the_draft_of_a_worker_that_died_is_cleared_away(path, seams):
    seams.replace("Store.remove", lambda *_: (path / f"0.{'0' * 32}.partial").touch())
    Letters().gram(words(40), out=path)
    assert sorted(os.listdir(path)) == ["c", "zarr.json"]


def test_a_chunk_that_vanishes_keeps_the_matrix_unfinished(path, seams):
    seams.replace("Store.write", lambda *_: None)
    with pytest.raises(FileNotFoundError, match="run the call again"):
        Letters().gram(["a"], out=path)
    assert zarr.open_array(path).attrs["complete"] is False
