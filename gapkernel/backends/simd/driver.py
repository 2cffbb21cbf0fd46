"""Laying targets out in packs, and running a program over every query and pack.

A row of a pack holds one symbol for each lane. Most packs hold several targets of about one length side by side. A
target with no such neighbours is cut into stripes, one for each lane.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.simd.cell import PADDING, Program, Variant
from gapkernel.backends.simd.emitter import aligned_empty, flush_denormals, restore_denormals
from gapkernel.backends.simd.sweep import PAIRS, SHARED, STATE_TABLES, STRIPES, Sweep, SweepJob
from gapkernel.encoding.sequences import Sequences
from gapkernel.jit import jit

SWEEP_OVERHEAD = 6  # what starting and ending a sweep costs, in rows
GATHER_COST = 3  # how much longer a soft match takes in a stripe than when it is read from a profile
SYMBOL_TYPE = {"float32": np.int32, "float64": np.int64}  # as wide as the floats, so that a comparison is their mask

# The columns of `Packs.table`.
START, HEIGHT, CHUNK, FIRST, COUNT, STRIPED = range(6)

# Which queries meet which targets. Under RECTANGLE all of them do. Under PAIRED, query i meets only target i. Under
# TRIANGLE it meets the targets up to i, and under BELOW those before i.
RECTANGLE, TRIANGLE, PAIRED, BELOW = range(4)

_NO_TABLE = {dtype: np.zeros((0, 0), dtype) for dtype in ("float32", "float64")}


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


def pack_targets(items: Sequences, indices: np.ndarray, packing: Packing) -> Packs:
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
    """Group targets of ascending `sizes` into packs, by dynamic programming over the rows that they take to sweep.

    Each target either is striped, or ends a pack of `lanes` neighbours, which is as tall as that target. A target above
    `limit` is always striped. The packs are written to the last rows of `table`, from the tallest down. Returns the
    first of those rows, and the height of the tallest pack that is not striped.
    """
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
        # Chunks of equal height, and at least one of at least one row.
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


class Queries(NamedTuple):
    """Query i is item indices[i] of `codes`, which are the targets' codes or the rows of a table of soft matches."""

    codes: np.ndarray
    offsets: np.ndarray
    indices: np.ndarray
    longest: int
    partners: Packs | None = None  # for PAIRED, each query in the lane of its target; None if they are the targets


class Factors(NamedTuple):
    """What symbols weigh, where the variant reads it."""

    matches: np.ndarray | None = None  # by [target symbol, query symbol], after a row and a column for each padding
    weights: np.ndarray = _NO_TABLE["float64"]  # by [query symbol, MATCH or GAP]
    target_gaps: np.ndarray | None = None  # by target symbol


def run(
    program: Program,
    queries: Queries,
    packs: Packs,
    shape: int,
    factors: Factors,
    control: np.ndarray,
    share: float = 1.0,
    edge: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The sums by [total · part, query, target], with one row of queries for PAIRED, and the edge that was left.

    `share` is added to the control's progress. Given the `edge` of the run before, one striped target continues it.
    """
    variant, count, tallest = program.variant, len(queries.indices), packs.tallest
    lanes, strip, size = variant.lanes, variant.strip, variant.lanes * variant.parts
    queries_met = {RECTANGLE: count, TRIANGLE: (count + 1) / 2, PAIRED: 1, BELOW: (count - 1) / 2}[shape]  # on average
    rows = len(packs.symbols) / lanes * queries_met
    matches = _NO_TABLE[variant.dtype] if factors.matches is None else factors.matches
    row_gaps = _NO_TABLE[variant.dtype]
    if factors.target_gaps is not None:
        row_gaps = factors.target_gaps.take(packs.symbols[None], mode="clip").astype(variant.dtype, copy=False)
    edge_columns = (
        (queries.longest + 2 * strip) * lanes if tallest > program.chunk else queries.longest + 2 * lanes * strip
    )
    # One allocation holds the carry, the state, the profile and the edge. These are where the last three start.
    state = program.chunk * program.states * size
    profile = state + len(STATE_TABLES) * program.levels * strip * size
    end = profile + matches.shape[1] * tallest * lanes * (shape != PAIRED)
    resumes = edge is not None
    scratch = aligned_empty(end + (not resumes) * program.states * variant.parts * edge_columns, variant.dtype)
    edge, partners = scratch[end:] if edge is None else edge, queries.partners or packs
    out = np.zeros((program.totals * variant.parts, 1 if shape == PAIRED else count, packs.targets))
    # `SweepJob` describes the arguments. They are not in records, since building those would slow one short pair.
    _compiled(variant)(
        shape, queries.codes, queries.offsets, queries.indices, partners.symbols, partners.table, packs.symbols,
        packs.table, resumes, program.constants, program.levels, program.period, matches, scratch[profile:],
        factors.weights, row_gaps, scratch, edge, scratch[state:], np.empty(2 * program.totals * size), control,
        share / max(rows, 1), out,
    )  # fmt: skip
    return out, edge


@cache
def _compiled(variant: Variant) -> Any:
    # Numba's cache needs a closure over plain values, and its own types are quickest to find for a string.
    name, lanes, soft = variant.name, variant.lanes, variant.soft
    _VARIANTS[name] = variant

    @jit(variant=name, _nrt=False)
    def compare(  # type: ignore[no-untyped-def]
        shape, codes, offsets, queries, partners, partner_table, symbols, table, resumes, constants, levels, period,
        matches, profile, weights, row_gaps, carry, edge, state, sums, control, progress, out,
    ):  # fmt: skip
        float_mode = flush_denormals()
        for p in range(len(table)):
            top, height, first, count = table[p, START], table[p, HEIGHT], table[p, FIRST], table[p, COUNT]
            mode = STRIPES if table[p, STRIPED] else PAIRS if shape == PAIRED else SHARED
            if soft and mode == SHARED:
                # The profile holds each query symbol's matches with the whole pack, so the sweep needs no gather.
                for symbol in range(matches.shape[1]):
                    for k in range(height * lanes):
                        target = np.uint64(symbols[np.uint64(top * lanes + k)] - PADDING)
                        profile[np.uint64(symbol * height * lanes + k)] = matches[target, np.uint64(symbol)]
            lowest = 0 if shape == RECTANGLE else first + (shape == BELOW)
            for i in range(lowest, first + 1 if shape == PAIRED else len(queries)):
                start, length = offsets[queries[i]], offsets[queries[i] + 1] - offsets[queries[i]]
                if mode == PAIRS:
                    start, length = partner_table[p, START], partner_table[p, HEIGHT]
                _query_against_pack(
                    name, mode, codes, partners, start, length, symbols, top, height, table[p, CHUNK], resumes,
                    constants, levels, period, matches, matches.shape[1], profile, weights, row_gaps, carry, edge,
                    state, sums, control, progress,
                )  # fmt: skip
                for plane in range(len(out)):
                    for lane in range(count):
                        out[plane, 0 if shape == PAIRED else i, first + lane] = sums[plane * lanes + lane]
        restore_denormals(float_mode)

    return compare


_VARIANTS: dict[str, Variant] = {}


@intrinsic(prefer_literal=True)
def _query_against_pack(_: Any, name: Any, *arguments: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = (
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, args[1]), strict=True)
        )
        Sweep(builder, _VARIANTS[name.literal_value], SweepJob(*values)).query_against_pack()
        return context.get_dummy_value()

    return types.void(name, types.StarArgTuple.from_types(arguments)), codegen
