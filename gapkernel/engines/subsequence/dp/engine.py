"""The engine that computes the subsequence recurrence on the CPU."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd import emitter
from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.dp.comparison import Comparison, Values
from gapkernel.engines.subsequence.dp.driver import BELOW, DIAGONAL, RECTANGLE, TRIANGLE
from gapkernel.engines.subsequence.dp.packs import EDGE_BYTES
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.ranges import TOLERANCE
from gapkernel.numerics.wide import Wide


class CpuDP(Engine):
    rows: Sequences
    columns: Sequences

    def __init__(self, recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.recurrence, self.longest = recurrence, min(rows.longest, columns.longest)
        self.levels = recurrence.levels(self.longest)
        # Columns fill the lanes, unless they are too few.
        self.transposed = len(columns) < min(len(rows), 64)
        edge = max(rows.longest, columns.longest) * self.levels * 8
        self.hints = self.hints.but(scratch_bytes=max(edge, min(8 * edge, EDGE_BYTES)) + 1024 * self.levels + 2**15)

    @property
    def seconds(self) -> float:
        longest = self.rows.longest, self.columns.longest
        narrow = self.options.dtype == "float32" and self.recurrence.fits_float32(*longest)
        return self.size_products * self._cell_seconds(self.longest) / (1 + narrow) + self.pairs * COSTS.dp_pair

    def self_seconds(self, items: Sequences) -> float:
        return items.total_squares * self._cell_seconds(items.longest)

    def block(self, tile: Tile) -> np.ndarray:
        mantissas, exponents = self._values(self._comparison, tile)
        return tile.scale(mantissas[0], exponents if isinstance(exponents, int) else exponents[0])

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        comparison = self._compare(items, items)
        values = Wide.of(*comparison.values(band.indices, band.indices, DIAGONAL, control))[0, 0]
        if comparison.matches is None or not comparison.matches.signed:
            return values
        # Negative similarities can cancel, and what is left within the error bound is rounding.
        unsigned = replace(comparison, matches=replace(comparison.matches, absolute=True))
        bound = Wide.of(*unsigned.values(band.indices, band.indices, DIAGONAL, control))[0, 0]
        return values * Wide.of((values / bound).floats() > TOLERANCE[self.options.dtype])

    def _cell_seconds(self, longest: int) -> float:
        """Feeding back costs about three levels. Past six, registers hold too few columns for the full rate."""
        levels = 3 if self.recurrence.all_lengths(longest) else self.recurrence.levels(longest)
        return levels * COSTS.dp_cell_level * min(max(levels / 6, 1), 2)

    @cached_property
    def _comparison(self) -> Comparison:
        return self._compare(*((self.columns, self.rows) if self.transposed else (self.rows, self.columns)))

    def _compare(self, queries: Sequences, targets: Sequences) -> Comparison:
        similarity, longest = self.recurrence.similarity, min(queries.longest, targets.longest)
        if similarity is None:
            queries, matches = queries.translated(targets), None
        else:
            matches = similarity.matches(queries.tokens, targets.tokens)
        return Comparison(self.recurrence, queries, targets, matches, self.options.dtype, emitter.host(), longest)

    def _values(self, comparison: Comparison, tile: Tile) -> Values:
        queries, targets = (tile.columns, tile.rows) if self.transposed else (tile.rows, tile.columns)
        shape = (BELOW if tile.skip_diagonal else TRIANGLE) if tile.diagonal else RECTANGLE
        mantissas, exponents = comparison.values(queries.indices, targets.indices, shape, tile.control, targets.key)
        if not self.transposed:
            return Values(mantissas, exponents)
        return Values(mantissas.mT, exponents if isinstance(exponents, int) else exponents.mT)
