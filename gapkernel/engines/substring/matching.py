"""The engine that reads each item through the other's suffix automaton, in time linear in the two."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.ngram_index.index import Pattern, Side, build_index
from gapkernel.backends.ngram_index.length_weights import LengthWeights
from gapkernel.backends.repeats import ONCE, SMALLER, SUMMED
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.substring.automaton import AUTOMATON_BYTES, NONE, automaton_memory
from gapkernel.engines.substring.reading import ALL_TARGETS, LOWER_TRIANGLE, sum_matches, sum_with_self
from gapkernel.engines.substring.spectrum import Spectrum
from gapkernel.numerics.wide import Wide

MOST_MOVES = 2**18  # cells in the table of moves, which is quicker to read than the hash table of edges
CACHED = 50_000  # symbols; an automaton of this many no longer fits the cache, and takes twice as long for each
SHORT = 24  # symbols; an index of substrings up to this length is quick even on repeats
READING = {SUMMED: 1.0, ONCE: 1.6, SMALLER: 2.4}  # the relative time to read a symbol


class AutomatonEngine(Engine):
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
            sum_with_self(items.codes, items.offsets, others, sums, repeats, *memory, control, found)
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
        scratch = (
            *automaton_memory(longest), np.empty((tabled, self.width, 2), np.int32), np.empty(2 * longest + 1),
            np.full(listed * (longest + 1), NONE, np.int32),
            np.empty((listed * (int(sizes.max()) + 2 * longest), 2), np.int32),
        )  # fmt: skip
        for term, sums in self._sums:
            values = np.zeros((len(left), width))
            sum_matches(
                queries.codes, queries.offsets, left, targets.codes, targets.offsets, right, sums, term.shortest,
                self.spectrum.repeats, meeting, *scratch, control, values,
            )  # fmt: skip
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
