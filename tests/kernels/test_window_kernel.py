import pickle
import warnings
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive, naive_substrings, strategies
from tests.contract import Contract, assert_within_promise
from tests.naive_dna import dna

pytestmark = pytest.mark.filterwarnings("ignore:item .* in every window")
engines = pytest.mark.parametrize("engine", ["dp", "features"])


@st.composite
def kernels_with_alphabets(draw):
    alphabet, stranded = draw(
        st.sampled_from([("ACGT", False), ("CA", False), ("A", False), (None, True), ("UGCA", True)])
    )
    shared = {"alphabet": alphabet, "reverse_complement": stranded, "unknown": "skip", "normalize": draw(st.booleans())}
    if draw(st.booleans()):
        length = draw(st.integers(1, 3))
        return gk.Mismatch(length, mismatches=draw(st.integers(0, length)), **shared)
    length = draw(st.integers(1, 7))
    return gk.GappedKmer(length, informative=draw(st.integers(1, length)), **shared)


class TestPairs(Contract):
    kernels = kernels_with_alphabets()
    items = st.text("AC", max_size=12) | st.text("ACGT", min_size=4, max_size=12) | st.text("ACGTUN", max_size=12)
    options = {"engine": "dp"}  # noqa: RUF012


class TestIndex(TestPairs):
    options = {"engine": "features"}  # noqa: RUF012

    def folds(self, kernel):
        return True


any_tokens = st.builds(gk.GappedKmer, st.integers(2, 4), informative=st.integers(1, 2), normalize=st.booleans())


@engines
@given(any_tokens, st.lists(strategies.sequences, max_size=4), st.lists(strategies.sequences, max_size=4))
def test_without_an_alphabet_any_token_counts(engine, kernel, X, Y):
    assert_within_promise(kernel.gram(X, Y, engine=engine), kernel, X, Y)


@engines
@pytest.mark.parametrize(("length", "mismatches", "expected"), [(3, 1, 248), (4, 1, 109), (4, 2, 2151)])
def test_mismatch_agrees_with_other_tools(engine, length, mismatches, expected):
    kernel = gk.Mismatch(length, mismatches=mismatches, alphabet="ACGT", normalize=False).with_options(engine=engine)
    assert kernel.pair("ACGTTGCAACGTAG", "TTGACGTACGATCA") == expected
    assert kernel.plan(["ACGTA"]).engine == engine


@engines
@pytest.mark.parametrize(("length", "informative", "expected"), [(4, 2, 0.701693), (6, 4, 0.117369), (6, 3, 0.285277)])
def test_gapped_kmer_agrees_with_ls_gkm(engine, length, informative, expected):
    kernel = gk.GappedKmer(length, informative=informative, reverse_complement=True).with_options(engine=engine)
    s, t = "ACGTTGCAACGTAGCT", "TTGACGTACGATCA"
    assert kernel.pair(s, t) == pytest.approx(expected, abs=1e-6)
    assert kernel.replace(alphabet=b"ACGT").pair(s.encode(), t.encode()) == kernel.pair(s, t)
    assert kernel.replace(alphabet="ACGU").pair(s.replace("T", "U"), t.replace("T", "U")) == kernel.pair(s, t)


def by_distances(kernel, s, t):
    """`naive.raw` for GappedKmer, on arrays."""
    left, right = (np.array(naive_substrings.windows(kernel, item)).reshape(-1, kernel.length) for item in (s, t))
    distances = np.bincount((left[:, None] != right).sum(axis=2).ravel())
    return sum(int(count) * comb(kernel.length - d, kernel.informative) for d, count in enumerate(distances))


@pytest.mark.parametrize(
    ("machine", "length", "informative"),
    [
        *((None, *shape) for shape in [(10, 6), (15, 7), (16, 12), (80, 1), (81, 40)]),
        ("NEON", 10, 8),
        ("AVX512", 16, 5),
    ],
)
@pytest.mark.parametrize("rare", ["", "GTKLMR"], ids=["rows for pairs of symbols", "too many symbols for those"])
def test_every_form_of_the_sweep_on_items_longer_than_one_sweep(seams, machine, length, informative, rare):
    if machine:
        seams.vectors(machine)
    kernel = gk.GappedKmer(length, informative=informative, alphabet="AC" + rare, unknown="skip", normalize=False)
    letters = "AAC" * 5 + rare
    items = ["A" * 390, *dna(128, 129, 33, 257, letters=letters), "N".join(dna(280, 3, 125, letters=letters))]
    expected = np.array([[by_distances(kernel, s, t) for t in items] for s in items], float)
    np.testing.assert_allclose(kernel.gram(items, engine="dp"), expected, rtol=1e-13)


