"""Checks of a kernel's own feature map against its matrix."""

import pickle

import numpy as np

from gapkernel.numerics.wide import Wide
from gapkernel.tiles.norms import inverse_norms


def scale_of(kernel, items):
    if not kernel.normalize:
        return Wide.ones(len(items))
    return inverse_norms(kernel._raw_engine(items, items, kernel._exact_options()), items)


def ready_map(kernel, X, **options):
    items = kernel._encoded(X, "X")
    found = kernel._raw_feature_map(items, kernel._resolve(options))
    assert found.ready(scale_of(kernel, items))
    return found


def assert_map_agrees(kernel, X, Z, route, gram=None, outputs=2, **options):
    """Products on `X`, scores of `Z`, the sparse rows and the top features, against `gram` or the kernel's own."""
    gram = gram or (lambda kernel, X, Y: kernel.gram(X, Y))
    found, V = ready_map(kernel, X, **options), np.random.default_rng(0).normal(size=(len(X), outputs))
    assert found.route == route
    K, queries, folded = gram(kernel, X, X), kernel._encoded(Z, "Z"), pickle.loads(pickle.dumps(found.fold(V)))
    norms = np.sqrt(K.diagonal())

    def assert_close(values, expected, own):
        assert values.shape == expected.shape
        assert (np.abs(values - expected) <= 1e-11 * np.outer(own, norms @ np.abs(V)) + 1e-300).all()

    assert_close(found.product(V), K @ V, norms)
    scores = folded.scores(queries, scale_of(kernel, queries), kernel._resolve(options))
    assert_close(scores, gram(kernel, Z, X) @ V, np.sqrt(gram(kernel, Z, Z).diagonal()))
    if (rows := found.sparse_rows()) is not None:
        assert rows.indices.dtype == rows.indptr.dtype == np.int32
        assert_close((rows @ rows.T).toarray() @ V, K @ V, norms)
    return folded, V


def assert_top_features_agree(kernel, X, folded, V, k=5):
    matrix, names = kernel.features(X)
    weights, top = matrix.T @ V, folded.top_features(k)
    sizes = np.sort(np.abs(weights).max(axis=1))[::-1]
    bound = 1e-11 * sizes.max(initial=0)
    assert len({name for name, _ in top}) == len(top)
    np.testing.assert_allclose([np.abs(weight).max() for _, weight in top], sizes[sizes > 0][:k], atol=bound)
    for name, weight in top:
        np.testing.assert_allclose(weight, weights[names.index(name)], atol=bound)
