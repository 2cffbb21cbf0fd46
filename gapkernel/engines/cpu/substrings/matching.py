"""The engine that reads each item through the other's suffix automaton, in time linear in the two."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gapkernel.blocks import DONE, Band, Bound, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.cpu.pulse import stopped
from gapkernel.engines.cpu.substrings.automaton import (
    AUTOMATON_BYTES,
    COUNT,
    LENGTH,
    LINK,
    MARK,
    NONE,
    ORDER,
    POLL,
    ROOT,
    SEEN,
    SOURCE,
    TARGET,
    automaton_memory,
    build,
    find,
)  # fmt: skip
from gapkernel.engines.spectrum import Spectrum, Term
from gapkernel.jit import jit
from gapkernel.settings import Options
from gapkernel.wide import Wide

BUILD, READ = 70e-9, 16e-9  # seconds for each symbol


class Matching(Bound):
    rows: Sequences
    columns: Sequences

    def __init__(self, spectrum: Spectrum, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.spectrum, longest = spectrum, max(rows.longest, columns.longest)
        # Automata are built for the rows, unless the other way round is quicker.
        by_rows = rows.total * BUILD + len(rows) * columns.total * READ
        by_columns = columns.total * BUILD + len(columns) * rows.total * READ
        self.transposed, self._seconds = by_columns < by_rows, min(by_rows, by_columns)
        self.shared_bytes = 4 * rows.total + 64 * spectrum.top(longest)
        self.scratch_bytes = (AUTOMATON_BYTES + 16) * (longest + 1)

    @property
    def seconds(self) -> float:
        return self._seconds * self.pairs / max(len(self.rows) * len(self.columns), 1) + self.pairs * 15e-9

    @cached_property
    def terms(self) -> list[Term]:
        return self.spectrum.terms(min(self.rows.longest, self.columns.longest))

    @cached_property
    def _sums(self) -> list[tuple[np.ndarray, int]]:
        return _running_sums(self.terms)

    @cached_property
    def _sides(self) -> tuple[Sequences, Sequences]:
        """Symbols that the columns lack all become ABSENT, which matches nothing on the other side."""
        rows = self.rows.translated(self.columns)
        return (self.columns, rows) if self.transposed else (rows, self.columns)

    def block(self, tile: Tile) -> np.ndarray:
        queries, targets = self._sides
        left, right = (tile.columns, tile.rows) if self.transposed else (tile.rows, tile.columns)
        longest = int(queries.sizes[left.indices].max())
        block = np.zeros((len(tile.rows), len(tile.columns)))
        for sums, exponent in self._sums:
            values = np.zeros((len(left), len(right)))
            _compare(
                queries.codes, queries.offsets, left.indices, targets.codes, targets.offsets, right.indices, sums,
                self.spectrum.binary, tile.diagonal, *automaton_memory(longest), np.empty(2 * longest + 1),
                tile.pulse, values,
            )  # fmt: skip
            block += tile.scale(values.T if self.transposed else values, exponent)
        return block

    def self_values(self, items: Sequences, band: Band, pulse: np.ndarray) -> Wide:
        total = Wide.of(np.zeros(len(band)))
        for sums, exponent in items.memo(self.spectrum, lambda: _running_sums(self.spectrum.terms(items.longest))):
            total += Wide.of(self_sums(items, band.indices, sums, self.spectrum.binary, pulse), exponent)
        return total


def _running_sums(terms: list[Term]) -> list[tuple[np.ndarray, int]]:
    return [(term.cumulative(), term.exponent) for term in terms]


def self_sums(items: Sequences, indices: np.ndarray, sums: np.ndarray, binary: bool, pulse: np.ndarray) -> np.ndarray:
    """For each of these items, Σ weight[len(u)] · count_u² over its substrings u, given the weights' running sums."""
    out, memory = np.zeros(len(indices)), automaton_memory(int(items.sizes[indices].max(initial=0)))
    _compare_with_self(items.codes, items.offsets, indices, sums, binary, *memory, pulse, out)
    return out


