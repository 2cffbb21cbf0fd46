"""A kernel whose values a user's function gives, one pair at a time."""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.threads import BRIEF
from gapkernel.core.tile import DONE, STOP, Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.engines.custom.calls import finite, reporting
from gapkernel.numerics.wide import Wide

Function = Callable[[Any, Any], Any]

PROBES = 16  # pairs whose values stand for the function in a stored matrix


class Objects(Encoded):
    """The items as they were given, with their positions in the argument `name`."""

    def __init__(self, function: Function, items: list[Any], positions: np.ndarray, name: str) -> None:
        self.function, self.items, self.positions, self.name = function, items, positions, name
        self.sizes = np.ones(len(items), np.int64)

    def take(self, indices: np.ndarray) -> Objects:
        return Objects(self.function, [self.items[i] for i in indices], self.positions[indices], self.name)

    def identities(self) -> list[Hashable]:
        """Equal objects of other types, such as 1 and 1.0, need not be alike to the function."""
        return [item if type(item) is str else id(item) for item in self.items]

    def fingerprint(self) -> bytes:
        """A function has no lasting name, so a few of its values tell it from another."""
        probes = np.linspace(0, len(self) - 1, min(len(self), PROBES)).astype(int).tolist()
        values = [self.value(i, self, j) for i, j in zip(probes * 2, probes + probes[::-1], strict=True)]
        pickler = pickle.Pickler(file := io.BytesIO(), protocol=4)
        pickler.fast = True  # so that the bytes do not depend on which equal items are one object
        pickler.dump((self.items, [f"{value:.10g}" for value in values]))
        return hashlib.sha256(file.getvalue()).digest()

    def value(self, i: int, other: Objects, j: int) -> float:
        try:
            return finite(self.function(self.items[i], other.items[j]))
        except Exception:
            with reporting(lambda: f"{self.place(i)} and {other.place(j)}"):
                raise

    def place(self, i: int) -> str:
        return f"item {self.positions[i]} of {self.name}"


class PairwiseEngine(Engine):
    hints = Hints(most_items=128, definite=False)
    rows: Objects
    columns: Objects

    @property
    def seconds(self) -> float:
        return self.pairs * COSTS.python_call + BRIEF  # never so brief that it runs without threads or a bar

    def self_seconds(self, items: Objects) -> float:
        return len(items) * COSTS.python_call + BRIEF

    def block(self, tile: Tile) -> np.ndarray:
        block, columns = np.zeros((len(tile.rows), len(tile.columns))), tile.columns.indices.tolist()
        for row, i in enumerate(tile.rows.indices.tolist()):
            tile.control[DONE] = row / len(block)
            for column, j in enumerate(columns[: row + 1 - tile.skip_diagonal] if tile.diagonal else columns):
                if tile.control[STOP]:
                    return block
                block[row, column] = self.rows.value(i, self.columns, j)
        return tile.scale(block)

    def self_values(self, items: Objects, band: Band, control: np.ndarray) -> Wide:
        values = np.array([0.0 if control[STOP] else items.value(i, items, i) for i in band.indices.tolist()])
        for i, value in zip(band.indices[values < 0][:1], values[values < 0], strict=False):
            raise ValueError(f"{items.place(i)} has the value {value} with itself, but a kernel's is never negative")
        return Wide.of(values)