def test_attribution_of_items_longer_than_one_screening():
    kernel, (s, t) = gk.GappedKmer(5, informative=3, normalize=False), dna(300, 290)
    left, right = (np.array(naive_substrings.windows(kernel, item)) for item in (s, t))
    agreeing = left[:, None] == right
    counts = agreeing.sum(axis=2, keepdims=True)
    parts = agreeing * np.array([0, 0, 0, 1 / 3, 4 / 4, 10 / 5])[counts]  # C(count, 3), shared among the agreeing
    found = kernel.explain(s, t, top=0)
    for weights, by_window in [(found.left, parts.sum(axis=1)), (found.right, parts.sum(axis=0))]:
        np.testing.assert_allclose(weights, sum(np.pad(by_window[:, k], (k, 4 - k)) for k in range(5)))


def test_sums_in_bytes_are_taken_again_where_a_shared_stretch_saturates_them():
    kernel, (shared, *others) = gk.GappedKmer(11, informative=7, normalize=False), dna(40, 20, 60, 120, 230, 500)
    items = [other[:15] + shared + other[15:] for other in others] + others
    expected = [[by_distances(kernel, s, t) for t in items] for s in items]
    assert kernel.gram(items, engine="dp").tolist() == expected


@engines
@pytest.mark.parametrize("symbols", [255, 256, 300])
def test_symbols_past_a_byte_stay_apart(engine, symbols):
    kernel = gk.GappedKmer(2, informative=1, normalize=False)
    s, t = [1000, symbols - 1, 0, 256, 1, 1001], list(range(symbols))
    assert kernel.gram([s], [t], engine=engine) == naive.raw(kernel, s, t)


def test_the_longest_window():
    kernel = gk.GappedKmer(10_000, informative=9_999, alphabet="AC", unknown="skip", normalize=False)
    assert kernel.pair("A" * 10_001 + "N", "A" * 10_000 + "CC") == 2 * (10_000 + 1)


def test_a_value_past_the_range_of_floats_is_still_normalised():
    kernel, (s,) = gk.GappedKmer(1100, informative=550), dna(1101)
    t = s[:500] + "N" + s[501:]
    assert kernel.pair(s, t) == pytest.approx(0.5, abs=1e-12)  # C(1099, 550) / C(1100, 550)
    with pytest.raises(OverflowError, match="normalize=True"):
        kernel.replace(normalize=False).pair(s, s)


@pytest.mark.parametrize("stranded", [False, True])
def test_long_items_are_indexed_and_keep_their_exact_values(stranded):
    kernel = gk.Mismatch(8, alphabet="ACGT", reverse_complement=stranded, unknown="skip", normalize=False)
    items = ["N".join(dna(30_000, 20_000)), *dna(50)]
    assert kernel.plan([items[0][:30_000]] * 40).engine == "features"
    expected = kernel.gram(items, engine="dp")
    assert (kernel.gram(items, engine="features") == expected).all()
    assert (kernel.diag(items) == expected.diagonal()).all()


@given(kernels_with_alphabets(), st.lists(TestPairs.items, max_size=4))
def test_features_multiply_to_the_matrix(kernel, X):
    features, names = kernel.features(X)
    assert len(set(names)) == len(names) == features.shape[1]
    assert_within_promise((features @ features.T).toarray(), kernel, X)


def test_features_are_named_by_their_words():
    def named(kernel, item):
        features, names = kernel.features([item])
        return dict(zip(("".join(x or "." for x in name) for name in names), features.toarray()[0], strict=True))

    assert named(gk.GappedKmer(2, informative=1, normalize=False), "aab") == {"a.": 2, ".a": 1, ".b": 1}
    assert named(gk.Mismatch(2, alphabet="ab", normalize=False), "aab") == {"aa": 2, "ab": 2, "ba": 1, "bb": 1}
    assert len(named(gk.GappedKmer(70, informative=69), "a" + "b" * 70)) == 139  # words past 64 bits


def test_too_many_features_are_refused_with_their_size():
    with pytest.raises(MemoryError, match=r"features, which take .*B with their names"):
        gk.GappedKmer(40, informative=20).features(dna(100))


