"""The main engine of the subsequence kernel: its recurrence, on the CPU's vectors.

`recurrence` has the formulas, `cell` their vector form, and `backends/simd` the loops around that. The state is scaled
by powers of the decay, which leaves two operations for each cell and level, or three with `gap_weights`. A shorter
length starts at a higher level with its weight, so all lengths take one pass. Denormal numbers are read as 0 inside a
block, which is far within the error bound, and the thread's floating-point mode is restored afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd import emitter
from gapkernel.backends.simd.cell import GAP, MATCH, Precision, Program
from gapkernel.backends.simd.comparison import MERGED_PLANES, Batch, Comparison, SweepEngine, TokenFactors
from gapkernel.cached import cached_property
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.cell import Derivative, program
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.engines.subsequence.small_jobs import plain_values
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide, above_rounding

# What each length below the greatest adds, in levels: with AVX2 on a Zen 3, and with AVX-512 on a Zen 5.
START_COST, MASKED_START_COST = 0.1, 0.5
GAP_WEIGHTS_COST = 1.4  # a level then takes three multiplications in place of two
SMALL_JOB = 1e6  # cell-levels, for which the plain loop takes about as long as the rest of a call


class NormsByFeatures(NamedTuple):
    """The self-values of one side as sums of squared features, which for long DNA is quicker than the recurrence."""

    compute: Callable[[Band, np.ndarray], Wide]
    seconds: float


class SubsequenceEngine(SweepEngine):
    """Blocks come from the sweep, or from a plain loop if the job is too small to repay compiling."""

    numbers = 1  # the most that a state holds: its value, and its derivatives if any

    def __init__(self, recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> None:
        self.recurrence, self.longest = recurrence, min(rows.longest, columns.longest)
        self.levels = recurrence.levels(self.longest)
        width = None if recurrence.similarity is None else recurrence.similarity.width
        super().__init__(rows, columns, options, self.levels * self.numbers, width, recurrence.weighted)
        if recurrence.all_lengths(self.longest):  # then even short items can overflow, and are computed again
            self.hints = self.hints.but(planes=MERGED_PLANES)
        self.norms_by_features: dict[bool, NormsByFeatures | None] = {}  # by whether the side is `rows`; see `choices`

    @cached_property
    def seconds(self) -> float:
        longest = self.rows.longest, self.columns.longest
        narrow = self.options.dtype == "float32" and self.recurrence.fits_float32(*longest)
        cell = self._cell_seconds(self.longest) / (1 + narrow) + self.soft_seconds
        return self.size_products * cell + self.pairs * COSTS.dp_pair

    def self_seconds(self, items: Sequences) -> float:
        if by_features := self.norms_by_features.get(items is self.rows):
            return by_features.seconds
        return self.own_seconds(items, self._cell_seconds(items.longest))

    def block(self, tile: Tile) -> np.ndarray:
        if self._is_small(self.rows) and self._is_small(self.columns):
            block = np.zeros((len(tile.rows), len(tile.columns)))
            i, j = np.nonzero(np.tri(len(block), k=-tile.skip_diagonal, dtype=bool) if tile.diagonal else block == 0)
            rows = self.rows.translated(self.columns)
            if found := self._plain(rows, self.columns, tile.rows.indices[i], tile.columns.indices[j]):
                block[i, j], exponent = found
                return tile.scale(block, exponent)
        return super().block(tile)

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        if by_features := self.norms_by_features.get(items is self.rows):
            return by_features.compute(band, control)
        if self._is_small(items) and (found := self._plain(items, items, band.indices, band.indices)):
            return Wide.of(*found)
        comparison = self.comparison(items, items)
        values = comparison.paired(band.indices, band.indices, control)[0]
        if comparison.matches is None or not comparison.matches.signed:
            return values
        unsigned = replace(comparison, matches=replace(comparison.matches, absolute=True))
        return above_rounding(values, unsigned.paired(band.indices, band.indices, control)[0], self.options.dtype)

    def compare(self, queries: Sequences, targets: Sequences) -> SubsequenceComparison:
        recurrence, matches, weights = self.recurrence, None, None
        if recurrence.similarity is not None:
            matches = recurrence.similarity.matches(queries.tokens, targets.tokens)
        else:
            queries = _with_joint_codes(queries, targets) if recurrence.weighted else queries.translated(targets)
        if recurrence.weighted:
            weights = TokenFactors(_factors(recurrence, queries), _factors(recurrence, targets))
        return SubsequenceComparison(
            queries, targets, self.options.dtype, self.room, matches, weights, recurrence=recurrence
        )

    def _is_small(self, items: Sequences) -> bool:
        """Whether a collection takes the plain loop. Each is judged alone, so its norms have the same bits in any call.

        `engine="dp"` asks for the sweep by name.
        """
        recurrence, cells = self.recurrence, (items.total + len(items)) ** 2 + items.total_squares
        if self.options.engine == "dp" or recurrence.similarity is not None or recurrence.weighted:
            return False
        return cells / 2 * min(recurrence.lengths.high, items.longest + 1) <= SMALL_JOB

    def _plain(self, s: Sequences, t: Sequences, i: np.ndarray, j: np.ndarray) -> tuple[np.ndarray, int] | None:
        return plain_values(self.recurrence, _arrays(s), _arrays(t), i, j, min(s.longest, t.longest))

    def _cell_seconds(self, longest: int) -> float:
        """The time of one cell in float64, where the shorter item has at most `longest` symbols.

        "all" costs about two levels. Past six levels, registers hold too few columns for the full rate.
        """
        recurrence, factor = self.recurrence, 1 if self.recurrence.gap_weights is None else GAP_WEIGHTS_COST
        if recurrence.all_lengths(longest):
            return 2 * COSTS.dp_cell_level * factor
        levels = recurrence.levels(longest)
        shorter = max(levels - recurrence.lengths.low, 0) * (MASKED_START_COST if emitter.host().masks else START_COST)
        return (levels + shorter) * COSTS.dp_cell_level * min(max(levels / 6, 1), 2) * factor


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsequenceComparison(Comparison):
    """Picks the program of the recurrence that serves a tile."""

    recurrence: Recurrence
    derivatives: tuple[Derivative, ...] = ()
    each_level: bool = False

    @property
    def longest(self) -> int:
        """No shared subsequence is longer."""
        return min(self.queries.longest, self.targets.longest)

    @property
    def is_zero(self) -> bool:
        return not self.recurrence.levels(self.longest)

    def program(self, precision: Precision, batch: Batch) -> Program | None:
        recurrence, lost_bits, (left, right) = self.recurrence, 0, batch.sizes
        if precision == "float32" and not recurrence.fits_float32(int(left.max()), int(right.max())):
            return None
        if precision != "wide":
            if not (weakest := batch.weakest):
                return None
            bits = -math.log2(weakest)  # how far below 1 the matches can take one step of a subsequence
            if self.weights is not None and recurrence.match_weights is not None:
                in_queries = _least_step(*_arrays(self.queries), batch.rows, self.weights.queries, recurrence.decay)
                in_targets = _least_step(*_arrays(self.targets), batch.columns, self.weights.targets, recurrence.decay)
                bits += math.ceil(max(in_queries, in_targets))
            lost_bits = math.ceil(bits * recurrence.levels(self.longest) - 1e-6)
        longest, machine = recurrence.horizon(self.longest), emitter.host()
        return program(*recurrence.outline, longest, precision, machine, self.derivatives, self.each_level, lost_bits)


def _arrays(items: Sequences) -> tuple[np.ndarray, np.ndarray]:
    return items.codes, items.offsets


def _with_joint_codes(queries: Sequences, targets: Sequences) -> Sequences:
    """The queries with the targets' codes. A token that no target has still needs its gap weight, so it gets a code."""
    new = [token for token in queries.tokens if token not in targets.code_of]
    return queries.translated(Sequences(targets.codes, targets.sizes, targets.tokens + new) if new else targets)


def _factors(recurrence: Recurrence, items: Sequences) -> np.ndarray:
    """The rows of `TokenFactors`, with one more at the end, which padding reads if there is no token at all."""
    factors = np.ones((len(items.tokens) + 1, 2))
    for column, weights in ((MATCH, recurrence.match_weights), (GAP, recurrence.gap_weights)):
        if weights is not None:
            factors[:-1, column] = weights.of(items.tokens)
    factors[:, MATCH] **= 2
    return factors


@jit(_nrt=False)
def _least_step(
    codes: np.ndarray, offsets: np.ndarray, indices: np.ndarray, weights: np.ndarray, decay: float
) -> float:
    """A bound, in bits, on how small one more symbol can make a subsequence's weight in K(x, x) for these items.

    That step costs the symbol's squared match weight. Symbols of match weight 0 cannot be matched, so it also costs the
    gap over any run of them that must be skipped on the way, in both copies of x. A gap of weight 0 ends every
    subsequence, so it makes none of them small.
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
