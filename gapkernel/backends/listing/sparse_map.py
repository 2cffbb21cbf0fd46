"""The feature map that holds a sparse row for each item, over a vocabulary that it keeps."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.growth import OverBudgetError
from gapkernel.backends.listing.lister import BATCH_NODES, LISTING_BYTES, Lister, list_batches, list_rows
from gapkernel.backends.listing.vocabulary import MOST_NODES, NODE_BYTES, Vocabulary
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.cached import cached_property
from gapkernel.core.feature_map import FeatureMap, FeatureWeights, new_weights
from gapkernel.core.options import Options
from gapkernel.core.threads import batches, run_each
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_BYTES = 2**33  # the largest map that is built without a max_memory
ENTRY_BYTES = 12  # a feature of an item: its column and its value
TASK_ENTRIES = 2**20  # of the rows that one task multiplies
TASK_ITEMS = 2**17  # the most rows in a task. Tasks are summed apart, so that rounding does not grow with the corpus
LONGEST_SUM = 4096  # a longer row is summed in pieces, so that rounding does not grow with its length
LARGEST = 1e100  # past this value of a feature, a product could overflow on the way to a result that fits


def sparse_map(lister: Lister, items: Any, options: Options) -> SparseMap | None:
    """The map of these items, or None if their features may be too many for `max_memory`."""
    found = SparseMap(lister, items, options)
    return found if found.row_bytes <= found.room and found.source.fits else None


class SparseMap(FeatureMap):
    """A column is a node of the vocabulary. Some nodes only lead to longer features, and their columns are empty."""

    route, further_column = "sparse rows", 0.25
    solver_share = 0.25  # an SVM visits the rows one at a time, which converges in far fewer passes

    def __init__(self, lister: Lister, items: Any, options: Options) -> None:
        super().__init__(items, options)
        self.lister, self.source, self.room = lister, lister.source(items), options.max_memory or MOST_BYTES
        self.entries, nodes = float(self.source.entries.sum()), self.source.most_nodes
        self.signed = self.source.rules.factors.min() < 0  # whether the negative features are subtracted
        batch = min(max(BATCH_NODES, self.source.largest), self.source.loads.sum())
        self.row_bytes = int(ENTRY_BYTES * self.entries + 4 * LISTING_BYTES * batch) + 64 * len(items)
        # The bound on the vocabulary is far too high for real text, so `ready` checks its true size.
        self.bytes = min(self.row_bytes + int(2 * NODE_BYTES * nodes), max(self.room, self.row_bytes))
        # By Heaps' law, a text's vocabulary grows as a power of its size. This fits letters, words and proteins.
        likely = min(nodes, 4 * self.source.total ** min(0.7 + lister.digit_bits / 100, 0.85))
        self.weight_bytes = int(16 * likely)
        self.setup_seconds = self.source.seconds + 3 * likely * COSTS.listing_node  # a new node misses the cache
        self.product_seconds = 2 * self.entries * COSTS.map_entry + COSTS.call / 10

    def score_seconds(self, rows: Any, columns: int) -> float:
        source = self.lister.source(rows)
        return source.seconds + self.columns_seconds(columns) / 2 * float(source.entries.sum()) / (self.entries + 1)

    def ready(self, scale: Wide) -> bool:
        def check(nodes: int, values: np.ndarray) -> None:
            # While the vocabulary doubles, both copies exist. A product then needs less than that for its weights.
            fits = nodes <= MOST_NODES and self.row_bytes + 2 * NODE_BYTES * nodes <= self.room
            if not (fits and np.abs(values).max(initial=0) < LARGEST):
                raise OverBudgetError

        try:
            self.rows, self.vocabulary = list_rows(self.source, scale, self.options, check)
        except OverBudgetError:
            return False
        # Each part of a fold has weights of its own, and a few parts may be waiting to be added to the total.
        self.weight_bytes = 8 * self.rows.width * (min(len(self._scattering), 5) + 1)
        self.bytes = self.row_bytes + self.vocabulary.bytes
        return True

    def fold(self, V: np.ndarray) -> SparseWeights:
        return SparseWeights(self.lister, self.vocabulary, self._fold(V))

    def product(self, V: np.ndarray) -> np.ndarray:
        return self.by_columns(self._product, V)

    def _product(self, V: np.ndarray) -> np.ndarray:
        weights, seconds = self._fold(V), self.product_seconds * V.shape[1]
        found = run_each(lambda rows, _: rows(weights), self._gathering, threads=self.options.threads, seconds=seconds)
        return np.concatenate([V[:0], *found])

    def sparse_rows(self) -> csr_array | None:
        """The columns of a row are in no order. It is None if some features are subtracted."""
        from scipy.sparse import csr_array

        rows = self.rows
        offsets = rows.offsets.astype(np.int32) if rows.offsets[-1] < 2**31 else rows.offsets
        shape = len(self.items), rows.width
        return None if self.signed else csr_array((rows.values, rows.features, offsets), shape)

    def _fold(self, V: np.ndarray) -> np.ndarray:
        V, total = np.ascontiguousarray(V, np.float64), new_weights(self.rows.width, V.shape[1])

        def add(weights: np.ndarray) -> None:
            nonlocal total
            total = weights if len(self._scattering) == 1 else np.add(total, weights, out=total)

        # Each task has weights of its own, and a thread may have four tasks waiting to be added.
        spare = (self.room - self.bytes) // (8 * self.rows.width * max(V.shape[1], 1))
        threads, seconds = max(min(self.options.threads, (spare - 1) // 4), 1), self.product_seconds * V.shape[1]
        run_each(lambda task, _: task[1] @ V[task[0]], self._scattering, add, threads=threads, seconds=seconds)
        return total * self._signs if self.signed else total

    @cached_property
    def _gathering(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        return [_multiplier(self.rows, run) for run in batches(np.diff(self.rows.offsets), TASK_ENTRIES)]

    @cached_property
    def _scattering(self) -> list[tuple[slice, Any]]:
        """Runs of items, with their rows transposed. A run's weights are added whole, so it must have more entries."""
        entries, offsets = max(TASK_ENTRIES, 16 * self.rows.width), self.rows.offsets
        runs = batches(np.diff(offsets).clip(entries / TASK_ITEMS), entries)
        return [(run, _view(self.rows, offsets[run.start : run.stop + 1], transposed=True)) for run in runs]

    @cached_property
    def _signs(self) -> np.ndarray:
        signs = np.ones((self.rows.width, 1))
        signs[self.rows.features[self.rows.values < 0]] = -1
        return signs


