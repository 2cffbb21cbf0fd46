"""Laying targets out in packs, and calling the compiled sweep.

A row of a pack holds one symbol for each lane. Most packs hold several targets of about one length side by side. A
target with no such neighbours is cut into stripes, one for each lane.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from gapkernel.backends.simd.cell import PADDING, Cell, Program
from gapkernel.backends.simd.emitter import Emitter, aligned_empty, flush_denormals, restore_denormals
from gapkernel.backends.simd.sweep import BELOW, PAIRED, TABLES, TRIANGLE, Factors, Job, Pack, Packs, Queries, Sweep
from gapkernel.cached import Cache
from gapkernel.encoding.sequences import Sequences
from gapkernel.jit import jit

SWEEP_OVERHEAD = 6  # what starting and ending a sweep costs, in rows
GATHER_COST = 3  # how much longer a soft match takes in a stripe than when it is read from a profile
SYMBOL_TYPE = {"float32": np.int32, "float64": np.int64}  # as wide as the floats, so that a comparison is their mask
PACK = np.dtype([(field, np.int64) for field in Pack._fields])

_CELLS: dict[str, Cell] = {}  # by name, as is the next
_ADDRESSES = Cache()


class Packing(NamedTuple):
    """All that decides how targets are packed."""

    dtype: str
    lanes: int
    chunk: int
    stripe_cost: float  # of a striped row, against a row of targets side by side
    tallest: int  # of packs of targets side by side

    @staticmethod
    def of(program: Program, query_sizes: np.ndarray, room: int, symbols: int) -> Packing:
        """`symbols` is the number of query symbols in a profile of soft matches.

        A target is striped if its profile or its edge would take more than `room` bytes. Stripes need no profile, and
        only one lane's share of the edge.
        """
        cell, median = program.cell, query_sizes[len(query_sizes) // 2]
        # Stripes start one after the other, so a query takes lanes − 1 more sweeps.
        # Queries count as one of three sizes, so that a prepared collection needs few packings.
        delay = (cell.lanes - 1) * cell.strip / (16 if median < 40 else 100 if median < 300 else 1000)
        tallest = room // max(symbols * cell.machine.vector_bytes, 1)
        if int(query_sizes.max()) * program.state_parts * cell.machine.vector_bytes > room:
            tallest = min(tallest, program.chunk)
        cost = (1.03 + delay) * (GATHER_COST if cell.soft else 1)
        return Packing(cell.dtype, cell.lanes, program.chunk, cost, tallest)


def pack_targets(items: Sequences, indices: np.ndarray, packing: Packing) -> Packs:
    """Pack these items, which come by ascending size."""
    table = np.empty(len(indices), PACK)
    first, rows, tallest = _group(items.sizes[indices], *packing[1:], np.zeros(len(indices) + packing.lanes), table)
    table = table[first:].copy()
    symbols = aligned_empty(rows * packing.lanes, SYMBOL_TYPE[packing.dtype])
    fill(items.codes, items.offsets, indices, table, packing.lanes, symbols)
    return Packs(symbols, table, len(indices), tallest)


def striped(codes: np.ndarray, offsets: np.ndarray, sizes: tuple[int, ...], cell: Cell) -> Packs:
    """The first few items of `codes`, each striped in a single chunk."""
    heights = [-(-size // cell.lanes) for size in sizes]
    (table, indices), symbols = _stripes(*heights), np.empty(sum(heights) * cell.lanes, SYMBOL_TYPE[cell.dtype])
    fill(codes, offsets, indices, table, cell.lanes, symbols)
    return Packs(symbols, table, len(sizes), 0)


@lru_cache(maxsize=1024)  # making these would take a tenth of the time of a short pair
def _stripes(*heights: int) -> tuple[np.ndarray, np.ndarray]:
    packs = [
        Pack(sum(heights[:p]), height, height, first=p, members=1, striped=True) for p, height in enumerate(heights)
    ]
    return np.array(packs, PACK), np.arange(len(heights))


def paired_queries(items: Sequences, indices: np.ndarray, packs: Packs, cell: Cell, own: bool) -> Queries:
    """Each query in its target's lane, unless that target is striped. With `own`, they are the targets themselves."""
    starts, sizes, partners = items.offsets[indices], items.sizes[indices], packs.symbols
    side_by_side = packs.table["striped"] == 0
    table = packs.table[side_by_side]
    if not own:
        table["height"] = np.maximum.reduceat(sizes, packs.table["first"])[side_by_side]
        partners = aligned_empty(stacked(table) * cell.lanes, partners.dtype)
        fill(items.codes, items.offsets, indices, table, cell.lanes, partners)
    starts[table["first"]], sizes[table["first"]] = table["top"], table["height"]
    return Queries(items.codes, starts, sizes, partners, int(sizes.max()))


def stacked(table: np.ndarray) -> int:
    """Set each pack's `top` to lie below the one before, and return the rows of them all."""
    heights = table["height"]
    table["top"] = heights.cumsum() - heights
    return int(heights.sum())


