"""A kernel whose features a user's function lists. The function runs once for each item, and the rest is compiled."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.sparse_rows import SparseRows, sparse_product
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.feature_map import FeatureMap, FeatureWeights
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.collection import Encoded, Items
from gapkernel.encoding.sequences import ABSENT
from gapkernel.engines.custom.calls import finite, listed, reporting
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FLOAT_EXPONENT = 400  # rows scaled within 2 to the ± this are multiplied as plain floats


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
        return self.pairs * (COSTS.index_pair + features * COSTS.set_shared_token) + listing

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
    route = "sparse rows"

    def __init__(self, items: FeatureRows, options: Options) -> None:
        super().__init__(items, options)
        self.setup_seconds, self.product_seconds = (
            items.total * COSTS.set_token,
            2 * items.total * COSTS.index_sparse_term,
        )
        self.bytes = 80 * items.total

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
