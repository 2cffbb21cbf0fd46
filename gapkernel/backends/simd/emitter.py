"""The instructions that Numba lacks: what this CPU's vectors are, and how to emit LLVM instructions on them.

Any compiled loop may also flush denormals, prefetch, count bits, and poll its stop flag.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from gapkernel.core.tile import STOP

I32, I64 = ir.IntType(32), ir.IntType(64)
Value = Any  # an llvmlite value
Count = Any  # a Python int if it is compiled in, else an int64 value


class Machine(NamedTuple):
    """A CPU's vector registers: their size and their number."""

    vector_bytes: int
    registers: int
    masks: bool  # whether an addition can skip lanes at no cost

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // np.dtype(dtype).itemsize


AVX512, AVX2, NEON, SSE = Machine(64, 32, True), Machine(32, 16, False), Machine(16, 32, False), Machine(16, 16, False)

# Ask LLVM what it compiles for: `platform.machine()` says ARM64 even to an x86 Python that Windows emulates on ARM.
_X86 = binding.get_process_triple().startswith("x86_64")
_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))


@cache
def host() -> Machine:
    """The vectors that Numba compiles for. Any `Machine` gives right values anywhere, but only this one is fast."""
    features = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
    return AVX512 if "+avx512f" in features else AVX2 if "+avx2" in features else NEON if _ARM else SSE


