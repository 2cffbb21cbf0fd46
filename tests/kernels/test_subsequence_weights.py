"""Token weights, similarities of fields and from scores, and ignore_case."""

import math
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive, naive_explanations
from tests.contract import TOLERANCE, Contract
from tests.engines.subsequence.test_dp import SOFT, UNEVEN, assert_normalised, text

pytestmark = pytest.mark.filterwarnings("ignore:.*covers none")
dtypes = pytest.mark.parametrize("dtype", TOLERANCE)

S = gk.Subsequence
MATCH, GAP = {"a": 3.0, "c": 0.0, "z": 0.1, 7: 0.25}, {"a": 0.2, "b": 2.0, "z": 0.0, "y": 1.5}
DP = {"engine": "dp", "device": "cpu"}
WEIGHTED = [
    S(3, match_weights=MATCH),
    S(3, match_weights=MATCH, gap_weights=GAP),
    S("all", match_decay=0.8, gap_weights=GAP),
    S((2, 3), similarity=SOFT, match_weights=MATCH, gap_weights=GAP),
]


class TestWeightsContract(Contract):
    kernels = st.builds(lambda kernel, flag: kernel.replace(normalize=flag), st.sampled_from(WEIGHTED), st.booleans())
    items = st.text("abcyz", max_size=6) | st.lists(st.sampled_from(["a", "b", 7]), max_size=5)
    options = DP


class TestFieldsContract(Contract):
    similarities = st.sampled_from([None, [2, 0.5], [0, 1e-3]]).map(gk.Similarity.of_fields)
    kernels = st.builds(S, similarity=similarities, normalize=st.booleans())
    items = st.lists(
        st.tuples(st.sampled_from(["cat", "dog", 1]), st.sampled_from(["N", "cat"])) | st.just("N"), max_size=5
    )


@dtypes
@pytest.mark.parametrize("kernel", WEIGHTED, ids=repr)
def test_packs_stripes_and_chunks(kernel, dtype, short_chunks):
    kernel = kernel.with_options(**DP)
    assert_normalised(kernel, UNEVEN, dtype=dtype)
    assert_normalised(kernel, [text(30, "abyz")], UNEVEN, dtype)  # y and z are skipped, though no target has them
    assert short_chunks


@dtypes
@pytest.mark.parametrize(
    ("kernel", "X"),
    [
        (WEIGHTED[0], ["a" + "c" * 40 + "bb", "abb", "a" + "c" * 41 + "bb"]),
        (WEIGHTED[0], ["a" + "c" * 600 + "bb", "abb"]),
        (WEIGHTED[0].replace(match_weights={"a": 1e-20, "b": 1e20}), ["aaaa", "aaca", "abab", "bbb"]),
        (WEIGHTED[1].replace(decay=1e-20, gap_weights={"c": 1e20}), ["accccbb", "abcb", "aabb"]),
    ],
)
def test_normalised_values_where_raw_ones_fit_no_float(kernel, X, dtype):
    assert_normalised(kernel.with_options(**DP), X, dtype=dtype)


def test_float32_keeps_the_bound_where_gap_weights_undo_the_decay():
    kernel, X = WEIGHTED[1].replace(gap_weights=dict.fromkeys("ab", 1.9998)), [text(3000, "ab"), text(3001, "ab")]
    exact, narrow = (kernel.replace(normalize=False).gram(X, dtype=dtype, **DP) for dtype in ("float64", "float32"))
    np.testing.assert_allclose(narrow, exact, rtol=TOLERANCE["float32"] / 10)


