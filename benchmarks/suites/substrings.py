"""Substring, Mismatch and GappedKmer against their peers, on one thread. Each peer's matrix is checked against ours."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
from threadpoolctl import threadpool_limits

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, random_strings, seconds

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
EP300 = "dna_tf_ep300.fasta"


def run(data: Data) -> Iterator[Row]:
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
        yield from all_lengths()
        for kernel, (name, items) in (
            (gk.Substring(), text),
            (gk.Substring(), (dna[0], dna[1][:700])),
            (gk.Mismatch(alphabet="ACGT"), (dna[0], dna[1][:1500])),
            (gk.Mismatch(alphabet=AMINO_ACIDS, unknown="skip"), (protein[0], protein[1][:1000])),
        ):
            yield engines(kernel, name, items)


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


def all_lengths() -> Iterator[Row]:
    """Linear time makes the ratio 10, and more once the automaton leaves the cache. Quadratic time makes it 100."""
    for name, text in (
        ("random DNA", random_strings(1, 200_000, "ACGT")[0]),
        ("one letter", "a" * 200_000),
        ("a repeat of 50", random_strings(1, 50, "ACGT")[0] * 4000),
    ):
        short, long = (seconds(partial(gk.Substring().pair, text[:n], text[1:n])) for n in (20_000, 200_000))
        yield {"'all' on a pair of": name, "20,000 s": short, "200,000 s": long, "ratio": long / short}


def engines(kernel: gk.Kernel, name: str, items: list[str]) -> Row:
    row: Row = {"kernel": type(kernel).__name__, "corpus": f"{len(items)} of {name}", "auto": kernel.plan(items).engine}
    for engine in ("dp", "features"):
        kernel.gram(items[:2], engine=engine)
        row[f"{engine} s"] = seconds(partial(kernel.gram, items, engine=engine), 2)
        row[f"{engine} planned s"] = kernel.plan(items, engine=engine).seconds
    return row
