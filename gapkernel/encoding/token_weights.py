"""A factor for each token, such as its inverse document frequency."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from gapkernel.core.lengths import Weights
from gapkernel.encoding.scores import check_symbols
from gapkernel.encoding.similarity import folded_places
from gapkernel.encoding.tokens import Token

LEAST, MOST = 1e-20, 1e20  # of a factor other than 0, so that a product of four is far inside a float64's range


class TokenWeights(Weights):
    """A `{token: factor}` dict that cannot change. It may be large, so it compares and prints by a digest."""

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

    def __contains__(self, token: object) -> bool:
        return token in self._weights

    def __eq__(self, other: object) -> bool:
        return self._digest == other._digest if isinstance(other, TokenWeights) else self._weights == other

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return repr(self._weights) if len(self) <= 8 else f"<weights of {len(self):,} tokens, {self._digest[:16]}>"


def check_token_weights(name: str, weights: Any) -> TokenWeights | None:
    """`weights` in its plain, hashable form. An empty dict is None."""
    if weights is None or isinstance(weights, TokenWeights):
        return weights
    if not isinstance(weights, Mapping):
        raise TypeError(f"{name} must be a {{token: factor}} dict or None, not {type(weights).__name__}")
    checked: dict[Token, float] = {}
    for token, factor in zip(check_symbols(weights), weights.values(), strict=True):
        if not isinstance(factor, Real) or not (factor == 0 or LEAST <= float(factor) <= MOST):
            raise ValueError(f"{name}[{token!r}] must be 0 or a number from {LEAST:g} to {MOST:g}, not {factor!r}")
        checked[token] = abs(float(factor))  # so that −0.0 is 0.0
    return TokenWeights(checked) if checked else None