def test_gradients_with_weights():
    kernel, X = S({2: 1.0, 3: 0.5}, decay=0.4, match_weights=MATCH, gap_weights=GAP), ["abcab", "aybzab", "bab"]
    _, found = kernel.gradient(X, X[:2])
    up, down = (naive.gram(kernel.replace(decay=0.4 + step), X, X[:2]) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(found["decay"], (up - down) / 2e-6, atol=1e-8)
    up, down = (naive.gram(kernel.replace(length={2: 1, 3: 0.5 + step}), X, X[:2]) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(found["length"][..., 1], (up - down) / 2e-6, atol=1e-8)


@pytest.mark.parametrize("kernel", WEIGHTED, ids=repr)
def test_explanations_with_weights(kernel):
    naive_explanations.assert_explains(kernel, "abcayba", "bazabb", top=6)
    naive_explanations.assert_attributes(kernel, "abcayba", ["bazabb", "yab"])


@pytest.mark.parametrize("kernel", WEIGHTED[:3], ids=repr)
def test_a_sketch_with_weights_estimates_the_kernel(kernel):
    X = [text(size, "abcyz") for size in range(12, 20)]
    rows = kernel.sketch(X, 2**14)
    assert np.abs(rows @ rows.T - kernel.gram(X)).max() < 0.05 < np.abs(S(kernel.length).gram(X) - kernel.gram(X)).max()


def test_no_table_of_the_vocabulary_is_built(seams):
    rng, sweeps = np.random.default_rng(0), seams.spy("run")
    X = rng.integers(0, 6000, (60, 100)).tolist()
    weights = dict(enumerate(rng.random(6000)))
    S(3, match_weights=weights, gap_weights=weights).gram(X, **DP)
    assert sweeps and all(call.arguments[4].matches is None for call in sweeps)
    S(3, similarity=gk.Similarity.of_fields()).gram([[(word, word % 9) for word in item] for item in X], **DP)
    assert 1 < max(np.size(call.arguments[4].matches) for call in sweeps) < 2.2e6


def test_soft_matches_of_two_long_items_stay_within_max_memory():
    rng = np.random.default_rng(0)
    kernel = S(3, similarity=gk.Similarity.from_vectors(dict(enumerate(rng.random((8000, 50))))), normalize=False)
    s, t = np.split(rng.permutation(8000), 2)
    whole = kernel.gram([s], [t], max_memory=None)
    tracemalloc.start()
    found = kernel.gram([s], [t], max_memory="20MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == pytest.approx(whole, rel=1e-12)
    assert peak <= kernel.plan([s], [t], max_memory="20MB", n_jobs=1).bytes <= 20e6


def test_a_plan_counts_soft_matches():
    rng = np.random.default_rng(0)
    X = list(rng.integers(0, 5000, (200, 100)))
    narrow, wide = (gk.Similarity.from_vectors(dict(enumerate(rng.random((5000, size))))) for size in (2, 300))
    hard, *soft = (S(3, similarity=similarity).plan(X, **DP).seconds for similarity in (None, narrow, wide))
    assert 2 * hard < soft[0] < soft[1] / 2


def test_fields_without_weights_may_differ_in_number():
    kernel = S(1, match_decay=1, similarity=gk.Similarity.of_fields(), normalize=False)
    assert kernel.gram([[("a", "b", "c")], [("a", "b")], [()]]).tolist() == [[3, 2, 0], [2, 2, 0], [0, 0, 0]]
    with pytest.raises(ValueError, match=r"\('a',\) has 1 fields, but the similarity has weights for 2"):
        kernel.replace(similarity=gk.Similarity.of_fields([1, 2])).gram([[("a",)]])
    with pytest.raises(ValueError, match="of_fields is for Subsequence"):
        gk.PartialTree(similarity=gk.Similarity.of_fields())


def test_scores_are_exponentiated():
    kernel = S(1, match_decay=1, similarity=gk.Similarity.from_scores("BLOSUM62", beta=0.4), normalize=False)
    assert kernel.pair("W", "F") == pytest.approx(math.exp(0.4))
    assert gk.Similarity.from_scores(("ab", [[2, 0], [0, 2]])) == gk.Similarity("ab", np.exp(np.eye(2)))


def test_ignore_case_folds_the_items_and_the_parameters():
    lower = S(3, similarity=SOFT, match_weights={"a": 2, "b": 3}, gap_weights={"c": 0.5})
    upper = gk.Similarity("ABC", SOFT.__getstate__()["values"])
    mixed = S(3, similarity=upper, match_weights={"A": 2, "B": 9, "b": 3}, gap_weights={"C": 0.5}, ignore_case=True)
    assert mixed.pair("aBcAb", "AcCbb") == pytest.approx(lower.pair("abcab", "accbb"))
    assert S(3, ignore_case=True).pair("CaTs", "cAtS") == pytest.approx(1)


@pytest.mark.parametrize(
    "parameters",
    [
        {"similarity": gk.Similarity.from_vectors({"cat": [1]})},
        {"similarity": gk.Similarity.of_fields()},
        {"match_weights": {"cat": 2}},
        {"gap_weights": {"cat": 2}},
    ],
)
def test_a_parameter_that_covers_no_token_gets_a_warning(parameters):
    with pytest.warns(UserWarning, match=f"{next(iter(parameters))}.* covers none of the items' tokens"):
        S(3, **parameters).gram(["the cat sat"])
    with warnings.catch_warnings(action="error"):
        S(3, **parameters).gram([["a", "dog", "sat"]], [["the", "cat", ("sat", "V")]])


@pytest.mark.parametrize(
    ("parameters", "error", "cause"),
    [
        ({"match_weights": [1, 2]}, TypeError, "match_weights must be a {token: factor}"),
        *[({"match_weights": {"a": w}}, ValueError, r"match_weights\['a'\]") for w in (-1, math.nan, 1e30, "2")],
        ({"gap_weights": {"a": 2.1}}, ValueError, r"decay · gap_weights\['a'\] is 1.05"),
        ({"ignore_case": "yes"}, TypeError, "ignore_case"),
    ],
)
def test_bad_parameters_fail_when_the_kernel_is_built(parameters, error, cause):
    with pytest.raises(error, match=cause):
        S(**parameters)


def test_weights_are_copied_and_a_gpu_is_refused_by_name():
    weights = {"a": 2}
    kernel, weights["a"] = S(match_weights=weights), 3
    assert repr(kernel) == "Subsequence(length=3, match_weights={'a': 2.0})"
    with pytest.raises(ValueError, match=r"match_weights.* has no CUDA engine"):
        kernel.gram(["abc"], device="cuda")
