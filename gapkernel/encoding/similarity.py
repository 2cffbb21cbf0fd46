"""What a user may say about single tokens: how well two of them match, and what each weighs.

Matches may also come from a substitution matrix, such as BLOSUM62, which has a score for each two symbols.
"""

from __future__ import annotations

import hashlib
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.core.errors import MisreadWarning
from gapkernel.core.lengths import Weights
from gapkernel.encoding.matches import NO_FIELD, Matches
from gapkernel.encoding.sequences import ABSENT, Token, fold_case, plain_token
from gapkernel.encoding.vectors import finite_floats

Scores = str | tuple[Iterable[Token], ArrayLike]

ROUNDING = 1e-12  # of a matrix's largest entry: a smaller asymmetry or negative eigenvalue is let pass
LARGEST_EXPONENT = 700  # exp of this is a normal float64, and so is its inverse
LEAST, MOST = 1e-20, 1e20  # of a token weight other than 0, so that a product of four is far inside a float64


class Similarity:
    """How well each two tokens match. A token that is not among the symbols matches only itself, with 1.

    Args:
        symbols: the tokens that have soft matches.
        matrix: a row and a column for each symbol. It must be symmetric and positive semi-definite.

    >>> import gapkernel as gk
    >>> letters = gk.Similarity("bc", [[1, 0.5], [0.5, 1]])
    >>> gk.Subsequence(2, similarity=letters).pair("ab", "ac")
    0.5
    """

    def __init__(self, symbols: Iterable[Token], matrix: ArrayLike) -> None:
        symbols, values = check_symmetric(symbols, matrix, "the similarity matrix")
        if lowest := _negative_eigenvalue(values):
            raise ValueError(
                f"the similarity matrix must be positive semi-definite, but has the eigenvalue {lowest:.3g}; "
                f"add at least {-lowest * 1.01:.3g} to its diagonal, or use Similarity.from_vectors"
            )
        self.__setstate__({"symbols": symbols, "values": values, "vectors": False})

    @classmethod
    def from_vectors(cls, vectors: Mapping[Token, ArrayLike]) -> Similarity:
        """The cosines of vectors. They are computed as needed, so the vocabulary may be large.

        Args:
            vectors: {token: vector}, all of one size and none of them zero.

        Returns:
            The similarity.

        >>> import gapkernel as gk
        >>> words = gk.Similarity.from_vectors({"cat": [1, 0], "kitten": [3, 4]})
        >>> round(gk.Subsequence(1, tokenizer="words", similarity=words).pair("cat", "kitten"), 3)
        0.6
        """
        if not isinstance(vectors, Mapping):
            raise TypeError(f"vectors must be a {{token: vector}} dict, not {type(vectors).__name__}")
        symbols, values = check_symbols(vectors), finite_floats(list(vectors.values()), "the vectors")
        if values.ndim != 2:
            raise ValueError("vectors must map at least one token to a 1-D vector, all of the same size")
        peaks = np.abs(values).max(axis=1, keepdims=True, initial=0)
        for index in np.flatnonzero(peaks == 0)[:1]:
            raise ValueError(f"the vector of {symbols[index]!r} is zero, so it has no cosine; leave that token out")
        values /= peaks
        values /= np.linalg.norm(values, axis=1, keepdims=True)
        return cls._of(symbols=symbols, values=values, vectors=True)

    @classmethod
    def from_scores(cls, scores: Scores, beta: float = 0.5) -> Similarity:
        """exp(beta · score), from a substitution matrix.

        Args:
            scores: a name that Biopython knows, such as "BLOSUM62", or (symbols, matrix).
            beta: above 0. The result must be positive semi-definite, as it is for BLOSUM62 at 0.3, 0.5 or 1.

        Returns:
            The similarity.

        >>> import gapkernel as gk
        >>> residues = gk.Similarity.from_scores("BLOSUM62")
        >>> round(gk.Subsequence(2, similarity=residues).pair("LK", "IR"), 3)
        0.082
        """
        if isinstance(beta, bool) or not isinstance(beta, Real) or not 0 < float(beta) < math.inf:
            raise ValueError(f"beta must be a finite number above 0, not {beta!r}")
        symbols, values = score_factors(check_scores("scores", scores), float(beta))
        if lowest := _negative_eigenvalue(values):
            raise ValueError(
                f"exp(beta · score) must be positive semi-definite, but has the eigenvalue {lowest:.3g} at "
                f"beta={beta}; try a larger beta, or leave ambiguous symbols such as B, Z and X out of the matrix"
            )
        return cls._of(symbols=symbols, values=values, vectors=False)

    @classmethod
    def of_fields(cls, weights: Iterable[float] | None = None) -> Similarity:
        """Tuple tokens, such as (word, tag), match by the weighted count of their equal fields.

        This is the kernel of Bunescu and Mooney (2005). A token that is no tuple matches only itself, with 1.

        Args:
            weights: a number of at least 0 for each field. With None each field counts 1, and the tuples may differ in
                length.

        Returns:
            The similarity.

        >>> import gapkernel as gk
        >>> kernel = gk.Subsequence(1, similarity=gk.Similarity.of_fields([3, 1]))
        >>> kernel.pair([("cat", "NOUN")], [("dog", "NOUN")])
        0.25
        """
        values = np.zeros(0)
        if weights is not None:
            listed = list(weights) if isinstance(weights, Iterable) and not isinstance(weights, Mapping) else []
            if not (all(isinstance(w, Real) and 0 <= float(w) <= 1e100 for w in listed) and any(listed)):
                raise ValueError(
                    f"weights must list a number from 0 to 1e100 for each field, not all of them 0, but is {weights!r}"
                )
            values = np.array(listed, np.float64)
        return cls._of(symbols=(), values=values, vectors=False, fields=True)

    @property
    def symbols(self) -> tuple[Token, ...]:
        """The tokens that have soft matches. `of_fields` lists none."""
        return self._symbols

    @property
    def width(self) -> int:
        """The size of the vectors, or 0 if there are none."""
        return self._values.shape[1] if self._vectors else 0

    def matches(self, left: Sequence[Token], right: Sequence[Token]) -> Matches:
        """The similarities between two vocabularies, by their codes."""
        known, values, weights = self._place, self._values, None
        if self._fields:
            tuples = dict.fromkeys(token for token in chain(left, right) if isinstance(token, tuple))
            known, values = {token: place for place, token in enumerate(tuples)}, self._field_codes(list(tuples))
            weights = self._values if len(self._values) else np.ones(values.shape[1])
        outside: dict[Token, int] = {}

        def places(tokens: Sequence[Token]) -> np.ndarray:
            found = [known[t] if t in known else outside.setdefault(t, ABSENT - len(outside)) for t in tokens]
            return np.array(found, np.int64)

        return Matches(places(left), places(right), values, self._vectors, weights)

    def check_tokens(self, left: Sequence[Token], right: Sequence[Token]) -> None:
        """Warn if no token of the two has soft matches."""
        if not self._fields:
            return warn_if_uncovered("the similarity", self._place, left, right)
        tuples = [token for token in chain(left, right) if isinstance(token, tuple)]
        warn_if_uncovered("the similarity, which is for tuples,", set(tuples[:1]), left, right)

    def folded(self) -> Similarity:
        """This similarity for tokens in lower case."""
        places = folded_places(self._symbols)
        if tuple(places) == self._symbols:
            return self
        kept = list(places.values())
        values = self._values[kept] if self._vectors else self._values[np.ix_(kept, kept)]
        return self._of(symbols=tuple(places), values=values, vectors=self._vectors)

    def _field_codes(self, tuples: list[tuple[Any, ...]]) -> np.ndarray:
        for token in (token for token in tuples if len(self._values) not in (0, len(token))):
            raise ValueError(
                f"the token {token!r} has {len(token)} fields, but the similarity has weights for {len(self._values)}"
            )
        codes = np.full((len(tuples), len(self._values) or max(map(len, tuples), default=0)), NO_FIELD, np.int32)
        code_of: dict[Token, int] = {}
        for k, column in enumerate(codes.T):
            column[:] = [code_of.setdefault(t[k], len(code_of)) if k < len(t) else NO_FIELD for t in tuples]
        return codes

    @classmethod
    def _of(cls, **state: Any) -> Similarity:
        similarity = cls.__new__(cls)
        similarity.__setstate__(state)
        return similarity

    def __getstate__(self) -> dict[str, Any]:
        state = {"symbols": self._symbols, "values": self._values, "vectors": self._vectors}
        return state | {"fields": True} if self._fields else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._symbols: tuple[Token, ...] = state["symbols"]
        self._values: np.ndarray = np.ascontiguousarray(state["values"], "<f8")  # a matrix, unit vectors or weights
        self._vectors: bool = state["vectors"]
        self._fields: bool = state.get("fields", False)
        self._place = {symbol: place for place, symbol in enumerate(self._symbols)}
        digest = hashlib.sha256(ascii("fields" if self._fields else (self._symbols, self._vectors)).encode())
        digest.update(self._values.ravel().data)
        self._digest = digest.hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Similarity) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        if self._fields:
            return f"Similarity.of_fields({self._values.tolist() or ''})"
        if self._vectors or len(self._symbols) > 8:
            return f"<Similarity of {len(self._symbols)} symbols, {self._digest[:16]}>"
        return f"Similarity({list(self._symbols)!r}, {self._values.tolist()!r})"


