"""The two engines for bounded gaps, and the choice between them."""

from __future__ import annotations

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.batching import BATCH_NODES, listing_seconds
from gapkernel.backends.listing.engine import ListedEngine
from gapkernel.backends.listing.lister import batches
from gapkernel.backends.listing.patterns import PatternLister
from gapkernel.backends.listing.sparse_map import MOST_BYTES
from gapkernel.backends.ngram_index.engine import match_chance
from gapkernel.backends.planner import quickest
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.features.named import gaps_lister
from gapkernel.engines.subsequence.features.units import has_plain_units, plain_units
from gapkernel.engines.subsequence.gaps.starts import compare_pairs
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.compiled import pack, unpack
from gapkernel.numerics.wide import Wide


def gaps_engine(recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> Engine:
    """The engine for a recurrence with `max_gaps`."""
    direct, lister = GapsRecurrence(recurrence, rows, columns, options), gaps_lister(recurrence, columns.tokens)
    if options.engine != "dp" and lister.holds(rows) and lister.holds(columns):
        listed = GapsFeatures(recurrence, rows, columns, options)
        if listed.hints.scratch_bytes <= (options.max_memory or MOST_BYTES) / 3:
            # On long items the recurrence's norms alone can take longer than all the listing.
            slow_norms = sum(direct.self_seconds(side) - listed.self_seconds(side) for side in {rows, columns})
            return listed if slow_norms > listed.seconds else quickest([direct, listed])
    if options.engine == "features":
        raise MemoryError(
            f"these items have too many subsequences with up to {recurrence.max_gaps:,} gaps for the features engine; "
            f"use engine='auto' or 'dp'"
        )
    return direct


class GapsFeatures(ListedEngine):
    lister: PatternLister

    def __init__(self, recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> None:
        self.recurrence, top = recurrence, recurrence.top(min(rows.longest, columns.longest))
        super().__init__(gaps_lister(recurrence, columns.tokens), top, rows, columns, options)
        # A row's own value also counts the tokens that the columns lack.
        lister = gaps_lister(recurrence, rows.tokens)
        self._own = lister, self.right if self.symmetric else lister.source(rows)

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        lister, source = self._own if items is self.rows else (self.lister, self.right)
        parts = (band.indices[run] for run in batches(source.nodes[band.indices], min(BATCH_NODES, self.part)))
        found = Wide.concatenate([lister.squared_norms(source, part, control) for part in parts])
        return Wide.ones(len(band)) if control[STOP] else found

    def self_seconds(self, items: Sequences) -> float:
        return listing_seconds(self.left if items is self.rows else self.right)

    def units(self, items: Sequences, indices: np.ndarray, control: np.ndarray) -> Wide:
        if has_plain_units(self.recurrence, items.longest):
            return plain_units(self.recurrence, items.sizes[indices])
        return Wide.of(1.0, self.self_values(items, Band(indices), control).exponent // 2)

    def unit_seconds(self, items: Sequences) -> float:
        return 0.0 if has_plain_units(self.recurrence, items.longest) else self.self_seconds(items)


class GapsRecurrence(Engine):
    rows: Sequences
    columns: Sequences

    def __init__(self, recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.recurrence, longest = recurrence, max(rows.longest, columns.longest)
        self.width = min(recurrence.max_gaps or 0, longest) + 1
        tokens = len(rows.tokens) + len(columns.tokens)
        self.hints = Hints(
            most_items=128, may_widen=False, scratch_bytes=16 * self.width**2 + 64 * (recurrence.top(longest) + tokens)
        )

    @property
    def seconds(self) -> float:
        return self.size_products * self._cell_seconds(self.columns) + self.pairs * COSTS.dp_pair

    def self_seconds(self, items: Sequences) -> float:
        """With itself, an item also has a start at each position that never dies."""
        levels = (items.sizes * items.sizes.clip(max=self.recurrence.top(items.longest))).sum(dtype=np.float64)
        return items.total_squares * self._cell_seconds(items) + levels * self.width**2 * COSTS.gaps_cell

    def block(self, tile: Tile) -> np.ndarray:
        shape = len(tile.rows), len(tile.columns)
        i, j = np.tril_indices(shape[0]) if tile.diagonal else np.indices(shape).reshape(2, -1)
        found = self._compare(self.rows, self.columns, tile.rows.indices[i], tile.columns.indices[j], tile.control)
        mantissas, exponents = np.zeros(shape), np.zeros(shape, np.int64)
        mantissas[i, j], exponents[i, j] = found.mantissa, found.exponent
        return tile.scale(mantissas, exponents)

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        return self._compare(items, items, band.indices, band.indices, control)

    def pair_values(self, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide:
        return self._compare(self.rows, self.columns, i, j, control)

    def _compare(self, left: Sequences, right: Sequences, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide:
        coefficients = pack(self.recurrence.coefficients(min(left.longest, right.longest)))
        out = np.zeros(len(i), complex)
        compare_pairs(
            left.codes, left.offsets, left.translation(right), self._weights(left), right.codes, right.offsets,
            self._weights(right), np.stack([i, j], axis=1), coefficients,
            np.empty((self.width, self.width), complex), np.empty(self.width, complex), control, out,
        )  # fmt: skip
        return unpack(out)

    def _weights(self, items: Sequences) -> np.ndarray:
        match, gap = map(Wide.of, self.recurrence.token_weights(items.tokens))
        return np.stack([pack(match * match), pack(gap)])

    def _cell_seconds(self, items: Sequences) -> float:
        """A start goes on to the next level while any of its width² cells matches."""
        chance, cells = match_chance(items), self.width**2
        levels = min(self.recurrence.top(items.longest), 1 / max(1 - chance * cells, 1e-3))
        return COSTS.gaps_start + chance * levels * cells * COSTS.gaps_cell
