"""The subsequence recurrence on a GPU: the engine, the compiled forms of `subsequence.cu`, and its launches.

Each item of one side is a query, and a warp compares it with a pack of targets from the other side. That is one unit of
work. Units are divided among launches that are short enough for Ctrl-C and for a display's watchdog, and how they are
divided changes no bit of a value.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gapkernel.backends.costs import GPU_COSTS
from gapkernel.backends.cuda.blocks import CudaEngine, Reading, Sums, scaled_block
from gapkernel.backends.cuda.devices import C_TYPES, Device
from gapkernel.backends.simd.cell import COLUMN_BITS
from gapkernel.backends.simd.comparison import Comparison, compact
from gapkernel.backends.simd.driver import PACK, fill, stacked
from gapkernel.cached import cached_property
from gapkernel.core.tile import DONE, STOP, Band, Tile, in_halves, retry_overflowed
from gapkernel.encoding.matches import Matches
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.cell import level_weights
from gapkernel.engines.subsequence.dp import SubsequenceEngine
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

T = TypeVar("T")

SOURCE = Path(__file__).with_name("subsequence.cu")

LANES = 32  # the threads of a warp, which is also a block
REGISTERS = 224  # of a thread's 255, what is left beside addresses and counters
LOOKUP_REGISTERS = 24  # for soft matches on their way from memory
MOST_PERIODS = 5  # in a strip; each narrower strip is compiled too, for the end of a query
MOST_BLOCKS = 16  # on one multiprocessor; every GPU since Turing holds this many

LAUNCH_WORK = 2**24  # cell-levels of one thread in float32: about 0.1 s
CARRY_SHARE = 8  # a stream's carries take at most one part in this many of the GPU's memory
LONGEST_SWEEP = 2**21  # rows times levels; a launch cannot be shorter than one strip down all the rows
LONE_PAIR = 1.0  # seconds; a tile whose longest pair takes a GPU thread longer goes to the CPU, if that is quicker
TABLE_ENTRIES = 2**24  # a tile is split until its table of soft matches is this small
KEPT_SYMBOLS = 2**26  # a collection up to this size keeps its layouts, in the host's memory


class CudaDP(CudaEngine):
    """Each pair is computed in the narrowest arithmetic that holds it."""

    on_cpu: SubsequenceEngine

    def __init__(self, on_cpu: SubsequenceEngine, devices: list[Device]) -> None:
        super().__init__(on_cpu, devices)
        self.recurrence, self.longest = on_cpu.recurrence, on_cpu.recurrence.horizon(on_cpu.longest)
        self.levels = self.recurrence.levels(self.longest)
        # Columns fill the lanes, unless they are too few.
        self.transposed = len(self.columns) < min(len(self.rows), 4 * LANES)

    @property
    def seconds(self) -> float:
        longest = self.rows.longest, self.columns.longest
        # Comparing two symbols costs 0.7 of a level. Past 12, the levels may not fit in registers.
        passes = (self.levels + 0.7) * (1 if self.levels <= 12 else 4)
        rate = GPU_COSTS.dp_processor_rate * self.power[self._precisions(*longest)[0]]
        together = self.size_products * passes / rate
        alone = min(math.prod(longest) * passes / GPU_COSTS.dp_thread_rate, max(self.on_cpu.seconds, LONE_PAIR))
        return max(together, alone) + self.pairs * GPU_COSTS.pair

    def _compute(self, tile: Tile, read: Reading[T]) -> T | np.ndarray:
        if not self.levels:
            return np.zeros((len(tile.rows), len(tile.columns)))
        rows, columns = self.rows.sizes[tile.rows.indices], self.columns.sizes[tile.columns.indices]
        longest = int(rows[-1]), int(columns[-1])
        alone = math.prod(longest) * self.levels / GPU_COSTS.dp_thread_rate
        on_cpu = self.on_cpu.seconds * float(rows.sum()) * float(columns.sum()) / max(self.size_products, 1)
        if alone > max(on_cpu, LONE_PAIR) or longest[not self.transposed] * self.levels > LONGEST_SWEEP:
            return self.on_cpu.block(tile)
        return self._widening(self._precisions(*longest), read, tile)

    def _precisions(self, left: int, right: int) -> list[str]:
        narrow = self.options.dtype == "float32" and self.recurrence.fits_float32(left, right)
        return ["float32", "float64"] if narrow else ["float64"]

    def _widening(self, precisions: list[str], read: Reading[T], tile: Tile) -> T | np.ndarray:
        """Compute in the first precision, and what does not fit there in the next, or in the end on the CPU."""
        used, matches = [side.used for side in self._packs(tile)], self._comparison.matches
        too_many = math.prod(map(len, used)) > TABLE_ENTRIES
        if not precisions or (too_many and len(tile.rows) == len(tile.columns) == 1):
            return self.on_cpu.block(tile)
        if too_many:
            return in_halves(partial(self._widening, precisions, scaled_block), tile)
        chosen = program(self.recurrence, self.longest, precisions[0], matches.weakest(*used) if matches else 1.0)
        if chosen is None:
            return self._widening(precisions[1:], read, tile)
        found = self._on_device(partial(self._sums, chosen), read, tile)
        if not isinstance(found, np.ndarray):
            return found
        return retry_overflowed(found, partial(self._widening, precisions[1:], scaled_block), tile)

    def _sums(self, chosen: CudaProgram, device: Device, tile: Tile) -> Sums:
        """Run `subsequence.cu` over the tile. A sum that overflows is inf or NaN."""
        cupy, variant, (queries, targets) = device.cupy, chosen.variant, self._packs(tile)
        kernel = device.kernel(SOURCE, variant.macros)
        # Each quarter of a multiprocessor has 16,384 registers, which it hands out 8 a thread at a time.
        resident = min(4 * (16384 // LANES // (-(-kernel.num_regs // 8) * 8)), MOST_BLOCKS)
        limits = Limits(
            cells=LAUNCH_WORK / device.slowdown[variant.precision] / (chosen.levels + 1) / (1 if variant.levels else 4),
            blocks=device.processors * resident,
            room=device.memory // CARRY_SHARE // chosen.constants.itemsize,
        )
        launches = list(plan(chosen, queries.sizes, np.diff(targets.starts) // LANES, tile.diagonal, limits))
        sums = cupy.zeros((len(queries.sizes), len(targets.sizes)), np.float64)
        operands = (
            *map(cupy.asarray, (queries.symbols, queries.starts, targets.symbols, targets.starts, targets.sizes)),
            *(np.int32(len(targets.sizes)), cupy.asarray(chosen.constants), np.int32(chosen.levels)),
            _match_table(cupy, self._comparison.matches, queries, targets, variant.precision),
            np.int32(len(targets.used)),
            cupy.empty(max((each.blocks * each.carry_size for each in launches), default=1), variant.precision),
        )
        for number, launch in enumerate(launches):
            if tile.control[STOP]:
                break
            span = cupy.asarray(launch.units), *map(np.int32, (len(launch.units), launch.first, launch.last))
            kernel((launch.blocks,), (LANES,), (*span, *operands, np.int64(launch.carry_size), sums))
            device.wait()  # a launch that is queued can no longer be stopped
            tile.control[DONE] = (number + 1) / len(launches)
        return Sums(sums, tile, chosen.exponent, self.transposed)

    def _packs(self, tile: Tile) -> tuple[WarpPacks, WarpPacks]:
        tile, sides, soft = tile.turned() if self.transposed else tile, self._comparison, bool(self._comparison.matches)
        return packed(sides.queries, tile.rows, 1, soft), packed(sides.targets, tile.columns, LANES, soft)

    @cached_property
    def _comparison(self) -> Comparison:
        """The CPU's, for its queries, targets and soft matches."""
        queries, targets = (self.columns, self.rows) if self.transposed else (self.rows, self.columns)
        return self.on_cpu.compare(queries, targets)


