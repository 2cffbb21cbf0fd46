"""Tiles that are computed once: in memory, in a temporary file or in a Zarr matrix, and again where none has room."""

import errno
import gc
import io
import os
import pickle
import shutil
import tempfile
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import gapkernel as gk
from gapkernel.sklearn import KernelRidge, KernelSVC, KernelSVR
from tests.seams import current
from tests.tiles.examples import Letters, cluster_in_this_process, distinct_words, letter_products, words

NOTICE = "each product computes .*% of it again. Training may take about .* instead of"


@pytest.fixture
def room(monkeypatch, seams, tmp_path):
    """A function that sets the bytes of memory and of disk that a matrix may take. It returns the files then opened."""
    files, make = [], tempfile.TemporaryFile
    seams.set(ALWAYS_FITS=0, scratch_folder=lambda: tmp_path)
    seams.set(tempfile=SimpleNamespace(TemporaryFile=lambda **how: files.append(make(**how)) or files[-1]))

    def set_room(memory, disk):
        def usage(folder):
            return SimpleNamespace(free=current("DISK_RESERVE") + disk - sum(map(size, files)))

        files.clear()
        seams.set(available_memory=lambda **_: 2 * memory)
        monkeypatch.setattr(shutil, "disk_usage", usage)
        return files

    return set_room


def size(file):
    return 0 if file.closed else os.fstat(file.fileno()).st_size


