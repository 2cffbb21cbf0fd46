"""The loops of the sweep, emitted as LLVM vectors around a recurrence's cell. Each query meets one pack at a time.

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

import numpy as np
from llvmlite import ir

from gapkernel.backends.simd.arithmetic import F32, F64, Arithmetic, Duals, Floats, Match, Number, Table, Wides
from gapkernel.backends.simd.cell import MATCH, PADDING, SCALE, UNSCALE, Cell, Constants, Rows
from gapkernel.backends.simd.emitter import I32, I64, Count, Emitter, Value, emit_stopped
from gapkernel.core.tile import DONE
from gapkernel.encoding.sequences import ABSENT

# Which queries meet which targets. Under RECTANGLE all of them do. Under PAIRED, query i meets only target i. Under
# TRIANGLE it meets the targets up to i, and under BELOW those before i.
RECTANGLE, TRIANGLE, PAIRED, BELOW = range(4)

# The tables by [level, column] that may lie in memory. The last two are for the cell to use as it likes.
START_TABLE, P_TABLE, QUERY_TABLE, WEIGHT_TABLE, *CELL_TABLES = TABLES = range(6)

Matcher = Callable[[Value, int], Match]  # from a row of the pack and a column of the strip


class Pack(NamedTuple):
    top: int  # its first row among those of all packs
    height: int
    chunk: int  # the rows in each of its chunks
    first: int  # it holds `members` targets, from number `first`
    members: int
    striped: int


class Packs(NamedTuple):
    symbols: np.ndarray  # rows of lanes
    table: np.ndarray  # a `Pack` in each row
    targets: int
    tallest: int  # of the packs that are not striped


class Queries(NamedTuple):
    """Query i is `sizes[i]` codes from `starts[i]`. They are the targets' codes, or columns of a table of soft matches.

    Under PAIRED, a pack of targets side by side meets a pack of queries. The start and size of its first query then
    give that pack's rows in `partners`.
    """

    codes: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    partners: np.ndarray
    longest: int


class Factors(NamedTuple):
    """What symbols weigh. Each is None unless the cell reads it."""

    matches: np.ndarray | None = None  # by [target symbol, query symbol], after a row and a column for each padding
    weights: np.ndarray | None = None  # in float64, by [query symbol, MATCH or GAP]
    row_gaps: np.ndarray | None = None  # the gap weight of each of the packs' symbols


class Job(NamedTuple):
    """The argument of the compiled sweep. Emitted code sees LLVM values, and arrays as pointers with a `shape`."""

    shape: int
    queries: Queries
    packs: Packs
    factors: Factors
    constants: Constants
    scratch: np.ndarray  # from its first cache line: the carry, and then the four parts that start at these vectors
    tables: int  # all of TABLES
    sums: int  # the results of a query and a pack, by [result, part, lane], and then those of one chunk
    edge: int
    profile: int  # soft matches by [query symbol, row, lane]
    resumes: bool  # whether the edge holds the state of an earlier piece of the same target
    control: np.ndarray
    progress: float  # added to the control for each row done
    out: np.ndarray  # by [result and part, query, target], with one row of queries under PAIRED


class Sweep:
    """Emits the code for a `Job`. The cell reads `starts`, updates `P` and `carry`, and adds to `total`."""

    def __init__(self, emit: Emitter, cell: Cell, job: Any) -> None:
        self.emit, self.builder, self.cell, self.job = emit, emit.builder, cell, job
        self.real = F32 if cell.dtype == "float32" else F64
        self.math, self.wider = self._arithmetic(self.real), self._arithmetic(F64)
        self.size = cell.parts * cell.lanes  # the elements of a number
        self.levels: Count = cell.levels or job.constants.levels
        self.states: Count = emit.plus(self.levels, cell.extra_states)
        self.results: Count = self.levels if cell.each_level else 1
        self.paired = emit.test(job.shape, "==", PAIRED)
        self.scratch = emit.aligned(job.scratch)
        self.sums_memory = self.builder.bitcast(self.vector(job.sums), F64.as_pointer())

        self.starts = Table(self.math, cell.strip, self.memory(START_TABLE))  # in memory, to keep registers for P
        self.P = Table(self.math, cell.strip, None if cell.levels else self.memory(P_TABLE))
        self.total = Table(self.math, cell.strip)
        self.sums = Table(self.wider, 1, self.sums_memory)
        self.chunk_sums = Table(self.wider, 1, emit.at(self.sums_memory, (self.results, self.size)))

    def run(self) -> None:
        """Each pack against the queries that it meets."""
        emit, builder, job, fields = self.emit, self.builder, self.job, len(Pack._fields)
        table = builder.bitcast(job.packs.table, I64.as_pointer())
        with emit.loop(job.packs.table.shape[0]) as p:
            self.pack: Any = Pack(*(builder.load(emit.at(table, (p, fields), k)) for k in range(fields)))
            self.striped = emit.test(self.pack.striped, "!=", 0)
            self.matching = Matching(self)
            self.matching.next_pack()
            # A triangle's queries start at the pack's first target, and the one query under PAIRED is that target's.
            first = emit.index(self.pack.first, builder.zext(emit.test(job.shape, "==", BELOW), I64))
            first = builder.select(emit.test(job.shape, "==", RECTANGLE), I64(0), first)
            first_row = builder.select(self.paired, I64(0), first)  # of `out`
            with emit.loop(builder.sub(job.out.shape[1], first_row)) as k:
                self.start = builder.load(emit.at(job.queries.starts, first, k))
                self.length = builder.load(emit.at(job.queries.sizes, first, k))
                self._query_against_pack()
                self._write(emit.index(first_row, k))

    def constants(self, record: Any) -> Any:
        """The cell's own constants in every lane, in its NamedTuple of them."""
        return record(*(self.math.broadcast(self.job.constants.own, i) for i in range(len(record._fields))))

    def vector(self, number: Value) -> Value:
        """Where this vector of the job's `scratch` lies."""
        return self.emit.at(self.scratch, (number, self.emit.lanes))

    def memory(self, table: int) -> Value:
        """Room for one of `TABLES`, with a number for each level and each column of a strip."""
        return self.emit.at(self.vector(self.job.tables), (table * self.cell.strip * self.size, self.levels))

    def carry(self, row: Value, i: Count) -> Value:
        """Where this row keeps its state number `i` between strips."""
        return self.emit.at(self.scratch, (self.emit.index((row, self.states), i), self.size))

    def of_row(self, array: Value, row: Value) -> Value:
        """This row of the chunk, from an array that is laid out like the packs' symbols."""
        place = self.emit.index(self.pack.top, self.first_row, row)
        return self.emit.load(self.emit.at(array, (place, self.emit.lanes)))

    def scaled(self, which: int, column: Count, number: Number) -> Number:
        """The number times the SCALE or the UNSCALE of this column of a period."""
        if not self.cell.scaled:
            return number
        scale = self.math.broadcast(self.job.constants.scales, self.emit.index((column, 2), which))
        return self.math.multiply(scale, number)

    def add_to_sum(self, i: Count, number: Number) -> None:
        """Add to result number `i`, in float64."""
        widened = tuple(self.builder.fpext(part, self.wider.zero[0].type) for part in number)
        self.chunk_sums[i, 0] = self.wider.add(self.chunk_sums[i, 0], widened)

    def _query_against_pack(self) -> None:
        emit, builder, job, pack = self.emit, self.builder, self.job, self.pack
        self.sums.clear(self.results)
        has_query = emit.test(self.length, "!=", 0)
        with emit.loop(self._ceiling(pack.height, pack.chunk)) as chunk, builder.if_then(has_query), self._running():
            self.first_row = emit.index((chunk, pack.chunk))
            left = builder.sub(pack.height, self.first_row)
            more = emit.test(left, ">", pack.chunk)
            self.rows = builder.select(more, pack.chunk, left)
            self.chunk_sums.clear(self.results)  # summing by chunks keeps the rounding of a long sum small
            self._chunk(resumes=builder.or_(job.resumes, emit.test(chunk, ">", 0)), continues=more)
            for place in self.sums.places(self.results):
                self.sums[place] = self.wider.add(self.sums[place], self.chunk_sums[place])
            done, share = emit.at(job.control, DONE), builder.fmul(job.progress, builder.sitofp(self.rows, F64))
            builder.store(builder.fadd(builder.load(done), share), done)
        with builder.if_then(self.striped):
            for place in self.sums.places(self.results):
                self.sums[place] = self.wider.sum_of_lanes(self.sums[place])

    def _chunk(self, resumes: Value, continues: Value) -> None:
        """All strips down one chunk. It `resumes` from the edge that the chunk above left."""
        emit, builder, job, math, P, strip = self.emit, self.builder, self.job, self.math, self.P, self.cell.strip
        # The last lane to start in a striped pack is lanes − 1 strips late.
        late = builder.select(self.striped, I64(emit.lanes - 1), I64(0))
        sweeps = emit.index(self._ceiling(self.length, I64(strip)), late)
        # The edge is by [state, column, part, strip]. A strip takes a vector there, or one element if it is striped.
        step = builder.select(self.striped, I64(1), I64(emit.lanes))
        stride = emit.index((sweeps, step), emit.lanes)

        def edge(sweep: Value, i: Count, j: int) -> Value:
            return emit.at(self.vector(job.edge), (sweep, step), (emit.index((i, strip), j), math.parts, stride))

        with builder.if_then(builder.and_(self.striped, builder.not_(resumes))), emit.loop(sweeps) as sweep:
            for place in P.places(self.states):
                math.store(math.zero, edge(sweep, *place), stride)
        for slot in self._carry_slots():
            math.store(math.zero, slot, emit.lanes)

        self.matching.next_chunk()
        phase = emit.variable(I64(0))
        with emit.loop(sweeps) as sweep, self._running():
            self.columns = self._advance(phase)
            P.clear(self.states)
            self.total.clear(1)
            with builder.if_then(builder.or_(resumes, self.striped)):
                for i, j in P.places(self.states):
                    P[i, j] = self.scaled(SCALE, self.columns[j], math.load(edge(sweep, i, j), stride))
            for i, j in self.starts.places(self.cell.starts or self.levels):
                self.starts[i, j] = self.scaled(SCALE, self.columns[j], math.broadcast(job.constants.starts, i))
            self.matching.next_strip(emit.index((sweep, strip)))
            for matcher in self.matching.matchers():
                self.cell.run(self, self._rows(matcher))
            with builder.if_then(builder.or_(continues, self.striped)):
                for i, j in P.places(self.states):
                    math.store(self.scaled(UNSCALE, self.columns[j], P[i, j]), edge(sweep, i, j), stride)
            total = reduce(math.add, [self.scaled(UNSCALE, self.columns[j], self.total[0, j]) for j in range(strip)])
            self.cell.finish_strip(self, total, final=emit.test(emit.index(sweep, 1), "==", sweeps))

    def _rows(self, matcher: Matcher) -> Rows:
        with self.emit.loop(self.rows) as row:
            yield row, [matcher(row, j) for j in range(self.cell.strip)]

    def _advance(self, phase: Value) -> list[Value]:
        """The next strip's columns, counted within the period of the scales. The variable `phase` holds the first.

        Scales start again from 1 before they outgrow a float, and the carry then goes back to that scale too.
        """
        emit, builder, math, period = self.emit, self.builder, self.math, self.job.constants.period
        if self.cell.scaled:
            with builder.if_then(emit.test(builder.load(phase), "==", period), likely=False):
                for slot in self._carry_slots():
                    math.store(self.scaled(UNSCALE, period, math.load(slot, emit.lanes)), slot, emit.lanes)
                builder.store(I64(0), phase)
        first = builder.load(phase)
        builder.store(emit.index(first, self.cell.strip), phase)
        return [emit.index(first, j) for j in range(self.cell.strip)]

    def _write(self, row: Value) -> None:
        """Copy the sums of the pack's targets to this row of `out`."""
        emit, builder, out = self.emit, self.builder, self.job.out
        with emit.loop(emit.index((self.results, self.cell.parts))) as plane:
            sums = emit.at(self.sums_memory, (plane, emit.lanes))
            place = emit.at(out, (emit.index((plane, out.shape[1]), row), out.shape[2]), self.pack.first)
            with builder.if_else(emit.test(self.pack.members, "==", emit.lanes), likely=True) as (full, partial):
                with full:
                    emit.store(emit.load(sums), place)
                with partial, emit.loop(self.pack.members) as lane:
                    builder.store(builder.load(emit.at(sums, lane)), emit.at(place, lane))

    def _carry_slots(self) -> Iterator[Value]:
        with self.emit.loop(self.rows) as row:
            for i in self.emit.each(self.states):
                yield self.carry(row, i)

    def _running(self) -> Value:
        """A block that runs unless somebody has asked to stop."""
        return self.builder.if_then(self.builder.not_(emit_stopped(self.builder, self.job.control)), likely=True)

    def _ceiling(self, count: Value, step: Value) -> Value:
        return self.builder.udiv(self.emit.index(count, step, -1), step)

    def _arithmetic(self, element: ir.Type) -> Arithmetic:
        cell = self.cell
        plain = Wides(self.emit) if cell.precision == "wide" else Floats(self.emit, element, cell.machine.masks)
        return Duals(plain, cell.derivatives) if cell.derivatives else plain


