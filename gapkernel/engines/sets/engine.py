"""The subsets kernel: count the tokens that two sets share, and look the value up."""

from __future__ import annotations

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.sparse_rows import SparseRows, sparse_product
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.sets.subset_sums import SubsetSums
from gapkernel.numerics.decimals import to_wide
from gapkernel.numerics.wide import Wide

FLOAT_EXPONENT = 1000  # values within 2 to the ± this are held as plain floats


class SubsetsEngine(Engine):
    rows: Sequences
    columns: Sequences

    def __init__(self, sums: SubsetSums, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.sums = sums
        self.hints = Hints("features", shared_bytes=12 * rows.total + 48 * columns.total)
        self._known: dict[int, tuple[float, int]] = {}  # the value of each overlap met so far, as in a Wide
        self._floats = np.full(max(rows.longest, columns.longest) + 1, np.nan)  # those that are held as plain floats

    @property
    def seconds(self) -> float:
        """Tokens are taken to be shared as in running text, where about a tenth of them are."""
        tokens = self.rows.total / max(len(self.rows), 1) + self.columns.total / max(len(self.columns), 1)
        longest = max(self.rows.longest, self.columns.longest)
        terms = 0 if self.sums.sizes.covers(longest) else min(self.sums.sizes.high, longest)
        table = min(longest, len(self.rows) + len(self.columns)) * (terms * COSTS.set_term + COSTS.set_value)
        return (
            self.pairs * (COSTS.set_pair + tokens * COSTS.set_shared_token)
            + (self.rows.total + self.columns.total) * COSTS.set_token
            + table
        )

    def block(self, tile: Tile) -> np.ndarray:
        overlaps = sparse_product(*self._incidences, tile).astype(np.intp)
        values = self._floats.take(overlaps)
        if not np.isnan(values).any():
            return tile.scale(values)
        table = self._table(overlaps, tile.control)
        if np.abs(table.exponent).max() < FLOAT_EXPONENT:
            return tile.scale(table.floats().take(overlaps))
        return tile.scale(table.mantissa.take(overlaps), table.exponent.take(overlaps))

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        sizes = items.sizes[band.indices]
        return self._table(sizes, control)[sizes]

    @cached_property
    def _incidences(self) -> tuple[SparseRows, SparseRows]:
        def incidence(items: Sequences) -> SparseRows:
            return SparseRows(items.offsets, items.codes, np.ones(items.total), len(items.tokens))

        right = self.columns.memo("incidence", lambda: incidence(self.columns))
        return right if self.symmetric else incidence(self.rows.translated(self.columns)), right

    def _table(self, overlaps: np.ndarray, control: np.ndarray) -> Wide:
        """The values by overlap. Only those that occur are worked out, as one may take a term for each token."""
        occurs = np.bincount(overlaps.ravel())
        mantissas, exponents = np.zeros(len(occurs)), np.zeros(len(occurs), np.int64)
        for count in np.flatnonzero(occurs).tolist():
            if control[STOP]:
                break
            if count not in self._known:
                value = to_wide([self.sums.total(count)])
                self._known[count] = value.mantissa[0], value.exponent[0]
                self._floats[count] = value.floats()[0] if abs(value.exponent[0]) < FLOAT_EXPONENT else np.nan
            mantissas[count], exponents[count] = self._known[count]
        return Wide(mantissas, exponents)
