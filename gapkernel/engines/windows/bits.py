"""Operations on masks and on packed windows, which have two bits a base. The intrinsics are for compiled code."""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gapkernel.backends.simd.emitter import I64, Emitter, Value

LOW_BITS = 0x5555555555555555  # one bit of each base of a packed window


def all_distances(size: int) -> np.ndarray:
    """`differing_bases` for every exclusive or of two windows of this size."""
    return reduce(np.add.outer, [np.array([0, 1, 1, 1], np.uint8)] * size, np.zeros(1, np.uint8)).ravel()


@intrinsic
def differing_bases(_: Any, difference: Any) -> Any:
    """The Hamming distance of two packed windows, given their exclusive or."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        either = builder.or_(args[0], builder.lshr(args[0], I64(1)))
        return builder.ctpop(builder.and_(either, I64(LOW_BITS)))

    return types.int64(types.int64), codegen


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The place of the lowest set bit, or 64 if there is none."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def equal_bits(_: Any, array: Any, first: Any, value: Any) -> Any:
    """A bit for each of the 64 elements from `first` that has this value."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        emit = Emitter(builder, 64)
        some = emit.load(emit.at(context.make_array(array)(context, builder, args[0]).data, args[1]))
        wanted = emit.splat(builder.trunc(args[2], some.type.element))
        return builder.bitcast(builder.icmp_unsigned("==", some, wanted), I64)

    return types.int64(array, types.int64, types.int64), codegen