@jit(_nrt=False, forceinline=True)
def _between(sums: np.ndarray, shorter: int, longer: int) -> float:
    """The total weight of the lengths above `shorter` and up to `longer`."""
    low, high = np.uint64(min(shorter, len(sums) - 1)), np.uint64(min(longer, len(sums) - 1))
    return (sums[high, 0] - sums[low, 0]) + (sums[high, 1] - sums[low, 1])


@jit(_nrt=False)
def _compare_with_self(codes, offsets, indices, sums, binary, states, edges, pulse, out):  # type: ignore[no-untyped-def]
    for i in range(len(indices)):
        size, _ = build(codes[offsets[indices[i]] : offsets[indices[i] + 1]], states, edges, pulse)
        part = 0.0  # summed apart, so that rounding does not grow with the length
        for state in range(1, size):
            count = 1.0 if binary else float(states[state, COUNT])
            part += count * count * _between(sums, states[states[state, LINK], LENGTH], states[state, LENGTH])
            if state & POLL == 0:
                out[i], part = out[i] + part, 0.0
        out[i] += part
        pulse[DONE] = (i + 1) / len(indices)


@jit(_nrt=False)
def _compare(  # type: ignore[no-untyped-def]
    codes, offsets, queries, target_codes, target_offsets, targets, sums, binary, triangle,
    states, edges, suffixes, pulse, out,
):  # fmt: skip
    for i in range(len(queries)):
        size, slots = build(codes[offsets[queries[i]] : offsets[queries[i] + 1]], states, edges, pulse)
        # suffixes[state] is the weighted count, in the query, of all the suffixes of the state's longest substring.
        suffixes[ROOT] = 0.0
        for place in range(size - 2, -1, -1):
            state = states[place, ORDER]
            link = states[state, LINK]
            own = states[state, COUNT] * _between(sums, states[link, LENGTH], states[state, LENGTH])
            suffixes[state] = suffixes[link] + own
        for j in range(i + 1 if triangle else len(targets)):
            start = target_offsets[targets[j]]
            state, length, part = np.int64(ROOT), 0, 0.0
            for at in range(target_offsets[targets[j] + 1] - start):
                if at & POLL == 0:
                    if stopped(pulse):
                        return
                    out[i, j], part = out[i, j] + part, 0.0
                # Move to the longest substring of the query that ends here in the target.
                symbol = np.int64(target_codes[start + at])
                slot = find(edges, slots, state, symbol)
                while edges[slot, SOURCE] == NONE and state != ROOT:
                    state = np.int64(states[state, LINK])
                    length, slot = states[state, LENGTH], find(edges, slots, state, symbol)
                if edges[slot, SOURCE] == NONE:
                    continue
                state, length = np.int64(edges[slot, TARGET]), length + 1
                if binary:
                    part += _unseen(states, sums, state, length, j + 1)
                else:
                    link = states[state, LINK]
                    part += suffixes[link] + states[state, COUNT] * _between(sums, states[link, LENGTH], length)
            out[i, j] += part
            pulse[DONE] = (i + (j + 1) / len(targets)) / len(queries)


@jit(_nrt=False, forceinline=True)
def _unseen(states: np.ndarray, sums: np.ndarray, state: int, length: int, mark: int) -> float:
    """The weight of a match's suffixes that are new to the target with this mark. SEEN is the longest that is not."""
    total = 0.0
    while state != ROOT and states[state, MARK] != mark:
        link = np.int64(states[state, LINK])
        total += _between(sums, states[link, LENGTH], length)
        states[state, MARK], states[state, SEEN] = mark, length
        state, length = link, np.int64(states[link, LENGTH])
    if state != ROOT and length > states[state, SEEN]:
        total += _between(sums, states[state, SEEN], length)
        states[state, SEEN] = length
    return total
