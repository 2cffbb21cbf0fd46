import errno
import os
import resource
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.svm import SVC

import gapkernel as gk
from tests.tiles.examples import Letters, every_kernel, exit_code, fork, letter_products, peak_bytes, wait_until, words


@every_kernel
def test_holds_the_matrix(kernel, corpus, tmp_path):
    X = corpus(40, 1)
    for Y in (None, corpus(7, 2)):
        mapped = kernel.gram(X, Y, out=str(tmp_path / "K.npy"))
        assert isinstance(mapped, np.memmap) and not mapped.flags.writeable
        np.testing.assert_array_equal(mapped, kernel.gram(X, Y), strict=True)
        np.testing.assert_array_equal(np.load(tmp_path / "K.npy"), mapped)
    assert os.listdir(tmp_path) == ["K.npy"]


def test_float32_and_empty_matrices(tmp_path):
    found = Letters().gram(["a", "aa"], out=tmp_path / "new/K.NPY", dtype="float32")
    np.testing.assert_array_equal(found, np.array([[1, 2], [2, 4]], np.float32), strict=True)
    assert Letters().gram([], ["a"], out=tmp_path / "K.npy").shape == (0, 1)


def test_scikit_learn_does_not_copy_it(tmp_path):
    X = words(800, sizes=(4, 12))
    mapped, y = gk.Subsequence(3).gram(X, out=tmp_path / "K.npy"), ["ab" in word for word in X]
    assert peak_bytes(lambda: SVC(kernel="precomputed").fit(mapped, y)) < mapped.nbytes / 4


def test_a_killed_job_leaves_the_old_file_and_the_next_one_clears_up(tmp_path):
    X, path, slow = words(40), tmp_path / "out/K.npy", Letters(pause=60, log=str(tmp_path / "log"))
    Letters().gram(["a"], out=path)
    child = fork(lambda: slow.gram(X, out=path))
    wait_until(slow.entries)
    os.kill(child, signal.SIGKILL)
    assert exit_code(child) == -signal.SIGKILL
    assert np.load(path).tolist() == [[1]] and len(list(path.parent.glob("*.partial"))) == 1
    assert (Letters().gram(X, out=path) == letter_products(X)).all() and os.listdir(path.parent) == ["K.npy"]


def test_an_error_leaves_nothing(tmp_path):
    with pytest.raises(OverflowError):
        (Letters() ** 100).gram(["a" * 100], out=tmp_path / "K.npy")
    assert not os.listdir(tmp_path)


def test_a_file_that_cannot_grow_fails_before_the_work(tmp_path):
    kernel = Letters(log=str(tmp_path / "log"))

    def job():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        with pytest.raises(OSError, match=r"K\.npy"):
            kernel.gram(words(100), out=tmp_path / "K.npy")

    assert exit_code(fork(job)) == 0
    assert kernel.entries() == 0 and os.listdir(tmp_path) == ["log"]


@pytest.mark.parametrize("name", ["K.npy", "K.zarr"])
def test_too_little_disk_is_reported_before_anything_is_written(name, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000))
    with pytest.raises(OSError, match=r"needs 32\.8 kB of disk space, and 10 kB is free") as refusal:
        Letters().gram(words(64), out=tmp_path / "new" / name)
    assert refusal.value.errno == errno.ENOSPC and not os.listdir(tmp_path)


@pytest.mark.parametrize(("out", "message"), [("K.csv", r"\.zarr or \.npy"), ("", "or a path"), ("x://K.zarr", "URL")])
def test_other_paths_are_refused(out, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        Letters().gram(["a"], out=out)
    assert not os.listdir(tmp_path)


def test_a_folder_is_refused(tmp_path):
    (tmp_path / "K.npy").mkdir()
    with pytest.raises(IsADirectoryError, match="is a folder"):
        Letters().gram(["a"], out=tmp_path / "K.npy")
