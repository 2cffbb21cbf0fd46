"""The feature map of a DNA window kernel."""

from __future__ import annotations

from functools import lru_cache, partial

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import base_codes
from gapkernel.engines.windows.table.convolution import Convolution, convolution_seconds, empty_tables, runner, sections
from gapkernel.engines.windows.table.layout import layout_of
from gapkernel.engines.windows.table.postings import BLOCK, PART, Postings
from gapkernel.engines.windows.table.weights import TableWeights
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.numerics.wide import Wide, ldexp

MOST_SPAN = 400  # the largest binary exponent of an item's scale; the product of two must fit a float64


class TableMap(FeatureMap):
    """The table has the type of `options.dtype`. `control` is that of the task in which the map is used, if any."""

    route = "table of windows"
    # Windows that are long enough for a slow table make a matrix near the identity, so an SVM needs 9 to 17 products
    # and not 50. Those also write none of a fold's weights, which are two thirds of the usual estimate.
    solver_share = 0.1

    def __init__(
        self, weighting: Weighting, alphabet: Alphabet | None, items: Sequences, options: Options,
        control: np.ndarray | None = None,
    ) -> None:  # fmt: skip
        super().__init__(items, options)
        self.weighting, self.alphabet, self.run = weighting, alphabet, runner(options.threads, control)
        self.layout = layout_of(weighting.length, alphabet is not None and alphabet.stranded)
        self.pass_seconds = items.total * COSTS.table_window / 2  # of adding the windows to the table, or reading them
        self.setup_seconds = COSTS.call + items.total * COSTS.table_posting
        self.product_seconds = COSTS.call / 2 + convolution_seconds(self.layout, options.dtype) + 2 * self.pass_seconds
        starts = 24 * ((items.total + 16 * len(items)) // BLOCK + 1) * (self.layout.cells // PART)
        postings = (5 if weighting.center else 4) * items.total + starts
        # A fold keeps two tables. Each section of a product may hold a sum for every item at once.
        self.bytes = postings + 2 * self.layout.cells * np.dtype(options.dtype).itemsize + 200 * len(items) + 2**17
        self.weight_bytes = 2 * self.layout.cells * np.dtype(options.dtype).itemsize
        self.fold_share = 1 - self.pass_seconds / self.product_seconds

    def score_seconds(self, rows: Sequences, columns: int) -> float:
        return rows.total * columns * COSTS.table_lookup

    def ready(self, scale: Wide) -> bool:
        if scale.span > MOST_SPAN:
            return False
        base_of, profile = base_codes(self.items, self.alphabet), self.weighting.position_weights(self.items.longest)
        assert base_of is not None
        self.scale, self.postings = scale.floats(), Postings(self.layout, self.items, base_of, profile, self.run)
        self.convolution = _convolution(self.weighting, self.layout.stranded, self.options.dtype)
        return True

    def fold(self, V: np.ndarray) -> TableWeights:
        counts, exponents = empty_tables(self.layout, V.shape[1], self.options.dtype), np.zeros(V.shape[1], np.int64)
        for output, table in enumerate(counts):
            values, exponents[output] = self._by_piece(V[:, output])
            self.run(partial(self.postings.scatter, values, table), sections(self.layout), self.pass_seconds)
        tables = self.convolution.applied(counts, self.run)
        tokens = self.items.tokens if self.alphabet is None else list(self.alphabet.symbols)
        return TableWeights(self.weighting, self.alphabet, tokens, self.layout, counts, tables, exponents)

    def product(self, V: np.ndarray) -> np.ndarray:
        (table,) = empty_tables(self.layout, 1, self.options.dtype)
        out, pieces = np.empty(V.shape), self.postings.pieces
        for output in range(V.shape[1]):
            (values, exponent), sums = self._by_piece(V[:, output]), np.zeros(len(pieces.owners))
            fill, read = partial(self.postings.scatter, values, table), partial(self.postings.gather, table)
            self.convolution.apply(
                table, self.run, fill=fill, read=read, collect=sums.__iadd__, seconds=self.pass_seconds
            )
            out[:, output] = ldexp(pieces.by_item(sums, len(out)) * self.scale, exponent)
        return out

    def _by_piece(self, weights: np.ndarray) -> tuple[np.ndarray, int]:
        """Each piece's weight times its scale, as values · 2^exponent with values near 1 at most, to suit float32."""
        first = np.frexp(np.abs(weights).max(initial=0))[1]
        values = ldexp(weights, -first) * self.scale
        second = np.frexp(np.abs(values).max(initial=0))[1]
        return ldexp(values, -second)[self.postings.pieces.owners], int(first + second)


@lru_cache(16)
def _convolution(weighting: Weighting, stranded: bool, dtype: str) -> Convolution:
    return Convolution(layout_of(weighting.length, stranded), weighting.exact_weights, dtype)
