"""The kinds of number that the sweep is emitted for, and tables of them. A number is a tuple of vectors, its parts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from llvmlite import ir

from gapkernel.backends.simd.emitter import I64, Count, Emitter, Value

Number = tuple[Value, ...]
F32, F64 = ir.FloatType(), ir.DoubleType()
ZERO_EXPONENT = -(2.0**60)  # the exponent of a wide 0, so low that it never decides that of a sum


class Match(NamedTuple):
    """How well each lane's two symbols match."""

    mask: Value | None  # None where a match may weigh other than 0 or 1
    weight: Value


class Arithmetic(ABC):
    parts: int
    emit: Emitter
    zero: Number

    @abstractmethod
    def add(self, a: Number, b: Number) -> Number: ...

    @abstractmethod
    def fma(self, a: Number, b: Number, c: Number) -> Number:
        """a · b + c."""

    @abstractmethod
    def multiply(self, a: Number, b: Number) -> Number: ...

    @abstractmethod
    def matched(self, match: Match, x: Number) -> Number:
        """match · x."""

    def add_matched(self, total: Number, match: Match, x: Number, fused: bool) -> Number:
        """total + match · x. With `fused`, a hard match is a factor in an FMA, which saves an instruction."""
        return self.add(total, self.matched(match, x))

    def decayed(self, decay: Number, x: Number, plus: Number) -> Number:
        """decay · x + plus."""
        return self.fma(decay, x, plus)

    def sum_of_lanes(self, number: Number) -> Number:
        for bit in range(self.emit.lanes.bit_length() - 1):
            partners = [lane ^ 1 << bit for lane in range(self.emit.lanes)]
            number = self.add(number, tuple(self.emit.shuffle(part, part, partners) for part in number))
        return number

    def load(self, pointer: Value, stride: Value | int) -> Number:
        """A number whose parts lie `stride` elements apart."""
        return tuple(self.emit.load(self.emit.at(pointer, (part, stride))) for part in range(self.parts))

    def store(self, number: Number, pointer: Value, stride: Value | int) -> None:
        for part, vector in enumerate(number):
            self.emit.store(vector, self.emit.at(pointer, (part, stride)))

    def broadcast(self, table: Value, index: Value | int) -> Number:
        """Number `index` of a table of scalars, in every lane."""
        pointers = (self.emit.at(table, (index, self.parts), part) for part in range(self.parts))
        return tuple(self.emit.splat(self.emit.builder.load(pointer)) for pointer in pointers)


class Floats(Arithmetic):
    parts = 1

    def __init__(self, emit: Emitter, element: ir.Type, masks: bool) -> None:
        self.emit, self.masks, self.zero = emit, masks, (emit.constant(element, 0),)

    def add(self, a: Number, b: Number) -> Number:
        return (self.emit.builder.fadd(*a, *b),)

    def fma(self, a: Number, b: Number, c: Number) -> Number:
        return (self.emit.fma(a[0], b[0], c[0]),)

    def multiply(self, a: Number, b: Number) -> Number:
        return (self.emit.builder.fmul(*a, *b),)

    def matched(self, match: Match, x: Number) -> Number:
        if match.mask is None:
            return self.multiply((match.weight,), x)
        return (self.emit.builder.select(match.mask, *x, *self.zero),)

    def add_matched(self, total: Number, match: Match, x: Number, fused: bool) -> Number:
        if self.masks and match.mask is not None:
            return (self.emit.builder.select(match.mask, *self.add(total, x), *total),)
        if fused or match.mask is None:
            return self.fma((match.weight,), x, total)
        return self.add(total, self.matched(match, x))


