"""Time this checkout beside another, job by job: `python -m benchmarks.against OTHER_CHECKOUT [--jobs GROUP]`.

Each checkout has a process of its own, and they take turns, so that a slow spell of the machine falls on both. One CPU
can be slow while another is not, so on Linux both are held to the same CPUs. The seconds are each checkout's best, and
the ratio is the median of the turns' ratios, which is steadier than the ratio of the best times.
"""

from __future__ import annotations

import multiprocessing
import os
import string
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib import import_module
from itertools import cycle
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.inputs import planted_motifs
from benchmarks.measuring import Data, flat_tree, machine, random_strings, seconds

RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
ROUNDS, ENOUGH = 25, 20.0  # the turns of a job, unless they have taken this many seconds
EVERYDAY = [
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
# The large jobs of one engine, each also at a tenth of its size, and then the engine's other uses.
SHARED_FEATURES = [
    *(f"gk.Subsequence(5, max_gaps=2).gram(reuters[:{count}])" for count in (2000, 200)),
    *(f"gk.Substring((2, 5)).gram(reuters[:{count}])" for count in (6000, 600)),
    "gk.Subsequence(5, max_gaps=2).gram(reuters[:200], max_memory='32MB')",
    "gk.Subsequence(5, max_gaps=2).gram(reuters[:1], reuters[:300])",
    "gk.Subsequence(5, max_gaps=2).gram(questions)",
    "gk.Subsequence(3, tokenizer='words').gram(questions)",
    "gk.Substring(12).gram(dna)",
    "gk.Substring(3).matches(names, threshold=0.8)",
    "[gk.Substring(3).gram(questions[i : i + 100]) for i in range(20)]",
]
CLOSE_WINDOWS = [
    *(
        f"gk.{kernel}.gram({items}{part})"
        for kernel, items in [
            ("LSGKM()", "nanog"),
            ("LSGKM()", "nanog_with_n"),
            ("LSGKM(center=(50, 50))", "nanog"),
            ("GappedKmer(8, informative=4)", "proteins"),
            ("Mismatch(5, alphabet=RESIDUES)", "proteins"),
        ]
        for part in ("", "[::10]")
    ),
    "gk.LSGKM().gram(nanog[:1], nanog)",
    "gk.LSGKM(center=(50, 50)).gram(nanog[:1], nanog)",
    "[gk.LSGKM(center=(50, 50)).pair(s, t) for s, t in zip(nanog, nanog[1:200])]",
    "gk.LSGKM().gram(nanog[:500], max_memory='16MB')",
    "gk.LSGKM().gram(contigs)",
    "gk.GappedKmer(6, informative=5).gram(contigs)",
    "import_module('gapkernel.sklearn').KernelSVC(gk.LSGKM().rbf()).fit(*nanog_training)",
]
JOBS = {"everyday": EVERYDAY, "close-windows": CLOSE_WINDOWS, "shared-features": SHARED_FEATURES}


@cache
def _inputs(data: Data) -> dict[str, Any]:
    import gapkernel as gk

    def corpus(name: str, count: int, size: int, alphabet: str = string.ascii_lowercase + "    ") -> list[str]:
        items = data.items(name, partial(random_strings, count, size, alphabet))[1]
        return items[:: len(items) // count][:count]

    questions, rng = corpus("trec.tsv", 2500, 50), np.random.default_rng(0)
    nanog, labelled = (
        [peak.upper() for peak in corpus("dna_nanog.fasta", 3000, 200, "ACGT")],
        data.corpus("dna_nanog.fasta"),
    )
    proteins = data.items("protein_scop_1.1.fasta", partial(random_strings, 3421, 150, RESIDUES))[1]
    return {
        "import_module": import_module,
        "RESIDUES": RESIDUES,
        "nanog": nanog,
        "nanog_with_n": [peak[:at] + "N" + peak[at + 1 :] for peak, at in zip(nanog, cycle(range(200)))],
        "nanog_training": labelled.split("train") if labelled else planted_motifs(9704, 200),
        "proteins": [protein for protein in map(str.upper, proteins) if set(protein) <= set(RESIDUES)],
        "contigs": random_strings(12, 20_000, "ACGT"),
        "gk": gk,
        "np": np,
        "uniform": random_strings(300, 120, string.ascii_lowercase + " "),
        "questions": questions,
        "vectors": {word: rng.normal(size=200) for word in sorted(set(" ".join(questions).split()))},
        "articles": corpus("reuters_modapte.tsv", 1000, 700),
        "reuters": data.items("reuters_modapte.tsv", partial(corpus, "reuters_modapte.tsv", 6000, 700))[1],
        "names": [f"^{name}$" for name in corpus("geonames_cities.tsv", 4000, 9)],
        "dna": corpus("dna_tf_ep300.fasta", 4000, 100, "ACGT"),
        "peaks": [peak.upper() for peak in corpus("dna_nanog.fasta", 800, 200, "ACGT")],
        "trees": data.items("trec_trees.tsv", lambda: list(map(flat_tree, questions)))[1][:2000],
    }


def _use(checkout: Path) -> None:
    sys.path.insert(0, str(checkout))


def _seconds(job: str, data: Data, threads: int) -> float:
    names = _inputs(data)
    with names["gk"].options(n_jobs=threads, device="cpu"):
        return seconds(lambda: eval(job, names), 1, time.process_time if threads == 1 else time.perf_counter)


@click.command()
@click.argument("other", type=click.Path(exists=True, file_okay=False, path_type=Path, resolve_path=True))
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="A folder of corpora.")
@click.option("--jobs", type=click.Choice(list(JOBS)), default="everyday", help="The group of jobs.")
@click.option("--only", default="", help="Run just the jobs that contain this text.")
@click.option("--threads", default=1, help="The threads of each checkout.")
def main(other: Path, data: Path | None, jobs: str, only: str, threads: int) -> None:
    if not (other / "gapkernel").is_dir():
        raise click.BadParameter(f"{other} has no gapkernel folder")
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    context = multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, context, _use, (checkout,)) for checkout in (Path(__file__).parents[1], other)]
    click.echo(f"{machine()}\n\n| job | s | the other's s | × its speed |\n| --- | --- | --- | --- |")
    for job in (job for job in JOBS[jobs] if only in job):
        times: list[list[float]] = []
        while len(times) <= ROUNDS and (len(times) < 2 or np.sum(times) < ENOUGH):
            times.append([pool.submit(_seconds, job, Data(data), threads).result() for pool in pools])
        ours, theirs = np.transpose(times[1:])  # the first turn may compile
        click.echo(f"| `{job}` | {ours.min():.3g} | {theirs.min():.3g} | {np.median(theirs / ours):.2f} |")
    for pool in pools:
        pool.shutdown()


if __name__ == "__main__":
    main()
