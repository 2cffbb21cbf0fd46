"""Self-values, and normalising by them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.cutting import ENOUGH_TILES, SHORTEST_TILE, WIDEST_PANEL, bands, check_budget


def self_values(engine: Engine, items: Encoded, progress: bool | None = False) -> Wide:
    """K(x, x) for each of `items`, which is the engine's rows or columns."""
    if isinstance(engine, NormalizedEngine):  # the raw values are kept for the norms anyway
        return _ones_unless_zero(self_values(engine.raw, items, progress))
    compute = partial(_by_bands, engine, items, engine.self_values, (), progress)
    return items.memo(("self-values", engine.identity), compute)


def self_derivatives(engine: Engine, items: Encoded) -> Wide:
    """The derivatives of `self_values`, by [path, item]."""
    return _by_bands(engine, items, engine.self_derivatives, (len(engine.options.wrt),), False)


def _by_bands(
    engine: Engine, items: Encoded, compute: Callable[..., Wide], planes: tuple[int, ...], progress: bool | None
) -> Wide:
    """Run `compute(items, band, control)`, which costs a pair for each item, over bands that cover `items`."""
    options, squares = engine.options, np.square(items.sizes + 1.0)
    total, values = float(squares.sum()), Wide(np.zeros(shape := (*planes, len(items))), np.zeros(shape, np.int64))
    # The cuts depend on these items alone, so that their norms have the same bits in every call.
    seconds = total * COSTS.norm_cell + len(items) * COSTS.norm_item
    parts = bands(items, WIDEST_PANEL, min(seconds / SHORTEST_TILE, ENOUGH_TILES))
    if (options.max_memory or np.inf) < engine.hints.scratch_bytes:
        check_budget(engine, engine.hints.scratch_bytes)
    # A job that is thought brief runs on this thread, which then cannot hear Ctrl-C.
    seconds = max(seconds, engine.self_seconds(items))
    found = run_each(
        partial(compute, items), parts, share=lambda band: squares[band.indices].sum() / total, seconds=seconds,
        threads=options.threads_within(engine.hints.scratch_bytes), progress=Progress(progress, "norms"),
    )  # fmt: skip
    for band, some in zip(parts, found, strict=True):
        values.mantissa[..., band.indices], values.exponent[..., band.indices] = some.mantissa, some.exponent
    return values


def inverse_norms(engine: Engine, items: Encoded) -> Wide:
    """1 / sqrt(K(x, x)), and 0 for an item without features."""
    quiet = False if engine.options.progress is False else None
    values = self_values(engine, items, quiet)
    return items.memo(("inverse norms", values), lambda: values.sqrt().inverse())


class NormalizedEngine(Engine):
    """K(s, t) / sqrt(K(s, s) · K(t, t)), by adding the norms to each tile's scales."""

    def __init__(self, raw: Engine) -> None:
        super().__init__(raw.rows, raw.columns, raw.options)
        self.raw = self.norms_from = raw
        self.hints = raw.hints.but(ceiling=1.0 if raw.hints.definite else np.inf)

    @property
    def seconds(self) -> float:
        return self.raw.seconds

    @property
    def ready_seconds(self) -> float:
        return self.raw.ready_seconds + sum(map(self.raw.self_seconds, {self.rows, self.columns}))

    @property
    def identity(self) -> Hashable:
        return NormalizedEngine, self.raw.identity

    def ready(self) -> None:
        self.raw.ready()
        self.row_factors = inverse_norms(self.raw, self.rows)
        self.column_factors = inverse_norms(self.raw, self.columns)
        if self.options.wrt:
            self.row_slopes = self._slopes(self.rows, self.row_factors)
            self.column_slopes = self.row_slopes if self.symmetric else self._slopes(self.columns, self.column_factors)

    def block(self, tile: Tile) -> np.ndarray:
        tile, diagonal = self.raw_request(tile)
        block = self.raw.block(tile)
        if diagonal is not None:
            np.fill_diagonal(block, diagonal)
        return block

    def raw_request(self, tile: Tile) -> tuple[Tile, np.ndarray | None]:
        """The tile to ask the raw engine for, and any values that replace its diagonal. A GPU does both itself."""
        rows, columns = self.row_factors[tile.rows.indices], self.column_factors[tile.columns.indices]
        diagonal = (tile.row_scale * tile.column_scale * _ones_unless_zero(rows)).floats() if tile.diagonal else None
        return replace(tile.rescaled(rows, columns), skip_diagonal=True), diagonal

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return _ones_unless_zero(self.raw.self_values(items, band, control))

    def pair_values(self, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide | None:
        if (raw := self.raw.pair_values(i, j, control)) is None:
            return None
        factors = self.row_factors[i] * self.column_factors[j]
        values = raw * factors
        if self.symmetric:  # as on the matrix's diagonal, an item with itself is exactly 1
            values = Wide.of(np.where(i == j, factors.mantissa != 0, values.floats()))
        return values

    def jet(self, tile: Tile) -> np.ndarray:
        """d(K / sqrt(a · b)) = dK / sqrt(a · b) − K / sqrt(a · b) · (da / a + db / b) / 2."""
        if not self.options.wrt:
            return super().jet(tile)
        rows, columns = self.row_factors[tile.rows.indices], self.column_factors[tile.columns.indices]
        jet = self.raw.jet(replace(tile, row_scale=rows, column_scale=columns, skip_diagonal=True))
        jet = jet.astype(np.float64, copy=False)
        left, right = self.row_slopes[:, tile.rows.indices, None], self.column_slopes[:, None, tile.columns.indices]
        jet[1:] -= jet[0] * (left + right)
        if tile.diagonal:
            places = np.arange(len(rows))
            jet[:, places, places] = 0
            jet[0, places, places] = rows.mantissa != 0
        return tile.scale(jet)

    def _slopes(self, items: Encoded, factors: Wide) -> np.ndarray:
        """The derivatives of the logarithms of the norms."""
        return (self_derivatives(self.raw, items) * factors * factors).floats() / 2


def _ones_unless_zero(values: Wide) -> Wide:
    return Wide.of(values.mantissa != 0)