def check_similarity(name: str, similarity: Any, fields: bool = False) -> Similarity:
    """`fields` says whether the kernel supports `Similarity.of_fields`."""
    if not isinstance(similarity, Similarity):
        raise TypeError(f"{name} must be a gapkernel.Similarity or None, not {type(similarity).__name__}")
    if similarity._fields and not fields:
        raise ValueError("Similarity.of_fields is for Subsequence; give this kernel a matrix or vectors")
    return similarity


def warn_if_uncovered(what: str, known: Any, left: Sequence[Token], right: Sequence[Token]) -> None:
    """Warn if a parameter that is keyed by token has no effect on these two vocabularies."""
    if (left or right) and not any(token in known for token in chain(left, right)):
        example = f"; it has tokens such as {next(iter(known))!r}" if known else ""
        warnings.warn(
            f"{what} covers none of the items' tokens, such as {(left or right)[0]!r}, so it changes nothing{example}; "
            f"check the tokenizer and the case, or leave it out",
            MisreadWarning,
            stacklevel=1,
        )


def folded_places(symbols: Iterable[Token]) -> dict[Token, int]:
    """For each symbol in lower case, the place of that spelling if it is listed, and otherwise of the first other."""
    places: dict[Token, int] = {}
    for place, symbol in enumerate(symbols):
        if (folded := fold_case(symbol)) == symbol or folded not in places:
            places[folded] = place
    return places


