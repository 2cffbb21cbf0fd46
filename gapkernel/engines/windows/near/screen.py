"""The vector loop that finds close pairs of windows, and the bit counts that measure them."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gapkernel.backends.simd.emitter import I32, I64, Emitter, Value

LANES = 32  # diagonals that are screened together; a mask has a bit for each
WORD = 64  # masks that are searched together


@intrinsic
def screen(_: Any, s: Any, t: Any, steps: Any, length: Any, least: Any, masks: Any) -> Any:
    """Compare the window at s[step] with those at t[step + lane], for each step and lane. Both hold bytes.

    masks[step] gets a bit for each lane whose pair agrees in at least `least` positions. The loop keeps a running count
    of agreements. It has no branch to mispredict, and no store whose address the next loads would have to wait for.
    """

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        s, t, masks = (context.make_array(signature.args[k])(context, builder, args[k]).data for k in (0, 1, 5))
        emit, byte, (steps, length, least) = Emitter(builder, LANES), ir.IntType(8), args[2:5]
        vector, last = ir.VectorType(byte, LANES), builder.sub(length, I64(1))

        def equal(*place: Value) -> Value:
            symbols = builder.load(builder.bitcast(emit.at(t, *place), vector.as_pointer()), align=1)
            symbol = emit.splat(builder.load(emit.at(s, *place)))
            return builder.zext(builder.icmp_signed("==", symbols, symbol), vector)

        # The count starts at 128 − least, so that it has its sign bit set exactly when the pair is close.
        agreeing = emit.variable(emit.splat(builder.trunc(builder.sub(I64(128), least), byte)))
        with emit.loop(last) as step:
            builder.store(builder.add(builder.load(agreeing), equal(step)), agreeing)
        with emit.loop(steps) as step:
            whole = builder.add(builder.load(agreeing), equal(step, last))
            builder.store(builder.bitcast(builder.icmp_signed("<", whole, vector(None)), I32), emit.at(masks, step))
            builder.store(builder.sub(whole, equal(step)), agreeing)
        return context.get_dummy_value()

    return types.void(s, t, types.int64, types.int64, types.int64, masks), codegen


@intrinsic
def nonzero_masks(_: Any, masks: Any, first: Any) -> Any:
    """A bit for each of the WORD masks from `first` that is not 0."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        emit = Emitter(builder, WORD)
        some = emit.load(emit.at(context.make_array(masks)(context, builder, args[0]).data, args[1]))
        return builder.bitcast(builder.icmp_unsigned("!=", some, emit.constant(I32, 0)), I64)

    return types.int64(masks, types.int64), codegen


@intrinsic
def differing_bases(_: Any, difference: Any) -> Any:
    """The Hamming distance of two windows of two bits a base, given their exclusive or."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        either = builder.or_(args[0], builder.lshr(args[0], I64(1)))
        return builder.ctpop(builder.and_(either, I64(0x5555555555555555)))

    return types.int64(types.int64), codegen


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The place of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))
