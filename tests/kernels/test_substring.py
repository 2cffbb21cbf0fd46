import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive, naive_substrings, strategies
from tests.contract import Contract, assert_within_promise
from tests.feature_maps import assert_map_agrees, assert_top_features_agree
from tests.seams import only_tile, raw_engine, stop

engines = pytest.mark.parametrize("engine", ["dp", "features"])


class TestAutomaton(Contract):
    kernels = st.builds(
        gk.Substring,
        strategies.lengths | st.sampled_from([7, (4, 9), 10**30, (2, 10**30)]),
        decay=strategies.decays,
        binary=st.sampled_from([False, False, True]),
        intersection=st.booleans(),
        tokenizer=st.sampled_from([None, None, "words"]),
        normalize=st.booleans(),
    )
    items = strategies.sequences | st.text("ab", min_size=5, max_size=20)
    options = {"engine": "dp"}  # noqa: RUF012


class TestIndex(TestAutomaton):
    options = {"engine": "features"}  # noqa: RUF012

    def folds(self, kernel):
        return True


def random_texts(count, size, letters="ACGT"):
    return ["".join(row) for row in np.random.default_rng(size).choice(list(letters), (count, size))]


SCIENCE, DNA = ("science is organized knowledge", "wisdom is organized life"), ("ACGTTGCAACGTAGCT", "TTGACGTACGATCA")


@engines
@pytest.mark.parametrize(
    ("length", "decay", "normalize", "pair", "expected"),
    [
        ("all", 1, False, ("Bank", "Rank"), 6),
        # From kernlab 0.9-32.
        (3, 1, False, SCIENCE, 12),
        (5, 1, True, SCIENCE, 0.43852900965351466),
        (2, 1, False, ("mississippi", "missouri"), 5),
        (3, 1, False, ("aaaaaaaa", "aaaaa"), 18),
        (3, 1, True, DNA, 0.5039526306789696),
        ((1, 4), 1, False, SCIENCE, 91),
        ((1, 4), 0.5, True, SCIENCE, 0.8079363927276942),
        ((1, 3), 0.5, False, ("mississippi", "missouri"), 4.609375),
        ((1, 5), 0.9, False, DNA, 60.43700807010006),
        # Characters are code points, none is reserved, and no length is capped.
        (1, 1, False, ("é😀", "è😁"), 0),
        (2, 1, False, ("a\0b", "\0b"), 1),
        (2, 1, False, ("x" * 5000 + "ab", "ab"), 1),
        (2, 1, True, ("caz", "cat"), 0.5),
    ],
)
def test_known_values(engine, length, decay, normalize, pair, expected):
    kernel = gk.Substring(length, decay=decay, normalize=normalize).with_options(engine=engine)
    assert kernel.pair(*pair) == pytest.approx(expected, rel=1e-14)
    assert kernel.plan(pair).engine == engine


@engines
@pytest.mark.parametrize("binary", [False, True])
def test_long_repeats_take_linear_time(engine, binary):
    """A quadratic method would need 10^10 steps here."""
    m, n = 100_000, 120_000
    expected = m if binary else sum((m - k) * (n - k) for k in range(m))
    found = gk.Substring(binary=binary, normalize=False).gram(["a" * m, "a" * n], engine=engine)
    assert found[0, 1] == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("length", ["all", (3, 40), 25])
def test_near_copies_are_indexed_in_linear_time(length):
    """Reading each position of a copy to its end would take the index past its allowance of steps."""
    kernel, (text,) = gk.Substring(length, normalize=False), random_texts(1, 4000, "abcdefgh")
    X = [text, text[:1500] + "x" + text[1501:], text[700:], text[2000:] + text[:2000], text]
    for Y in (None, X[:2]):
        engine = raw_engine(kernel, X, Y, engine="features")
        engine.ready()
        assert engine.slabs
        assert (kernel.gram(X, Y, engine="features") == kernel.gram(X, Y, engine="dp")).all()


@pytest.mark.parametrize("binary", [False, True])
def test_an_alphabet_too_large_for_a_table_of_moves(binary):
    kernel, rng = gk.Substring(binary=binary, normalize=False), np.random.default_rng(0)
    X, Y = (rng.integers(0, 3, (3, 25)).tolist() for _ in "XY")
    found = kernel.gram(X, [*Y, list(range(3, 300_000))], engine="dp")
    assert_within_promise(found[:, :3], kernel, X, Y)


def test_a_small_weight_is_not_lost_beside_a_running_sum():
    (s,) = random_texts(1, 200_000)
    kernel = gk.Substring((1, 14), decay=0.3, binary=True, normalize=False)
    expected = sum(Fraction(0.3) ** (2 * n) * len(set(naive_substrings.substrings(s, n))) for n in range(1, 15))
    for engine in ("dp", "features"):
        np.testing.assert_allclose(kernel.gram([s, s], engine=engine), float(expected), rtol=1e-12)
        np.testing.assert_allclose(kernel.diag([s, "A"], engine=engine), [float(expected), 0.3**2], rtol=1e-12)


@engines
@pytest.mark.parametrize(
    ("length", "decay"),
    [
        (4, 1e-200),
        ((2, 6), 1e-160),
        ("all", 5e-324),
        ({1: 5e-324, 3: 1.0, 5: 1e308}, 1.0),
        ({1: 1e-300, 2: 1e300}, 1e-150),
    ],
)
def test_normalised_values_are_right_where_raw_ones_fit_no_float(engine, length, decay):
    kernel, items = gk.Substring(length, decay=decay), ["a", "ab", "bab", "abab", "ababa", "babababa", "ababb"]
    assert_within_promise(kernel.gram(items, engine=engine), kernel, items)


