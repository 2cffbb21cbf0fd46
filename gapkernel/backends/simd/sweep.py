"""The inner loops: one query against one pack, emitted as LLVM vectors around a recurrence's cell.

The grid has a column for each symbol of the query and a row for each row of the pack. Each column passes a state P
down, and each row passes a state Q to the right. A sweep takes a strip of columns down a chunk of rows, with their P in
registers:

              strip  strip
            ┌──────┬──────┐
     chunk  │  ↓ P │  ↓   │      Q passes to the next strip through `carry`, which stays in the first-level cache.
            │   Q →│      │
            ├──────┼──────┤      P passes to the next chunk through `edge`.
     chunk  │  ↓   │  ↓   │
            └──────┴──────┘

A striped pack holds consecutive parts of one long target, one in each lane. A lane needs the P that the lane with the
part before it leaves, so it runs one strip behind that lane. This takes no other loop: `edge` is read one element
further on for each strip, which moves every P over by one lane.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

from llvmlite import ir

from gapkernel.backends.control import emit_stopped
from gapkernel.backends.simd.arithmetic import (
    F32,
    F64,
    Arithmetic,
    Count,
    Duals,
    Floats,
    Match,
    Number,
    Table,
    Wides,
    each,
)
from gapkernel.backends.simd.cell import MATCH, PADDING, SCALE, STARTS, UNSCALE, Row, Variant
from gapkernel.backends.simd.emitter import I32, I64, Emitter, Value
from gapkernel.core.tile import DONE
from gapkernel.encoding.sequences import ABSENT

# What the lanes compare: one query with several targets, one query with the stripes of one target, or a different
# query with each target.
SHARED, STRIPES, PAIRS = range(3)

# The tables in a job's `state`. The last two are for the cell to use as it likes.
START_TABLE, P_TABLE, WEIGHT_TABLE, *CELL_TABLES = STATE_TABLES = range(5)

Matcher = Callable[[int, Value], Match]  # from a column of the strip and a row of the pack


class SweepJob(NamedTuple):
    """One query and one pack. Arrays are pointers to their first element."""

    mode: Value
    codes: Value  # the query is codes[start : start + length]
    partners: Value  # for PAIRS, the queries are instead `length` rows of this pack, from row `start`
    start: Value
    length: Value
    symbols: Value  # the pack is `height` rows of symbols, from row `top`
    top: Value
    height: Value
    chunk: Value  # the rows in a chunk
    resumes: Value  # whether `edge` holds the state of an earlier piece of the same target
    constants: Value
    levels: Value
    period: Value
    matches: Value  # soft matches by [target symbol, query symbol], `width` to a row
    width: Value
    profile: Value  # the same by [query symbol, row, lane], for SHARED
    weights: Value  # in float64, by query symbol: the weight of a hard match, and then that of a gap
    row_gaps: Value  # the gap weight of each of `symbols`
    carry: Value
    edge: Value
    state: Value  # the tables by [level, column] that are not in registers
    sums: Value  # the result, by [total, part, lane]; then as much again for the sums of one chunk
    control: Value
    progress: Value  # added to the control for each row done


class Sweep:
    """Emits the code for one job. The cell reads `starts`, updates `P` and `carry`, and adds to `total`."""

    def __init__(self, builder: ir.IRBuilder, variant: Variant, job: SweepJob) -> None:
        self.builder, self.variant, self.job = builder, variant, job
        self.emit = emit = Emitter(builder, variant.lanes)
        self.real = F32 if variant.dtype == "float32" else F64
        self.math, self.wider = self._arithmetic(self.real), self._arithmetic(F64)
        self.strip, self.size = variant.strip, variant.parts * variant.lanes  # the elements of a number
        self.striped = builder.icmp_signed("==", job.mode, I64(STRIPES))

        self.cell = cell = variant.cell(self)
        self.starts = Table(self.math, self.strip, self.memory(START_TABLE))  # in memory, to keep registers for P
        self.P = Table(self.math, self.strip, None if isinstance(cell.levels, int) else self.memory(P_TABLE))
        self.total = Table(self.math, self.strip)
        self.sums = Table(self.wider, 1, job.sums)
        beyond = emit.at(job.sums, (cell.totals, self.size))
        self.chunk_sums = Table(self.wider, 1, None if cell.totals == 1 else beyond)

    def query_against_pack(self) -> None:
        emit, builder, job, totals = self.emit, self.builder, self.job, self.cell.totals
        self.sums.clear(totals)
        has_query = builder.icmp_signed("!=", job.length, I64(0))
        with emit.loop(self._ceiling(job.height, job.chunk)) as chunk, self._unless_stopped(has_query):
            self.first_row = emit.index((chunk, job.chunk))
            left = builder.sub(job.height, self.first_row)
            more = builder.icmp_signed(">", left, job.chunk)
            self.rows = builder.select(more, job.chunk, left)
            self.chunk_sums.clear(totals)  # summing by chunks keeps the rounding of a long sum small
            self._chunk(resumes=builder.or_(job.resumes, builder.icmp_signed(">", chunk, I64(0))), continues=more)
            for place in self.sums.places(totals):
                self.sums[place] = self.wider.add(self.sums[place], self.chunk_sums[place])
            done, share = emit.at(job.control, DONE), builder.fmul(job.progress, builder.sitofp(self.rows, F64))
            builder.store(builder.fadd(builder.load(done), share), done)
        with builder.if_then(self.striped):
            for place in self.sums.places(totals):
                self.sums[place] = self.wider.sum_of_lanes(self.sums[place])

    def constants(self) -> Any:
        """The cell's own constants in every lane, in its record of them. `laid_out` gives their places."""
        record = self.cell.constants
        return record(*(self.math.broadcast(self.job.constants, 1 + i) for i in range(len(record._fields))))

    def memory(self, table: int) -> Value:
        """Room for one of `STATE_TABLES`, with a number for each level and each column of a strip."""
        return self.emit.at(self.job.state, (table * self.strip * self.size, self.job.levels))

    def carry(self, row: Value, i: Count) -> Value:
        """Where this row keeps its state number `i` between strips."""
        return self.emit.at(self.job.carry, (self.emit.index((row, self.cell.states), i), self.size))

    def row_gaps(self, row: Value) -> Value:
        """The gap weights of this row's symbols."""
        place = self.emit.index(self.job.top, self.first_row, row)
        return self.emit.load(self.emit.at(self.job.row_gaps, (place, self.emit.lanes)))

    def scaled(self, which: int, j: int, number: Number) -> Number:
        """The number times the SCALE or the UNSCALE of column j."""
        return self.math.multiply(self._constant(which, j), number) if self.variant.scaled else number

    def add_to_sum(self, i: Count, number: Number) -> None:
        """Add to result number `i`, in float64."""
        widened = tuple(self.builder.fpext(part, self.wider.zero[0].type) for part in number)
        self.chunk_sums[i, 0] = self.wider.add(self.chunk_sums[i, 0], widened)

    def _chunk(self, resumes: Value, continues: Value) -> None:
        """All strips down one chunk. It `resumes` from the edge that the chunk above left."""
        emit, builder, job, math, P, states = self.emit, self.builder, self.job, self.math, self.P, self.cell.states
        # The last lane to start in a striped pack is lanes − 1 strips late.
        late = builder.select(self.striped, I64(emit.lanes - 1), I64(0))
        sweeps = emit.index(self._ceiling(job.length, I64(self.strip)), late)
        step = builder.select(self.striped, I64(1), I64(emit.lanes))
        stride = emit.index((sweeps, step), emit.lanes)

        def edge(sweep: Value, i: Count, j: int) -> Value:
            return emit.at(job.edge, (sweep, step), (emit.index((i, self.strip), j), math.parts, stride))

        with builder.if_then(builder.and_(self.striped, builder.not_(resumes))), emit.loop(sweeps) as sweep:
            for place in P.places(states):
                math.store(math.zero, edge(sweep, *place), stride)
        for slot in self._carry_slots():
            math.store(math.zero, slot, emit.lanes)

        self.matching = Matching(emit, job, self.variant, self.real, self.memory(WEIGHT_TABLE))
        phase = emit.variable(I64(0))  # the strip's first column, counted within the period of the scales
        with emit.loop(sweeps) as sweep, self._unless_stopped(ir.IntType(1)(1)):
            self._advance(phase)
            P.clear(states)
            self.total.clear(1)
            with builder.if_then(builder.or_(resumes, self.striped)):
                for i, j in P.places(states):
                    P[i, j] = self.scaled(SCALE, j, math.load(edge(sweep, i, j), stride))
            for i, j in self.starts.places(self.cell.starts):
                self.starts[i, j] = self._constant(emit.index(STARTS, i), j)
            self.matching.next_strip(emit.index((sweep, self.strip)))
            for matcher in self.matching.matchers():
                self.cell.run(self._rows(matcher))
            with builder.if_then(builder.or_(continues, self.striped)):
                for i, j in P.places(states):
                    math.store(self.scaled(UNSCALE, j, P[i, j]), edge(sweep, i, j), stride)
            total = reduce(math.add, [self.scaled(UNSCALE, j, self.total[0, j]) for j in range(self.strip)])
            self.cell.finish_strip(total, final=builder.icmp_signed("==", emit.index(sweep, 1), sweeps))

    def _rows(self, matcher: Matcher) -> Iterator[Row]:
        with self.emit.loop(self.rows) as row:
            yield Row(row, [matcher(j, self.emit.index(self.first_row, row)) for j in range(self.strip)])

    def _advance(self, phase: Value) -> None:
        """Move to the next strip's column scales, which start again from 1 before they outgrow a float."""
        builder, math = self.builder, self.math
        if self.variant.scaled:
            with builder.if_then(builder.icmp_signed("==", builder.load(phase), self.job.period), likely=False):
                rescale = math.broadcast(self.job.constants, 0)
                for slot in self._carry_slots():
                    math.store(math.multiply(rescale, math.load(slot, self.emit.lanes)), slot, self.emit.lanes)
                builder.store(I64(0), phase)
        self.phase = builder.load(phase)
        builder.store(self.emit.index(self.phase, self.strip * self.variant.scaled), phase)

    def _carry_slots(self) -> Iterator[Value]:
        with self.emit.loop(self.rows) as row:
            for i in each(self.emit, self.cell.states):
                yield self.carry(row, i)

    def _constant(self, which: Count, j: int) -> Number:
        column = self.emit.index(self.phase, j), self.emit.index(STARTS, self.cell.levels)
        return self.math.broadcast(
            self.job.constants, self.emit.index(1 + len(self.cell.constants._fields), column, which)
        )

    def _unless_stopped(self, condition: Value) -> Value:
        """A block that runs if the condition holds and nobody has asked to stop."""
        going = self.builder.not_(emit_stopped(self.builder, self.job.control))
        return self.builder.if_then(self.builder.and_(condition, going), likely=True)

    def _ceiling(self, count: Value, step: Value) -> Value:
        return self.builder.udiv(self.emit.index(count, step, -1), step)

    def _arithmetic(self, element: ir.Type) -> Arithmetic:
        variant = self.variant
        plain = Wides(self.emit) if variant.precision == "wide" else Floats(self.emit, element, variant.machine.masks)
        return Duals(plain, variant.derivatives) if variant.derivatives else plain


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
