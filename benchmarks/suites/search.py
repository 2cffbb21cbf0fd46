"""Approximate searches against exact ones, `matches` and `pairs`, and misspelt names beside two peers.

The time and the recall of a whole exact search are estimated from a sample of its rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import gapkernel as gk
from benchmarks.inputs import LETTERS, misspelt, place_names, sample, with_misspellings
from benchmarks.measuring import Data, Row, race, random_strings, timed

ONE_THREAD: Any = {"n_jobs": 1, "device": "cpu"}
THRESHOLD = 0.8


def run(data: Data) -> Iterator[Row]:
    source, names = place_names(data)
    short, long = (gk.Subsequence(length).with_options(**ONE_THREAD) for length in (3, 5))
    for kernel in (short, long):
        kernel.matches(names[:30_000], threshold=THRESHOLD, approximate=True)
    yield _matches(short, source, list(dict.fromkeys(names)), 3000)
    source, articles = data.items("reuters_modapte.tsv", lambda: with_misspellings(random_strings(3000, 100, LETTERS)))
    yield _matches(long, source, list(dict.fromkeys(articles)), 8)
    yield _nearest(short, list(dict.fromkeys(names)))
    yield _exact(short, sample(names, 30_000))
    yield from _misspelt(sample(names, 40_000))


def _sampled(kernel: gk.Kernel, items: list[str], rows: np.ndarray, search: str, **wanted: Any) -> tuple[Any, float]:
    """The exact result for these rows, and the time of the whole search, which computes each pair once."""
    prepared = kernel.prepare(items)
    found, taken = timed(lambda: getattr(kernel, search)([items[i] for i in rows], prepared, **wanted))
    return found, taken * sum(map(len, items)) / sum(len(items[i]) for i in rows) / 2


def _matches(kernel: gk.Kernel, source: str, items: list[str], count: int) -> Row:
    found, taken = timed(lambda: kernel.matches(items, threshold=THRESHOLD, approximate=True))
    rows = np.random.default_rng(0).choice(len(items), min(count, len(items)), replace=False)
    exact, whole = _sampled(kernel, items, rows, "matches", threshold=THRESHOLD)
    i, j = exact.nonzero()
    i, j = rows[i][rows[i] != j], j[rows[i] != j]
    if count < 100:  # so few rows have too few matches, so the shortest items, which are cheap, are all searched too
        shortest = np.argsort(list(map(len, items)))[:2500]
        among = kernel.matches([items[place] for place in shortest], threshold=THRESHOLD).nonzero()
        i, j = np.append(i, shortest[among[0]]), np.append(j, shortest[among[1]])
    return {
        "matches at 0.8": f"{len(items):,} distinct of {source}, `{kernel._expression()}`",
        "pairs found": found.nnz // 2,
        "s": taken,
        "s, exact (estimated)": round(whole),
        "× exact": round(whole / taken),
        "recall, %": f"{100 * np.mean(found[i, j] > 0):.2f} of {len(i):,}",
    }


def _nearest(kernel: gk.Kernel, names: list[str]) -> Row:
    names = [name for name in names if len(name) > 2]
    kernel.nearest(names[:300], approximate=True)
    (_, values), taken = timed(lambda: kernel.nearest(names, approximate=True))
    rows = np.random.default_rng(0).choice(len(names), 3000, replace=False)
    (_, exact), whole = _sampled(kernel, names, rows, "nearest", k=11)
    return {
        "nearest, k = 10": f"{len(names):,} names",
        "s": taken,
        "× exact (target 5)": whole / taken,
        "% of the top 10 (target 95)": 100 * np.mean(values[rows] >= exact[:, -1:] - 1e-9),
    }


def _exact(kernel: gk.Kernel, names: list[str]) -> Row:
    others, few = misspelt(names), names[::5]
    jobs = [
        lambda: kernel.nearest(few, threshold=1e-9),
        lambda: kernel.matches(few, threshold=THRESHOLD),
        lambda: list(map(kernel.pair, names, others)),
        lambda: kernel.pairs(names, others),
    ]
    nearest, matches, loop, pairs = race(jobs)
    return {
        f"matches of {len(few):,} names, × nearest's rate (target 1)": nearest / matches,
        f"{len(names):,} pairs, × a loop over pair (target 20)": loop / pairs,
    }


def _misspelt(names: list[str]) -> Iterator[Row]:
    from rapidfuzz import fuzz, process
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sparse_dot_topn import sp_matmul_topn

    names = list(dict.fromkeys(name.lower() for name in names))
    truth = np.random.default_rng(0).choice(len(names), 2000, replace=False)
    queries = misspelt([names[i] for i in truth])
    kernel = gk.Subsequence((2, 3), match_decay=1).with_options(dtype="float32", **ONE_THREAD)

    def ours(approximate: bool) -> np.ndarray:
        marked = ([f"^{name}$" for name in side] for side in (queries, names))
        return kernel.nearest(*marked, k=1, approximate=approximate)[0][:, 0]

    def tf_idf() -> np.ndarray:
        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3), dtype=np.float32)
        corpus = vectorizer.fit_transform(names).T.tocsr()
        return np.asarray(sp_matmul_topn(vectorizer.transform(queries), corpus, top_n=1).argmax(axis=1)).ravel()

    jobs = {
        "gapkernel": lambda: ours(False),
        "gapkernel, approximate": lambda: ours(True),
        "RapidFuzz": lambda: process.cdist(queries, names, scorer=fuzz.ratio, score_cutoff=50, dtype=np.uint8).argmax(
            1
        ),
        "TF-IDF with sparse_dot_topn": tf_idf,
    }
    for (name, job), taken in zip(jobs.items(), race(list(jobs.values()), 2), strict=True):
        title = f"{len(queries):,} misspelt names among {len(names):,}"
        yield {title: name, "s": taken, "best match right, %": 100 * np.mean(job() == truth)}
