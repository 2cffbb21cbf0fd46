"""Windows and macOS, as far as mocks of their behaviour can show."""

import errno
import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import gapkernel as gk
from gapkernel.core import blas
from gapkernel.core.memory import available_memory
from tests.tiles.examples import Letters, LettersEngine, letter_products, words

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the mocks are built on Linux")


@pytest.fixture
def windows(monkeypatch, tmp_path):
    """Refuse, as Windows does, to rename, replace or remove a result that this process really has open or mapped."""

    def guarded(operation):
        def call(*paths, **options):
            in_use = Path("/proc/self/maps").read_text().split() + [file.path for file in psutil.Process().open_files()]
            for path in map(os.path.abspath, paths):
                if path in in_use and not path.endswith(".lock"):  # filelock looks after these on Windows
                    raise PermissionError(errno.EACCES, "The file is being used by another process", path)
            return operation(*paths, **options)

        return call

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    monkeypatch.delattr(os, "posix_fallocate")
    monkeypatch.chdir(tmp_path)
    gc.disable()  # a map must be closed by its last reference, and not by a collection that happens to run
    yield
    gc.enable()


@pytest.mark.parametrize("name", ["K.npy", "K.zarr"])
def test_windows_can_rename_each_draft(windows, name):
    X = words(40)
    assert (Letters().gram(X, out=name, n_jobs=2)[:] == letter_products(X)).all() and os.listdir() == [name]


def test_windows_refuses_a_mapped_file_before_the_work(windows):
    K, kernel = Letters().gram(["a"], out="K.npy"), Letters(log="log")
    with pytest.raises(PermissionError, match="delete any array that maps it"):
        kernel.gram(["aa"], out="K.npy")
    assert kernel.entries() == 0 and K[0, 0] == 1
    del K
    assert kernel.gram(["aa"], out="K.npy")[0, 0] == 4


def test_windows_keeps_the_result_if_the_old_file_is_mapped_during_the_work(windows, monkeypatch):
    Letters().gram(["a"], out="K.npy")
    held, ready = [], LettersEngine.ready
    monkeypatch.setattr(LettersEngine, "ready", lambda self: (held.append(np.load("K.npy", "r")), ready(self)))
    with pytest.raises(PermissionError, match="the result is in K") as refusal:
        Letters().gram(["aa"], out="K.npy")
    assert np.load(refusal.value.strerror.split()[-1])[0, 0] == 4 and np.load("K.npy")[0, 0] == 1


def test_windows_reports_ctrl_c_and_the_next_run_removes_the_draft(windows, monkeypatch):
    def press(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LettersEngine, "ready", press)
        Letters().gram(["a"], out="K.npy")
    assert len(list(Path().glob("*.partial"))) == 1
    gc.collect()
    Letters().gram(["a"], out="K.npy")
    assert os.listdir() == ["K.npy"]


@pytest.mark.parametrize(("macos", "swap", "expected"), [(False, 2, 72), (False, None, 70), (True, 2, 102)])
def test_the_memory_limit_comes_from_psutil(macos, swap, expected, monkeypatch):
    def swap_memory():
        if swap is None:
            raise RuntimeError("PdhAddEnglishCounterW failed. Performance counters may be disabled.")
        return SimpleNamespace(free=swap * 10**6)

    monkeypatch.setattr(psutil, "MACOS", macos)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**8, available=7 * 10**7))
    monkeypatch.setattr(psutil, "swap_memory", swap_memory)
    assert available_memory() == expected * 10**6
    with pytest.raises(MemoryError, match=f"200 MB, and {expected} MB of memory is available"):
        gk.Subsequence().gram(["a"] * 5000)


class Accelerate(threading.local):
    """The framework from macOS 15 on, where each thread has its own mode."""

    mode = 0

    def BLASGetThreading(self):
        return self.mode

    def BLASSetThreading(self, mode):
        self.mode = mode


def on_macos(framework, monkeypatch):
    monkeypatch.setattr(blas, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(blas, "ctypes", SimpleNamespace(CDLL={blas.ACCELERATE: framework}.get))
    libraries = blas._libraries.__wrapped__()
    monkeypatch.setattr(blas, "_libraries", lambda: libraries)


def test_macos_holds_accelerate_to_each_calling_thread(monkeypatch):
    def modes():
        with blas.one_blas_thread():
            inside = framework.mode
        return inside, framework.mode

    on_macos(framework := Accelerate(), monkeypatch)
    with blas.one_blas_thread(), ThreadPoolExecutor(1) as thread:
        assert thread.submit(modes).result() == (1, 0) and modes() == (1, 1)
    assert framework.mode == 0


def test_an_older_macos_multiplies_without_a_limit(monkeypatch):
    on_macos(SimpleNamespace(), monkeypatch)
    assert gk.Polynomial().gram([[1, 2]])[0, 0] == 36
