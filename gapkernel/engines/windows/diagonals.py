"""Summing a weight by Hamming distance over all pairs of windows.

The row item is read as a ring, with its end joined to its start. Every diagonal is then as long as the column item, so
neighbouring diagonals fill a vector even when there is only one pair of items. For each arc of the ring, a table says
how each symbol of a column changes the distances on that arc's diagonals. One table serves all the columns.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd import emitter
from gapkernel.core.tile import DONE
from gapkernel.encoding.sequences import ABSENT
from gapkernel.encoding.windows import Windows
from gapkernel.engines.windows.sweep import FEW, TABLE, sweep
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.jit import jit

# Each row is compared with every column, with those up to its own place, or with the one at its own place alone.
RECTANGLE, TRIANGLE, DIAGONAL = range(3)
STEPS = 255  # the most pairs on a diagonal that one sweep takes, so that a byte can count them
ARC = 256  # the diagonals that one table serves
# Where weights are looked up, one sweep takes a whole arc, in the fewest of these vectors that cover it. They share
# the look-ups of the column's symbols. Seven are as many as the registers hold, so the arc is then shorter.
ABREAST = (7, 4, 2)
LOOKUP_ARC = ABREAST[0] * 2 * TABLE
SWEEP_OVERHEAD = 8  # what starting and ending a sweep costs, in steps
# The longest windows for lanes of 8 and 16 bits. A lane goes down to −3 · length − 2, and must not wrap round.
BYTE_LENGTH, MOST_LENGTH = 80, 10_000
_LEVELS = {1: 3, 2: 3, 3: 3, 4: 4, 6: 3}  # the distances that a sweep counts, by their number in all; otherwise 5


@dataclass(frozen=True, eq=False)
class Counting:
    """How the sweeps count for one kernel: the value is Σ factors[k] · counts[k]."""

    length: int
    lane_type: str
    lanes: int
    levels: int  # the counts that one sweep keeps, each in a register
    lookup: bool  # whether a count sums one byte of the pairs' weights; otherwise it counts the pairs at one distance
    factors: np.ndarray
    tables: np.ndarray  # with `lookup`, a row for each byte of the weights, and one with the weights capped at 255

    @staticmethod
    def of(weighting: Weighting) -> Counting:
        return Counting._on(emitter.host(), weighting)

    @staticmethod
    @lru_cache(64)
    def _on(machine: emitter.Machine, weighting: Weighting) -> Counting:
        length, weights = weighting.length, weighting.weights[0]
        whole = weights[0] < 2**24 and (weights == np.abs(np.rint(weights))).all()
        if length < TABLE and whole and machine in (emitter.AVX2, emitter.AVX512):
            digits = np.arange(-(-int(weights[0]).bit_length() // 8))
            padded = np.pad(weights.astype(np.int64), (0, TABLE - len(weights)))
            table = np.vstack([padded >> 8 * digits[:, None], padded.clip(max=255)])
            return Counting(
                length, "int8", 2 * TABLE, len(digits), True, 256.0**digits, np.tile(table, 2).astype(np.int8)
            )
        lane_type, levels = "int8" if length <= BYTE_LENGTH else "int16", _LEVELS.get(len(weights), 5)
        return Counting(
            length, lane_type, machine.lanes(lane_type), levels, False, weights, np.zeros((0, 0), lane_type)
        )

    def seconds(self, sizes: np.ndarray, strands: int, symbols: int) -> tuple[np.ndarray, np.ndarray]:
        """A factor for each of these sizes as a row, and one as a column. Their product is the time of a pair."""
        vectors, windows = np.ceil(strands * sizes / self.lanes), (sizes - self.length + 1).clip(0)
        step = COSTS.window_many_symbols * (symbols >= FEW)
        if self.lookup:  # the vectors of an arc share each step's look-ups
            across = vectors * (step + COSTS.window_lookup) + np.ceil(strands * sizes / LOOKUP_ARC) * COSTS.window_arc
        else:
            passes = -(-len(self.factors) // self.levels)
            across = vectors * (step + COSTS.window_step + COSTS.window_level * self.levels) * passes
        steps = windows + np.ceil(windows / STEPS) * (SWEEP_OVERHEAD + self.length / 2)
        return across * (windows > 0), steps

    def values(
        self, rows: Windows, row_items: np.ndarray, columns: Windows, column_items: np.ndarray,
        strands: int, shape: int, control: np.ndarray,
    ) -> np.ndarray:  # fmt: skip
        """The sum for each pair, over all the row's strands and the column's first. DIAGONAL gives one column."""
        symbols = len(columns.strands.tokens)
        out = np.zeros((len(row_items), 1 if shape == DIAGONAL else len(column_items)))
        changes = np.empty(changes_shape(self.length, symbols), self.lane_type)
        reach = min(columns.strands.sizes[column_items].max() // strands, STEPS + self.length)
        _compiled(self.lanes, self.levels, self.lookup)(
            rows.strands.codes, rows.strands.offsets, rows.runs, row_items,
            columns.strands.codes, columns.strands.offsets, columns.runs, column_items,
            self.length, strands, reach, self.factors, self.tables, shape, np.zeros(symbols + 1, np.int64), changes,
            np.empty(ARC, self.lane_type), np.zeros(len(self.factors) + self.levels, np.int64), control, out,
        )  # fmt: skip
        return out


def changes_shape(length: int, symbols: int) -> tuple[int, int, int]:
    """The table has one row for the symbols that an arc lacks, and one for each that it holds, or for each pair."""
    width = ARC + STEPS + length
    return max(min(symbols, width) + 1, FEW * (FEW + 1)), 2, width


@jit(_nrt=False)
def _tabulate(ring, runs, first, live, places, length, row_of, changes, starts):  # type: ignore[no-untyped-def]
    """Fill in the table of the arc that starts at ring[first], and return whether it has rows for pairs of symbols.

    `row_of[code + 1]` becomes the offset of the symbol's row, and must be 0 before.

    A diagonal starts at the full distance, and a symbol that matches takes 1 off while it is in the window. A penalty
    keeps the distance negative at a window that does not count, and on the diagonals past the `live` ones.
    """
    penalty, rows, at = length + 1, 1, first
    for k in range(places):
        barred, at = runs[at] == 0, at + 1 if at + 1 < len(ring) else 0
        changes[0, 0, k], changes[0, 1, k] = 0, penalty * (np.int64(barred) - (runs[at] == 0))
        if k < ARC:
            starts[k] = length - penalty * (np.int64(barred) + (k >= live))
    at = first
    for k in range(places):
        code, at = ring[at], at + 1 if at + 1 < len(ring) else 0
        if code == ABSENT:
            continue
        if row_of[code + 1] == 0:
            for place in range(places):
                changes[rows, 0, place], changes[rows, 1, place] = 0, changes[0, 1, place]
            row_of[code + 1], rows = rows * changes[0].size, rows + 1
        changes.flat[row_of[code + 1] + k] -= 1
        changes.flat[row_of[code + 1] + changes.shape[2] + k] += 1
    for gained in range(rows if rows <= FEW else 0):
        for lost in range(rows):
            both, gain, loss = changes[FEW * (1 + gained) + lost, 0], changes[gained, 0, length:], changes[lost, 1]
            for k in range(places - length):
                both[k] = gain[k] + loss[k]
    return rows <= FEW


@cache
def _compiled(lanes: int, levels: int, lookup: bool) -> Any:
    (wide, middle, narrow), most = ABREAST, LOOKUP_ARC if lookup else ARC

    @jit(variant=f"{lanes}_{levels}_{lookup}", _nrt=False)
    def compare(  # type: ignore[no-untyped-def]
        row_codes, row_offsets, row_runs, rows, codes, offsets, runs, columns,
        length, strands, reach, factors, tables, shape, row_of, changes, starts, counts, control, out,
    ):  # fmt: skip
        arrays, width = (codes, row_of, changes, starts, tables, counts), changes.shape[2]
        for i in range(len(rows)):
            origin, end = row_offsets[rows[i]], row_offsets[rows[i] + 1]
            ring, ring_runs = row_codes[origin:end], row_runs[origin:end]
            for arc in range(0, len(ring) * (len(ring) >= length), most):
                control[DONE], live = (i + arc / len(ring)) / len(rows), min(len(ring) - arc, most)
                places = (most if lookup and live > lanes else live + -live % lanes) + reach
                paired = _tabulate(ring, ring_runs, arc, live, places, length, row_of, changes, starts)
                for j in range(i if shape == DIAGONAL else 0, len(columns) if shape == RECTANGLE else i + 1):
                    at = offsets[columns[j]]
                    last = at + (offsets[columns[j] + 1] - at >> strands - 1) - length
                    while at <= last:
                        if stopped(control):
                            return
                        steps = min(runs[at], STEPS)
                        for first in range(0, live if steps else 0, most if lookup else lanes):
                            for k in range(0, len(factors), levels):
                                place = at, first, steps, length, width, paired, k
                                if not lookup or live <= lanes:
                                    sweep(lanes, 1, levels, lookup, arrays, place)
                                elif live <= narrow * lanes:
                                    sweep(lanes, narrow, levels, lookup, arrays, place)
                                elif live <= middle * lanes:
                                    sweep(lanes, middle, levels, lookup, arrays, place)
                                else:
                                    sweep(lanes, wide, levels, lookup, arrays, place)
                        at += max(steps, 1)
                    for k in range(len(factors)):
                        out[i, 0 if shape == DIAGONAL else j] += factors[k] * counts[k]
                        counts[k] = 0
                for k in range(min(places, len(ring))):
                    row_of[ring[(arc + k) % len(ring)] + 1] = 0

    return compare
