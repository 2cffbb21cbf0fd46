"""The subsets kernel: count the tokens that two sets share, and look the value up."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gapkernel.blocks import STOP, Band, Bound, Tile
from gapkernel.decimals import to_wide
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.cpu.sparse_rows import SparseRows, sparse_product
from gapkernel.engines.subset_sums import SubsetSums
from gapkernel.settings import Options
from gapkernel.wide import Wide

FLOAT_EXPONENT = 1000  # values within 2 to the ± this are held as plain floats


class Overlaps(Bound):
    engine = "features"
    rows: Sequences
    columns: Sequences

    def __init__(self, sums: SubsetSums, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.sums = sums
        self.shared_bytes = 12 * rows.total + 48 * columns.total
        self._known: dict[int, tuple[float, int]] = {}  # the value of each overlap met so far, as in a Wide

    @property
    def seconds(self) -> float:
        """Tokens are taken to be shared as in running text, where about a tenth of them are."""
        tokens = self.rows.total / max(len(self.rows), 1) + self.columns.total / max(len(self.columns), 1)
        longest = max(self.rows.longest, self.columns.longest)
        terms = 0 if self.sums.sizes.covers(longest) else min(self.sums.sizes.high, longest)
        table = min(longest, len(self.rows) + len(self.columns)) * (terms * 5e-7 + 1e-5)
        return self.pairs * (25e-9 + tokens * 4e-11) + (self.rows.total + self.columns.total) * 4e-8 + table

    def block(self, tile: Tile) -> np.ndarray:
        overlaps = sparse_product(*self._incidences, tile).astype(np.intp)
        table = self._table(overlaps, tile.pulse)
        if np.abs(table.exponent).max() < FLOAT_EXPONENT:
            return tile.scale(table.floats().take(overlaps))
        return tile.scale(table.mantissa.take(overlaps), table.exponent.take(overlaps))

    def self_values(self, items: Sequences, band: Band, pulse: np.ndarray) -> Wide:
        sizes = items.sizes[band.indices]
        return self._table(sizes, pulse)[sizes]

    @cached_property
    def _incidences(self) -> tuple[SparseRows, SparseRows]:
        def incidence(items: Sequences) -> SparseRows:
            return SparseRows(items.offsets, items.codes, np.ones(items.total), len(items.tokens))

        right = self.columns.memo("incidence", lambda: incidence(self.columns))
        return right if self.symmetric else incidence(self.rows.translated(self.columns)), right

    def _table(self, overlaps: np.ndarray, pulse: np.ndarray) -> Wide:
        """The values by overlap. Only those that occur are worked out, as one may take a term for each token."""
        occurs = np.bincount(overlaps.ravel())
        mantissas, exponents = np.zeros(len(occurs)), np.zeros(len(occurs), np.int64)
        for count in np.flatnonzero(occurs).tolist():
            if pulse[STOP]:
                break
            if count not in self._known:
                value = to_wide([self.sums.total(count)])
                self._known[count] = value.mantissa[0], value.exponent[0]
            mantissas[count], exponents[count] = self._known[count]
        return Wide(mantissas, exponents)
