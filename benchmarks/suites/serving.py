"""What a trained model costs to use, on one thread: scores, mutations and scans.

The models' weights are random, since the time does not depend on them. Each model is folded before it is timed.
`--prototype` may name a file that defines `Windows`, `estimated_weights` and `full_spectrum`, to compare scoring with.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, seconds

FEW, MANY = 1_000, 40_000  # support vectors
QUERIES, BASES = 2_000, 200
SCANS = 1_000_000, 10_000_000  # bases


def run(data: Data) -> Iterator[Row]:
    with gk.options(n_jobs=1, progress=False):
        dna, queries = _dna(MANY, BASES, 0), _dna(QUERIES, BASES, 1)
        source, names = data.items("geonames_cities.tsv", partial(_names, MANY + 10 * QUERIES))
        names = np.random.default_rng(0).permutation(np.array(names, object)).tolist()
        yield _by_support_vectors("generated DNA", gk.LSGKM(), dna, queries)
        yield _by_support_vectors(source, gk.Substring((2, 5)), names[:MANY], names[-10 * QUERIES :])
        yield from _beside_prototype(data)
        model = _model(gk.LSGKM(), dna[:FEW])
        yield from _mutations(model)
        yield from _scans(model)


def _by_support_vectors(source: str, kernel: gk.Kernel, items: list[str], queries: list[str]) -> Row:
    few, many = _model(kernel, items[:FEW]), gk.Model(kernel, items, _weights(len(items)))
    few.scores(queries[:100])
    folding = seconds(partial(many.scores, queries[:1]), 1)
    times = race([partial(model.scores, queries) for model in (few, many)], 5)
    return {
        "data": source,
        "kernel": repr(kernel),
        "items scored": len(queries),
        f"seconds, {FEW:,} support vectors": times[0],
        f"seconds, {MANY:,}": times[1],
        "ratio": times[1] / times[0],
        f"seconds to fold {MANY:,}, once": folding,
    }


def _beside_prototype(data: Data) -> Iterator[Row]:
    """Both go from text to scores, so the time includes encoding and norms. The prototype works in float32."""
    windows, weights, spectrum = map(data.from_prototype, ("Windows", "estimated_weights", "full_spectrum"))
    if windows is None:
        return
    corpus = data.corpus("dna_nanog.fasta")
    train, test = (
        (corpus.split("train")[0], corpus.split("test")[0]) if corpus else (_dna(9704, 200, 0), _dna(1924, 200, 1))
    )
    model = _model(gk.LSGKM(unknown="A"), train)
    by_distance, eigenvalues = weights(11, 7, 3)
    table = windows(train, by_distance).table(model.weights, spectrum(eigenvalues))

    def theirs() -> np.ndarray:
        return windows(test, by_distance).scores(table)

    for dtype in ("float64", "float32"):
        difference = np.abs(model.scores(test, dtype=dtype) - theirs()).max()
        ours, peers = race([partial(model.scores, test, dtype=dtype), theirs], 7)
        yield {
            "data": corpus.name if corpus else "generated, like dna_nanog.fasta",
            "items scored": len(test),
            "dtype": dtype,
            "seconds": ours,
            "prototype's seconds": peers,
            "ratio": peers / ours,
            "largest difference": float(difference),
        }


def _mutations(model: gk.Model) -> Iterator[Row]:
    """A score's time is given twice: for a call of its own, and as its share of a batch, which is the harder test."""
    for bases in (BASES, 1_000):
        sequences = _dna(50, bases, 2)
        batch = _dna(QUERIES * BASES // bases, bases, 3)
        model.mutations(sequences[0], "ACGT")
        mutating, alone, together = race(
            [
                lambda sequences=sequences: [model.mutations(s, "ACGT") for s in sequences],
                lambda sequences=sequences: [model.scores([s]) for s in sequences],
                partial(model.scores, batch),
            ]
        )
        yield {
            "bases": bases,
            "mutations": 3 * bases,
            "ms for them all": 1000 * mutating / len(sequences),
            "in scores called one at a time": mutating / alone,
            "in scores of a batch": mutating / len(sequences) / (together / len(batch)),
        }


def _scans(model: gk.Model) -> Iterator[Row]:
    """The baseline cuts out the first few thousand slices and scores them as a batch."""
    (genome,) = _dna(1, max(SCANS), 4)
    model.scan(genome[:5000], BASES)
    slicing = seconds(lambda: model.scores([genome[i : i + BASES] for i in range(QUERIES)])) / QUERIES
    for bases in SCANS:
        taken = seconds(partial(model.scan, genome[:bases], BASES), 2)
        yield {
            "bases scanned": f"{bases:,}",
            "width": BASES,
            "seconds": taken,
            "µs a base": 1e6 * taken / bases,
            "ratio to scoring each slice": slicing * (bases - BASES + 1) / taken,
        }


def _model(kernel: gk.Kernel, items: list[str]) -> gk.Model:
    model = gk.Model(kernel, items, _weights(len(items)))
    model.scores(items[:1])
    return model


def _weights(count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, count)


def _dna(count: int, bases: int, seed: int) -> list[str]:
    letters = np.frombuffer(b"ACGT", np.uint8)[
        np.random.default_rng(seed).integers(4, size=(count, bases), dtype=np.uint8)
    ]
    return [row.tobytes().decode() for row in letters]


def _names(count: int) -> list[str]:
    rng, syllables = np.random.default_rng(0), [c + v for c in "bdfghklmnprstvz" for v in "aeiou"]
    return ["".join(syllables[i] for i in row[: 2 + row[-1] % 5]) for row in rng.integers(75, size=(count, 7)).tolist()]
