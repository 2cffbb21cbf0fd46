"""The dense features engine on a GPU: `features.cu` builds the CPU's panels, and cuBLAS multiplies them."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gapkernel.backends.costs import GPU_COSTS
from gapkernel.backends.cuda.blocks import CudaEngine, Reading, Sums
from gapkernel.backends.cuda.devices import STREAMS, Device
from gapkernel.cached import cached_property
from gapkernel.core.tile import Band, Tile, in_halves
from gapkernel.engines.subsequence.cuda.dp import packed
from gapkernel.engines.subsequence.dense import DenseFeatures, shared_panels
from gapkernel.engines.subsequence.panels import BandFeatures, FeaturePanel, RankedItems, size

T = TypeVar("T")

SOURCE = Path(__file__).with_name("features.cu")

WIDEST = 8192  # features in a panel
THREADS = 128  # in a block
ENTRY_BYTES = 24  # of a running tile, for each feature of an item: its float64 total, and both sides of the product

# cuBLAS may add a product's terms one after another, and `features.cu` does so with an item's occurrences. Rounding
# errors grow with the length of such a sum, and these two limits keep them within the error bound.
MOST_TERMS = 512
LONGEST_ITEM = 2**15


class CudaFeatures(CudaEngine):
    on_cpu: DenseFeatures

    def __init__(self, on_cpu: DenseFeatures, devices: list[Device]) -> None:
        super().__init__(on_cpu, devices)
        tallest = min(max(len(self.rows), len(self.columns), 1), self.hints.most_items)
        self.widest = min(max(self.room // (STREAMS * tallest * ENTRY_BYTES), 1), WIDEST)

    @cached_property
    def seconds(self) -> float:
        dense, space, longest = self.on_cpu, self.on_cpu.space, max(self.rows.longest, self.columns.longest)
        if longest > LONGEST_ITEM:
            return dense.seconds
        pairs = self.pairs * space.by_group(space.rows.holders) * space.by_group(space.columns.holders)
        seconds = self.pairs * GPU_COSTS.pair
        seconds += pairs @ dense.widths / (GPU_COSTS.dense_product_rate * self.power[dense.dtype])
        bands = [math.ceil(len(items) / self.hints.most_items) for items in (self.rows, self.columns)]
        prefixes = sum(np.arange(space.common, space.symbols + 1.0) ** (n - 1) for n in space.lengths)
        missed = 1 - min(self.room / max(dense.feature_bytes, 1), 1)
        for side, visits in [(space.rows, bands[1]), (space.columns, bands[0])][self.symmetric :]:
            steps = side.items.total * (space.by_group(side.reach) * prefixes).sum()
            seconds += steps / (GPU_COSTS.dense_step_rate * self.power["float64"]) * (len(self.names) + missed * visits)
        products = np.ceil(dense.widths / self.widest).sum() * math.prod(bands) / (1 + self.symmetric)
        return float(seconds + products * (GPU_COSTS.dense_panel + longest * GPU_COSTS.dense_step))

    def _compute(self, tile: Tile, read: Reading[T]) -> T | np.ndarray:
        if max(self.rows.sizes[tile.rows.indices[-1]], self.columns.sizes[tile.columns.indices[-1]]) > LONGEST_ITEM:
            return self.on_cpu.block(tile)
        if max(len(tile.rows), len(tile.columns)) > self.hints.most_items:
            return in_halves(self.block, tile)
        return self._on_device(self._multiply, read, tile)

    def _multiply(self, device: Device, tile: Tile) -> Sums:
        # Unlike `@`, which CUPY_TF32 changes, this never rounds to TF32. Importing it loads cuBLAS.
        from cupy import cublas

        cupy, space = device.cupy, self.on_cpu.space
        rows, columns = (
            _DeviceBand(self, device, *side) for side in [(space.rows, tile.rows), (space.columns, tile.columns)]
        )
        block = cupy.zeros((len(tile.rows), len(tile.columns)), np.float64)
        for number, panel in shared_panels(self._panels, rows, columns, tile.control):
            i, j = rows.holders[panel.rarest], columns.holders[panel.rarest]
            left = rows.features(number, panel, tile.control)
            right = left if tile.diagonal else columns.features(number, panel, tile.control)
            product = cupy.zeros((len(i), len(j)), self.on_cpu.dtype)
            for start in range(0, len(left), MOST_TERMS):
                terms = slice(start, start + MOST_TERMS)
                cublas.gemm("T", "N", left[terms], right[terms], product, beta=1.0)
            block[cupy.asarray(i[:, None]), cupy.asarray(j)] += product
            # Cached features may come from another stream's pool, which would reuse them as soon as they are freed.
            device.wait()
            del left, right, product
        return Sums(block, tile.rescaled(rows.units, columns.units))

    @cached_property
    def _panels(self) -> list[FeaturePanel]:
        return list(self.on_cpu.space.panels(self.widest))


class _DeviceBand(BandFeatures):
    """A band's items, copied to the current GPU."""

    def __init__(self, engine: CudaFeatures, device: Device, side: RankedItems, band: Band) -> None:
        super().__init__(engine.on_cpu.recurrence, side.items, side.ranks, band.indices)
        self.engine, self.device, self.key = engine, device, (side.items is engine.rows, band.indices.tobytes())
        items = packed(side.items, band, 1, renumbered=False)
        self.arrays = tuple(map(device.cupy.asarray, (items.symbols, items.starts, side.ranks)))

    def features(self, number: int, panel: FeaturePanel, control: np.ndarray) -> Any:
        """The transpose of what `fill` gives on the CPU."""
        needed = len(self.holders[panel.rarest]) * panel.width * np.dtype(self.engine.on_cpu.dtype).itemsize
        return self.engine.caches[self.device.name]((self.key, number), partial(self._build, panel), needed, control)

    def _build(self, panel: FeaturePanel) -> Any:
        cupy, chosen, width, column = self.device.cupy, self.holders[panel.rarest], panel.width, 0
        totals, items = cupy.zeros((len(chosen), width), np.float64), cupy.asarray(chosen)
        for box in panel.boxes:
            bounds, prefixes = np.array([(ranks.start, len(ranks)) for ranks in box], np.int32), size(box[:-1])
            arguments = (
                *self.arrays, items, np.int32(len(chosen)), cupy.asarray(bounds), np.int32(prefixes),
                np.float64(self.decay), cupy.asarray(self.factors[len(box) - 1, chosen]),
                totals, np.int32(width), np.int32(column),
            )  # fmt: skip
            kernel = self.device.kernel(SOURCE, (f"LEVELS={len(box)}",))
            kernel((math.ceil(len(chosen) * prefixes / THREADS),), (THREADS,), arguments)
            column += size(box)
        features = totals.T.astype(self.engine.on_cpu.dtype, order="C")
        self.device.wait()  # other streams may read them next
        return features
