"""The emitted code that reads a strip's symbols and matches them with a row of the pack."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from llvmlite import ir

from gapkernel.backends.simd.emitter import I32, I64, Emitter, Value
from gapkernel.encoding.sequences import ABSENT
from gapkernel.engines.subsequence.dp.arithmetic import Match
from gapkernel.engines.subsequence.dp.job import OWN, SHARED, STRIPES, SweepJob
from gapkernel.engines.subsequence.dp.packs import PADDING

Matcher = Callable[[Value, Value], Match]  # from a vector of query symbols and the number of a row


class Matching:
    def __init__(self, emit: Emitter, job: SweepJob, strip: int, real: ir.Type) -> None:
        self.emit, self.builder, self.job, self.real = emit, emit.builder, job, real
        self.symbol = I32 if real == ir.FloatType() else I64
        self.absent = emit.constant(self.symbol, ABSENT)
        self.queries = [emit.variable(self.absent) for _ in range(strip)]

    def next_strip(self, first: Value) -> list[Value]:
        """A vector for each symbol of the strip that starts at position `first` of the query."""
        emit, builder, job = self.emit, self.builder, self.job
        for j, query in enumerate(self.queries):
            inside = builder.icmp_signed("<", emit.index(first, j), job.length)
            position = builder.select(inside, emit.index(first, j), I64(0))
            with builder.if_else(self._mode_is(OWN)) as (own, shared):
                with own:
                    symbols = builder.select(inside, self._targets(position), self.absent)
                    padding = builder.icmp_signed("<", symbols, self.absent)
                    builder.store(builder.select(padding, self.absent, symbols), query)
                with shared:
                    code = builder.select(inside, builder.load(emit.at(job.codes, job.start, position)), I32(ABSENT))
                    symbols = emit.splat(builder.sext(code, self.symbol))
                    shifted = emit.shuffle(builder.load(query), symbols, range(1, emit.lanes + 1))
                    builder.store(builder.select(self._mode_is(STRIPES), shifted, symbols), query)
        return list(map(builder.load, self.queries))

    def matchers(self, soft: bool) -> Iterator[Matcher]:
        """Each way to match that the job may need. The body of a `for` over these is emitted in its branch."""
        if not soft:
            yield self._compare
            return
        with self.builder.if_else(self._mode_is(SHARED)) as (shared, other):
            with shared:
                yield self._read_profile
            with other:
                yield self._look_up

    def _compare(self, query: Value, row: Value) -> Match:
        mask = self.builder.icmp_signed("==", self._targets(row), query)
        return Match(mask, self.builder.select(mask, *(self.emit.constant(self.real, x) for x in (1, 0))))

    def _read_profile(self, query: Value, row: Value) -> Match:
        symbol = self.emit.index(self.builder.sext(self.builder.extract_element(query, I32(0)), I64), -PADDING)
        place = self.emit.index((symbol, self.job.height), row)
        return Match(None, self.emit.load(self.emit.at(self.job.profile, (place, self.emit.lanes))))

    def _look_up(self, query: Value, row: Value) -> Match:
        emit, builder, width = self.emit, self.builder, self.job.width
        places = builder.add(builder.mul(query, emit.splat(builder.trunc(width, self.symbol))), self._targets(row))
        return Match(None, emit.gather(emit.at(self.job.matches, (width, -PADDING), -PADDING), places))

    def _targets(self, row: Value) -> Value:
        return self.emit.load(self.emit.at(self.job.symbols, (self.emit.index(self.job.top, row), self.emit.lanes)))

    def _mode_is(self, mode: int) -> Value:
        return self.builder.icmp_signed("==", self.job.mode, I64(mode))