def aligned_empty(size: int, dtype: Any) -> np.ndarray:
    """A flat array that starts on a cache line, so that no vector in it straddles two."""
    item = np.dtype(dtype).itemsize
    raw = np.empty(size + 64 // item, dtype)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64 // item
    return raw[start : start + size]


class Emitter:
    """Emits instructions on vectors of `lanes` elements. Indices are Python ints or int64 values."""

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes

    def constant(self, element: ir.Type, value: float) -> Value:
        return ir.Constant(ir.VectorType(element, self.lanes), [element(value)] * self.lanes)

    def splat(self, scalar: Value) -> Value:
        first = self.builder.insert_element(self.constant(scalar.type, 0), scalar, I32(0))
        return self.shuffle(first, first, [0] * self.lanes)

    def shuffle(self, low: Value, high: Value, picks: Sequence[int]) -> Value:
        return self.builder.shuffle_vector(low, high, ir.Constant(ir.VectorType(I32, self.lanes), list(picks)))

    def index(self, *terms: Any) -> Value:
        """The sum of the terms; a tuple is the product of its factors."""
        factors = (term if isinstance(term, tuple) else (term,) for term in terms)
        products = (reduce(self.builder.mul, [I64(x) if isinstance(x, int) else x for x in some]) for some in factors)
        return reduce(self.builder.add, products) if terms else I64(0)

    def plus(self, count: Count, more: int) -> Count:
        return count + more if isinstance(count, int) else self.index(count, more)

    def test(self, a: Value, operator: str, b: Value | int) -> Value:
        """Compare two integers, or two vectors of them."""
        return self.builder.icmp_signed(operator, a, I64(b) if isinstance(b, int) else b)

    def at(self, pointer: Value, *terms: Any) -> Value:
        return self.builder.gep(pointer, [self.index(*terms)])

    def aligned(self, pointer: Value) -> Value:
        """The first address from here on that starts a cache line."""
        address = self.index(self.builder.ptrtoint(pointer, I64), 63)
        return self.builder.inttoptr(self.builder.and_(address, I64(-64)), pointer.type)

    def load(self, pointer: Value) -> Value:
        return self.builder.load(self._to_vector(pointer), align=1)

    def store(self, vector: Value, pointer: Value) -> None:
        self.builder.store(vector, self._to_vector(pointer), align=1)

    def gather(self, pointer: Value, indices: Value) -> Value:
        vector = self.constant(pointer.type.pointee, 0)
        for lane in map(I32, range(self.lanes)):
            element = self.builder.load(self.builder.gep(pointer, [self.builder.extract_element(indices, lane)]))
            vector = self.builder.insert_element(vector, element, lane)
        return vector

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        """a · b + c, in one instruction where the CPU has it."""
        name = f"llvm.fmuladd.v{self.lanes}f{32 if a.type.element == ir.FloatType() else 64}"
        return call(self.builder, name, a.type, a, b, c)

    def variable(self, value: Value) -> Value:
        """A pointer to a value that LLVM keeps in a register if it can."""
        return cgutils.alloca_once_value(self.builder, value)

    @contextmanager
    def loop(self, count: Value) -> Iterator[Value]:
        """A loop that stays as it is written: unrolling would cost compile time and registers."""
        builder, module = self.builder, self.builder.module
        with cgutils.for_range(builder, count) as loop:
            yield loop.index
            last = builder.block
        # LLVM wants a loop's hints in a node that starts with itself.
        hints = module.add_metadata([f"loop {len(module.metadata)}"])
        hints.operands = (hints, module.add_metadata(["llvm.loop.unroll.disable"]))
        last.terminator.set_metadata("llvm.loop", hints)

    def each(self, count: Count) -> Iterator[Count]:
        """Emit the body of a `for` once for each index if the count is compiled in, and else once, inside a loop."""
        if isinstance(count, int):
            yield from range(count)
        else:
            with self.loop(count) as index:
                yield index

    def fence(self) -> None:
        """Keep loads and stores on their side of this point. Loading early would push the state out of registers."""
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    def _to_vector(self, pointer: Value) -> Value:
        return self.builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, self.lanes).as_pointer())


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: Value) -> Value:
    """Call the LLVM intrinsic of this name."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _float_mode(builder: ir.IRBuilder, new: Value | None = None) -> Value:
    """Read this thread's floating-point mode, or set it to `new`.

    This takes LLVM's intrinsics. Inline assembly would abort the process, because Numba loads no assembly parser.
    """
    if _X86:
        slot = cgutils.alloca_once_value(builder, builder.trunc(I64(0) if new is None else new, I32))
        name = "llvm.x86.sse.stmxcsr" if new is None else "llvm.x86.sse.ldmxcsr"
        call(builder, name, ir.VoidType(), builder.bitcast(slot, cgutils.voidptr_t))  # LLVM 15 insists on an i8*
        return builder.zext(builder.load(slot), I64)
    if _ARM and new is None:
        return call(builder, "llvm.aarch64.get.fpcr", I64)
    if _ARM:
        call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), new)
    return I64(0)


@intrinsic
def flush_denormals(_: Any) -> Any:
    """Make denormals 0 on this thread, and return the mode to restore. Intel takes 40 times longer over them."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        mode = _float_mode(builder)
        _float_mode(builder, builder.or_(mode, I64(0x8040 if _X86 else 1 << 24)))
        return mode

    return types.int64(), codegen


@intrinsic
def restore_denormals(_: Any, mode: Any) -> Any:
    """Put back the mode that `flush_denormals` returned."""
    return types.int64(types.int64), lambda context, builder, signature, args: _float_mode(builder, args[0])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch array[index] into the cache, without waiting for it."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(I32, (0, 3, 1)))
        return context.get_dummy_value()

    return types.void(array, index), codegen


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def stopped(_: Any, control: Any) -> Any:
    """Whether the caller wants this block abandoned."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return emit_stopped(builder, context.make_array(control)(context, builder, args[0]).data)

    return types.boolean(control), codegen


def emit_stopped(builder: ir.IRBuilder, control: Value) -> Value:
    """`stopped` for emitted code, which has a pointer to the control array."""
    # The load is atomic, or LLVM would lift it out of the loop.
    flag = builder.load_atomic(builder.gep(control, [I64(STOP)]), "monotonic", 8)
    return builder.fcmp_ordered("!=", flag, flag.type(0))
