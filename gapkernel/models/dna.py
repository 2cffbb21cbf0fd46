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
from gapkernel.cached import Cache, cached_property
from gapkernel.core.memory import format_bytes
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, batches, run_each
from gapkernel.core.tile import STOP
from gapkernel.encoding.collection import as_items
from gapkernel.encoding.sequences import ABSENT, Sequences, Token
from gapkernel.encoding.windows import MOST_BASES, Source, alphabet_of
from gapkernel.engines.windows.near.index import Index
from gapkernel.engines.windows.near.indexed_items import LONGEST_SUM, IndexedItems
from gapkernel.engines.windows.own_values import mutation_changes, slice_values
from gapkernel.engines.windows.screening import pair_seconds
from gapkernel.engines.windows.table.weights import TableWeights
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.distances import Rbf
from gapkernel.kernels.window_kernel import WindowKernel
from gapkernel.matrix.plan import Plan
from gapkernel.models.folding import SAMPLE, Folding
from gapkernel.tiles.norms import self_values

# The tables that an output holds: the fold's two, those that attribute for each purpose, and one being made.
ATTRIBUTION_TABLES, HYPOTHETICAL_TABLES = 5, 9
QUERY_BYTES = 160  # for each base of a query and each output; the tables or the index leave a quarter of the room
BATCH_BASES = 2**22  # the most whose hypothetical scores are found at a time
MUTATION_PAIRS = 10  # following the norm through all mutations costs about this many norms


def linear_part(kernel: Kernel) -> Any:
    return kernel.kernel if isinstance(kernel, Rbf) else kernel


