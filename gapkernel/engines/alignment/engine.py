"""The engine that computes the local alignment kernel on the CPU."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd import emitter
from gapkernel.backends.simd.cell import Precision, Program
from gapkernel.backends.simd.comparison import Comparison
from gapkernel.backends.simd.engine import SweepEngine
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.matches import Matches
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.alignment.cell import program
from gapkernel.engines.alignment.recurrence import AlignmentRecurrence
from gapkernel.numerics.wide import Wide, ldexp

# An alignment meets about three float32 roundings of 6e-8 for each symbol of the pair. With this many symbols, the
# worst case leaves room for the final sums and for the norms inside the promised 1e-4.
FLOAT32_SYMBOLS = 200
FLOAT32_LONGEST = 256  # even unrelated proteins overflow a float32 if both are much longer than this


class AlignmentEngine(SweepEngine):
    def __init__(self, recurrence: AlignmentRecurrence, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options, states=2, width=0, weighted=False)
        self.recurrence, self.hints = recurrence, self.hints.but(definite=False)

    @property
    def seconds(self) -> float:
        return self.size_products * (COSTS.alignment_cell + self._soft_seconds) + self.pairs * COSTS.alignment_pair

    def block(self, tile: Tile) -> np.ndarray:
        values = self._finished(Wide.of(*self._values(self._comparison, tile))[0])
        return tile.scale(values.mantissa, values.exponent)

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        return self._finished(self._own_comparison(items).paired(band.indices, band.indices, control)[0])

    def pair_values(self, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide:
        return self._finished(super().pair_values(i, j, control))

    def _finished(self, sums: Wide) -> Wide:
        """The kernel's values from Z − 1."""
        if not self.recurrence.log:
            return sums + Wide.of(1.0)
        beyond = np.maximum(sums.exponent - 64, 0)  # past 2^64 the 1 no longer counts
        logs = np.log1p(ldexp(sums.mantissa, sums.exponent - beyond)) + beyond * math.log(2)
        return Wide.of(logs) / Wide.of(self.recurrence.beta)

    def _cell_seconds(self, longest: int) -> float:
        return COSTS.alignment_cell

    def _compare(self, queries: Sequences, targets: Sequences) -> AlignmentComparison:
        place = {symbol: place for place, symbol in enumerate(self.recurrence.symbols)}
        left, right = (np.array([place[token] for token in side.tokens], np.int64) for side in (queries, targets))
        return AlignmentComparison(
            recurrence=self.recurrence,
            queries=queries,
            targets=targets,
            matches=Matches(left, right, self.recurrence.factors),
            dtype=self.options.dtype,
            machine=emitter.host(),
            room=self.room,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class AlignmentComparison(Comparison):
    recurrence: AlignmentRecurrence
    matches: Matches

    def program(self, precision: Precision, rows: np.ndarray, columns: np.ndarray, weakest: float) -> Program | None:
        if precision == "float32" and not (self.dtype == "float32" and self._fits_float32(rows, columns)):
            return None
        return program(self.recurrence, precision, self.machine)

    def _fits_float32(self, rows: np.ndarray, columns: np.ndarray) -> bool:
        """A relative error in Z is an absolute one in ln Z, so with `log` the larger self-values allow longer pairs."""
        sizes = self.queries.sizes[rows], self.targets.sizes[columns]
        if min(map(np.median, sizes)) > FLOAT32_LONGEST:
            return False
        allowance = 1.0
        if self.recurrence.log:
            sides = (self.queries.take(rows), self.matches.left), (self.targets.take(columns), self.matches.right)
            allowance = max(math.sqrt(math.prod(self._least_log(*side) for side in sides)), 1)
        return sum(map(np.max, sizes)) <= FLOAT32_SYMBOLS * allowance

    def _least_log(self, items: Sequences, places: np.ndarray) -> float:
        """A lower bound on ln Z of each of these items with itself, from its one alignment without a shift or a gap."""
        logs = np.append(np.log(self.recurrence.factors.diagonal())[places][items.codes], 0)
        return max(float(np.add.reduceat(logs, items.offsets[:-1])[items.sizes > 0].min(initial=1e9)), 0)
