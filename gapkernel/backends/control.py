"""Polling the stop flag from compiled code."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gapkernel.core.tile import STOP


@intrinsic
def stopped(_: Any, control: Any) -> Any:
    """Whether the caller wants this block abandoned."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return emit_stopped(builder, context.make_array(control)(context, builder, args[0]).data)

    return types.boolean(control), codegen


def emit_stopped(builder: ir.IRBuilder, control: Any) -> Any:
    # The load is atomic, or LLVM would lift it out of the loop.
    flag = builder.load_atomic(builder.gep(control, [ir.IntType(64)(STOP)]), "monotonic", 8)
    return builder.fcmp_ordered("!=", flag, flag.type(0))
