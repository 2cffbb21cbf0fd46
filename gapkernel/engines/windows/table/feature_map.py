"""The feature map of a DNA window kernel."""

from __future__ import annotations

from functools import partial

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import alphabet_of
from gapkernel.engines.windows.table.convolution import (
    convolution_of,
    convolution_seconds,
    empty_tables,
    runner,
    sections,
)
from gapkernel.engines.windows.table.layout import layout_of
from gapkernel.engines.windows.table.postings import BLOCK, BLOCK_BYTES, PART, Postings
from gapkernel.engines.windows.table.weights import TableWeights
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.numerics.wide import Wide, ldexp

MOST_SPAN = 400  # the largest binary exponent of an item's scale; the product of two must fit a float64


class TableMap(FeatureMap):
    """The table has the type of `options.dtype`."""

    route = "table of windows"
    # Windows that are long enough for a slow table make a matrix near the identity, so an SVM needs 9 to 17 products
    # and not 50. Those also write none of a fold's weights, which are two thirds of the usual estimate.
    solver_share = 0.1

    def __init__(self, weighting: Weighting, alphabet: Alphabet | None, items: Sequences, options: Options) -> None:
        super().__init__(items, options)
        self.weighting, self.alphabet, self.open = weighting, alphabet_of(alphabet, items), alphabet is None
        self.layout, self.run = layout_of(weighting.length, self.alphabet.stranded), runner(options.threads)
        one_pass = items.total * COSTS.table_window / 2  # of adding the windows to the table, or reading them
        self.setup_seconds = COSTS.call + items.total * COSTS.table_posting
        self.product_seconds = COSTS.call / 2 + convolution_seconds(self.layout, options.dtype) + 2 * one_pass
        starts = 24 * ((items.total + 4 * len(items)) // BLOCK + 1) * (self.layout.cells // PART)
        postings = (5 if weighting.center else 4) * items.total + starts
        # A fold keeps two tables. Each section of a product may hold a sum for every item at once.
        self.weight_bytes = 2 * self.layout.cells * np.dtype(options.dtype).itemsize
        self.block_bytes = BLOCK_BYTES * min(items.total, BLOCK)
        self.bytes = postings + max(self.weight_bytes, self.block_bytes) + 200 * len(items) + 2**17
        self.fold_share = 1 - one_pass / self.product_seconds

    def score_seconds(self, rows: Sequences, columns: int) -> float:
        return rows.total * columns * COSTS.table_lookup

    def ready(self, scale: Wide) -> bool:
        if scale.span > MOST_SPAN:
            return False
        run = runner(self.options.threads_within(self.block_bytes, self.bytes - self.block_bytes))
        self.postings = Postings.of(self.layout, self.weighting.source(self.items, self.alphabet), run)
        self.convolution = convolution_of(self.weighting, self.layout.stranded, self.options.dtype)
        self.scale = scale.floats()[:, None]
        return True

    def fold(self, V: np.ndarray) -> TableWeights:
        counts, (values, exponents) = empty_tables(self.layout, V.shape[1], self.options.dtype), self._scaled(V)
        for table, column in zip(counts, values.T, strict=True):
            scatter = partial(self.postings.scatter, column[self.postings.owners], table)
            self.run(scatter, sections(self.layout), self.postings.seconds)
        tables = self.convolution.applied(counts, self.run)
        return TableWeights(self.weighting, self.alphabet, self.open, self.layout, counts, tables, exponents)

    def product(self, V: np.ndarray) -> np.ndarray:
        values, exponents = self._scaled(V)
        return ldexp(self.postings.product(self.convolution, values, self.run) * self.scale, exponents)

    def _scaled(self, V: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """V times the items' scales, as values · 2^exponents[output] with values near 1 at most, to suit float32."""
        first = np.frexp(np.abs(V).max(axis=0, initial=0))[1]
        values = ldexp(V, -first) * self.scale
        second = np.frexp(np.abs(values).max(axis=0, initial=0))[1]
        return ldexp(values, -second), first + second