@pytest.mark.filterwarnings("error")
def test_a_matrix_past_max_memory_is_computed_once_into_a_file_without_a_name(room, tmp_path):
    kernel, items, files = Letters(log=str(tmp_path / "log")), distinct_words(200), room(10**9, 10**9)
    K, V = kernel.matrix(items, max_memory="60kB"), np.arange(400.0).reshape(200, 2)
    for _ in range(2):
        np.testing.assert_array_equal(K @ V, letter_products(items) @ V)
    assert K.route == "stored matrix" and kernel.entries() < 0.6 * 200**2
    assert 8 * 200**2 / 2 - 30_000 < size(files[0]) < 8 * 200**2 * 0.6
    assert os.name == "nt" or os.listdir(tmp_path) == ["log"]
    gc.disable()  # a search makes one matrix after another, and cannot wait for the collector
    try:
        KernelSVC(kernel).fit(K, np.arange(200) % 2), KernelRidge(kernel).fit(K, np.arange(200))
        del K
        assert files[0].closed
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", [KernelSVC, KernelSVR, KernelRidge])
@pytest.mark.parametrize(("few", "dtype"), [(2000, "float64"), (0, "float64"), (0, "float32")])
@pytest.mark.filterwarnings("error")
def test_the_room_changes_no_bit(kind, few, dtype, room, seams):
    seams.set(FEW_ITEMS=few, BRIEF_SECONDS=0, DIRECT_ITEMS=few, LANDMARKS=20, FOCUS_FROM=6)
    seams.set(cut=partial(current("cut"), tallest=32, widest=32))
    items, kernel = words(150) + words(10), gk.Subsequence(2).with_options(engine="dp", dtype=dtype)
    y, half = np.array([len(item) % 3 for item in items]), 150**2 * np.dtype(dtype).itemsize // 4

    def fit(memory, disk, threads):
        files, learner = room(memory, disk), kind(kernel.with_options(n_jobs=threads))
        K = learner.kernel.matrix(items)
        model = learner.fit(K, y).model_
        assert sum(map(size, files)) <= disk and bool(files) == bool(disk)
        return learner.route_, model.weights.tobytes(), np.array(model.bias).tobytes()

    route, *expected = fit(10**9, 0, 1)
    assert (route, *expected) == fit(0, 10**9, 2) == fit(half, 10**9, 1) and route == "stored matrix"
    for memory, disk in [(half // 2, half // 2), (0, 0)]:
        with pytest.warns(UserWarning, match=NOTICE):
            assert fit(memory, disk, 2) == ("tiles", *expected)


@pytest.mark.filterwarnings("error")
def test_the_notice_comes_before_the_work(room, tmp_path):
    kernel, _ = Letters(log=str(tmp_path / "log")), room(0, 0)
    with pytest.raises(UserWarning, match=NOTICE):
        KernelRidge(kernel).fit(distinct_words(40), np.arange(40))
    assert kernel.entries() == 0


def test_a_disk_that_fills_meanwhile_costs_only_time(room, seams, tmp_path):
    class Quota(io.FileIO):
        def write(self, data):
            if self.tell() > 50_000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    room(0, 10**9)
    seams.set(tempfile=SimpleNamespace(TemporaryFile=lambda **_: Quota(tmp_path / "file", "w+")))
    items = distinct_words(200)
    K = Letters().matrix(items, max_memory="60kB")
    with pytest.warns(UserWarning, match=NOTICE):
        np.testing.assert_array_equal(K @ np.ones(200), letter_products(items).sum(axis=1))
    assert K.route == "tiles" and (tmp_path / "file").stat().st_size > 50_000


def test_a_folder_that_lies_in_memory_gets_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for kind, usable in [("ext4", True), ("tmpfs", False)]:
        mounts = [SimpleNamespace(mountpoint=str(tmp_path.resolve().parent), fstype=kind)]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all, mounts=mounts: mounts)
        assert (current("scratch_folder")() == tmp_path.resolve()) == usable


@pytest.mark.parametrize("kind", [KernelSVC, KernelRidge])
@pytest.mark.filterwarnings("ignore:the kernel matrix takes")
def test_training_stays_within_max_memory(kind, room):
    points = np.random.default_rng(0).normal(size=(900, 2))
    learner, labels = kind(gk.Polynomial(2).rbf(0.1).with_options(max_memory="2MB"), tol=0.3), points[:, 0] > 0
    learner.fit(points[:520], labels[:520])  # compiles
    for disk, route in [(0, "tiles"), (10**9, "stored matrix")]:
        room(10**9, disk)
        tracemalloc.start()
        try:
            learner.fit(points, labels)
            assert tracemalloc.get_traced_memory()[1] < 2e6  # the matrix takes 6.5 MB
        finally:
            tracemalloc.stop()
        assert learner.route_ == route and learner.score(points[:200], labels[:200]) > 0.7


@pytest.mark.parametrize("disk", [0, 10**9])
@pytest.mark.filterwarnings("ignore:the kernel matrix takes")
def test_tiles_come_from_the_kernels_cluster(disk, room):
    items, kernel, _ = distinct_words(60), gk.Subsequence(2).with_options(engine="dp"), room(0, disk)
    expected = KernelRidge(kernel).fit(items, np.arange(60)).model_.weights
    with cluster_in_this_process() as cluster, cluster.get_client() as client:
        fitted = KernelRidge(kernel.with_options(client=client)).fit(items, np.arange(60))
        assert cluster.workers[0].state.executed_count
    np.testing.assert_array_equal(fitted.model_.weights, expected)


@pytest.mark.parametrize("columns", [None, words(70, seed=1)], ids=["square", "oblong"])
def test_a_store_serves_blocks_and_products_without_the_kernel(columns, tmp_path):
    kernel, items, path = Letters(log=str(tmp_path / "log")), words(90) + words(5), tmp_path / "K.zarr"
    kernel.matrix(items, columns, store=path, max_memory="40kB")
    computed, expected = kernel.entries(), letter_products(items, columns)
    for limit in (None, "40kB"):
        K = pickle.loads(pickle.dumps(kernel.matrix(items, columns, store=str(path), max_memory=limit)))
        np.testing.assert_array_equal(K.toarray(), expected)
        np.testing.assert_array_equal(K[[90, 3, 50], ::7], expected[[90, 3, 50], ::7])
        np.testing.assert_array_equal(K @ np.arange(K.shape[1]), expected @ np.arange(K.shape[1]))
        np.testing.assert_array_equal(np.arange(95) @ K, np.arange(95) @ expected)
        assert K.route == "stored matrix" and kernel.entries() == computed
    np.testing.assert_array_equal(K.diagonal(), expected.diagonal())


def test_training_resumes_and_reuses_a_store(tmp_path):
    kernel, items, path = Letters(log=str(tmp_path / "log")), distinct_words(50), tmp_path / "K.zarr"
    expected = KernelRidge(kernel).fit(kernel.matrix(items, store=path, max_memory="40kB"), np.arange(50)).model_
    whole, _ = kernel.entries(), (path / "c/0/0").unlink()
    model = KernelRidge(kernel).fit(kernel.matrix(items, store=path, max_memory="40kB"), np.arange(50)).model_
    assert whole < kernel.entries() < 1.3 * whole and np.array_equal(model.weights, expected.weights)
    with pytest.raises(ValueError, match="another input"):
        kernel.matrix(items[::-1], store=path)
    with pytest.raises(ValueError, match="store must be a path ending in"):
        kernel.matrix(items, store=tmp_path / "K.npy")