def _negative_eigenvalue(values: np.ndarray) -> float:
    """The lowest eigenvalue, or 0 if none is negative beyond rounding."""
    lowest = float(np.linalg.eigvalsh(values).min(initial=0))
    return lowest if lowest < -ROUNDING * np.abs(values).max(initial=0) * len(values) else 0.0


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
    symbols, values = check_symbols(symbols), finite_floats(matrix, what)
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


@cache
def _named(name: str) -> tuple[tuple[Token, ...], np.ndarray]:
    from Bio.Align import substitution_matrices as matrices

    if name not in (names := matrices.load()):
        raise ValueError(f"no score matrix is named {name!r}; give (symbols, matrix), or one of {', '.join(names)}")
    matrix = matrices.load(name)
    return check_symmetric(matrix.alphabet, matrix, name)


class TokenWeights(Weights):
    """A `{token: factor}` dict that cannot change. It may be large, so it hashes and prints by a digest."""

    def __init__(self, weights: Mapping[Any, float]) -> None:
        self._weights = {token: weights[token] for token in sorted(weights, key=ascii)}
        self._digest = hashlib.sha256(ascii(self._weights).encode()).hexdigest()
        self.largest = max(self._weights.values())

    def of(self, tokens: Sequence[Any]) -> np.ndarray:
        """The factor of each of these tokens, which is 1 where none is given."""
        return np.array([self._weights.get(token, 1.0) for token in tokens], np.float64)

    def folded(self) -> TokenWeights:
        """These weights for tokens in lower case."""
        factors = list(self._weights.values())
        return TokenWeights({token: factors[place] for token, place in folded_places(self._weights).items()})

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return repr(self._weights) if len(self) <= 8 else f"<weights of {len(self):,} tokens, {self._digest[:16]}>"


def check_token_weights(name: str, weights: Any) -> TokenWeights | None:
    """`weights` in its plain, hashable form. An empty dict is None."""
    if isinstance(weights, TokenWeights):
        return weights
    if not isinstance(weights, Mapping):
        raise TypeError(f"{name} must be a {{token: factor}} dict or None, not {type(weights).__name__}")
    checked: dict[Token, float] = {}
    for token, factor in zip(check_symbols(weights), weights.values(), strict=True):
        if not isinstance(factor, Real) or not (factor == 0 or LEAST <= float(factor) <= MOST):
            raise ValueError(f"{name}[{token!r}] must be 0 or a number from {LEAST:g} to {MOST:g}, not {factor!r}")
        checked[token] = abs(float(factor))  # so that −0.0 is 0.0
    return TokenWeights(checked) if checked else None
