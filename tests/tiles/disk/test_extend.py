"""`extend=True` grows a stored matrix. The old one stays whole until the new one is."""

import errno
import itertools
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import zarr

import gapkernel as gk
from tests.seams import opened
from tests.tiles.examples import Letters, every_kernel, exit_code, fork, letter_products, words

X = words(100)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def stored():
    K = zarr.open_array("K.zarr", mode="r")
    assert K.attrs["complete"]
    return K[:]


@every_kernel
def test_every_kernel_keeps_its_old_bits_and_gains_the_new_values(kernel, corpus):
    items = corpus(30, 1)
    old = kernel.gram(items[:2], out="K.zarr")[:]  # the new items bring new tokens
    K = kernel.gram(items, out="K.zarr", extend=True)[:]
    np.testing.assert_allclose(K, kernel.gram(items), rtol=1e-12, atol=1e-14)
    assert (K[:2, :2] == old).all() and (K == K.T).all() and os.listdir() == ["K.zarr"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("old", "new"), [(0, 20), (5, 7), (5, 40), (16, 17), (32, 48), (37, 38), (37, 100)])
def test_a_symmetric_matrix_computes_only_its_new_entries(old, new, dtype, tmp_path):
    kernel = Letters(log=str(tmp_path / "log"))
    kernel.gram(X[:old], out="K.zarr", dtype=dtype)
    before = kernel.entries()
    K = kernel.gram(X[:new], out="K.zarr", dtype=dtype, extend=True, n_jobs=2)
    np.testing.assert_array_equal(K[:], letter_products(X[:new]).astype(dtype), strict=True)
    added = new - old  # a tile on the diagonal counts as a whole square
    assert old * added + added**2 / 2 < kernel.entries() - before <= old * added + added**2


@pytest.mark.parametrize(
    ("old", "new"), [((3, 70), (5, 70)), ((3, 70), (3, 90)), ((40, 20), (50, 45)), ((2, 0), (3, 4))]
)
def test_so_does_an_oblong_one(old, new, tmp_path):
    kernel, Y = Letters(log=str(tmp_path / "log")), words(90, 1)
    kernel.gram(X[: old[0]], Y[: old[1]], out="K.zarr")
    K = kernel.gram(X[: new[0]], Y[: new[1]], out="K.zarr", extend=True)
    assert (K[:] == letter_products(X[: new[0]], Y[: new[1]])).all() and kernel.entries() == new[0] * new[1]


def test_the_training_matrix_can_gain_rows_of_test_items():
    Letters().gram(X[:40], out="K.zarr")
    assert (Letters().gram(X, X[:40], out="K.zarr", extend=True)[:] == letter_products(X, X[:40])).all()


def test_it_begins_a_matrix_and_leaves_a_whole_one_alone(tmp_path):
    kernel = Letters(log=str(tmp_path / "log"))
    kernel.gram(X, out="K.zarr", extend=True)
    before = contents(), kernel.entries()
    for extend in (True, False):
        assert (kernel.gram(X, out="K.zarr", extend=extend)[:] == letter_products(X)).all()
    assert (contents(), kernel.entries()) == before


