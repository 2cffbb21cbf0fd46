"""Matrices beside those of other libraries, on one thread."""

from __future__ import annotations

import ctypes
import string
from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.metrics.pairwise import polynomial_kernel
from threadpoolctl import threadpool_limits

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, random_strings, seconds, timed
from gapkernel.extras import require

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
EP300 = "dna_tf_ep300.fasta"


def run(data: Data) -> Iterator[Row]:
    yield from substrings(data)
    yield from sets(data)
    yield from subsequences(data)  # last, since it changes malloc's settings


def cells(items: list[str]) -> float:
    sizes = np.array(list(map(len, items)), float)
    return (sizes.sum() ** 2 + (sizes**2).sum()) / 2


def subsequences(data: Data) -> Iterator[Row]:
    """The subsequence kernel against strkernels, the fastest peer on PyPI, on one thread and with equal values.

    Both compute the same matrix. For a whole corpus the peer would take up to an hour, so that time is estimated.
    """
    strkernels = require("strkernels", "peers")
    for setting in (-1, -3):  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD: the peer is faster when free keeps the memory
        ctypes.CDLL(None).mallopt(setting, 10**9)
    letters = string.ascii_lowercase + " "
    cases = [
        (("random strings of 120", random_strings(400, 120, letters)), 400, 5),
        (data.items("trec.tsv", lambda: random_strings(1000, 50, letters)), 1000, 5),
        (data.items("reuters_lodhi470.tsv", lambda: random_strings(470, 550, letters)), 150, 3),
        (data.items("dna_tf_ep300.fasta", lambda: random_strings(4000, 100, "ACGT")), 600, 5),
    ]
    for (name, corpus), count, length in cases:
        corpus = [item for item in corpus if item.isascii()]  # the peer compares bytes
        items, kernel = corpus[:count], gk.Subsequence((1, length)).with_options(n_jobs=1, device="cpu")
        peer, array = (
            strkernels.SubsequenceStringKernel(normalizer=None, maxlen=length, ssk_lambda=0.5),
            np.array(items),
        )
        with threadpool_limits(1):
            theirs, their_seconds = timed(partial(peer, array, array))
        theirs /= np.sqrt(np.outer(theirs.diagonal(), theirs.diagonal()))
        row: Row = {"input": f"{len(items):,} of {name}", "length": (1, length), "engine": kernel.plan(items).engine}
        row["strkernels, s"], row["whole corpus, estimated × in float64"] = their_seconds, ""
        for dtype in ("float64", "float32"):
            row[f"difference in {dtype}"] = f"{np.abs(kernel.gram(items, dtype=dtype) - theirs).max():.0e}"
            row[f"× in {dtype}"] = round(their_seconds / seconds(partial(kernel.gram, items, dtype=dtype), 5))
        if row["engine"] == "features":  # whose lead grows with the corpus
            estimate = their_seconds * cells(corpus) / cells(items)
            row["whole corpus, estimated × in float64"] = round(estimate / seconds(partial(kernel.gram, corpus)))
        yield row


def substrings(data: Data) -> Iterator[Row]:
    """Substring, Mismatch and GappedKmer against their peers. Each peer's matrix is checked against ours."""
    dna = data.items(EP300, lambda: random_strings(4000, 100, "ACGT"))
    text = data.items("reuters_lodhi470.tsv", lambda: random_strings(470, 550, "   eeettaaooiinnsshrdlcumwfgypb"))
    protein = data.items("protein_scop_2.19.fasta", lambda: random_strings(2560, 160, AMINO_ACIDS))
    with gk.options(n_jobs=1):
        for corpus, lengths in ((dna, (3, 6, 10)), (text, (3, 5, (1, 5))), (protein, (3,))):
            for length in lengths:
                yield spectrum(*corpus, length)
        yield mismatch(*dna, "ACGT", 5)
        yield mismatch(*protein, AMINO_ACIDS, 3)
        yield from gapped_kmer(*dna)


