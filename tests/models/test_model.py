import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from Bio.Seq import Seq
from scipy.sparse import csr_array

import gapkernel as gk
from gapkernel import Model, UnsupportedError

RNG = np.random.default_rng(0)
DNA = ["".join(RNG.choice(list("ACGT"), size)) for size in (12, 15, 9, 1, 0, 14)]
S = "ACGTTGCATGA"
GAPPED = gk.GappedKmer(4, informative=2, reverse_complement=True)
KERNELS = [
    gk.Substring((1, 3)),
    gk.Subsequence(3, normalize=False),
    GAPPED,
    (2 * gk.Substring(2) + gk.Subsequence(3) + 0.5).normalized(),
    gk.Substring(2) * gk.Subsequence(3),
    GAPPED.rbf(2),
]
close = np.testing.assert_allclose


def built(kernel, items=DNA, outputs=()):
    rng = np.random.default_rng(1)
    return Model(
        kernel,
        items,
        rng.normal(size=(np.shape(items)[0] if hasattr(items, "shape") else len(items), *outputs)),
        rng.normal(size=outputs),
    )


def by_matrix(model, X):
    return model.kernel.gram(X, model.items) @ model.weights + model.bias


@pytest.mark.parametrize("outputs", [(), (1,), (3,)])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_scores_mutations_and_scans_are_those_of_the_matrix(kernel, outputs):
    model, X = built(kernel, outputs=outputs), [S, "", "AC", DNA[0]]
    close(model.scores(X), by_matrix(model, X), atol=1e-10, strict=True)
    mutants = [S[:i] + base + S[i + 1 :] for i in range(len(S)) for base in "TAC"]
    changes = (by_matrix(model, mutants) - by_matrix(model, [S])).reshape(len(S), 3, *outputs)
    close(model.mutations(S, "TAC"), changes, atol=1e-10, strict=True)
    for width, step in ((6, 1), (5, 3), (2, 4), (len(S), 1)):
        slices = [S[i : i + width] for i in range(0, len(S) - width + 1, step)]
        close(model.scan(S, width, step), by_matrix(model, slices), atol=1e-10, strict=True)
    assert model.scores([]).shape == model.scan(S, 99).shape == (0, *outputs)
    assert model.mutations("", "AC").shape == (0, 2, *outputs)


@pytest.mark.parametrize("outputs", [(), (2,)])
@pytest.mark.parametrize("kernel", KERNELS[:4], ids=repr)
def test_attributions_and_top_features(kernel, outputs):
    model = built(kernel, outputs=outputs)
    table = model.weights.reshape(len(DNA), -1)
    expected = np.stack([kernel.attribute(S, DNA, weights) for weights in table.T], axis=1)
    close(model.attribute(S), expected.reshape(len(S), *outputs), atol=1e-10, strict=True)
    close(model.attribute(S).sum(axis=0), model.scores([S])[0] - model.bias, atol=1e-10)

    features, names = kernel.features(DNA)
    weights, top = dict(zip(names, features.T @ model.weights, strict=True)), model.top_features(5)
    largest = sorted((np.abs(weight).max() for weight in weights.values()), reverse=True)
    close([np.abs(weight).max() for _, weight in top], largest[:5], atol=1e-10)
    for name, weight in top:
        close(weight, weights[name], atol=1e-10, strict=True)
    assert model.top_features(0) == []


def test_attributions_of_products_and_functions_of_kernels():
    a, b = gk.Substring(2), gk.Subsequence(3)
    w, (ka,), (kb,) = built(a).weights, a.gram([S], DNA), b.gram([S], DNA)
    halves = a.attribute(S, DNA, w * kb / 2) + b.attribute(S, DNA, w * ka / 2)
    close(built(a * b).attribute(S), halves, atol=1e-12)
    close(built(a**3).attribute(S), a.attribute(S, DNA, w * ka**2), atol=1e-12)
    close(built(a.tanimoto()).attribute(S), a.attribute(S, DNA, w / (2 - ka)), atol=1e-12)
    floor = np.exp(-2 * (1 + a.diag(DNA)) / 2)  # the value for an item that shares no feature
    shared = a.attribute(S, DNA, w * floor * np.expm1(2 * ka) / np.where(ka, ka, 1))
    close(built(a.rbf(2)).attribute(S), shared + w @ floor / len(S), atol=1e-12)

    model = built((3 * a.rbf() + a * b + 1).normalized().on(0), [[s] for s in DNA], (2,))
    close(model.attribute([S]).sum(axis=0), model.scores([[S]])[0] - model.bias, atol=1e-12)
    assert model.attribute([""]).shape == (0, 2)
    for kernel in (a.on(0) * a.on(1), (a * a.replace(tokenizer="words")).on(0), gk.Subsets().rbf().on(0)):
        with pytest.raises(UnsupportedError):
            built(kernel, [[s, s] for s in DNA]).attribute([S, S])


