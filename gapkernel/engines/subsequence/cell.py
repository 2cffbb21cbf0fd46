"""The subsequence recurrence as a cell of the sweep: the forms in which it is compiled, and the constants it reads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.simd.arithmetic import Count, Match, Number, Table, each
from gapkernel.backends.simd.cell import (
    COLUMN_BITS,
    GAP,
    UNIT,
    UNSCALE,
    WEIGHT_BITS,
    Cell,
    ColumnConstants,
    Precision,
    Program,
    Row,
    Variant,
    constant_table,
    laid_out,
)
from gapkernel.backends.simd.emitter import Machine, Value
from gapkernel.backends.simd.sweep import CELL_TABLES, Sweep
from gapkernel.cached import cached_property
from gapkernel.engines.subsequence.recurrence import ByToken, Recurrence
from gapkernel.numerics.wide import Wide

WIDEST_STRIP = 6  # AVX-512 has seven mask registers
LONGEST_PERIOD = 256  # columns; a longer period would save no more rescaling that shows
MOST_STARTS = 2**12  # with many levels the period is cut to about this many constants, which are quick to compute
# The derivative of a column's scale cancels in the end, which magnifies the rounding by period / decay. So derivatives
# use a short period, and no scales at all below this decay.
DUAL_PERIOD, DUAL_DECAY = 16, 0.05


class Constants(NamedTuple):
    """The cell's own: floats when a program is made, and vectors in the emitted code."""

    decay: Any
    feedback: Any  # match_decay², with which the one level of "all" extends itself
    one: Any
    leak: Any  # 1 − decay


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
    constants = Constants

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
        decay, feedback, _, _ = sweep.constants()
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
        """With `each_length`, also add up the totals of the levels below the last.

        A level's total is the sum of the terms m[b] that enter Q[b + 1] = decay · Q[b] + m[b]. Summing that equation
        over a row gives Σ m = (1 − decay) · (Σ Q but the last) + (the last Q). The strip is then one column wide, so
        each Q can be read from the carry, which takes no register from the sweep.
        """
        if not self.variant.each_length:
            return super().finish_strip(total, final)
        sweep, emit, math, totals = self.sweep, self.emit, self.math, self.lower_totals
        sweep.add_to_sum(self.last, total)
        totals.clear(self.states)
        with emit.loop(sweep.rows) as row:
            for i in each(emit, self.states):
                totals[i, 0] = math.add(totals[i, 0], math.load(sweep.carry(row, i), emit.lanes))
        constants = sweep.constants()
        share = tuple(emit.builder.select(final, a, b) for a, b in zip(constants.one, constants.leak, strict=True))
        for i in each(emit, self.states):
            sweep.add_to_sum(i, math.multiply(share, sweep.scaled(UNSCALE, 0, totals[i, 0])))

    def _downward(self) -> Iterator[Count]:
        """The levels that have a state, from the top."""
        if self.variant.levels:
            yield from reversed(range(self.states))
            return
        with self.emit.loop(self.emit.index(self.states, -1)) as step:
            yield self.emit.index(self.states, -1, (step, -1))
        yield 0


class Derivative(NamedTuple):
    """The direction of a derivative, as the change of each decay. A program's first has decay 1, a second 0."""

    decay: float
    match_decay: float
    held: int = 0  # this many factors of match_decay² in each term count as constants


