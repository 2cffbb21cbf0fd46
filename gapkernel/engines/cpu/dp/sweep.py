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

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from gapkernel.blocks import DONE
from gapkernel.encoding.sequences import ABSENT
from gapkernel.engines.cpu.dp.arithmetic import F32, F64, Arithmetic, Duals, Floats, Match, Number, Wides
from gapkernel.engines.cpu.dp.packs import PADDING
from gapkernel.engines.cpu.dp.variants import Constants, Variant
from gapkernel.engines.cpu.pulse import emit_stopped
from gapkernel.engines.cpu.vectors import I32, I64, Emitter, Value

# What the lanes compare: one query with several targets, one query with the stripes of a target, or each target
# with itself.
SHARED, STRIPES, OWN = range(3)


class Job(NamedTuple):
    """The arguments of the emitted code. Arrays are pointers to their first element."""

    mode: Value
    codes: Value  # the query is codes[start : start + length]
    start: Value
    length: Value
    symbols: Value  # the pack is `height` rows of symbols from row `top`
    top: Value
    height: Value
    chunk: Value
    constants: Value
    levels: Value
    period: Value
    matches: Value  # soft matches by [query symbol, target symbol], `width` to a row
    width: Value
    profile: Value  # the same by [query symbol, row, lane], for SHARED
    carry: Value
    edge: Value
    state: Value  # P and the totals, when registers do not hold them
    sums: Value  # the result, by [total, part, lane]; then as much again for the sums of one chunk
    pulse: Value
    progress: Value  # added to the pulse for each row done


class Numbers:
    """A table of numbers by [level, column], in registers or, given `memory`, there."""

    def __init__(self, math: Arithmetic, columns: int, memory: Value | None) -> None:
        self.math, self.emit, self.columns, self.memory = math, math.emit, columns, memory
        self.variables: dict[tuple[int, int], list[Value]] = {}

    def __getitem__(self, place: tuple[Any, int]) -> Number:
        if self.memory is None:
            return tuple(map(self.emit.builder.load, self.variables[place]))
        return self.math.load(self._pointer(*place), self.emit.lanes)

    def __setitem__(self, place: tuple[Any, int], number: Number) -> None:
        if self.memory is not None:
            self.math.store(number, self._pointer(*place), self.emit.lanes)
        elif place in self.variables:
            for part, variable in zip(number, self.variables[place], strict=True):
                self.emit.builder.store(part, variable)
        else:
            self.variables[place] = [self.emit.variable(part) for part in number]

    def _pointer(self, level: Any, column: int) -> Value:
        slot = self.emit.index((level, self.columns), column)
        return self.emit.at(self.memory, (slot, self.math.parts * self.emit.lanes))


