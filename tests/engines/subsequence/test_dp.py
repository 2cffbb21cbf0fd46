"""The vector engine on what the contract's short items cannot reach: full packs, stripes, chunks and extreme values."""

import math
from decimal import Decimal
from functools import cache

import numpy as np
import pytest

import gapkernel as gk
from tests import naive
from tests.contract import TOLERANCE
from tests.seams import pair_values, raw_engine, stripes

S = gk.Subsequence
SOFT = gk.Similarity("abc", [[1, 0.5, 0], [0.5, 1, 0.25], [0, 0.25, 1]])
dtypes = pytest.mark.parametrize("dtype", TOLERANCE)


@pytest.fixture(autouse=True)
def _on_this_engine():
    with gk.options(engine="dp", device="cpu"):
        yield


def text(size, alphabet="abc", seed=0):
    return "".join(np.random.default_rng([seed, size]).choice(list(alphabet), size))


@cache
def by_table(kernel, s, t):
    return naive.subsequence_by_table(kernel, s, t)


def assert_normalised(kernel, X, Y=None, dtype="float64"):
    def value(s, t):
        norms = by_table(kernel, s, s) * by_table(kernel, t, t)
        return float(by_table(kernel, *sorted((s, t))) / norms.sqrt()) if norms else 0.0

    expected = [[value(s, t) for t in Y or X] for s in X]
    np.testing.assert_allclose(kernel.gram(X, Y, dtype=dtype), expected, atol=TOLERANCE[dtype], rtol=0)


UNEVEN = [text(size) for size in (0, 4, 19, 20, 21, 23)] * 7 + [text(97)]


# Each kernel and dtype compiles a sweep of its own, so the tests pair them up and do not cross them.
@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        (S(1), "float64"),
        (S(5), "float32"),
        (S(5), "float64"),
        (S(5, decay=0, match_decay=1), "float64"),
        (S((2, 5), decay=0.9), "float64"),
        (S("all"), "float32"),
        (S((15, 30)), "float32"),
        (S(3, similarity=SOFT), "float32"),
        (S(3, similarity=SOFT), "float64"),
    ],
    ids=repr,
)
def test_packs_stripes_and_chunks(kernel, dtype, short_chunks):
    assert_normalised(kernel, UNEVEN, dtype=dtype)
    assert_normalised(kernel, [text(30, "abz")], UNEVEN, dtype)
    assert_normalised(kernel, UNEVEN, [text(97)], dtype)
    assert stripes(short_chunks) == {False, True}


def test_a_normalised_matrix_compares_an_item_with_itself_once(seams):
    def counting(run, *arguments):
        job = run(*arguments)
        compared.append(np.count_nonzero(job.out))
        return job

    compared = []
    seams.wrap("run", counting)
    assert_normalised(S(3), [text(100), text(130)])
    assert compared == [2, 1]  # two norms, then one pair


@pytest.mark.parametrize(
    ("machine", "kernel", "dtype"),
    [
        ("AVX512", S(5), "float32"),
        ("AVX512", S((2, 5), decay=0.9), "float64"),
        ("AVX2", S(5), "float32"),
        ("AVX2", S((2, 5), decay=0.9), "float64"),
        ("NEON", S("all"), "float32"),
        ("NEON", S((2, 5), decay=0.9), "float64"),
    ],
)
def test_every_vector_width(machine, kernel, dtype, seams, short_chunks):
    seams.vectors(machine)
    assert_normalised(kernel, UNEVEN, dtype=dtype)


@dtypes
@pytest.mark.parametrize(
    "kernel",
    [
        S(20, decay=1e-8),
        S((1, 20), decay=1e-8),
        S(40, decay=1),
        S(5, decay=1e-300),
        S(5, decay=5e-324),
        S("all", decay=1e-200),
        S({1: 1e-300, 5: 1e300}, decay=0.9),
        S({1: 1e300, 5: 1e-300}, decay=1, match_decay=1e-20),
        S(3, similarity=gk.Similarity("abc", np.diag([1e-200, 1e-200, 1e200]))),
        S(3, decay=1e-30, similarity=gk.Similarity("abc", np.diag([1, 1, 0]))),
    ],
    ids=repr,
)
def test_normalised_values_where_raw_ones_fit_no_float(kernel, dtype):
    base = text(50, "ab")
    assert_normalised(kernel, [base, base[:35] + "c" + base[35:], "ab", "a" * 66, "a" + "c" * 30 + "ab"], dtype=dtype)


