"""The features engine for small alphabets: a few BLAS products a tile."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.lister import root_weights, unit_exponents
from gapkernel.cached import Cache, cached_property
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.tile import DONE, STOP, Band, Tile, new_control
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.subsequence.dp import SubsequenceEngine
from gapkernel.engines.subsequence.panels import FeaturePanel, RankedItems, Space, fill, size
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

LONGEST = 16  # with items of up to 2^31 symbols, the square of a feature then fits a float64
MOST_FEATURES = 2**32
CACHED_BAND = 256  # items; a band that is built again for each tile must be larger, to repay that
PANEL_BYTES = 2**24
DEFAULT_MEMORY = 2**28  # without a max_memory. Half is for a cache, and the rest for running tiles
BAND = 1024  # items, if memory allows


def band_items(memory: int) -> int:
    """The most items in a band of a features engine that has this much memory."""
    return min(BAND, 1 << int(math.log2(memory / 256 + 256) / 2))


class DenseBand(NamedTuple):
    """What all the panels of one band share."""

    side: RankedItems
    band: Band
    factors: np.ndarray  # these two are from `length_factors`
    units: Wide
    holders: dict[int, np.ndarray]  # from `holders_by_rank`


class DenseFeatures(Engine):
    """Half of `memory` is for a cache, and the rest for running tiles. `direct` gives the self-values."""

    rows: Sequences
    columns: Sequences

    def __init__(self, direct: SubsequenceEngine) -> None:
        super().__init__(direct.rows, direct.columns, direct.options)
        self.norms_from, self.recurrence = direct, direct.recurrence
        self.memory = self.options.max_memory or DEFAULT_MEMORY
        self.hints = Hints("features", most_items=band_items(self.memory))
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
        least = min(CACHED_BAND, self.hints.most_items) if self.cached == 1 else self.hints.most_items
        tallest = min(max(len(self.rows), len(self.columns), 1), self.hints.most_items)
        self.widest = max(min(PANEL_BYTES, self.memory // 16) // (tallest * itemsize + 40), 1)
        scratch = int(min(self.widest, self.widths.max())) * (2 * tallest * itemsize + 40)
        scratch += direct.hints.scratch_bytes + 2 * tallest * space.symbols
        self.hints = self.hints.but(
            least_items=least, may_widen=may_widen, shared_bytes=self.cache.room, scratch_bytes=scratch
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
        rows = self._band(self.space.rows, tile.rows)
        columns = rows if tile.diagonal else self._band(self.space.columns, tile.columns)
        block = np.zeros((len(tile.rows), len(tile.columns)), self.dtype if len(self._panels) == 1 else np.float64)
        with one_blas_thread():
            for number, panel in enumerate(self._panels):
                if panel.rarest in rows.holders and panel.rarest in columns.holders and not tile.control[STOP]:
                    left = self._features(rows, number, tile.control)
                    right = left if tile.diagonal else self._features(columns, number, tile.control)
                    _add(left @ right.T, rows.holders[panel.rarest], columns.holders[panel.rarest], block)
                tile.control[DONE] = (number + 1) / len(self._panels)
        return tile.rescaled(rows.units, columns.units).scale(block)

    def squared_norms(self, band: Band, control: np.ndarray) -> Wide:
        """The self-values of a symmetric matrix, as sums of squared features."""
        side, values, step = self.space.rows, np.zeros(len(band)), self.hints.most_items // 2
        (factors, units), holders = self.factors(side, band), held_symbols(side, band.indices)
        for panel in self._panels:
            chosen = np.flatnonzero(holders[panel.rarest])
            for i in (chosen[start : start + step] for start in range(0, len(chosen), step) if not control[STOP]):
                rows = fill(side, band.indices[i], panel, self.recurrence.decay, factors[:, i], "float64", control)
                values[i] += np.square(rows, out=rows).sum(axis=1)
        return Wide.of(values) * units * units

    @cached_property
    def _panels(self) -> list[FeaturePanel]:
        return list(self.space.panels(self.widest))

    def _band(self, side: RankedItems, band: Band) -> DenseBand:
        def build() -> DenseBand:
            return DenseBand(side, band, *self.factors(side, band), holders_by_rank(held_symbols(side, band.indices)))

        needed = len(band) * self._item_bytes(side)
        return self.cache.get(band, side.items is self.rows, needed, new_control(), build)

    def _item_bytes(self, side: RankedItems) -> int:
        """What an item takes in a `DenseBand`."""
        return 8 * (3 + min(side.items.longest, LONGEST) + math.ceil(side.holders.sum()))

    def _features(self, band: DenseBand, number: int, control: np.ndarray) -> np.ndarray:
        panel = self._panels[number]
        chosen = band.holders[panel.rarest]

        def build() -> np.ndarray:
            indices, factors = band.band.indices[chosen], band.factors[:, chosen]
            return fill(band.side, indices, panel, self.recurrence.decay, factors, self.dtype, control)

        needed = len(chosen) * sum(map(size, panel.boxes)) * np.dtype(self.dtype).itemsize
        return self.cache.get(band.band, (band.side.items is self.rows, number), needed, control, build)

    def factors(self, side: RankedItems, band: Band) -> tuple[np.ndarray, Wide]:
        return length_factors(self.recurrence, side.items.sizes[band.indices], min(side.items.longest, LONGEST))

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


def length_factors(recurrence: Recurrence, sizes: np.ndarray, longest: int) -> tuple[np.ndarray, Wide]:
    """The root of each length's coefficient by [length − 1, item], in units of about each item's largest."""
    roots = root_weights(recurrence.lengths, recurrence.match_decay, longest)
    units = unit_exponents(roots, sizes)
    shifts = np.minimum(roots.exponent[:, None] - units, 0)
    return Wide(roots.mantissa[:, None], shifts).floats(), Wide.of(1.0, units)


def held_symbols(side: RankedItems, indices: np.ndarray) -> np.ndarray:
    """By [rank, item], whether the item holds the symbol. The last row, for ABSENT, is true throughout."""
    held = np.zeros((side.holders.size + 1, len(indices)), bool)
    _mark(side.items.codes, side.items.offsets, side.ranks, indices, held)
    held[ABSENT] = True
    return held


def holders_by_rank(held: np.ndarray) -> dict[int, np.ndarray]:
    """From `held_symbols`, the places of the items that hold each rank, if any does. All of them hold ABSENT."""
    return {rank: np.flatnonzero(held[rank]) for rank in [*np.flatnonzero(held[:ABSENT].any(axis=1)).tolist(), ABSENT]}


@jit(_nrt=False)
def _mark(codes: np.ndarray, offsets: np.ndarray, ranks: np.ndarray, indices: np.ndarray, held: np.ndarray) -> None:
    for i in range(len(indices)):
        for position in range(offsets[indices[i]], offsets[indices[i] + 1]):
            held[ranks[codes[position]], i] = True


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
