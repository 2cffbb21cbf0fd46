"""Large expressions, prepared collections, forks, and calls that would otherwise mislead."""

import os
import pickle
import signal
import sys
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numba.core.compiler_lock import global_compiler_lock
from sklearn.svm import LinearSVC

import gapkernel as gk
from tests.seams import only_encoded
from tests.tiles.examples import Letters, LettersEngine, exit_code, fork, letter_products, words

X = words(12, sizes=(4, 12))


@pytest.mark.parametrize("combine", [lambda a, b: a + b, lambda a, b: b + a, lambda a, b: a * b], ids=["+", "r+", "*"])
def test_a_chain_of_300_kernels_computes_and_pickles(combine):
    kernel = base = gk.Substring(1)
    expected = own = base.gram(X)
    for _ in range(299):
        kernel, expected = combine(kernel, base), combine(expected, own)
    copy = pickle.loads(pickle.dumps(kernel))
    assert copy == kernel and repr(copy) == repr(kernel)
    np.testing.assert_allclose(copy.gram(X), expected, atol=1e-11 * expected.max())


@pytest.mark.parametrize("step", [lambda k: k * 1.0, lambda k: k.on(slice(None))], ids=["multiples", "fields"])
def test_the_deepest_expression_fits_the_stack(step, request):
    """Neither step changes a value. Either chain is too deep for Python's default limit on recursion."""
    request.addfinalizer(partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(1000)
    kernel = base = gk.Substring(1)
    for _ in range(350):
        kernel = step(kernel)
    copy, expected = pickle.loads(pickle.dumps(kernel)), base.gram(X[:3])
    assert copy == kernel and hash(copy) == hash(kernel) and repr(copy) == repr(kernel)
    np.testing.assert_allclose(copy.gram(X[:3]), expected)
    np.testing.assert_allclose(copy.matvec(X[:3], None, np.ones(3)), expected.sum(axis=1))


@pytest.mark.parametrize(("grow", "limit"), [(lambda k: k * k, "20,000 parts"), (lambda k: k + 1, "350 operations")])
def test_an_expression_past_the_limits_is_refused(grow, limit):
    kernel = gk.Substring(1)
    with pytest.raises(ValueError, match=limit):
        for _ in range(400):
            kernel = grow(kernel)


def test_a_power_that_would_leave_the_error_bound_is_refused():
    with pytest.raises(ValueError, match="1,000,000 factors"):
        ((gk.Substring(1) ** 1000) ** 1000).gram(X)


def test_division_is_a_multiple():
    assert gk.Substring(1) / 4 == 0.25 * gk.Substring(1)
    with pytest.raises(ValueError, match="divisor"):
        gk.Substring(1) / 0
    with pytest.raises(TypeError):
        gk.Substring(1) / gk.Substring(2)


@pytest.mark.parametrize("unit", [False, True])
def test_sums_and_multiples_have_sketches(unit):
    kernel = gk.Subsequence(2) + gk.Subsequence(2) / 2 + 3 * gk.Substring(3) + 0.5
    kernel = kernel.normalized() if unit else kernel
    rows, K = kernel.sketch(X, dtype="float32"), kernel.gram(X)
    assert rows.dtype == "float32" and np.sqrt(np.mean((rows @ rows.T - K) ** 2)) < 1.3 / 4096**0.5 * K.max()
    np.testing.assert_allclose(kernel.sketch(X[3:4]), rows[3:4], atol=1e-6)


def test_a_prepared_collection_keeps_the_data_as_it_was():
    A = np.arange(12).reshape(3, 4)
    prepared, expected = gk.Subsequence(2).prepare(A), gk.Substring(1).gram(A)
    A[:] = 7
    np.testing.assert_array_equal(gk.Substring(1).gram(prepared), expected)
    np.testing.assert_array_equal(gk.Substring(1).gram(pickle.loads(pickle.dumps(prepared))), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("held", ["prepared", "matrix"])
def test_a_child_forked_during_another_threads_first_query_can_query(held, monkeypatch):
    kernel, parent, inside, forked = Letters().normalized(), os.getpid(), threading.Event(), threading.Event()
    items = only_encoded(kernel, X)  # whose norms are not yet computed
    K, self_values = kernel.matrix(X), LettersEngine.self_values

    def waiting(*arguments):
        if os.getpid() == parent:
            inside.set()
            forked.wait()
        return self_values(*arguments)

    def query():
        if os.getpid() != parent:
            signal.alarm(30)
        assert (K[0] if held == "matrix" else kernel.gram(items)[0])[0] == pytest.approx(1)

    monkeypatch.setattr(LettersEngine, "self_values", waiting)
    (thread := threading.Thread(target=query)).start()
    inside.wait()
    child = fork(query)
    forked.set()
    thread.join()
    assert exit_code(child) == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_during_another_threads_compilation_can_compile():
    inside = threading.Event()

    def compiling():
        with global_compiler_lock:
            inside.set()
            threading.Event().wait(0.3)

    threading.Thread(target=compiling).start()
    inside.wait()
    assert exit_code(fork(lambda: (signal.alarm(30), global_compiler_lock.acquire()))) == 0


def test_a_gradient_that_cannot_fit_names_its_own_size_and_way_out():
    with pytest.raises(MemoryError, match=r"2,000,000 × 2,000,000 matrix and its derivatives take 64 TB.*wrt="):
        gk.Subsequence(2).gradient(["a"] * 2_000_000)


@pytest.mark.parametrize("kernel", [gk.Substring(2), gk.Subsequence(2) + 1, gk.Subsets(tokenizer=None) ** 2], ids=repr)
def test_features_fit_a_linear_svm(kernel):
    labels = ["ab" in item for item in X]
    assert LinearSVC(C=100).fit(matrix := kernel.features(X)[0], labels).score(matrix, labels) > 0.8


@pytest.mark.filterwarnings("error")
def test_pair_of_two_columns_is_refused_and_pairs_compares_them_row_by_row():
    frame = pd.DataFrame({"a": X[:6], "b": X[6:]})
    with pytest.raises(TypeError, match=r"pairs\(S, T\)"):
        Letters().pair(frame.a, frame.b)
    Letters().on("a").pair(frame.iloc[0], frame.iloc[1])
    np.testing.assert_array_equal(Letters().pairs(frame.a, frame.b), letter_products(X[:6], X[6:]).diagonal())
    with pytest.raises(ValueError, match="S has 6 items and T has 5"):
        Letters().pairs(X[:6], X[7:])
