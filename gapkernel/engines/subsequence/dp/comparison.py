"""Which program of the subsequence recurrence serves a tile."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gapkernel.backends.simd.cell import Precision, Program
from gapkernel.backends.simd.comparison import Comparison, Values
from gapkernel.backends.simd.matching import GAP, MATCH
from gapkernel.core.tile import Tile
from gapkernel.engines.subsequence.dp.program import Derivative, program
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.jit import jit


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsequenceComparison(Comparison):
    recurrence: Recurrence
    longest: int  # no shared subsequence is longer
    derivatives: tuple[Derivative, ...] = ()
    each_length: bool = False

    @property
    def planes(self) -> int:
        return (self.recurrence.levels(self.longest) if self.each_length else 1) * (1 + len(self.derivatives))

    def values(self, tile: Tile, tried: int = 0, share: float = 1.0) -> Values:
        return super().values(tile, tried, share) if self.recurrence.levels(self.longest) else self.zeros(tile)

    def program(self, precision: Precision, rows: np.ndarray, columns: np.ndarray, weakest: float) -> Program | None:
        recurrence, lost_bits = self.recurrence, 0
        if precision == "float32" and not (
            self.dtype == "float32"
            and recurrence.fits_float32(int(self.queries.sizes[rows].max()), int(self.targets.sizes[columns[-1]]))
        ):
            return None
        if precision != "wide":
            if not weakest:
                return None
            bits = -math.log2(weakest) + self._weight_bits(rows, columns)
            lost_bits = math.ceil(bits * recurrence.levels(self.longest) - 1e-6)
        longest = recurrence.horizon(self.longest)
        return program(recurrence, longest, precision, self.machine, self.derivatives, self.each_length, lost_bits)

    def finish(self, program: Program, sums: np.ndarray) -> None:
        """In the scaled form, a total k levels below the last is too large by decay^−k."""
        if not (self.each_length and program.variant.scaled):
            return
        totals = sums.reshape(program.levels, -1, *sums.shape[1:])
        g, below = self.recurrence.decay, np.arange(len(totals))[::-1].reshape(-1, 1, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.derivatives:
                totals[:, 1] += below / g * totals[:, 0]
            totals *= g ** below[:, None]

    def _weight_bits(self, rows: np.ndarray, columns: np.ndarray) -> int:
        """How many bits below 1 the match weights can take one step of a subsequence of these items."""
        if self.weights is None or self.recurrence.match_weights is None:
            return 0
        sides = (self.queries, rows, self.weights.queries), (self.targets, columns, self.weights.targets)
        decay = self.recurrence.decay
        return math.ceil(max(_least_step(x.codes, x.offsets, indices, weights, decay) for x, indices, weights in sides))


@jit(_nrt=False)
def _least_step(
    codes: np.ndarray, offsets: np.ndarray, indices: np.ndarray, weights: np.ndarray, decay: float
) -> float:
    """−log2 of the least squared weight of a symbol, or of the gap over symbols of weight 0 that leads to it.

    A gap of weight 0 ends every subsequence, so it makes none of them small.
    """
    least_match, most_bits = 1.0, 0.0
    for item in indices:
        bits = -math.inf
        for position in range(offsets[item], offsets[item + 1]):
            match, gap = weights[codes[position], MATCH], weights[codes[position], GAP]
            if match:
                least_match, most_bits, bits = min(least_match, match), max(most_bits, bits), 0.0
            else:
                bits = bits - 2 * (math.log2(decay) + math.log2(gap)) if decay and gap else -math.inf
    return most_bits - math.log2(least_match)
