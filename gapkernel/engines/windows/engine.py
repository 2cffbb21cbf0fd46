"""The engines of the window kernels, and the choice of an engine and of a feature map."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gapkernel.backends import growth
from gapkernel.backends.costs import COSTS
from gapkernel.backends.growth import PLACE_BYTES, TEXT_BYTES
from gapkernel.backends.listing.patterns import WindowLister
from gapkernel.backends.listing.sparse_map import sparse_map
from gapkernel.backends.planner import features_may_gain, quickest
from gapkernel.backends.shared_features import SharedFeatures
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.encoding.windows import Windows, base_codes
from gapkernel.engines.windows.covering import LONGEST, MOST_SYMBOLS, WIDEST, Covering, Side
from gapkernel.engines.windows.diagonals import RECTANGLE, TRIANGLE, Sweeps, changes_shape
from gapkernel.engines.windows.gapped import pattern_counts, pattern_weights, window_features, window_side
from gapkernel.engines.windows.near.pairs import Workspace
from gapkernel.engines.windows.neighborhoods import Gaps
from gapkernel.engines.windows.own_values import OwnValues
from gapkernel.engines.windows.table.feature_map import TableMap
from gapkernel.engines.windows.table.layout import MOST_TABLE_LENGTH
from gapkernel.engines.windows.weighting import Extent, Weighting
from gapkernel.numerics.wide import Wide

WINDOW_BYTES = 32  # for each symbol of each strand, while its windows are found
LEAST_PAIRS = 2**27  # of windows; fewer take a few milliseconds, and would not repay the search for a covering
LEAST_SIDE = 2**11  # symbols; fewer would not repay sorting the other side, nor fill the buckets themselves
SAMPLES = 2**14  # the pairs of windows whose distances stand for all the others'
INDEX_BYTES = 2**24  # the most that one block's index takes; a larger one would gain little
LEAST_POSITIONS, MOST_ITEMS = 2**17, 1024  # in a band that is sorted, which costs less for each pair the wider it is


def windows_engine(
    weighting: Weighting, alphabet: Alphabet | None, rows: Sequences, columns: Sequences, options: Options
) -> Engine:
    direct = WindowPairs(weighting, alphabet, rows, columns, options)
    has_patterns = features_may_gain(direct) and not direct.empty and pattern_counts(weighting)
    if has_patterns and (shared := SharedWindows(direct)).fits:
        return quickest([direct, shared])
    return direct


def windows_map(
    weighting: Weighting, alphabet: Alphabet | None, items: Sequences, options: Options
) -> FeatureMap | None:
    """The table for DNA, and otherwise sparse rows with a feature for each window and pattern of open positions."""
    if weighting.length <= MOST_TABLE_LENGTH and base_codes(items, alphabet) is not None:
        return TableMap(weighting, alphabet, items, options)
    if not (patterns := pattern_weights(weighting)):
        return None
    lister = WindowLister(items.tokens, weighting.length, patterns, alphabet)
    lister.named = isinstance(weighting, Gaps)  # the patterns are the features of no other kernel
    return sparse_map(lister, items, options)


class SharedWindows(SharedFeatures):
    """Blocks from the gapped k-mers that items share, in time linear in their length."""

    def __init__(self, direct: WindowPairs) -> None:
        self.window, self.strands = direct.length, direct.strands
        super().__init__(direct, window_features(direct.weighting, direct.strands))

    def side(self, items: Sequences) -> growth.Side:
        return window_side(Windows.of(items, self.window, self.direct.alphabet, self.columns))


class WindowPairs(Engine):
    """Blocks from pairs of windows, in time that grows with the product of two items' sizes.

    A large block is quickest by a `Covering`, which skips most of the pairs that do not count. The sweeps compare all
    the pairs, and serve where the items are few or most pairs count. They cannot weigh positions, so a kernel with a
    center compares all the pairs by a covering whose one key is empty.
    """

    rows: Sequences
    columns: Sequences

    def __init__(
        self, weighting: Weighting, alphabet: Alphabet | None, rows: Sequences, columns: Sequences, options: Options
    ) -> None:
        super().__init__(rows, columns, options)
        self.weighting, self.alphabet, self.length = weighting, alphabet, weighting.length
        self.strands = 2 if alphabet is not None and alphabet.stranded else 1
        self.empty = min(rows.longest, columns.longest) < self.length
        shared = WINDOW_BYTES * self.strands * (rows.total + columns.total * (not self.symmetric))
        symbols, longest = max(map(self.symbols, (rows, columns))), self.strands * max(rows.longest, columns.longest)
        table = 2 * math.prod(changes_shape(self.length, symbols)) + 8 * symbols
        grown = (TEXT_BYTES + PLACE_BYTES + 24) * longest
        scratch = max(grown + table + 2**12, Workspace.bytes(longest) * (symbols <= 4))
        self.hints = Hints(
            shared_bytes=0 if weighting.center else shared, scratch_bytes=scratch, definite=weighting.definite
        )
        self.methods = [] if self.empty else self._methods()  # the last is the quickest for the whole matrix
        if self.methods and isinstance(covering := self.methods[-1], Covering):
            scratch = max(scratch, *(self._bytes(method) for method in self.methods if isinstance(method, Covering)))
            least = self._band(covering) if covering.size else 1
            self.hints = self.hints.but(least_items=least, most_items=max(least, 512), scratch_bytes=scratch)

    @cached_property
    def seconds(self) -> float:
        if self.empty:
            return self.pairs * COSTS.window_pair
        finding = self.strands * (self.rows.total + self.columns.total) * COSTS.window_find
        return self.pairs * (self._pair_seconds(self.methods[-1]) + COSTS.window_pair) + finding

    def self_seconds(self, items: Sequences) -> float:
        return OwnValues(self.weighting, self.alphabet, items, self.options).seconds

    @cached_property
    def sides(self) -> list[Windows]:
        return [Windows.of(items, self.length, self.alphabet, self.columns) for items in (self.rows, self.columns)]

    def symbols(self, items: Sequences) -> int:
        return len(items.tokens if self.alphabet is None else self.alphabet.symbols)

    def ready(self) -> None:
        if self.methods and isinstance(self.methods[-1], Sweeps):
            _ = self.sides

    def block(self, tile: Tile) -> np.ndarray:
        if self.empty:
            return np.zeros((len(tile.rows), len(tile.columns)))
        # The two sides play different parts in the loops, so a lopsided block may be quicker as its transpose.
        items, bands = (self.rows, self.columns), (tile.rows.indices, tile.columns.indices)
        extents = [Extent.of(side.sizes[band], self.length) for side, band in zip(items, bands, strict=True)]
        orders = [(0, 1)] if tile.diagonal else [(0, 1), (1, 0)]
        times = {(m, (i, j)): m.pair_seconds(extents[i], extents[j], WIDEST) for m in self.methods for i, j in orders}
        method, order = min(times, key=times.__getitem__)
        if isinstance(method, Covering):
            left, right = (Side(items[k], self._symbol_of(items[k]), bands[k]) for k in order)
            values = method.values(left, right, tile.diagonal, tile.control)
        else:
            rows, columns = (self.sides[k].chosen(bands[k]) for k in order)
            values = method.values(rows, columns, TRIANGLE if tile.diagonal else RECTANGLE, tile.control)
        return tile.scale(values.transpose(order), self.weighting.weights[1])

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        values = OwnValues(self.weighting, self.alphabet, items, self.options).values(band.indices, control)
        return Wide.of(values, self.weighting.weights[1])

    def _methods(self) -> list[Sweeps | Covering]:
        """The method that compares all the pairs, and then the quickest covering if that is quicker."""
        weighting, symbols, limit = self.weighting, self.symbols(self.columns), self.options.max_memory or math.inf
        large = (
            self.strands * self.size_products > LEAST_PAIRS and min(self.rows.total, self.columns.total) > LEAST_SIDE
        )
        large = large and self.length <= LONGEST and symbols < MOST_SYMBOLS
        if not (large or weighting.center):
            return [Sweeps.of(weighting, self.strands, symbols)]
        chances = self._distance_chances() if large else np.zeros(1)
        lacking = int(self._symbol_of(self.rows).max() == symbols)
        keyless = Covering(weighting, self.strands, symbols + lacking, 0, chances, int(min(INDEX_BYTES, limit / 8)))
        plain = keyless if weighting.center else Sweeps.of(weighting, self.strands, symbols)
        room = min(2 * INDEX_BYTES + 200 * max(self.rows.longest, self.columns.longest), limit / 4)
        keyed = (replace(keyless, size=size) for size in range(1, self.length + 1))
        fitting = (covering for covering in keyed if covering.keys < math.inf and self._bytes(covering) <= room)
        best = min([plain, *fitting], key=self._pair_seconds) if large else plain
        return [plain] if best is plain else [plain, best]

    @cached_property
    def _extents(self) -> list[Extent]:
        return [Extent.of(side.sizes, self.length) for side in (self.rows, self.columns)]

    def _pair_seconds(self, method: Sweeps | Covering) -> float:
        rows, columns = self._extents
        band = self._band(method) if isinstance(method, Covering) else WIDEST
        sides = [(rows, columns)] if self.symmetric else [(rows, columns), (columns, rows)]
        return min(method.pair_seconds(*extents, band) for extents in sides)

    def _band(self, covering: Covering) -> int:
        """The items of a band: as many as the index holds, but a large matrix keeps several blocks for the threads."""
        side = max(self.rows, self.columns, key=len)
        each = self.strands * side.total / len(side)
        items = min(max(len(side) / 3, LEAST_POSITIONS / each), covering.room / covering.position_bytes / each)
        return min(2 ** int(math.log2(max(items, 1))), MOST_ITEMS)

    def _bytes(self, covering: Covering) -> int:
        return covering.bytes(max(self.rows.longest, self.columns.longest), max(self.rows.total, self.columns.total))

    def _symbol_of(self, items: Sequences) -> np.ndarray:
        """For `Side`. Without an alphabet, the tokens that the columns lack share one more symbol."""
        if self.alphabet is not None:
            return self.alphabet.translation(items)
        codes = items.translation(self.columns)
        return np.where(codes == ABSENT, len(self.columns.tokens), codes).astype(np.int32)

    def _distance_chances(self) -> np.ndarray:
        """By distance, the share of the pairs of windows, from a sample. Repeats make far more pairs close."""
        rng, sides = np.random.default_rng(0), (self.rows, self.columns)
        starts = [rng.integers(side.total - self.length + 1, size=SAMPLES) for side in sides]
        symbol_of, distances = [self._symbol_of(side) for side in sides], np.zeros(SAMPLES, np.int64)
        for offset in range(self.length):
            s, t = (symbol_of[k][sides[k].codes[offset:][starts[k]]] for k in range(2))
            distances += (s != t) | (s == ABSENT)
        return np.bincount(distances) / SAMPLES
