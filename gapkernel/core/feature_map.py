"""A kernel as two linear maps: from weights on items to weights on features, and from those to a score for any item.

With Φ the matrix that has a row of features for each item, K @ V is Φ (Φᵀ V), which takes time linear in the corpus.
The inner product Φᵀ V is also a whole model, whose cost no longer depends on the number of items.
`check_listable` and `stack_rows` serve the kernels that list Φ by name, feature by feature in Python.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.core.memory import ALWAYS_FITS, available_memory, check_fits, format_bytes
from gapkernel.core.options import Options
from gapkernel.numerics.wide import Wide, unbounded

if TYPE_CHECKING:
    from scipy.sparse import csr_array

WEIGHT_BYTES = 2**30  # the most that the weights inside a product take, unless one column's take more


class FeatureMap(ABC):
    """Φ for one encoded collection. Building one is cheap: it estimates its costs, and computes nothing.

    Its methods may be called from several threads. They honour `n_jobs` and Ctrl-C, and the same call gives the same
    bits on any number of threads. The error of a score is within the bound of `options.dtype` times Σ_j |V_j|.
    """

    route: str  # how Φ is held, as a plan names it, such as "sparse rows"
    stored = False  # whether products read a matrix that is computed once. Solvers choose their method by this
    setup_seconds: float  # an estimate for `ready` on one thread
    product_seconds: float  # an estimate for `product` with one column
    bytes: int  # an estimate of the peak memory of `ready` and of such a product
    weight_bytes = 0  # the same for each column of a `fold`. `ready` corrects both if it finds them too high
    further_column = 1.0  # the time that each further column adds to a product, as a share of the first one's
    fold_share = 0.5  # of a product's time
    solver_share = 1.0  # the time of a solver's products with this map, as a share of the usual estimate

    def __init__(self, items: Any, options: Options) -> None:
        self.items, self.options = items, options

    def ready(self, scale: Wide) -> bool:
        """Build Φ, whose row i is item i's raw features times scale[i]. It is called once, before any product.

        False means that Φ turned out too large for its memory or for floats, and the caller must go by tiles.
        """
        self.scale: Any = scale
        return True

    @abstractmethod
    def fold(self, V: np.ndarray) -> FeatureWeights:
        """Φᵀ V, for a float64 array with a row for each item and a column for each output."""

    def product(self, V: np.ndarray) -> np.ndarray:
        """Φ Φᵀ V in float64. Solvers call this many times. By default the items are scored like any others."""
        return self.times(V, self.items, self.scale, self.options)

    def times(self, V: np.ndarray, rows: Any, scale: Wide, options: Options) -> np.ndarray:
        """The same with other items as the rows, whose raw features are multiplied by `scale`."""
        return self.by_columns(lambda some: self.fold(some).scores(rows, scale, options), V)

    def by_columns(self, product: Callable[[np.ndarray], np.ndarray], V: np.ndarray) -> np.ndarray:
        """product(V), for as many columns at a time as have room for their weights."""
        if V.shape[1] <= (step := self.columns_at_once):
            return product(V)
        return np.hstack([product(V[:, start : start + step]) for start in range(0, V.shape[1], step)])

    @property
    def columns_at_once(self) -> int:
        room = min((self.options.max_memory or np.inf) - self.bytes, WEIGHT_BYTES)
        return int(max(room // max(self.weight_bytes, 1), 1))

    def columns_seconds(self, columns: int) -> float:
        """An estimate for `product` with this many columns."""
        return self.product_seconds * (1 + self.further_column * (columns - 1))

    def score_seconds(self, rows: Any, columns: int) -> float:
        """An estimate for scoring other items with folded weights. By default they cost as much as the map's own."""
        share = (rows.total + len(rows)) / (self.items.total + len(self.items) + 1)
        return share * (self.setup_seconds + (1 - self.fold_share) * self.columns_seconds(columns))

    def sparse_rows(self) -> csr_array | None:
        """Φ itself if it is held as sparse rows, for solvers that visit one item at a time. Do not write to it."""
        return None


class FeatureWeights(ABC):
    """A weight for each feature and output. It keeps no reference to the items that it was folded from."""

    @abstractmethod
    def scores(self, items: Any, scale: Wide, options: Options) -> np.ndarray:
        """By [item, output], the weighted sum of the item's raw features times scale[item], in float64.

        `items` is any collection that the same kernel encoded. A feature that has no weight counts as 0.
        """

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]] | None:
        """The `k` features with the largest absolute weight in any output, as (name, weight by output).

        The names are those of `kernel.features`. None means that the features have no names.
        """
        return None


def new_weights(features: int, outputs: int) -> np.ndarray:
    """Zeros by [feature, output], or a MemoryError that says why they do not fit."""
    check_fits((features, outputs), "float64", "these are the features' weights, so use fewer features or outputs")
    return np.zeros((features, outputs))


def check_listable(count: Decimal | int, size: Decimal | int, way_out: str) -> None:
    """Refuse `count` features, over all items, that take `size` bytes."""
    if size > ALWAYS_FITS and size > (free := available_memory()):
        with unbounded():
            needed = format_bytes(float(size)) if size < 10**18 else f"{Decimal(size):.3g} bytes"
            raise MemoryError(
                f"these items have up to {Decimal(count):.3g} features, which take {needed} with their names, and "
                f"{format_bytes(free)} of memory is available; use gram, which lists none, or {way_out}"
            )


def stack_rows(rows: Iterable[Mapping[Any, float]]) -> tuple[csr_array, list[Any]]:
    """A matrix from each item's {feature: value}, and its columns' features in the order in which they came."""
    from scipy.sparse import csr_array

    column_of: dict[Any, int] = {}
    columns, values, ends = [np.zeros(0, np.int64)], [np.zeros(0)], [0]
    for row in rows:
        columns.append(np.array([column_of.setdefault(feature, len(column_of)) for feature in row], np.int64))
        values.append(np.fromiter(row.values(), np.float64, len(row)))
        ends.append(ends[-1] + len(row))
    matrix = csr_array((np.concatenate(values), np.concatenate(columns), ends), (len(ends) - 1, len(column_of)))
    matrix.sort_indices()
    return matrix, list(column_of)
