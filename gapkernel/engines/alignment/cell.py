"""The local alignment recurrence as a cell of the sweep, and the constants that it reads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gapkernel.backends.simd.cell import (
    COLUMN_BITS,
    UNIT,
    WEIGHT_BITS,
    Cell,
    Precision,
    Program,
    Row,
    Variant,
    constant_table,
)
from gapkernel.backends.simd.emitter import Machine
from gapkernel.backends.simd.sweep import Sweep
from gapkernel.engines.alignment.recurrence import AlignmentRecurrence
from gapkernel.numerics.wide import Wide

OPEN, EXTEND, ROW_OPEN = range(1, 4)  # places among the constants
NEXT, GAPPED = range(2)  # the two states: H and Y of a row, and the H above and X of a column

FACTOR_BITS = {"float32": 100, "float64": 1000, "wide": math.inf}  # a float holds the factors this far from 1
VANISHING_BITS = 2200  # a factor below 2^−2200 turns any float into 0, so it may be 0 itself
LONGEST_PERIOD = 96


@dataclass(frozen=True, kw_only=True)
class AlignmentVariant(Variant):
    """When it is `scaled`, column j holds its state times e^−j, so Y needs no multiplying by e.

    Moving to the next column then divides by e, which is included in the table of matches and in ROW_OPEN.
    """

    def cell(self, sweep: Sweep) -> Cell:
        return AlignmentCell(sweep)

    @property
    def strip(self) -> int:
        """A column holds two states and its total, and about seven registers serve the whole row."""
        return 1 if self.precision == "wide" else min((self.machine.registers - 7) // 3, 6)


class AlignmentCell(Cell):
    """The recurrence of `AlignmentRecurrence`."""

    sweep: Sweep
    levels = starts = 1
    states = 2

    def run(self, rows: Iterator[Row]) -> None:
        sweep, math, lanes = self.sweep, self.sweep.math, self.sweep.emit.lanes
        P, total = sweep.P, sweep.total
        o, e, row_open = (math.broadcast(sweep.job.constants, place) for place in (OPEN, EXTEND, ROW_OPEN))
        for row, matches in rows:
            slots = [sweep.carry(row, state) for state in (NEXT, GAPPED)]
            H, Y = (math.load(slot, lanes) for slot in slots)
            for j, match in enumerate(matches):
                above, X = P[NEXT, j], P[GAPPED, j]
                M = math.matched(match, math.add(above, math.fma(o, X, sweep.starts[0, j])))
                total[0, j] = math.add(total[0, j], M)
                P[NEXT, j], P[GAPPED, j] = H, math.fma(e, X, above)
                H, Y = math.fma(row_open, Y, M), math.add(Y, M) if sweep.variant.scaled else math.fma(e, Y, M)
            for slot, number in zip(slots, (H, Y), strict=True):
                math.store(number, slot, lanes)


@lru_cache(maxsize=64)
def program(recurrence: AlignmentRecurrence, precision: Precision, machine: Machine) -> Program | None:
    """The program whose sums are Z − 1, or None if its constants fit no float of this precision."""
    logs = np.log2(recurrence.factors)
    gap_bits = [gap / math.log(2) for gap in (recurrence.gap_open, recurrence.gap_extend)]
    # Where a symbol matches itself weakly, the sums start higher, so that small ones keep their digits.
    lost_bits = math.ceil(-logs.diagonal().min(initial=0))
    furthest = max([np.abs(logs).max(initial=0), *(bits for bits in gap_bits if bits < VANISHING_BITS)])
    if furthest > FACTOR_BITS[precision] or lost_bits > WEIGHT_BITS[precision]:
        return None

    variant = AlignmentVariant(machine=machine, precision=precision, soft=True)
    # The values grow along the diagonal, so the scales take less of the range than they may.
    period = int(min(COLUMN_BITS[precision] / 4 / max(gap_bits[1], 1e-9), LONGEST_PERIOD))
    period -= period % variant.strip
    variant, period = replace(variant, scaled=period > 0), period or variant.strip
    step = recurrence.gap_extend * variant.scaled
    columns = step * np.arange(period)
    header = [-step * period, -recurrence.gap_open, -recurrence.gap_extend, step - recurrence.gap_open, 0]
    numbers = _exp(np.append(header, np.stack([columns, -columns, columns - step], axis=1)))
    exponent = -UNIT[precision] - lost_bits
    numbers.exponent[len(header) + 2 :: 3] -= exponent  # of the starts
    constants = constant_table([numbers], variant)
    return Program(
        variant=variant,
        levels=1,
        states=2,
        period=period,
        constants=constants,
        exponent=exponent,
        match_gain=math.exp(step),
    )


def _exp(x: np.ndarray) -> Wide:
    """exp(x), for x that may be far below the range of a float."""
    whole = np.where(x < -700, np.floor(x / math.log(2)), 0)
    return Wide.of(np.exp(x - whole * math.log(2)), whole.astype(np.int64))
