"""The clock and the corpora that all suites use."""

from __future__ import annotations

import csv
import gzip
import io
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np
from llvmlite import binding

Row = dict[str, Any]
T = TypeVar("T")


def seconds(job: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.process_time) -> float:
    """The best of several runs. CPU time suits one thread; pass `time.perf_counter` for more."""
    return min(timed(job, clock)[1] for _ in range(repeats))


def timed(job: Callable[[], T], clock: Callable[[], float] = time.process_time) -> tuple[T, float]:
    """The result of one run, and its seconds."""
    start = clock()
    return job(), clock() - start


def in_own_process(job: Callable[..., T], *arguments: Any) -> T:
    """Run the job in a new interpreter, so that `peak_bytes` there is that job's alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def peak_bytes() -> int:
    """The most memory that this process has held, on Linux."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def race(jobs: Sequence[Callable[[], object]], rounds: int = 3) -> list[float]:
    """Each job's best CPU time. They take turns, so that a slow spell of the machine falls on all of them."""
    return np.min([[seconds(job, 1) for job in jobs] for _ in range(rounds)], axis=0).tolist()


class Usage(NamedTuple):
    seconds: float
    peak_bytes: float
    grown_bytes: float  # what the job added to the peak of its setup


def in_new_process(job: str, setup: str = "", **variables: str) -> Usage:
    """Run these statements in a new interpreter, on Linux, and measure `job` alone."""
    script = f"""
import time
peak = lambda: 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
{setup}
before, start = peak(), time.perf_counter()
{job}
print(time.perf_counter() - start, peak(), peak() - before)
"""
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables, text=True)
    return Usage(*map(float, output.split()))


def random_strings(count: int, size: int | np.ndarray, alphabet: str, seed: int = 0) -> list[str]:
    rng, letters = np.random.default_rng(seed), np.array(list(alphabet))
    return ["".join(rng.choice(letters, n)) for n in np.broadcast_to(size, count)]


def flat_tree(text: str) -> str:
    return f"(S {' '.join(f'(N{len(word) % 5} {word[:3]})' for word in text.split())})"


def machine() -> str:
    return f"{binding.get_host_cpu_name()}, {os.cpu_count()} CPUs, Numba {numba.__version__}, NumPy {np.__version__}"


@dataclass(frozen=True)
class Corpus:
    name: str
    items: list[str]
    labels: list[str]
    splits: list[str]

    def split(self, which: str) -> tuple[list[str], list[str]]:
        """The items and labels of "train" or "test"."""
        chosen = [i for i, split in enumerate(self.splits) if split == which]
        return [self.items[i] for i in chosen], [self.labels[i] for i in chosen]


@dataclass(frozen=True)
class Data:
    """A folder of corpora: unquoted TSV with the columns label, text and split, or FASTA with those in its titles."""

    folder: Path | None
    prototype: Path | None = None  # a Python file with another implementation, which each suite says how it calls

    def from_prototype(self, name: str) -> Any:
        """What the prototype defines under this name, or None. It is imported, so that Numba can cache its code."""
        if self.prototype is None:
            return None
        sys.path.insert(0, str(self.prototype.parent))
        return getattr(import_module(self.prototype.stem), name, None)

    def corpus(self, name: str) -> Corpus | None:
        if self.folder is None or not (path := self.folder / name).exists():
            return None
        content = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode("utf-8")
        if ".fasta" in path.suffixes:
            records = []
            for entry in content.split(">")[1:]:
                title, *lines = entry.splitlines()
                records.append({"text": "".join(lines), **dict(field.split("=") for field in title.split()[1:])})
        else:
            records = list(csv.DictReader(io.StringIO(content, newline=""), delimiter="\t", quoting=csv.QUOTE_NONE))
        return Corpus(name, *([record.get(column, "") for record in records] for column in ("text", "label", "split")))

    def items(self, name: str, generate: Callable[[], list[str]]) -> tuple[str, list[str]]:
        """The corpus's name and items, or generated ones of the same shape under a name that says so."""
        corpus = self.corpus(name)
        return (name, corpus.items) if corpus else (f"generated, like {name}", generate())
