"""The subsequence kernel with `max_gaps`, which counts only the occurrences that skip so many symbols in all.

Its features are few, so its matrices and explanations come from listing them. Where they are still too many, as with
"all" lengths on long items, a recurrence follows the occurrences that start at each pair of equal symbols.

Occurrences that start at s[a] and t[b] have their symbol number n at s[a + n + g] and t[b + n + h], where g and h count
the gaps so far. Let E_n[g, h] be their weight, w the weight of a match, and d that of a skipped symbol. Then

    R[g, h]       = d(t[b + n + h]) · R[g, h − 1] + E_n[g, h]
    P[g, h]       = d(s[a + n + g]) · P[g − 1, h] + R[g, h]
    E_(n+1)[g, h] = w² · P[g, h]   if s[a + n + 1 + g] = t[b + n + 1 + h], and otherwise 0

Most starts die within a level or two. All numbers are in extended range, since this loop serves the longest patterns.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.lister import BATCH_NODES, LISTING_BYTES, Source
from gapkernel.backends.listing.sparse_map import MOST_BYTES
from gapkernel.backends.shared_features import match_chances
from gapkernel.backends.simd.emitter import stopped
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.threads import batches
from gapkernel.core.tile import DONE, STOP, Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.engines.subsequence.sparse import SubsequenceLister
from gapkernel.jit import jit
from gapkernel.numerics.compiled import ZERO, pack, plus, settled, times, unpack
from gapkernel.numerics.wide import Wide

LEAST_SQUARE = 2.0**-900  # beside a sum of squares this large, those that underflow are negligible


class PairSide(NamedTuple):
    """The left or the right items of some pairs, as the compiled recurrence sees them."""

    codes: np.ndarray
    offsets: np.ndarray
    indices: np.ndarray  # by pair
    translation: np.ndarray  # by code, the same token's code on the right side
    matches: np.ndarray  # by code, w² as a packed number
    gaps: np.ndarray  # by code, d as a packed number


class GapsRecurrence(Engine[Sequences]):
    """The recurrence, with the self-values from listed features where those are quicker, as on long items."""

    def __init__(self, recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.recurrence, longest = recurrence, max(rows.longest, columns.longest)
        self.width = min(recurrence.max_gaps or 0, longest) + 1
        self._listed = {side: self._source_for_norms(side) for side in {rows, columns}}
        own = 16 * self.width**2 + 64 * (recurrence.top(longest) + len(rows.tokens) + len(columns.tokens))
        nodes = max(max(self._batch_nodes, s.largest) if s else 0 for s in self._listed.values())
        self.hints = Hints(most_items=128, may_widen=False, scratch_bytes=own + int(nodes * LISTING_BYTES))

    @property
    def seconds(self) -> float:
        return self.size_products * self._cell_seconds(self.columns) + self.pairs * COSTS.dp_pair

    def self_seconds(self, items: Sequences) -> float:
        return source.seconds if (source := self._listed[items]) else self._recurrence_self_seconds(items)

    def block(self, tile: Tile) -> np.ndarray:
        shape = len(tile.rows), len(tile.columns)
        i, j = np.tril_indices(shape[0]) if tile.diagonal else np.indices(shape).reshape(2, -1)
        found = self._compare(self.rows, self.columns, tile.rows.indices[i], tile.columns.indices[j], tile.control)
        mantissas, exponents = np.zeros(shape), np.zeros(shape, np.int64)
        mantissas[i, j], exponents[i, j] = found.mantissa, found.exponent
        return tile.scale(mantissas, exponents)

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        if not (source := self._listed[items]):
            return self._compare(items, items, band.indices, band.indices, control)
        # The squares are summed as plain floats, in units of the shortest length's weight.
        unit, sums = unpack(source.rules.roots[source.rules.shortest - 1]), np.zeros(len(band))
        for run in batches(source.loads[band.indices], self._batch_nodes):
            some = band.indices[run]
            rows = source.rows(some, Wide.ones(len(some)) / unit, source.vocabulary_for(some), control)
            if control[STOP]:
                return Wide.ones(len(band))
            with np.errstate(over="ignore", under="ignore"):
                filled, squares = np.diff(rows.offsets) > 0, np.square(rows.values, out=rows.values)
                sums[run][filled] = np.add.reduceat(squares, rows.offsets[:-1][filled])
            sums[run][filled & ~(sums[run] > LEAST_SQUARE)] = np.inf
        values, unfit = pack(Wide.of(np.nan_to_num(sums)) * unit * unit), np.isinf(sums)
        if unfit.any():  # only extreme weights put a sum out of the range of floats
            values[unfit] = pack(self._compare(items, items, band.indices[unfit], band.indices[unfit], control))
        return unpack(values)

    def pair_values(self, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide:
        return self._compare(self.rows, self.columns, i, j, control)

    @property
    def _batch_nodes(self) -> float:
        return min(2 * BATCH_NODES, (self.options.max_memory or MOST_BYTES) / 8 / LISTING_BYTES)

    def _source_for_norms(self, items: Sequences) -> Source | None:
        """The items ready to be listed, if that is the quicker way to their self-values."""
        seconds = self._recurrence_self_seconds(items)
        if self.options.engine == "dp" or seconds < COSTS.tile or not self.recurrence.top(items.longest):
            return None
        source = SubsequenceLister(self.recurrence, items.tokens).source(items)
        room = (self.options.max_memory or MOST_BYTES) / 6 / LISTING_BYTES
        fits = source.fits and source.largest <= room
        return source if fits and source.seconds < seconds + COSTS.call else None

    def _recurrence_self_seconds(self, items: Sequences) -> float:
        """With itself, an item also has a start at each position that never dies."""
        levels = (items.sizes * items.sizes.clip(max=self.recurrence.top(items.longest))).sum(dtype=np.float64)
        return items.total_squares * self._cell_seconds(items) + levels * self.width**2 * COSTS.gaps_cell

    def _compare(self, left: Sequences, right: Sequences, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide:
        coefficients = pack(self.recurrence.coefficients(min(left.longest, right.longest)))
        sides = self._side(left, right, i), self._side(right, right, j)
        ending, above = np.empty((self.width, self.width), complex), np.empty(self.width, complex)
        out = np.zeros(len(i), complex)
        _compare_pairs(*sides, coefficients, ending, above, control, out)
        return unpack(out)

    def _side(self, items: Sequences, right: Sequences, indices: np.ndarray) -> PairSide:
        match, gap = map(Wide.of, self.recurrence.token_weights(items.tokens))
        indices = np.ascontiguousarray(indices)
        return PairSide(items.codes, items.offsets, indices, items.translation(right), pack(match * match), pack(gap))

    def _cell_seconds(self, items: Sequences) -> float:
        """A start goes on to the next level while any of its width² cells matches."""
        chance, cells = match_chances(items)[0], self.width**2
        levels = min(self.recurrence.top(items.longest), 1 / max(1 - chance * cells, 1e-3))
        return COSTS.gaps_start + chance * levels * cells * COSTS.gaps_cell


@jit(_nrt=False)
def _compare_pairs(left, right, coefficients, ending, above, control, out):  # type: ignore[no-untyped-def]
    """out[k] is the value of the two sides' k-th items. `ending` has a row and a column for each number of gaps."""
    for k in range(len(out)):
        s = left.codes[left.offsets[left.indices[k]] : left.offsets[left.indices[k] + 1]]
        t = right.codes[right.offsets[right.indices[k]] : right.offsets[right.indices[k] + 1]]
        for a in range(len(s)):
            if stopped(control):
                return
            row, symbol = ZERO, left.translation[s[a]]  # summed apart, so that rounding grows with one size alone
            for b in range(len(t)):
                if t[b] == symbol:
                    row = plus(row, _from_start(s[a:], t[b:], left, right, coefficients, ending, above, control))
            out[k] = plus(out[k], row)
        control[DONE] = (k + 1) / len(out)


@jit(_nrt=False, forceinline=True)
def _from_start(s, t, left, right, coefficients, ending, above, control):  # type: ignore[no-untyped-def]
    """The weight of the occurrences that start at s[0] and t[0]. `ending` is E, and `above` is one row of P."""
    level = left.matches[s[0]]
    total = ZERO
    for n in range(min(len(coefficients), len(s), len(t))):
        total = plus(total, times(coefficients[n], level))
        if n + 1 == len(coefficients) or not level.real or stopped(control):
            break
        first, level, width = level, ZERO, min(len(above), len(t) - n - 1)
        for g in range(min(len(ending), len(s) - n - 1)):
            row, symbol = ZERO, left.translation[s[n + 1 + g]]
            for h in range(width):
                own = ending[g, h] if n else first if g + h == 0 else ZERO
                row = plus(times(right.gaps[t[n + h]], row), own) if row.real else own
                above[h] = plus(times(left.gaps[s[n + g]], above[h]), row) if g else row
                ending[g, h] = ZERO
                if t[n + 1 + h] == symbol:
                    ending[g, h] = settled(times(left.matches[s[n + 1 + g]], above[h]))
                    level = plus(level, ending[g, h])
    return total
