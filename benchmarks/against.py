"""Time this checkout beside another, job by job: `python -m benchmarks.against OTHER_CHECKOUT [--data FOLDER]`.

Each checkout has a process of its own, and they take turns, so that a slow spell of the machine falls on both.
"""

from __future__ import annotations

import multiprocessing
import string
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.measuring import Data, flat_tree, machine, random_strings, seconds

ROUNDS = 5
JOBS = [
    *(
        f"gk.Subsequence({parameters}).gram({items}, engine='dp', dtype='{dtype}')"
        for parameters, items in [
            *((parameters, "uniform") for parameters in ("5", "(1, 5)", "12", "5, decay=0.05", "'all'")),
            ("5", "questions[:1000]"),
            ("5", "articles[:40]"),
            ("3", "names"),
        ]
        for dtype in ("float64", "float32")
    ),
    "gk.Subsequence(5, tokenizer='words').gram(articles[:300], engine='dp')",
    "gk.Subsequence(5).gram(dna[:2000])",
    "gk.Subsequence(3).gram(articles[:200])",
    "gk.Subsequence(3).gram(names)",
    "gk.Subsequence(3).nearest(names)",
    "gk.Subsequence(3).matvec(names, None, np.ones(len(names)))",
    "gk.Subsequence(5).gradient(uniform[:150])",
    "gk.Subsequence(3, tokenizer='words', similarity=gk.Similarity.from_vectors(vectors)).gram(questions)",
    "gk.Subsequence(5).sketch(questions[:500])",
    "gk.Subsequence(5).explain(articles[0], articles[1])",
    "[kernel.pair(s, t) for kernel in [gk.Subsequence(5)] for s, t in zip(names, names[1:])]",
    "[kernel.pair(s, t) for kernel in [gk.Subsequence(5)] for s, t in zip(questions, questions[1:])]",
    "[gk.Subsequence(5).gram(questions[i : i + 10]) for i in range(100)]",
    "gk.Substring(6).gram(dna)",
    "gk.Substring(5).gram(articles)",
    "gk.Substring().gram(articles[:300])",
    "gk.Substring(5).sketch(questions)",
    "gk.Mismatch(5, alphabet='ACGT').gram(dna[:1500])",
    "gk.GappedKmer().gram(dna[:1000])",
    "gk.GappedKmer(11, informative=7, reverse_complement=True).gram(peaks)",
    "gk.Subsets().gram(articles)",
    "gk.Polynomial(3).gram(np.random.default_rng(0).normal(size=(3000, 200)))",
    "gk.SubsetTree().gram(trees)",
    "gk.PartialTree().gram(trees)",
]


@cache
def _inputs(data: Data) -> dict[str, Any]:
    import gapkernel as gk

    def corpus(name: str, count: int, size: int, alphabet: str = string.ascii_lowercase + "    ") -> list[str]:
        items = data.items(name, partial(random_strings, count, size, alphabet))[1]
        return items[:: len(items) // count][:count]

    questions, rng = corpus("trec.tsv", 2500, 50), np.random.default_rng(0)
    return {
        "gk": gk,
        "np": np,
        "uniform": random_strings(300, 120, string.ascii_lowercase + " "),
        "questions": questions,
        "vectors": {word: rng.normal(size=200) for word in sorted(set(" ".join(questions).split()))},
        "articles": corpus("reuters_modapte.tsv", 1000, 700),
        "names": [f"^{name}$" for name in corpus("geonames_cities.tsv", 4000, 9)],
        "dna": corpus("dna_tf_ep300.fasta", 4000, 100, "ACGT"),
        "peaks": [peak.upper() for peak in corpus("dna_nanog.fasta", 800, 200, "ACGT")],
        "trees": data.items("trec_trees.tsv", lambda: list(map(flat_tree, questions)))[1][:2000],
    }


def _use(checkout: Path) -> None:
    sys.path.insert(0, str(checkout))


def _seconds(job: str, data: Data) -> float:
    names = _inputs(data)
    with names["gk"].options(n_jobs=1, device="cpu"):
        return seconds(lambda: eval(job, names), 1)


@click.command()
@click.argument("other", type=click.Path(exists=True, file_okay=False, path_type=Path, resolve_path=True))
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="A folder of corpora.")
def main(other: Path, data: Path | None) -> None:
    if not (other / "gapkernel").is_dir():
        raise click.BadParameter(f"{other} has no gapkernel folder")
    context = multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, context, _use, (checkout,)) for checkout in (Path(__file__).parents[1], other)]
    click.echo(f"{machine()}\n\n| job | s | the other's s | × its speed |\n| --- | --- | --- | --- |")
    for job in JOBS:
        times = [[pool.submit(_seconds, job, Data(data)).result() for pool in pools] for _ in range(ROUNDS)]
        ours, theirs = np.min(times, axis=0)
        click.echo(f"| `{job}` | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
