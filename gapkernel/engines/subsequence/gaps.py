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

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.lister import BATCH_NODES, LISTING_BYTES, Source
from gapkernel.backends.listing.occurrences import Shares
from gapkernel.backends.listing.sparse_map import MOST_BYTES, largest_rows
from gapkernel.backends.planner import features_may_gain, no_features_engine, quickest
from gapkernel.backends.shared_features import match_chances
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.kernel import Attribution, Contributions, Term
from gapkernel.core.options import Options
from gapkernel.core.threads import batches
from gapkernel.core.tile import DONE, STOP, Band, Tile, new_control
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.engines.subsequence.sparse import RANGE_BITS, SubsequenceLister, fits_floats, sparse_engine
from gapkernel.jit import jit
from gapkernel.numerics.compiled import ZERO, pack, plus, settled, times, unpack
from gapkernel.numerics.wide import Wide

_FIRST = np.zeros(1, np.int64)  # the indices of a collection's only item


def gaps_engine(recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> Engine:
    """The engine for a recurrence with `max_gaps`."""
    direct = GapsRecurrence(recurrence, rows, columns, options)
    if not features_may_gain(direct):
        return direct
    if sparse := sparse_engine(direct):
        return quickest([direct, sparse])
    if options.engine == "features":
        raise no_features_engine(f"these items have too many subsequences with up to {recurrence.max_gaps:,} gaps")
    return direct


class Side(NamedTuple):
    """The left or the right items of some pairs, as the compiled recurrence sees them."""

    codes: np.ndarray
    offsets: np.ndarray
    indices: np.ndarray  # by pair
    translation: np.ndarray  # by code, the same token's code on the right side
    matches: np.ndarray  # by code, w² as a packed number
    gaps: np.ndarray  # by code, d as a packed number


class GapsRecurrence(Engine):
    """The recurrence, with the self-values from listed features where those are quicker, as on long items."""

    rows: Sequences
    columns: Sequences

    def __init__(self, recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.recurrence, longest = recurrence, max(rows.longest, columns.longest)
        self.width = min(recurrence.max_gaps or 0, longest) + 1
        self._listed = {side: self._source_for_norms(side) for side in {rows, columns}}
        own = 16 * self.width**2 + 64 * (recurrence.top(longest) + len(rows.tokens) + len(columns.tokens))
        nodes = max(max(self._batch_nodes, s.largest) if s else 0 for s in self._listed.values())
        self.hints = Hints(most_items=128, may_widen=False, scratch_bytes=own + int(nodes * LISTING_BYTES))

    @property
    def identity(self) -> Hashable:
        return super().identity, self.options.engine == "dp", self.options.max_memory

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
        unit, sums = unpack(source.rules.roots[source.rules.shortest - 1]), np.zeros(len(band))
        for run in batches(source.loads[band.indices], self._batch_nodes):
            some = band.indices[run]
            rows = source.rows(some, Wide.ones(len(some)) / unit, source.vocabulary_for(some), control)
            if control[STOP]:
                break
            filled, squares = np.diff(rows.offsets) > 0, np.square(rows.values, out=rows.values)
            sums[run][filled] = np.add.reduceat(squares, rows.offsets[:-1][filled])
        return Wide.of(sums) * unit * unit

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
        roots = unpack(source.rules.roots[source.rules.roots.real != 0])
        # The squares are summed as plain floats, in units of the shortest length's weight.
        in_range = fits_floats(self.recurrence, items) and roots.exponent.max() - roots.exponent[0] < RANGE_BITS / 2
        room = (self.options.max_memory or MOST_BYTES) / 6 / LISTING_BYTES
        fits = in_range and source.fits and source.largest <= room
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

    def _side(self, items: Sequences, right: Sequences, indices: np.ndarray) -> Side:
        match, gap = map(Wide.of, self.recurrence.token_weights(items.tokens))
        indices = np.ascontiguousarray(indices)
        return Side(items.codes, items.offsets, indices, items.translation(right), pack(match * match), pack(gap))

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


def attribution(term: Term) -> Attribution:
    shared = _SharedFeatures(term)
    left = shared.spread(shared.row, shared.scale, shared.theirs)
    if len(term.columns) != 1:
        return left, np.zeros(0)
    return left, shared.spread(shared.columns, shared.their_scales, shared.own)


def contributions_of(term: Term, top: int) -> Contributions:
    shared = _SharedFeatures(term)
    totals = shared.own * shared.theirs
    nodes = largest_rows(totals[:, None], top)
    return list(zip(shared.lister.names(shared.vocabulary, nodes), totals[nodes].tolist(), strict=True))


class _SharedFeatures:
    """For each feature of the term's row: its value there, and the sum of its scaled values in the columns."""

    def __init__(self, term: Term) -> None:
        recurrence, control = term.kernel._recurrence, new_control()
        self.lister = SubsequenceLister(recurrence, term.row.tokens)
        self.row, self.columns = self.lister.source(term.row), self.lister.source(term.columns)
        self.row.check_patterns()
        self.columns.check_patterns()
        self.vocabulary = self.row.vocabulary_for(_FIRST)
        square = GapsRecurrence(recurrence, term.row, term.row, Options()).self_values(term.row, Band(_FIRST), control)
        # Moving the row's norm to the columns keeps both sides in range.
        self.scale, self.their_scales = square.sqrt().inverse(), term.scales * square.sqrt()
        own = self.row.rows(_FIRST, self.scale, self.vocabulary, control)
        self.own, self.theirs = np.bincount(own.features, own.values, own.width), np.zeros(own.width)
        self.vocabulary.grows, weighted = False, np.flatnonzero(self.their_scales.mantissa)
        for run in batches(self.columns.loads[weighted], max(BATCH_NODES, own.width)):
            rows = self.columns.rows(weighted[run], self.their_scales[weighted[run]], self.vocabulary, control)
            self.theirs += np.bincount(rows.features, rows.values, own.width)

    def spread(self, item: Source, scale: Wide, weights: np.ndarray) -> np.ndarray:
        """Each occurrence in `item` times its feature's weight, divided equally among its matched positions."""
        shares = Shares(weights.astype(np.float64), np.zeros(item.items.total))
        item.rows(_FIRST, scale, self.vocabulary, new_control(), shares)
        return shares.totals
