"""The features engine for small alphabets: a few BLAS products a tile."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.cached import Cache, cached_property
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.tile import DONE, STOP, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.dp import SubsequenceEngine
from gapkernel.engines.subsequence.panels import LONGEST, BandFeatures, FeaturePanel, RankedItems, Space
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

MOST_FEATURES = 2**32
CACHED_BAND = 256  # items; a band that is built again for each tile must be larger, to repay that
PANEL_BYTES = 2**24
DEFAULT_MEMORY = 2**28  # without a max_memory. Half is for a cache, and the rest for running tiles
BAND = 1024  # items, if memory allows


class DenseFeatures(Engine[Sequences]):
    """Half of `memory` is for a cache, and the rest for running tiles.

    `direct` gives the self-values, and the blocks that are too thin to repay building their features.
    """

    def __init__(self, direct: SubsequenceEngine) -> None:
        super().__init__(direct.rows, direct.columns, direct.options)
        self.direct = self.norms_from = direct
        self.recurrence = direct.recurrence
        self.memory = self.options.max_memory or DEFAULT_MEMORY
        band = min(BAND, 1 << int(math.log2(self.memory / 256 + 256) / 2))
        lengths = np.flatnonzero(self.recurrence.lengths.weights(direct.longest)) + 1
        self.space = space = Space(self.rows, self.columns, lengths.tolist())
        self.widths = sum((space.widths(n) for n in space.lengths), np.zeros(space.symbols - space.common + 1))
        narrow = self.options.dtype == "float32" and self.largest_bits() < 60
        self.dtype, itemsize = ("float32", 4) if narrow else ("float64", 8)

        sides = (space.rows,) if self.symmetric else (space.rows, space.columns)
        whole = sum(len(side.items) * space.by_group(side.holders) @ self.widths for side in sides) * itemsize
        self.feature_bytes = whole
        bands = sum(len(side.items) * self._item_bytes(side) for side in sides)
        # A few rows meet the columns in wider bands, whose features are cached beside those of the usual ones.
        needed = 1.2 * (whole + bands) + 2**16
        may_widen = bool(2 * needed <= self.memory // 2)
        self.cache = Cache(int(min(needed * (1 + may_widen), self.memory // 2)))
        self.cached = min(self.cache.room / max(whole, 1), 1)  # the share of the features that is built only once
        least = min(CACHED_BAND, band) if self.cached == 1 else band
        tallest = min(max(len(self.rows), len(self.columns), 1), band)
        self.widest = max(min(PANEL_BYTES, self.memory // 16) // (tallest * itemsize + 40), 1)
        scratch = int(min(self.widest, self.widths.max())) * (2 * tallest * itemsize + 40)
        scratch += direct.hints.scratch_bytes + 2 * tallest * space.symbols
        self.hints = Hints(
            "features",
            least_items=least,
            most_items=band,
            may_widen=may_widen,
            shared_bytes=self.cache.room,
            scratch_bytes=scratch,
        )

    @staticmethod
    def holds(direct: SubsequenceEngine) -> bool:
        """Whether the subsequences are short and few enough to number."""
        levels = direct.recurrence.top(direct.longest)
        symbols = min(len(direct.rows.tokens), len(direct.columns.tokens))
        return levels <= LONGEST and symbols**levels <= MOST_FEATURES

    @cached_property
    def seconds(self) -> float:
        space, panels = self.space, np.ceil(self.widths / self.widest)
        pairs = self.pairs * space.by_group(space.rows.holders) * space.by_group(space.columns.holders)
        seconds = self.pairs * COSTS.dense_pair + pairs @ (
            self.widths * COSTS.dense_product * np.dtype(self.dtype).itemsize / 8 + panels * COSTS.dense_store
        )
        bands = [math.ceil(len(items) / self.hints.least_items) for items in (self.rows, self.columns)]
        for side, visits in [(space.rows, bands[1]), (space.columns, bands[0])][self.symmetric :]:
            seconds += self.filling_seconds(side) * (self.cached + (1 - self.cached) * visits)
        return (
            float(seconds + panels.sum() * COSTS.dense_panel * math.prod(bands) / (1 + self.symmetric))
            + COSTS.dense_start
        )

    def block(self, tile: Tile) -> np.ndarray:
        if tile.rows.key is None and self.options.engine == "auto" and self._is_thin(tile):
            return self.direct.block(tile)
        rows = self._band(self.space.rows, tile.rows)
        columns = rows if tile.diagonal else self._band(self.space.columns, tile.columns)
        block = np.zeros((len(tile.rows), len(tile.columns)), self.dtype if len(self.panels) == 1 else np.float64)
        with one_blas_thread():
            for number, panel in shared_panels(self.panels, rows, columns, tile.control):
                left = self._features(rows, tile.rows, number, tile.control)
                right = left if tile.diagonal else self._features(columns, tile.columns, number, tile.control)
                _add(left @ right.T, rows.holders[panel.rarest], columns.holders[panel.rarest], block)
        return tile.rescaled(rows.units, columns.units).scale(block)

    def squared_norms(self, band: Band, control: np.ndarray) -> Wide:
        """The self-values of a symmetric matrix, as sums of squared features."""
        found, step = [], self.hints.most_items // 2
        for start in range(0, len(band), step):
            some = self._band(self.space.rows, Band(band.indices[start : start + step]))
            values = np.zeros(len(some.indices))
            for panel in (panel for panel in self.panels if panel.rarest in some.holders and not control[STOP]):
                rows = some.fill(panel, "float64", control)
                values[some.holders[panel.rarest]] += np.square(rows, out=rows).sum(axis=1)
            found.append(Wide.of(values) * some.units * some.units)
        return Wide.concatenate(found)

    def _is_thin(self, tile: Tile) -> bool:
        """Whether a selection, such as one row, takes less time by pairs than its features that are not cached."""
        by_pairs, filling = self.direct.seconds * (1 + self.symmetric), 0.0
        for (items, seconds), band in zip(self._fillings, (tile.rows, tile.columns), strict=True):
            share = items.sizes[band.indices].sum() / max(items.total, 1)
            by_pairs *= share
            filling += share * seconds * (1 - self.cached if band.key else 1)
        return bool(by_pairs < filling)

    @cached_property
    def _fillings(self) -> list[tuple[Sequences, float]]:
        return [(side.items, self.filling_seconds(side)) for side in (self.space.rows, self.space.columns)]

    def _band(self, side: RankedItems, band: Band) -> BandFeatures:
        build = partial(BandFeatures, self.recurrence, side.items, side.ranks, band.indices)
        return self.cache(band.key_for(side.items is self.rows), build, len(band) * self._item_bytes(side))

    @cached_property
    def panels(self) -> list[FeaturePanel]:
        return list(self.space.panels(self.widest))

    def _item_bytes(self, side: RankedItems) -> int:
        """What an item takes in a `BandFeatures`."""
        return 8 * (3 + self.recurrence.top(LONGEST) + math.ceil(side.holders.sum()))

    def _features(self, features: BandFeatures, band: Band, number: int, control: np.ndarray) -> np.ndarray:
        panel = self.panels[number]
        needed = len(features.holders[panel.rarest]) * panel.width * np.dtype(self.dtype).itemsize
        build = partial(features.fill, panel, self.dtype, control)
        return self.cache(band.key_for(features.items is self.rows, number), build, needed, control)

    def filling_seconds(self, side: RankedItems) -> float:
        """An estimate of the time to build all of one side's features once."""
        space = self.space
        seconds, symbols = 0.0, np.arange(space.common, space.symbols + 1).clip(1)
        for n in space.lengths:
            widths = space.widths(n)
            boxes = np.maximum(np.ceil(widths / self.widest), space.by_group(np.full(space.symbols, n)))
            position = boxes * n * COSTS.dense_level + widths / symbols * COSTS.dense_addition
            seconds += side.items.total * space.by_group(side.reach) @ position
            seconds += (
                len(side.items) * space.by_group(side.holders) @ widths * COSTS.dense_store
                + boxes.sum() * COSTS.dense_panel / 4
            )
        return seconds

    def largest_bits(self) -> float:
        """A bound on log₂ of an item's norm in its units. It bounds the sum of the features, which is larger."""
        longest, decay = max(self.rows.longest, self.columns.longest, 1), self.recurrence.decay
        step = min(longest, 1 / (1 - decay)) if decay < 1 else longest
        return math.log2(longest * LONGEST) + (max(self.space.lengths, default=1) - 1) * math.log2(step)


def shared_panels(
    panels: list[FeaturePanel], rows: BandFeatures, columns: BandFeatures, control: np.ndarray
) -> Iterator[tuple[int, FeaturePanel]]:
    """The panels in which both bands take part, with their numbers. This reports progress, and heeds a stop."""
    for number, panel in enumerate(panels):
        if panel.rarest in rows.holders and panel.rarest in columns.holders and not control[STOP]:
            yield number, panel
        control[DONE] = (number + 1) / len(panels)


@jit(_nrt=False)
def _add(product: np.ndarray, rows: np.ndarray, columns: np.ndarray, block: np.ndarray) -> None:
    """block[rows, columns] += product, with a loop that vectorises where `columns` are all of them."""
    for i in range(len(rows)):
        row = block[rows[i]]
        if len(columns) == len(row):
            for j in range(len(row)):
                row[j] += product[i, j]
        else:
            for j in range(len(columns)):
                row[np.uint64(columns[j])] += product[i, j]
