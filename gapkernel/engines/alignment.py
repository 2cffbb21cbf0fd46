"""The local alignment kernel: its recurrence, its engine, and its cell of the vector sweep in `backends/simd`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd import emitter
from gapkernel.backends.simd.cell import UNIT, WEIGHT_BITS, Cell, Constants, Precision, Program, Rows
from gapkernel.backends.simd.comparison import Batch, Comparison, SweepEngine
from gapkernel.backends.simd.emitter import Machine
from gapkernel.backends.simd.sweep import Sweep
from gapkernel.cached import Cache
from gapkernel.core.engine import Hints
from gapkernel.core.options import Options
from gapkernel.encoding.matches import Matches
from gapkernel.encoding.sequences import Sequences, Token
from gapkernel.numerics.wide import Wide, ldexp

# An alignment meets about three float32 roundings of 6e-8 for each symbol of the pair. With this many symbols, the
# worst case leaves room for the final sums and for the norms inside the promised 1e-4.
FLOAT32_SYMBOLS = 200
FLOAT32_LONGEST = 256  # even unrelated proteins overflow a float32 if both are much longer than this
NEXT, GAPPED = range(2)  # the two states: H and Y of a row, and the H above and X of a column

FACTOR_BITS = {"float32": 100, "float64": 1000, "wide": math.inf}  # a float holds the factors this far from 1
VANISHING_BITS = 2200  # a factor below 2^−2200 turns any float into 0, so it may be 0 itself


@dataclass(frozen=True, eq=False)
class AlignmentRecurrence:
    """Z = 1 + Σ M[i, j], where M sums the weights of the local alignments whose last match is s[i] with t[j].

    With o = exp(−gap_open) and e = exp(−gap_extend), a gap of g symbols weighs o · e^(g − 1). The gaps of the two items
    are independent, so the sum over the match before this one is taken along the row and then down the column:

        M[i, j]     = factors[s[i], t[j]] · (1 + H[i − 1, j] + o · X[i, j])
        H[i, j + 1] = M[i, j] + o · Y[i, j]         the alignments that end in row i, and may go on in column j + 1
        Y[i, j + 1] = M[i, j] + e · Y[i, j]         those that are in a gap along the row
        X[i + 1, j] = H[i − 1, j] + e · X[i, j]     those that are in a gap down the column

    Whatever underflows is small beside the 1 that it would be added to. An overflow makes the sum inf or NaN, and that
    pair is computed again in wider arithmetic.
    """

    symbols: tuple[Token, ...]
    factors: np.ndarray  # exp(beta · score)
    gap_open: float  # times beta
    gap_extend: float  # times beta
    beta: float
    log: bool  # whether the value is ln(Z) / beta
    programs: Cache = field(default_factory=Cache)  # kept here, so that they and `factors` go when the kernel does


class AlignmentEngine(SweepEngine):
    hints = Hints(definite=False)

    def __init__(self, recurrence: AlignmentRecurrence, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options, states=2, width=0, weighted=False)
        self.recurrence = recurrence

    @property
    def seconds(self) -> float:
        return self.size_products * (COSTS.alignment_cell + self.soft_seconds) + self.pairs * COSTS.alignment_pair

    def self_seconds(self, items: Sequences) -> float:
        return self.own_seconds(items, COSTS.alignment_cell)

    def compare(self, queries: Sequences, targets: Sequences) -> AlignmentComparison:
        place = {symbol: place for place, symbol in enumerate(self.recurrence.symbols)}
        left, right = (np.array([place[token] for token in side.tokens], np.int64) for side in (queries, targets))
        matches = Matches(left, right, self.recurrence.factors)
        return AlignmentComparison(queries, targets, self.options.dtype, self.room, matches, recurrence=self.recurrence)

    def finished(self, sums: Wide) -> Wide:
        """The kernel's values from Z − 1."""
        sums = sums.settled()
        if not self.recurrence.log:
            return sums + Wide.of(1.0)
        beyond = np.maximum(sums.exponent - 64, 0)  # past 2^64 the 1 no longer counts
        logs = np.log1p(ldexp(sums.mantissa, sums.exponent - beyond)) + beyond * math.log(2)
        return Wide.of(logs) / Wide.of(self.recurrence.beta)


