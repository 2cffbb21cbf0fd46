"""The engine that reads each item through the other's suffix automaton, in time linear in the two."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.ngram_index.index import Pattern, Side, build_index
from gapkernel.backends.ngram_index.length_weights import LengthWeights
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.substring.automaton import AUTOMATON_BYTES, automaton_memory
from gapkernel.engines.substring.reading import sum_matches, sum_with_self
from gapkernel.engines.substring.spectrum import Spectrum
from gapkernel.numerics.wide import Wide

MOST_MOVES = 2**18
CACHED = 50_000  # symbols; the automaton of so many takes twice the time for each, as it leaves the cache
SHORT = 24  # symbols; an index of substrings up to this length is quick even on repeats


class AutomatonEngine(Engine):
    rows: Sequences
    columns: Sequences

    def __init__(self, spectrum: Spectrum, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.spectrum, self.width, longest = spectrum, len(columns.tokens) + 1, max(rows.longest, columns.longest)
        # Automata are built for the rows, unless the other way round is quicker.
        self.transposed = self._rectangle_seconds(columns, rows) < self._rectangle_seconds(rows, columns)
        self.hints = Hints(
            least_items=4,  # an automaton is built for each band that it meets
            shared_bytes=4 * rows.total + 64 * spectrum.top(longest),
            scratch_bytes=(AUTOMATON_BYTES + 16) * (longest + 1) + 8 * min((2 * longest + 1) * self.width, MOST_MOVES),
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
        queries, targets = self._sides
        left, right = (tile.columns, tile.rows) if self.transposed else (tile.rows, tile.columns)
        longest = int(queries.sizes[left.indices].max())
        tabled = min(self._tabled_states(targets.sizes[right.indices].sum()), 2 * longest + 1)
        scratch = *automaton_memory(longest), np.empty((tabled, self.width, 2), np.int32), np.empty(2 * longest + 1)
        block = np.zeros((len(tile.rows), len(tile.columns)))
        for term, sums in self._sums:
            values = np.zeros((len(left), len(right)))
            sum_matches(
                queries.codes, queries.offsets, left.indices, targets.codes, targets.offsets, right.indices,
                sums, self.spectrum.binary, tile.diagonal, *scratch, tile.control, values,
            )  # fmt: skip
            block += tile.scale(values.T if self.transposed else values, term.exponent)
        return block

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        total, binary = Wide.of(np.zeros(len(band))), self.spectrum.binary
        indexed = self._by_index(items.sizes[band.indices])
        others = band.indices[~indexed]
        memory = automaton_memory(int(items.sizes[others].max(initial=0)))
        for term, sums in items.memo(self.spectrum, lambda: _with_sums(self.spectrum.terms(items.longest))):
            values, found = np.zeros(len(band)), np.zeros(len(others))
            sum_with_self(items.codes, items.offsets, others, sums, binary, *memory, control, found)
            values[~indexed] = found
            for place in np.flatnonzero(indexed):
                item = items.take(band.indices[place : place + 1])
                if index := build_index([Side(item)], [Pattern.contiguous(term)], binary, control):
                    values[place] = index.own[0]
            total += Wide.of(values, term.exponent)
        return total

    def _by_index(self, sizes: np.ndarray) -> np.ndarray:
        """Whether an item's own value is quicker by an index: the short substrings of a genome, say."""
        return (sizes > CACHED / 2) & (self.spectrum.lengths.high <= SHORT and self.options.engine != "dp")

    @cached_property
    def _sums(self) -> list[tuple[LengthWeights, np.ndarray]]:
        return _with_sums(self.terms)

    @cached_property
    def _sides(self) -> tuple[Sequences, Sequences]:
        """Symbols that the columns lack all become ABSENT, which matches nothing on the other side."""
        rows = self.rows.translated(self.columns)
        return (self.columns, rows) if self.transposed else (rows, self.columns)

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
        reading = len(queries) * targets.total * read * (1.6 if self.spectrum.binary else 1)
        return (queries.total * build * bands + reading) * _slowness(queries)


def _slowness(items: Sequences) -> float:
    typical = items.total_squares / max(items.total, 1)
    return min(1 + typical / CACHED, 6)


def _with_sums(terms: list[LengthWeights]) -> list[tuple[LengthWeights, np.ndarray]]:
    return [(term, term.cumulative()) for term in terms]
