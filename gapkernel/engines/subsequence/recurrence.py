"""What the subsequence engines compute, as plain numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gapkernel.cached import cached_property
from gapkernel.core.lengths import Lengths
from gapkernel.encoding.sequences import Token
from gapkernel.encoding.similarity import Similarity, TokenWeights
from gapkernel.numerics.wide import Wide

# A float32 rounding errs by 6e-8 at most. A path through the grid meets two a step, one in the decay and one in the
# sum, and the worst case must leave room for the final sums and the norms inside the promised 1e-4.
FLOAT32_STEPS = 400


class ByToken(NamedTuple):
    """Which of the parameters that are given by token a recurrence has."""

    similarity: bool = False
    match_weights: bool = False
    gap_weights: bool = False


@dataclass(frozen=True)
class Recurrence:
    """K = Σ_n weight[n] · match_decay^(2n) · K_n, where K_n sums decay^(gaps) over shared subsequences of length n.

    With g = decay, m the match of s[a] and t[b], P[0] = 1, and Q reset at the start of each row a:

        K_i    += m · P[i−1][b]
        P[i][b] = g · P[i][b] + Q[i]
        Q[i]    = g · Q[i]    + m · P[i−1][b]

    "all" is one level that feeds itself: it adds m · match_decay² · (1 + P[b]) to both K and Q. With token
    weights, m also has the match weights of s[a] and t[b], P's g has the gap weight of s[a], and Q's that of t[b].

    K_n(s, s) ≥ 1 whenever s has n symbols, and no later level can magnify a term by more than the norms do, so a term
    that underflows is harmless. One that overflows turns the value into inf or NaN, and that pair is computed again in
    wider arithmetic.
    """

    lengths: Lengths
    decay: float
    match_decay: float
    similarity: Similarity | None = None
    match_weights: TokenWeights | None = None
    gap_weights: TokenWeights | None = None
    max_gaps: int | None = None

    @property
    def weighted(self) -> bool:
        return self.match_weights is not None or self.gap_weights is not None

    @cached_property
    def outline(self) -> tuple[Recurrence, ByToken]:
        """This recurrence without its parameters by token, and which it had. They may be large, so caches hold this."""
        given = ByToken(self.similarity is not None, self.match_weights is not None, self.gap_weights is not None)
        return replace(self, similarity=None, match_weights=None, gap_weights=None), given

    def token_weights(self, tokens: Sequence[Token]) -> tuple[np.ndarray, np.ndarray]:
        """For each token, its factor when matched, without `match_decay`, and when skipped, with `decay`."""
        match, gap = (
            np.ones(len(tokens)) if w is None else w.of(tokens) for w in (self.match_weights, self.gap_weights)
        )
        return match, np.minimum(self.decay * gap, 1)

    def all_lengths(self, longest: int) -> bool:
        """Whether the one-level recurrence serves items no longer than `longest`."""
        return self.lengths.high > 16 and self.lengths.covers(longest)

    def horizon(self, longest: int) -> int:
        """One size for all those that need the same levels as `longest`, so that they can share a cache entry."""
        if self.all_lengths(longest):
            return 1
        # A few levels too many cost less than compiling for each size.
        return int(self.lengths.high + 1) if self.lengths.high <= max(longest, 16) else longest

    def top(self, longest: int) -> int:
        """The greatest length that counts in items no longer than `longest`."""
        return _top(self.lengths, longest)

    def levels(self, longest: int) -> int:
        return 1 if self.all_lengths(longest) else self.top(longest)

    def coefficients(self, longest: int) -> Wide:
        """weight[n] · match_decay^(2n) at index n − 1, for items no longer than `longest`. Do not write to it."""
        return _coefficients(self.lengths, self.match_decay, self.top(longest))

    def relative_coefficients(self, longest: int) -> tuple[Wide, int]:
        """The `coefficients` over a power of two that brings the least of those that count near 1, and its exponent."""
        coefficients = self.coefficients(longest)
        least = int(min(coefficients.exponent[coefficients.mantissa != 0], default=0))
        return Wide.of(coefficients.mantissa, coefficients.exponent - least), least

    def fits_float32(self, left: int, right: int) -> bool:
        """Whether float32 arithmetic keeps the error bound on two items of these sizes."""
        steps = float(left + right)
        slowest = self.decay * (1 if self.gap_weights is None else max(self.gap_weights.largest, 1))
        if slowest < 1:
            steps = min(steps, 2 * min(self.lengths.high, steps) / (1 - slowest))
        return steps * (1 if self.gap_weights is None else 2) <= FLOAT32_STEPS  # a gap weight doubles the roundings


@lru_cache(maxsize=256)  # even the smallest call asks a dozen times
def _top(lengths: Lengths, longest: int) -> int:
    return len(lengths.weights(longest))


@lru_cache(maxsize=32)
def _coefficients(lengths: Lengths, match_decay: float, top: int) -> Wide:
    weights = lengths.weights(top)
    return Wide.of(weights) * Wide.of(match_decay) ** (2 * np.arange(1, len(weights) + 1))
