import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from gapkernel.encoding.sets import encode_sets
from tests import naive, naive_sets, strategies
from tests.contract import Contract
from tests.feature_maps import assert_map_agrees, assert_top_features_agree

kernels = st.builds(
    gk.Subsets,
    strategies.lengths,
    decay=strategies.decays | st.just(1e-200),
    tokenizer=st.sampled_from(["words", None]),
    normalize=st.booleans(),
)
words = st.lists(st.sampled_from(["a", "b", "c", "the", "é", "cat"]), max_size=8)
items = words | words.map(" ".join) | words.map(frozenset) | strategies.sequences


class TestContract(Contract):
    kernels, items = kernels, items

    def folds(self, kernel):
        return kernel.decay > 1e-200


def test_counts_are_exact():
    assert gk.Subsets(normalize=False).pair("a b c", "b c d") == 3
    X = [set(range(size)) for size in range(54)]
    assert gk.Subsets(normalize=False).gram(X, X[-1:])[:, 0].tolist() == [2**size - 1 for size in range(54)]
    assert gk.Subsets(20, normalize=False).diag(X).tolist() == [math.comb(size, 20) for size in range(54)]


def test_strings_lists_and_sets_are_the_same_items():
    forms = ["b a  b", ["a", "b"], {"b", "a"}, {"a": 1, "b": 2}.keys(), np.array(["a", "b"])]
    assert (gk.Subsets(normalize=False).gram(forms) == 3).all()
    assert gk.Subsets(tokenizer=lambda text: set(text.split(","))).pair("a,b", "b,a") == pytest.approx(1)
    assert len({encode_sets([form], "words", "X").fingerprint() for form in forms}) == 1
    assert len(set(encode_sets([*forms, "a"], "words", "X").identities())) == 2


@pytest.mark.parametrize(
    ("kernel", "value"),
    [
        (gk.Subsets(), 2**-1.5),
        (gk.Subsets(decay=0.9), 1.81**-1.5),
        (gk.Subsets(decay=1e-200), 3000 / math.sqrt(3001 * 3002)),
        (gk.Subsets(1000), math.sqrt(2001 / 3001 * 2001 / 3001 * 2002 / 3002)),
    ],
)
def test_documents_that_share_three_thousand_words(kernel, value):
    shared = " ".join(f"w{i}" for i in range(3000))
    K = kernel.gram([f"{shared} x", f"{shared} y z", "w1", ""])
    assert K[0, 1] == pytest.approx(value, abs=1e-12) and not K[3].any()


def test_a_raw_value_past_the_range_of_floats():
    with pytest.raises(OverflowError, match="normalize=True"):
        gk.Subsets(normalize=False).gram([set(range(3000))])


@pytest.mark.parametrize("bad", [{"size": 0}, {"decay": 0}, {"tokenizer": "letters"}])
def test_bad_parameters(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        gk.Subsets(**bad)


def test_both_engine_options_run_the_one_engine():
    assert {gk.Subsets().plan(["a"], engine=engine).engine for engine in ("dp", "features")} == {"features"}


@given(kernels, st.lists(items, max_size=3))
def test_features_are_the_subsets(kernel, X):
    matrix, names = kernel.features(X)
    for row, item in zip(matrix.toarray(), X, strict=True):
        norm = Decimal(naive.raw(kernel, item, item) if kernel.normalize else 1).sqrt()
        expected = {name: float(phi / norm) for name, phi in naive_sets.subset_features(kernel, item).items()}
        assert expected.keys() <= set(names)
        np.testing.assert_allclose(row, [expected.get(name, 0) for name in names], rtol=1e-12, atol=1e-300)


def test_too_many_features_are_refused_with_their_number():
    with pytest.raises(MemoryError, match=r"1.23e\+903 features"):
        gk.Subsets().features([set(range(3000))])


@given(kernels, items, items, st.sampled_from([0, 3, 1000]))
def test_shared_features_are_the_best_of_all(kernel, s, t, top):
    left, right = (naive_sets.subset_features(kernel, item) for item in (s, t))
    expected = {name: float(phi * right[name]) for name, phi in left.items() if name in right}
    found = {name: float(value.floats()) for name, value in kernel._shared_features(s, t, top)}
    np.testing.assert_allclose(list(found.values()), sorted(expected.values(), reverse=True)[:top], rtol=1e-12)
    np.testing.assert_allclose(list(found.values()), [expected[name] for name in found], rtol=1e-12)


def test_shared_features_of_large_sets():
    found = gk.Subsets({1: 1, 1500: 2})._shared_features(set(range(3000)), set(range(3000)), 2)
    assert [(len(name), value.floats()) for name, value in found] == [(1500, 2), (1500, 2)]


@given(kernels.filter(lambda kernel: kernel.normalize or kernel.decay > 1e-9), *[st.lists(items, max_size=4)] * 2)
def test_the_map_of_sparse_rows_agrees_with_the_definition(kernel, X, Z):
    assert_top_features_agree(kernel, X, *assert_map_agrees(kernel, X, Z, "sparse rows", naive.gram))


def test_large_subsets_of_large_sets_have_no_map():
    kernel = gk.Subsets()
    assert kernel._raw_feature_map(kernel._encoded([set(range(100))], "X"), kernel._resolve({})) is None


def test_case_can_be_ignored():
    assert gk.Subsets(1, ignore_case=True, normalize=False).gram(["The THE cat", "the Cat"]).tolist() == [
        [2, 2],
        [2, 2],
    ]