@lru_cache(maxsize=256)
def program(
    recurrence: Recurrence,
    by_token: ByToken,
    longest: int,
    precision: Precision,
    machine: Machine,
    derivatives: tuple[Derivative, ...] = (),
    each_length: bool = False,
    lost_bits: int = 0,
) -> Program | None:
    """The program for items up to `longest`, or None if its constants fit no float of this precision.

    The first two arguments are a `Recurrence.outline`. `each_length` is for a recurrence of one length. `lost_bits` is
    how far below 1 soft matches and match weights can take K_n(x, x).
    """
    all_lengths = recurrence.all_lengths(longest)
    weights = recurrence.coefficients(1 if all_lengths else longest)
    levels, counted = len(weights), weights.exponent[weights.mantissa != 0]
    spare_bits = WEIGHT_BITS[precision] - np.ptp(counted) - lost_bits
    if spare_bits < 0:
        return None
    held = levels == 1 or (precision != "wide" and levels <= machine.registers - 4)
    soft, shortest = by_token.similarity, int(np.flatnonzero(weights.mantissa)[0]) + 1
    variant = SubsequenceVariant(
        machine=machine,
        precision=precision,
        soft=soft,
        match_weights=by_token.match_weights and not soft,  # a table of soft matches includes them
        gap_weights=by_token.gap_weights,
        derivatives=len(derivatives),
        levels=levels * held,
        later_starts=levels - shortest if held else int(levels > shortest),
        all_lengths=all_lengths,
        each_length=each_length,
    )

    bits = -math.log2(recurrence.decay) if recurrence.decay else math.inf
    period = int(min(COLUMN_BITS[precision] / max(bits, 1e-9), DUAL_PERIOD if derivatives else LONGEST_PERIOD))
    period = min(period, max(MOST_STARTS // levels, 16))
    period -= period % variant.strip
    scalable = not variant.gap_weights and (not derivatives or recurrence.decay >= DUAL_DECAY)
    if scalable and period and levels * bits <= min(spare_bits, 900):
        variant = replace(variant, scaled=True)
    else:
        period = variant.strip
    exponent = int(counted.min()) - UNIT[precision] - lost_bits
    numbers = _numbers(recurrence, variant, period, Wide.of(weights.mantissa, weights.exponent - exponent), derivatives)
    return Program(
        variant=variant,
        levels=levels,
        states=levels - 1 + all_lengths,
        totals=levels if each_length else 1,
        period=period,
        constants=constant_table(numbers, variant),
        exponent=exponent,
    )


def _numbers(
    recurrence: Recurrence, variant: Variant, period: int, weights: Wide, derivatives: tuple[Derivative, ...]
) -> list[Wide]:
    """The table of constants, and then its derivative in each direction.

    Each constant is factor · decay^power, and all but `leak` depend on match_decay as match_decay^(2 · matches). The
    factors, powers and matches are each laid out as a table of their own.
    """
    g, levels = recurrence.decay, len(weights)
    table = partial(laid_out, period=period, levels=levels)
    step, columns = int(variant.scaled), np.arange(period)[:, None]  # with a step of 0 there are no scales

    # In the scaled form a match adds to Q in its own column's scale, but is read in the next column's. That multiplies
    # a subsequence by decay at each step from one level to the next. To cancel it, a subsequence that starts `links`
    # levels below the last in column j starts with weight · decay^−(j + links).
    links = np.arange(levels)[::-1]
    powers = table(
        step * period,
        Constants(decay=1, feedback=-step, one=0, leak=0),
        ColumnConstants(scale=-step * columns, unscale=step * columns, starts=-step * (columns + links)),
    )
    feedback = Wide.of(recurrence.match_decay) ** 2
    factors = Wide.of(
        table(1, Constants(1, float(feedback.mantissa), 1, 1 - g), ColumnConstants(1, 1, weights.mantissa[::-1])),
        table(0, Constants(0, int(feedback.exponent), 0, 0), ColumnConstants(0, 0, weights.exponent[::-1])),
    )
    numbers = [factors * _power(g, powers)]
    for change, match_change, held in derivatives:
        matches = table(0, Constants(0, 1, 0, 0), ColumnConstants(0, 0, links + 1 - held))
        by_decay = Wide.of(change * powers) * factors * _power(g, powers - (powers != 0))
        by_match = Wide.of(2 * match_change * matches) * numbers[0] / Wide.of(recurrence.match_decay)
        by_leak = Wide.of(table(0, Constants(0, 0, 0, -change), ColumnConstants(0, 0, 0)))
        numbers.append(by_decay + by_match + by_leak)
    return numbers


def _power(base: float, powers: np.ndarray) -> Wide:
    return Wide.of(base) ** np.maximum(powers, 0) / Wide.of(base) ** np.maximum(-powers, 0)
