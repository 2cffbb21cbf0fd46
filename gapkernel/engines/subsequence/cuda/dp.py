"""The subsequence recurrence on a GPU, each pair in the narrowest arithmetic that holds it."""

from __future__ import annotations

import math
from functools import partial
from typing import TypeVar

import numpy as np

from gapkernel.backends.costs import GPU_COSTS
from gapkernel.backends.cuda.blocks import CudaEngine, Reading, Sums, scaled_block
from gapkernel.backends.cuda.devices import Device
from gapkernel.backends.retry import in_halves, retry_overflowed
from gapkernel.backends.simd.comparison import Comparison
from gapkernel.cached import cached_property
from gapkernel.core.tile import Tile
from gapkernel.engines.subsequence.cuda.launches import WarpPacks, packed, run
from gapkernel.engines.subsequence.cuda.variants import LANES, CudaProgram, Precision, program
from gapkernel.engines.subsequence.dp import SubsequenceEngine

T = TypeVar("T")

LONGEST_SWEEP = 2**21  # rows times levels; a launch cannot be shorter than one strip down all the rows
LONE_PAIR = 1.0  # seconds; a tile whose longest pair takes a GPU thread longer goes to the CPU, if that is quicker
TABLE_ENTRIES = 2**24  # a tile is split until its table of soft matches is this small


class CudaDP(CudaEngine):
    """Each item of one side is a query, and a warp compares it with a pack of targets from the other side."""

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
        programs = [self._programs[p] for p in self._precisions(*longest) if p in self._programs]
        return self._widening(programs, read, tile)

    def _precisions(self, left: int, right: int) -> list[Precision]:
        narrow = self.options.dtype == "float32" and self.recurrence.fits_float32(left, right)
        return ["float32", "float64"] if narrow else ["float64"]

    def _widening(self, programs: list[CudaProgram], read: Reading[T], tile: Tile) -> T | np.ndarray:
        """Compute with the first program, and what overflows there again with the next, or in the end on the CPU."""
        if not programs:
            return self.on_cpu.block(tile)
        if self._comparison.matches and math.prod(len(side.used) for side in self._packs(tile)) > TABLE_ENTRIES:
            lone = len(tile.rows) == len(tile.columns) == 1
            return self.on_cpu.block(tile) if lone else in_halves(partial(self._widening, programs, scaled_block), tile)
        found = self._on_device(partial(self._sums, programs[0]), tile, read)
        if not isinstance(found, np.ndarray):
            return found
        return retry_overflowed(found, partial(self._widening, programs[1:], scaled_block), tile)

    def _sums(self, chosen: CudaProgram, device: Device, tile: Tile) -> Sums:
        def upload(packs: WarpPacks) -> WarpPacks:
            packs = packs._replace(symbols=device.cupy.asarray(packs.symbols))
            device.wait()  # other streams may read them next
            return packs

        # The symbols stay on the GPU for later tiles.
        bands = (tile.columns, tile.rows) if self.transposed else (tile.rows, tile.columns)
        queries, targets = (
            self.caches[device.name].get(bands[side], side, packs.symbols.nbytes, tile.control, partial(upload, packs))
            for side, packs in enumerate(self._packs(tile))
        )
        array = run(device, chosen, queries, targets, self._comparison.matches, tile)
        return Sums(array, tile, chosen.exponent, self.transposed)

    def _packs(self, tile: Tile) -> tuple[WarpPacks, WarpPacks]:
        tile, sides, soft = tile.turned() if self.transposed else tile, self._comparison, bool(self._comparison.matches)
        return packed(sides.queries, tile.rows, 1, soft), packed(sides.targets, tile.columns, LANES, soft)

    @cached_property
    def _comparison(self) -> Comparison:
        """The CPU's, for its queries, targets and soft matches."""
        queries, targets = (self.columns, self.rows) if self.transposed else (self.rows, self.columns)
        return self.on_cpu.compare(queries, targets)

    @cached_property
    def _programs(self) -> dict[Precision, CudaProgram]:
        """The program of each precision that can hold this job's constants."""
        comparison = self._comparison
        codes = (np.arange(len(side.tokens)) for side in (comparison.queries, comparison.targets))
        weakest = comparison.matches.weakest(*codes) if comparison.matches else 1.0
        if not weakest:
            return {}
        lost_bits = math.ceil(-math.log2(weakest) * self.levels - 1e-6)
        found = (program(self.recurrence, self.longest, p, lost_bits) for p in self._precisions(0, 0))
        return {chosen.variant.precision: chosen for chosen in found if chosen is not None}
