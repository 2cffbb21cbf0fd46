"""Targets laid out for vectors: a row of a pack holds one symbol for each lane.

Most packs hold several targets of about one length side by side. A target with no such neighbours is cut into
stripes, one for each lane.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gapkernel.backends.simd.cell import Program, Variant
from gapkernel.backends.simd.emitter import aligned_empty
from gapkernel.encoding.sequences import Sequences
from gapkernel.jit import jit

PADDING = -2  # a query is padded with ABSENT, so the two never match
SWEEP_OVERHEAD = 6  # what starting and ending a sweep costs, in rows
GATHER_COST = 3  # how much longer a soft match takes in a stripe than when it is read from a profile
SYMBOL_TYPE = {"float32": np.int32, "float64": np.int64}  # as wide as the floats, so that a comparison is their mask

# The columns of `Packs.table`.
START, HEIGHT, CHUNK, FIRST, COUNT, STRIPED = range(6)


class Packs(NamedTuple):
    symbols: np.ndarray  # rows of lanes
    table: np.ndarray  # of each pack: its first row, its rows, the rows of a chunk, its targets, whether it is striped
    targets: int
    tallest: int  # of the packs that are not striped


class Packing(NamedTuple):
    """All that decides how targets are packed."""

    dtype: str
    lanes: int
    chunk: int
    stripe_cost: float  # of a striped row, against a row of targets side by side
    tallest: int  # of packs of targets side by side

    @staticmethod
    def of(program: Program, typical_query: float, longest_query: int, room: int, symbols: int) -> Packing:
        """`symbols` is the number of rows in a profile of soft matches.

        A target is striped if its profile or its edge would take more than `room` bytes. Stripes need no profile, and
        only one lane's share of the edge.
        """
        variant = program.variant
        # Stripes start one after the other, so a query takes lanes − 1 more sweeps.
        # Queries count as one of three sizes, so that a prepared collection needs few packings.
        delay = (
            (variant.lanes - 1) * variant.strip / (16 if typical_query < 40 else 100 if typical_query < 300 else 1000)
        )
        edge_bytes = longest_query * program.states * variant.parts * variant.machine.vector_bytes
        tallest = room // max(symbols * variant.machine.vector_bytes, 1)
        if edge_bytes > room:
            tallest = min(tallest, program.chunk)
        cost = (1.03 + delay) * (GATHER_COST if variant.soft else 1)
        return Packing(variant.dtype, variant.lanes, program.chunk, cost, tallest)


def pack(items: Sequences, indices: np.ndarray, packing: Packing) -> Packs:
    """Pack these items, which come by ascending size."""
    table = np.empty((len(indices), 6), np.int64)
    first, tallest = _group(items.sizes[indices], *packing[1:], np.empty(len(indices) + packing.lanes), table)
    table = table[first:].copy()
    size = int(table[-1, START] + table[-1, HEIGHT]) * packing.lanes
    symbols = aligned_empty(size, SYMBOL_TYPE[packing.dtype])
    _fill(items.codes, items.offsets, indices, table, packing.lanes, symbols)
    return Packs(symbols, table, len(indices), tallest)


def partners(items: Sequences, indices: np.ndarray, packs: Packs, lanes: int) -> Packs:
    """A query for each of the packs' targets, in the same lane. Striped targets read their query where it lies."""
    table = packs.table.copy()
    table[:, HEIGHT] = np.maximum.reduceat(items.sizes[indices], table[:, FIRST]) * (1 - table[:, STRIPED])
    table[:, START] = table[:, HEIGHT].cumsum() - table[:, HEIGHT]
    table[:, COUNT] *= 1 - table[:, STRIPED]
    symbols = aligned_empty(int(table[:, HEIGHT].sum()) * lanes, packs.symbols.dtype)
    _fill(items.codes, items.offsets, indices, table, lanes, symbols)
    return Packs(symbols, table, len(indices), 0)


def striped(codes: np.ndarray, offsets: np.ndarray, sizes: tuple[int, ...], variant: Variant) -> Packs:
    """The first few items of `codes`, each striped in a single chunk."""
    rows, top, lanes = [], 0, variant.lanes
    for place, size in enumerate(sizes):
        height = -(-size // lanes)
        rows.append((top, height, height, place, 1, True))
        top += height
    table, symbols = np.array(rows), np.empty(top * lanes, SYMBOL_TYPE[variant.dtype])
    _fill(codes, offsets, np.arange(len(sizes)), table, lanes, symbols)
    return Packs(symbols, table, len(sizes), 0)


@jit(_nrt=False)
def _group(
    sizes: np.ndarray, lanes: int, chunk: int, stripe_cost: float, limit: int, best: np.ndarray, table: np.ndarray
) -> tuple[int, int]:
    """Put the cheapest grouping in the last rows of `table`. Returns the first of those, and the tallest pack."""
    for i in range(-lanes, len(sizes)):  # best[lanes + i] is the least cost of targets 0 to i
        best[lanes + i] = 0
        if i >= 0:
            together = best[i] + sizes[i] + SWEEP_OVERHEAD
            alone = best[lanes + i - 1] + (sizes[i] / lanes + SWEEP_OVERHEAD) * stripe_cost
            table[i, STRIPED] = alone < together or sizes[i] > limit
            best[lanes + i] = alone if table[i, STRIPED] else together
    p, end, tallest = len(sizes), len(sizes), 0
    while end > 0:
        p, height, stripes = p - 1, sizes[end - 1], table[end - 1, STRIPED]
        count = 1 if stripes else lanes if end > lanes else end
        if stripes:
            height = (height + lanes - 1) // lanes
        elif height > tallest:
            tallest = height
        chunks = (height + chunk - 1) // chunk + (height == 0)
        table[p, CHUNK] = (height + chunks - 1) // chunks + (height == 0)
        table[p, HEIGHT] = chunks * table[p, CHUNK] if stripes else height
        end -= count
        table[p, FIRST], table[p, COUNT], table[p, STRIPED] = end, count, stripes
    for k in range(p, len(sizes)):
        table[k, START] = table[k - 1, START] + table[k - 1, HEIGHT] if k > p else 0
    return p, tallest


@jit(_nrt=False)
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
