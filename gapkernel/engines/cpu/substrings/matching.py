"""The engine that reads each item through the other's suffix automaton, in time linear in the two."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gapkernel.blocks import Band, Bound, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.cpu.substrings.automaton import AUTOMATON_BYTES, automaton_memory
from gapkernel.engines.cpu.substrings.reading import sum_matches, sum_with_self
from gapkernel.engines.spectrum import Spectrum, Term
from gapkernel.settings import Options
from gapkernel.wide import Wide

BUILD, READ, READ_TABLED = 80e-9, 20e-9, 6e-9  # seconds for each symbol
MOVE = 0.5e-9  # seconds to fill a cell of the table of moves, which spares the hashing and the links
MOST_MOVES = 2**18
CACHED = 50_000  # symbols; the automaton of so many takes twice the time for each, as it leaves the cache


class Matching(Bound):
    rows: Sequences
    columns: Sequences

    def __init__(self, spectrum: Spectrum, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.spectrum, self.width, longest = spectrum, len(columns.tokens) + 1, max(rows.longest, columns.longest)
        # Automata are built for the rows, unless the other way round is quicker.
        self.transposed = self._rectangle_seconds(columns, rows) < self._rectangle_seconds(rows, columns)
        self.shared_bytes = 4 * rows.total + 64 * spectrum.top(longest)
        self.scratch_bytes = (AUTOMATON_BYTES + 16) * (longest + 1) + 8 * min(
            (2 * longest + 1) * self.width, MOST_MOVES
        )

    @property
    def seconds(self) -> float:
        rectangle = min(
            self._rectangle_seconds(self.rows, self.columns), self._rectangle_seconds(self.columns, self.rows)
        )
        return self.pairs * (rectangle / max(len(self.rows) * len(self.columns), 1) + 20e-9)

    def self_seconds(self, items: Sequences) -> float:
        return items.total * BUILD * _slowness(items)

    @cached_property
    def terms(self) -> list[Term]:
        return self.spectrum.terms(min(self.rows.longest, self.columns.longest))

    def block(self, tile: Tile) -> np.ndarray:
        queries, targets = self._sides
        left, right = (tile.columns, tile.rows) if self.transposed else (tile.rows, tile.columns)
        longest = int(queries.sizes[left.indices].max())
        tabled = min(self._tabled_states(targets.sizes[right.indices].sum()), 2 * longest + 1)
        scratch = *automaton_memory(longest), np.empty((tabled, self.width, 2), np.int32), np.empty(2 * longest + 1)
        block = np.zeros((len(tile.rows), len(tile.columns)))
        for sums, exponent in self._sums:
            values = np.zeros((len(left), len(right)))
            sum_matches(
                queries.codes, queries.offsets, left.indices, targets.codes, targets.offsets, right.indices,
                sums, self.spectrum.binary, tile.diagonal, *scratch, tile.pulse, values,
            )  # fmt: skip
            block += tile.scale(values.T if self.transposed else values, exponent)
        return block

    def self_values(self, items: Sequences, band: Band, pulse: np.ndarray) -> Wide:
        total, memory = Wide.of(np.zeros(len(band))), automaton_memory(int(items.sizes[band.indices].max()))
        for sums, exponent in items.memo(self.spectrum, lambda: _running_sums(self.spectrum.terms(items.longest))):
            values = np.zeros(len(band))
            sum_with_self(items.codes, items.offsets, band.indices, sums, self.spectrum.binary, *memory, pulse, values)
            total += Wide.of(values, exponent)
        return total

    @cached_property
    def _sums(self) -> list[tuple[np.ndarray, int]]:
        return _running_sums(self.terms)

    @cached_property
    def _sides(self) -> tuple[Sequences, Sequences]:
        """Symbols that the columns lack all become ABSENT, which matches nothing on the other side."""
        rows = self.rows.translated(self.columns)
        return (self.columns, rows) if self.transposed else (rows, self.columns)

    def _tabled_states(self, symbols_read: float) -> int:
        """The most states for which a table of moves pays."""
        return int(min(symbols_read * (READ - READ_TABLED) / MOVE, MOST_MOVES) / self.width)

    def _rectangle_seconds(self, queries: Sequences, targets: Sequences) -> float:
        tabled = 2 * queries.total < len(queries) * self._tabled_states(targets.total)
        build, read = (BUILD + 2 * self.width * MOVE, READ_TABLED) if tabled else (BUILD, READ)
        bands = min(len(targets), 4 + len(targets) / 128)  # each builds the automata again
        reading = len(queries) * targets.total * read * (1.6 if self.spectrum.binary else 1)
        return (queries.total * build * bands + reading) * _slowness(queries)


def _slowness(items: Sequences) -> float:
    typical = items.memo("typical size", lambda: float(items.sizes @ items.sizes) / max(items.total, 1))
    return min(1 + typical / CACHED, 6)


def _running_sums(terms: list[Term]) -> list[tuple[np.ndarray, int]]:
    return [(term.cumulative(), term.exponent) for term in terms]
