"""Summing a weight by Hamming distance over all pairs of windows.

The target is read as a ring. Then all diagonals are as long as the query, and neighbouring ones fill a vector even
when there is only one pair of items.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gapkernel.blocks import DONE
from gapkernel.encoding.windows import Windows
from gapkernel.engines.cpu import vectors
from gapkernel.engines.cpu.pulse import stopped
from gapkernel.engines.cpu.windows.sweep import LOOKUP, TABLE, sweep
from gapkernel.jit import jit

# Which queries meet which targets. Under the last two, query i is target i.
RECTANGLE, TRIANGLE, DIAGONAL = range(3)
STEPS = 255  # the most pairs on a diagonal that one sweep takes, so that a byte can count them
BYTE_LENGTH, BYTE_SYMBOLS = 120, 255  # what lanes of one byte hold, beside negative distances and ABSENT


@dataclass(frozen=True, eq=False)
class Counting:
    """How the sweeps count for one kernel: the value is Σ factors[k] · counts[k]."""

    length: int
    lane_type: str
    lanes: int
    levels: int  # the distances that a sweep counts, each in a register, or LOOKUP
    factors: np.ndarray
    tables: np.ndarray  # for LOOKUP, a row for each byte of the weights

    @staticmethod
    def of(length: int, symbols: int, weights: np.ndarray) -> Counting:
        narrow, machine = length <= BYTE_LENGTH and symbols <= BYTE_SYMBOLS, vectors.host()
        if narrow and length < TABLE and weights[0] < 2**24 and machine in (vectors.AVX2, vectors.AVX512):
            digits = np.arange(-(-int(weights[0]).bit_length() // 8))
            table = np.pad(weights.astype(np.int64), (0, TABLE - len(weights))) >> 8 * digits[:, None]
            return Counting(length, "int8", 2 * TABLE, LOOKUP, 256.0**digits, np.tile(table, 2).astype(np.int8))
        lane_type, levels = "int8" if narrow else "int32", 3 if len(weights) in (1, 2, 3, 6) else 5
        return Counting(length, lane_type, machine.lanes(lane_type), levels, weights, np.zeros((0, 0), lane_type))

    def seconds(self, queries: np.ndarray, targets: np.ndarray) -> float:
        """The time for all pairs of items of these sizes."""
        sweeps = np.ceil(targets / self.lanes).sum() * -(-len(self.factors) // max(self.levels, 1))
        return float(sweeps * (queries + 12.0).sum() * (1 + 0.12 * self.levels) * 1e-9)

    def values(
        self, queries: Windows, query_items: np.ndarray, targets: Windows, target_items: np.ndarray,
        strands: int, shape: int, pulse: np.ndarray,
    ) -> np.ndarray:  # fmt: skip
        """The sums over a query's first strand and all of a target's, by [query, target]. DIAGONAL has one row."""
        longest = targets.strands.sizes[target_items].max()
        ring, barred = np.empty((2, longest + STEPS + self.length + self.lanes), self.lane_type)
        out = np.zeros((1 if shape == DIAGONAL else len(query_items), len(target_items)))
        _compiled(self.lanes, self.levels)(
            queries.strands.codes, queries.strands.offsets, queries.runs, query_items,
            targets.strands.codes, targets.strands.offsets, targets.runs, target_items,
            self.length, strands, self.factors, self.tables, shape, np.empty(STEPS + self.length, np.int32),
            ring, barred, np.empty(len(self.factors) + self.levels, np.int64), pulse, out,
        )  # fmt: skip
        return out


@cache
def _compiled(lanes: int, levels: int) -> Any:
    @jit(variant=f"{lanes}_{levels}", _nrt=False)
    def compare(  # type: ignore[no-untyped-def]
        codes, offsets, runs, queries, target_codes, target_offsets, target_runs, targets,
        length, strands, factors, tables, shape, piece, ring, barred, counts, pulse, out,
    ):  # fmt: skip
        mask, copies = (0xFF, 0x01010101) if ring.itemsize == 1 else (-1, 1)
        for j in range(len(targets)):
            origin = target_offsets[targets[j]]
            size = target_offsets[targets[j] + 1] - origin
            if size < length:
                continue
            for k in range(size):
                ring[k], barred[k] = target_codes[origin + k], -(target_runs[origin + k] == 0)
            for k in range(STEPS + length + lanes):
                ring[size + k], barred[size + k] = ring[k], barred[k]
            for i in range(0 if shape == RECTANGLE else j, j + 1 if shape == DIAGONAL else len(queries)):
                at = start = offsets[queries[i]]
                span = (offsets[queries[i] + 1] - start) // strands
                for k in range(len(counts)):
                    counts[k] = 0
                while at <= start + span - length:
                    steps = min(runs[at], STEPS)
                    if steps:
                        if stopped(pulse):
                            return
                        pulse[DONE] = (j + (i + (at - start) / span) / len(queries)) / len(targets)
                        for k in range(steps + length - 1):
                            piece[np.uint64(k)] = (codes[np.uint64(at + k)] & mask) * copies
                        for first in range(0, size, lanes):
                            live = min(size - first, lanes)  # the others would repeat the ring's first diagonals
                            for k in range(0, len(factors), max(levels, 1)):
                                sweep(lanes, levels, piece, ring, barred, tables, counts, first, live, steps, length, k)
                    at += max(steps, 1)
                for k in range(len(factors)):
                    out[0 if shape == DIAGONAL else i, j] += factors[k] * counts[k]

    return compare
