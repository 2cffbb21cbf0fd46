"""A folded DNA model: a score for every possible window."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.simd.emitter import prefetch
from gapkernel.cached import cached_property
from gapkernel.core.feature_map import FeatureWeights
from gapkernel.core.options import Options
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences, Token
from gapkernel.engines.windows.near.pairs import position_weight
from gapkernel.engines.windows.table.convolution import Convolution
from gapkernel.engines.windows.table.layout import Layout, look_up, padded
from gapkernel.engines.windows.table.listing import foreign_sums, top_features
from gapkernel.engines.windows.table.postings import PIECE, Pieces, piece_cells
from gapkernel.engines.windows.weighting import Exact, Weighting
from gapkernel.engines.windows.workers import Workers
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide, ldexp


@dataclass(frozen=True, eq=False)
class TableWeights(FeatureWeights):
    """Each output's tables are in units of 2^exponents[output]."""

    weighting: Weighting
    alphabet: Alphabet | None
    tokens: list[Token]  # the symbol that each two bits stand for
    layout: Layout
    counts: np.ndarray  # by [output, row, column]: the weighted count of each window in the model's items
    tables: np.ndarray  # the same, convolved: what each window adds to a score
    exponents: np.ndarray

    def scores(self, items: Sequences, scale: Wide, options: Options) -> np.ndarray:
        pieces, base_of = Pieces.of(items, self.layout.length), self.base_of(items)
        profile, tables = self.weighting.position_weights(items.longest), self.tables.reshape(-1, self.layout.cells)
        by_piece, sums = np.empty((len(tables), len(pieces.owners))), np.empty((len(items), len(tables)))

        def score(block: int) -> None:
            _score(self.layout, items.codes, items.offsets, base_of, pieces, block, profile, tables, by_piece)

        seconds = items.total * len(tables) * COSTS.table_lookup
        Workers(options.threads).run(score, range(len(pieces.blocks) - 1), seconds)
        for output, values in enumerate(by_piece):
            sums[:, output] = pieces.by_item(values, len(items))
        if self.has_foreign(items):
            sums += foreign_sums(self, items)
        return ldexp(sums * scale.mantissa[:, None], scale.exponent[:, None] + self.exponents)

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]]:
        return top_features(self, k)

    def base_of(self, items: Sequences) -> np.ndarray:
        """For each of the items' codes, its two bits or ABSENT."""
        return Alphabet(tuple(self.tokens), False).translation(items)

    def has_foreign(self, items: Sequences) -> bool:
        """Whether the items have symbols that the table lacks, and that count all the same, as mismatches."""
        return self.alphabet is None and bool((self.base_of(items) == ABSENT).any())

    def at(self, windows: np.ndarray, tables: np.ndarray | None = None) -> np.ndarray:
        """What each packed window adds to a score, or its cell in other `tables`, with a last axis by output."""
        return look_up(self.layout, self.tables if tables is None else tables, windows)

    def convolved(self, weights: list[Exact]) -> np.ndarray:
        """The tables for other weights by distance."""
        return Convolution(self.layout, weights, np.float64).applied(self.counts, Workers(1))

    @cached_property
    def attribution_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """G and H, such that position k of window u is attributed G[u] + Σ_b H[u with base b at k].

        Take a window of the model that differs from u in d positions other than k. The sum over b gives it the weight
        h[d] + 3 h[d + 1] whatever it has at k, and G adds g[d] if it agrees there or g[d + 1] if not. These two totals
        must be `by_position`, which is solved from the largest d down.
        """
        weighting, top = self.weighting, min(self.weighting.reach, self.weighting.length - 1)
        g: list[Exact] = [0] * (top + 2)
        h: list[Exact] = [0] * (top + 2)
        for d in range(top, -1, -1):
            differing = weighting.by_position(d + 1)[1] if d < weighting.reach else 0
            g[d] = g[d + 1] + weighting.by_position(d)[0] - differing
            h[d] = differing - g[d + 1] - 3 * h[d + 1]
        return self.convolved(g), self.convolved(h)


@jit
def _score(layout, codes, offsets, base_of, pieces, block, profile, tables, out):  # type: ignore[no-untyped-def]
    # The cells are all found before any is read, so that many reads wait for memory at the same time.
    cells = np.empty(PIECE, np.int32)
    for piece in range(pieces.blocks[block], pieces.blocks[block + 1]):
        count, windows = piece_cells(layout, codes, offsets, base_of, pieces, piece, cells)
        for output in range(len(tables)):
            table, total = tables[output], 0.0
            for at in range(count):
                prefetch(table, padded(layout, max(cells[at], 0)))
            for at in range(count):
                if cells[at] != ABSENT:
                    value = np.float64(table[padded(layout, cells[at])])
                    if profile[0] > 1:
                        value *= position_weight(profile, pieces.firsts[piece] + at, windows)
                    total += value
            out[output, piece] = total
