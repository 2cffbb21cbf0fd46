import math
import pickle
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics.pairwise import polynomial_kernel

import gapkernel as gk
from gapkernel.core.options import Options
from gapkernel.encoding.vectors import encode_vectors
from tests import naive_sets
from tests.contract import Contract, assert_within_promise
from tests.tiles.examples import peak_bytes

kernels = st.builds(
    gk.Polynomial,
    st.integers(1, 3),
    gamma=st.sampled_from([1.0, 0.3, 5.0]),
    coef0=st.sampled_from([0.0, 1.0, 2.5]),
    normalize=st.booleans(),
)
items = st.lists(st.sampled_from([0.0, 0.0, 1.0, -2.0, 0.3, 70.0]), min_size=3, max_size=3)
FORMS = [np.asarray, sparse.csr_array, sparse.coo_matrix, pd.DataFrame, lambda X: list(sparse.csr_matrix(X))]


class TestContract(Contract):
    kernels, items = kernels, items


def test_the_worked_example():
    assert gk.Polynomial(2).pair((1, 2), (3, 4)) == 144
    matrix, names = gk.Polynomial(2).features([(3, 5)])
    root = math.sqrt(2)
    expected = {"x0^2": 9, "x1^2": 25, "x0 x1": 15 * root, "x0": 3 * root, "x1": 5 * root, "1": 1}
    assert dict(zip(names, matrix.toarray()[0], strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("left", FORMS)
@pytest.mark.parametrize("right", FORMS[:3])
def test_equals_scikit_learn(left, right):
    rng = np.random.default_rng(0)
    X, Y = (rng.normal(size=(count, 40)) * (rng.random((count, 40)) < 0.2) for count in (70, 5))
    kernel = gk.Polynomial(5, gamma=0.1, coef0=0.5)
    np.testing.assert_allclose(kernel.gram(left(X), right(Y)), polynomial_kernel(X, Y, 5, 0.1, 0.5), atol=1e-12)
    np.testing.assert_allclose(kernel.gram(left(X)), polynomial_kernel(X, X, 5, 0.1, 0.5), atol=1e-12)


def test_prepared_rows_do_not_change_with_their_source():
    X = sparse.csr_array([[1.0, 2.0]])
    prepared = gk.Polynomial().prepare(X)
    X.data[:] = 0
    assert gk.Polynomial().gram(sparse.csr_array([[3, 4]]), prepared) == 144


def test_sparse_rows_of_any_width_with_repeated_entries():
    X = sparse.coo_array(([100, 100, 3], ([0, 0, 1], [2**40] * 3)), (2, 2**41))
    assert gk.Polynomial(1, coef0=0).gram(X).tolist() == [[40000, 600], [600, 9]]


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("coef0", [0, 1e-300, 1])
def test_normalises_past_the_range_of_floats(form, coef0):
    X = [[1e300, 1e300], [-1e300, 0], [1e-300, 2e-300], [1.0, 2.0], [0.0, 0.0], [1e50, 1e49]]
    kernel = gk.Polynomial(5, coef0=coef0, normalize=True)
    assert_within_promise(kernel.gram(form(X)), kernel, X)
    with pytest.raises(OverflowError, match="normalize=True"):
        kernel.replace(normalize=False).gram(form(X))


def test_a_high_degree():
    value = gk.Polynomial(2001, normalize=True).pair([100], [101])
    assert value == pytest.approx((10101**2 / 10001 / 10202) ** 1000.5, abs=1e-11)


@pytest.mark.parametrize(("degree", "width"), [(2500, 10_000), (2500, 300), (200, 4000), (3, 500_000)])
def test_long_rows_keep_the_error_bound(degree, width):
    x = np.full((1, width), 0.1)
    x[0, 1::50] = 0
    z = 3 * x
    z[0, ::1000] *= 1.01
    z[0, 2] = 0  # a coordinate that only the rows have
    dot, square_x, square_z = (math.fsum((a * b)[0].tolist()) for a, b in ((x, z), (x, x), (z, z)))
    expected = [1, (dot / math.sqrt(square_x * square_z)) ** degree]
    kernel = gk.Polynomial(degree, coef0=0, normalize=True)
    assert expected[1] > 1e-3
    for left, right in product(FORMS[:2], repeat=2):
        found = kernel.gram(left(x), right(np.vstack([3 * x, z])))[0]
        assert found == pytest.approx(expected, abs=1e-11, rel=0)


@pytest.mark.parametrize("form", FORMS[:2])
def test_a_power_of_it_keeps_the_error_bound_on_long_rows(form):
    x, kernel = np.full((1, 10_000), 0.1), (gk.Polynomial(10, coef0=0, normalize=True) ** 999).normalized()
    values = [kernel.gram(form(x), form(factor * x))[0, 0] for factor in (3, 7, 11)]
    assert values == pytest.approx([1, 1, 1], abs=1e-11, rel=0)


def test_ordinary_degrees_take_one_plain_product():
    dense, compressed = (encode_vectors(form(np.ones((1, 10_000))), "X") for form in FORMS[:2])
    for degree, slab, compensates in [(5, 10_000, False), (2500, 20, True)]:
        engines = [gk.Polynomial(degree)._raw_engine(rows, rows, Options()) for rows in (dense, compressed)]
        assert (engines[0].slab, engines[1].compensates) == (slab, compensates)


@pytest.mark.parametrize("job", ["nearest", "one query", "K.zarr"])
def test_no_second_copy_of_the_input_is_made(job, tmp_path):
    X, kernel = np.random.default_rng(0).random((600, 1000)), gk.Polynomial().with_options(max_memory="2MB")
    X[7] = X[3]
    calls = {"nearest": kernel.nearest, "one query": lambda X: kernel.gram(X[:1], X)}
    assert peak_bytes(lambda: calls.get(job, partial(kernel.gram, out=tmp_path / job))(X)) < X.nbytes + 2e6


def test_a_selection_pickles_without_the_other_rows():
    rows = encode_vectors(np.arange(3000.0).reshape(1000, 3), "X").take(np.array([5, 2])).take(np.array([1]))
    assert len(pickle.dumps(rows)) < 1000
    assert pickle.loads(pickle.dumps(rows)).sparse().toarray().tolist() == [[6, 7, 8]]


@pytest.mark.parametrize(
    ("X", "Y", "message"),
    [
        ([[1, 2], [3]], None, "item 1 of X has 1 numbers"),
        ([[1, 2]], [[1, 2, 3]], "rows of 2 numbers cannot be compared with rows of 3"),
        ([[1, 2]], [[1, 2], [math.nan, 2]], "item 1 of Y holds NaN"),
        (sparse.csr_array([[0, 0], [0, math.inf]]), None, "item 1 of X holds NaN"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 4), None, "item 1 of X holds NaN"),
        ([[10**400]], None, "item 0 of X must hold real numbers"),
        ([1, 2], None, "item 0 of X must be one row"),
        (["12"], None, "item 0 of X must hold real numbers"),
        (np.array([[1j]]), None, "X must hold real numbers"),
        (pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [2], "a": [1]}), "column names"),
    ],
)
def test_bad_rows(X, Y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gk.Polynomial().gram(X, Y)


@pytest.mark.parametrize("bad", [{"degree": 0}, {"degree": 1.5}, {"degree": 2_501}, {"gamma": 0}, {"coef0": -1}])
def test_what_is_no_kernel_is_refused(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        gk.Polynomial(**bad)


def test_an_encoding_depends_on_the_numbers_alone():
    dense, compressed = (encode_vectors(form([[0.0, 1], [-0.0, 1], [1, 0]]), "X") for form in FORMS[:2])
    assert dense.fingerprint() == compressed.fingerprint() != dense.take(np.array([2, 1, 0])).fingerprint()
    for rows in (dense, compressed):
        assert [rows.identities().index(key) for key in rows.identities()] == [0, 0, 2]


@given(kernels, st.lists(items, max_size=3))
def test_features_are_the_conjunctions(kernel, X):
    matrix, names = kernel.features(X)
    assert_within_promise((matrix @ matrix.T).toarray(), kernel, X)
    powers = ([[*part[1:].split("^"), "1"][:2] for part in name.split() if part != "1"] for name in names)
    keys = [tuple(int(column) for column, power in parts for _ in range(int(power))) for parts in powers]
    for row, item in zip(kernel.replace(normalize=False).features(X)[0].toarray(), X, strict=True):
        expected = naive_sets.conjunction_features(kernel, item)
        np.testing.assert_allclose(row, [float(expected[key]) for key in keys], rtol=1e-12)


def test_features_take_a_data_frames_names():
    _, names = gk.Polynomial(coef0=0).features(pd.DataFrame({"mass": [2.0], "speed": [3.0]}))
    assert names == ["mass^2", "mass speed", "speed^2"]


def test_too_many_features_are_refused_with_their_number():
    with pytest.raises(MemoryError, match=r"2.91e\+23 features"):
        gk.Polynomial(10).features(np.ones((1, 1000)))
