"""The subsequence recurrence as a cell of the sweep: the forms in which it is compiled, and the constants it reads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.simd.arithmetic import Match, Number, Table
from gapkernel.backends.simd.cell import COLUMN_BITS, GAP, UNIT, UNSCALE, WEIGHT_BITS, Cell, Constants, Program, Rows
from gapkernel.backends.simd.emitter import Count, Machine, Value
from gapkernel.backends.simd.sweep import CELL_TABLES, Sweep
from gapkernel.cached import cached_property
from gapkernel.engines.subsequence.recurrence import ByToken, Recurrence
from gapkernel.numerics.wide import Wide

WIDEST_STRIP = 6  # AVX-512 has seven mask registers
LONGEST_PERIOD = 256  # columns; a longer period would save no more rescaling that shows
# The derivative of a column's scale cancels in the end, which magnifies the rounding by period / decay. So derivatives
# use a short period, and no scales at all below this decay.
DUAL_PERIOD, DUAL_DECAY = 16, 0.05


class Own(NamedTuple):
    """The cell's own constants: `Wide` numbers when a program is made, and vectors in the emitted code."""

    decay: Any
    feedback: Any  # match_decay², with which the one level of "all" extends itself
    one: Any
    leak: Any  # 1 − decay


@dataclass(frozen=True, kw_only=True)
class SubsequenceCell(Cell):
    """The recurrence of `Recurrence`, whose a is the row here, and whose b is the column.

    Shorter lengths are counted by letting subsequences also start at levels above the first. When the cell is `scaled`,
    column j holds its state times decay^−j, so Q needs no multiplying by the decay.
    """

    all_lengths: bool

    @cached_property
    def strip(self) -> int:
        if self.precision == "wide" or self.each_level:
            return 1
        if not self.levels:
            return 4 // self.parts
        # A column holds its states, its total and, unless that fits a mask register, its match.
        masks = self.machine.masks
        column = self.levels * self.parts + (not masks or self.match_weights) + self.all_lengths * (1 + self.parts)
        spare = self.machine.registers - 2 * self.parts - 2 * masks
        return max(1, min(spare // column, WIDEST_STRIP))

    def run(self, sweep: Sweep, rows: Rows) -> None:
        """Levels go downward, so that each reads the P below it before that changes."""
        emit, math, P, starts, total, fused = sweep.emit, sweep.math, sweep.P, sweep.starts, sweep.total, self.strip > 1
        decay, feedback, _, _ = sweep.constants(Own)
        column_decays = Table(math, self.strip, sweep.memory(CELL_TABLES[0]))
        for j in range(self.strip * self.gap_weights):
            column_decays[0, j] = math.matched(Match(None, sweep.matching.weights(GAP, j)), decay)

        def extended(i: Count, j: int) -> Number:
            """The weight of what a match at level i extends."""
            if self.all_lengths:
                return math.fma(feedback, P[0, j], starts[0, j])
            if i == 0:
                return starts[0, j]
            below, has_start = P[emit.plus(i, -1), j], i < self.starts if self.levels else not self.starts
            return math.add(below, starts[i, j]) if has_start else below

        for row, matches in rows:
            if self.gap_weights:
                row_decay = math.matched(Match(None, sweep.of_row(sweep.job.factors.row_gaps, row)), decay)
            for j, match in enumerate([] if self.all_lengths else matches):
                total[0, j] = math.add_matched(total[0, j], match, extended(sweep.states, j), fused)
            for i in self._downward(sweep):
                emit.fence()
                slot = sweep.carry(row, i)
                Q = math.load(slot, emit.lanes)
                for j, match in enumerate(matches):
                    x = extended(i, j)
                    if self.all_lengths:  # the total takes the same term as Q
                        total[0, j] = math.add_matched(total[0, j], match, x, fused)
                    if self.gap_weights:
                        P[i, j] = math.fma(row_decay, P[i, j], Q)
                        Q = math.fma(column_decays[0, j], Q, math.matched(match, x))
                        continue
                    P[i, j] = math.decayed(decay, P[i, j], Q)
                    if self.scaled:
                        Q = math.add_matched(Q, match, x, fused)
                    else:
                        Q = math.decayed(decay, Q, math.matched(match, x))
                math.store(Q, slot, emit.lanes)

    def finish_strip(self, sweep: Sweep, total: Number, final: Value) -> None:
        """With `each_level`, also add up the totals of the levels below the last.

        A level's total is the sum of the terms m[b] that enter Q[b + 1] = decay · Q[b] + m[b]. Summing that equation
        over a row gives Σ m = (1 − decay) · (Σ Q but the last) + (the last Q). The strip is then one column wide, so
        each Q can be read from the carry, which takes no register from the sweep.
        """
        if not self.each_level:
            return super().finish_strip(sweep, total, final)
        emit, math, own = sweep.emit, sweep.math, sweep.constants(Own)
        sweep.add_to_sum(sweep.states, total)
        totals = Table(math, 1, None if self.levels else sweep.memory(CELL_TABLES[1]))
        totals.clear(sweep.states)
        with emit.loop(sweep.rows) as row:
            for i in emit.each(sweep.states):
                totals[i, 0] = math.add(totals[i, 0], math.load(sweep.carry(row, i), emit.lanes))
        share = tuple(emit.builder.select(final, a, b) for a, b in zip(own.one, own.leak, strict=True))
        for i in emit.each(sweep.states):
            # In the scaled form, a total k levels below the last is also too large by decay^−k. See `_constants`.
            level = sweep.scaled(UNSCALE, emit.index(sweep.states, (i, -1)), totals[i, 0])
            sweep.add_to_sum(i, math.multiply(share, sweep.scaled(UNSCALE, sweep.columns[0], level)))

    def _downward(self, sweep: Sweep) -> Iterator[Count]:
        """The levels that have a state, from the top."""
        if self.levels:
            yield from reversed(range(sweep.states))
            return
        with sweep.emit.loop(sweep.emit.index(sweep.states, -1)) as step:
            yield sweep.emit.index(sweep.states, -1, (step, -1))
        yield 0


class Derivative(NamedTuple):
    """The direction of a derivative, as the change of each decay. A program's first has decay 1, a second 0."""

    decay: float
    match_decay: float
    held: int = 0  # this many factors of match_decay² in each term count as constants


class LevelWeights(NamedTuple):
    """The coefficients by length, in the part of a float's range that is theirs."""

    weights: Wide
    exponent: int  # the coefficients are the weights times 2^exponent
    decay_bits: float  # −log₂ decay
    scalable: bool  # whether the range also has room to divide a weight by the decay for each level


def level_weights(recurrence: Recurrence, longest: int, precision: str, lost_bits: int) -> LevelWeights | None:
    """The weights for items up to `longest`, or None if they fit no float of this precision.

    `lost_bits` is how far below 1 soft matches and match weights can take K_n(x, x).
    """
    weights, least = recurrence.relative_coefficients(1 if recurrence.all_lengths(longest) else longest)
    if (spare_bits := WEIGHT_BITS[precision] - weights.span - lost_bits) < 0:
        return None
    shift, bits = UNIT[precision] + lost_bits, -math.log2(recurrence.decay) if recurrence.decay else math.inf
    return LevelWeights(weights * Wide.of(1.0, shift), least - shift, bits, len(weights) * bits <= min(spare_bits, 900))


@lru_cache(maxsize=256)
def program(
    recurrence: Recurrence,
    by_token: ByToken,
    longest: int,
    precision: Any,
    machine: Machine,
    derivatives: tuple[Derivative, ...] = (),
    each_level: bool = False,
    lost_bits: int = 0,
) -> Program | None:
    """The program for `level_weights`, if there are any.

    The first two arguments are a `Recurrence.outline`. `each_level` is for a recurrence of one length.
    """
    if (found := level_weights(recurrence, longest, precision, lost_bits)) is None:
        return None
    levels, all_lengths = len(found.weights), recurrence.all_lengths(longest)
    in_registers = levels == 1 or (precision != "wide" and levels <= machine.registers - 4)
    starts = levels - int(np.flatnonzero(found.weights.mantissa)[0])
    cell = SubsequenceCell(
        machine=machine,
        precision=precision,
        levels=levels if in_registers else 0,
        starts=starts if in_registers or starts == 1 else 0,
        extra_states=0 if all_lengths else -1,
        all_lengths=all_lengths,
        each_level=each_level,
        soft=by_token.similarity,
        match_weights=by_token.match_weights and not by_token.similarity,  # a table of soft matches includes them
        gap_weights=by_token.gap_weights,
        derivatives=len(derivatives),
    )
    period = 0
    if found.scalable and not cell.gap_weights and (not derivatives or recurrence.decay >= DUAL_DECAY):
        longest_period = DUAL_PERIOD if derivatives else LONGEST_PERIOD
        period = int(min(COLUMN_BITS[precision] / max(found.decay_bits, 1e-9), longest_period))
        period -= period % cell.strip
    cell = replace(cell, scaled=period > 0)
    return Program(cell, _constants(recurrence, cell, period, found.weights, derivatives), found.exponent)


def _constants(
    recurrence: Recurrence, cell: Cell, period: int, weights: Wide, derivatives: tuple[Derivative, ...]
) -> Constants:
    g, match_decay, one = recurrence.decay, Wide.of(recurrence.match_decay), Wide.of(1.0)
    change, match_change, held = np.array([(0, 0, 0), *derivatives]).T  # the value comes first, as no direction

    def constant(factor: Wide, power: Any, matches: Any = 0) -> Wide:
        """factor · decay^power, and then its derivatives, for a factor that holds match_decay^(2 · matches)."""
        value, slope = g**power, power * g ** (power - (power != 0))
        by_decay = np.where(np.arange(len(change)) == 0, value, change * slope)
        return factor * (Wide.of(by_decay) + Wide.of(2 * match_change * matches * value) / match_decay)

    # In the scaled form a match adds to Q in its own column's scale, but is read in the next column's. That multiplies
    # a subsequence by decay at each step from one level to the next. To cancel it, a subsequence that starts `links`
    # levels below the last starts with weight · decay^−links.
    step, links = int(cell.scaled), np.arange(len(weights))[::-1, None]  # with a step of 0 there are no scales
    starts = constant(weights[::-1, None], -step * links, links + 1 - held)
    columns = np.arange(max(period, len(weights)) * step + 1)
    scales = constant(one, np.stack([-columns, columns], axis=1)[..., None])
    own = Own(
        decay=constant(one, 1),
        feedback=constant(match_decay * match_decay, -step, 1),
        one=constant(one, 0),
        leak=Wide.of(np.append(1 - g, -change[1:])),
    )
    return Constants(len(weights), period, cell.table(Wide.concatenate(own)), cell.table(starts), cell.table(scales))
