"""Word vectors as GloVe and word2vec write them in text: a token and its numbers on each line."""

from __future__ import annotations

import os
import re
import unicodedata
import warnings
from collections import Counter
from itertools import chain, islice
from typing import Any

import numpy as np

from gapkernel.encoding.similarity import Similarity
from gapkernel.formats.reading import read_batches
from gapkernel.formats.records import ReadError, counted, listed, shown

_ROWS_SAMPLED = 1000  # for the size of the vectors, which is the commonest count of numbers in a row
_ENDS_IN_NUMBER = re.compile(r" [-+]?\.?[0-9][0-9.e+-]*$")


def read_vectors(path: str | os.PathLike[str]) -> Similarity:
    """A token may hold spaces. One whose vector is zero has no cosines, so it is left out with a warning."""
    lines = (line.rstrip().replace("\t", " ") for line in chain.from_iterable(read_batches(path, format="lines")))
    top = list(islice(lines, _ROWS_SAMPLED))
    size, declared = _vector_size(top)
    vectors, zeros = {}, []
    for line in chain(top[declared:], lines):
        token, *numbers = line.rsplit(" ", size)
        try:
            vector = np.array(numbers, np.float64).reshape(size)
            if not declared and _ENDS_IN_NUMBER.search(token):
                raise ValueError("there are too many numbers")
        except ValueError:
            raise ReadError(
                f"{path}: {shown(line.partition(' ')[0])} is not followed by its vector; "
                f"give each line a token and the same count of numbers, one space apart"
            ) from None
        if vector.any():
            vectors[token] = vector
        else:
            zeros.append(token)
    if zeros:
        warnings.warn(
            f"{counted(len(zeros), 'row')} of zeros left out of {path} ({listed(zeros)}); "
            f"each such token matches only itself",
            stacklevel=2,
        )
    return Similarity.from_vectors(with_composed(vectors))


def with_composed(table: dict[str, Any]) -> dict[Any, Any]:
    """The table, in which a token also stands for its form NFC, since that is what the commands turn text into."""
    return {unicodedata.normalize("NFC", token): value for token, value in table.items()} | table


def _vector_size(top: list[str]) -> tuple[int, bool]:
    """The size of the vectors, and whether the first line is word2vec's, which gives their number and size."""
    sizes = Counter(line.count(" ") for line in top)
    if len(top) > 1 and (shape := re.fullmatch(r"([0-9]+) ([0-9]+)", top[0])):
        count, size = map(int, shape.groups())
        if (count == len(top) - 1 or size > 1) and any(line.count(" ") == size for line in top[1:]):
            return size, True
    return max(min(sizes, key=lambda size: (-sizes[size], size), default=1), 1), False
