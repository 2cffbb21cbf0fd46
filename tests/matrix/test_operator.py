"""`kernel.matrix`: indexing, products and their routes, and what it keeps."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, cg, eigsh

import gapkernel as gk
from tests.tiles.examples import Letters, distinct_words, every_kernel, letter_products, records, words

X, Y = words(40), words(30, seed=1)
KEYS = [3, -1, slice(None), slice(5, 2), slice(20, 2, -3), [7, 7, 0], [], np.array([2, 9], np.uint8)]


@pytest.mark.parametrize("columns", [None, Y])
def test_is_indexed_like_a_block_of_the_array(columns):
    K, expected = Letters().matrix(X, columns), letter_products(X, columns)
    assert isinstance(K, gk.KernelMatrix) and isinstance(K, LinearOperator) and K.shape == expected.shape
    for rows in [*KEYS, np.arange(40) % 3 == 0]:
        np.testing.assert_array_equal(K[rows], expected[rows], strict=True)
        for key in KEYS:
            np.testing.assert_array_equal(K[rows, key], expected[rows][..., key], strict=True)
    np.testing.assert_array_equal(K[np.ix_([1, 2], [3])], expected[1:3, 3:4])
    np.testing.assert_array_equal(K.diagonal(), expected.diagonal())
    np.testing.assert_array_equal(K.T.toarray(), expected.T)
    np.testing.assert_array_equal(np.ones(40) @ K, expected.sum(axis=0))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(K))[4], expected[4])


@pytest.mark.parametrize("key", [40, -41, [0, 40], 1.5, "a", [True, False], (0, 0, 0), np.eye(2, dtype=int)])
def test_a_bad_index_is_refused(key):
    with pytest.raises(IndexError):
        Letters().matrix(X)[key]


def test_plans_once_and_computes_only_what_is_asked(tmp_path):
    kernel = Letters(log=str(tmp_path / "log"))
    K = kernel.matrix(distinct_words(40))
    assert kernel.entries() == 0
    K[3], K[4:6, 7:10]
    assert kernel.entries() == 46 and len(kernel.notes("bound")) == 1


def test_a_row_or_a_column_does_not_build_the_features_that_have_no_room(seams):
    kernel = gk.Subsequence(3).with_options(max_memory="8MB")
    items, others = (words(600, seed, "abcdefghijkl", (60, 80)) for seed in (0, 1))
    assert kernel.plan(items, others).engine == "features"
    K, built = kernel.matrix(items, others), seams.spy("BandFeatures.fill")
    np.testing.assert_allclose(K[7], kernel.gram(items[7:8], others, engine="dp")[0], atol=1e-11)
    np.testing.assert_allclose(K[:, 7], kernel.gram(items, others[7:8], engine="dp")[:, 0], atol=1e-11)
    assert not built
    np.testing.assert_allclose(K[:200][7], K[7], atol=1e-11)
    assert built


def test_serves_scipys_solvers():
    kernel, items = gk.Substring(2), distinct_words(60)
    K, dense = kernel.matrix(items), kernel.gram(items)
    np.testing.assert_allclose(eigsh(K, 3)[0], np.linalg.eigvalsh(dense)[-3:])
    np.testing.assert_allclose(dense @ cg(K, dense[0], rtol=1e-10)[0], dense[0], atol=1e-8)


@pytest.mark.parametrize(
    "outer", [lambda k: k, lambda k: k.normalized(), lambda k: k / 3], ids=["sum", "unit", "third"]
)
@pytest.mark.parametrize("symmetric", [True, False])
def test_a_term_without_features_goes_by_tiles_alone(outer, symmetric):
    kernel = outer(gk.Substring(2).on("text") + 2 * gk.PartialTree(normalize=False).on("tree") + 0.5)
    columns = records(50, 0)
    rows, V = columns if symmetric else records(20, 1), np.random.default_rng(0).normal(size=(50, 2))
    K = kernel.matrix(rows, columns, engine="features")
    assert K.route == "sparse rows + stored matrix + constant"
    np.testing.assert_allclose(K @ V, kernel.gram(rows, columns) @ V, atol=1e-11)


def test_a_multiple_of_a_normalised_term_is_not_clipped_at_one():
    kernel, items = 3 * (gk.Substring(2).on("text") + gk.PartialTree().on("tree")), records(20, 0)
    K = kernel.matrix(items, engine="features")
    assert K.route == "sparse rows + stored matrix"
    np.testing.assert_allclose(K @ np.eye(20), kernel.gram(items), atol=1e-11)


def test_the_planner_takes_features_for_a_large_corpus_and_the_plan_shows_it():
    kernel, items = gk.Substring(3), words(3000, sizes=(20, 30))
    plan = kernel.plan(items, operation="matvec")
    assert plan.route == "sparse rows" and "sparse rows" in str(plan) and plan.seconds < kernel.plan(items).seconds
    assert kernel.plan(items, operation="matvec", engine="dp").route == "tiles"
    assert (kernel * kernel).plan(items, operation="matvec").route == "tiles"
    with pytest.raises(ValueError, match="operation must be"):
        kernel.plan(items, operation="nearest")


def test_a_masked_vector_is_refused():
    V = np.ma.masked_array(np.ones(40), np.arange(40) == 3)
    for product in (lambda: Letters().matrix(X) @ V, lambda: Letters().matvec(X, None, V)):
        with pytest.raises(ValueError, match="masked"):
            product()


@every_kernel
def test_random_blocks_are_right_on_several_threads_and_leave_nothing_behind(kernel, corpus):
    items, rng = corpus(200, 0), np.random.default_rng(0)
    engine = "auto" if isinstance(kernel, gk.SubsetTree) else "features"  # it has no other engine
    K, expected = kernel.matrix(items, engine=engine), kernel.gram(items)

    def check(picks):
        np.testing.assert_allclose(K[picks[0], picks[1]], expected[np.ix_(*picks)], atol=1e-10)
        np.testing.assert_allclose(K[picks[0, 0]], expected[picks[0, 0]], atol=1e-10)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, rng.integers(0, 200, (12, 2, 30))))
    tracemalloc.start()
    for i, j in rng.integers(0, 200, (40, 2, 30)):
        K[i, j]
    arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
    tracemalloc.stop()
    assert sum(trace.size for trace in arrays.traces) < 25_000  # the indices above take 19,200
