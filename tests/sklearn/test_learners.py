"""The four learners as scikit-learn estimators. The solvers behind them are tested in tests/models/solvers."""

import os
import pickle
import signal
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn import kernel_ridge, svm
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import gapkernel as gk
from gapkernel.sklearn import KernelRidge, KernelRidgeClassifier, KernelSVC, KernelSVR
from tests.models.solvers.problems import KERNEL, LABELS, VALUES, WORDS
from tests.tiles.examples import words

NAMES = np.array(["ash", "beech", "cedar"])[LABELS]
NEW = ["abcabc", "aaaafa", "ccdcc", "xyz", ""]
LEARNERS = KernelSVC, KernelSVR, KernelRidge, KernelRidgeClassifier
EACH = pytest.mark.parametrize("learner", [kind(KERNEL) for kind in LEARNERS], ids=lambda e: type(e).__name__)
BY_ROUTE = {
    "sparse rows": KERNEL.with_options(engine="features"),
    "stored matrix": KERNEL.with_options(engine="dp"),
}


def targets(learner):
    return NAMES if is_classifier(learner) else VALUES


# Some checks compare two fits to seven digits, which takes a tight tolerance.
@parametrize_with_checks([kind(gk.Polynomial(1), tol=1e-9) for kind in LEARNERS])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("route", BY_ROUTE)
def test_new_items_score_as_with_scikit_learn_on_the_matrix(route):
    kernel, gram, rows = BY_ROUTE[route], KERNEL.gram(WORDS), KERNEL.gram(NEW, WORDS)
    signs = np.where(LABELS[:, None] == [0, 1, 2], 1, -1)
    for ours, theirs, known in [
        (KernelSVC(kernel, 3, tol=1e-5), OneVsRestClassifier(svm.SVC(C=3, kernel="precomputed", tol=1e-6)), NAMES),
        (KernelSVR(kernel, 3, 0.3, tol=1e-5), svm.SVR(C=3, epsilon=0.3, kernel="precomputed", tol=1e-6), VALUES),
        (KernelRidge(kernel, 0.5, fit_intercept=False), kernel_ridge.KernelRidge(0.5, kernel="precomputed"), VALUES),
        (KernelRidgeClassifier(kernel, 0.5), kernel_ridge.KernelRidge(0.5, kernel="precomputed"), signs),
    ]:
        ours.fit(WORDS, targets(ours)), theirs.fit(gram, known)
        expected = getattr(theirs, "decision_function", theirs.predict)(rows)
        assert ours.route_ == route
        np.testing.assert_allclose(ours.model_.scores(NEW), expected, atol=1e-3)


@pytest.mark.parametrize("class_weight", ["balanced", {True: 5}])
def test_class_weights_are_scikit_learns(class_weight):
    rare = np.arange(len(WORDS)) < 10
    ours = KernelSVC(KERNEL, class_weight=class_weight, tol=1e-5).fit(WORDS, rare)
    theirs = svm.SVC(kernel=KERNEL, class_weight=class_weight, tol=1e-6).fit(WORDS, rare)
    np.testing.assert_allclose(ours.decision_function(NEW), theirs.decision_function(NEW), atol=1e-3)
    assert ours.predict(WORDS).dtype == bool and len(ours.model_.items) == len(theirs.support_) < len(WORDS)


@EACH
@pytest.mark.parametrize("collect", [iter, np.array, KERNEL.prepare, lambda x: pd.Series(x, range(len(x), 0, -1))])
def test_any_collection_gives_the_same_model(learner, collect):
    expected = clone(learner).fit(WORDS, targets(learner)).model_.scores(NEW)
    fitted = pickle.loads(pickle.dumps(clone(learner).fit(collect(WORDS), pd.Series(targets(learner)))))
    np.testing.assert_allclose(fitted.model_.scores(NEW), expected, atol=1e-9)


def test_a_search_reaches_the_kernels_parameters():
    search = GridSearchCV(KernelSVC(KERNEL), {"kernel__length": [12, (1, 2)]}, cv=2).fit(WORDS, NAMES)
    assert search.best_estimator_.model_.kernel == gk.Substring((1, 2)) and search.best_score_ > 0.6


