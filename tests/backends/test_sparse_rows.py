import numpy as np
import pytest

from gapkernel.backends.sparse_rows import SparseRows, sparse_product
from gapkernel.core.tile import STOP, Tile
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.cutting import band


def sparse(matrix, weights=()):
    rows, features = np.nonzero(matrix)
    offsets = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return SparseRows(
        offsets, features.astype(np.int32), matrix[rows, features], matrix.shape[1], np.array(weights, float)
    )


def tile(rows, columns, diagonal=False):
    return Tile(band(rows), band(columns), Wide.ones(len(rows)), Wide.ones(len(columns)), diagonal)


@pytest.mark.parametrize("width", [0, 1, 63, 64, 65, 300])
def test_rare_and_common_features_give_the_dense_product(width):
    rng = np.random.default_rng(width)
    density, weights = rng.random(width) ** 4, rng.integers(-3, 9, width).astype(float)
    left, right = (rng.integers(1, 9, (n, width)) * 1.0 * (rng.random((n, width)) < density) for n in (30, 90))
    rows, columns = rng.permutation(30)[:20], rng.permutation(90)[:70]
    found = sparse_product(sparse(left, weights), sparse(right), tile(rows, columns))
    assert (found == (left[rows] * weights) @ right[columns].T).all()
    found = sparse_product(sparse(right), sparse(right), tile(columns, columns, diagonal=True))
    assert (np.tril(found) == np.tril(right[columns] @ right[columns].T)).all()


def test_a_negative_feature_matches_nothing():
    left = SparseRows(np.array([0, 2]), np.array([-1, 63], np.int32), np.array([5.0, 2.0]), 64)
    assert sparse_product(left, sparse(np.ones((1, 64))), tile(np.arange(1), np.arange(1))) == [[2]]


def test_a_stopped_tile_leaves_nothing_unfinished_for_the_next():
    matrix, items = sparse(np.ones((5, 10_000))), np.arange(5)
    abandoned = tile(items, items)
    abandoned.control[STOP] = 1
    assert not sparse_product(matrix, matrix, abandoned).any()
    assert (sparse_product(matrix, matrix, tile(items, items)) == 10_000).all()


@pytest.mark.parametrize("smaller", [False, True])
@pytest.mark.parametrize("large", [3, 2**12 + 1, 2**24 + 1, 2**11 + 0.25, 0.1])
def test_float32_is_used_only_where_it_does_not_round(large, smaller):
    matrix, items = np.array([[large, 1, 0.5]] * 4 + [[1, 0, 2]]), np.arange(5)
    weights, combine = np.array([1, 0.5, 3]), np.minimum if smaller else np.multiply
    found = sparse_product(sparse(matrix, weights), sparse(matrix), tile(items, items), smaller)
    np.testing.assert_allclose(found, combine(matrix[:, None], matrix) @ weights, rtol=1e-15)