@dataclass(frozen=True, eq=False, kw_only=True)
class AlignmentComparison(Comparison):
    recurrence: AlignmentRecurrence

    def program(self, precision: Precision, batch: Batch) -> Program | None:
        if precision == "float32" and not self._fits_float32(batch):
            return None
        form = precision, emitter.host()
        return self.recurrence.programs(form, partial(program, self.recurrence, *form))

    def _fits_float32(self, batch: Batch) -> bool:
        """A relative error in Z is an absolute one in ln Z, so with `log` the larger self-values allow longer pairs."""
        if min(map(np.median, batch.sizes)) > FLOAT32_LONGEST:
            return False
        allowance = 1.0
        if self.recurrence.log and (matches := self.matches):
            sides = (self.queries.take(batch.rows), matches.left), (self.targets.take(batch.columns), matches.right)
            allowance = max(math.sqrt(math.prod(self._least_log(*side) for side in sides)), 1)
        return sum(map(np.max, batch.sizes)) <= FLOAT32_SYMBOLS * allowance

    def _least_log(self, items: Sequences, places: np.ndarray) -> float:
        """A lower bound on ln Z of each of these items with itself, from its one alignment without a shift or a gap."""
        logs = np.append(np.log(self.recurrence.factors.diagonal())[places][items.codes], 0)
        return max(float(np.add.reduceat(logs, items.offsets[:-1])[items.sizes > 0].min(initial=1e9)), 0)


class Own(NamedTuple):
    """The cell's own constants, as vectors in the emitted code."""

    o: Any
    e: Any


@dataclass(frozen=True, kw_only=True)
class AlignmentCell(Cell):
    """The recurrence of `AlignmentRecurrence`."""

    @property
    def strip(self) -> int:
        """A column holds two states and its total, and about seven registers serve the whole row."""
        return 1 if self.precision == "wide" else min((self.machine.registers - 7) // 3, 6)

    def run(self, sweep: Sweep, rows: Rows) -> None:
        math, lanes, P, total = sweep.math, self.lanes, sweep.P, sweep.total
        o, e = sweep.constants(Own)
        for row, matches in rows:
            slots = [sweep.carry(row, state) for state in (NEXT, GAPPED)]
            H, Y = (math.load(slot, lanes) for slot in slots)
            for j, match in enumerate(matches):
                above, X = P[NEXT, j], P[GAPPED, j]
                M = math.matched(match, math.add(above, math.fma(o, X, sweep.starts[0, j])))
                total[0, j] = math.add(total[0, j], M)
                P[NEXT, j], P[GAPPED, j] = H, math.fma(e, X, above)
                H, Y = math.fma(o, Y, M), math.fma(e, Y, M)
            for slot, number in zip(slots, (H, Y), strict=True):
                math.store(number, slot, lanes)


def program(recurrence: AlignmentRecurrence, precision: Precision, machine: Machine) -> Program | None:
    """The program whose sums are Z − 1, or None if its constants fit no float of this precision."""
    logs, gaps = np.log2(recurrence.factors), np.array([recurrence.gap_open, recurrence.gap_extend])
    # Where a symbol matches itself weakly, the sums start higher, so that small ones keep their digits.
    lost_bits = math.ceil(-logs.diagonal().min(initial=0))
    furthest = max([np.abs(logs).max(initial=0), *(bits for bits in gaps / math.log(2) if bits < VANISHING_BITS)])
    if furthest > FACTOR_BITS[precision] or lost_bits > WEIGHT_BITS[precision]:
        return None

    cell = AlignmentCell(machine=machine, precision=precision, extra_states=1, soft=True)
    unit = UNIT[precision] + lost_bits
    own, starts = cell.table(_exp(-gaps)), cell.table(Wide.of([1.0], unit))
    return Program(cell, Constants(1, 0, own, starts, scales=np.zeros(0, cell.dtype)), -unit)


def _exp(x: np.ndarray) -> Wide:
    """exp(x), for x that may be far below the range of a float."""
    whole = np.where(x < -700, np.floor(x / math.log(2)), 0)
    return Wide.of(np.exp(x - whole * math.log(2)), whole.astype(np.int64))
