import json
import os

import numpy as np
import pytest
import zarr

import gapkernel as gk

KERNEL, X = gk.Subsequence(3), ["cat", "cart", "car"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "K.zarr"


def assert_refused_and_untouched(job, folder, message):
    def contents():
        return {file: (file.stat().st_mtime_ns, file.is_file() and file.read_bytes()) for file in folder.rglob("*")}

    before = contents()
    with pytest.raises(FileExistsError, match=message) as refusal:
        job()
    assert isinstance(refusal.value, ValueError) and contents() == before


@pytest.mark.parametrize(
    ("kernel", "sides", "message"),
    [
        (KERNEL.replace(decay=0.6), [X], "another kernel"),
        (KERNEL.replace(normalize=False), [X], "another kernel"),
        (KERNEL + 1.0, [X], "another kernel"),
        (KERNEL, [X[::-1]], "another input"),
        (KERNEL, [["cat", "cart", "cab"]], "another input"),
        (KERNEL, [["catc", "art", "car"]], "another input"),
        (KERNEL, [X[:2]], "another input"),
        (KERNEL, [X, X.copy()], "another input"),
        (KERNEL.with_options(dtype="float32"), [X], "dtype float64, not float32"),
    ],
)
def test_another_matrix_is_refused(kernel, sides, message, path):
    KERNEL.gram(X, out=path)
    assert_refused_and_untouched(lambda: kernel.gram(*sides, out=path), path.parent, message)


def folder_with(name, text):
    return lambda path: (path.mkdir(), (path / name).write_text(text))


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("a file"),
        lambda path: zarr.create_array(path, shape=(3, 3), dtype="float64"),
        lambda path: zarr.create_array(path, shape=(3, 3), dtype="float64", zarr_format=2),
        zarr.create_group,
        folder_with("notes.partial", "mine"),
        folder_with("zarr.json", "{"),
        folder_with("zarr.json", "[]"),
    ],
)
def test_what_is_not_ours_is_refused(make, path):
    make(path)
    assert_refused_and_untouched(lambda: KERNEL.gram(X, out=path), path.parent, "not a matrix that gapkernel wrote")


def test_a_later_format_is_refused(path):
    KERNEL.gram(X, out=path)
    zarr.open_array(path).attrs["gapkernel_format"] = 2
    assert_refused_and_untouched(lambda: KERNEL.gram(X, out=path), path, "format 2.*upgrade")


@pytest.mark.parametrize("change", [{"compressors": "auto"}, {"compressors": None, "chunks": (3, 4)}])
def test_a_copy_in_another_encoding_is_refused(change, path, tmp_path):
    stored = KERNEL.gram(X * 2, out=tmp_path / "first.zarr")
    zarr.create_array(path, data=stored[:], fill_value=np.nan, attributes=dict(stored.attrs), **change)
    assert_refused_and_untouched(lambda: KERNEL.gram(X * 2, out=path), path, "after gapkernel wrote it")


@pytest.mark.parametrize("make", [os.mkdir, folder_with(f"zarr.json.{'0' * 32}.partial", "{")])
def test_a_folder_whose_job_was_killed_at_the_start_is_taken(make, path):
    make(path)
    assert KERNEL.gram(X, out=path).attrs["complete"] and sorted(os.listdir(path)) == ["c", "zarr.json"]


def test_attributes_that_a_user_added_survive_a_resume(path):
    KERNEL.gram(X, out=path)
    zarr.open_array(path).attrs["ids"] = X
    (path / "c/0/0").unlink()
    assert KERNEL.gram(X, out=path).attrs["ids"] == X


def test_options_and_the_spelling_of_the_input_do_not_matter(path):
    KERNEL.with_options(n_jobs=2).gram(X, out=path)
    assert KERNEL.gram(KERNEL.prepare(map(list, X)), out=path, n_jobs=1, progress=False).attrs["complete"]


def test_a_tokenizer_is_known_by_what_it_returns(path):
    KERNEL.replace(tokenizer=lambda text: text.upper()).gram(X, out=path)
    assert KERNEL.replace(tokenizer=str.upper).gram(X, out=path).attrs["complete"]
    assert_refused_and_untouched(lambda: KERNEL.replace(tokenizer=str.title).gram(X, out=path), path, "another input")


# Every release must write and resume this. A change that breaks it needs a new format number beside format 1.
FORMAT_1 = {
    "zarr_format": 3,
    "node_type": "array",
    "shape": [3, 3],
    "data_type": "float64",
    "fill_value": "NaN",
    "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
    "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [3, 3]}},
    "attributes": {
        "gapkernel_format": 1,
        "kernel": {"name": "Subsequence", "parameters": {"normalize": False}},
        "fingerprint": "fad4fc5d08e8a33b79d65cd094a6923562e4f3396d0dd6b36be8e451e653e260",
        "plan": {"engine": "dp", "device": "cpu"},
        "complete": True,
    },
}
RAW = np.array([[8, 4, 0], [4, 20, 8], [0, 8, 8]]) / 512


def test_format_1_is_written(path):
    KERNEL.replace(normalize=False).gram(X, out=path, engine="dp", device="cpu")
    assert json.loads((path / "zarr.json").read_text()) == FORMAT_1
    assert (path / "c/0/0").read_bytes() == RAW.astype("<f8").tobytes()


def test_format_1_is_resumed(path):
    unfinished = FORMAT_1 | {
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2, 2]}},
        "attributes": FORMAT_1["attributes"] | {"complete": False},
    }
    (path / "c/0").mkdir(parents=True)
    (path / "zarr.json").write_text(json.dumps(unfinished))
    (path / "c/0/0").write_bytes(np.full(4, 7, "<f8").tobytes())  # no true value, so it shows that the chunk was kept
    resumed, expected = KERNEL.replace(normalize=False).gram(X, out=path), RAW.copy()
    expected[:2, :2] = 7
    assert resumed.attrs["complete"] and (resumed[:] == expected).all()


def test_a_chunk_of_zeros_from_a_release_that_did_not_flush_is_computed_again(path):
    (path / "c/0").mkdir(parents=True)
    unfinished = FORMAT_1 | {"attributes": FORMAT_1["attributes"] | {"complete": False}}
    (path / "zarr.json").write_text(json.dumps(unfinished))
    (path / "c/0/0").write_bytes(bytes(RAW.nbytes))
    assert (KERNEL.replace(normalize=False).gram(X, out=path)[:] == RAW).all()
