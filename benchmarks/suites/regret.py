"""Regret: the CPU time of the default over that of the best forced alternative, on seeded random jobs and one thread.

The alternatives are `engine="dp"`, `engine="features"` and, for a rectangular `gram`, the transposed call. Each is
stopped once it is slower than the best so far, and skipped if its plan is the default's.
Costs are tuned on the part `tuning`, and judged on `run`.

`scores` is the first call on a new model. It is timed twice: told that no more items will follow, which gives its
regret, and not told, when it may spend up to a second on a fold that later calls gain from.
"""

from __future__ import annotations

import signal
import string
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba.core import event

import gapkernel as gk
from benchmarks.inputs import place_names, random_trees
from benchmarks.measuring import Data, Row, random_strings, timed
from gapkernel.matrix.lazy import Workload
from gapkernel.sklearn import KernelRidge, KernelSVC

JOBS, JUDGED_SEED, TUNED_SEED = 300, 4, 1
OPERATIONS = "gram", "matvec", "fit", "scores", "nearest"
PLANNED = 0.25, 0.45  # a job grows until its plan lies between these seconds
COUNTED, LONGEST = 0.2, 5.0  # a quicker default does not count, and a slower one is stopped
DOUBTFUL = 1.2  # a higher regret is measured again, since the machine's speed varies
SOLVING = 2e-8  # seconds of a solver, for each class and entry of a stored matrix
MOST_ITEMS, MOST_ENTRIES = 100_000, 5 * 10**7
LETTERS, PROTEIN = string.ascii_lowercase + " ", "ACDEFGHIKLMNPQRSTVWY"


def run(data: Data, seed: int = JUDGED_SEED) -> Iterator[Row]:
    """A row for each job that misses a target or is stopped, and then a summary for each operation."""
    trials = []
    with gk.options(n_jobs=1, device="cpu", progress=False), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for number in range(JOBS):
            trials.append(trial := measure(draw(data, seed, number)))
            if (trial.seconds > COUNTED and trial.regret > 1.3) or trial.excess > 1 or trial.seconds >= LONGEST:
                yield {"number": number} | trial._asdict()
    for operation in (*OPERATIONS, "all"):
        drawn = [trial for trial in trials if operation in (trial.operation, "all")]
        regrets = np.array([trial.regret for trial in drawn if trial.seconds > COUNTED])
        yield {
            "operation": operation,
            "jobs": len(drawn),
            f"over {COUNTED} s": len(regrets),
            "% within 1.3, target 95": 100 * np.mean(regrets <= 1.3),
            "worst, target 2.5": regrets.max(initial=1),
            "untold first call less 1.5 times the best, s; target 1": max(trial.excess for trial in drawn),
        }


def tuning(data: Data) -> Iterator[Row]:
    return run(data, TUNED_SEED)


@dataclass(frozen=True)
class Job:
    operation: str
    source: str
    kernel: gk.Kernel
    X: Any
    Y: Any  # the columns or the model's items; None for X again
    outputs: int  # vectors, or classes
    learner: type

    @property
    def weights(self) -> np.ndarray:
        return np.random.default_rng(0).normal(size=(len(self.X if self.Y is None else self.Y), self.outputs))

    def plan(self, engine: str) -> gk.Plan:
        kernel = self.kernel.with_options(engine=engine)
        if self.operation == "scores":
            return gk.Model(kernel, self.Y, self.weights).expecting(len(self.X)).plan(self.X)
        if self.operation in ("gram", "nearest"):
            return kernel.plan(self.X, self.Y)
        if self.operation == "matvec":
            return gk.Plan.of_product(kernel._lazy(self.X, self.Y, {}, Workload(vectors=self.outputs)))
        (matrix := kernel.matrix(self.X)).lazy.expect(self.outputs)
        if matrix.route not in ("tiles", "stored matrix"):
            return gk.Plan.of_product(matrix.lazy)
        return replace(plan := kernel.plan(self.X), seconds=plan.seconds + SOLVING * self.outputs * len(self.X) ** 2)

    def call(self, engine: str, told: bool = True) -> Callable[[], object]:
        """The work to time. What comes before it, such as making a model, is done here."""
        kernel = self.kernel.with_options(engine=engine.replace("transposed", "auto"))
        if self.operation == "scores":
            model = gk.Model(kernel, self.Y, self.weights)
            return partial((model.expecting(len(self.X)) if told else model).scores, self.X)
        if self.operation == "matvec":
            return partial(kernel.matvec, self.X, self.Y, self.weights)
        if self.operation == "fit":
            # An item's class is the nearest of a few items, so that the kernel can learn it. A tenth are then wrong.
            classes, rng = max(self.outputs, 2), np.random.default_rng(0)
            labels = self.kernel.gram(self.X, self.X[:classes]).argmax(axis=1)
            labels = np.where(rng.random(len(labels)) < 0.1, np.arange(len(labels)) % classes, labels)
            labels[:2] = 0, 1
            return partial(self.learner(kernel).fit, self.X, labels)
        if self.operation == "nearest":
            return partial(kernel.nearest, self.X, self.Y, k=3)
        return partial(kernel.gram, *((self.Y, self.X) if engine == "transposed" else (self.X, self.Y)))

    def __str__(self) -> str:
        shape = f"{len(self.X):,}" + ("" if self.Y is None else f" × {len(self.Y):,}")
        detail = f", {self.outputs} outputs" * (self.operation not in ("gram", "nearest"))
        learner = f", {self.learner.__name__}" * (self.operation == "fit")
        return f"`{self.kernel._expression()[:110]}`, {shape} {self.source}{detail}{learner}"