class Sweeps:
    """Emits the code for one job."""

    def __init__(self, builder: ir.IRBuilder, variant: Variant, job: Job) -> None:
        self.builder, self.variant, self.job = builder, variant, job
        self.emit = emit = Emitter(builder, variant.lanes)
        self.real, self.symbol = (F32, I32) if variant.dtype == "float32" else (F64, I64)
        self.math, self.wider = self._arithmetic(self.real), self._arithmetic(F64)
        self.strip, self.size = range(variant.strip), variant.parts * variant.lanes  # a number's elements

        # Counts are Python ints where they are compiled in, and loops over them are then unrolled.
        self.levels = variant.levels or job.levels
        self.last = variant.levels - 1 if variant.levels else emit.index(job.levels, -1)
        self.states = self.levels if variant.feeds_back else self.last
        self.totals = self.levels if variant.each_length else 1
        memory = None if variant.levels else job.state
        self.P = Numbers(self.math, variant.strip, memory)
        behind = emit.at(job.state, (job.levels, variant.strip * self.size)) if memory and variant.each_length else None
        self.total = Numbers(self.math, variant.strip, behind)
        self.sums = Numbers(self.wider, 1, job.sums)
        self.chunk_sums = Numbers(
            self.wider, 1, None if self.totals == 1 else emit.at(job.sums, (self.totals, self.size))
        )

    def query_against_pack(self) -> None:
        emit, builder, job, wider, sums = self.emit, self.builder, self.job, self.wider, self.sums
        self.striped = builder.icmp_signed("==", job.mode, I64(STRIPES))
        self._each(self.totals, lambda i: sums.__setitem__((i, 0), wider.zero))
        with emit.loop(self._ceiling(job.height, job.chunk)) as chunk, builder.if_then(self._going(), likely=True):
            self.first_row = emit.index((chunk, job.chunk))
            left = builder.sub(job.height, self.first_row)
            more = builder.icmp_signed(">", left, job.chunk)
            self.rows = builder.select(more, job.chunk, left)
            # Summing by chunks keeps the rounding of a long sum small.
            self._each(self.totals, lambda i: self.chunk_sums.__setitem__((i, 0), wider.zero))
            self._chunk(builder.icmp_signed(">", chunk, I64(0)), more)
            self._each(self.totals, lambda i: sums.__setitem__((i, 0), wider.add(sums[i, 0], self.chunk_sums[i, 0])))
            done = emit.at(job.pulse, DONE)
            builder.store(
                builder.fadd(builder.load(done), builder.fmul(job.progress, builder.sitofp(self.rows, F64))), done
            )
        with builder.if_then(self.striped):
            self._each(self.totals, self._sum_lanes)

    def _chunk(self, resumes: Value, continues: Value) -> None:
        """All strips down one chunk. It `resumes` from the edge that the chunk above left."""
        emit, builder, job, math, lanes = self.emit, self.builder, self.job, self.math, self.variant.lanes
        sweeps = emit.index(
            self._ceiling(job.length, I64(len(self.strip))), builder.select(self.striped, I64(lanes - 1), I64(0))
        )
        edge_step = builder.select(self.striped, I64(1), I64(lanes))
        edge_stride = emit.index((sweeps, edge_step), lanes)
        with builder.if_then(builder.and_(self.striped, builder.not_(resumes))):
            self._clear_edge(edge_stride)
        resumes, continues = builder.or_(resumes, self.striped), builder.or_(continues, self.striped)

        self._map_carry(lambda q: math.zero)
        self.queries = [emit.variable(emit.constant(self.symbol, ABSENT)) for _ in self.strip]
        phase = emit.variable(I64(0))
        with emit.loop(sweeps) as sweep:
            if self.variant.scaled:
                with builder.if_then(builder.icmp_signed("==", builder.load(phase), job.period), likely=False):
                    rescale = math.broadcast(job.constants, Constants.RESCALE)
                    self._map_carry(lambda q: math.multiply(rescale, q))
                    builder.store(I64(0), phase)
            self.phase = builder.load(phase)
            builder.store(emit.index(self.phase, len(self.strip) * self.variant.scaled), phase)
            edge = emit.at(job.edge, (sweep, edge_step))

            def place(i: Any, j: int) -> Value:
                return emit.at(edge, (emit.index((i, len(self.strip)), j), math.parts, edge_stride))

            def resume(i: Any, j: int) -> None:
                self.P[i, j] = self._scaled(Constants.SCALE, j, math.load(place(i, j), edge_stride))

            def leave(i: Any, j: int) -> None:
                math.store(self._scaled(Constants.UNSCALE, j, self.P[i, j]), place(i, j), edge_stride)

            self._each_column(self.states, lambda i, j: self.P.__setitem__((i, j), math.zero))
            self._each_column(self.totals, lambda i, j: self.total.__setitem__((i, j), math.zero))
            with builder.if_then(resumes):
                self._each_column(self.states, resume)
            self._next_query(emit.index((sweep, len(self.strip))))
            if self.variant.soft:
                with builder.if_else(builder.icmp_signed("==", job.mode, I64(SHARED))) as branches:
                    for branch, match in zip(branches, (self._read_profile, self._look_up), strict=True):
                        with branch:
                            self._sweep(match)
            else:
                self._sweep(self._compare)
            with builder.if_then(continues):
                self._each_column(self.states, leave)
            self._each(self.totals, self._add_total)

    def _sweep(self, match_of: Callable[[Value, Value], Match]) -> None:
        """The recurrence itself. Levels go downward, so that each reads the P below it before that changes."""
        emit, job, math, variant, P, total = self.emit, self.job, self.math, self.variant, self.P, self.total
        decay, feedback = (math.broadcast(job.constants, place) for place in (Constants.DECAY, Constants.FEEDBACK))
        queries = list(map(self.builder.load, self.queries))
        levels_with_starts = range(variant.levels if variant.weighted and variant.levels else 1)
        starts = Numbers(math, variant.strip, emit.at(job.state, (2 * variant.strip * self.size, job.levels)))
        for i in levels_with_starts:
            for j in self.strip:
                starts[i, j] = self._constant(Constants.STARTS + i, j)

        def extended(i: Any, j: int) -> Number:
            """The weight of what a match at level i extends."""
            if variant.feeds_back:
                return math.fma(feedback, P[0, j], starts[0, j])
            if i == 0:
                return starts[0, j]
            below = P[i - 1 if variant.levels else emit.index(i, -1), j]
            if not variant.weighted:
                return below
            return math.add(
                below, starts[i, j] if variant.levels else self._constant(emit.index(Constants.STARTS, i), j)
            )

        with emit.loop(self.rows) as row:
            matches = [match_of(query, emit.index(self.first_row, row)) for query in queries]
            carry = emit.at(job.carry, (row, self.states, self.size))

            def level(i: Any, *, counts: bool, passes_on: bool) -> None:
                emit.fence()
                slot = emit.at(carry, (i, self.size))
                Q = math.load(slot, emit.lanes) if passes_on else math.zero
                for j, match in enumerate(matches):
                    x = extended(i, j)
                    if counts:
                        place = i if variant.each_length else 0, j
                        total[place] = math.add_matched(total[place], match, x, variant.fused)
                    if passes_on:
                        P[i, j] = math.fma(decay, P[i, j], Q)
                        if variant.scaled:
                            Q = math.add_matched(Q, match, x, variant.fused)
                        else:
                            Q = math.fma(decay, Q, math.matched(match, x))
                if passes_on:
                    math.store(Q, slot, emit.lanes)

            if variant.levels:
                for i in reversed(range(variant.levels)):
                    last = i == self.last
                    level(i, counts=last or variant.each_length, passes_on=not last or variant.feeds_back)
            else:
                level(self.last, counts=True, passes_on=False)
                with emit.loop(emit.index(self.last, -1)) as step:
                    level(emit.index(self.last, -1, (step, -1)), counts=variant.each_length, passes_on=True)
                level(0, counts=variant.each_length, passes_on=True)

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

    def _next_query(self, first: Value) -> None:
        """Load the strip's symbols, from position `first` of the query."""
        emit, builder, job, absent = self.emit, self.builder, self.job, self.emit.constant(self.symbol, ABSENT)
        inside = [builder.icmp_signed("<", emit.index(first, j), job.length) for j in self.strip]
        positions = [builder.select(inside[j], emit.index(first, j), I64(0)) for j in self.strip]
        with builder.if_else(builder.icmp_signed("==", job.mode, I64(OWN))) as (own, shared):
            with own:
                for j, query in enumerate(self.queries):
                    symbols = builder.select(inside[j], self._targets(positions[j]), absent)
                    builder.store(builder.select(builder.icmp_signed("<", symbols, absent), absent, symbols), query)
            with shared:
                for j, query in enumerate(self.queries):
                    code = builder.select(
                        inside[j], builder.load(emit.at(job.codes, job.start, positions[j])), I32(ABSENT)
                    )
                    symbols = emit.splat(builder.sext(code, self.symbol))
                    shifted = emit.shuffle(builder.load(query), symbols, range(1, emit.lanes + 1))
                    builder.store(builder.select(self.striped, shifted, symbols), query)

    def _add_total(self, i: Any) -> None:
        total = self._scaled(Constants.UNSCALE, 0, self.total[i, 0])
        for j in self.strip[1:]:
            total = self.math.add(total, self._scaled(Constants.UNSCALE, j, self.total[i, j]))
        total = tuple(self.builder.fpext(part, self.wider.zero[0].type) for part in total)
        self.chunk_sums[i, 0] = self.wider.add(self.chunk_sums[i, 0], total)

    def _sum_lanes(self, i: Any) -> None:
        total, lanes = self.sums[i, 0], range(self.emit.lanes)
        for bit in range(len(lanes).bit_length() - 1):
            partners = [lane ^ 1 << bit for lane in lanes]
            total = self.wider.add(total, tuple(self.emit.shuffle(part, part, partners) for part in total))
        self.sums[i, 0] = total

    def _map_carry(self, change: Callable[[Number], Number]) -> None:
        with self.emit.loop(self.emit.index((self.rows, self.states))) as index:
            slot = self.emit.at(self.job.carry, (index, self.size))
            self.math.store(change(self.math.load(slot, self.emit.lanes)), slot, self.emit.lanes)

    def _clear_edge(self, stride: Value) -> None:
        emit = self.emit
        with (
            emit.loop(emit.index((self.states, len(self.strip)))) as slot,
            emit.loop(emit.index(stride, 1 - emit.lanes)) as k,
        ):
            self.math.store(self.math.zero, emit.at(self.job.edge, (slot, self.math.parts, stride), k), stride)

    def _constant(self, which: Any, j: int) -> Number:
        column = self.emit.index(self.phase, j), self.emit.index(Constants.STARTS, self.levels)
        return self.math.broadcast(self.job.constants, self.emit.index(Constants.COLUMNS, column, which))

    def _scaled(self, which: int, j: int, number: Number) -> Number:
        return self.math.multiply(self._constant(which, j), number) if self.variant.scaled else number

    def _each(self, count: Any, body: Callable[[Any], None]) -> None:
        if isinstance(count, int):
            for i in range(count):
                body(i)
        else:
            with self.emit.loop(count) as i:
                body(i)

    def _each_column(self, levels: Any, body: Callable[[Any, int], None]) -> None:
        def columns(i: Any) -> None:
            for j in self.strip:
                body(i, j)

        self._each(levels, columns)

    def _going(self) -> Value:
        """Whether there is a query to compare, and nobody has asked to stop."""
        empty = self.builder.icmp_signed("==", self.job.length, I64(0))
        return self.builder.not_(self.builder.or_(empty, emit_stopped(self.builder, self.job.pulse)))

    def _ceiling(self, count: Value, step: Value) -> Value:
        return self.builder.udiv(self.emit.index(count, step, -1), step)

    def _arithmetic(self, element: ir.Type) -> Arithmetic:
        variant = self.variant
        plain = Wides(self.emit) if variant.precision == "wide" else Floats(self.emit, element, variant.machine.masks)
        return Duals(plain) if variant.dual else plain
