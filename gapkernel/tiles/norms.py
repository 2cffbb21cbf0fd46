"""Self-values, and normalising by them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.progress import Progress
from gapkernel.core.threads import Task, run_tasks
from gapkernel.core.tile import Band, Tile, new_control
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.cutting import ENOUGH_TILES, SHORTEST_TILE, WIDEST_PANEL, panels

T = TypeVar("T")


def self_values(engine: Engine, items: Encoded, progress: bool | None = False) -> Wide:
    """K(x, x) for each of `items`, which is the bound kernel's rows or columns."""

    def compute() -> Wide:
        values = Wide.of(np.ones(len(items)))
        for band, found in map_bands(engine, items, partial(engine.self_values, items), progress):
            values.mantissa[band.indices], values.exponent[band.indices] = found.mantissa, found.exponent
        return values

    return items.memo(("self-values", engine.identity), compute)


def map_bands(
    engine: Engine, items: Encoded, compute: Callable[[Band, np.ndarray], T], progress: bool | None = False
) -> Iterator[tuple[Band, T]]:
    """Run `compute(band, control)`, which costs a pair for each item, over bands that cover `items`."""
    options, squares = engine.options, np.square(items.sizes + 1.0)
    total = float(squares.sum())
    seconds = total * 1e-9 + len(items) * 1e-7  # rough, but of these items alone
    bands = [
        b for panel in panels(items, WIDEST_PANEL, min(seconds / SHORTEST_TILE, ENOUGH_TILES)) for b in panel.bands
    ]
    tasks = []
    for band in bands:
        control = new_control()
        tasks.append(Task(partial(compute, band, control), squares[band.indices].sum() / total, control))
    found: list[T] = []
    threads = options.threads
    if options.max_memory is not None:
        threads = max(1, min(threads, options.max_memory // max(engine.hints.scratch_bytes, 1)))
    run_tasks(tasks, found.append, threads=threads, seconds=seconds, progress=Progress(progress, "norms"))
    return zip(bands, found, strict=True)


def inverse_norms(engine: Engine, items: Encoded) -> Wide:
    """1 / sqrt(K(x, x)), and 0 for an item without features."""
    quiet = False if engine.options.progress is False else None
    values = self_values(engine, items, quiet)
    return items.memo(("inverse norms", values), lambda: values.sqrt().inverse())


class NormalizedEngine(Engine):
    """K(s, t) / sqrt(K(s, s) · K(t, t)), by adding the norms to each tile's scales."""

    def __init__(self, raw: Engine) -> None:
        super().__init__(raw.rows, raw.columns, raw.options)
        self.raw, self.hints = raw, raw.hints.but(ceiling=1.0)

    @property
    def seconds(self) -> float:
        return self.raw.seconds

    def self_seconds(self, items: Encoded) -> float:
        return self.raw.self_seconds(items)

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

    def block(self, tile: Tile) -> np.ndarray:
        rows, columns = self._factors(self.rows, tile.rows), self._factors(self.columns, tile.columns)
        block = self.raw.block(replace(tile.rescaled(rows, columns), skip_diagonal=True))
        if tile.diagonal:
            block[np.diag_indices(len(block))] = (tile.row_scale * tile.column_scale * _ones_unless_zero(rows)).floats()
        return block

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return _ones_unless_zero(self.raw.self_values(items, band, control))

    def _factors(self, items: Encoded, band: Band) -> Wide:
        factors = self.row_factors if items is self.rows else self.column_factors
        return items.band_memo(band, ("inverse norms", self.identity), lambda: factors[band.indices])


def _ones_unless_zero(values: Wide) -> Wide:
    return Wide.of(values.mantissa != 0)
