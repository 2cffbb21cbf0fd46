"""The engines of the window kernels, and the choice of an engine and of a feature map."""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from gapkernel.backends import growth
from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.lister import WindowLister
from gapkernel.backends.listing.sparse_map import sparse_map
from gapkernel.backends.planner import features_may_gain, quickest
from gapkernel.backends.shared_features import SharedFeatures
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.core.threads import batches
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.encoding.windows import Source, alphabet_of
from gapkernel.engines.windows.covering import LONGEST, MOST_SYMBOLS, WIDEST, Covering
from gapkernel.engines.windows.diagonals import Sweeps
from gapkernel.engines.windows.gapped import pattern_counts, window_features, window_side
from gapkernel.engines.windows.own_values import OwnValues, own_bytes
from gapkernel.engines.windows.screening import Screenings
from gapkernel.engines.windows.table.convolution import has_table
from gapkernel.engines.windows.table.feature_map import TableMap
from gapkernel.engines.windows.weighting import Extent, Gaps, Weighting
from gapkernel.numerics.wide import Wide

LEAST_PAIRS = 2**27  # of windows; fewer take a few milliseconds, and would not repay the search for a covering
LEAST_SIDE = 2**11  # symbols; fewer would not repay sorting the other side, nor fill the buckets themselves
SAMPLES = 256  # the windows of each side whose distances stand for all the others'
INDEX_BYTES = 2**24  # the most that the windows of a block take at a time; a larger index would gain little
LEAST_POSITIONS, MOST_ITEMS = 2**17, 1024  # in a band that is sorted, which costs less for each pair the wider it is

Method = Sweeps | Screenings | Covering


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
    if has_table(weighting.length, len(alphabet_of(alphabet, items).symbols)):
        return TableMap(weighting, alphabet, items, options)
    if not (families := window_features(weighting, 1).families):
        return None
    patterns = {tuple(kept): term.weights[-1] for family, term in families for kept in family.tolist()}
    lister = WindowLister(items.tokens, weighting.length, patterns, alphabet)
    lister.named = isinstance(weighting, Gaps)  # the patterns are the features of no other kernel
    return sparse_map(lister, items, options)


class SharedWindows(SharedFeatures):
    """Blocks from the gapped k-mers that items share, in time linear in their length."""

    def __init__(self, direct: WindowPairs) -> None:
        self.window, self.strands = direct.length, direct.strands
        super().__init__(direct, window_features(direct.weighting, direct.strands))

    def side(self, items: Sequences) -> growth.Side:
        return window_side(Source.of(items, self.window, self.direct.joint))


