"""How a kernel's parameters are written on the command line: as text, or as the name of a file that holds them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import click
import numpy as np

from gapkernel.encoding.similarity import Similarity
from gapkernel.formats.reading import read
from gapkernel.formats.records import ReadError, shown
from gapkernel.formats.vectors import read_vectors


def parse_length(text: str) -> Any:
    try:
        if ":" in text:
            return {int(n): float(weight) for n, weight in (part.split(":") for part in text.split(","))}
        if range_ := re.fullmatch(r"(\d+)[-,](\d+)", text):
            return int(range_[1]), int(range_[2])
        return "all" if text == "all" else int(text)
    except ValueError:
        raise click.BadParameter("give a number, a range such as 2-5, weights such as 2:0.5,3:1, or all") from None


def parse_center(text: str) -> tuple[int, float]:
    try:
        peak, half_life = text.split(",")
        return int(peak), int(half_life) if half_life.isdecimal() else float(half_life)
    except ValueError:
        raise click.BadParameter("give LS-GKM's M and H with a comma between them, such as 50,50") from None


def read_token_weights(path: str) -> dict[str, float]:
    """A token and its factor on each line. The last tab or space parts them, so a token may itself be a space."""
    weights: dict[str, float] = {}
    for line in read(path, format="lines"):
        try:
            _, token, number, _ = re.split(r"^(.+)[\t ](\S+)\s*$", line)
            token, weight = token.strip() or token, float(number)
        except ValueError:
            raise ReadError(
                f"{path}: {shown(line)} is not a token and a number; give each line a token, a tab and its factor"
            ) from None
        if token in weights:
            raise ReadError(f"{path}: {shown(token)} is listed twice; give each token one factor")
        weights[token] = weight
    return weights


def read_similarity(name: str) -> Similarity:
    """The similarity of a substitution matrix that has this name, or of the word vectors in this file."""
    from Bio.Align import substitution_matrices

    named = name.upper() in substitution_matrices.load() and not Path(name).exists()
    return Similarity.from_scores(name.upper()) if named else read_vectors(name)


def read_scores(name: str) -> str | tuple[Any, np.ndarray]:
    """A substitution matrix from a file in NCBI's layout. What names no file is left as the name of a matrix."""
    if not (path := Path(name).expanduser()).is_file():
        return name
    from Bio.Align import substitution_matrices

    try:
        with path.open(encoding="utf-8-sig") as file:
            matrix = substitution_matrices.read(file)
        return list(matrix.alphabet), np.array(matrix)
    except (ValueError, LookupError, AssertionError, StopIteration, UnboundLocalError):
        raise ReadError(
            f"{name} is not a substitution matrix; give it a line of symbols, then a line for each symbol "
            f"with that symbol and its scores, as NCBI's BLOSUM62 file has"
        ) from None
