"""Kernels that users define by a Python function.

A function of one item lists its features. It runs once for each item, and the rest is compiled. A function of two items
gives their value, one pair at a time.
"""

from __future__ import annotations

import hashlib
import io
import math
import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.sparse_rows import SparseRows, sparse_product
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.feature_map import FeatureMap, FeatureWeights
from gapkernel.core.options import Options
from gapkernel.core.threads import BRIEF
from gapkernel.core.tile import DONE, STOP, Band, Tile
from gapkernel.encoding.collection import Encoded, Items, is_table
from gapkernel.encoding.sequences import ABSENT
from gapkernel.numerics.wide import Wide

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


@contextmanager
def reporting(where: Any) -> Iterator[None]:
    """Raise any error again with `where()`, which names the items that the function was given."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{where()}: the kernel's function failed with {type(error).__name__}: {error}") from error


def finite(value: Any) -> float:
    if not isinstance(value, Real | Decimal | np.bool_) or not math.isfinite(value):
        raise ValueError(f"it gave {value!r} where a finite number belongs")
    return float(value)


class FeatureRows(Encoded):
    """Item i is `matrix[i] · 2^exponents[i]`, whose largest entry is about 1. `columns` numbers the features."""

    def __init__(self, matrix: csr_array, exponents: np.ndarray, columns: dict[Hashable, int]) -> None:
        self.matrix, self.exponents, self.columns = matrix, exponents, columns
        self.sizes = np.diff(matrix.indptr).astype(np.int64)

    def take(self, indices: np.ndarray) -> FeatureRows:
        return FeatureRows(self.matrix[indices], self.exponents[indices], self.columns)

    def identities(self) -> list[Hashable]:
        parts = (np.split(array, self.matrix.indptr[1:])[:-1] for array in (self.matrix.indices, self.matrix.data))
        return [(i.tobytes(), v.tobytes(), e) for i, v, e in zip(*parts, self.exponents.tolist(), strict=True)]

    def fingerprint(self) -> bytes:
        names, digest = list(map(ascii, self.columns)), hashlib.sha256()
        for start, stop, exponent in zip(self.matrix.indptr, self.matrix.indptr[1:], self.exponents, strict=False):
            row = zip(self.matrix.indices[start:stop], self.matrix.data[start:stop].tolist(), strict=True)
            digest.update(ascii((int(exponent), sorted((names[i], value) for i, value in row))).encode())
        return digest.digest()

    def translation(self, columns: Mapping[Hashable, int]) -> np.ndarray:
        """For each feature here, its number in `columns`, or ABSENT."""
        return np.array([columns.get(name, ABSENT) for name in self.columns], np.int32)

    def scaled(self, scale: Wide) -> csr_array:
        matrix = self.matrix.copy()
        matrix.data = (Wide.of(matrix.data, self.exponents.repeat(self.sizes)) * scale[self.owners]).floats()
        return matrix

    @property
    def owners(self) -> np.ndarray:
        return np.arange(len(self)).repeat(self.sizes)


def encode_features(function: Callable[[Any], Any], items: Items, name: str) -> FeatureRows:
    from scipy.sparse import csr_array

    columns: dict[Hashable, int] = {}
    indices, values, ends = [np.zeros(0, np.int32)], [np.zeros(0)], [0]
    exponents: list[int] = []
    with reporting(lambda: f"item {len(exponents)} of {name}"):
        for item in listed(items):
            if not isinstance(row := function(item), Mapping):
                raise TypeError(f"it gave {type(row).__name__} where a dict of {{feature: value}} belongs")
            found = np.fromiter(map(finite, row.values()), np.float64, len(row))
            indices.append(np.array([columns.setdefault(feature, len(columns)) for feature in row], np.int32))
            ends.append(ends[-1] + len(row))
            exponents.append(int(np.frexp(np.abs(found).max(initial=0))[1]))
            with np.errstate(under="ignore"):
                values.append(np.ldexp(found, -exponents[-1]))
    matrix = csr_array((np.concatenate(values), np.concatenate(indices), ends), (len(exponents), len(columns)))
    matrix.sort_indices()
    return FeatureRows(matrix, np.array(exponents, np.int64), columns)


class FeatureRowsEngine(Engine):
    rows: FeatureRows
    columns: FeatureRows

    def __init__(self, rows: FeatureRows, columns: FeatureRows, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.hints = Hints("features", shared_bytes=8 * rows.total + 52 * columns.total, scratch_bytes=2**18)

    @property
    def seconds(self) -> float:
        """Two items are taken to share features as they would share the words of running text."""
        features = self.rows.total / max(len(self.rows), 1) + self.columns.total / max(len(self.columns), 1)
        listing = (self.rows.total + self.columns.total) * COSTS.set_token
        return self.pairs * (COSTS.shared_pair + features * COSTS.set_shared_token) + listing

    def block(self, tile: Tile) -> np.ndarray:
        rows, columns = self.rows.exponents[tile.rows.indices], self.columns.exponents[tile.columns.indices]
        return tile.rescaled(Wide.of(1.0, rows), Wide.of(1.0, columns)).scale(sparse_product(*self._sides, tile))

    def self_values(self, items: FeatureRows, band: Band, control: np.ndarray) -> Wide:
        some = items.take(band.indices)
        return Wide.of(np.bincount(some.owners, some.matrix.data**2, len(band)), 2 * some.exponents)

    @cached_property
    def _sides(self) -> tuple[SparseRows, SparseRows]:
        def sparse_rows(items: FeatureRows) -> SparseRows:
            features = items.translation(self.columns.columns)[items.matrix.indices]
            return SparseRows(
                items.matrix.indptr.astype(np.int64), features, items.matrix.data, len(self.columns.columns)
            )

        right = self.columns.memo("sparse rows", lambda: sparse_rows(self.columns))
        return right if self.symmetric else sparse_rows(self.rows), right


class FeatureRowsMap(FeatureMap):
    route, further_column = "sparse rows", 0.25

    def __init__(self, items: FeatureRows, options: Options) -> None:
        super().__init__(items, options)
        self.setup_seconds, self.product_seconds = (
            items.total * COSTS.set_token,
            2 * items.total * COSTS.map_entry,
        )
        self.bytes, self.weight_bytes = 80 * items.total, 16 * len(items.columns)

    def ready(self, scale: Wide) -> bool:
        self.matrix = self.items.scaled(scale)
        return (scale * Wide.of(1.0, self.items.exponents)).span < FLOAT_EXPONENT

    def fold(self, V: np.ndarray) -> FeatureWeights:
        return NamedWeights(self.items.columns, self.matrix.T @ V)

    def product(self, V: np.ndarray) -> np.ndarray:
        return self.matrix @ (self.matrix.T @ V)

    def sparse_rows(self) -> csr_array:
        return self.matrix


@dataclass(frozen=True, eq=False)
class NamedWeights(FeatureWeights):
    columns: dict[Hashable, int]
    weights: np.ndarray

    def scores(self, items: FeatureRows, scale: Wide, options: Options) -> np.ndarray:
        places, weights = items.translation(self.columns), np.zeros((len(items.columns), self.weights.shape[1]))
        weights[places != ABSENT] = self.weights[places[places != ABSENT]]
        return (Wide.of(items.matrix @ weights, items.exponents[:, None]) * scale[:, None]).floats()

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]]:
        names = list(self.columns)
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
