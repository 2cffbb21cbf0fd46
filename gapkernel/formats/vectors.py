"""Word vectors as GloVe and word2vec write them in text: a token and its numbers on each line."""

from __future__ import annotations

import os

import numpy as np

from gapkernel.encoding.similarity import Similarity
from gapkernel.formats.reading import read
from gapkernel.formats.records import ReadError, shown


def read_vectors(path: str | os.PathLike[str]) -> Similarity:
    rows = [line.rstrip().replace("\t", " ").split(" ") for line in read(path, format="lines")]
    if len(rows) > 1 and rows[0] == [str(len(rows) - 1), str(len(rows[1]) - 1)]:  # word2vec starts with its shape
        del rows[0]
    vectors = {}
    for token, *numbers in rows:
        try:
            vectors[token] = np.array(numbers, np.float64).reshape(max(len(rows[0]) - 1, 1))
        except ValueError:
            raise ReadError(
                f"{path}: {shown(token)} is not followed by its vector; "
                f"give each line a token and the same count of numbers, one space apart"
            ) from None
    return Similarity.from_vectors(vectors)
