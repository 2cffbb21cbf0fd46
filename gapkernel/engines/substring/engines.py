"""The substring kernel's engines: pair by pair, from shared substrings, and over both strands of DNA."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.occurrences import ONCE, SMALLER, SUMMED
from gapkernel.backends.ngram_index.engine import (
    Indexed,
    Work,
    choose,
    match_chance,
    product_seconds,
    unique_depth,
)
from gapkernel.backends.ngram_index.index import ENTRY_BYTES, Index, Pattern, Side, build_index
from gapkernel.backends.ngram_index.splitting import LengthWeights
from gapkernel.backends.planner import AUTO_BYTES, features_may_gain
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile, new_control
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.substring.automaton import (
    ALL_TARGETS,
    AUTOMATON_BYTES,
    LOWER_TRIANGLE,
    NONE,
    Reader,
    Selection,
    automaton_memory,
    sum_matches,
    sum_with_self,
)
from gapkernel.engines.substring.spectrum import Spectrum
from gapkernel.numerics.wide import Wide

MOST_MOVES = 2**18  # cells in the table of moves, which is quicker to read than the hash table of edges
CACHED = 50_000  # symbols; an automaton of this many no longer fits the cache, and takes twice as long for each
SHORT = 24  # symbols; an index of substrings up to this length is quick even on repeats
READING = {SUMMED: 1.0, ONCE: 1.6, SMALLER: 2.4}  # the relative time to read a symbol


def substring_engine(spectrum: Spectrum, rows: Sequences, columns: Sequences, options: Options) -> Engine:
    direct = AutomatonEngine(spectrum, rows, columns, options)
    return choose(IndexedSubstrings(direct)) if features_may_gain(direct) and len(direct.terms) == 1 else direct


class AutomatonEngine(Engine):
    """Reads each item through the other's suffix automaton, in time linear in the two."""

    rows: Sequences
    columns: Sequences

    def __init__(self, spectrum: Spectrum, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.spectrum, self.width, longest = spectrum, len(columns.tokens) + 1, max(rows.longest, columns.longest)
        # Automata are built for the rows, unless the other way round is quicker.
        self.transposed = self._rectangle_seconds(columns, rows) < self._rectangle_seconds(rows, columns)
        symbol_bytes = AUTOMATON_BYTES + 16 + 28 * (spectrum.repeats == SMALLER)
        self.hints = Hints(
            least_items=4,  # an automaton is built for each band that it meets
            shared_bytes=4 * rows.total + 64 * spectrum.top(longest),
            scratch_bytes=symbol_bytes * (longest + 1) + 8 * min((2 * longest + 1) * self.width, MOST_MOVES),
        )

    @property
    def seconds(self) -> float:
        rectangle = min(
            self._rectangle_seconds(self.rows, self.columns), self._rectangle_seconds(self.columns, self.rows)
        )
        return self.pairs * (rectangle / max(len(self.rows) * len(self.columns), 1) + COSTS.automaton_pair)

    def self_seconds(self, items: Sequences) -> float:
        indexed = int(items.sizes[self._by_index(items.sizes)].sum())
        return (items.total - indexed) * COSTS.automaton_build * _slowness(items) + indexed * COSTS.automaton_build / 2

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
        indexed = self._by_index(items.sizes[band.indices])
        others = band.indices[~indexed]
        memory = automaton_memory(int(items.sizes[others].max(initial=0)))
        for term, sums in items.memo(self.spectrum, lambda: _with_sums(self.spectrum.terms(items.longest))):
            values, found = np.zeros(len(band)), np.zeros(len(others))
            sum_with_self(Selection(items.codes, items.offsets, others), sums, repeats, *memory, control, found)
            values[~indexed] = found
            for place in np.flatnonzero(indexed):
                item = items.take(band.indices[place : place + 1])
                if index := build_index([Side(item)], [Pattern.contiguous(term)], repeats, control):
                    values[place] = index.own[0]
            total += Wide.of(values, term.exponent)
        return total

    def _by_index(self, sizes: np.ndarray) -> np.ndarray:
        """Whether an item's self-value is quicker by an index, as it is for the short substrings of a genome."""
        return (sizes > CACHED / 2) & (self.spectrum.lengths.high <= SHORT and self.options.engine != "dp")

    @cached_property
    def _sums(self) -> list[tuple[LengthWeights, np.ndarray]]:
        return _with_sums(self.terms)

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
            *automaton_memory(longest),
            moves=np.empty((tabled, self.width, 2), np.int32),
            suffixes=np.empty(2 * longest + 1),
            heads=np.full(listed * (longest + 1), NONE, np.int32),
            matches=np.empty((listed * (int(sizes.max()) + 2 * longest), 2), np.int32),
        )
        sides = Selection(queries.codes, queries.offsets, left), Selection(targets.codes, targets.offsets, right)
        for term, sums in self._sums:
            values = np.zeros((len(left), width))
            sum_matches(*sides, meeting, sums, term.shortest, self.spectrum.repeats, reader, control, values)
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


