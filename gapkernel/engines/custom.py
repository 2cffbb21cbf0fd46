"""Kernels that users define by a Python function.

A function of one item lists its features. It runs once for each item, and the rest is the linear kernel of sparse rows.
A function of two items gives their value, one pair at a time.
"""

from __future__ import annotations

import hashlib
import io
import math
import pickle
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.feature_map import FeatureMap, FeatureWeights, stack_rows
from gapkernel.core.options import Options
from gapkernel.core.threads import BRIEF
from gapkernel.core.tile import DONE, STOP, Band, Tile
from gapkernel.encoding.collection import Encoded, Items, is_table
from gapkernel.encoding.sequences import ABSENT
from gapkernel.encoding.vectors import Vectors
from gapkernel.engines.polynomial import divided, magnitudes
from gapkernel.numerics.wide import Wide, ldexp

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Function = Callable[[Any, Any], Any]

FLOAT_EXPONENT = 400  # rows scaled within 2 to the ± this are multiplied as plain floats
PROBES = 16  # pairs whose values stand for the function in a stored matrix


def listed(items: Items) -> list[Any]:
    """The items one by one. A data frame gives a dict for each row, and another table its rows."""
    if hasattr(items, "columns"):
        return items.to_dicts() if hasattr(items, "to_dicts") else items.to_dict("records")
    return [items[i] for i in range(items.shape[0])] if is_table(items) else items


def failure(where: str, error: Exception) -> ValueError:
    """`where` names the items that the function was given."""
    return ValueError(f"{where}: the kernel's function failed with {type(error).__name__}: {error}")


def finite(value: Any) -> float:
    if not isinstance(value, Real | Decimal | np.bool_) or not math.isfinite(value):
        raise ValueError(f"it gave {value!r} where a finite number belongs")
    return float(value)


class FeatureRows(Vectors):
    """Vectors whose coordinates are features, which `names` numbers. Two collections may have different ones.

    The rows of `matrix` are always just the items.
    """

    names: dict[Hashable, int]

    def translation(self, names: Mapping[Hashable, int]) -> np.ndarray:
        """For each feature here, its number in `names`, or ABSENT."""
        return np.array([names.get(name, ABSENT) for name in self.names], np.int32)

    def numbering(self, other: FeatureRows) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
        return self.translation(other.names).take, other.width

    def take(self, indices: np.ndarray) -> Self:
        return type(self)(self.matrix[indices], self.names)

    def check_comparable(self, other: Vectors) -> None:
        pass

    def fingerprint(self) -> bytes:
        """Of each row's largest exponent, and its values divided by 2 to that power, in the order of their names."""
        names, digest = list(map(ascii, self.names)), hashlib.sha256()
        for start, stop in pairwise(self.matrix.indptr):
            features, values = self.matrix.indices[start:stop], self.matrix.data[start:stop]
            exponent = int(np.frexp(np.abs(values).max(initial=0))[1])
            row = zip(features, ldexp(values, -exponent).tolist(), strict=True)
            digest.update(ascii((exponent, sorted((names[i], value) for i, value in row))).encode())
        return digest.digest()

    def scaled(self, scale: Wide) -> csr_array:
        matrix = self.sparse()  # a copy
        matrix.data = (Wide.of(matrix.data) * scale[np.arange(len(self)).repeat(np.diff(matrix.indptr))]).floats()
        return matrix


def encode_features(function: Callable[[Any], Any], items: Items, name: str) -> FeatureRows:
    def features(position: int, item: Any) -> Mapping[Any, Any]:
        try:
            if not isinstance(row := function(item), Mapping):
                raise TypeError(f"it gave {type(row).__name__} where a dict of {{feature: value}} belongs")
            return dict(zip(row, map(finite, row.values()), strict=True))
        except Exception as error:
            raise failure(f"item {position} of {name}", error) from error

    matrix, names = stack_rows(features(position, item) for position, item in enumerate(listed(items)))
    return FeatureRows(matrix, {feature: column for column, feature in enumerate(names)})


class FeatureRowsMap(FeatureMap):
    route, further_column = "sparse rows", 0.25

    def __init__(self, items: Any, options: Options) -> None:
        super().__init__(items, options)
        self.setup_seconds, self.product_seconds = items.entries * COSTS.set_token, 2 * items.entries * COSTS.map_entry
        self.bytes, self.weight_bytes = 80 * items.entries, 16 * items.width

    def ready(self, scale: Wide) -> bool:
        self.matrix = self.items.scaled(scale)
        return (scale * magnitudes(self.items).squares.sqrt()).span < FLOAT_EXPONENT

    def fold(self, V: np.ndarray) -> FeatureWeights:
        return NamedWeights(self.items.names, self.matrix.T @ V)

    def product(self, V: np.ndarray) -> np.ndarray:
        return self.matrix @ (self.matrix.T @ V)

    def sparse_rows(self) -> csr_array:
        return self.matrix


@dataclass(frozen=True, eq=False)
class NamedWeights(FeatureWeights):
    names: dict[Hashable, int]
    weights: np.ndarray

    def scores(self, items: FeatureRows, scale: Wide, options: Options) -> np.ndarray:
        places, weights = items.translation(self.names), np.zeros((items.width, self.weights.shape[1]))
        weights[places != ABSENT] = self.weights[places[places != ABSENT]]
        exponents = magnitudes(items).exponents
        return (Wide.of(divided(items.matrix, exponents) @ weights, exponents[:, None]) * scale[:, None]).floats()

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]]:
        names = list(self.names)
        return [(names[i], self.weights[i]) for i in np.argsort(-np.abs(self.weights).max(axis=1), kind="stable")[:k]]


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
        except Exception as error:
            raise failure(f"{self.place(i)} and {other.place(j)}", error) from error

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
