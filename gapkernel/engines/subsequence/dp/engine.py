"""The engine that computes the subsequence recurrence on the CPU."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd import emitter
from gapkernel.backends.simd.batches import TokenFactors
from gapkernel.backends.simd.engine import MERGED_PLANES, SweepEngine
from gapkernel.cached import cached_property
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.subsequence.dp.comparison import SubsequenceComparison
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.ranges import TOLERANCE
from gapkernel.numerics.wide import Wide

# What each length below the greatest adds, in levels: with AVX2 on a Zen 3, and with AVX-512 on a Zen 5.
START_COST, MASKED_START_COST = 0.1, 0.5
GAP_WEIGHTS_COST = 1.4  # a level then takes three multiplications in place of two


class CpuDP(SweepEngine):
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
