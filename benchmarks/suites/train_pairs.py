"""Training kernels without a feature map, as multiples of one `gram` in the same run, wherever the matrix is kept.

The suite runs `trec` and `badly_scaled`, and `passages` at its default size. For other sizes and limits, run this file:

    python -m benchmarks.suites.train_pairs 50000 --max-memory 4GB --data FOLDER
"""

from __future__ import annotations

import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import numpy as np
from sklearn.svm import SVC

import gapkernel as gk
from benchmarks.inputs import LETTERS
from benchmarks.measuring import Data, Row, flat_tree, in_own_process, peak_bytes, random_strings, seconds, timed
from gapkernel.matrix import kept
from gapkernel.sklearn import KernelRidgeClassifier, KernelSVC

PASSAGE, CLASSES = 50, 4
LARGEST_GRAM = 15_000  # items; a larger matrix's time is that of this many, scaled by the number of pairs
WALL = time.perf_counter


def run(data: Data) -> Iterator[Row]:
    yield from passages(data)
    yield from trec(data)
    yield from badly_scaled(data)


def passages(data: Data, count: int = 15_000, **options: Any) -> Iterator[Row]:
    """`KernelSVC(Subsequence(5))` on passages of news, by their article's topic. Only the fit counts for the peak."""
    source, items, labels = _passages(data, count)
    kernel = gk.Subsequence(5).with_options(**options)
    taken, in_tiles, peak, route = in_own_process(_fit_passages, kernel, items, labels)
    kernel.gram(items[:300])  # loads the compiled code
    some = items[:LARGEST_GRAM]
    matrix = timed(partial(kernel.gram, some), WALL)[1] * (count / len(some)) ** 2
    yield {
        "data": f"{count:,} passages of {source}",
        "route": route,
        "gram s": matrix,
        "fit s": taken,
        "of which computing and keeping tiles": in_tiles,
        "× gram (target ≤ 1.7, or 2.5 past memory)": taken / matrix,
        "peak GB": peak / 1e9,
    }


def _passages(data: Data, count: int) -> tuple[str, list[str], np.ndarray]:
    """The first passage of each article of the commonest topics, then the second of each, and so on."""
    if not (corpus := data.corpus("reuters_modapte.tsv")):
        topics = np.arange(count) % CLASSES
        texts = random_strings(count, PASSAGE, LETTERS)
        return (
            "generated text",
            [f"topic{'abcd'[topic] * 3}{text[8:]}" for topic, text in zip(topics, texts, strict=True)],
            topics,
        )
    common = dict(Counter(filter(None, corpus.labels)).most_common(CLASSES))
    found = sorted(
        (start, place, text[start : start + PASSAGE], label)
        for place, (text, label) in enumerate(zip(corpus.items, corpus.labels, strict=True))
        for start in range(0, len(text) - PASSAGE + 1, PASSAGE)
        if label in common
    )[:count]
    if len(found) < count:
        raise ValueError(f"{corpus.name} has only {len(found):,} passages")
    return corpus.name, [row[2] for row in found], np.array([row[3] for row in found])


def _fit_passages(kernel: gk.Kernel, items: list[str], labels: np.ndarray) -> tuple[float, float, int, str]:
    KernelSVC(kernel.with_options(max_memory="2MB")).fit(items[:500], labels[:500])  # loads the compiled code
    spent, keep = [], kept.KeptTiles.__init__
    with patch.object(kept.KeptTiles, "__init__", lambda *job: spent.append(timed(partial(keep, *job), WALL)[1])):
        learner, taken = timed(partial(KernelSVC(kernel).fit, items, labels), WALL)
    return taken, sum(spent), peak_bytes(), learner.route_


def trec(data: Data, count: int = 5452, disk: tuple[bool, ...] = (True, False)) -> Iterator[Row]:
    """Six classes of questions on one thread, with a tenth of the matrix as `max_memory`, with and without a disk."""
    for kernel, name in [(gk.Subsequence(5), "trec.tsv"), (gk.SubsetTree(), "trec_trees.tsv")]:
        if corpus := data.corpus(name):
            items, labels = corpus.items[:count], corpus.labels[:count]
        else:
            name, items, labels = "generated", random_strings(count, PASSAGE, LETTERS), np.arange(count) % 6
            items = list(map(flat_tree, items)) if isinstance(kernel, gk.SubsetTree) else items
        kernel = kernel.with_options(n_jobs=1, dtype="float32")
        limited = kernel.with_options(max_memory=4 * len(items) ** 2 / 10)
        learners = KernelSVC(limited, C=3), KernelRidgeClassifier(limited)
        for learner in learners:
            learner.fit(items[:1500], labels[:1500])  # loads the compiled code
        matrix = seconds(partial(kernel.gram, items), 2)
        for has_disk in disk:
            with warnings.catch_warnings(action="ignore"), nullcontext() if has_disk else _no_disk():
                times = [timed(partial(learner.fit, items, labels))[1] for learner in learners]
            row = {"data": f"{len(items):,} of {name}", "kernel": kernel._expression(), "disk": has_disk}
            yield row | {"gram s": matrix, "SVM × gram": times[0] / matrix, "ridge × gram": times[1] / matrix}


def _no_disk() -> Any:
    return patch.object(kept, "scratch_folder", lambda: None)


def badly_scaled(data: Data) -> Iterator[Row]:
    """A raw kernel on DNA of 3 to 11 bases and one item of 3,000, with random labels, beside LIBSVM on its matrix."""
    kernel, rng = gk.Subsequence(2, decay=1, normalize=False).with_options(n_jobs=1), np.random.default_rng(0)
    for count in (100, 600, 3000):
        items = random_strings(count + 1, np.r_[rng.integers(3, 12, count), 3000], "ACGT")
        labels = rng.integers(2, size=len(items))
        theirs = seconds(lambda: SVC(kernel="precomputed").fit(kernel.gram(items), labels), 2)  # noqa: B023
        ours = seconds(partial(KernelSVC(kernel).fit, items, labels), 2)
        yield {"items": count + 1, "gram and LIBSVM s": theirs, "fit s": ours, "ratio (target ≤ 5)": ours / theirs}


@click.command()
@click.argument("count", type=int)
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="A folder of corpora.")
@click.option("--max-memory", help="The kernel's max_memory, such as 4GB.")
def main(count: int, data: Path | None, max_memory: str | None) -> None:
    """Train on COUNT passages."""
    for row in passages(Data(data), count, max_memory=max_memory):
        click.echo("\n".join(f"{name}: {value}" for name, value in row.items()))


if __name__ == "__main__":
    main()
