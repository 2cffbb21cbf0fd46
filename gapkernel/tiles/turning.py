"""Computing a whole matrix as its transpose, where that is quicker.

Most engines treat their two sides differently: they build an index or a table of one, and pass the other over it.
"""

from __future__ import annotations

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.finishing import MakeEngine

LEAST_ITEMS = 256  # fewer rows are a query, which gains more from what a prepared collection keeps of its columns
LEAST_SECONDS = 0.02  # a shorter job would not repay a second plan
LEAST_GAIN = 1.03


def quicker_way_round(engine: Engine, make_engine: MakeEngine) -> Engine:
    """The engine, or one for its transpose. With a `max_memory` there might be no room for both."""
    rows, columns, options = engine.rows, engine.columns, engine.options
    free = options.engine == "auto" and options.max_memory is None and engine.hints.device == "cpu"
    if engine.symmetric or not free or min(len(rows), len(columns)) < LEAST_ITEMS or engine.seconds < LEAST_SECONDS:
        return engine
    turned = make_engine(columns, rows, options)
    return Turned(turned) if turned.hints.device == "cpu" and turned.seconds * LEAST_GAIN < engine.seconds else engine


class Turned(Engine):
    """The transpose of another engine's matrix."""

    def __init__(self, inner: Engine) -> None:
        super().__init__(inner.columns, inner.rows, inner.options)
        self.inner, self.hints = inner, inner.hints

    @property
    def seconds(self) -> float:
        return self.inner.seconds

    @property
    def ready_seconds(self) -> float:
        return self.inner.ready_seconds

    def ready(self) -> None:
        self.inner.ready()

    def block(self, tile: Tile) -> np.ndarray:
        return self.inner.block(tile.turned()).T

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return self.inner.self_values(items, band, control)