class WindowPairs(Engine[Sequences]):
    """Blocks from pairs of windows, in time that grows with the product of two items' sizes.

    A large block is quickest by a `Covering`, which skips most of the pairs that do not count. The sweeps compare all
    the pairs, and serve where the items are few or most pairs count. They cannot weigh positions, so a kernel with a
    center screens all the pairs instead.
    """

    def __init__(
        self, weighting: Weighting, alphabet: Alphabet | None, rows: Sequences, columns: Sequences, options: Options
    ) -> None:
        super().__init__(rows, columns, options)
        self.weighting, self.alphabet, self.length = weighting, alphabet, weighting.length
        self.joint = alphabet_of(alphabet, columns, rows)  # the alphabet in which rows meet columns
        self.strands, self.room = 1 + self.joint.stranded, min(INDEX_BYTES, (options.max_memory or math.inf) / 8)
        self.empty, longest = min(rows.longest, columns.longest) < self.length, max(rows.longest, columns.longest)
        self.methods = [] if self.empty else self._methods()  # the last is the quickest for the whole matrix
        norms = own_bytes(self.strands, longest, max(rows.total, columns.total))
        scratch = max([norms, *map(self._bytes, self.methods)])
        least = self._band(self.methods[-1]) if len(self.methods) > 1 else 1
        self.hints = Hints(
            least_items=least, most_items=max(least, 512), scratch_bytes=scratch, definite=weighting.definite
        )

    @cached_property
    def seconds(self) -> float:
        if self.empty:
            return self.pairs * COSTS.window_pair
        reading = self.strands * (self.rows.total + self.columns.total) * COSTS.window_find
        return self.pairs * (self._matrix_pair_seconds(self.methods[-1]) + COSTS.window_pair) + reading

    def self_seconds(self, items: Sequences) -> float:
        return self._own_values(items).seconds

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        return Wide.of(self._own_values(items).values(band.indices, control), self.weighting.weights[1])

    def block(self, tile: Tile) -> np.ndarray:
        values = np.zeros((len(tile.rows), len(tile.columns)))
        if self.empty:
            return values
        rows, columns = self._sources[0].take(tile.rows.indices), self._sources[1].take(tile.columns.indices)
        if len(self.methods) == 1 and self.seconds < COSTS.call and not self.options.max_memory:
            # So brief a job would not repay the choices below.
            values = self.methods[0].values(rows, columns, tile.diagonal, tile.control, 1.0)
            return tile.scale(values, self.weighting.weights[1])
        # The two sides play different parts in the loops, so a lopsided block may be quicker as its transpose.
        extents, plans = [Extent.of(rows), Extent.of(columns)], []
        for method in self.methods:
            plans.append((self._pair_seconds(method, extents, WIDEST), method, rows, columns, values))
            if not tile.diagonal:
                plans.append((self._pair_seconds(method, extents[::-1], WIDEST), method, columns, rows, values.T))
        _, method, left, right, out = min(plans, key=lambda plan: plan[0])
        most = self._most_symbols(method)
        parts = product(*(batches(side.sizes.clip(most / WIDEST), most) for side in (left, right)))
        for i, j in (wanted := [(i, j) for i, j in parts if j.start <= i.start or not tile.diagonal]):
            if not tile.control[STOP]:
                triangle = tile.diagonal and i == j
                out[i, j] = method.values(left.take(i), right.take(j), triangle, tile.control, 1 / len(wanted))
        return tile.scale(values, self.weighting.weights[1])

    def _own_values(self, items: Sequences) -> OwnValues:
        def plan() -> OwnValues:
            source = self.weighting.source(items, alphabet_of(self.alphabet, items))
            return OwnValues(self.weighting, source, self.options)

        key = "own values", self.weighting, self.alphabet, self.options.engine == "dp", self.options.max_memory
        return items.memo(key, plan)

    @cached_property
    def _sources(self) -> list[Source]:
        return [self.weighting.source(items, self.joint) for items in (self.rows, self.columns)]

    @cached_property
    def _extents(self) -> list[Extent]:
        return list(map(Extent.of, self._sources))

    def _methods(self) -> list[Method]:
        """The method that compares all the pairs, and then the quickest covering if that is quicker."""
        symbols, limit = len(self.joint.symbols), self.options.max_memory or math.inf
        large = self.strands * self.size_products > LEAST_PAIRS and self.length <= LONGEST and symbols < MOST_SYMBOLS
        large = large and min(self.rows.total, self.columns.total) > LEAST_SIDE
        chances, centered = self._distance_chances() if large else np.zeros(1), self.weighting.center is not None
        screenings = Screenings(self.weighting, self.strands, chances)
        plain: Method = screenings if centered else Sweeps.of(self.weighting, self._sources[1])
        room = min(2 * INDEX_BYTES + 200 * max(self.rows.longest, self.columns.longest), limit / 4)
        sizes = range(0 if centered else 1, self.length + 1)  # an empty key beats screening where most pairs count
        keyed = (Covering(self.weighting, self.strands, symbols, size, chances) for size in sizes)
        fitting = (covering for covering in keyed if covering.keys < math.inf and self._bytes(covering) <= room)
        best = min([plain, *fitting], key=self._matrix_pair_seconds) if large else plain
        return [plain] if best is plain else [plain, best]

    def _most_symbols(self, method: Method) -> float:
        """Of the rows or the columns that the method takes at a time, unless one item has more."""
        return self.room / method.position_bytes / self.strands

    def _bytes(self, method: Method) -> int:
        total, longest = max(self.rows.total, self.columns.total), max(self.rows.longest, self.columns.longest)
        return method.bytes(self.strands * int(max(min(total, self._most_symbols(method)), longest)))

    def _band(self, method: Method) -> int:
        """The items of a band: as many as the index holds, but a large matrix keeps several blocks for the threads."""
        side = max(self.rows, self.columns, key=len)
        each = side.total / len(side)
        items = min(max(len(side) / 3, LEAST_POSITIONS / self.strands / each), self._most_symbols(method) / each)
        return min(2 ** int(math.log2(max(items, 1))), MOST_ITEMS)

    def _pair_seconds(self, method: Method, extents: list[Extent], band: int) -> float:
        """The mean time for a pair, in blocks of at most `band` items a side."""
        most = self._most_symbols(method)
        fitting = (Extent(max(min(n, band, most / (windows + self.length)), 1), windows) for n, windows in extents)
        return float(method.pair_seconds(*fitting))

    def _matrix_pair_seconds(self, method: Method) -> float:
        band = self._band(method) if isinstance(method, Covering) else WIDEST
        orders = [self._extents] if self.symmetric else [self._extents, self._extents[::-1]]
        return min(self._pair_seconds(method, extents, band) for extents in orders)

    def _distance_chances(self) -> np.ndarray:
        """By distance, the share of the pairs of windows, from a sample. Repeats make far more pairs close."""
        rng, distances = np.random.default_rng(0), np.zeros((SAMPLES, SAMPLES), np.uint8)
        samples = [(side, rng.integers(len(side.codes) - self.length + 1, size=SAMPLES)) for side in self._sources]
        for offset in range(self.length):
            s, t = (side.symbol_of[side.codes[starts + offset]] for side, starts in samples)
            distances += (s[:, None] != t) | (t == ABSENT)
        return np.array([np.count_nonzero(distances == d) for d in range(self.length + 1)]) / SAMPLES**2
