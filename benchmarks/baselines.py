"""What the recurrence's speed is measured against: a plain loop below it, and the core's own peak above."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from gapkernel.backends.simd.emitter import Emitter, host

ROUNDS = 2 * 10**6
EACH = 24  # FMAs in a round, and as many additions


@cache
def peak(dtype: str) -> tuple[Callable[[], object], float]:
    """A loop of independent vector FMAs and additions, and the cell-levels that are as many operations."""
    lanes = host().lanes(dtype)

    @intrinsic
    def operations(_: Any, numbers: Any) -> Any:
        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
            emit, data = Emitter(builder, lanes), context.make_array(numbers)(context, builder, args[0]).data
            # Eight chains hide the latency of an FMA and six that of an addition, in sixteen registers.
            places = [emit.at(data, k * lanes) for k in range(15)]
            half, *chains = map(emit.load, places)
            chains = list(map(emit.variable, chains))
            with emit.loop(emit.index(ROUNDS)):
                for k in range(EACH):
                    product, total = chains[k % 8], chains[8 + k % 6]
                    builder.store(emit.fma(builder.load(product), half, half), product)
                    builder.store(builder.fadd(builder.load(total), half), total)
            for chain, place in zip(chains, places[1:], strict=True):
                emit.store(builder.load(chain), place)
            return context.get_dummy_value()

        return types.void(numbers), codegen

    loop = njit(lambda numbers: operations(numbers))
    return lambda: loop(np.full(15 * lanes, 0.5, dtype)), ROUNDS * EACH * lanes


@njit
def plain_loop(strings: np.ndarray, length: int, decay: float) -> np.ndarray:
    """The recurrence as one would first write it, on every pair of rows."""
    gram = np.zeros((len(strings), len(strings)))
    for row, s in enumerate(strings):
        for column, t in enumerate(strings):
            P, total = np.zeros((len(t), length)), 0.0
            P[:, 0] = 1
            for a in range(len(s)):
                Q = np.zeros(length)
                for b in range(len(t)):
                    m = 1.0 * (s[a] == t[b])
                    total += m * P[b, length - 1]
                    for i in range(length - 1, 0, -1):
                        P[b, i], Q[i] = decay * P[b, i] + Q[i], decay * Q[i] + m * P[b, i - 1]
            gram[row, column] = total * decay ** (2 * length)
    return gram
