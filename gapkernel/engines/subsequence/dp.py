"""The main engine of the subsequence kernel: its recurrence, on the CPU's vectors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd import emitter
from gapkernel.backends.simd.cell import GAP, MATCH, Precision, Program
from gapkernel.backends.simd.comparison import MERGED_PLANES, Comparison, SweepEngine, TokenFactors, Values
from gapkernel.cached import cached_property
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.subsequence.cell import Derivative, program
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.jit import jit
from gapkernel.numerics.ranges import TOLERANCE
from gapkernel.numerics.wide import Wide

# What each length below the greatest adds, in levels: with AVX2 on a Zen 3, and with AVX-512 on a Zen 5.
START_COST, MASKED_START_COST = 0.1, 0.5
GAP_WEIGHTS_COST = 1.4  # a level then takes three multiplications in place of two


class SubsequenceEngine(SweepEngine):
    numbers = 1  # the most that a state holds: its value, and its derivatives if any

    def __init__(self, recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> None:
        self.recurrence, self.longest = recurrence, min(rows.longest, columns.longest)
        self.levels = recurrence.levels(self.longest)
        width = None if recurrence.similarity is None else recurrence.similarity.width
        super().__init__(rows, columns, options, self.levels * self.numbers, width, recurrence.weighted)
        if recurrence.all_lengths(self.longest):  # even short items can then overflow
            self.hints = self.hints.but(planes=MERGED_PLANES)

    @cached_property
    def seconds(self) -> float:
        longest = self.rows.longest, self.columns.longest
        narrow = self.options.dtype == "float32" and self.recurrence.fits_float32(*longest)
        cell = self._cell_seconds(self.longest) / (1 + narrow) + self._soft_seconds
        return self.size_products * cell + self.pairs * COSTS.dp_pair

    def block(self, tile: Tile) -> np.ndarray:
        mantissas, exponents = self._values(self._comparison, tile)
        return tile.scale(mantissas[0], exponents if isinstance(exponents, int) else exponents[0])

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        comparison = self._own_comparison(items)
        values = comparison.paired(band.indices, band.indices, control)[0]
        if comparison.matches is None or not comparison.matches.signed:
            return values
        # Negative similarities can cancel, and what is left within the error bound is rounding.
        unsigned = replace(comparison, matches=replace(comparison.matches, absolute=True))
        bound = unsigned.paired(band.indices, band.indices, control)[0]
        return values * Wide.of((values / bound).floats() > TOLERANCE[self.options.dtype])

    def _cell_seconds(self, longest: int) -> float:
        """ "all" costs about two levels. Past six levels, registers hold too few columns for the full rate."""
        recurrence, factor = self.recurrence, 1 if self.recurrence.gap_weights is None else GAP_WEIGHTS_COST
        if recurrence.all_lengths(longest):
            return 2 * COSTS.dp_cell_level * factor
        levels = recurrence.levels(longest)
        shorter = max(levels - recurrence.lengths.low, 0) * (MASKED_START_COST if emitter.host().masks else START_COST)
        return (levels + shorter) * COSTS.dp_cell_level * min(max(levels / 6, 1), 2) * factor

    def _compare(self, queries: Sequences, targets: Sequences) -> SubsequenceComparison:
        recurrence, matches, weights = self.recurrence, None, None
        if recurrence.similarity is not None:
            matches = recurrence.similarity.matches(queries.tokens, targets.tokens)
        else:
            queries = _with_joint_codes(queries, targets) if recurrence.weighted else queries.translated(targets)
        if recurrence.weighted:
            weights = TokenFactors(*(_factors(recurrence, side) for side in (queries, targets)))
        return SubsequenceComparison(
            recurrence=recurrence,
            queries=queries,
            targets=targets,
            matches=matches,
            weights=weights,
            longest=min(queries.longest, targets.longest),
            dtype=self.options.dtype,
            machine=emitter.host(),
            room=self.room,
        )


def _with_joint_codes(queries: Sequences, targets: Sequences) -> Sequences:
    """The queries with the targets' codes. A token that no target has still needs its gap weight, so it gets a code."""
    if queries.tokens == targets.tokens:
        return queries
    codes = queries.translation(targets)
    new = np.flatnonzero(codes == ABSENT)
    codes[new] = len(targets.tokens) + np.arange(len(new))
    return Sequences(codes[queries.codes], queries.sizes, targets.tokens + [queries.tokens[code] for code in new])


def _factors(recurrence: Recurrence, items: Sequences) -> np.ndarray:
    """The rows of `TokenFactors`, with one more at the end, which padding reads if there is no token at all."""
    factors = np.ones((len(items.tokens) + 1, 2))
    for column, weights in zip(factors[:-1].T, (recurrence.match_weights, recurrence.gap_weights), strict=True):
        column[:] = 1 if weights is None else weights.of(items.tokens)
    factors[:, 0] **= 2
    return factors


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
