"""Every kernel and every operation, for the tests of `max_memory` and of Ctrl-C. A new one needs a line here."""

import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

import gapkernel as gk
from gapkernel.sklearn import KernelRidge, KernelSVC


def strings(count, size, alphabet="abcdefghijklmnopqrstuvwxyz"):
    letters = np.random.default_rng(0).choice(np.frombuffer(alphabet.encode(), np.uint8), (count, size))
    return [row.tobytes().decode() for row in letters]


dna = partial(strings, alphabet="ACGT")


def one_run(count, size):
    """One letter repeated, and short items. So few cells look like a brief job, whatever each of them costs."""
    return ["a" * size, *strings(count - 1, 16)]


def tokens(count, size):
    return list(np.random.default_rng(0).integers(0, min(4 * size, 10**6), (count, size)))


def soft_tokens(count, size):
    return list(np.random.default_rng(0).integers(0, 3000, (count, size)))


def trees(count, size):
    """About `size` nodes, with so few labels that nearly any two of them match."""
    phrases = {letter: f"(NP (D a) (N {letter}))" for letter in "abcd"}
    return [f"(S {''.join(map(phrases.get, word))})" for word in strings(count, max(size // 5, 1), "abcd")]


def dense_rows(count, size):
    return np.random.default_rng(0).random((count, 50 * size))


def sparse_rows(count, size):
    rng = np.random.default_rng(0)
    coordinates = rng.integers(1, 8, (count, size)).cumsum(axis=1).ravel()
    offsets = size * np.arange(count + 1)
    return sparse.csr_matrix((rng.random(count * size), coordinates, offsets))  # SciPy 1.13 cannot index an array's row


def shared_letters(s, t):
    return len(set(s) & set(t))


class Case(NamedTuple):
    """A kernel and its items. Each shape is the (count, size) that `items` is called with."""

    kernel: gk.Kernel
    items: Callable
    endless: tuple[int, int]  # many seconds of work, in as few pairs as the kernel allows
    long: tuple[int, int] = 16, 4000  # items whose own working memory shows
    many: tuple[int, int] = 1200, 16  # a matrix that is larger than the budget
    delay: float = 0.0  # seconds to add before Ctrl-C, to reach a late stage such as the retry in extended range


def dp(kernel):
    return kernel.with_options(engine="dp")


def features(kernel):
    return kernel.with_options(engine="features")


SOFT = gk.Similarity.from_vectors(dict(enumerate(np.random.default_rng(0).random((3000, 8)))))

KERNELS = {
    "subsequence": Case(dp(gk.Subsequence(3)), strings, (2, 300_000)),
    "subsequence-raw": Case(dp(gk.Subsequence(3, normalize=False)), strings, (2, 300_000)),
    "subsequence-deep": Case(dp(gk.Subsequence(280, decay=1)), one_run, (2, 1900), (3, 1900), delay=0.4),
    "subsequence-soft": Case(gk.Subsequence(3, similarity=SOFT), soft_tokens, (2, 100_000), (2, 4000), (600, 8)),
    "subsequence-dense": Case(features(gk.Subsequence(6)), dna, (40, 300_000)),
    "subsequence-sparse": Case(features(gk.Subsequence(3)), tokens, (2000, 100), (16, 40), (1200, 6)),
    "subsequence-bounded": Case(gk.Subsequence(3, max_gaps=2), strings, (2, 3_000_000)),
    "substring": Case(dp(gk.Substring()), dna, (2, 6_000_000), (4, 100_000), (600, 12)),
    "substring-index": Case(features(gk.Substring((2, 8))), dna, (4, 3_000_000)),
    "gapped-kmer": Case(dp(gk.GappedKmer(8, informative=5, reverse_complement=True)), dna, (2, 300_000)),
    "gapped-kmer-index": Case(features(gk.GappedKmer(6, informative=4)), dna, (2, 3_000_000)),
    "mismatch": Case(gk.Mismatch(8, mismatches=2, alphabet="ACGT"), dna, (2, 300_000)),
    "lsgkm": Case(gk.LSGKM(8, informative=5, mismatches=2), dna, (2, 300_000)),
    "lsgkm-centered": Case(gk.LSGKM(center=(50, 50)), dna, (2, 3_000_000), many=(1200, 30)),
    "weighted-degree": Case(gk.WeightedDegree(4), dna, (300, 100_000)),
    "weighted-degree-shifted": Case(gk.WeightedDegree(4, shift=1000), dna, (2, 3_000_000), many=(600, 16)),
    "local-alignment": Case(gk.LocalAlignment(), dna, (2, 100_000), many=(600, 12)),
    "subsets": Case(gk.Subsets(tokenizer=None), tokens, (1500, 2000)),
    "subtree": Case(gk.Subtree(), trees, (30, 40_000), many=(1200, 30)),
    "subset-tree": Case(gk.SubsetTree(), trees, (2, 100_000), many=(700, 30)),
    "partial-tree": Case(gk.PartialTree(), trees, (2, 50_000), many=(300, 25)),
    "polynomial": Case(gk.Polynomial(), dense_rows, (4000, 80), many=(1200, 30)),
    "polynomial-sparse": Case(gk.Polynomial(2500, normalize=True), sparse_rows, (100, 20_000), many=(500, 16)),
    "features": Case(gk.Features(Counter), tokens, (3000, 1000)),
    "pairwise": Case(gk.Pairwise(shared_letters), strings, (3000, 16), many=(150, 16)),
    "algebra": Case((gk.Subsequence(3) + 2 * gk.Substring(3) + 1) ** 2 + gk.Substring(2).rbf(), strings, (2, 300_000)),
}


def _into_array(kernel, X):
    out = np.ones((len(X), len(X)))  # already resident, so that no temporary can hide in the result's share
    return lambda: kernel.gram(X, out=out).shape


def _into_zarr(kernel, X):
    return partial(kernel.gram, X, out=f"{tempfile.mkdtemp(dir='.')}/K.zarr")


def _extending(kernel, X):
    path = f"{tempfile.mkdtemp(dir='.')}/K.zarr"
    kernel.gram(X[: len(X) // 4], out=path)
    return partial(kernel.gram, X, out=path, extend=True)


def _store(kernel, X):
    return lambda: kernel.matrix(X, store=f"{tempfile.mkdtemp(dir='.')}/K.zarr") @ np.ones(len(X))


def _fit(learner, kernel, X):
    """With many items the matrix is past the budget, so it is kept in a file or multiplied by features."""
    return lambda: learner(kernel, tol=0.3).fit(X, np.arange(len(X)) % 2).model_.weights


def _model(kernel, X):
    return gk.Model(kernel, X, np.ones(len(X)))


def _high(kernel):
    """A threshold that few pairs reach, so that the result is small."""
    return 0.9999 if getattr(kernel, "normalize", False) else 1e12


def _matrix(kernel, X):
    def job():
        K, ones = kernel.matrix(X), np.ones(len(X))
        return K @ ones, K[::8, :], K @ ones, K.diagonal()  # each runs beside what the earlier ones have kept

    return job


# For a kernel and its items, the job that calls each operation. The first word of a name is the method's.
OPERATIONS = {
    "gram": _into_array,
    "gram of one item": lambda kernel, X: partial(kernel.gram, X[:1], X),
    "gram to Zarr": _into_zarr,
    "gram extending Zarr": _extending,
    "diag": lambda kernel, X: partial(kernel.diag, X),
    "nearest": lambda kernel, X: partial(kernel.nearest, X, k=1),
    "matches": lambda kernel, X: partial(kernel.matches, X, threshold=_high(kernel)),
    "matches by sketches": lambda kernel, X: partial(kernel.matches, X, threshold=0.9, approximate=True),
    "matvec": lambda kernel, X: partial(kernel.matvec, X, None, np.ones(len(X))),
    "matrix": _matrix,
    "matrix in a store": _store,
    "fit of a support vector machine": partial(_fit, KernelSVC),
    "fit of a ridge": partial(_fit, KernelRidge),
    "pairs": lambda kernel, X: partial(kernel.pairs, X, X),
    "scores of a model": lambda kernel, X: partial(_model(kernel, X).scores, X),
    "unmatched by a model": lambda kernel, X: partial(_model(kernel, X).unmatched, X),
    "mutations by a model": lambda kernel, X: partial(_model(kernel, X).mutations, X[0], "ACGT"),
    "scan by a model": lambda kernel, X: partial(_model(kernel, X).scan, X[0], len(X[0]) // 2 + 1),
    "hypothetical by a model": lambda kernel, X: partial(_model(kernel, X).hypothetical, X[:50]),
    "top_features of a model": lambda kernel, X: _model(kernel, X).top_features,
    "gradient": lambda kernel, X: partial(kernel.gradient, X[:300], X),
    "sketch": lambda kernel, X: partial(kernel.sketch, X, 256),
}

# These take no options, so `max_memory` does not apply to them.
WITHOUT_OPTIONS = {
    "pair": lambda kernel, X: partial(kernel.pair, X[0], X[1]),
    "prepare": lambda kernel, X: partial(kernel.prepare, X),
    "features": lambda kernel, X: partial(kernel.features, X),
    "explain": lambda kernel, X: partial(kernel.explain, X[0], X[1]),
    "attribute": lambda kernel, X: partial(kernel.attribute, X[0], X, np.ones(len(X))),
}

# `gram` runs each kernel's engine. The other operations add machinery that is the same for all, so three kernels do.
KERNELS_OF = {
    "gram": list(KERNELS),
    "gram of one item": ["subsequence", "gapped-kmer", "subset-tree"],
    "gram to Zarr": ["subsequence", "substring-index", "algebra"],
    "gram extending Zarr": ["subsequence"],
    "matrix in a store": ["subsequence"],
    "fit of a support vector machine": ["subsequence", "substring-index", "lsgkm"],
    "fit of a ridge": ["subsequence", "substring-index"],
    "unmatched by a model": ["subsequence"],
    "mutations by a model": ["subsequence", "lsgkm"],
    "scan by a model": ["subsequence", "lsgkm"],
    "hypothetical by a model": ["lsgkm"],
    "top_features of a model": ["substring-index"],
    "diag": ["subsequence-raw", "substring", "partial-tree"],
    "nearest": ["subsequence", "lsgkm", "polynomial"],
    "matches": ["subsequence-raw", "subsequence-sparse", "local-alignment"],
    "matches by sketches": ["subsequence-deep", "subsequence-dense", "substring"],
    "matvec": ["subsequence", "substring-index", "polynomial-sparse"],
    "pairs": ["subsequence", "subsequence-bounded", "local-alignment"],
    "scores of a model": ["subsequence", "subsequence-bounded", "substring-index"],
    "gradient": ["subsequence", "subsequence-soft", "algebra"],
    "sketch": ["substring-index", "subsequence-dense", "substring"],
    "pair": ["subsequence", "mismatch", "partial-tree"],
    "prepare": ["subsequence", "substring", "partial-tree"],
    "features": ["subsequence-dense", "substring-index", "gapped-kmer-index"],
    "explain": ["subsequence", "substring", "gapped-kmer"],
    "attribute": ["subsequence", "substring", "lsgkm"],
    # Each feature map is an engine of its own.
    "matrix": [
        *("subsequence", "subsequence-dense", "subsequence-sparse", "subsequence-bounded", "substring"),
        *("substring-index", "gapped-kmer-index", "weighted-degree", "subtree", "features", "algebra"),
    ],
}

COMPUTE_NOTHING = {"normalized", "on", "plan", "rbf", "replace", "set_params", "tanimoto", "with_options"}
COMPUTE_NOTHING |= {"calibrated", "expecting", "pruned", "save"}  # of a model
BY_ANOTHER_OPERATION = {
    "predict",
    "probabilities",
    "window_scores",
}  # these are `scores`, in a loop or with a last step
