"""Sketches against their definition, feature by feature, and against what earlier releases stored."""

import hashlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive, strategies
from tests.seams import same_on_any_threads

S, B = gk.Subsequence, gk.Substring
WORD = 2**64


def mixed(key):
    key = (key + 0x9E3779B97F4A7C15) % WORD
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % WORD
    key = (key ^ key >> 27) * 0x94D049BB133111EB % WORD
    return key ^ key >> 31


def key_of(token, seed):
    return int.from_bytes(hashlib.blake2b(ascii((seed, token)).encode(), digest_size=8).digest(), "little")


def rotated(kernel, u, dim, seed):
    stream = hashlib.shake_256(f"signs {seed}".encode()).digest(9000)
    signs, row = 1.0 - 2 * np.unpackbits(np.frombuffer(stream, np.uint8)), np.ones(dim) / dim**0.5
    for level, token in enumerate(u, 1):
        key = mixed(key_of(token, seed) + level * (kernel.length != "all"))
        row = np.roll(row, (key >> 32) % dim) * signs[key % 2**16 :][:dim]
    return row


def counted(kernel, u, dim, seed):
    key = 0
    for token in u:
        key = mixed(key + key_of(token, seed))
    return np.eye(dim)[(key >> 32) % dim] * (-1) ** key


def naive_sketch(kernel, item, dim, seed):
    s = naive.tokens(kernel, item)
    weights = naive.length_weights(kernel.length, len(s))
    if isinstance(kernel, S):
        features, project = naive.subsequence_features(kernel, item), rotated
    else:
        counts = Counter(s[p : p + n] for n in weights for p in range(len(s) - n + 1))
        features = {u: kernel.decay ** len(u) * (1 if kernel.binary else count) for u, count in counts.items()}
        project = rotated if kernel.length == "all" and not kernel.binary else counted
    terms = [phi * weights[len(u)] ** 0.5 * project(kernel, u, dim, seed) for u, phi in features.items()]
    return sum(terms, np.zeros(dim)), np.abs(terms).sum()


substring_kernels = st.builds(B, strategies.lengths, decay=strategies.decays, binary=st.booleans())


@pytest.mark.parametrize("kernels", [strategies.subsequence_kernels, substring_kernels], ids=["gapped", "contiguous"])
@given(st.data(), st.lists(strategies.sequences, max_size=3), st.sampled_from([1, 7, 64]), st.sampled_from([0, 2**70]))
def test_is_the_sum_of_its_features_rows(kernels, data, X, dim, seed):
    kernel = data.draw(kernels).replace(normalize=False)
    rows = kernel.sketch(X, dim, seed=seed)
    assert rows.shape == (len(X), dim)
    for item, row in zip(X, rows, strict=True):
        expected, size = naive_sketch(kernel, item, dim, seed)
        np.testing.assert_allclose(row, expected, rtol=0, atol=1e-13 * size)
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    np.testing.assert_allclose(kernel.normalized().sketch(X, dim, seed=seed) * norms, rows, rtol=1e-13)


@pytest.mark.parametrize(
    ("kernel", "row"),
    [
        (S(3), [0.6777271837, 0.7323826017, 0.0437243344, -0.0437243344, -0.0218621672]),
        (
            S((1, 4), decay=0.9, normalize=False),
            [0.9092872759, 1.7284484098, -1.1390999583, -2.2282524012, -1.8127995127],
        ),
        (S({2: 3, 5: 0.5}, match_decay=1), [-0.1398265957, 0.0697600395, -0.2789705974, -0.7919688489, -0.5201372974]),
        (S("all"), [0.6935032885, -0.4077799336, -0.2968194075, 0.036062171, -0.5131924335]),
        (B(2), [0.0, 0.0, 0.0, -0.4472135955, -0.894427191]),
        (B(decay=0.5), [0.861681415, -0.3443718046, -0.0977474554, 0.0135342631, -0.3594098747]),
        (B(binary=True, normalize=False), [1.0, -1.0, 2.0, -4.0, 0.0]),
        (2 * S(3) + B(2) + 1, [-0.7055454062, 0.6004165152, -1.0880243953, -2.2218140088, -0.6097984548]),
    ],
    ids=repr,
)
def test_stored_sketches_stay_valid(kernel, row):
    item = ["the", "é", 7, b"x", ("a", 1), "the", "é", "the"]
    np.testing.assert_allclose(kernel.sketch([["other"], item], 5, seed=3)[1], row, rtol=0, atol=1e-9)