def test_a_raw_value_past_the_largest_float_is_an_error():
    with pytest.raises(OverflowError, match="normalize=True"):
        gk.Substring({1: 1e308}, normalize=False).pair("aa", "aa")


@pytest.mark.parametrize("length", [5, (2, 6), "all"])
@pytest.mark.parametrize("counts", [{}, {"binary": True}, {"intersection": True}], ids=repr)
def test_the_engines_agree_exactly_over_several_bands(length, counts):
    kernel, X = gk.Substring(length, normalize=False, **counts), random_texts(560, 12) + random_texts(9, 90, "ACx")
    expected = kernel.gram(X, engine="dp")
    assert kernel.plan(X).engine == "features"
    assert (kernel.gram(X) == expected).all()
    assert (kernel.gram(X[-20:], X[:560], engine="features") == expected[-20:, :560]).all()


contiguous_kernels = pytest.mark.parametrize(
    "kernel", [gk.Substring(), gk.Substring(4), gk.Mismatch(reverse_complement=True)], ids=repr
)


@engines
@contiguous_kernels
def test_memory_stays_within_the_plan(engine, kernel):
    X = random_texts(60, 600)
    kernel.gram(X[:2], engine=engine)
    tracemalloc.start()
    kernel.gram(X, engine=engine, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < kernel.plan(X, engine=engine, n_jobs=1).bytes + 16 * 60 * 600  # and the encoding


@engines
@contiguous_kernels
def test_the_plan_counts_the_norms(engine, kernel):
    X, raw = random_texts(500, 100), kernel.replace(normalize=False)
    assert kernel.plan(X[:1], X, engine=engine).seconds > raw.plan(X[:1], X, engine=engine).seconds


def test_auto_builds_no_index_of_one_letter():
    assert gk.Substring().plan(["a" * 200_000], ["a" * 200_000]).engine == "dp"


@engines
@contiguous_kernels
def test_a_bound_kernel_pickles_and_its_blocks_stop_when_told(engine, kernel):
    engine = raw_engine(kernel, random_texts(5, 50), engine=engine)
    engine = pickle.loads(pickle.dumps(engine))
    engine.ready()
    tile = only_tile(engine)
    assert engine.block(tile)[1, 0] > 0
    stop(tile)
    assert engine.block(tile)[1, 0] == 0


@given(TestAutomaton.kernels, st.lists(TestAutomaton.items, max_size=4))
def test_features_multiply_to_the_matrix(kernel, X):
    features, names = kernel.features(X)
    assert len(set(names)) == len(names) == features.shape[1]
    assert_within_promise((features @ features.T).toarray(), kernel, X)


def test_features_are_named_by_their_tokens():
    features, names = gk.Substring((1, 2), decay=0.5, tokenizer="words", normalize=False).features(["to be to", "be"])
    assert names == [("to",), ("be",), ("to", "be"), ("be", "to")]
    assert features.toarray().tolist() == [[1, 0.5, 0.25, 0.25], [0, 0.5, 0, 0]]


def test_too_many_features_are_refused_with_their_size():
    with pytest.raises(MemoryError, match=r"features, which take .*B with their names.*fewer lengths"):
        gk.Substring().features(random_texts(1, 100_000))


@given(TestAutomaton.kernels, st.lists(TestAutomaton.items, max_size=4), st.lists(TestAutomaton.items, max_size=4))
def test_the_map_of_sparse_rows_agrees_with_the_definition(kernel, X, Z):
    assert_top_features_agree(kernel, X, *assert_map_agrees(kernel, X, Z, "sparse rows", naive.gram))


@pytest.mark.parametrize(
    "kernel",
    [gk.Substring(), gk.Substring((3, 60), decay=0.7, normalize=False), gk.Substring((2, 70), decay=1e-3)],
    ids=repr,
)
def test_long_substrings_are_mapped_by_an_automaton_of_the_corpus(kernel, seams):
    seams.set(MOST_LISTED=8)
    X, Z = [*random_texts(6, 70, "ab"), "", "b", "ab" * 30], [*random_texts(3, 90, "aabbx"), ""]
    folded, V = assert_map_agrees(kernel, [*X, X[0][5:]], [*Z, X[1] + X[2]], "suffix automaton")
    assert_top_features_agree(kernel, [*X, X[0][5:]], folded, V, k=40)


@engines
def test_the_intersection_of_long_repeats_takes_linear_time(engine):
    m, kernel = 100_000, gk.Substring(intersection=True, normalize=False)
    assert kernel.gram(["a" * m, "a" * 120_000], engine=engine)[0].tolist() == [m * (m + 1) // 2] * 2


def test_the_features_of_an_intersection_number_the_occurrences():
    features, names = gk.Substring(1, intersection=True, normalize=False).features(["aab", "a"])
    assert names == [(("a",), 1), (("b",), 1), (("a",), 2)]
    assert features.toarray().tolist() == [[1, 1, 1], [1, 0, 0]]


@engines
def test_case_can_be_ignored(engine):
    kernel = gk.Substring(2, ignore_case=True, normalize=False).with_options(engine=engine)
    assert kernel.pair("BANK", "Rank") == 2 and kernel.replace(ignore_case=False).pair("BANK", "Rank") == 0
