"""The Walsh-Hadamard transform along the rows and columns of the table, without its factor."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gapkernel.backends.simd.emitter import Emitter, Value
from gapkernel.engines.windows.table.layout import PAD
from gapkernel.jit import jit

VECTOR_BYTES = 32  # on every machine; where the vectors are narrower, LLVM splits them


@jit(_nrt=False)
def along_rows(rows: np.ndarray) -> None:
    """Transform each of these rows of the table."""
    side = rows.shape[1] - PAD
    for row in range(len(rows)):
        origin = row * rows.shape[1]
        _butterflies(rows, 64, origin, 1, side)
        step = 64
        while step < side:
            radix = 16 if 16 * step <= side else 4
            for first in range(origin, origin + side, radix * step):
                _across(rows, radix, first, step, step)
            step *= radix


@jit(_nrt=False)
def along_columns(table: np.ndarray, first: int, spacing: int, count: int) -> None:
    """Transform across the `count` rows from `first` that lie `spacing` apart. `count` is a power of 4."""
    stride, step = table.shape[1], 1
    while step < count:
        radix = 16 if 16 * step <= count else 4
        for block in range(0, count, radix * step):
            for row in range(block, block + step):
                _across(table, radix, (first + row * spacing) * stride, step * spacing * stride, stride - PAD)
        step *= radix


@jit(_nrt=False)
def _across(cells: np.ndarray, radix: int, first: int, step: int, width: int) -> None:
    if radix == 16:
        _butterflies(cells, 16, first, step, width)
    else:
        _butterflies(cells, 4, first, step, width)


@intrinsic(prefer_literal=True)
def _butterflies(_: Any, cells: Any, radix: Any, first: Any, step: Any, width: Any) -> Any:
    """Transform groups of `radix` cells that lie `step` apart, for the `width` groups that start from `first`.

    A radix of 64 is for neighbouring cells: it transforms each run of 64 among the `width` cells from `first`.
    """

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        data, (first, step, width) = context.make_array(cells)(context, builder, args[0]).data, args[2:]
        element, lanes = data.type.pointee, 8 * VECTOR_BYTES // cells.dtype.bitwidth
        emit, neighbours = Emitter(builder, lanes), radix.literal_value == 64
        count, spacing, advance = (64 // lanes, lanes, 64) if neighbours else (radix.literal_value, step, lanes)

        def within(vector: Value) -> Value:
            for bit in (1 << power for power in range(lanes.bit_length() - 1)):
                signs = ir.Constant(vector.type, [element(-1.0 if lane & bit else 1.0) for lane in range(lanes)])
                vector = emit.fma(vector, signs, emit.shuffle(vector, vector, [lane ^ bit for lane in range(lanes)]))
            return vector

        def transformed(pointers: list[Value]) -> list[Value]:
            if len(pointers) == 1:
                return [within(emit.load(pointers[0])) if neighbours else emit.load(pointers[0])]
            halves = transformed(pointers[: len(pointers) // 2]), transformed(pointers[len(pointers) // 2 :])
            return [combine(a, b) for combine in (builder.fadd, builder.fsub) for a, b in zip(*halves, strict=True)]

        with emit.loop(builder.udiv(width, width.type(advance))) as group:
            pointers = [emit.at(data, first, (group, advance), (k, spacing)) for k in range(count)]
            for vector, pointer in zip(transformed(pointers), pointers, strict=True):
                emit.store(vector, pointer)
        return context.get_dummy_value()

    return types.void(cells, radix, types.int64, types.int64, types.int64), codegen
