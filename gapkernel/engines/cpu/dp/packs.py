"""Targets laid out for vectors: a row of a pack holds one symbol for each lane.

Most packs hold several targets of about one length side by side. A target with no such neighbours is cut into
stripes, one for each lane.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.cpu.dp.variants import Program
from gapkernel.engines.cpu.vectors import aligned_empty
from gapkernel.jit import jit

PADDING = -2  # a query is padded with ABSENT, so the two never match
SWEEP_OVERHEAD = 6  # what starting and ending a sweep costs, in rows
GATHER_COST = 3  # of a soft match in a stripe, against one read from a profile
EDGE_BYTES = 2**25  # past this, targets that need an edge are striped, which needs a lane's share of it

# The columns of `Packs.table`.
START, HEIGHT, CHUNK, FIRST, COUNT, STRIPED = range(6)


class Packs(NamedTuple):
    symbols: np.ndarray  # rows of lanes, as wide as the floats so that a comparison is their mask
    table: np.ndarray  # of each pack: its first row, its rows, the rows of a chunk, its targets, whether it is striped


class Packing(NamedTuple):
    """All that decides how targets are packed."""

    dtype: str
    lanes: int
    chunk: int
    stripe_cost: float  # of a striped row, against a row of targets side by side
    tallest: int  # of packs of targets side by side

    @staticmethod
    def of(program: Program, typical_query: float, longest_query: int, symbols: int = 0) -> Packing:
        """`symbols` is the number of rows in a table of soft matches."""
        variant = program.variant
        # Stripes start one after the other, so a query takes lanes − 1 more sweeps.
        delay = (variant.lanes - 1) * variant.strip / 2 ** int(typical_query + 1).bit_length() * 1.5
        edge_bytes = longest_query * program.states * variant.parts * variant.machine.vector_bytes
        tallest = EDGE_BYTES // max(symbols * variant.machine.vector_bytes, 1)
        if edge_bytes > EDGE_BYTES:
            tallest = min(tallest, program.chunk)
        cost = (1.03 + delay) * (GATHER_COST if variant.soft else 1)
        return Packing(variant.dtype, variant.lanes, program.chunk, cost, tallest)


def pack(items: Sequences, indices: np.ndarray, packing: Packing) -> Packs:
    """Pack these items, which come by ascending size."""
    table = _group(items.sizes[indices], packing)
    size = int(table[-1, START] + table[-1, HEIGHT]) * packing.lanes
    symbols = aligned_empty(size, np.int32 if packing.dtype == "float32" else np.int64)
    _fill(items.codes, items.offsets, indices, table, packing.lanes, symbols)
    return Packs(symbols, table)


def striped(codes: np.ndarray, offsets: np.ndarray, sizes: tuple[int, ...], lanes: int) -> Packs:
    """The first few items of `codes` for float64, each striped in a single chunk."""
    rows, top = [], 0
    for place, size in enumerate(sizes):
        height = -(-size // lanes)
        rows.append((top, height, height, place, 1, True))
        top += height
    table, symbols = np.array(rows), np.empty(top * lanes, np.int64)
    _fill(codes, offsets, np.arange(len(sizes)), table, lanes, symbols)
    return Packs(symbols, table)


def _group(sizes: np.ndarray, packing: Packing) -> np.ndarray:
    """The cheapest way to put consecutive targets side by side or stripe them."""
    lanes = packing.lanes
    side_by_side = np.where(sizes <= packing.tallest, sizes + SWEEP_OVERHEAD, np.inf)
    striped = (sizes / lanes + SWEEP_OVERHEAD) * packing.stripe_cost
    stripes = np.zeros(len(sizes), bool)
    if sizes[-1] > 4 * SWEEP_OVERHEAD:
        best = [0.0] * lanes
        for i, (together, alone) in enumerate(zip(side_by_side.tolist(), striped.tolist(), strict=True)):
            together, alone = best[-lanes] + together, best[-1] + alone
            best.append(min(together, alone))
            stripes[i] = alone < together
    lasts, last = [], len(sizes) - 1
    while last >= 0:
        lasts.append(last)
        last -= 1 if stripes[last] else lanes
    ends = np.array(lasts[::-1]) + 1
    counts, stripes = np.diff(ends, prepend=0), stripes[ends - 1]
    heights = -(-sizes[ends - 1] // np.where(stripes, lanes, 1))
    chunks = np.maximum(-(-heights // packing.chunk), 1)
    chunk = np.maximum(-(-heights // chunks), 1)
    heights = np.where(stripes, chunks * chunk, heights)
    return np.stack([np.cumsum(heights) - heights, heights, chunk, ends - counts, counts, stripes], axis=1)


@jit
def _fill(
    codes: np.ndarray, offsets: np.ndarray, indices: np.ndarray, table: np.ndarray, lanes: int, symbols: np.ndarray
) -> None:
    for k in range(len(symbols)):
        symbols[k] = PADDING
    for p in range(len(table)):
        for member in range(table[p, COUNT]):
            item, chunk = indices[table[p, FIRST] + member], table[p, CHUNK]
            start = offsets[item]
            for position in range(offsets[item + 1] - start):
                row, lane = position, member
                if table[p, STRIPED]:  # in each chunk, the first stripe goes to the last lane
                    stripe = position // chunk
                    row, lane = stripe // lanes * chunk + position % chunk, lanes - 1 - stripe % lanes
                symbols[(table[p, START] + row) * lanes + lane] = codes[start + position]