def _with_sums(terms: list[LengthWeights]) -> list[tuple[LengthWeights, np.ndarray]]:
    return [(term, term.cumulative()) for term in terms]


class IndexedSubstrings(Indexed):
    def __init__(self, direct: AutomatonEngine) -> None:
        self.spectrum, rows, columns = direct.spectrum, direct.rows, direct.columns
        self.term, self.exponent = direct.terms[0], direct.terms[0].exponent
        positions, chance = rows.total + columns.total * (not direct.symmetric), match_chance(columns)
        depth, lengths = unique_depth(min(rows.total, columns.total), chance), np.flatnonzero(self.term.weights)
        shared, each = lengths[lengths <= 2 * depth].tolist(), (rows.total / len(rows), columns.total / len(columns))
        counts = sum(min(positions, (len(rows) + len(columns)) / max(chance**n, 1e-30)) for n in shared)
        work = Work(
            positions,
            steps=positions * min(lengths[-1], 1.5 * depth),
            entries=min(counts, positions * depth / 2) or positions / 10,
            most_entries=positions * min(len(lengths), depth + 4),
            product_seconds=direct.pairs * sum(product_seconds(*each, chance ** min(n, 1.5 + n / 2.5)) for n in shared),
        )
        super().__init__(direct, work)
        self.smaller = self.spectrum.repeats == SMALLER

    def build(self) -> Index | None:
        """Long repeats make splitting quadratic, so it may take no longer than the linear engine would."""
        sides = [self.rows] if self.symmetric else [self.rows.translated(self.columns), self.columns]
        pattern = Pattern.contiguous(self.term)
        most_steps, most_entries = self.direct.seconds / COSTS.index_step, self.work.most_entries
        if self.options.engine == "features":
            most_steps += 64 * self.work.positions
        if self.options.max_memory is None:  # near copies of one text share more than was expected
            most_entries = max(most_entries, min(64 * self.work.positions, AUTO_BYTES / ENTRY_BYTES / 4))
        return build_index(
            list(map(Side, sides)), [pattern], self.spectrum.repeats, new_control(), most_steps, most_entries
        )

    def self_seconds(self, items: Sequences) -> float:
        return 0.0 if self._index_has_whole_norms else super().self_seconds(items)

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        # Whole numbers are exact either way, so the bits do not depend on whether the index was built.
        if self.index and self._index_has_whole_norms and (own := self.index.own[band.indices]).max() < 2**50:
            return Wide.of(own, self.exponent)
        return super().self_values(items, band, control)

    @property
    def _index_has_whole_norms(self) -> bool:
        return self.symmetric and self.spectrum.decay == 1 and self.spectrum.lengths.given is None


class StrandsEngine(Engine):
    """Each row is compared with each strand of a column, by the engine for plain sequences."""

    rows: Sequences
    columns: Sequences

    def __init__(
        self, spectrum: Spectrum, alphabet: Alphabet, rows: Sequences, columns: Sequences, options: Options
    ) -> None:
        super().__init__(rows, columns, options)
        self.spectrum, self.alphabet = spectrum, alphabet
        self.plain = substring_engine(spectrum, self._queries(rows), self._targets(columns), options)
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
        self.hints = self.hints.but(method=self.plain.hints.method)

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
        return self._alike(items).with_own_columns(band.indices, own, control)

    def _alike(self, items: Sequences) -> AutomatonEngine:
        """The engine between the items and their own strands."""
        sides = self._queries(items), self._targets(items)
        return items.memo(
            ("strands", self.spectrum, self.alphabet), lambda: AutomatonEngine(self.spectrum, *sides, self.options)
        )

    def _queries(self, items: Sequences) -> Sequences:
        return items.memo(("given strands", self.alphabet), lambda: given_strands(items, self.alphabet, ABSENT))

    def _targets(self, items: Sequences) -> Sequences:
        unknown = len(self.alphabet.symbols)
        return items.memo(("all strands", self.alphabet), lambda: all_strands(items, self.alphabet, unknown))


def given_strands(items: Sequences, alphabet: Alphabet, unknown: int) -> Sequences:
    """The items with their symbols' places in the alphabet as codes, and the code `unknown` for any other symbol.

    The code after the alphabet's is free. Two sides that use it and ABSENT for `unknown` share no such symbol.
    """
    places = alphabet.translation(items)
    codes = np.where(places == ABSENT, np.int32(unknown), places)[items.codes]
    return Sequences(codes, items.sizes, [*alphabet.symbols, None])  # type: ignore[list-item]


def all_strands(items: Sequences, alphabet: Alphabet, unknown: int) -> Sequences:
    """`given_strands`, and if both strands count then their reverse complements, the last item's first."""
    given = given_strands(items, alphabet, unknown)
    if not alphabet.stranded:
        return given
    complements = np.where(given.codes == unknown, given.codes, 3 - given.codes)
    return Sequences(np.append(given.codes, complements[::-1]), np.append(items.sizes, items.sizes[::-1]), given.tokens)
