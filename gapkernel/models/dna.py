"""A model of a window kernel on DNA, or of its `rbf`: what it says about positions, without scoring other sequences.

A linear model reads its answers off its table of windows. Any other, or one whose tables would not fit, keeps an index
of its items' windows. A method gives None where neither can answer, and `Model` then takes the general way.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.cached import cached_property
from gapkernel.core.memory import format_bytes
from gapkernel.core.options import Options
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.collection import as_items
from gapkernel.encoding.sequences import ABSENT, Sequences, Token
from gapkernel.encoding.windows import base_codes
from gapkernel.engines.windows.near.indexed_items import IndexedItems
from gapkernel.engines.windows.near.pairs import MOST_BASES
from gapkernel.engines.windows.positions import FoldedTable, Source
from gapkernel.engines.windows.table.weights import TableWeights, window_scores
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.distances import Rbf
from gapkernel.kernels.window_kernel import WindowKernel
from gapkernel.matrix.plan import Plan
from gapkernel.models.folding import SAMPLE, Folding
from gapkernel.tiles.norms import self_values

# The tables that an output holds: the fold's two, those of `TableWeights` for each purpose, and one being made.
ATTRIBUTION_TABLES, HYPOTHETICAL_TABLES = 5, 9
QUERY_BYTES = 160  # for each base of a query and each output; the tables or the index leave a quarter of the room
BATCH_BASES = 2**22  # the most whose hypothetical scores are found at a time


def linear_part(kernel: Kernel) -> Any:
    return kernel.kernel if isinstance(kernel, Rbf) else kernel


class DnaFolding(Folding):
    items: Sequences

    @staticmethod
    def suits(kernel: Kernel, items: Any) -> bool:
        inner = linear_part(kernel)
        short = isinstance(inner, WindowKernel) and inner._weighting.length <= MOST_BASES
        return short and base_codes(items, inner._alphabet) is not None

    def sums(self, rows: Any, expected: int | None, options: Options) -> np.ndarray:
        if self._scores_by_index(rows, options):
            return self._indexed.scores(rows, _own_values(self.kernel, rows, options), options)
        return super().sums(rows, expected, options)

    def plan(self, rows: Any, expected: int | None, options: Options) -> Plan:
        if not self._scores_by_index(rows, options):
            return super().plan(rows, expected, options)
        _, seconds, threads, size = self._indexed.plan(rows, options)
        shape, seconds = (len(rows), len(self.items)), (seconds + self.items.total * COSTS.near_sort) / threads
        return Plan(shape, options.dtype, "features", "cpu", threads, seconds, size, "index of windows")

    def attribute(self, s: Any, options: Options) -> np.ndarray | None:
        source = self._table(options, ATTRIBUTION_TABLES) or self._index(options)
        if source is None or (item := self._query(s)) is None:
            return None
        return source.parts(item, _own_values(self.kernel, item, options), False, options)

    def hypothetical(self, rows: Sequences, options: Options) -> np.ndarray:
        """By [row, position, base, output], for rows of one size."""
        source = self._table(options, HYPOTHETICAL_TABLES) or self._indexed
        if source is self._indexed and self._indexed.room < self._indexed.least_room:
            needed, limit = format_bytes(2.68 * self._indexed.least_room), format_bytes(self.room)
            raise MemoryError(
                f"this job needs at least {needed} of working memory, but max_memory is {limit}; raise it"
            )
        out = np.empty((len(rows), rows.longest, 4, self.outputs))
        step = max(min(self.room // (4 * QUERY_BYTES * self.outputs), BATCH_BASES) // rows.longest, 1)
        for first in range(0, len(rows), step):
            some = rows if step >= len(rows) else rows.take(np.arange(first, min(first + step, len(rows))))
            parts = source.parts(some, _own_values(self.kernel, some, options), True, options)
            out[first : first + step] = _by_base(parts, self._bases(some), np.arange(4)).reshape(-1, *out.shape[1:])
        return out

    def mutations(self, s: Any, symbols: Sequence[Token], options: Options) -> np.ndarray | None:
        if (source := self._source(options)) is None or (item := self._query(s)) is None:
            return None
        spelt, read = "".join(map(str, symbols)) if isinstance(s, str) else type(s)(symbols), self._inner._read
        bases, wanted = self._bases(item), self._bases(read([spelt], "alphabet"))
        if (wanted == ABSENT).any():
            return None
        changes = _by_base(source.mutations(item, _own_values(self.kernel, item, options), options), bases, wanted)
        # A base in place of an unknown symbol makes new windows, unless other unknown symbols are close on both sides.
        stops = np.concatenate([[-1], np.flatnonzero(bases == ABSENT), [len(bases)]])
        changes[stops[1:-1]] = 0
        for at in stops[1:-1][stops[2:] - stops[:-2] > self._inner.length].tolist():
            mutants = read([s, *(s[:at] + spelt[k : k + 1] + s[at + 1 :] for k in range(len(spelt)))], "s")
            scores = self.sums(mutants, None, replace(options, progress=False))
            changes[at] = scores[1:] - scores[0]
        return changes

    def scan(self, s: Any, width: int, step: int, options: Options) -> np.ndarray | None:
        span = width - self._inner.length + 1
        if self._inner._weighting.center or span < 1 or (source := self._source(options)) is None:
            return None
        if source is self._indexed:
            shared, apart = source.scan_plan(width, step, options)[2], width / step * self._tile_seconds
            if 3 * step > span or apart < shared:  # slices that overlap little are scored sooner one by one
                return None
        return None if (item := self._query(s)) is None else source.scan(item, width, step, options)

    def window_scores(self, options: Options) -> Iterator[tuple[list[str], Any]] | None:
        letters = all(isinstance(token, str) and len(token) == 1 and token != "\0" for token in self._alphabet.symbols)
        source = self._table(options) if letters and self._inner._alphabet else None
        return None if source is None else window_scores(source.table, self._inner._normalizes)

    @cached_property
    def _inner(self) -> Any:
        return linear_part(self.kernel)

    @cached_property
    def _alphabet(self) -> Alphabet:
        return self._inner._alphabet or Alphabet(tuple(self.items.tokens), False)

    @cached_property
    def _uses_own(self) -> bool:
        return self._inner._normalizes or isinstance(self.kernel, Rbf)

    @cached_property
    def _indexed(self) -> IndexedItems:
        """It sorts nothing until it is asked for an answer."""
        shared = self._inner._weighting, self._alphabet, self._uses_own, self.outputs
        own, room = partial(_own_values, self.kernel, self.items, self.options), 3 * self.room // 8
        gamma = self.kernel.gamma if isinstance(self.kernel, Rbf) else None
        return IndexedItems(*shared, self.items, own, self.weights.T.copy(), self._inner._normalizes, gamma, room)

    @cached_property
    def _tile_seconds(self) -> float:
        """The time of tiles for each base of one item like the model's own."""
        median = self.sample.take(np.argsort(self.sample.sizes)[[len(self.sample) // 2]])
        return self._by_tiles(median, self.options) / max(median.total, 1)

    def _by_tiles(self, rows: Any, options: Options) -> float:
        """The time of these rows' scores without the index, which is infinite if `max_memory` is too small for that."""
        unfolded = self._unfolded(rows, options)
        try:
            Plan.of_product(unfolded.matrix, unfolded.route)
        except MemoryError:
            return np.inf
        return unfolded.seconds

    def _scores_by_index(self, rows: Sequences, options: Options) -> bool:
        """A few rows are judged by the model's sample, since planning their tiles would read all the items."""
        local = options.client is None and not options.device.startswith("cuda")
        indexed = self._index(options) if local and isinstance(self.kernel, Rbf) else None
        if indexed is None or QUERY_BYTES * rows.longest > self.room / 4 or self._foreign(rows):
            return False
        tiles = self._tile_seconds * rows.total if len(rows) <= SAMPLE else self._by_tiles(rows, options)
        return indexed.plan(rows, options)[1] < tiles

    def _table(self, options: Options, count: int = 0) -> FoldedTable | None:
        """The model's table, if there is one and if `count` of its size fit for each output."""
        folded = None if isinstance(self.kernel, Rbf) else self.folded(options)
        table = getattr(folded, "raw", folded)
        if not isinstance(table, TableWeights) or 8 * count * table.tables.size > 3 * self.room // 4:
            return None
        return FoldedTable(table.weighting, self._alphabet, self._uses_own, self.outputs, table)

    def _index(self, options: Options) -> IndexedItems | None:
        return self._indexed if options.engine != "dp" and self._indexed.room >= self._indexed.least_room else None

    def _source(self, options: Options) -> Source | None:
        """For mutations and scans. A fold that is no table scores each of their sequences quickly enough."""
        folds = not isinstance(self.kernel, Rbf) and self.folded(options) is not None
        return self._table(options) if folds else self._index(options)

    def _query(self, s: Any) -> Sequences | None:
        item = self._inner._encode(as_items([s], "s"), "s")
        return None if self._foreign(item) else item

    def _foreign(self, items: Sequences) -> bool:
        """Whether the items have symbols that the model's lack, and that count all the same, as mismatches."""
        return self._inner._alphabet is None and bool((self._alphabet.translation(items) == ABSENT).any())

    def _bases(self, items: Sequences) -> np.ndarray:
        return self._alphabet.translation(items)[items.codes]


def _own_values(kernel: Kernel, items: Sequences, options: Options) -> np.ndarray:
    """The raw K(x, x) of each item, or 1 if the kernel does not use it."""
    if not (kernel._normalizes or isinstance(kernel, Rbf)):
        return np.ones(len(items))
    exact = replace(options, device="cpu", engine="auto", dtype="float64")
    return self_values(linear_part(kernel)._raw_engine(items, items, exact), items).floats()


def _by_base(by_flip: np.ndarray, bases: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """By [position, wanted base], from an array by [position, exclusive or of that base and the position's own]."""
    return by_flip[np.arange(len(bases))[:, None], bases[:, None] & 3 ^ wanted]