@pytest.mark.parametrize(
    ("options", "item", "message"),
    [
        ({"alphabet": "ACGT"}, "ACNG", r"item 2 of Y has 'N' at position 2.*unknown='skip'"),
        ({"alphabet": "ACGT"}, "acgt", "'a' at position 0.*upper case"),
        ({"alphabet": "ACGT"}, b"ACGT", "alphabet as bytes"),
        ({"reverse_complement": True, "unknown": "skip"}, b"ACGT", "alphabet as bytes"),
        ({"alphabet": b"ACGT", "unknown": "skip"}, "ACGT", "alphabet as str"),
        ({"reverse_complement": True}, "ACGU", "alphabet='ACGU'"),
    ],
)
@pytest.mark.parametrize("kind", [gk.Mismatch, gk.GappedKmer])
def test_a_symbol_outside_the_alphabet_is_named_with_its_item_and_the_way_out(kind, options, item, message):
    with pytest.raises(ValueError, match=message):
        kind(**options).gram([], [item[:0], item[:0], item])


@pytest.mark.parametrize(
    ("kind", "parameters", "message"),
    [
        (gk.Mismatch, {}, "needs an alphabet"),
        (gk.Mismatch, {"alphabet": 4}, "must list the symbols"),
        (gk.Mismatch, {"alphabet": ""}, "at least one symbol"),
        (gk.Mismatch, {"alphabet": "ACGA"}, "'A' 2 times"),
        (gk.Mismatch, {"alphabet": "AC", "mismatches": 6}, "at most the length, 5"),
        (gk.Mismatch, {"alphabet": "AC", "mismatches": -1}, "at least 0"),
        (gk.GappedKmer, {"alphabet": "ACGTN", "reverse_complement": True}, "'ACGT' or 'ACGU'"),
        (gk.GappedKmer, {"length": 5}, "at most the length, 5"),
        (gk.GappedKmer, {"length": 10_001}, "at most 10,000"),
        (gk.GappedKmer, {"length": (6, 8)}, "whole number"),
        (gk.GappedKmer, {"unknown": "ignore"}, "'error' or 'skip'"),
    ],
)
def test_bad_parameters_are_refused_when_the_kernel_is_built(kind, parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kind(**parameters)


@pytest.mark.parametrize(
    "kernel",
    [
        gk.GappedKmer(4, informative=2),
        gk.GappedKmer(4, informative=2, reverse_complement=True),
        gk.Mismatch(3, alphabet="ACGT"),
    ],
)
def test_ignore_case(kernel):
    X = dna(20, 15, 30)
    mixed, folding = [item[:7].lower() + item[7:] for item in X], kernel.replace(ignore_case=True)
    assert (folding.gram(mixed, X) == kernel.gram(X, list(X))).all()
    np.testing.assert_allclose(gk.Model(folding, mixed, [1, 2, 3]).scores(X), kernel.gram(X) @ [1, 2, 3])
    with pytest.raises(ValueError, match="differ only in case"):
        folding.replace(alphabet="Aa", reverse_complement=False)


def test_skipping_without_an_alphabet_is_refused_unless_it_was_stored(tmp_path):
    with pytest.raises(ValueError, match="skips nothing"):
        gk.GappedKmer(unknown="skip")
    (stored := gk.GappedKmer())._set(unknown="skip")
    gk.Model(stored, ["ACGT"], [1]).save(tmp_path / "old.model")
    assert gk.load(tmp_path / "old.model").kernel == pickle.loads(pickle.dumps(stored)) == gk.GappedKmer()


def test_items_that_lose_every_window_are_warned_of():
    kernel = gk.GappedKmer(3, informative=2, reverse_complement=True, unknown="skip")
    with pytest.warns(UserWarning, match="item 1 of X and 1 more have .* such as 'a', .* ignore_case=True"):
        kernel.gram(["ACGNA", "acgt", "N", "ACNGT"])
    with warnings.catch_warnings(action="error"):
        kernel.gram(["NNACG", "N", ""])


@pytest.mark.parametrize("kernel", [gk.GappedKmer(), gk.LSGKM(center=(50, 50))], ids=repr)
def test_a_lopsided_matrix_is_the_same_either_way_round(kernel):
    rng = np.random.default_rng(0)
    short, long = (["".join(row) for row in rng.choice(list("ACGT"), shape)] for shape in ((40, 20), (30, 200)))
    K = kernel.gram(short, long, engine="dp")
    np.testing.assert_allclose(K, kernel.gram(long, short, engine="dp").T, rtol=0, atol=1e-14)
    assert_within_promise(K[:2, -1:], kernel, short[:2], long[-1:])