class SparseWeights(FeatureWeights):
    def __init__(self, lister: Lister, vocabulary: Vocabulary, weights: np.ndarray) -> None:
        self.lister, self.vocabulary, self.weights = lister, vocabulary, weights  # by [node, output]

    def scores(self, items: Any, scale: Wide, options: Options) -> np.ndarray:
        out = np.zeros((len(items), self.weights.shape[1]))

        def score(run: slice, rows: SparseRows, own: Vocabulary) -> None:
            nodes = self.vocabulary.find(own)[rows.features]  # node 0, for a new feature, has no weight
            known = SparseRows(rows.offsets, nodes, np.where(nodes, rows.values, 0), len(self.weights))
            out[run] = _multiplier(known, slice(0, run.stop - run.start))(self.weights)

        list_batches(self.lister.source(items), scale, options, score, lambda _: None)
        return out

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]] | None:
        if not self.lister.named:
            return None
        nodes = largest_rows(self.weights, k)
        return list(zip(self.lister.names(self.vocabulary, nodes), self.weights[nodes], strict=True))


def _multiplier(rows: SparseRows, run: slice) -> Callable[[np.ndarray], np.ndarray]:
    """The function from weights to rows[run] @ weights."""
    offsets = rows.offsets[run.start : run.stop + 1]
    if np.diff(offsets).max(initial=0) <= LONGEST_SUM:
        return _view(rows, offsets).dot
    cuts = np.sort(np.append(offsets, np.arange(offsets[0], offsets[-1], LONGEST_SUM)))
    pieces = _view(rows, np.append(cuts, cuts[-1]))  # the extra piece is for any empty rows at the end
    return partial(_sum_pieces, pieces, np.searchsorted(cuts, offsets[:-1]), np.diff(offsets) > 0)


def _sum_pieces(pieces: csr_array, firsts: np.ndarray, filled: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.add.reduceat(pieces @ weights, firsts) * filled[:, None]


def _view(rows: SparseRows, offsets: np.ndarray, transposed: bool = False) -> Any:
    """A SciPy array with a row for the entries between each two `offsets`, or its transpose."""
    from scipy.sparse import csc_array, csr_array

    # The arrays are set afterwards, because SciPy's constructor would copy a slice of a much larger array.
    shape, entries = (len(offsets) - 1, rows.width), slice(offsets[0], offsets[-1])
    view = csc_array(shape[::-1]) if transposed else csr_array(shape)
    view.indptr = (offsets - offsets[0]).astype(np.int32 if entries.stop - entries.start < 2**31 else np.int64)
    view.indices, view.data = rows.features[entries], rows.values[entries]
    return view


def largest_rows(weights: np.ndarray, k: int) -> np.ndarray:
    """The `k` rows with the largest absolute weight, from the largest down. Rows of zeros are left out."""
    sizes = np.maximum(weights.max(axis=1, initial=0), -weights.min(axis=1, initial=0))
    least = np.partition(sizes, -k)[-k] if 0 < k < len(sizes) else 0
    rows = np.flatnonzero((sizes >= least) & (sizes > 0))
    return rows[np.argsort(-sizes[rows], kind="stable")[:k]]
