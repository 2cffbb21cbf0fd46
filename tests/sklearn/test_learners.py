"""The four learners as scikit-learn estimators. The solvers behind them are tested in tests/models/solvers."""

import os
import pickle
import signal
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn import kernel_ridge, svm
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import gapkernel as gk
from gapkernel.models.solvers import coordinate_descent, libsvm
from gapkernel.sklearn import KernelRidge, KernelRidgeClassifier, KernelSVC, KernelSVR
from tests.models.solvers.problems import KERNEL, LABELS, VALUES, WORDS

NAMES = np.array(["ash", "beech", "cedar"])[LABELS]
NEW = ["abcabc", "aaaafa", "ccdcc", "xyz", ""]
LEARNERS = KernelSVC, KernelSVR, KernelRidge, KernelRidgeClassifier
EACH = pytest.mark.parametrize("learner", [kind(KERNEL) for kind in LEARNERS], ids=lambda e: type(e).__name__)
BY_ROUTE = {
    "sparse rows": KERNEL.with_options(engine="features"),
    "stored matrix": KERNEL.with_options(engine="dp"),
    "tiles": KERNEL.with_options(engine="dp", max_memory="170kB"),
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
        (KernelRidge(kernel, 0.5), kernel_ridge.KernelRidge(0.5, kernel="precomputed"), VALUES),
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


def test_the_warning_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(coordinate_descent, "MOST_PASSES", 1)
    monkeypatch.setattr("gapkernel.models.solvers.svm.MOST_PRODUCTS", 1)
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


@pytest.mark.parametrize("kind", [KernelSVC, KernelRidge])
def test_tiles_stay_within_max_memory(kind):
    rng = np.random.default_rng(0)
    points, kernel = rng.normal(size=(2000, 4)), gk.Polynomial(2).rbf(0.1).with_options(max_memory="6MB")
    kind(kernel).fit(points[:20], points[:20, 0] > 0)
    tracemalloc.start()
    try:
        fitted = kind(kernel, tol=1e-2).fit(points, points[:, 0] > 0)
        assert tracemalloc.get_traced_memory()[1] < 6e6 and fitted.route_ == "tiles"  # the matrix takes 32 MB
    finally:
        tracemalloc.stop()


def test_tiles_run_on_the_kernels_cluster():
    from distributed import Client

    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        fitted = KernelSVC(BY_ROUTE["tiles"].with_options(client=client)).fit(WORDS, LABELS == 0)
        assert fitted.route_ == "tiles" and client.cluster.workers[0].state.executed_count
        scores = fitted.decision_function(NEW)
    np.testing.assert_allclose(scores, KernelSVC(KERNEL).fit(WORDS, LABELS == 0).decision_function(NEW), atol=5e-3)


@pytest.mark.parametrize("route", ["sparse rows", "stored matrix"])
def test_ctrl_c_stops_a_compiled_solver(route, monkeypatch):
    monkeypatch.setattr(coordinate_descent, "MOST_PASSES", 10**9)
    monkeypatch.setattr(coordinate_descent, "ENTRY_SECONDS", 1)
    monkeypatch.setattr(libsvm, "ITERATIONS_PER_ITEM", 10**4)
    KernelSVC(BY_ROUTE[route]).fit(WORDS, LABELS)  # compiles
    # With random labels, six features and a huge C, neither solver comes near the end.
    endless, labels = KernelSVC(BY_ROUTE[route].replace(length=1), C=1e12), np.arange(len(WORDS)) % 2
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt) as caught:
        endless.fit(WORDS, labels)
    assert time.monotonic() - start < 5 and not hasattr(endless, "model_")
    assert {entry.name for entry in caught.traceback} & {"descend", "fit_libsvm"}


@pytest.mark.parametrize(
    ("learner", "y", "message"),
    [
        (KernelSVC(KERNEL), ["ash"] * 150, "only one class, 'ash'"),
        (KernelSVC(KERNEL), NAMES[1:], "150 items"),
        (KernelSVC(KERNEL), VALUES, "continuous"),
        (KernelSVC(KERNEL, class_weight={"oak": 2}), NAMES, "'oak', which is not among"),
        (KernelSVC(KERNEL, class_weight={"ash": -1}), NAMES, r"class_weight\['ash'\] must be at least 0"),
        (KernelSVC(KERNEL, class_weight={"ash": 0, "beech": 0}), NAMES, "at most one class"),
        (KernelSVC(KERNEL, class_weight="even"), NAMES, "'balanced' or a dict"),
        (KernelSVR(KERNEL, epsilon=-1), VALUES, "epsilon must be at least 0"),
        (KernelRidge(KERNEL), NAMES, "targets must be real numbers"),
    ],
)
def test_bad_input_is_named(learner, y, message):
    with pytest.raises(ValueError, match=message):
        learner.fit(WORDS, y)