def test_the_warning_is_scikit_learns(seams):
    seams.set(MOST_TURNS=0)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        KernelSVC(BY_ROUTE["sparse rows"]).fit(WORDS, NAMES)


@pytest.mark.parametrize("route", BY_ROUTE)
@pytest.mark.parametrize("kind", [KernelSVC, KernelRidge])
def test_progress_is_one_bar_that_fills(route, kind, capsys):
    kind(BY_ROUTE[route]).fit(WORDS, LABELS)
    assert not capsys.readouterr().err
    kind(BY_ROUTE[route].with_options(progress=True)).fit(WORDS, LABELS)
    shown = capsys.readouterr().err
    assert "training 100%" in shown and shown.count("\n") <= 3  # the norms and a stored matrix have bars of their own


@EACH
def test_fits_share_a_matrix(learner):
    pairs = []
    kernel = gk.Pairwise(lambda s, t: pairs.append(1) or len(set(s) & set(t)))
    learner, items, y = clone(learner).set_params(kernel=kernel), WORDS[::5], targets(learner)[::5]
    K, expected = kernel.matrix(items), clone(learner).fit(items, y).model_
    learner.fit(K, y[::-1])
    pairs.clear()
    items[0] = "changed"
    model = learner.fit(K, y).model_
    assert not pairs and model.items == expected.items and np.array_equal(model.weights, expected.weights)


@pytest.mark.parametrize(
    ("K", "message"),
    [(gk.Substring(2).matrix(WORDS), "the learner's kernel is"), (KERNEL.matrix(WORDS, WORDS[::-1]), "with itself")],
)
def test_a_matrix_must_be_square_and_of_the_learners_kernel(K, message):
    with pytest.raises(ValueError, match=message):
        KernelSVC(KERNEL).fit(K, NAMES)


@pytest.mark.parametrize("kind", [KernelSVC, KernelRidgeClassifier])
@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3}])
def test_several_labels_score_as_one_classifier_for_each(kind, class_weight):
    table = np.column_stack([LABELS == 0, LABELS < 2, VALUES > 6]).astype(int)
    learner = kind(KERNEL, class_weight=class_weight, tol=1e-7)
    expected = np.transpose([clone(learner).fit(WORDS, column).decision_function(NEW[:3]) for column in table.T])
    for y in (table, csr_array(table), pd.DataFrame(table == 1)):
        np.testing.assert_allclose(learner.fit(WORDS, y).decision_function(NEW[:3]), expected, atol=1e-5)
    np.testing.assert_array_equal(learner.predict(NEW[:3]), (expected > 0).astype(int))


def test_a_label_that_every_item_has_or_none_has_is_constant():
    table = np.column_stack([LABELS == 0, LABELS < 0, LABELS >= 0])
    assert KernelSVC(KERNEL).fit(WORDS, table).predict(NEW)[:, 1:].tolist() == [[0, 1]] * len(NEW)


def test_ridge_has_an_intercept_but_an_old_pickle_has_none():
    ridge = KernelRidge(KERNEL).fit(WORDS, VALUES + 1e6)
    assert ridge.score(WORDS, VALUES + 1e6) > 0.5 and ridge.predict([""]) == pytest.approx(
        VALUES.mean() + 1e6, abs=1e-6
    )
    del ridge.fit_intercept
    assert clone(pickle.loads(pickle.dumps(ridge))).fit(WORDS, VALUES).model_.bias == 0


def test_a_regression_without_support_vectors_warns():
    with pytest.warns(UserWarning, match="constant.*epsilon=0.1.*units of y"):
        KernelSVR(KERNEL).fit(WORDS, VALUES / 1000)


@pytest.mark.parametrize("engine", ["dp", "features"])
@pytest.mark.filterwarnings("error")
def test_training_widens_where_float32_cannot_meet_tol(engine):
    wide = gk.Substring(1, normalize=False).with_options(engine=engine)
    narrow, items = wide.with_options(dtype="float32"), [word * 30 for word in WORDS[::8]]
    for learner in (KernelSVR(wide, C=10), KernelRidge(wide, alpha=1e-3)):
        expected = learner.fit(items, VALUES[::8]).predict(items)
        np.testing.assert_array_equal(
            learner.set_params(kernel=narrow).fit(items, VALUES[::8]).predict(items), expected
        )
    assert KernelSVR(narrow.normalized()).fit(items, VALUES[::8]).predict(items).dtype == np.float32


