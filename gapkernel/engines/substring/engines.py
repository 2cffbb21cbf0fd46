"""The substring kernel's weights, and its engines: pair by pair, from shared substrings, and on both DNA strands."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.growth import ONCE, SMALLER, SUMMED, Features, LengthWeights, Side, own_value
from gapkernel.backends.planner import features_may_gain, quickest
from gapkernel.backends.shared_features import SharedFeatures
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.lengths import Lengths
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.substring.automaton import (
    ALL_TARGETS,
    AUTOMATON_BYTES,
    LOWER_TRIANGLE,
    MATCH,
    MOVE,
    NONE,
    Automaton,
    Reader,
    Selection,
    sum_matches,
    sum_with_self,
)
from gapkernel.numerics.wide import Wide, ldexp

# Items that share a substring share its shorter parts. So a length whose coefficient is this many powers of two below
# a shorter one's cannot change a value, whatever the counts.
NEGLIGIBLE = 160
SPREAD = 600  # the powers of two that the coefficients of one term may span
FEW = 256  # lengths; the terms of no more than these are cached, since they are a tenth of a small call
MOST_MOVES = 2**18  # cells in the table of moves, which is quicker to read than the hash table of edges
CACHED = 50_000  # symbols; an automaton of this many no longer fits the cache, and takes twice as long for each
SHORT = 24  # symbols; growing the substrings up to this length is quick even on repeats
READING = {SUMMED: 1.0, ONCE: 1.6, SMALLER: 2.4}  # the relative time to read a symbol


@dataclass(frozen=True)
class Spectrum:
    """K = Σ_n weight[n] · decay^(2n) · K_n, where K_n sums over the shared substrings of length n.

    `repeats` says what a substring adds to K_n: the product of its two counts, the smaller of them, or 1.
    """

    lengths: Lengths
    decay: float
    repeats: int

    def top(self, longest: int) -> int:
        """No length above this counts in items no longer than `longest`."""
        top = min(self.without_negligible_lengths().lengths.high, longest)
        return int(top) if top >= self.lengths.low else 0

    def without_negligible_lengths(self) -> Spectrum:
        """The same kernel, without the lengths that `decay` makes too light to change a value."""
        if self.decay == 1 or self.lengths.given is not None:
            return self
        last = self.lengths.low + int(NEGLIGIBLE / (-2 * math.log2(self.decay)))
        return replace(self, lengths=replace(self.lengths, high=min(self.lengths.high, last)))

    def terms(self, longest: int) -> list[LengthWeights]:
        """Terms that sum to the kernel. There are several only for weights that no float can hold side by side."""
        top = self.top(longest)
        return _few_terms(self, top) if top <= FEW else self._terms(top)

    def _terms(self, top: int) -> list[LengthWeights]:
        weights, decay = np.append(0.0, self.lengths.weights(top)), Wide.of(self.decay)
        if len(weights) == 1:
            return []
        if self.lengths.given is None:
            first, counting = decay ** (2 * self.lengths.low), weights[self.lengths.low :]
            counting *= first.mantissa * (self.decay ** (2.0 * np.arange(len(counting))) if self.decay < 1 else 1)
            return [LengthWeights(weights, int(first.exponent))]
        counted = np.flatnonzero(weights)
        coefficients = Wide.of(weights[counted]) * decay ** (2 * counted)
        peaks = np.maximum.accumulate(coefficients.exponent)
        groups = np.where(coefficients.exponent > peaks - NEGLIGIBLE, (peaks - peaks[0]) // SPREAD, -1)
        terms = []
        for group in np.unique(groups[groups >= 0]):
            lengths, own = counted[groups == group], coefficients[groups == group]
            terms.append(LengthWeights(np.zeros(lengths[-1] + 1), int(own.exponent[0])))
            terms[-1].weights[lengths] = ldexp(own.mantissa, own.exponent - own.exponent[0])
        return terms


_few_terms = lru_cache(maxsize=32)(Spectrum._terms)


def substring_engine(spectrum: Spectrum, rows: Sequences, columns: Sequences, options: Options) -> Engine:
    direct = AutomatonEngine(spectrum, rows, columns, options)
    if features_may_gain(direct) and len(direct.terms) == 1 and (shared := SharedSubstrings(direct)).fits:
        return quickest([direct, shared])
    return direct


class AutomatonEngine(Engine[Sequences]):
    """Reads each item through the other's suffix automaton, in time linear in the two."""

    def __init__(self, spectrum: Spectrum, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.spectrum, self.width, longest = spectrum, len(columns.tokens) + 1, max(rows.longest, columns.longest)
        # Automata are built for the rows, unless the other way round is quicker.
        by_rows, by_columns = self._rectangle_seconds(rows, columns), self._rectangle_seconds(columns, rows)
        self.transposed, self._rectangle = by_columns < by_rows, min(by_rows, by_columns)
        symbol_bytes = AUTOMATON_BYTES + 16 + 28 * (spectrum.repeats == SMALLER)
        self.hints = Hints(
            least_items=4,  # an automaton is built for each band that it meets
            shared_bytes=4 * rows.total + 64 * spectrum.top(longest),
            scratch_bytes=symbol_bytes * (longest + 1) + 8 * min((2 * longest + 1) * self.width, MOST_MOVES),
        )

    @property
    def seconds(self) -> float:
        return self.pairs * (self._rectangle / max(len(self.rows) * len(self.columns), 1) + COSTS.automaton_pair)

    def self_seconds(self, items: Sequences) -> float:
        grown = int(items.sizes[self._by_growth(items.sizes)].sum())
        return (items.total - grown) * COSTS.automaton_build * _slowness(items) + grown * COSTS.automaton_build / 2

    @cached_property
    def terms(self) -> list[LengthWeights]:
        return self.spectrum.terms(min(self.rows.longest, self.columns.longest))

    def block(self, tile: Tile) -> np.ndarray:
        left, right = (tile.columns, tile.rows) if self.transposed else (tile.rows, tile.columns)
        sides = self._sides[::-1] if self.transposed else self._sides
        block, meeting = np.zeros((len(tile.rows), len(tile.columns))), LOWER_TRIANGLE if tile.diagonal else ALL_TARGETS
        for values, exponent in self._read(*sides, left.indices, right.indices, meeting, tile.control):
            block += tile.scale(values.T if self.transposed else values, exponent)
        return block

    def pair_values(self, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide:
        return self.with_own_columns(i, j[:, None], control)

    def with_own_columns(self, rows: np.ndarray, columns: np.ndarray, control: np.ndarray) -> Wide:
        """For each i, the sum of the values of rows[i] with the columns in columns[i]."""
        terms = self._read(*self._sides, rows, columns.ravel(), columns.shape[1], control)
        return sum((Wide.of(values.sum(axis=1), exponent) for values, exponent in terms), Wide.of(np.zeros(len(rows))))

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        total, repeats = Wide.of(np.zeros(len(band))), self.spectrum.repeats
        grown = self._by_growth(items.sizes[band.indices])
        others = band.indices[~grown]
        room = Automaton.room(int(items.sizes[others].max(initial=0)))
        for term in items.memo(self.spectrum, lambda: self.spectrum.terms(items.longest)):
            values, found = np.zeros(len(band)), np.zeros(len(others))
            sum_with_self(Selection(items.codes, items.offsets, others), term.sums, repeats, room, control, found)
            values[~grown] = found
            for place in np.flatnonzero(grown):
                item = items.take(band.indices[place : place + 1])
                values[place] = own_value(Features(Features.contiguous(term), repeats), Side(item), control)
            total += Wide.of(values, term.exponent)
        return total

    def _by_growth(self, sizes: np.ndarray) -> np.ndarray:
        """Whether an item's self-value is quicker by `growth`, as it is for the short substrings of a genome."""
        return (sizes > CACHED / 2) & (self.spectrum.lengths.high <= SHORT and self.options.engine != "dp")

    @cached_property
    def _sides(self) -> tuple[Sequences, Sequences]:
        """Symbols that the columns lack all become ABSENT, which matches nothing on the other side."""
        return self.rows.translated(self.columns), self.columns

    def _read(
        self, queries: Sequences, targets: Sequences, left: np.ndarray, right: np.ndarray, meeting: int,
        control: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, int]]:  # fmt: skip
        """For each term: the values of the queries `left` with those of the targets `right` that they meet."""
        longest, sizes = int(queries.sizes[left].max()), targets.sizes[right]
        width = meeting if meeting > 0 else len(right)
        tabled = min(self._tabled_states(sizes.mean() * width), 2 * longest + 1)
        listed = self.spectrum.repeats == SMALLER  # a match is listed for each symbol of a target, and for each state
        reader = Reader(
            moves=np.empty((tabled, self.width), MOVE),
            suffixes=np.empty(2 * longest + 1),
            heads=np.full(listed * (longest + 1), NONE, np.int32),
            matches=np.empty(listed * (int(sizes.max()) + 2 * longest), MATCH),
        )
        sides = Selection(queries.codes, queries.offsets, left), Selection(targets.codes, targets.offsets, right)
        room, repeats = Automaton.room(longest), self.spectrum.repeats
        for term in self.terms:
            values = np.zeros((len(left), width))
            sum_matches(*sides, meeting, term.sums, term.shortest, repeats, room, reader, control, values)
            yield values, term.exponent

    def _tabled_states(self, symbols_read: float) -> int:
        """The most states for which a table of moves pays."""
        return int(
            min(symbols_read * (COSTS.automaton_read - COSTS.automaton_tabled_read) / COSTS.automaton_move, MOST_MOVES)
            / self.width
        )

    def _rectangle_seconds(self, queries: Sequences, targets: Sequences) -> float:
        tabled = 2 * queries.total < len(queries) * self._tabled_states(targets.total)
        build, read = (
            (COSTS.automaton_build + 2 * self.width * COSTS.automaton_move, COSTS.automaton_tabled_read)
            if tabled
            else (COSTS.automaton_build, COSTS.automaton_read)
        )
        bands = min(len(targets), 4 + len(targets) / 128)  # each builds the automata again
        reading = len(queries) * targets.total * read * READING[self.spectrum.repeats]
        return (queries.total * build * bands + reading) * _slowness(queries)


def _slowness(items: Sequences) -> float:
    typical = items.total_squares / max(items.total, 1)
    return min(1 + typical / CACHED, 6)


class SharedSubstrings(SharedFeatures):
    def __init__(self, direct: AutomatonEngine) -> None:
        super().__init__(direct, Features(Features.contiguous(direct.terms[0]), direct.spectrum.repeats))
        self._has_whole_norms = self.symmetric and direct.spectrum.decay == 1 and direct.spectrum.lengths.given is None

    def self_seconds(self, items: Sequences) -> float:
        return 0.0 if self._has_whole_norms and self.whole else super().self_seconds(items)

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        # Whole numbers are exact either way, so the bits do not depend on whether the features were grown.
        if self.own is not None and self._has_whole_norms and (own := self.own[band.indices]).max() < 2**50:
            return Wide.of(own, self.exponent)
        return super().self_values(items, band, control)


class StrandsEngine(Engine[Sequences]):
    """Each row is compared with each strand of a column, by the engine for plain sequences."""

    def __init__(
        self, spectrum: Spectrum, alphabet: Alphabet, rows: Sequences, columns: Sequences, options: Options
    ) -> None:
        super().__init__(rows, columns, options)
        self.spectrum, self.alphabet = spectrum, alphabet
        self.plain = substring_engine(spectrum, *strands(rows, columns, alphabet), options)
        self.hints = self.plain.hints.but(
            shared_bytes=self.plain.hints.shared_bytes + 20 * (rows.total + columns.total)
        )

    @property
    def seconds(self) -> float:
        return self.plain.seconds / (1 + self.symmetric)

    def self_seconds(self, items: Sequences) -> float:
        return items.total * (COSTS.automaton_build + 2 * COSTS.automaton_read)

    def ready(self) -> None:
        self.plain.ready()

    def block(self, tile: Tile) -> np.ndarray:
        whole = replace(tile, diagonal=False, skip_diagonal=False)  # to `plain`, the sides are two collections
        block = self.plain.block(whole)
        if self.alphabet.stranded:
            key = None if tile.columns.key is None else b"reverse " + tile.columns.key
            reverse = Band(2 * len(self.columns) - 1 - tile.columns.indices, key)
            with np.errstate(over="ignore"):
                block += self.plain.block(replace(whole, columns=reverse))
        return block

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        own = np.stack([band.indices, 2 * len(items) - 1 - band.indices][: 1 + self.alphabet.stranded], axis=1)
        key, sides = ("own strands", self.spectrum, self.alphabet), strands(items, items, self.alphabet)
        engine = items.memo(key, lambda: AutomatonEngine(self.spectrum, *sides, self.options))
        return engine.with_own_columns(band.indices, own, control)


def strands(rows: Sequences, columns: Sequences, alphabet: Alphabet) -> tuple[Sequences, Sequences]:
    """Both sides with their symbols' places in the alphabet as codes.

    If both strands count, the columns are followed by their reverse complements, the last item's first. A symbol
    outside the alphabet matches nothing, since it is ABSENT in the rows and has a spare code in the columns.
    """

    def recoded(items: Sequences, unknown: int, both: bool) -> Sequences:
        places = alphabet.translation(items)
        codes, sizes = np.where(places == ABSENT, np.int32(unknown), places)[items.codes], items.sizes
        if both:
            complements = np.where(codes == unknown, codes, 3 - codes)
            codes, sizes = np.append(codes, complements[::-1]), np.append(sizes, sizes[::-1])
        return Sequences(codes, sizes, [*alphabet.symbols, None])  # type: ignore[list-item]

    return (
        rows.memo(("given strands", alphabet), lambda: recoded(rows, ABSENT, False)),
        columns.memo(("all strands", alphabet), lambda: recoded(columns, len(alphabet.symbols), alphabet.stranded)),
    )