class Matching:
    """Emits the matches of a strip's columns with a row of the pack.

    The lanes compare one query with several targets, one query with the stripes of one target, or a different query
    with each target.
    """

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.emit, self.builder, self.job = sweep, sweep.emit, sweep.builder, sweep.job
        self.symbol = I32 if sweep.real == F32 else I64
        self.absent = self.emit.constant(self.symbol, ABSENT)
        self.side_by_side = self.builder.not_(sweep.striped)
        self.shared = self.builder.and_(self.side_by_side, self.builder.not_(sweep.paired))
        # The symbols of the last strip wait in memory, or they would push the cell's state out of its registers.
        table = self.builder.bitcast(sweep.memory(QUERY_TABLE), self.symbol.as_pointer())
        self.slots = [self.emit.at(table, j * self.emit.lanes) for j in range(sweep.cell.strip)]

    def next_pack(self) -> None:
        """Fill the profile: each query symbol's soft matches with the whole pack, so that a sweep needs no gather."""
        emit, builder, pack = self.emit, self.builder, self.sweep.pack
        if self.sweep.cell.soft:
            with builder.if_then(self.shared), emit.loop(self.job.factors.matches.shape[1]) as column:
                query = emit.splat(builder.trunc(emit.index(column, PADDING), self.symbol))
                with emit.loop(pack.height) as row:
                    targets = emit.load(emit.at(self.job.packs.symbols, (emit.index(pack.top, row), emit.lanes)))
                    emit.store(self._gather(targets, query), self._profile(column, row))

    def next_chunk(self) -> None:
        for slot in self.slots:
            self.emit.store(self.absent, slot)

    def next_strip(self, first: Value) -> None:
        """Read a vector into `queries` for each symbol of the strip that starts at position `first` of the query."""
        emit, builder, sweep = self.emit, self.builder, self.sweep
        for j, slot in enumerate(self.slots):
            inside = emit.test(emit.index(first, j), "<", sweep.length)
            position = emit.index(sweep.start, builder.select(inside, emit.index(first, j), I64(0)))
            with builder.if_else(builder.and_(self.side_by_side, sweep.paired)) as (many_queries, one_query):
                with many_queries:
                    symbols = emit.load(emit.at(self.job.queries.partners, (position, emit.lanes)))
                    emit.store(builder.select(inside, self._at_least(symbols, ABSENT), self.absent), slot)
                with one_query:
                    code = builder.select(inside, builder.load(emit.at(self.job.queries.codes, position)), I32(ABSENT))
                    symbols = emit.splat(builder.sext(code, self.symbol))
                    # Stripes run one strip behind each other, so each takes the symbol that its neighbour just had.
                    shifted = emit.shuffle(emit.load(slot), symbols, range(1, emit.lanes + 1))
                    emit.store(builder.select(sweep.striped, shifted, symbols), slot)
        self.queries = list(map(emit.load, self.slots))
        for j in range(len(self.queries) * sweep.cell.match_weights):
            emit.store(self.weights(MATCH, j), emit.at(sweep.memory(WEIGHT_TABLE), (j, emit.lanes)))

    def weights(self, which: int, j: int) -> Value:
        """The MATCH or GAP weights of column j. Padding borrows those of symbol 0, and nothing depends on them."""
        codes = self._at_least(self.queries[j], 0)
        found = self.emit.gather(self.emit.at(self.job.factors.weights, which), self.builder.add(codes, codes))
        return self.builder.fptrunc(found, self.emit.constant(self.sweep.real, 0).type)

    def matchers(self) -> Iterator[Matcher]:
        """Each way to match that the job may need. The body of a `for` over these is emitted in its branch."""
        if not self.sweep.cell.soft:
            yield self._compare
            return
        with self.builder.if_else(self.shared) as (shared, other):
            with shared:
                yield self._read_profile
            with other:
                yield self._look_up

    def _compare(self, row: Value, j: int) -> Match:
        emit, sweep, zero = self.emit, self.sweep, self.emit.constant(self.sweep.real, 0)
        mask = emit.test(sweep.of_row(self.job.packs.symbols, row), "==", self.queries[j])
        if sweep.cell.match_weights:
            weights = emit.load(emit.at(sweep.memory(WEIGHT_TABLE), (j, emit.lanes)))
            return Match(None, self.builder.select(mask, weights, zero))
        return Match(mask, self.builder.select(mask, emit.constant(sweep.real, 1), zero))

    def _read_profile(self, row: Value, j: int) -> Match:
        symbol = self.builder.sext(self.builder.extract_element(self.queries[j], I32(0)), I64)
        place = self._profile(self.emit.index(symbol, -PADDING), self.emit.index(self.sweep.first_row, row))
        return Match(None, self.emit.load(place))

    def _look_up(self, row: Value, j: int) -> Match:
        return Match(None, self._gather(self.sweep.of_row(self.job.packs.symbols, row), self.queries[j]))

    def _profile(self, column: Value, row: Value) -> Value:
        """Where the profile holds this column of the table of soft matches, for this row of the pack."""
        return self.sweep.vector(self.emit.index(self.job.profile, (column, self.sweep.pack.height), row))

    def _gather(self, targets: Value, queries: Value) -> Value:
        """The soft match of each lane's two symbols."""
        emit, builder, table = self.emit, self.builder, self.job.factors.matches
        starts = builder.mul(targets, emit.splat(builder.trunc(table.shape[1], self.symbol)))
        return emit.gather(emit.at(table, (table.shape[1], -PADDING), -PADDING), builder.add(starts, queries))

    def _at_least(self, symbols: Value, least: int) -> Value:
        floor = self.emit.constant(self.symbol, least)
        return self.builder.select(self.emit.test(symbols, "<", floor), floor, symbols)