@dtypes
@pytest.mark.parametrize("size", [60, 200, 3000])
def test_all_lengths_without_decay(size, dtype):
    def shared(a, b):
        return Decimal(math.comb(a + b, a) - 1)

    sizes = [size, 3, size - 1, size - 20]
    expected = [[float(shared(a, b) / (shared(a, a) * shared(b, b)).sqrt()) for b in sizes] for a in sizes]
    found = S("all", decay=1).gram(["a" * n for n in sizes], dtype=dtype)
    np.testing.assert_allclose(found, expected, atol=TOLERANCE[dtype] / 10)


@pytest.mark.parametrize(
    ("kernel", "size"),
    [
        (S(2), 2000),
        (S(5, decay=0.97), 4000),
        (S(5, decay=0.999), 200),
        (S(5, decay=0.999), 4000),
        (S("all", decay=0.51), 200),
    ],
)
def test_float32_keeps_the_bound_on_long_sums(kernel, size):
    X = [text(size, "ACGT", 1), text(size, "ACGT", 2), "A" * size]
    raw = kernel.replace(normalize=False)
    exact = raw.gram(X)
    error = np.abs(raw.gram(X, dtype="float32") - exact) / np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    assert error.max() < TOLERANCE["float32"] / 2


def test_a_self_value_that_cancels_counts_as_zero():
    opposite = gk.Similarity.from_vectors({"a": [0.3, 0.7], "b": [-0.9, -2.1]})
    np.testing.assert_allclose(S(1, similarity=opposite).gram(["ab", "a", "b"]), [[0, 0, 0], [0, 1, -1], [0, -1, 1]])


def test_word_vectors_need_no_table_of_the_vocabulary(seams):
    rng = np.random.default_rng(0)
    kernel = S(3, similarity=gk.Similarity.from_vectors(dict(enumerate(rng.random((50_000, 4))))))
    X = [tuple(row) for row in rng.integers(0, 50_000, (7, 6)).tolist()]
    whole = kernel.gram(X)
    assert_normalised(kernel, X[:3])
    seams.set(MOST_ROOM=1600)
    np.testing.assert_allclose(kernel.gram(X), whole, atol=1e-13)
    np.testing.assert_allclose(kernel.gram(X[:2], X), whole[:2], atol=1e-13)


@dtypes
@pytest.mark.parametrize("kernel", [S(3, similarity=SOFT), S(3, decay=1e-300, similarity=SOFT)], ids=repr)
def test_one_pair_with_too_large_a_table_goes_by_in_pieces(kernel, dtype, seams):
    sweeps = seams.spy("run")
    seams.set(MOST_ROOM=1500)
    assert_normalised(kernel, [text(45, "abcdefghijkl"), text(70, "abcdefghijkl")], dtype=dtype)
    assert any(call.result.resumes for call in sweeps)


@dtypes
@pytest.mark.parametrize("kernel", [S(5), S("all", decay=1), S(3, similarity=SOFT)], ids=repr)
@pytest.mark.parametrize("columns", [UNEVEN, UNEVEN[:9]], ids=["columns in lanes", "rows in lanes"])
def test_a_different_pair_in_each_lane(kernel, columns, dtype, short_chunks):
    rows, rng = [text(size, "abz", 1) for size in (0, 7, 18, 22, 60)] * 3 + ["a" * 80], np.random.default_rng(0)
    i, j = rng.integers(len(rows), size=90), rng.integers(len(columns), size=90)
    raw = raw_engine(kernel, rows, columns, dtype=dtype)
    expected = [float(by_table(kernel, rows[a], columns[b])) for a, b in zip(i, j, strict=True)]
    np.testing.assert_allclose(pair_values(raw, i, j), expected, rtol=TOLERANCE[dtype])
    assert False in stripes(short_chunks[:1])


def test_denormals_work_again_afterwards():
    S(2).gram(["ab"])
    tiny = np.array([5e-324])
    assert (tiny + tiny).view(np.int64) == 2