class Wides(Arithmetic):
    """mantissa · 2^exponent, both float64: an order of magnitude slower, and right at any length and decay."""

    parts = 2

    def __init__(self, emit: Emitter) -> None:
        self.emit, self.zero = emit, (emit.constant(F64, 0), emit.constant(F64, ZERO_EXPONENT))

    def add(self, a: Number, b: Number) -> Number:
        builder, top = self.emit.builder, self._larger(a[1], b[1])
        left, right = (self._two_to(builder.fsub(number[1], top)) for number in (a, b))
        return self._normal(self.emit.fma(a[0], left, builder.fmul(b[0], right)), top)

    def fma(self, a: Number, b: Number, c: Number) -> Number:
        return self.add(self.multiply(a, b), c)

    def multiply(self, a: Number, b: Number) -> Number:
        """Not normalised: every product goes on into a sum."""
        return self.emit.builder.fmul(a[0], b[0]), self.emit.builder.fadd(a[1], b[1])

    def matched(self, match: Match, x: Number) -> Number:
        if match.mask is None:
            return self.multiply(self._normal(match.weight, self.emit.constant(F64, 0)), x)
        return tuple(self.emit.builder.select(match.mask, part, zero) for part, zero in zip(x, self.zero, strict=True))

    def _larger(self, a: Value, b: Value) -> Value:
        return self.emit.builder.select(self.emit.builder.fcmp_ordered(">", a, b), a, b)

    def _two_to(self, exponent: Value) -> Value:
        """2^exponent for an exponent ≤ 0. Adding 2^52 leaves a whole number in the low bits."""
        builder, constant = self.emit.builder, self.emit.constant
        biased = builder.fadd(self._larger(exponent, constant(F64, -1023)), constant(F64, 2**52 + 1023))
        bits = builder.shl(builder.bitcast(biased, constant(I64, 0).type), constant(I64, 52))
        return builder.bitcast(bits, exponent.type)

    def _normal(self, value: Value, exponent: Value) -> Number:
        """value · 2^exponent with a mantissa in [1/2, 1): `frexp`, on the bits of a vector.

        The exponent field is replaced by that of 1/2. Its old value becomes a float without a conversion, which AVX2
        lacks: it is put in the low bits of 2^52, whose own field is 0x433, and 2^52 and the bias are subtracted.
        """
        builder, constant = self.emit.builder, self.emit.constant
        bits = builder.bitcast(value, constant(I64, 0).type)
        field = builder.and_(bits, constant(I64, 0x7FF << 52))
        mantissa = builder.or_(builder.xor(bits, field), constant(I64, 1022 << 52))
        biased = builder.or_(builder.lshr(field, constant(I64, 52)), constant(I64, 0x433 << 52))
        own = builder.fsub(builder.bitcast(biased, value.type), constant(F64, 2**52 + 1022))
        number = builder.bitcast(mantissa, value.type), builder.fadd(exponent, own)
        return self.matched(Match(builder.icmp_signed("!=", field, constant(I64, 0)), None), number)


class Duals(Arithmetic):
    """A number, its derivative by the decay and, if `count` is 2, one by something that leaves the decay fixed."""

    def __init__(self, inner: Arithmetic, count: int) -> None:
        self.inner, self.emit = inner, inner.emit
        self.parts, self.zero = inner.parts * (1 + count), inner.zero * (1 + count)

    def add(self, a: Number, b: Number) -> Number:
        return _join(map(self.inner.add, self._split(a), self._split(b)))

    def fma(self, a: Number, b: Number, c: Number) -> Number:
        (a, *da), (b, *db), (c, *dc), fma = self._split(a), self._split(b), self._split(c), self.inner.fma
        return _join([fma(a, b, c), *(fma(a, y, fma(x, b, z)) for x, y, z in zip(da, db, dc, strict=True))])

    def multiply(self, a: Number, b: Number) -> Number:
        return self.fma(a, b, self.zero)

    def decayed(self, decay: Number, x: Number, plus: Number) -> Number:
        decay, xs, addends = self._split(decay)[0], self._split(x), self._split(plus)
        addends[1] = self.inner.add(addends[1], xs[0])
        return _join(self.inner.fma(decay, part, addend) for part, addend in zip(xs, addends, strict=True))

    def matched(self, match: Match, x: Number) -> Number:
        return _join(self.inner.matched(match, part) for part in self._split(x))

    def add_matched(self, total: Number, match: Match, x: Number, fused: bool) -> Number:
        pairs = zip(self._split(total), self._split(x), strict=True)
        return _join(self.inner.add_matched(mine, match, part, fused) for mine, part in pairs)

    def _split(self, number: Number) -> list[Number]:
        return [number[start : start + self.inner.parts] for start in range(0, self.parts, self.inner.parts)]


def _join(numbers: Iterable[Number]) -> Number:
    return tuple(part for number in numbers for part in number)


class Table:
    """Numbers by [level, column], in registers or, given `memory`, there."""

    def __init__(self, math: Arithmetic, columns: int, memory: Value | None = None) -> None:
        self.math, self.emit, self.columns, self.memory = math, math.emit, columns, memory
        self.variables: dict[tuple[int, int], list[Value]] = {}

    def __getitem__(self, place: tuple[Count, int]) -> Number:
        if self.memory is None:
            return tuple(map(self.emit.builder.load, self.variables[place]))
        return self.math.load(self._pointer(*place), self.emit.lanes)

    def __setitem__(self, place: tuple[Count, int], number: Number) -> None:
        if self.memory is not None:
            self.math.store(number, self._pointer(*place), self.emit.lanes)
        elif place in self.variables:
            for part, variable in zip(number, self.variables[place], strict=True):
                self.emit.builder.store(part, variable)
        else:
            self.variables[place] = [self.emit.variable(part) for part in number]

    def places(self, levels: Count) -> Iterator[tuple[Count, int]]:
        for level in self.emit.each(levels):
            for column in range(self.columns):
                yield level, column

    def clear(self, levels: Count) -> None:
        for place in self.places(levels):
            self[place] = self.math.zero

    def _pointer(self, level: Count, column: int) -> Value:
        slot = self.emit.index((level, self.columns), column)
        return self.emit.at(self.memory, (slot, self.math.parts * self.emit.lanes))
