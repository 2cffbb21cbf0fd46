"""The commands `variants` and `scan` on a generated genome, each in a new process, on one thread.

`variants` is timed from the VCF file to the written table, beside `Model.scores` of the same sequences held in memory.
"MB" is the process's peak, which should not grow with ten times the input.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import gapkernel as gk
from benchmarks.inputs import planted_motifs
from benchmarks.measuring import Data, Row, Usage, in_new_process, seconds

VARIANTS, BASES, WIDTH, STEP = 10**6, 5 * 10**7, 200, 50
BATCH = 10_000  # variants whose sequences `scores` takes at a time


def run(data: Data) -> Iterator[Row]:
    yield from variants(data)
    yield from scan(data)


def variants(data: Data, count: int = VARIANTS) -> Iterator[Row]:
    """Every tenth is an insertion. Shuffled ones share no read of the genome, like sparse ones."""
    with tempfile.TemporaryDirectory() as folder:
        model, genome = _model(folder), _genome(folder, "genome.fa", 10**7)
        for size, order in [(10, "sorted"), (count // 10, "sorted"), (count, "sorted"), (count, "shuffled")]:
            places = np.random.default_rng(0).integers(WIDTH, len(genome) - WIDTH, size).tolist()
            places = sorted(places) if order == "sorted" else places
            alts = ["CA"[genome[at] == "C"] + "TT" * (i % 10 == 0) for i, at in enumerate(places)]
            lines = (
                f"1\t{at + 1}\trs{at}\t{genome[at]}\t{alt}\t.\t.\t.\n" for at, alt in zip(places, alts, strict=True)
            )
            Path(folder, f"{size}.vcf").write_text("".join(lines))
            if size == 10:
                continue
            usage, alone = _command(folder, "variants m.model {}.vcf --genome genome.fa -o out.tsv", size, 10), 0.0
            for start in range(0, size, BATCH):
                sequences = [
                    genome[at - WIDTH // 2 : at] + allele + genome[at + 1 : at + WIDTH // 2]
                    for at, alt in zip(places[start : start + BATCH], alts[start : start + BATCH], strict=True)
                    for allele in (genome[at], alt)
                ]
                alone += seconds(lambda sequences=sequences: model.scores(sequences, n_jobs=1), 1, time.perf_counter)
            row = {"variants": size, "order": order, "s": usage.seconds, "scores alone, s": alone}
            yield row | {"share of that rate (target 0.5)": alone / usage.seconds, "MB": round(usage.peak_bytes / 1e6)}


def scan(data: Data, bases: int = BASES) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        _model(folder)
        _genome(folder, "1000.fa", 1000)
        for size in (bases // 10, bases):
            _genome(folder, f"{size}.fa", size)
            usage = _command(folder, f"scan m.model {{}}.fa --step {STEP} -o out.bedGraph", size, 1000)
            yield {"bases": size, "s": usage.seconds, "MB": round(usage.peak_bytes / 1e6)}


def _model(folder: str) -> gk.Model:
    sequences, labels = planted_motifs(2000, WIDTH)
    model = gk.Model(gk.LSGKM(), sequences, 2.0 * labels - 1)
    model.save(Path(folder, "m.model"))
    model.scores(sequences, n_jobs=1)  # folds it
    return model


def _genome(folder: str, name: str, size: int) -> str:
    bases = np.frombuffer(b"ACGT", np.uint8)[np.random.default_rng(1).integers(4, size=size, dtype=np.uint8)]
    text = bases.tobytes().decode()
    Path(folder, name).write_text(">chr1\n" + "".join(f"{text[i : i + 60]}\n" for i in range(0, size, 60)))
    return text


def _command(folder: str, command: str, size: int, tiny: int) -> Usage:
    """A run on a tiny input comes first, which loads the compiled code and indexes the genome."""
    first, second = (
        f"main({f'{command.format(n)} --width {WIDTH} --n-jobs 1 --force'.split()}, standalone_mode=False)"
        for n in (tiny, size)
    )
    return in_new_process(second, f"import os; from gapkernel.cli import main; os.chdir({folder!r}); {first}")
