"""When a model folds its items, and that its route changes neither its scores nor its budget."""

import tracemalloc

import numpy as np
import pytest

import gapkernel as gk

RNG = np.random.default_rng(0)
LETTERS = "abcdefghijklmnopqrstuvwxyz "


def texts(count, size, alphabet=LETTERS):
    return list(map("".join, RNG.choice(list(alphabet), (count, size))))


def model_of(kernel, items, outputs=1):
    return gk.Model(kernel.with_options(device="cpu"), items, RNG.normal(size=(len(items), outputs)))


def folds(model, X, **options):
    return model.plan(X, **options).route.startswith("fold of")


SENTENCES, DNA = texts(1500, 50), texts(2000, 100, "ACGT")


@pytest.mark.parametrize(
    ("kernel", "items", "outputs", "expected"),
    [
        (gk.Subsequence((1, 5)), texts(1100, 22), 1, False),  # the fold would take gigabytes
        (gk.Subsequence(4), SENTENCES, 1, False),  # and here it would make scores slower
        (gk.Substring((2, 5)), SENTENCES, 1, True),
        (gk.Substring((2, 5)), SENTENCES * 200, 1, True),  # over a second, but it may be served
        (gk.LSGKM(), DNA, 1, True),
        (gk.LSGKM(), DNA[:300], 150, False),
        (gk.LSGKM().rbf(), DNA, 1, False),
    ],
)
def test_a_first_call_folds_only_where_that_pays(kernel, items, outputs, expected):
    assert folds(model_of(kernel, items, outputs), items[:2]) == expected


def test_a_model_without_items_has_a_plan():
    assert gk.Model(gk.Substring(2), [], []).plan(["ab"]).shape == (1, 0)


def test_the_items_to_come_decide_the_route():
    model = model_of(gk.Subsequence(3), texts(4000, 300))
    X = model.items[:100]
    assert not folds(model.expecting(1), X[:1]) and folds(model.expecting(10**6), X[:1])
    assert folds(model, X) and not folds(model, X, engine="dp")


def test_a_sum_folds_only_the_terms_that_gain():
    model = model_of(gk.Substring(3) + gk.Subsequence(4), SENTENCES[:300])
    X = SENTENCES[-3:]
    assert model.expecting(10**6).plan(X).route == "fold of sparse rows + tiles"
    np.testing.assert_allclose(model.expecting(10**6).scores(X), model.scores(X, engine="dp"), atol=1e-10)


def test_a_fold_that_has_been_built_changes_no_bit_of_another_call():
    model, X = model_of(gk.Substring((1, 3)), SENTENCES), SENTENCES[:1]
    few, many = model.expecting(1), model.expecting(10**6)
    assert not folds(few, X) and folds(many, X)
    before, folded = few.scores(X), many.scores(X)
    assert (few.scores(X) == before).all()
    np.testing.assert_allclose(folded, before, atol=1e-10)


@pytest.mark.parametrize("engine", ["auto", "features"])
@pytest.mark.parametrize(
    ("kernel", "items"),
    [(gk.LSGKM(8, informative=5), DNA[:200]), (gk.Substring((1, 4)), SENTENCES[:300])],
    ids=["DNA", "text"],
)
def test_many_classes_stay_within_max_memory(kernel, items, engine):
    model, X, limit = model_of(kernel, items, 175), items[:10], 12 * 10**6
    expected = model.kernel.gram(X, items) @ model.weights
    model_of(kernel, items[:3]).scores(X, engine="features")  # compiling takes memory too
    tracemalloc.start()
    scores = model.scores(X, engine=engine, max_memory=limit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit and folds(model, X, engine="features")
    np.testing.assert_allclose(scores, expected, atol=1e-9)


def test_top_features_are_refused_past_max_memory():
    with pytest.raises(MemoryError, match="raise max_memory"):
        model_of(gk.Substring((2, 8)), DNA).top_features(max_memory="2MB")


@pytest.mark.parametrize(
    "kernel",
    [gk.GappedKmer(4, informative=2), gk.Substring(3).rbf(), (gk.Substring(3) + gk.Subsequence(4) + 1) ** 2],
    ids=repr,
)
def test_items_that_share_no_feature_are_found(kernel):
    model, X = model_of(kernel, ["CCCCC"] * 30 + ["AGTAG"]).replace(bias=2), ["CCCCC", "ccccc", "AG", "AGTA", ""]
    for scores in (None, model.scores(X), model.scores(X, dtype="float32")):
        assert model.unmatched(X, scores).tolist() == [False, True, True, False, True]