@pytest.mark.parametrize("kernel", [GAPPED, GAPPED.rbf(2), gk.Mismatch(3, alphabet="ACGT")], ids=repr)
def test_window_scores_cover_every_window_once(kernel):
    model = built(kernel)
    texts, scores = zip(*model.window_scores(), strict=True)
    texts = [text for batch in texts for text in batch]
    close(np.concatenate(scores), by_matrix(model, texts), atol=1e-10)
    assert len(texts) == len(set(texts)) == (64 if isinstance(kernel, gk.Mismatch) else (4**4 + 4**2) // 2)


def test_folds_once_and_then_compares_no_pairs(seams):
    model, folds = built(gk.Substring(2, normalize=False)), seams.spy("SparseMap.fold")
    expected = by_matrix(model, [S])
    assert not folds
    threads = [threading.Thread(target=model.scores, args=([S],), kwargs={"n_jobs": n}) for n in (1, 2, 1)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    seams.forbid("Substring._raw_engine")
    close(model.scores([S]), expected)
    assert len(folds) == 1


@pytest.mark.parametrize("method", ["attribute", "mutations", "scan"])
def test_a_window_kernel_scores_no_changed_sequence(method, monkeypatch, seams):
    model = built(GAPPED)
    seams.forbid("Model._sums")
    monkeypatch.setattr(gk.GappedKmer, "attribute", None)
    assert getattr(model, method)(S, *{"attribute": [], "mutations": ["ACGT"], "scan": [6]}[method]).any()


def test_batches_are_small_and_change_nothing(seams):
    model = built(gk.Substring(2))
    whole = model.mutations(S, "ACGT"), model.scan(S, 4)
    seams.set(BATCH_SYMBOLS=30)
    batches = seams.spy("Model._sums")
    close(model.mutations(S, "ACGT"), whole[0], atol=1e-12)
    close(model.scan(S, 4), whole[1], atol=1e-12)
    assert len(batches) > 10 and max(len("".join(call.arguments[1])) for call in batches) <= 30


def test_sequences_of_every_type():
    expected = built(gk.Substring(2)).mutations(S, "AG")
    for convert in (list, tuple, str.encode, lambda text: np.array(list(text.encode()))):
        model = built(gk.Substring(2), list(map(convert, DNA)))
        close(model.mutations(convert(S), convert("AG")), expected, atol=1e-12)
        close(model.scan(convert(S), 4), built(gk.Substring(2)).scan(S, 4), atol=1e-12)
    close(built(gk.Substring(2)).mutations(Seq(S), "AG"), expected)


def test_the_positions_of_a_tokenised_text_are_its_tokens():
    model = built(gk.Substring((1, 2), tokenizer="words"), ["a good film", "a bad film"])
    changes = model.mutations("a good book", ["bad", "film"])
    assert changes.shape == (3, 2) and len(model.attribute("a good book")) == 3
    close(changes[1, 0], np.diff(model.scores(["a good book", "a bad book"]))[0])


def test_predictions():
    kernel, items = gk.Substring(2, normalize=False), ["aa", "bb", "cc"]
    assert Model(kernel, items, [1, -1, 0], classes=["no", "yes"]).predict(items).tolist() == ["yes", "no", "no"]
    assert Model(kernel, items, [[1], [-1], [0]], 0.5, [False, True]).predict(items).tolist() == [True, False, True]
    assert Model(kernel, items, np.eye(3), classes=[7, "x", (1, 2)]).predict(items).tolist() == [7, "x", (1, 2)]
    assert Model(kernel, items, [1, -1, 0], 2).predict(items).tolist() == [3, 1, 2]


def test_options():
    model = built(gk.Substring(2))
    assert model.scores([S], dtype="float32").dtype == model.scan(S, 4, dtype="float32").dtype == "float32"
    close(model.scores([S], engine="dp"), model.scores([S]), atol=1e-12)
    assert built(gk.Substring(2).with_options(dtype="float32")).attribute(S).dtype == "float32"
    with pytest.raises(TypeError, match="unknown option 'threads'"):
        model.scores([S], threads=1)
    with pytest.raises(OverflowError, match="too large for float32"):
        Model(gk.Substring(2), [S], [1e300]).scores([S], dtype="float32")


@pytest.mark.parametrize("table", [np.asarray, csr_array, pd.DataFrame, list])
def test_pruning_keeps_the_scores_and_the_kind_of_collection(table):
    rows = table(np.arange(8.0).reshape(4, 2))
    model = Model(gk.Polynomial(), rows, [[0, 1], [0, 0], [2, 0], [0, 0]], [1, 2])
    pruned = model.pruned()
    assert type(pruned.items) is type(rows) and len(pruned.weights) == 2
    close(pruned.scores(rows), by_matrix(model, rows))
    close(by_matrix(pruned, rows), by_matrix(model, rows))


@pytest.mark.parametrize("kernel", [gk.Substring(2), GAPPED], ids=repr)
def test_a_model_without_items_is_its_bias(kernel):
    model = Model(kernel, DNA, np.zeros(len(DNA)), 2).pruned()
    assert model.items == [] and model.scores([S]) == [2] and model.top_features() == []
    assert not model.attribute(S).any() and not model.mutations(S, "A").any() and (model.scan(S, 5) == 2).all()


def test_a_model_is_independent_of_its_arguments_and_pickles_without_its_fold():
    items, weights = [list("abc"), list("bcd")], np.array([1.0, 2.0])
    model = Model(gk.Substring(2), items, weights)
    before, scores = pickle.dumps(model), model.scores(["abc"])
    items[0][:], weights[:] = "xyz", 0
    assert pickle.dumps(model) == before and pickle.loads(before).scores(["abc"]) == scores
    with pytest.raises(ValueError, match="read-only"):
        model.weights[0] = 5
    with pytest.raises(AttributeError):
        model.weights = weights


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": "substring"}, "kernel must be a kernel"),
        ({"items": "ab"}, "items must be a collection"),
        ({"items": ["ab", None]}, "item 1 of items is missing"),
        ({"weights": [1]}, r"shape \(2,\) or \(2, m\), not \(1,\)"),
        ({"weights": [[1, 2]]}, "pass the transpose"),
        ({"weights": [1, np.nan]}, "row 1 of weights holds NaN"),
        ({"weights": ["1", "2"]}, "real numbers"),
        ({"weights": np.ma.array([1, 2], mask=[0, 1])}, "masked"),
        ({"bias": [1, 2]}, "bias must be one number"),
        ({"classes": [1, 2, 3]}, "one output needs 2 classes"),
        ({"classes": [1, 1]}, "twice"),
        ({"classes": {1, 2}}, "in order"),
        ({"classes": [1, 2], "multilabel": True}, "classes has 2"),
        ({"calibration": [1, 2]}, "a slope and an intercept"),
        ({"reading": {"case": str.upper}}, "JSON"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Model(**{"kernel": gk.Substring(), "items": ["ab", "cd"], "weights": [1, 2]} | change)


def test_bad_calls():
    model, trees = built(gk.Substring(2)), Model(gk.SubsetTree(), ["(S a)"], [1])
    for call, error, message in [
        (lambda: model.scores(S), TypeError, "collection of items"),
        (lambda: model.scores([b"AC"]), TypeError, "str and bytes"),
        (lambda: model.scan(S, 0), ValueError, "width must be at least 1"),
        (lambda: model.scan({"A"}, 1), TypeError, "one sequence"),
        (lambda: model.mutations(S, ["AC"]), ValueError, "single characters"),
        (lambda: model.mutations(S, "AA"), ValueError, "once"),
        (lambda: model.window_scores(), UnsupportedError, "only a window kernel"),
        (lambda: built(GAPPED).mutations(S, "AN"), ValueError, "'N'"),
        (lambda: built(GAPPED.rbf()).mutations(S, "AN"), ValueError, "alphabet"),
        (lambda: built(GAPPED.rbf()).top_features(), UnsupportedError, "cannot be listed"),
        (lambda: trees.mutations("(S a)", "ab"), UnsupportedError, "tree"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_several_labels_for_an_item():
    kernel, items = gk.Substring(2, normalize=False), ["aa", "bb", "aabb", "cc"]
    model = Model(kernel, items[:2], np.eye(2), -0.5, ["a", "b"], multilabel=True)
    assert model.predict(items).tolist() == [[1, 0], [0, 1], [1, 1], [0, 0]]
    assert Model(kernel, ["aa"], [[1]], -0.5, ["a"], multilabel=True).predict(items).tolist() == [[1], [0], [1], [0]]


def test_probabilities():
    calibration, X = np.array([[2, -1], [1, 0], [0.5, 3]]), [S, "AC"]
    model = built(gk.Substring(2), outputs=(3,)).replace(calibration=calibration)
    each = 1 / (1 + np.exp(-calibration[:, 0] * model.scores(X) - calibration[:, 1]))
    close(model.replace(multilabel=True).probabilities(X), each, strict=True)
    close(model.probabilities(X), each / each.sum(axis=1, keepdims=True), strict=True)
    close(model.calibrated([[-1000, -2001, -1e9]]), [[0.5, 0.5, 0]])  # each alone would round to 0
    one = Model(model.kernel, DNA, model.weights[:, 0], model.bias[0], calibration=calibration[:1])
    close(one.probabilities(X), each[:, 0], strict=True)
    with pytest.raises(ValueError, match="no calibration"):
        built(gk.Substring(2)).probabilities(X)


def test_copies_keep_every_part_of_a_model():
    reading = {"column": "clean", "keep": ["id"]}
    model = Model(gk.Substring(2), DNA[:2], [0, 1], 0, ["a\0"], multilabel=True, calibration=[[1, 2]], reading=reading)
    reading["keep"].clear()
    for copy in (model.pruned(), model.replace(bias=1), pickle.loads(pickle.dumps(model))):
        assert copy.multilabel and copy.calibration.tolist() == [[1, 2]] and copy.classes.tolist() == ["a\0"]
        assert copy.reading == {"column": "clean", "keep": ["id"]}