@jit(_nrt=False)
def _group(
    sizes: np.ndarray, lanes: int, chunk: int, stripe_cost: float, limit: int, best: np.ndarray, table: np.ndarray
) -> tuple[int, int, int]:
    """Group targets of ascending `sizes` into packs, by dynamic programming over the rows that they take to sweep.

    Each target either is striped, or ends a pack of `lanes` neighbours, which is as tall as that target. A target above
    `limit` is always striped. The packs are written to the last rows of `table`, from the tallest down. Returns the
    first of those, the rows of all the packs, and the height of the tallest pack that is not striped.
    """
    for i in range(len(sizes)):  # best[lanes + i] is the least cost of targets 0 to i
        together = best[i] + sizes[i] + SWEEP_OVERHEAD
        alone = best[lanes + i - 1] + (sizes[i] / lanes + SWEEP_OVERHEAD) * stripe_cost
        table[i].striped = alone < together or sizes[i] > limit
        best[lanes + i] = alone if table[i].striped else together
    p, end, rows, tallest = len(sizes), len(sizes), 0, 0
    while end > 0:
        p, height, stripes = p - 1, sizes[end - 1], table[end - 1].striped
        if stripes:
            height = (height + lanes - 1) // lanes
        elif height > tallest:
            tallest = height
        # Chunks of equal height, and at least one of at least one row.
        pack, chunks = table[p], (height + chunk - 1) // chunk + (height == 0)
        pack.chunk = (height + chunks - 1) // chunks + (height == 0)
        pack.height = chunks * pack.chunk if stripes else height
        pack.members, pack.striped = 1 if stripes else lanes if end > lanes else end, stripes
        pack.first = end = end - pack.members
        pack.top, rows = rows, rows + pack.height
    return p, rows, tallest


@jit(_nrt=False)
def fill(
    codes: np.ndarray, offsets: np.ndarray, indices: np.ndarray, table: np.ndarray, lanes: int, symbols: np.ndarray
) -> None:
    """Write the items of each pack to its rows of `symbols`, and PADDING to the rest."""
    for k in range(len(symbols)):
        symbols[k] = PADDING
    for p in range(len(table)):
        top, chunk, stripes = table[p].top, table[p].chunk, table[p].striped
        for member in range(table[p].members):
            item = indices[table[p].first + member]
            for position in range(offsets[item + 1] - offsets[item]):
                row, lane = position, member
                if stripes:  # in each chunk, the first stripe goes to the last lane
                    stripe = position // chunk
                    row, lane = stripe // lanes * chunk + position % chunk, lanes - 1 - stripe % lanes
                symbols[(top + row) * lanes + lane] = codes[offsets[item] + position]


def run(
    program: Program,
    queries: Queries,
    packs: Packs,
    shape: int,
    factors: Factors,
    control: np.ndarray,
    share: float = 1.0,
    scratch: np.ndarray | None = None,
) -> Job:
    """Sweep, and return the finished job, whose `out` holds the sums.

    `share` is added to the control's progress. Given a job's `scratch`, one striped target continues that job's.
    """
    cell, levels, count = program.cell, program.constants.levels, 1 if shape == PAIRED else len(queries.sizes)
    lanes, strip, planes = cell.lanes, cell.strip, cell.parts * (levels if cell.each_level else 1)
    queries_met = (count + 1) / 2 if shape == TRIANGLE else (count - 1) / 2 if shape == BELOW else count  # on average
    tables = program.chunk * program.state_parts
    sums = tables + len(TABLES) * levels * strip * cell.parts
    edge = sums + 4 * planes  # these are in float64, which may take two vectors for one
    # Stripes share one lane's worth of the edge, and targets side by side need it only if they have several chunks.
    edge_columns = queries.longest if packs.tallest > program.chunk else queries.longest // lanes + 1
    end = profile = edge + program.state_parts * (edge_columns + 2 * strip)
    if factors.matches is not None and shape != PAIRED:
        end += factors.matches.shape[1] * packs.tallest
    job = Job(
        shape,
        queries,
        packs,
        factors,
        program.constants,
        np.empty(end * lanes + 16, cell.dtype) if scratch is None else scratch,
        tables,
        sums,
        edge,
        profile,
        resumes=scratch is not None,
        control=control,
        progress=share / max(len(packs.symbols) / lanes * queries_met, 1),
        out=np.zeros((planes, count, packs.targets)),
    )
    _call(_ADDRESSES(cell.name, lambda: _compile(cell, typeof(job))), job)
    return job


def _compile(cell: Cell, job_type: Any) -> int:
    """The address of the cell's sweep, whose jobs all have this type.

    It is called through `_call`, because code of its own to read a `Job` from Python would take half as long again to
    compile.
    """
    # Numba's cache needs a closure over plain values, and its own types are quickest to find for a string.
    name = cell.name
    _CELLS[name] = cell

    @jit(variant=name, _nrt=False, no_cpython_wrapper=True)
    def sweep(job: Job) -> None:
        _emit_sweep(name, job)

    compiled = sweep.get_compile_result(types.void(job_type))
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@jit(_nrt=False)
def _call(address: int, job: Job) -> None:
    """The way from Python into every cell's sweep."""
    float_mode = flush_denormals()
    _emit_call(address, job)
    restore_denormals(float_mode)


@intrinsic
def _emit_call(_: Any, address: Any, job: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sweep = builder.inttoptr(args[0], context.call_conv.get_function_type(types.void, [job]).as_pointer())
        return context.call_conv.call_function(builder, sweep, types.void, [job], args[1:])[1]

    return types.void(address, job), codegen


@intrinsic(prefer_literal=True)
def _emit_sweep(_: Any, name: Any, job: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def opened(kind: Any, value: Any) -> Any:
            """A record as the same record of LLVM values, and an array as a pointer that also has its `shape`."""
            if isinstance(kind, types.BaseNamedTuple):
                return kind.instance_class(*map(opened, kind, cgutils.unpack_tuple(builder, value)))
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, value)
                value = array.data
                value.shape = cgutils.unpack_tuple(builder, array.shape)
            return value

        cell = _CELLS[name.literal_value]
        Sweep(Emitter(builder, cell.lanes), cell, opened(job, args[1])).run()
        return context.get_dummy_value()

    return types.void(name, job), codegen