class CudaVariant(NamedTuple):
    """Everything that is fixed when the kernel is compiled."""

    precision: str
    levels: int  # held in registers; 0 for any number of them, held in memory
    weighted: bool = False  # subsequences also start above the first level, which is how shorter lengths are counted
    all_lengths: bool = False  # one level that feeds itself counts subsequences of every length
    scaled: bool = False  # columns are scaled by powers of the decay, which saves a multiplication in each cell
    soft: bool = False  # matches are looked up in a table

    @property
    def words(self) -> int:
        """The registers that a number takes."""
        return 1 if self.precision == "float32" else 2

    @property
    def period(self) -> int:
        """Columns after which the scale returns to 1, or the rows of a patch if the levels are in memory."""
        return 8 // self.words

    @property
    def strip(self) -> int:
        """How many symbols of the query have their state in registers at once; 0 if not even a period fits."""
        if not self.levels:
            return 8
        states = self.levels - 1 + self.all_lengths
        # Beside the strip: Q of this row and the next, each phase's total and scale, and the weights.
        numbers = 2 * states + 2 * self.period + (self.levels + self.period) * self.weighted
        spare = REGISTERS - numbers * self.words - LOOKUP_REGISTERS * self.soft
        return max(0, min(spare // (states * self.words + 1) // self.period, MOST_PERIODS)) * self.period

    @property
    def macros(self) -> tuple[str, ...]:
        names = "levels", "strip", "period", "scaled", "weighted", "all_lengths", "soft"
        own = (f"{name.upper()}={getattr(self, name):d}" for name in names)
        return f"REAL={C_TYPES[self.precision]}", f"LANES={LANES}", *own


class CudaProgram(NamedTuple):
    """A variant with its constants. The kernel's sums, times 2^exponent, are the values."""

    variant: CudaVariant
    levels: int
    constants: np.ndarray
    exponent: int

    def carry_sizes(self, heights: np.ndarray) -> np.ndarray:
        """The numbers that a block keeps in memory for packs of these heights."""
        variant = self.variant
        rows = heights + (1 if variant.levels else variant.period + variant.strip)
        return np.maximum(rows * (self.levels - 1 + variant.all_lengths), 1) * LANES


def program(recurrence: Recurrence, longest: int, precision: str, weakest: float) -> CudaProgram | None:
    """The program for `level_weights`, if there are any. `weakest` is the least match of a symbol with itself, or 1."""
    if not weakest:
        return None
    lost_bits = math.ceil(-math.log2(weakest) * recurrence.levels(longest) - 1e-6)
    if (found := level_weights(recurrence, longest, precision, lost_bits)) is None:
        return None
    g, levels, soft = recurrence.decay, len(found.weights), recurrence.similarity is not None
    weighted = bool(np.count_nonzero(found.weights.mantissa) > 1)
    variant = CudaVariant(precision, levels, weighted, recurrence.all_lengths(longest), soft=soft)
    if not variant.strip:
        variant = CudaVariant(precision, 0, soft=soft)
    elif found.scalable and variant.period * found.decay_bits <= COLUMN_BITS[precision]:
        variant = variant._replace(scaled=True)

    # In the scaled form each step from one level to the next multiplies a subsequence by the decay. To cancel that,
    # a subsequence of n symbols starts with weight / decay^(n − 1), and the feedback is divided by the decay.
    step, phases = g if variant.scaled else 1.0, np.arange(variant.period)
    starts = found.weights / Wide.of(step) ** np.arange(levels)
    first = [g, recurrence.match_decay**2 / step, step**variant.period]
    constants = np.concatenate([first, step**-phases, starts.floats()[::-1]])
    with np.errstate(over="ignore", under="ignore"):
        return CudaProgram(variant, levels, constants.astype(precision), found.exponent)


class WarpPacks(NamedTuple):
    """Items in groups of `lanes`. A row of a pack holds one symbol of each; one row of padding follows the last."""

    symbols: np.ndarray  # int32
    starts: np.ndarray  # int64: where each pack begins, and where the last ends
    sizes: np.ndarray  # int32, of each item
    used: np.ndarray  # the code that each symbol stands for, if they were renumbered


def packed(items: Sequences, band: Band, lanes: int, renumbered: bool) -> WarpPacks:
    """The band's items in packs. If `renumbered`, the symbols that they use are numbered from 0."""

    def build() -> WarpPacks:
        some, used = compact(items, band.indices) if renumbered else (items, np.zeros(0, np.int64))
        indices, firsts = np.arange(len(band)) if renumbered else band.indices, np.arange(0, len(band), lanes)
        table, sizes = np.zeros(len(firsts), PACK), some.sizes[indices]
        table["first"], table["members"] = firsts, np.minimum(len(band) - firsts, lanes)
        table["height"] = np.maximum.reduceat(sizes, firsts)
        symbols = np.empty((stacked(table) + 1) * lanes, np.int32)
        fill(some.codes, some.offsets, indices, table, lanes, symbols)
        return WarpPacks(symbols, np.append(table["top"] * lanes, len(symbols) - lanes), sizes.astype(np.int32), used)

    return items.memo(band.key_for("cuda packs", lanes, renumbered), build) if items.total <= KEPT_SYMBOLS else build()


def _match_table(cupy: Any, matches: Matches | None, queries: WarpPacks, targets: WarpPacks, dtype: str) -> Any:
    """On the device, the similarities by [query symbol, target symbol], after a row of zeros for padding."""
    if matches is None or not (len(queries.used) and len(targets.used)):
        return cupy.zeros(1, dtype)
    table = cupy.zeros((len(queries.used) + 1, len(targets.used)), dtype)
    if not matches.vectors:
        table[1:] = cupy.asarray(matches.table(queries.used, targets.used))
        return table
    # A large vocabulary's cosines would take the host longer than the recurrence takes the device. They are computed
    # in float64, which TF32 never replaces.
    left, right = matches.left[queries.used], matches.right[targets.used]
    vectors = [cupy.asarray(matches.values[np.maximum(side, 0)] * (side >= 0)[:, None]) for side in (left, right)]
    table[1:] = cupy.where(cupy.asarray(left[:, None]) == cupy.asarray(right), 1.0, vectors[0] @ vectors[1].T)
    return table


class Limits(NamedTuple):
    """What one launch may take of a GPU."""

    cells: float  # the most that one thread computes
    blocks: int  # how many the GPU runs at once
    room: int  # how many numbers the carries of all blocks may take


class Launch(NamedTuple):
    units: np.ndarray  # int32 rows of (query, pack)
    first: int  # over the columns `first` to `last` of each query
    last: int
    blocks: int
    carry_size: int  # of each block


def plan(
    chosen: CudaProgram, widths: np.ndarray, heights: np.ndarray, triangle: bool, limits: Limits
) -> Iterator[Launch]:
    """The launches for queries and packs of these sizes. None gives a block more than `limits.cells`, or one strip.

    Blocks take the units in rounds, by descending work. Those of one round are about equal, so no queue is needed to
    balance them.
    """
    carry_sizes, strip = chosen.carry_sizes(heights), chosen.variant.strip
    # Packs that are too tall for every block to have a carry run apart, so that they do not hold back the rest.
    _, crowding = np.frexp(carry_sizes * limits.blocks // limits.room)
    for group in (crowding == crowded for crowded in np.unique(crowding)):
        units, carry_size = _by_work(widths, heights * group, triangle), int(carry_sizes[group].max())
        blocks = max(min(limits.blocks, limits.room // carry_size), 1)
        while len(units):
            rounds = int(limits.cells // (widths[units[0, 0]] * heights[units[0, 1]]))
            some, units = np.split(units, [max(rounds, 1) * blocks])
            widest = step = int(widths[some[:, 0]].max())
            if not rounds:  # even one unit is too long, so it takes several launches of whole strips
                step = max(int(limits.cells // heights[some[:, 1]].max()) // strip, 1) * strip
            for first in range(0, widest, step):
                yield Launch(some, first, min(first + step, widest), min(blocks, len(some)), carry_size)


def _by_work(widths: np.ndarray, heights: np.ndarray, triangle: bool) -> np.ndarray:
    """The units that have any work, the most first. In a `triangle`, query i is target i and meets no later pack."""
    # Sorting every unit by its work would be slow. Queries of one size have equal work, so each such run is sorted as
    # one. `firsts`, `counts` and `work` are by [pack, run]: the first query that meets the pack, and how many do.
    starts = np.flatnonzero(np.diff(widths, prepend=-1))
    firsts = np.maximum(starts, np.arange(len(heights))[:, None] * LANES * triangle)
    counts = np.maximum(np.append(starts[1:], len(widths)) - firsts, 0)
    work = np.outer(heights, widths[starts])  # of one unit
    order = np.argsort(-work, axis=None, kind="stable")[: np.count_nonzero(work)]
    # Each run is written out as its queries, beside its pack.
    count = counts.take(order)
    queries = np.arange(count.sum()) + np.repeat(firsts.take(order) + count - np.cumsum(count), count)
    return np.stack([queries, np.repeat(order // len(starts), count)], axis=1, dtype=np.int32)
