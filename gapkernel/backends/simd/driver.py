"""Running a program over every query and pack."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.simd.cell import Program, Variant
from gapkernel.backends.simd.emitter import aligned_empty, flush_denormals, restore_denormals
from gapkernel.backends.simd.job import PAIRS, SHARED, STRIPES, SweepJob
from gapkernel.backends.simd.packs import CHUNK, COUNT, FIRST, HEIGHT, PADDING, START, STRIPED, Packs
from gapkernel.backends.simd.sweep import STATE_TABLES, Sweep
from gapkernel.jit import jit

# Which queries meet which targets. Under RECTANGLE all of them do. Under PAIRED, query i meets only target i. Under
# TRIANGLE it meets the targets up to i, and under BELOW those before i.
RECTANGLE, TRIANGLE, PAIRED, BELOW = range(4)

_NO_TABLE = {dtype: np.zeros((0, 0), dtype) for dtype in ("float32", "float64")}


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
    rows = len(packs.symbols) / lanes * (count, (count + 1) / 2, 1, (count - 1) / 2)[shape]
    matches = _NO_TABLE[variant.dtype] if factors.matches is None else factors.matches
    row_gaps = _NO_TABLE[variant.dtype]
    if factors.target_gaps is not None:
        row_gaps = factors.target_gaps.take(packs.symbols[None], mode="clip").astype(variant.dtype, copy=False)
    edge_columns = (
        (queries.longest + 2 * strip) * lanes if tallest > program.chunk else queries.longest + 2 * lanes * strip
    )
    # One allocation holds the carry and then these, each but the last a whole number of vectors.
    state = program.chunk * program.states * size
    profile = state + len(STATE_TABLES) * program.levels * strip * size
    end = profile + matches.shape[1] * tallest * lanes * (shape != PAIRED)
    resumes = edge is not None
    scratch = aligned_empty(end + (not resumes) * program.states * variant.parts * edge_columns, variant.dtype)
    edge, partners = scratch[end:] if edge is None else edge, queries.partners or packs
    out = np.zeros((program.totals * variant.parts, 1 if shape == PAIRED else count, packs.targets))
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
                for symbol in range(matches.shape[1]):  # the pack's few rows of the table are each read in order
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
