import operator
import re
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive, naive_algebra  # noqa: F401
from tests.contract import Contract

leaves = st.builds(gk.Subsequence, st.sampled_from([1, 2, "all"]), normalize=st.booleans())
numbers = st.sampled_from([0.0, 0.25, 3])


def combinations(kernels):
    return st.one_of(
        st.builds(operator.add, kernels, kernels | numbers),
        st.builds(operator.mul, kernels | numbers, kernels),
        st.builds(operator.pow, kernels, st.integers(1, 3)),
        kernels.map(lambda kernel: kernel.normalized()),
    )


on_records = combinations(st.recursive(st.builds(gk.Kernel.on, leaves, st.integers(0, 1)), combinations, max_leaves=3))
records = st.tuples(st.text("ab", max_size=4), st.text("abc", max_size=4))
a, b = gk.Subsequence(2), gk.Subsequence(1, normalize=False)


class TestContract(Contract):
    kernels = on_records
    items = records

    def folds(self, kernel):
        return not re.search(r"\) \*\*|\) \* [(A-Z]", repr(kernel))  # only products of kernels have no feature map


@given(on_records)
def test_prints_as_the_expression_that_builds_it(kernel):
    assert eval(repr(kernel), vars(gk)) == kernel


@pytest.mark.parametrize("kernel", [a + b, 2 * a, a * b, (a + 1) ** 2, (b**3).normalized(), (a + b).on(slice(3))])
def test_features_multiply_to_the_matrix(kernel):
    X = ["cat", "cart", "", "tact"]
    matrix, names = kernel.features(X)
    assert len(set(names)) == len(names) == matrix.shape[1]
    np.testing.assert_allclose((matrix @ matrix.T).toarray(), naive.gram(kernel, X), atol=1e-13)


def test_too_many_conjunctions_are_refused():
    with pytest.raises(MemoryError, match="features"):
        (b**9).features(["the quick brown fox"])


def test_paths_reach_inside():
    kernel = (2.0 * a.on("text") + 1.0).normalized()
    assert {"k1__k1__decay": 0.5, "k1__k2__scale": 2.0, "k2__scale": 1.0}.items() <= kernel.parameters.items()
    assert kernel.replace(k1__k1__decay=0.9, k2__scale=3) == (a.replace(decay=0.9).on("text") * 2 + 3).normalized()
    with pytest.raises(TypeError, match="k1__decay"):
        kernel.replace(k1__decay=0.9)


def test_sum_and_numpy_scalars():
    assert sum([a, b]) == a + b
    assert np.float64(2) * a == a * 2.0


@pytest.mark.parametrize("build", [lambda: -1 * a, lambda: a + -0.5, lambda: a**0.5, lambda: a**-1, lambda: a * np.nan])
def test_what_is_no_kernel_is_refused(build):
    with pytest.raises(ValueError, match="kernel"):
        build()


@pytest.mark.parametrize("build", [lambda: a - b, lambda: a / b, lambda: a + "b", lambda: a**b])
def test_other_operations_are_type_errors(build):
    with pytest.raises(TypeError):
        build()


def test_options_move_outward():
    assert (a.with_options(dtype="float32") + b).on(0).gram([["ab"]]).dtype == np.float32
    with pytest.raises(ValueError, match="dtype"):
        a.with_options(dtype="float32") + b.with_options(dtype="float64")


@pytest.mark.parametrize("table", [list, pd.DataFrame, pl.DataFrame, lambda rows: pd.DataFrame(rows, index=[7, 3])])
def test_on_reads_dicts_and_data_frames(table):
    rows = [{"x": "cat", "y": "a"}, {"x": "car", "y": "ab"}]
    kernel = a.on("x") + b.on("y")
    np.testing.assert_allclose(kernel.gram(table(rows)), naive.gram(kernel, rows))
    np.testing.assert_allclose(kernel.gram(rows, kernel.prepare(table(rows))), naive.gram(kernel, rows))
    with pytest.raises(ValueError, match="'z'"):
        a.on("z").gram(table(rows))


def test_on_reads_named_tuples_by_name_or_place():
    frame = pd.DataFrame({"x": ["cat", "car"]})
    for key in ("x", 1):
        assert (a.on(key).gram(frame.itertuples()) == a.gram(frame["x"])).all()


def test_on_names_the_bad_record():
    with pytest.raises(TypeError, match=r"item 1 of X\['x'\] is missing"):
        a.on("x").gram([{"x": "a"}, {"x": None}])
    with pytest.raises(TypeError, match="item 0 of X is a string"):
        a.on(0).gram(["cat"])


def test_normalised_values_survive_overflowing_operands():
    huge, X = gk.Subsequence("all", decay=1, normalize=False), ["a" * 600, "a" * 590 + "b"]
    cosine = huge.normalized().gram(X)[0, 1]
    assert 0.1 < cosine < 0.99
    for kernel, power in ((huge + 1, 1), (1e-300 * huge, 1), (huge * huge, 2), (huge**100, 100)):
        assert kernel.normalized().gram(X)[0, 1] == pytest.approx(cosine**power, rel=1e-11)
    with pytest.raises(OverflowError, match="normalize"):
        (huge * 2).gram(X)


def test_counts_stay_whole():
    count = gk.Subsequence("all", decay=1, normalize=False)
    assert ((3 * count + 1) ** 2 * count).pair("Bank", "Rank") == 22**2 * 7


def test_no_operand_holds_a_whole_matrix():
    X = [str(n) for n in range(3000)]
    kernel = ((a + b) * a).with_options(engine="dp", n_jobs=1)
    kernel.gram(X[:50])
    tracemalloc.start()
    size = kernel.gram(X).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * size
