"""Self-values, and normalising by them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from gapkernel.blocks import Band, Bound, Tile, new_pulse
from gapkernel.encoding.collection import Encoded
from gapkernel.tiles.cutting import ENOUGH_TILES, SHORTEST_TILE, WIDEST_PANEL, panels
from gapkernel.tiles.progress import Progress
from gapkernel.tiles.threads import Task, run_tasks
from gapkernel.wide import Wide

T = TypeVar("T")


def self_values(bound: Bound, items: Encoded, progress: bool | None = False) -> Wide:
    """K(x, x) for each of `items`, which is the bound kernel's rows or columns."""

    def compute() -> Wide:
        values = Wide.of(np.ones(len(items)))
        for band, found in map_bands(bound, items, partial(bound.self_values, items), progress):
            values.mantissa[band.indices], values.exponent[band.indices] = found.mantissa, found.exponent
        return values

    return items.memo(("self-values", bound.identity), compute)


def map_bands(
    bound: Bound, items: Encoded, compute: Callable[[Band, np.ndarray], T], progress: bool | None = False
) -> Iterator[tuple[Band, T]]:
    """Run `compute(band, pulse)`, which costs a pair for each item, over bands that cover `items`."""
    options, squares = bound.options, np.square(items.sizes + 1.0)
    total = float(squares.sum())
    seconds = total * 1e-9 + len(items) * 1e-7  # rough, but of these items alone
    bands = [
        b for panel in panels(items, WIDEST_PANEL, min(seconds / SHORTEST_TILE, ENOUGH_TILES)) for b in panel.bands
    ]
    tasks = []
    for band in bands:
        pulse = new_pulse()
        tasks.append(Task(partial(compute, band, pulse), squares[band.indices].sum() / total, pulse))
    found: list[T] = []
    threads = options.threads
    if options.max_memory is not None:
        threads = max(1, min(threads, options.max_memory // max(bound.scratch_bytes, 1)))
    run_tasks(tasks, found.append, threads=threads, seconds=seconds, progress=Progress(progress, "norms"))
    return zip(bands, found, strict=True)


def inverse_norms(bound: Bound, items: Encoded) -> Wide:
    """1 / sqrt(K(x, x)), and 0 for an item without features."""
    quiet = False if bound.options.progress is False else None
    values = self_values(bound, items, quiet)
    return items.memo(("inverse norms", values), lambda: values.sqrt().inverse())


class Normalized(Bound):
    """K(s, t) / sqrt(K(s, s) · K(t, t)), by adding the norms to each tile's scales."""

    ceiling = 1.0

    def __init__(self, raw: Bound) -> None:
        super().__init__(raw.rows, raw.columns, raw.options)
        self.raw = raw
        self.engine, self.device = raw.engine, raw.device
        self.least_items, self.most_items, self.stretches = raw.least_items, raw.most_items, raw.stretches
        self.shared_bytes, self.scratch_bytes = raw.shared_bytes, raw.scratch_bytes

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
        return Normalized, self.raw.identity

    def ready(self) -> None:
        self.raw.ready()
        self.row_factors = inverse_norms(self.raw, self.rows)
        self.column_factors = inverse_norms(self.raw, self.columns)

    def block(self, tile: Tile) -> np.ndarray:
        rows, columns = self._factors(self.rows, tile.rows), self._factors(self.columns, tile.columns)
        block = self.raw.block(replace(tile.rescaled(rows, columns), strict=True))
        if tile.diagonal:
            block[np.diag_indices(len(block))] = (tile.row_scale * tile.column_scale * _ones_unless_zero(rows)).floats()
        return block

    def self_values(self, items: Encoded, band: Band, pulse: np.ndarray) -> Wide:
        return _ones_unless_zero(self.raw.self_values(items, band, pulse))

    def _factors(self, items: Encoded, band: Band) -> Wide:
        factors = self.row_factors if items is self.rows else self.column_factors
        return items.memo(("inverse norms", self.identity, band.key), lambda: factors[band.indices])


def _ones_unless_zero(values: Wide) -> Wide:
    return Wide.of(values.mantissa != 0)
