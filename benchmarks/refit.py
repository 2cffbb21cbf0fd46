"""Fit the planner's costs to this machine: `python -m benchmarks.refit [--write]`.

An estimate is a sum of costs times counts, so raising one cost a little shows how much of each job's estimate it makes.
The costs are then scaled to fit the jobs' times, with a pull towards their present values where the jobs say little.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy.optimize import least_squares

import gapkernel as gk
from benchmarks.measuring import random_strings, seconds
from gapkernel.backends import costs

LETTERS, PROTEIN = "abcdefghijklmnopqrstuvwxyz ", "ACDEFGHIKLMNPQRSTVWY"
NUDGE, PULL = 0.01, 0.3


@dataclass
class Job:
    kernel: gk.Kernel
    items: Any
    engine: str
    operation: str = "gram"

    @property
    def options(self) -> dict[str, Any]:
        return {"engine": self.engine, "n_jobs": 1, "device": "cpu"}

    def estimate(self, encoded: Any) -> float:
        prepared = gk.Prepared(self.kernel, self.items, encoded.take(np.arange(len(encoded))))  # with nothing cached
        return self.kernel.plan(prepared, operation=self.operation, **self.options).seconds  # type: ignore[arg-type]

    def time(self, encoded: Any) -> float:
        def run() -> None:
            prepared = gk.Prepared(self.kernel, self.items, encoded.take(np.arange(len(encoded))))
            if self.operation == "gram":
                self.kernel.gram(prepared, **self.options)
            else:
                self.kernel.matvec(prepared, None, np.ones(len(encoded)), **self.options)

        return seconds(run, 2)


def jobs() -> Iterator[Job]:
    rng = np.random.default_rng(0)
    names, texts, dna = (
        random_strings(1500, 10, LETTERS),
        random_strings(300, 150, LETTERS),
        random_strings(300, 150, "ACGT"),
    )
    proteins, reads = random_strings(150, 200, PROTEIN), random_strings(5000, 100, "ACGT")
    sentences = [" ".join(map(str, rng.zipf(1.3, 25) % 5000)) for _ in range(1500)]
    trees = [f"(S {' '.join(f'(N{len(word)} (W {word}))' for word in text.split()[:8])})" for text in sentences]
    soft = gk.Similarity(list(LETTERS), 0.5 + np.eye(len(LETTERS)) / 2)
    both = [
        (gk.Subsequence(3), names),
        (gk.Subsequence(3), texts),
        (gk.Subsequence(5), dna),
        (gk.Subsequence(2, tokenizer="words"), sentences),
        (gk.Substring(3), names),
        (gk.Substring(5), texts),
        (gk.Substring(), dna),
        (gk.GappedKmer(8, informative=5), dna),
        (gk.GappedKmer(11, informative=7, reverse_complement=True), dna),
        (gk.Mismatch(5, alphabet=PROTEIN), proteins),
    ]
    yield from (Job(kernel, items, engine) for kernel, items in both for engine in ("dp", "features"))
    single = [
        (gk.Subsequence(10), texts[:150]),
        (gk.Subsequence("all"), texts),
        (gk.Subsequence(3, similarity=soft), texts),
        (gk.Subsequence(4, max_gaps=2), texts),
        (gk.LSGKM(), dna),
        (gk.WeightedDegree(20, shift=5), dna),
        (gk.LocalAlignment(), proteins),
        (gk.Subsets(), sentences),
        (gk.Subtree(), trees),
        (gk.SubsetTree(), trees),
        (gk.PartialTree(), trees[:700]),
        (gk.Polynomial(3), rng.normal(size=(2000, 200))),
        (gk.Substring(3).rbf() * gk.Substring(2) + 1, names),
    ]
    yield from (Job(kernel, items, "auto") for kernel, items in single)
    for kernel in (
        gk.Substring((3, 6)),
        gk.Subsequence(4),
        gk.Subsequence(4, max_gaps=1),
        gk.LSGKM(),
        gk.WeightedDegree(8),
    ):
        yield Job(kernel, reads, "features", "matvec")


@click.command()
@click.option("--write", is_flag=True, help="Put the new values in gapkernel/backends/costs.py.")
def main(write: bool) -> None:
    old = {name: value for name, value in vars(costs.Costs).items() if isinstance(value, float)}
    every, times, estimates, parts = list(jobs()), [], [], []
    for job in every:
        encoded = job.kernel._encoded(job.items, "X")
        times.append(job.time(encoded))
        estimates.append(job.estimate(encoded))
        parts.append([])
        for name, value in old.items():
            setattr(costs.COSTS, name, value * (1 + NUDGE))
            parts[-1].append(np.clip((job.estimate(encoded) - estimates[-1]) / NUDGE, 0, estimates[-1]))
            setattr(costs.COSTS, name, value)

    def fitted(logarithms: np.ndarray) -> np.ndarray:
        return np.maximum(estimates + np.array(parts) @ np.expm1(logarithms), 1e-6)

    best = least_squares(lambda x: np.append(np.log(fitted(x) / times), PULL * x), np.zeros(len(old))).x
    click.echo("| job | s | planned over taken | after refitting |\n| --- | --- | --- | --- |")
    for job, taken, before, after in zip(every, times, estimates, fitted(best), strict=True):
        name = f"{job.operation} of {len(job.items):,} by {job.engine}, `{job.kernel._expression()[:60]}`"
        click.echo(f"| {name} | {taken:.3f} | {before / taken:.2f} | {after / taken:.2f} |")
    source = Path(costs.__file__).read_text(encoding="utf-8")
    for name, factor in zip(old, np.exp(best), strict=True):
        if abs(factor - 1) > 0.1:  # a smaller change is noise
            click.echo(f"{name}: {old[name]:.2g} to {old[name] * factor:.2g}")
            source = re.sub(rf"(?m)^(    {name} = )\S+", rf"\g<1>{old[name] * factor:.2g}", source, count=1)
    if write:
        Path(costs.__file__).write_text(source, encoding="utf-8")


if __name__ == "__main__":
    main()