def random_strings(alphabet, count=20, size=60):
    return ["".join(item) for item in np.random.default_rng(0).choice(list(alphabet), (count, size))]


@pytest.mark.parametrize("alphabet", ["ACGT", "abcdefghijklmnopqrstuvwxyz    eeettaa"])
@pytest.mark.parametrize("kernel", [S(5), S((2, 5)), S("all"), B(4), B(), B(binary=True)], ids=repr)
def test_error_falls_with_the_root_of_dim(kernel, alphabet):
    X = random_strings(alphabet)
    errors = [(rows := kernel.sketch(X, 900, seed=seed)) @ rows.T - kernel.gram(X) for seed in range(8)]
    assert np.sqrt(np.square(errors)[:, ~np.eye(len(X), dtype=bool)].mean()) < 1.3 / 30


def test_a_sum_of_multiples_is_estimated_as_well_as_its_terms():
    kernel, X = (3 * S(3) + S(3) / 2 + B(2) + 1).normalized(), random_strings("abcdef")
    rows = kernel.sketch(X, 4096)
    assert np.sqrt(np.mean((rows @ rows.T - kernel.gram(X)) ** 2)) < 1.5 / 4096**0.5


@pytest.mark.parametrize("kernel", [S(3), S("all", decay=1), B(3), B()], ids=repr)
def test_anagrams_are_told_apart(kernel):
    X = ["listen", "silent", "enlist", "abc", "cba", "bca"]
    rows = kernel.sketch(X, 2**14)
    np.testing.assert_allclose(rows @ rows.T, kernel.gram(X), atol=0.04)


@pytest.mark.parametrize("kernel", [S("all", decay=1), S(90, decay=1e-4)], ids=repr)
def test_rows_normalise_where_raw_ones_fit_no_float(kernel):
    X = ["a" * 1300, "a" * 1299 + "b", "b" * 1300]
    rows = kernel.sketch(X, 1024)
    np.testing.assert_allclose(rows @ rows.T, kernel.gram(X, engine="dp"), atol=0.12)


def test_a_great_length_normalises():
    rows = S(500, decay=1).sketch(["a" * 1300, "a" * 1299 + "b"], 1024)
    # The second item spells a…a in 800 ways for every 500 that it spells a…ab.
    assert rows[0] @ rows[1] == pytest.approx(800 / np.hypot(800, 500), abs=0.05)


def test_threads_batches_and_memory_change_nothing():
    X = random_strings("abc", 600)
    rows = same_on_any_threads(lambda n_jobs: S(3).sketch(X, 512, n_jobs=n_jobs))
    assert (S(3).sketch(X[::-1], 512, max_memory="1MB") == rows[::-1]).all()
    assert (S(3).on(0).sketch([[X[7]]], 512, dtype="float32") == rows[7].astype("float32")).all()


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: S("all", decay=1, normalize=False).sketch(["a" * 3000], 8), OverflowError, "normalize=True"),
        (lambda: S().sketch(["abc"] * 1000, 10**10), MemoryError, "80 TB.*smaller dim"),
        (lambda: S().sketch(["abc"], max_memory=1000), MemoryError, "max_memory"),
        (lambda: S().sketch(["abc"], 0), ValueError, "dim"),
        (lambda: S().sketch(["abc"], device="cuda"), ValueError, "no CUDA engine"),
        (lambda: S(similarity=gk.Similarity("a", [[1]])).sketch(["abc"]), TypeError, "sketch is not available"),
    ],
)
def test_refusals_name_their_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
