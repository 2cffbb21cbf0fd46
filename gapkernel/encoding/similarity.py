"""Soft matches between tokens."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.encoding.sequences import ABSENT, Token, plain_token

_ROUNDING = 1e-12


class Similarity:
    """How well each two of `symbols` match: a symmetric, positive semi-definite matrix.

    A token that is not among the symbols matches only itself, with 1.
    """

    def __init__(self, symbols: Iterable[Token], matrix: ArrayLike) -> None:
        symbols, values = _check_symbols(symbols), _check_numbers(matrix, "the similarity matrix")
        if values.shape != (len(symbols),) * 2:
            raise ValueError(f"{len(symbols)} symbols need a square matrix of that size, not of shape {values.shape}")
        noise = _ROUNDING * np.abs(values).max(initial=0)
        for i, j in np.argwhere(np.abs(values - values.T) > noise)[:1]:
            raise ValueError(
                f"the similarity matrix must be symmetric, but has {values[i, j]} for "
                f"({symbols[i]!r}, {symbols[j]!r}) and {values[j, i]} the other way"
            )
        lowest = np.linalg.eigvalsh(values).min(initial=0)
        if lowest < -noise * len(symbols):
            raise ValueError(
                f"the similarity matrix must be positive semi-definite, but has the eigenvalue {lowest:.3g}; "
                f"add at least {-lowest * 1.01:.3g} to its diagonal, or use Similarity.from_vectors"
            )
        self.__setstate__({"symbols": symbols, "values": values / 2 + values.T / 2, "vectors": False})

    @classmethod
    def from_vectors(cls, vectors: Mapping[Token, ArrayLike]) -> Similarity:
        """The cosines of these vectors. They are computed as needed, so the vocabulary may be large."""
        if not isinstance(vectors, Mapping):
            raise TypeError(f"vectors must be a {{token: vector}} dict, not {type(vectors).__name__}")
        symbols, values = _check_symbols(vectors), _check_numbers(list(vectors.values()), "the vectors")
        if values.ndim != 2:
            raise ValueError("vectors must map at least one token to a 1-D vector, all of the same size")
        peaks = np.abs(values).max(axis=1, keepdims=True, initial=0)
        for index in np.flatnonzero(peaks == 0)[:1]:
            raise ValueError(f"the vector of {symbols[index]!r} is zero, so it has no cosine; leave that token out")
        values /= peaks
        values /= np.linalg.norm(values, axis=1, keepdims=True)
        similarity = cls.__new__(cls)
        similarity.__setstate__({"symbols": symbols, "values": values, "vectors": True})
        return similarity

    @property
    def symbols(self) -> tuple[Token, ...]:
        return self._symbols

    def matches(self, left: Sequence[Token], right: Sequence[Token]) -> Matches:
        """The similarities between two vocabularies, by their codes."""
        outside: dict[Token, int] = {}

        def places(tokens: Sequence[Token]) -> np.ndarray:
            known = self._place
            found = [known[t] if t in known else outside.setdefault(t, ABSENT - len(outside)) for t in tokens]
            return np.array(found, np.int64)

        return Matches(places(left), places(right), self._values, self._vectors)

    def __getstate__(self) -> dict[str, Any]:
        return {"symbols": self._symbols, "values": self._values, "vectors": self._vectors}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._symbols: tuple[Token, ...] = state["symbols"]
        self._values: np.ndarray = np.ascontiguousarray(state["values"], "<f8")
        self._vectors: bool = state["vectors"]
        self._place = {symbol: place for place, symbol in enumerate(self._symbols)}
        digest = hashlib.sha256(ascii((self._symbols, self._vectors)).encode())
        digest.update(self._values.ravel().data)
        self._digest = digest.hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Similarity) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        if self._vectors or len(self._symbols) > 8:
            return f"<Similarity of {len(self._symbols)} symbols, {self._digest[:16]}>"
        return f"Similarity({list(self._symbols)!r}, {self._values.tolist()!r})"


@dataclass(frozen=True, eq=False)
class Matches:
    """A similarity between the codes of two collections, as plain arrays."""

    left: np.ndarray  # each code's row in `values`; for a token outside it, a negative number of its own
    right: np.ndarray
    values: np.ndarray  # the matrix, or unit vectors
    vectors: bool
    absolute: bool = False  # drop the signs, as the error bound does

    @property
    def signed(self) -> bool:
        return self.vectors or bool((self.values < 0).any())

    def table(self, left_codes: np.ndarray, right_codes: np.ndarray) -> np.ndarray:
        """table[i, j] is the similarity of left_codes[i] and right_codes[j], in float64."""
        left, right = self.left[left_codes], self.right[right_codes]
        table = np.equal.outer(left, right).astype(np.float64)
        rows, columns = left[left >= 0], right[right >= 0]
        known = self.values[rows] @ self.values[columns].T if self.vectors else self.values[np.ix_(rows, columns)]
        table[np.ix_(left >= 0, right >= 0)] = known
        return np.abs(table) if self.absolute else table

    def weakest(self, left_codes: np.ndarray, right_codes: np.ndarray) -> float:
        """The least similarity of one of these symbols with itself, or 1 if that is more."""
        places = np.concatenate([self.left[left_codes], self.right[right_codes]])
        return 1.0 if self.vectors else max(float(self.values.diagonal()[places[places >= 0]].min(initial=1)), 0.0)

    def swapped(self) -> Matches:
        return replace(self, left=self.right, right=self.left)


def check_similarity(similarity: Any) -> Similarity | None:
    if similarity is not None and not isinstance(similarity, Similarity):
        raise TypeError(f"similarity must be a gapkernel.Similarity or None, not {type(similarity).__name__}")
    return similarity


def _check_symbols(symbols: Iterable[Token]) -> tuple[Token, ...]:
    plain: dict[Token, None] = {}
    for symbol in map(plain_token, symbols):
        if symbol in plain:
            raise ValueError(f"the symbol {symbol!r} is listed twice")
        plain[symbol] = None
    return tuple(plain)


def _check_numbers(numbers: Any, what: str) -> np.ndarray:
    try:
        values = np.array(numbers, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be rows of numbers, all of the same size") from None
    if not np.isfinite(values).all():
        raise ValueError(f"{what} must hold no NaN or infinity")
    return values
