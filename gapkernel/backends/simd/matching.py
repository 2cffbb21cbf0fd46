"""The emitted code that reads a strip's symbols and matches them with a row of the pack."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from llvmlite import ir

from gapkernel.backends.simd.arithmetic import Match
from gapkernel.backends.simd.cell import Variant
from gapkernel.backends.simd.emitter import I32, I64, Emitter, Value
from gapkernel.backends.simd.job import PAIRS, SHARED, STRIPES, SweepJob
from gapkernel.backends.simd.packs import PADDING
from gapkernel.encoding.sequences import ABSENT

Matcher = Callable[[int, Value], Match]  # from a column of the strip and a row of the pack
MATCH, GAP = range(2)  # a symbol's two weights


class Matching:
    """`memory` has room for a vector for each column, where the weights of hard matches wait."""

    def __init__(self, emit: Emitter, job: SweepJob, variant: Variant, real: ir.Type, memory: Value) -> None:
        self.emit, self.builder, self.job = emit, emit.builder, job
        self.variant, self.real, self.memory = variant, real, memory
        self.symbol = I32 if real == ir.FloatType() else I64
        self.absent = emit.constant(self.symbol, ABSENT)
        self.variables = [emit.variable(self.absent) for _ in range(variant.strip)]

    def next_strip(self, first: Value) -> None:
        """Read a vector into `queries` for each symbol of the strip that starts at position `first` of the query."""
        emit, builder, job = self.emit, self.builder, self.job
        for j, query in enumerate(self.variables):
            inside = builder.icmp_signed("<", emit.index(first, j), job.length)
            position = emit.index(job.start, builder.select(inside, emit.index(first, j), I64(0)))
            with builder.if_else(self._mode_is(PAIRS)) as (pairs, shared):
                with pairs:
                    symbols = emit.load(emit.at(job.partners, (position, emit.lanes)))
                    builder.store(builder.select(inside, self._at_least(symbols, ABSENT), self.absent), query)
                with shared:
                    code = builder.select(inside, builder.load(emit.at(job.codes, position)), I32(ABSENT))
                    symbols = emit.splat(builder.sext(code, self.symbol))
                    shifted = emit.shuffle(builder.load(query), symbols, range(1, emit.lanes + 1))
                    builder.store(builder.select(self._mode_is(STRIPES), shifted, symbols), query)
        self.queries = list(map(builder.load, self.variables))
        for j in range(len(self.queries) * self.variant.match_weights):
            emit.store(self.weights(MATCH, j), emit.at(self.memory, (j, emit.lanes)))

    def weights(self, which: int, j: int) -> Value:
        """The MATCH or GAP weights of column j. Padding borrows those of symbol 0, and nothing depends on them."""
        codes = self._at_least(self.queries[j], 0)
        found = self.emit.gather(self.emit.at(self.job.weights, which), self.builder.add(codes, codes))
        return self.builder.fptrunc(found, self.emit.constant(self.real, 0).type)

    def matchers(self) -> Iterator[Matcher]:
        """Each way to match that the job may need. The body of a `for` over these is emitted in its branch."""
        if not self.variant.soft:
            yield self._compare
            return
        with self.builder.if_else(self._mode_is(SHARED)) as (shared, other):
            with shared:
                yield self._read_profile
            with other:
                yield self._look_up

    def _compare(self, j: int, row: Value) -> Match:
        emit, zero = self.emit, self.emit.constant(self.real, 0)
        mask = self.builder.icmp_signed("==", self._targets(row), self.queries[j])
        if self.variant.match_weights:
            return Match(None, self.builder.select(mask, emit.load(emit.at(self.memory, (j, emit.lanes))), zero))
        return Match(mask, self.builder.select(mask, emit.constant(self.real, 1), zero))

    def _read_profile(self, j: int, row: Value) -> Match:
        symbol = self.builder.sext(self.builder.extract_element(self.queries[j], I32(0)), I64)
        place = self.emit.index((self.emit.index(symbol, -PADDING), self.job.height), row)
        return Match(None, self.emit.load(self.emit.at(self.job.profile, (place, self.emit.lanes))))

    def _look_up(self, j: int, row: Value) -> Match:
        emit, builder, width = self.emit, self.builder, self.job.width
        starts = builder.mul(self._targets(row), emit.splat(builder.trunc(width, self.symbol)))
        origin = emit.at(self.job.matches, (width, -PADDING), -PADDING)
        return Match(None, emit.gather(origin, builder.add(starts, self.queries[j])))

    def _targets(self, row: Value) -> Value:
        return self.emit.load(self.emit.at(self.job.symbols, (self.emit.index(self.job.top, row), self.emit.lanes)))

    def _at_least(self, symbols: Value, least: int) -> Value:
        floor = self.emit.constant(self.symbol, least)
        return self.builder.select(self.builder.icmp_signed("<", symbols, floor), floor, symbols)

    def _mode_is(self, mode: int) -> Value:
        return self.builder.icmp_signed("==", self.job.mode, I64(mode))
