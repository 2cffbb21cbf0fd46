"""The subsequence recurrence as a cell of the sweep, and the forms in which it is compiled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gapkernel.backends.simd.arithmetic import Match, Number
from gapkernel.backends.simd.cell import Cell, Constants, Row, Variant
from gapkernel.backends.simd.emitter import I64, Value
from gapkernel.backends.simd.matching import GAP
from gapkernel.backends.simd.sweep import CELL_TABLES, Sweep
from gapkernel.backends.simd.tables import Count, Table, each
from gapkernel.cached import cached_property

WIDEST_STRIP = 6  # AVX-512 has seven mask registers
DECAY, FEEDBACK, ONE, LEAK = range(1, 5)  # places among the constants; LEAK is 1 − decay


@dataclass(frozen=True, kw_only=True)
class SubsequenceVariant(Variant):
    """When it is `scaled`, column j holds its state times decay^−j, so Q needs no multiplying by the decay."""

    levels: int  # held in registers; 0 for any number of them, held in memory
    # Shorter lengths are counted by letting subsequences also start at this many levels above the first. With the
    # levels in memory, it is 1 for all of them or 0 for none.
    later_starts: int
    all_lengths: bool
    each_length: bool  # a total for every level, not only the last

    def cell(self, sweep: Sweep) -> Cell:
        return SubsequenceCell(sweep, self)

    @cached_property
    def strip(self) -> int:
        if self.precision == "wide" or self.each_length:
            return 1
        if not self.levels:
            return 4 // self.parts
        # A column holds its states, its total and, unless that fits a mask register, its match.
        masks = self.machine.masks
        column = self.levels * self.parts + (not masks or self.match_weights) + self.all_lengths * (1 + self.parts)
        spare = self.machine.registers - 2 * self.parts - 2 * masks
        return max(1, min(spare // column, WIDEST_STRIP))


class SubsequenceCell(Cell):
    """The recurrence of `Recurrence`, whose a is the row here, and whose b is the column."""

    sweep: Sweep

    def __init__(self, sweep: Sweep, variant: SubsequenceVariant) -> None:
        super().__init__(sweep)
        self.variant, self.emit, self.math, job = variant, sweep.emit, sweep.math, sweep.job
        self.levels = variant.levels or job.levels
        self.last: Count = variant.levels - 1 if variant.levels else self.emit.index(job.levels, -1)
        self.starts = job.levels if variant.later_starts and not variant.levels else 1 + variant.later_starts
        self.states = self.levels if variant.all_lengths else self.last
        self.totals = self.levels if variant.each_length else 1
        self.lower_totals = Table(self.math, 1, None if variant.levels else sweep.memory(CELL_TABLES[0]))
        self.column_decays = Table(self.math, variant.strip, sweep.memory(CELL_TABLES[1]))

    def run(self, rows: Iterator[Row]) -> None:
        """Levels go downward, so that each reads the P below it before that changes."""
        sweep, emit, math, variant = self.sweep, self.emit, self.math, self.variant
        P, starts, total, fused = sweep.P, sweep.starts, sweep.total, variant.strip > 1
        decay, feedback = (math.broadcast(sweep.job.constants, place) for place in (DECAY, FEEDBACK))
        for j in range(variant.strip * variant.gap_weights):
            self.column_decays[0, j] = math.matched(Match(None, sweep.matching.weights(GAP, j)), decay)

        def extended(i: Count, j: int) -> Number:
            """The weight of what a match at level i extends."""
            if variant.all_lengths:
                return math.fma(feedback, P[0, j], starts[0, j])
            if i == 0:
                return starts[0, j]
            below = P[i - 1 if variant.levels else emit.index(i, -1), j]
            has_start = i <= variant.later_starts if variant.levels else variant.later_starts
            return math.add(below, starts[i, j]) if has_start else below

        for row, matches in rows:
            row_decay = math.matched(Match(None, sweep.row_gaps(row)), decay) if variant.gap_weights else None
            for j, match in enumerate([] if variant.all_lengths else matches):
                total[0, j] = math.add_matched(total[0, j], match, extended(self.last, j), fused)
            for i in self._downward():
                emit.fence()
                slot = sweep.carry(row, i)
                Q = math.load(slot, emit.lanes)
                for j, match in enumerate(matches):
                    x = extended(i, j)
                    if variant.all_lengths:  # the total takes the same term as Q
                        total[0, j] = math.add_matched(total[0, j], match, x, fused)
                    if row_decay is not None:
                        P[i, j] = math.fma(row_decay, P[i, j], Q)
                        Q = math.fma(self.column_decays[0, j], Q, math.matched(match, x))
                        continue
                    P[i, j] = math.decayed(decay, P[i, j], Q)
                    if variant.scaled:
                        Q = math.add_matched(Q, match, x, fused)
                    else:
                        Q = math.decayed(decay, Q, math.matched(match, x))
                math.store(Q, slot, emit.lanes)

    def finish_strip(self, total: Number, final: Value) -> None:
        """A lower level's total is (1 − decay) times its Q summed over the columns, the final one counting in full.

        Reading that off the carry, one column at a time, takes no register from the sweep.
        """
        if not self.variant.each_length:
            return super().finish_strip(total, final)
        sweep, emit, math, totals = self.sweep, self.emit, self.math, self.lower_totals
        sweep.add_to_sum(self.last, total)
        totals.clear(self.states)
        with emit.loop(sweep.rows) as row:
            for i in each(emit, self.states):
                totals[i, 0] = math.add(totals[i, 0], math.load(sweep.carry(row, i), emit.lanes))
        share = math.broadcast(sweep.job.constants, emit.builder.select(final, I64(ONE), I64(LEAK)))
        for i in each(emit, self.states):
            sweep.add_to_sum(i, math.multiply(share, sweep.scaled(Constants.UNSCALE, 0, totals[i, 0])))

    def _downward(self) -> Iterator[Count]:
        """The levels that have a state, from the top."""
        if self.variant.levels:
            yield from reversed(range(self.states))
            return
        with self.emit.loop(self.emit.index(self.states, -1)) as step:
            yield self.emit.index(self.states, -1, (step, -1))
        yield 0