def draw(data: Data, seed: int, number: int) -> Job:
    """A job that is planned to take long enough to count. Some corpora are too small for some kernels."""
    rng = np.random.default_rng([seed, number])
    while (job := _draw(data, OPERATIONS[number % len(OPERATIONS)], rng)) is None:
        pass
    return job


def _draw(data: Data, operation: str, rng: np.random.Generator) -> Job | None:
    def pick(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    kind, source, items = draw_items(data, pick, rng)
    kernel = draw_kernel(kind, pick).with_options(dtype=pick("float64", "float64", "float32"))
    outputs, learner = pick(1, 1, 1, 4, 12, 60), pick(KernelSVC, KernelSVC, KernelRidge)
    # The number of rows for each column, or None for a symmetric matrix.
    ratio = {"fit": None, "scores": pick(1e-4, 0.01, 0.1, 1, 10, 100)}.get(
        operation, pick(None, None, 0.01, 0.2, 5, 100)
    )
    outputs = min(outputs, 12) if operation == "fit" else outputs
    target, size, earlier = rng.uniform(*PLANNED), 64.0, None

    def sized(size: float) -> Job:
        """`size` counts the items of both sides."""
        rows = int(size if ratio is None else max(size * ratio / (1 + ratio), 1))
        Y = None if ratio is None else items[rows : rows + max(int(size) - rows, 4)]
        return Job(operation, source, kernel, items[:rows], Y, outputs, learner)

    most = len(items) - 4
    if operation == "gram":
        most = min(most, (MOST_ENTRIES * (1 if ratio is None else (1 + ratio) ** 2 / ratio)) ** 0.5)
    while (seconds := sized(size).plan("auto").seconds) < target and size < most:
        earlier, size = (size, seconds), min(4 * size, most)
    if earlier and seconds > target:  # between the last two plans, time is taken to be a power of the size
        size *= (earlier[0] / size) ** (np.log(target / seconds) / np.log(earlier[1] / seconds))
    return sized(size) if seconds > COUNTED else None


def draw_items(data: Data, pick: Callable[..., Any], rng: np.random.Generator) -> tuple[str, str, Any]:
    """The kind of items, a description, and the items in a random order. Long texts are cut into passages."""
    kind = pick(*["text"] * 9, *["dna"] * 5, *["protein"] * 2, "smiles", "smiles", "trees", "trees", "vectors")
    if kind == "vectors":
        width = pick(10, 300)
        return kind, f"vectors of {width}", rng.normal(size=(20_000, width))
    name, cut = pick(*SOURCES[kind])
    items = _corpus(data, name)
    if cut:
        text = _joined(data, name)
        starts = rng.integers(len(text) - cut, size=min(MOST_ITEMS, 10**7 // cut)).tolist()
        return kind, f"passages of {cut} from {name}", [text[start : start + cut] for start in starts]
    return kind, f"of {name}", [items[i] for i in rng.permutation(len(items))[:MOST_ITEMS].tolist()]


SOURCES = {
    "text": [
        *((name, 0) for name in ("trec.tsv", "sms_spam.tsv", "geonames_cities.tsv", "reuters_modapte.tsv")),
        *(("reuters_modapte.tsv", cut) for cut in (20, 50, 300)),
    ],
    "dna": [
        ("dna_tf_ctcf.fasta", 0),
        ("dna_pooled.fasta.gz", 0),
        *(("dna_pooled.fasta.gz", n) for n in (30, 100, 2000)),
    ],
    "protein": [("protein_scop_1.1.fasta", 0), ("protein_scop_1.1.fasta", 30)],
    "smiles": [("smiles_esol.tsv", 0), ("smiles_photoswitch.tsv", 0)],
    "trees": [("trec_trees.tsv", 0), ("trec_trees_lct.tsv", 0)],
}


def draw_kernel(kind: str, pick: Callable[..., Any]) -> gk.Kernel:
    if kind == "vectors":
        return gk.Polynomial(pick(1, 2, 3), gamma=0.01)
    if kind == "trees":
        return pick(gk.Subtree(), gk.Subtree(), gk.SubsetTree(), gk.PartialTree())
    split = {"smiles": "smiles", "text": pick(None, None, "words")}.get(kind)
    length = pick(2, 3, 4, 5, (1, 3), (1, 5)) if kind != "dna" else pick(3, 5, 6, 8, (1, 5))
    substring = gk.Substring(pick(3, 5, (1, 3), (2, 5), "all"), tokenizer=split)
    subsequence = gk.Subsequence(length, tokenizer=split)
    kernels = [
        *[subsequence] * 4,
        *[substring] * 2,
        subsequence.replace(max_gaps=pick(1, 2)),
        substring.replace(**{pick("binary", "intersection"): True}),
        pick(subsequence + substring, (subsequence + 2 * substring).normalized(), substring.rbf(), substring**2),
    ]
    if kind == "dna":
        gapped = gk.GappedKmer(pick(7, 10), informative=pick(4, 6), reverse_complement=pick(False, True))
        kernels += [gapped, gapped, gk.LSGKM(), gk.LSGKM(), gk.LSGKM(center=(50, 50)), gk.LSGKM().rbf()]
        kernels += [gk.Mismatch(pick(5, 8), alphabet="ACGT"), gk.WeightedDegree(pick(8, 20), shift=pick(0, 0, 2))] * 2
    elif kind == "protein":
        kernels += [gk.GappedKmer(8, informative=4), gk.GappedKmer(5, informative=3), gk.LocalAlignment()] * 2
        kernels += [gk.Mismatch(pick(3, 5), alphabet=PROTEIN, unknown="skip")] * 2
    elif kind == "text":
        kernels += [gk.Subsets(pick(1, (1, 2), 3, "all")), pick(gk.Features(Counter), subsequence.replace(decay=0.9))]
    return pick(*kernels)


@cache
def _corpus(data: Data, name: str) -> list[str]:
    if name.startswith("geonames"):
        return place_names(data)[1]
    if "trees" in name:
        return data.items(name, partial(random_trees, 5000, 20, 500))[1]
    alphabet = {"dna": "ACGT", "protein": PROTEIN, "smiles": "CCCcccNO=1"}.get(name.partition("_")[0], LETTERS)
    items = data.items(name, partial(random_strings, 3000, np.random.default_rng(0).integers(20, 200, 3000), alphabet))
    return [item.upper().replace("N", "") for item in items[1]] if alphabet == "ACGT" else items[1]


@cache
def _joined(data: Data, name: str) -> str:
    return "".join(_corpus(data, name))


class Trial(NamedTuple):
    operation: str
    job: str
    seconds: float  # of the default
    best: str
    regret: float
    excess: float  # for `scores`: the seconds of a first call that is not told the number of items, less 1.5 · best


def measure(job: Job) -> Trial:
    # An alternative that takes the default's own route can only gain the time of choosing it.
    (route, choosing), engines = timed(partial(job.plan, "auto")), ["auto"]
    for engine in ("dp", "features"):
        with suppress(ValueError, MemoryError):
            own, seconds = timed(partial(job.plan, engine))
            if own != route or choosing - seconds > 0.1 * route.seconds:
                engines.append(engine)
    engines += ["transposed"] * (job.operation == "gram" and job.Y is not None)
    times = dict.fromkeys(engines, LONGEST)
    for _ in range(3):
        for engine in (engine for engine in engines if times["auto"] > COUNTED or engine == "auto"):
            limit = times["auto"] if engine == "auto" else min(times.values())
            times[engine] = min(times[engine], limited(partial(job.call, engine), limit))
        best = min(times, key=times.__getitem__)
        if times["auto"] <= max(DOUBTFUL * times[best], COUNTED):
            break
        engines = ["auto", best]
    untold = limited(partial(job.call, "auto", told=False), LONGEST) if job.operation == "scores" else 0.0
    return Trial(job.operation, str(job), times["auto"], best, times["auto"] / times[best], untold - 1.5 * times[best])


class Compiling(event.Listener):
    """Counts the times that Numba compiles or loads code, and tells whether it is doing so now."""

    depth = count = 0

    def on_start(self, _: event.Event) -> None:
        self.depth, self.count = self.depth + 1, self.count + 1

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1


class TooSlow(KeyboardInterrupt):
    """It stops a call as Ctrl-C would."""


def limited(prepare: Callable[[], Callable[[], object]], limit: float) -> float:
    """The CPU time of a call without compiling, or infinity if it is refused or passes `limit`."""
    call, compiling = prepare(), Compiling()

    def stop(*_: Any) -> None:
        if compiling.depth:
            signal.setitimer(signal.ITIMER_PROF, limit)
        else:
            raise TooSlow

    signal.signal(signal.SIGPROF, stop)
    with event.install_listener("numba:compiler_lock", compiling):
        start = time.process_time()
        try:
            signal.setitimer(signal.ITIMER_PROF, limit)
            try:
                call()
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
            seconds = time.process_time() - start
        except (TooSlow, MemoryError):
            seconds = np.inf
        except ValueError as error:
            if "features" not in str(error):
                raise
            seconds = np.inf
    return limited(prepare, limit) if compiling.count else seconds
