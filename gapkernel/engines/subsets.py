"""The subsets kernel: count the tokens that two sets share, and look the value up.

The overlaps are a sparse product, and the value of each overlap that occurs is worked out once, in decimals. For the
feature map, a subset is a subsequence of its set, once that is sorted.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.lister import Lister, Source
from gapkernel.backends.sparse_rows import SparseRows, sparse_product
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.lengths import Lengths, Weights
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.sets import Sets
from gapkernel.numerics.wide import DIGITS, Wide, to_wide, unbounded

FLOAT_EXPONENT = 1000  # values within 2 to the ± this are held as plain floats


@dataclass(frozen=True)
class SubsetSums:
    """A subset of j tokens weighs weight[j] · decay^(2j)."""

    sizes: Lengths
    decay: float

    def weights(self, tokens: int) -> dict[int, Decimal]:
        """The weight of one subset, for each size that counts in a set of so many tokens."""
        with unbounded():
            square = Decimal(self.decay) ** 2
            return {j: Decimal(w) * square**j for j, w in enumerate(self.sizes.weights(tokens).tolist(), 1) if w}

    def total(self, tokens: int) -> Decimal:
        """Σ_j weight[j] · decay^(2j) · C(tokens, j)."""
        # The closed form subtracts 1, which costs as many digits as decay² has zeros.
        with unbounded(DIGITS - 2 * Decimal(self.decay).adjusted()):
            square = Decimal(self.decay) ** 2
            if self.sizes.covers(tokens):
                return (1 + square) ** tokens - 1
        with unbounded():
            return sum(self._terms(tokens, +square), Decimal(0))

    def count(self, tokens: int) -> Decimal:
        """How many subsets have a weight."""
        given = self.sizes.given and Weights({j: float(weight > 0) for j, weight in self.sizes.given.items()})
        return SubsetSums(replace(self.sizes, given=given), 1).total(tokens)

    def _terms(self, tokens: int, square: Decimal) -> Iterator[Decimal]:
        term = Decimal(1)
        for j, weight in enumerate(self.sizes.weights(tokens).tolist(), 1):
            term = term * square * (tokens - j + 1) / j
            if weight:
                yield Decimal(weight) * term


class SubsetsEngine(Engine[Sequences]):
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


class SubsetLister(Lister):
    def source(self, items: Sets) -> Source:
        """Tokens are sorted by their names, which gives the same order in every collection."""
        return Source(self, items.memo("alphabetical", items.alphabetical), np.ones((2, len(items.tokens))))
