"""Inputs that several suites share: DNA with planted motifs, words, trees, place names and their misspellings."""

from __future__ import annotations

import numpy as np

from benchmarks.measuring import Data, random_strings

NAMES = 171_075
LETTERS = "abcdefghijklmnopqrstuvwxyz "

MOTIFS, MOTIF_LENGTH, SITES, MUTATION_RATE = 8, 10, 3, 0.12
BATCH = 2**14  # sequences at a time, so that generating them adds little to a process's peak memory


def planted_motifs(count: int, length: int = 300, seed: int = 0) -> tuple[list[str], np.ndarray]:
    """Random sequences, and their labels. Every second one has a few mutated copies of motifs that no seed changes."""
    motifs = np.random.default_rng(12345).integers(4, size=(MOTIFS, MOTIF_LENGTH))
    rng, letters, sequences = np.random.default_rng(seed), np.frombuffer(b"ACGT", np.uint8), []
    for start in range(0, count, BATCH):
        bases = rng.integers(4, size=(min(BATCH, count - start), length), dtype=np.uint8)
        positives = np.arange(1, len(bases), 2)[:, None]
        for _ in range(SITES):
            sites = motifs[rng.integers(MOTIFS, size=len(positives))]
            sites = np.where(rng.random(sites.shape) < MUTATION_RATE, rng.integers(4, size=sites.shape), sites)
            places = rng.integers(length - MOTIF_LENGTH + 1, size=positives.shape) + np.arange(MOTIF_LENGTH)
            bases[positives, places] = sites
        sequences += [row.tobytes().decode() for row in letters[bases]]
    return sequences, np.arange(count) % 2


def random_words(count: int, size: int, kinds: int) -> np.ndarray:
    """Each word is about as common as 1 / its rank."""
    return (kinds ** np.random.default_rng(0).random((count, size))).astype(int)


def random_trees(count: int, size: int, kinds: int) -> list[str]:
    """Each node hangs under a random earlier one."""
    trees = []
    for labels, chances in zip(
        random_words(count, size, kinds).tolist(), np.random.default_rng(0).random((size, count)).T, strict=True
    ):
        nodes = [[str(label)] for label in labels]
        for node in reversed(range(1, size)):
            nodes[int(node * chances[node])].append(f"({' '.join(nodes[node])})")
        trees.append(f"({' '.join(nodes[0])})")
    return trees


def place_names(data: Data) -> tuple[str, list[str]]:
    sizes = np.random.default_rng(0).gamma(4, 2.2, NAMES).astype(int) + 1
    return data.items("geonames_cities.tsv", lambda: random_strings(NAMES, sizes, LETTERS))


def sample(names: list[str], count: int) -> list[str]:
    """Distinct names from all over the list, so that skipping duplicates flatters no rate."""
    distinct = list(dict.fromkeys(names))
    return distinct[:: len(distinct) // count][:count]


def with_misspellings(texts: list[str]) -> list[str]:
    """The texts, and a misspelt copy of every tenth."""
    return texts + misspelt(texts[::10])


def misspelt(texts: list[str]) -> list[str]:
    """Each text with one letter changed, dropped or added."""
    rng, changed = np.random.default_rng(0), []
    for text in texts:
        place, edit = rng.integers([len(text), 3]).tolist()
        changed.append(text[:place] + LETTERS[rng.integers(26)] * (edit != 1) + text[place + (edit != 2) :])
    return changed