@pytest.mark.parametrize("has_links", [True, False])
def test_unchanged_chunks_are_not_copied_where_files_can_be_linked(has_links, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    Letters().gram(X[:40], out="K.zarr")
    file = os.stat("K.zarr/c/1/0").st_ino
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    assert (Letters().gram(X, out="K.zarr", extend=True)[:] == letter_products(X)).all()
    assert (os.stat("K.zarr/c/1/0").st_ino == file) == has_links


def test_a_matrix_that_outgrows_its_chunks_gets_larger_ones():
    assert Letters().gram(X[:2], out="K.zarr").chunks == (2, 2)
    assert Letters().gram(X, out="K.zarr", extend=True).chunks == (16, 16)


def test_a_matrix_that_was_opened_earlier_does_not_misread_the_new_chunks():
    K = Letters().matrix(X[:5], store="K.zarr")
    Letters().gram(X, out="K.zarr", extend=True)
    with pytest.raises(ValueError, match="was extended or replaced"):
        K[1:3, 1:3]
    assert (Letters().matrix(X, store="K.zarr")[1:3, 1:3] == letter_products(X[1:3])).all()


def test_what_the_user_added_is_kept():
    Letters().gram(X[:40], out="K.zarr")
    zarr.open_array("K.zarr").attrs["corpus"] = "mine"
    Path("K.zarr/README").write_text("notes")
    assert Letters().gram(X, out="K.zarr", extend=True).attrs["corpus"] == "mine"
    assert Path("K.zarr/README").read_text() == "notes"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"X": X[1:]}, "not the first ones of X;"),
        ({"X": X[:39]}, "not the first ones of X;"),
        ({"X": X, "Y": X[1:]}, "not the first ones of X and Y"),
        ({"X": X, "dtype": "float32"}, "dtype float64"),
        ({"X": X, "self": Letters(32)}, "another kernel"),
        ({"X": X, "out": "K.npy"}, "ending in .zarr"),
        ({"X": X, "out": None}, "ending in .zarr"),
    ],
)
def test_a_refusal_changes_nothing(call, message):
    Letters().gram(X[:40], out="K.zarr")
    before = contents()
    with pytest.raises(ValueError, match=message):
        gk.Kernel.gram(**{"self": Letters(), "out": "K.zarr", "extend": True} | call)
    assert contents() == before


def test_an_unfinished_matrix_must_be_finished_first():
    Letters().gram(X[:40], out="K.zarr")
    os.remove("K.zarr/c/1/1")
    with pytest.raises(ValueError, match="finish it with its own 40 items"):
        Letters().gram(X, out="K.zarr", extend=True)


@pytest.mark.parametrize("exchanges", [True, False])
def test_a_kill_before_any_link_or_rename_loses_nothing(exchanges, seams):
    seams.wrap("exchange", lambda exchange, *paths: exchanges and exchange(*paths))

    def killed_at(step):
        steps = itertools.count()

        def dying(operation):
            return lambda *paths: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == step else operation(*paths)

        os.link, os.rename, os.replace = dying(os.link), dying(os.rename), dying(os.replace)
        seams.wrap("exchange", lambda exchange, *paths: dying(exchange)(*paths))
        Letters().gram(X[:40], out=f"{step}/K.zarr", extend=True, n_jobs=1)

    for step in itertools.count(0 if exchanges else 11):  # the two ways differ only in their last steps
        old = Letters().gram(X[:20], out=f"{step}/K.zarr")[:]
        if exit_code(fork(lambda step=step: killed_at(step))) == 0:
            break
        # Without the exchange, the whole new matrix is still under the successor's name between the last two renames.
        name = "K.zarr" if exchanges or Path(f"{step}/K.zarr").exists() else "K.zarr.partial.zarr"
        found = zarr.open_array(f"{step}/{name}", mode="r")
        assert found.attrs["complete"] and (found[:20, :20] == old).all()
        items = X[: 40 + step % 2]  # the next run may have still more items
        assert (Letters().gram(items, out=f"{step}/K.zarr", extend=True)[:] == letter_products(items)).all()
        assert os.listdir(str(step)) == ["K.zarr"] and sorted(os.listdir(f"{step}/K.zarr")) == ["c", "zarr.json"]
    assert step >= 13  # nine chunks, the metadata twice, and two folders


def test_a_disk_that_fills_loses_nothing_and_the_finished_chunks_are_not_computed_again(tmp_path):
    kernel, written = Letters(log=str(tmp_path / "log")), itertools.count()
    old = kernel.gram(X[:40], out="K.zarr")[:]

    def fill_up(write, *arguments):
        if next(written) >= 30:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(*arguments)

    with opened() as seams, pytest.raises(OSError, match="No space left"):
        seams.wrap("Store.write", fill_up)
        kernel.gram(X, out="K.zarr", extend=True, n_jobs=1)
    assert (stored() == old).all()
    before = kernel.entries()
    kernel.gram(X, out="K.zarr", extend=True)
    assert (stored() == letter_products(X)).all() and kernel.entries() - before < 40 * 60