class DnaFolding(Folding):
    items: Sequences

    def __init__(self, kernel: Kernel, items: Any, weights: np.ndarray, options: Options) -> None:
        super().__init__(kernel, items, weights, options)
        self.inner, self.gamma = linear_part(kernel), kernel.gamma if isinstance(kernel, Rbf) else None
        self.weighting, self.alphabet = self.inner._weighting, alphabet_of(self.inner._alphabet, items)
        self.uses_own = self.inner._normalizes or self.gamma is not None
        # The index keeps its groups in 3/8 of the room and works in as much again. It needs room for one item.
        self.least_room = 8 / 3 * Index.scratch_bytes * max(items.longest, LONGEST_SUM)

    @staticmethod
    def suits(kernel: Kernel, items: Any) -> bool:
        inner = linear_part(kernel)
        short = isinstance(inner, WindowKernel) and inner._weighting.length <= MOST_BASES
        return short and len(inner._alphabet.symbols if inner._alphabet else items.tokens) <= 4

    def sums(self, rows: Any, expected: int | None, options: Options) -> np.ndarray:
        if self._scores_by_index(rows, options):
            return self._indexed.scores(self._source(rows), self._own(rows, options), options)
        return super().sums(rows, expected, options)

    def plan(self, rows: Any, expected: int | None, options: Options) -> Plan:
        if not self._scores_by_index(rows, options):
            return super().plan(rows, expected, options)
        groups, seconds = self._indexed.plan(self._source(rows))
        threads, shape = groups.threads(options), (len(rows), len(self.items))
        size = min(groups.bytes, groups.cache.room) + threads * groups.scratch
        seconds = (seconds + self.items.total * COSTS.near_sort) / threads
        return Plan(shape, options.dtype, "features", "cpu", threads, seconds, size, "index of windows")

    def attribute(self, s: Any, options: Options) -> np.ndarray | None:
        form = self._table(options, ATTRIBUTION_TABLES) or self._index(options)
        if form is None or (item := self._query(s)) is None:
            return None
        return form.parts(self._source(item), self._own(item, options), False, options).sum(axis=1)

    def hypothetical(self, rows: Sequences, options: Options) -> np.ndarray:
        """By [row, position, base, output], for rows of one size."""
        if (table := self._table(options, HYPOTHETICAL_TABLES)) is None and self.room < self.least_room:
            needed, limit = format_bytes(1.005 * self.least_room), format_bytes(self.room)
            raise MemoryError(
                f"this job needs at least {needed} of working memory, but max_memory is {limit}; raise it"
            )
        source, own = self._source(rows), self._own(rows, options)
        out = np.empty((len(rows), rows.longest, 4, self.outputs))
        for batch in batches(rows.sizes, min(self.room // (4 * QUERY_BYTES * self.outputs), BATCH_BASES)):
            parts = (table or self._indexed).parts(source.take(batch), own[batch], True, options)
            bases = source.symbol_of[rows.codes.reshape(out.shape[:2])[batch].ravel()]
            out[batch] = _by_base(parts, bases, np.arange(4)).reshape(-1, *out.shape[1:])
        return out

    def mutations(self, s: Any, symbols: Sequence[Token], options: Options) -> np.ndarray | None:
        if (form := self._table_or_index(options)) is None or (item := self._query(s)) is None:
            return None
        spelt, read = "".join(map(str, symbols)) if isinstance(s, str) else type(s)(symbols), self.inner._read
        bases, wanted = (self.alphabet.translation(some)[some.codes] for some in (item, read([spelt], "alphabet")))
        if (wanted == ABSENT).any():
            return None
        source, own = self._source(item), self._own(item, options)
        mutated, follow = np.full((item.total, 4), own), partial(mutation_changes, self.weighting)
        if self.uses_own:
            seconds = MUTATION_PAIRS * item.total**2 * pair_seconds(self.weighting)
            progress = Progress(options.progress, "mutations")
            mutated += run_each(follow, [source], threads=1, seconds=seconds, progress=progress)[0]
        changes = _by_base(form.changes(source, own, mutated, options), bases, wanted)
        # A base in place of an unknown symbol makes new windows, unless other unknown symbols are close on both sides.
        stops = np.concatenate([[-1], np.flatnonzero(bases == ABSENT), [len(bases)]])
        changes[stops[1:-1]] = 0
        for at in stops[1:-1][stops[2:] - stops[:-2] > source.length].tolist():
            mutants = read([s, *(s[:at] + spelt[k : k + 1] + s[at + 1 :] for k in range(len(spelt)))], "s")
            scores = self.sums(mutants, None, replace(options, progress=False))
            changes[at] = scores[1:] - scores[0]
        return changes

    def scan(self, s: Any, width: int, step: int, options: Options) -> np.ndarray | None:
        span = width - self.weighting.length + 1
        if span < 1 or (self.weighting.center and span > 1) or (form := self._table_or_index(options)) is None:
            return None
        together, threads, per_base = form.scan_plan(width, step, options)
        if isinstance(form, IndexedItems) and (3 * step > span or width / step * self._tile_seconds < per_base):
            return None  # slices that overlap little are scored sooner one by one
        if (item := self._query(s)) is None:
            return None
        scores = np.zeros((len(range(0, item.total - width + 1, step)), self.outputs))
        source = self._source(item)
        source = source._replace(profile=source.profile[:1])  # a slice's only window is its middle one
        stretches, _ = source.cut(together * step, (together - 1) * step + width)

        def score(task: int, control: np.ndarray) -> None:
            stretch, out = stretches.take(slice(task, task + 1)), scores[task * together :][:together]
            own = slice_values(self.weighting, stretch, width, step, control) if self.uses_own else np.ones(len(out))
            if not control[STOP]:
                out[:] = form.slices(stretch, np.arange(len(out)) * step, span, own, control)

        seconds = item.total * (per_base + self.uses_own * 4 * min(width, item.total) * pair_seconds(self.weighting))
        tasks, progress = range(-(-len(scores) // together)), Progress(options.progress, "scan")
        run_each(score, tasks, threads=threads, seconds=seconds, progress=progress)
        return scores

    def window_scores(self, options: Options) -> Iterator[tuple[list[str], Any]] | None:
        letters = all(isinstance(token, str) and len(token) == 1 and token != "\0" for token in self.alphabet.symbols)
        form = self._table(options) if letters and self.inner._alphabet else None
        return None if form is None else form.window_scores(self.inner._normalizes)

    @cached_property
    def _indexed(self) -> IndexedItems:
        """It sorts nothing until it is asked for an answer."""
        items, own = self._source(self.items), partial(self._own, self.items, self.options)
        weights, cache = self.weights.T.copy(), Cache(3 * self.room // 8)
        return IndexedItems(self.weighting, items, own, weights, self.inner._normalizes, self.gamma, cache)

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
        indexed = self._index(options) if local and self.gamma is not None else None
        if indexed is None or QUERY_BYTES * rows.longest > self.room / 4 or self._foreign(rows):
            return False
        tiles = self._tile_seconds * rows.total if len(rows) <= SAMPLE else self._by_tiles(rows, options)
        return indexed.plan(self._source(rows))[1] < tiles

    def _table(self, options: Options, count: int = 0) -> TableWeights | None:
        """The model's table, if there is one and if `count` of its size fit for each output."""
        folded = self.folded(options) if self.gamma is None else None
        table: Any = getattr(folded, "raw", folded)
        fits = isinstance(table, TableWeights) and 8 * count * table.tables.size <= 3 * self.room // 4
        return table if fits else None

    def _index(self, options: Options) -> IndexedItems | None:
        return self._indexed if options.engine != "dp" and self.room >= self.least_room else None

    def _table_or_index(self, options: Options) -> TableWeights | IndexedItems | None:
        """For mutations and scans. A fold that is no table scores each of their sequences quickly enough."""
        folds = self.gamma is None and self.folded(options) is not None
        return self._table(options) if folds else self._index(options)

    def _query(self, s: Any) -> Sequences | None:
        item = self.inner._encode(as_items([s], "s"), "s")
        return None if self._foreign(item) else item

    def _foreign(self, items: Sequences) -> bool:
        """Whether the items have symbols that the model's lack, and that count all the same, as mismatches."""
        return self.inner._alphabet is None and ABSENT in self.alphabet.translation(items)

    def _source(self, items: Sequences) -> Source:
        return self.weighting.source(items, self.alphabet)

    def _own(self, items: Sequences, options: Options) -> np.ndarray:
        """The raw K(x, x) of each item, or 1 if the kernel does not use it."""
        if not self.uses_own:
            return np.ones(len(items))
        exact = replace(options, device="cpu", engine="auto", dtype="float64")
        return self_values(self.inner._raw_engine(items, items, exact), items).floats()


def _by_base(by_flip: np.ndarray, bases: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """By [position, wanted base], from an array by [position, exclusive or of that base and the position's own]."""
    rows = np.arange(0, 4 * len(bases), 4)[:, None] + (bases[:, None] & 3 ^ wanted)
    return by_flip.reshape(-1, by_flip.shape[-1]).take(rows, axis=0)