def spectrum(name: str, items: list[str], length: int | tuple[int, int]) -> Row:
    from sklearn.feature_extraction.text import CountVectorizer

    items = [" ".join(item.split()) for item in items]  # the peer joins runs of spaces
    span = length if isinstance(length, tuple) else (length, length)

    def counts(some: list[str]) -> Any:
        return CountVectorizer(analyzer="char", ngram_range=span, lowercase=False, dtype=float).fit_transform(some)

    def sparse(some: list[str]) -> np.ndarray:
        return ((rows := counts(some)) @ rows.T).toarray()

    def dense(some: list[str]) -> np.ndarray:
        return (rows := counts(some).toarray()) @ rows.T

    kernel, peers = gk.Substring(length, normalize=False), [sparse, dense][: 1 + (counts(items).shape[1] < 50_000)]
    for peer in peers:
        np.testing.assert_array_equal(kernel.gram(items[:100]), peer(items[:100]))
    with threadpool_limits(1):
        ours, *theirs = race([partial(job, items) for job in (kernel.gram, *peers)])
    row = {"corpus": name, "length": length, "s": ours, "CountVectorizer s": min(theirs)}
    return row | {"its quicker product": peers[np.argmin(theirs)].__name__, "ratio": min(theirs) / ours}


def mismatch(name: str, items: list[str], alphabet: str, length: int) -> Row:
    """The peer takes items of one size, and its time allows only a few."""
    from strkernel.mismatch_kernel import MismatchKernel

    items = [item[:100] for item in items if len(item) >= 100 and set(item) <= set(alphabet)][:40]
    codes, found = [[alphabet.index(symbol) for symbol in item] for item in items], []
    theirs = seconds(lambda: found.append(MismatchKernel(l=len(alphabet), k=length, m=1).get_kernel(codes).kernel), 1)
    kernel = gk.Mismatch(length, alphabet=alphabet)
    np.testing.assert_allclose(kernel.gram(items), found[0], atol=1e-9)
    ours = seconds(lambda: kernel.gram(items))
    row = {"corpus": f"40 of {name}", "length": length, "s": ours}
    return row | {"strkernel s": theirs, "ratio, target 100": theirs / ours}


def gapped_kmer(name: str, items: list[str]) -> Iterator[Row]:
    """Both compute every pair of the same rectangle, so symmetry helps neither."""
    from gkmsvm.codec import encode_batch
    from gkmsvm.kernels.direct import DirectGkmKernel

    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    (left, _), (right, _) = encode_batch(items[:300]), encode_batch(items[-600:])
    for stranded in (False, True):
        kernel, peer = gk.GappedKmer(reverse_complement=stranded), DirectGkmKernel(10, 6, include_rc=stranded)
        np.testing.assert_allclose(kernel.gram(items[:5], items[-600:]), peer.pairwise(left[:5], right), rtol=1e-6)
        ours, theirs = race([partial(kernel.gram, items[:300], items[-600:]), partial(peer.pairwise, left, right)], 2)
        row = {"corpus": f"300 × 600 of {name}", "reverse complement": stranded, "s": ours}
        yield row | {"gkmsvm-lite s": theirs, "ratio": theirs / ours}
    numba.set_num_threads(threads)


def sets(data: Data) -> Iterator[Row]:
    """Subsets and Polynomial on one thread, against scikit-learn."""
    name, texts = data.items("reuters_modapte.tsv", _articles)
    dense, sparse = np.random.default_rng(0).normal(size=(4000, 200)), TfidfVectorizer().fit_transform(texts[:4000])
    cubic = partial(polynomial_kernel, degree=3, gamma=1)
    for source, items, kernel, peer, baseline, rounds in [
        (name, texts, gk.Subsets(), "CountVectorizer and a sparse product", _overlaps, 1),
        ("random rows of 200", dense, gk.Polynomial(3), "polynomial_kernel", cubic, 3),
        (f"tf-idf of {name}", sparse, gk.Polynomial(3), "polynomial_kernel", cubic, 3),
    ]:
        kernel.gram(items[:2])  # compiles
        with threadpool_limits(1):
            ours, theirs = race([partial(kernel.gram, items, n_jobs=1), partial(baseline, items)], rounds)
        yield {
            "data": source,
            "items": len(items) if isinstance(items, list) else items.shape[0],
            "kernel": repr(kernel),
            "seconds": ours,
            "peer": peer,
            "peer's seconds": theirs,
            "ratio": theirs / ours,
        }


def _overlaps(texts: list[str]) -> object:
    """Only the shared words are counted, and the result is left sparse."""
    words = CountVectorizer(binary=True, analyzer=str.split, dtype=np.int32).fit_transform(texts)
    return words @ words.T


def _articles() -> list[str]:
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(4.5, 0.9, 12902).astype(int)
    return [" ".join(map("w{}".format, (100_000 ** rng.random(size)).astype(int).tolist())) for size in sizes]
