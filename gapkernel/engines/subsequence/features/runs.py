"""Adding one run of an array to another, in compiled code."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gapkernel.backends.simd.emitter import I64, Emitter, host


@intrinsic
def add_run(_: Any, array: Any, target: Any, source: Any, count: Any, factor: Any) -> Any:
    """array[target:][:count] += factor · array[source:][:count], for runs that do not overlap.

    LLVM's own vector loop starts with checks that take longer than a short run does.
    """

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        data, done = context.make_array(array)(context, builder, args[0]).data, I64(0)
        for lanes in (host().lanes("float64"), 1):
            emit, steps = Emitter(builder, lanes), builder.udiv(builder.sub(args[3], done), I64(lanes))
            with emit.loop(steps) as step:
                into, added = (emit.at(data, start, done, (step, lanes)) for start in args[1:3])
                emit.store(emit.fma(emit.splat(args[4]), emit.load(added), emit.load(into)), into)
            done = emit.index(done, (steps, lanes))
        return context.get_dummy_value()

    return types.void(array, types.int64, types.int64, types.int64, types.float64), codegen
