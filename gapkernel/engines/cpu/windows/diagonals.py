"""Counting pairs of windows by their Hamming distance, a vector of diagonals at a time.

Along a diagonal, a pair of windows differs from the one before by a symbol gained and a symbol lost, so a pair costs
the same at any length. The target is read as a ring. Then all diagonals are as long as the query, and neighbouring
ones fill a vector even when there is only one pair of items.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.blocks import DONE
from gapkernel.encoding.windows import Windows
from gapkernel.engines.cpu import vectors
from gapkernel.engines.cpu.pulse import stopped
from gapkernel.engines.cpu.vectors import I64, Emitter
from gapkernel.jit import jit

# Which queries meet which targets. Under the last two, query i is target i.
RECTANGLE, TRIANGLE, DIAGONAL = range(3)
STEPS = 255  # the most pairs on a diagonal that one sweep takes, so that a byte can count them
BYTE_LIMIT = 250  # the most symbols, and the longest window, that a lane of one byte holds beside its markers


def lane_type(length: int, symbols: int) -> str:
    return "int8" if max(length, symbols) <= BYTE_LIMIT else "int32"


def distances_per_sweep(distances: int) -> int:
    """Each has a counter in a register. Only two forms are compiled."""
    return 3 if distances <= 3 or distances == 6 else 5


def weighted_pairs(
    queries: Windows, query_items: np.ndarray, targets: Windows, target_items: np.ndarray,
    length: int, strands: int, weights: np.ndarray, shape: int, pulse: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Σ weights[distance] over the windows of a query's first strand and all of a target's, by [query, target].

    DIAGONAL gives a single row.
    """
    kind, levels = lane_type(length, len(targets.strands.tokens)), distances_per_sweep(len(weights))
    lanes = vectors.host().lanes(kind)
    ring = np.empty((2, targets.strands.sizes[target_items].max() + STEPS + length + lanes), kind)
    out = np.zeros((1 if shape == DIAGONAL else len(query_items), len(target_items)))
    _compiled(lanes, levels)(
        queries.strands.codes, queries.strands.offsets, queries.runs, query_items,
        targets.strands.codes, targets.strands.offsets, targets.runs, target_items,
        length, strands, weights, shape, *ring, np.empty(STEPS + length, kind),
        np.empty(len(weights) + levels, np.int64), pulse, out,
    )  # fmt: skip
    return out


@cache
def _compiled(lanes: int, levels: int) -> Any:
    @jit(variant=f"{lanes}_{levels}", _nrt=False)
    def compare(  # type: ignore[no-untyped-def]
        codes, offsets, runs, queries, target_codes, target_offsets, target_runs, targets,
        length, strands, weights, shape, ring, barred, piece, counts, pulse, out,
    ):  # fmt: skip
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
                for distance in range(len(counts)):
                    counts[distance] = 0
                while at <= start + span - length:
                    steps = min(runs[at], STEPS)
                    if steps:
                        if stopped(pulse):
                            return
                        pulse[DONE] = (j + (i + (at - start) / span) / len(queries)) / len(targets)
                        for k in range(steps + length - 1):
                            piece[np.uint64(k)] = codes[np.uint64(at + k)]
                        for first in range(0, size, lanes):
                            for least in range(0, len(weights), levels):
                                _sweep(lanes, levels, piece, ring, barred, counts, first, size, steps, length, least)
                    at += max(steps, 1)
                for distance in range(len(weights)):
                    out[0 if shape == DIAGONAL else i, j] += weights[distance] * counts[distance]

    return compare


@intrinsic(prefer_literal=True)
def _sweep(_: Any, lanes: Any, levels: Any, *arguments: Any) -> Any:
    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        values = (
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, args[2]), strict=True)
        )
        _emit_sweep(Emitter(builder, lanes.literal_value), levels.literal_value, *values)
        return context.get_dummy_value()

    return types.void(lanes, levels, types.StarArgTuple.from_types(arguments)), codegen


def _emit_sweep(
    emit: Emitter, levels: int, piece: Any, ring: Any, barred: Any, counts: Any,
    first: Any, size: Any, steps: Any, length: Any, least: Any,
) -> None:  # fmt: skip
    """Add to counts[least : least + levels] the pairs on the diagonals that start at ring[first : first + lanes]."""
    builder, element = emit.builder, piece.type.pointee
    vector = ir.VectorType(element, emit.lanes)

    def load(pointer: Any, step: Any) -> Any:
        return builder.load(builder.bitcast(emit.at(pointer, first, step), vector.as_pointer()), align=1)

    def equal(a: Any, b: Any) -> Any:
        """−1 where equal, and otherwise 0."""
        return builder.sext(builder.icmp_signed("==", a, b), vector)

    def matches(step: Any) -> Any:
        return equal(emit.splat(builder.load(emit.at(piece, step))), load(ring, step))

    distance = emit.variable(emit.splat(builder.trunc(builder.sub(length, least), element)))
    counters = [emit.variable(emit.constant(element, 0)) for _ in range(levels)]
    last = builder.sub(length, I64(1))
    with emit.loop(last) as step:
        builder.store(builder.add(builder.load(distance), matches(step)), distance)
    with emit.loop(steps) as step:
        whole = builder.add(builder.load(distance), matches(builder.add(step, last)))
        counted = builder.or_(whole, load(barred, step))  # a barred window is at distance −1
        for level, counter in enumerate(counters):
            builder.store(builder.sub(builder.load(counter), equal(counted, emit.constant(element, level))), counter)
        builder.store(builder.sub(whole, matches(step)), distance)

    # Lanes past the ring's end repeat its first diagonals.
    left = builder.sub(size, first)
    left = builder.trunc(
        builder.select(builder.icmp_signed("<", left, I64(emit.lanes)), left, I64(emit.lanes)), element
    )
    fresh = builder.icmp_signed("<", ir.Constant(vector, list(range(emit.lanes))), emit.splat(left))
    wide = ir.VectorType(vectors.I32, emit.lanes)
    total = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(vectors.I32, [wide]), f"llvm.vector.reduce.add.v{emit.lanes}i32"
    )
    for level, counter in enumerate(counters):
        found = builder.call(total, [builder.zext(builder.select(fresh, builder.load(counter), vector(None)), wide)])
        cell = emit.at(counts, least, level)
        builder.store(builder.add(builder.load(cell), builder.zext(found, I64)), cell)
