"""The inner loops: one query against one pack, emitted as LLVM vectors.

The grid has a column for each symbol of the query and a row for each row of the pack. A sweep takes a strip of columns
down a chunk of rows, with their P in registers:

              strip  strip
            ┌──────┬──────┐
     chunk  │  ↓ P │  ↓   │      Q passes to the next strip through `carry`, which stays in the first-level cache.
            │   Q →│      │
            ├──────┼──────┤      P passes to the next chunk through `edge`.
     chunk  │  ↓   │  ↓   │
            └──────┴──────┘

In a striped pack each lane is one sweep behind the lane above it, whose P it takes over: the same loop, with `edge`
read one element further on each time.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from llvmlite import ir

from gapkernel.backends.control import emit_stopped
from gapkernel.backends.simd.emitter import I64, Emitter, Value
from gapkernel.core.tile import DONE
from gapkernel.engines.subsequence.dp.arithmetic import F32, F64, Arithmetic, Duals, Floats, Number, Wides
from gapkernel.engines.subsequence.dp.job import STRIPES, SweepJob
from gapkernel.engines.subsequence.dp.matching import Matcher, Matching
from gapkernel.engines.subsequence.dp.program import Constants
from gapkernel.engines.subsequence.dp.tables import Count, Table, each
from gapkernel.engines.subsequence.dp.variants import Variant


class Sweeps:
    """Emits the code for one job."""

    def __init__(self, builder: ir.IRBuilder, variant: Variant, job: SweepJob) -> None:
        self.builder, self.variant, self.job = builder, variant, job
        self.emit = emit = Emitter(builder, variant.lanes)
        self.real = F32 if variant.dtype == "float32" else F64
        self.math, self.wider = self._arithmetic(self.real), self._arithmetic(F64)
        self.strip, self.size = variant.strip, variant.parts * variant.lanes  # the elements of a number
        self.striped = builder.icmp_signed("==", job.mode, I64(STRIPES))

        self.levels: Count = variant.levels or job.levels
        self.last: Count = variant.levels - 1 if variant.levels else emit.index(job.levels, -1)
        self.states: Count = self.levels if variant.all_lengths else self.last
        self.totals: Count = self.levels if variant.each_length else 1
        starts, P, totals = (emit.at(job.state, (k * self.strip * self.size, job.levels)) for k in range(3))
        self.starts = Table(self.math, self.strip, starts)  # read from memory, to leave the registers to P
        self.P = Table(self.math, self.strip, None if variant.levels else P)
        self.total = Table(self.math, self.strip)
        self.lower_totals = Table(self.math, 1, None if variant.levels else totals)
        self.sums = Table(self.wider, 1, job.sums)
        beyond = emit.at(job.sums, (self.totals, self.size))
        self.chunk_sums = Table(self.wider, 1, beyond if variant.each_length else None)

    def query_against_pack(self) -> None:
        emit, builder, job = self.emit, self.builder, self.job
        self.sums.clear(self.totals)
        with emit.loop(self._ceiling(job.height, job.chunk)) as chunk, builder.if_then(self._going(), likely=True):
            self.first_row = emit.index((chunk, job.chunk))
            left = builder.sub(job.height, self.first_row)
            more = builder.icmp_signed(">", left, job.chunk)
            self.rows = builder.select(more, job.chunk, left)
            self.chunk_sums.clear(self.totals)  # summing by chunks keeps the rounding of a long sum small
            self._chunk(resumes=builder.icmp_signed(">", chunk, I64(0)), continues=more)
            for place in self.sums.places(self.totals):
                self.sums[place] = self.wider.add(self.sums[place], self.chunk_sums[place])
            done, share = emit.at(job.control, DONE), builder.fmul(job.progress, builder.sitofp(self.rows, F64))
            builder.store(builder.fadd(builder.load(done), share), done)
        with builder.if_then(self.striped):
            for place in self.sums.places(self.totals):
                self.sums[place] = self.wider.sum_of_lanes(self.sums[place])

    def _chunk(self, resumes: Value, continues: Value) -> None:
        """All strips down one chunk. It `resumes` from the edge that the chunk above left."""
        emit, builder, job, math, P = self.emit, self.builder, self.job, self.math, self.P
        late = builder.select(self.striped, I64(emit.lanes - 1), I64(0))
        sweeps = emit.index(self._ceiling(job.length, I64(self.strip)), late)
        step = builder.select(self.striped, I64(1), I64(emit.lanes))
        stride = emit.index((sweeps, step), emit.lanes)

        def edge(sweep: Value, i: Count, j: int) -> Value:
            return emit.at(job.edge, (sweep, step), (emit.index((i, self.strip), j), math.parts, stride))

        with builder.if_then(builder.and_(self.striped, builder.not_(resumes))), emit.loop(sweeps) as sweep:
            for place in P.places(self.states):
                math.store(math.zero, edge(sweep, *place), stride)
        for slot in self._carry_slots():
            math.store(math.zero, slot, emit.lanes)

        matching, phase = Matching(emit, job, self.strip, self.real), emit.variable(I64(0))
        with emit.loop(sweeps) as sweep:
            self._advance(phase)
            P.clear(self.states)
            self.total.clear(1)
            with builder.if_then(builder.or_(resumes, self.striped)):
                for i, j in P.places(self.states):
                    P[i, j] = self._scaled(Constants.SCALE, j, math.load(edge(sweep, i, j), stride))
            for i, j in self.starts.places(self.levels if self.variant.weighted else 1):
                self.starts[i, j] = self._constant(emit.index(Constants.STARTS, i), j)
            queries = matching.next_strip(emit.index((sweep, self.strip)))
            for matcher in matching.matchers(self.variant.soft):
                self._sweep(queries, matcher)
            with builder.if_then(builder.or_(continues, self.striped)):
                for i, j in P.places(self.states):
                    math.store(self._scaled(Constants.UNSCALE, j, P[i, j]), edge(sweep, i, j), stride)
            totals = [self._scaled(Constants.UNSCALE, j, self.total[0, j]) for j in range(self.strip)]
            self._add_to_sum(self.last if self.variant.each_length else 0, *totals)
            if self.variant.each_length:
                self._add_lower_totals(final=builder.icmp_signed("==", emit.index(sweep, 1), sweeps))

    def _sweep(self, queries: list[Value], matcher: Matcher) -> None:
        """The recurrence itself. Levels go downward, so that each reads the P below it before that changes."""
        emit, job, math, variant, P, total = self.emit, self.job, self.math, self.variant, self.P, self.total
        decay, feedback = (math.broadcast(job.constants, place) for place in (Constants.DECAY, Constants.FEEDBACK))

        def extended(i: Count, j: int) -> Number:
            """The weight of what a match at level i extends."""
            if variant.all_lengths:
                return math.fma(feedback, P[0, j], self.starts[0, j])
            if i == 0:
                return self.starts[0, j]
            below = P[i - 1 if variant.levels else emit.index(i, -1), j]
            return math.add(below, self.starts[i, j]) if variant.weighted else below

        with emit.loop(self.rows) as row:
            matches = [matcher(query, emit.index(self.first_row, row)) for query in queries]
            for j, match in enumerate([] if variant.all_lengths else matches):
                total[0, j] = math.add_matched(total[0, j], match, extended(self.last, j), variant.fused)
            for i in self._downward():
                emit.fence()
                slot = self._carry(row, i)
                Q = math.load(slot, emit.lanes)
                for j, match in enumerate(matches):
                    x = extended(i, j)
                    if variant.all_lengths:  # the total takes the same term as Q
                        total[0, j] = math.add_matched(total[0, j], match, x, variant.fused)
                    P[i, j] = math.decayed(decay, P[i, j], Q)
                    if variant.scaled:
                        Q = math.add_matched(Q, match, x, variant.fused)
                    else:
                        Q = math.decayed(decay, Q, math.matched(match, x))
                math.store(Q, slot, emit.lanes)

    def _downward(self) -> Iterator[Count]:
        """The levels that have a state, from the top."""
        if self.variant.levels:
            yield from reversed(range(self.states))
            return
        with self.emit.loop(self.emit.index(self.states, -1)) as step:
            yield self.emit.index(self.states, -1, (step, -1))
        yield 0

    def _advance(self, phase: Value) -> None:
        """Move to the next strip's column scales, which start again from 1 before they outgrow a float."""
        builder, math = self.builder, self.math
        if self.variant.scaled:
            with builder.if_then(builder.icmp_signed("==", builder.load(phase), self.job.period), likely=False):
                rescale = math.broadcast(self.job.constants, Constants.RESCALE)
                for slot in self._carry_slots():
                    math.store(math.multiply(rescale, math.load(slot, self.emit.lanes)), slot, self.emit.lanes)
                builder.store(I64(0), phase)
        self.phase = builder.load(phase)
        builder.store(self.emit.index(self.phase, self.strip * self.variant.scaled), phase)

    def _add_lower_totals(self, final: Value) -> None:
        """A lower level's total is (1 − decay) times its Q summed over the columns, the final one counting in full.

        Reading that off the carry, one column at a time, takes no register from the sweep.
        """
        emit, math, totals = self.emit, self.math, self.lower_totals
        totals.clear(self.states)
        with emit.loop(self.rows) as row:
            for i in each(emit, self.states):
                totals[i, 0] = math.add(totals[i, 0], math.load(self._carry(row, i), emit.lanes))
        share = math.broadcast(self.job.constants, self.builder.select(final, I64(Constants.ONE), I64(Constants.LEAK)))
        for i in each(emit, self.states):
            self._add_to_sum(i, math.multiply(share, self._scaled(Constants.UNSCALE, 0, totals[i, 0])))

    def _add_to_sum(self, i: Count, *numbers: Number) -> None:
        total = tuple(self.builder.fpext(part, self.wider.zero[0].type) for part in reduce(self.math.add, numbers))
        self.chunk_sums[i, 0] = self.wider.add(self.chunk_sums[i, 0], total)

    def _carry(self, row: Value, i: Count) -> Value:
        return self.emit.at(self.job.carry, (self.emit.index((row, self.states), i), self.size))

    def _carry_slots(self) -> Iterator[Value]:
        with self.emit.loop(self.rows) as row:
            for i in each(self.emit, self.states):
                yield self._carry(row, i)

    def _constant(self, which: Count, j: int) -> Number:
        column = self.emit.index(self.phase, j), self.emit.index(Constants.STARTS, self.levels)
        return self.math.broadcast(self.job.constants, self.emit.index(Constants.COLUMNS, column, which))

    def _scaled(self, which: int, j: int, number: Number) -> Number:
        return self.math.multiply(self._constant(which, j), number) if self.variant.scaled else number

    def _going(self) -> Value:
        """Whether there is a query to compare, and nobody has asked to stop."""
        empty = self.builder.icmp_signed("==", self.job.length, I64(0))
        return self.builder.not_(self.builder.or_(empty, emit_stopped(self.builder, self.job.control)))

    def _ceiling(self, count: Value, step: Value) -> Value:
        return self.builder.udiv(self.emit.index(count, step, -1), step)

    def _arithmetic(self, element: ir.Type) -> Arithmetic:
        variant = self.variant
        plain = Wides(self.emit) if variant.precision == "wide" else Floats(self.emit, element, variant.machine.masks)
        return Duals(plain, variant.derivatives) if variant.derivatives else plain
