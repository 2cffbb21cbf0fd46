"""Running a program over every query and pack."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.simd.emitter import aligned_empty, flush_denormals, restore_denormals
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.dp.job import OWN, SHARED, STRIPES, SweepJob
from gapkernel.engines.subsequence.dp.packs import CHUNK, COUNT, FIRST, HEIGHT, PADDING, START, STRIPED, Packs
from gapkernel.engines.subsequence.dp.program import Program
from gapkernel.engines.subsequence.dp.sweep import Sweeps
from gapkernel.engines.subsequence.dp.variants import Variant
from gapkernel.jit import jit

# Which queries meet which targets. Under all but the first, query i is target i. BELOW is TRIANGLE less DIAGONAL.
RECTANGLE, TRIANGLE, DIAGONAL, BELOW = range(4)


def run(
    program: Program,
    queries: Sequences,
    indices: np.ndarray,
    packs: Packs,
    shape: int,
    matches: np.ndarray | None,
    control: np.ndarray,
) -> np.ndarray:
    """The sums by [total · part, query, target], with a single row of queries for DIAGONAL.

    `queries` has the targets' codes or, with soft `matches`, the rows of that table.
    """
    shape_of_out = program.totals * program.variant.parts, 1 if shape == DIAGONAL else len(indices), packs.targets
    out, longest = np.zeros(shape_of_out), int(queries.sizes[indices[-1]])
    launch(program, queries.codes, queries.offsets, indices, packs, shape, matches, control, out, longest)
    return out


def launch(
    program: Program,
    codes: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    packs: Packs,
    shape: int,
    matches: np.ndarray | None,
    control: np.ndarray,
    out: np.ndarray,
    longest: int,
) -> None:
    """Fill `out`. `longest` is the size of the longest query."""
    variant, lanes, tallest = program.variant, program.variant.lanes, packs.tallest
    rows = len(packs.symbols) / lanes * (len(indices), (len(indices) + 1) / 2, 1, (len(indices) - 1) / 2)[shape]
    compare, strip, size = _compiled(variant), variant.strip, lanes * variant.parts
    edge_columns = (longest + 2 * strip) * lanes if tallest > program.chunk else longest + 2 * lanes * strip
    if matches is None:
        matches = np.zeros((0, 0), variant.dtype)
    else:
        matches = np.pad(matches.astype(variant.dtype), (-PADDING, 0))
    # One allocation holds these in turn, each a whole number of vectors but the last.
    state = program.chunk * program.states * size
    profile = state + 3 * program.levels * strip * size
    edge = profile + len(matches) * tallest * lanes * (shape != DIAGONAL)
    scratch = aligned_empty(edge + program.states * variant.parts * edge_columns, variant.dtype)
    compare(
        shape, codes, offsets, indices, packs.symbols, packs.table, program.constants, program.levels, program.period,
        matches, scratch[profile:], scratch, scratch[edge:], scratch[state:], np.empty(2 * program.totals * size),
        control, 1 / max(rows, 1), out,
    )  # fmt: skip


@cache
def _compiled(variant: Variant) -> Any:
    # Numba's cache needs a closure over plain values, and its own types are quickest to find for a string.
    name, lanes, soft = variant.name, variant.lanes, variant.soft
    _VARIANTS[name] = variant

    @jit(variant=name, _nrt=False)
    def compare(  # type: ignore[no-untyped-def]
        shape, codes, offsets, queries, symbols, table, constants, levels,
        period, matches, profile, carry, edge, state, sums, control, progress, out,
    ):  # fmt: skip
        float_mode = flush_denormals()
        for p in range(len(table)):
            top, height, first, count = table[p, START], table[p, HEIGHT], table[p, FIRST], table[p, COUNT]
            mode = STRIPES if table[p, STRIPED] else OWN if shape == DIAGONAL else SHARED
            if soft and mode == SHARED:
                for symbol in range(len(matches)):
                    for k in range(height * lanes):
                        profile[symbol * height * lanes + k] = matches[symbol, symbols[top * lanes + k] - PADDING]
            lowest = 0 if shape == RECTANGLE else first + (shape == BELOW)
            for i in range(lowest, first + 1 if shape == DIAGONAL else len(queries)):
                start = offsets[queries[i]]
                length = height if mode == OWN else offsets[queries[i] + 1] - start
                _query_against_pack(
                    name, mode, codes, start, length, symbols, top, height, table[p, CHUNK], constants, levels, period,
                    matches, matches.shape[1], profile, carry, edge, state, sums, control, progress,
                )  # fmt: skip
                for plane in range(len(out)):
                    for lane in range(count):
                        out[plane, 0 if shape == DIAGONAL else i, first + lane] = sums[plane * lanes + lane]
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
        Sweeps(builder, _VARIANTS[name.literal_value], SweepJob(*values)).query_against_pack()
        return context.get_dummy_value()

    return types.void(name, types.StarArgTuple.from_types(arguments)), codegen
