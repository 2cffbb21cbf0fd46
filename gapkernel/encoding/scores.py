"""Substitution matrices, such as BLOSUM62: a score for each two symbols."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.encoding.sequences import Token, plain_token

Scores = str | tuple[Iterable[Token], ArrayLike]

ROUNDING = 1e-12
LARGEST_EXPONENT = 700  # exp of this is a normal float64, and so is its inverse


def check_scores(name: str, scores: Any) -> Scores:
    """`scores` in its plain, hashable form. It may also be a matrix that Biopython has loaded or read."""
    if isinstance(scores, str):
        _named(scores)
        return str(scores)
    if hasattr(scores, "alphabet"):
        scores = scores.alphabet, scores
    if not (isinstance(scores, tuple | list) and len(scores) == 2 and isinstance(scores[0], Iterable)):
        raise TypeError(f"{name} must be a name such as 'BLOSUM62', or (symbols, matrix), not {type(scores).__name__}")
    symbols, matrix = check_symmetric(scores[0], scores[1], "the score matrix")
    return symbols, tuple(map(tuple, matrix.tolist()))


def score_factors(scores: Scores, beta: float) -> tuple[tuple[Token, ...], np.ndarray]:
    """The symbols of checked `scores`, and the matrix of exp(beta · score)."""
    symbols, matrix = _named(scores) if isinstance(scores, str) else scores
    exponents = beta * np.array(matrix, np.float64)
    if (peak := np.abs(exponents).max(initial=0)) > LARGEST_EXPONENT:
        raise ValueError(
            f"beta · score must lie between −{LARGEST_EXPONENT} and {LARGEST_EXPONENT}, but reaches {peak:g} in "
            f"magnitude; use a smaller beta, or smaller scores"
        )
    return tuple(symbols), np.exp(exponents)


def check_symmetric(symbols: Iterable[Token], matrix: ArrayLike, what: str) -> tuple[tuple[Token, ...], np.ndarray]:
    """Distinct symbols, and an exactly symmetric matrix with a row for each."""
    symbols, values = check_symbols(symbols), check_numbers(matrix, what)
    if values.shape != (len(symbols),) * 2:
        raise ValueError(f"{len(symbols)} symbols need a square matrix of that size, not of shape {values.shape}")
    for i, j in np.argwhere(np.abs(values - values.T) > ROUNDING * np.abs(values).max(initial=0))[:1]:
        raise ValueError(
            f"{what} must be symmetric, but has {values[i, j]} for "
            f"({symbols[i]!r}, {symbols[j]!r}) and {values[j, i]} the other way"
        )
    return symbols, values / 2 + values.T / 2


def check_symbols(symbols: Iterable[Token]) -> tuple[Token, ...]:
    plain: dict[Token, None] = {}
    for symbol in map(plain_token, symbols):
        if symbol in plain:
            raise ValueError(f"the symbol {symbol!r} is listed twice")
        plain[symbol] = None
    return tuple(plain)


def check_numbers(numbers: Any, what: str) -> np.ndarray:
    try:
        values = np.array(numbers, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be rows of numbers, all of the same size") from None
    if not np.isfinite(values).all():
        raise ValueError(f"{what} must hold no NaN or infinity")
    return values


@cache
def _named(name: str) -> tuple[tuple[Token, ...], np.ndarray]:
    from Bio.Align import substitution_matrices as matrices

    if name not in (names := matrices.load()):
        raise ValueError(f"no score matrix is named {name!r}; give (symbols, matrix), or one of {', '.join(names)}")
    matrix = matrices.load(name)
    return check_symmetric(matrix.alphabet, matrix, name)
