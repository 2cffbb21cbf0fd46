"""A small corpus, and its matrix by each route that the solvers tell apart."""

import numpy as np

import gapkernel as gk
from gapkernel.core.feature_map import FeatureMap
from gapkernel.matrix.lazy import PairMap

ROUTES = "sparse rows", "stored matrix", "products"
KERNEL = gk.Substring((2, 3))

_rng = np.random.default_rng(0)
LABELS = np.sort(_rng.integers(3, size=150))
WORDS = ["".join(_rng.choice(list("abcdef" + "abc"[label] * 3), 12)) for label in LABELS]
VALUES = np.array([word.count("ab") for word in WORDS]) + _rng.normal(5, 0.3, len(WORDS))


class ProductsOnly(FeatureMap):
    """Stands for a map without sparse rows, such as the table of windows. It logs each product."""

    route, bytes, product_seconds, fold = "products", 0, 1e-6, None

    def __init__(self, gram, log):
        self.gram, self.log = gram, log

    def ready(self, scale):
        return True

    def product(self, V):
        self.log.append(V.shape)
        return self.gram @ V


def matrix(route, items=WORDS, kernel=KERNEL, log=None):
    K = kernel.matrix(items, engine="features" if route == "sparse rows" else "auto")
    if route == "products":
        K.lazy._map = ProductsOnly(kernel.gram(items), [] if log is None else log)
    elif route != "sparse rows":
        K.lazy._map = PairMap(K.lazy)
    assert K.lazy.ready_map().route == route
    return K
