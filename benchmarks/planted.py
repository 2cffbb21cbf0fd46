"""Generated DNA whose classes differ by planted motifs, as a stand-in for binding sites."""

from __future__ import annotations

import numpy as np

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