@pytest.mark.parametrize("kind", [KernelSVR, KernelRidge])
def test_an_offset_does_not_take_the_digits_of_float32(kind):
    learner = kind(KERNEL.with_options(dtype="float32"))
    expected = learner.fit(WORDS, VALUES).predict(NEW)
    assert learner.fit(WORDS, VALUES + 1e9).predict(NEW) - 1e9 == pytest.approx(expected, abs=0.02)


def test_many_classes_stay_within_max_memory():
    items, labels = words(1400, sizes=(5, 12)), np.arange(1400) % 175
    learner = KernelSVC(gk.Substring((1, 2)).with_options(max_memory="5MB", engine="features"), C=0.01, tol=0.1)
    clone(learner).fit(items[:700], labels[:700] % 2)  # compiles
    tracemalloc.start()
    try:
        learner.fit(items, labels)
        assert tracemalloc.get_traced_memory()[1] < 5e6 + learner.model_.weights.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("route", "method", "step"), [("sparse rows", "descend", "descend"), ("stored matrix", "_smo", "optimise_pairs")]
)
def test_ctrl_c_stops_all_the_work(route, method, step, seams):
    seams.set(MOST_PASSES=10**9, ENTRY_SECONDS=1, usual_seconds=lambda count: 100)
    KernelSVC(BY_ROUTE[route]).fit(WORDS, LABELS)  # compiles
    # With random labels, six features and a huge C, neither method comes near the end.
    endless, labels = KernelSVC(BY_ROUTE[route].replace(length=1), C=1e12), np.arange(len(WORDS)) % 2
    before, timer = set(threading.enumerate()), threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    seams.wrap(step, lambda run, *arguments: (timer.ident or timer.start(), run(*arguments))[1])
    with pytest.raises(KeyboardInterrupt) as caught:
        endless.fit(WORDS, labels)
    assert set(threading.enumerate()) <= before | {timer} and not hasattr(endless, "model_")
    assert method in {entry.name for entry in caught.traceback}


@pytest.mark.parametrize(
    ("learner", "y", "message"),
    [
        (KernelSVC(KERNEL), ["ash"] * 150, "only one class, 'ash'"),
        (KernelSVC(KERNEL), NAMES[1:], "150 items"),
        (KernelSVC(KERNEL), VALUES, "continuous"),
        (KernelSVC(KERNEL), ["ash", np.nan, *NAMES[2:]], "NaN for item 1"),
        (KernelSVC(KERNEL), np.column_stack([LABELS == 0, LABELS]), "0 or 1 for each label, but item .* has 2"),
        (KernelSVC(KERNEL, class_weight={"oak": 2}), NAMES, "'oak', which is not among"),
        (KernelSVC(KERNEL, class_weight={"ash": -1}), NAMES, r"class_weight\['ash'\] must be at least 0"),
        (KernelSVC(KERNEL, class_weight={"ash": 0, "beech": 0}), NAMES, "at most one class"),
        (KernelSVC(KERNEL, class_weight="even"), NAMES, "'balanced' or a dict"),
        (KernelSVR(KERNEL, epsilon=-1), VALUES, "epsilon must be at least 0"),
        (KernelSVR(KERNEL, C=0), VALUES, "C must be above 0"),
        (KernelSVR(KERNEL, tol=np.nan), VALUES, "tol must be above 0"),
        (KernelRidge(KERNEL), VALUES[1:], "150 items, but the targets have shape"),
        (KernelRidge(KERNEL), VALUES * np.nan, "row 0 of targets holds NaN"),
        (KernelRidge(KERNEL), NAMES, "targets must hold real numbers"),
    ],
)
def test_bad_input_is_named(learner, y, message):
    with pytest.raises(ValueError, match=message):
        learner.fit(WORDS, y)


@pytest.mark.parametrize(
    ("sample_weight", "message"),
    [
        (-VALUES, "must not be negative"),
        (0 * VALUES, "every sample weight is zero"),
        ([1, 2], "sample_weight has shape"),
    ],
)
def test_a_bad_sample_weight_is_named(sample_weight, message):
    with pytest.raises(ValueError, match=message):
        KernelSVR(KERNEL).fit(WORDS, VALUES, sample_weight)
