"""Our scores beside the published ones. A row whose corpus is not in the data folder is left out."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import aligned_scores, default_scores, kmer_scores, molecule_scores, text_scores, tree_scores
from benchmarks.measuring import Data, Row


def run(data: Data) -> Iterator[Row]:
    for field in (text_scores, tree_scores, molecule_scores, kmer_scores, aligned_scores, default_scores):
        yield from field.run(data)


defaults = default_scores.run
