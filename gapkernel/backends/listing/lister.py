"""What is counted in an item, how much of it there can be, and the listing of a whole collection on several threads.

Items are listed in batches, each over a small vocabulary of its own that stays in the CPU's cache. Only a batch's
distinct features are then sought in the large one. Batches join it in order, so threads change no number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from itertools import accumulate
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.growth import SMALLER, SUMMED, UNBOUNDED
from gapkernel.backends.listing.occurrences import (
    Batch,
    Entries,
    Hits,
    Neighbours,
    Rules,
    Shares,
    Stack,
    list_patterns,
    list_subsequences,
)
from gapkernel.backends.listing.vocabulary import MOST_NODES, NODE_BYTES, Vocabulary, digit_shifts
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.core.feature_map import check_listable
from gapkernel.core.lengths import Lengths
from gapkernel.core.memory import check_memory
from gapkernel.core.options import Options, resolve_options
from gapkernel.core.threads import Progress, batches, run_each
from gapkernel.core.tile import STOP
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.jit import jit
from gapkernel.numerics.compiled import ONE, pack
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BATCH_NODES = 2**16  # the vocabulary of a batch then takes about 1 MB
LISTING_BYTES = NODE_BYTES + 24  # for a node while it is listed: its place in the vocabulary, and its entry
STRETCH, STACK_CELLS = 256, 2**14  # positions that take a step together, and the most of those over all depths
COUNTLESS = 1e100  # features, at which counting them stops
MOST_PATTERNS = 2**19  # of gaps, for all the prefixes that start at one position
UNSHARED = Shares(np.zeros(0), np.zeros(0))


@dataclass(eq=False)
class Lister:
    """Lists the strings that can be spelt with `tokens`. It keeps no items, and can read any collection.

    An occurrence of n symbols that skips g has the value sqrt(weight[n]) · match_decay^n · decay^g. Tokens may have
    `factors` of their own, which multiply that and take the place of the decay.

    Args:
        max_gaps: how many symbols an occurrence may skip in all, or UNBOUNDED.
        alphabet: its symbols replace `tokens`, and no feature covers any other symbol. If it is stranded, the features
            are those of K(s, t) + K(s, reverse complement of t).
        anchored: equal strings at different positions are different features, named (position, tokens).
        named: whether the features are those that `kernel.features` names.
    """

    tokens: list[Any]
    lengths: Lengths
    match_decay: float = 1.0
    _: KW_ONLY
    max_gaps: int = 0
    decay: float = 1.0
    repeats: int = SUMMED
    alphabet: Alphabet | None = None
    anchored: bool = False
    named: bool = True

    def __post_init__(self) -> None:
        self.tokens = self.tokens if self.alphabet is None else list(self.alphabet.symbols)
        self.known = Sequences.empty(self.tokens)
        self.digit_bits = (len(self.tokens) + 1).bit_length()  # the digit after the last token's is an open position

    def source(self, items: Any) -> Source:
        """These items, ready to be listed. It takes no more than linear time."""
        return Source(self, items)

    def patterns(self, longest: int) -> tuple[np.ndarray, np.ndarray]:
        """For each pattern, which of so many positions it leaves open, and the factor of its features."""
        return np.zeros((1, longest), bool), np.ones(1)

    def rules(self, longest: int) -> Rules:
        """What is counted in items no longer than `longest`."""
        roots, max_gaps = root_weights(self.lengths, self.match_decay, longest), min(self.max_gaps, longest)
        (opens, factors), strands = self.patterns(len(roots)), 2 if self.alphabet and self.alphabet.stranded else 1
        return Rules(
            open_digits=opens * (len(self.tokens) + 1),
            factors=factors / np.sqrt(strands),  # both strands of both items meet, which makes twice the kernel
            roots=pack(roots),
            decays=pack(Wide.of(self.decay) ** np.arange(max_gaps + 1)) if max_gaps > 0 else np.array([ONE]),
            shifts=digit_shifts(self.digit_bits, len(roots), self.anchored),
            shortest=min(self.lengths.low, longest + 1),
            max_gaps=max_gaps,
            repeats=self.repeats,
            strands=strands,
            barriers=self.alphabet is not None,
            anchored=self.anchored,
        )

    def names(self, vocabulary: Vocabulary, nodes: np.ndarray) -> list[Any]:
        """The features' names: tuples of tokens, with None for an open position."""
        spelt = vocabulary.spell(nodes, self.digit_bits, [*self.tokens, None])
        if self.anchored:
            return [(position, tokens) for tokens, position in spelt]
        return [(tokens, max(mark, 1)) if self.repeats == SMALLER else tokens for tokens, mark in spelt]


class WindowLister(Lister):
    """K = Σ weights[kept] · (the pairs of windows of `length` symbols that agree at the positions `kept`).

    A weight may be negative. With a stranded alphabet, each pattern must weigh as much as its mirror image.
    """

    def __init__(
        self, tokens: list[Any], length: int, weights: Mapping[tuple[int, ...], float], alphabet: Alphabet | None = None
    ) -> None:
        super().__init__(tokens, Lengths(length, length), alphabet=alphabet)
        self.opens = np.array([[offset not in kept for offset in range(length)] for kept in weights])
        self.weights = np.array(list(weights.values()))

    def patterns(self, longest: int) -> tuple[np.ndarray, np.ndarray]:
        return self.opens[:, :longest], np.sign(self.weights) * np.sqrt(np.abs(self.weights))


class Source:
    """A collection as one lister reads it.

    Args:
        factors: by the items' codes, a row of their factors where they are matched, and one where they are skipped.
            They are packed wide numbers. UNBOUNDED gaps need them, and are quicker with floats where those are enough.
        codes: by the items' codes, the lister's, if they do not follow from the tokens.
    """

    def __init__(
        self, lister: Lister, items: Sequences, factors: np.ndarray | None = None, codes: np.ndarray | None = None
    ) -> None:
        translation = items.translation(lister.known) if codes is None else codes
        self.items, self.digits, self.factors = items, translation + np.int32(1), factors
        self.rules = rules = lister.rules(items.longest)
        with np.errstate(over="ignore"):  # by depth, how many features there can be, and whether a prefix takes a node
            strings = (float(len(lister.tokens)) ** (rules.open_digits == 0).cumsum(axis=1)).sum(axis=0)
            strings = strings.clip(max=COUNTLESS) * (items.longest if rules.anchored or rules.repeats == SMALLER else 1)
        has_node = (rules.roots.real != 0) | (rules.shifts[1:] == 0)
        # Upper bounds by item: on its features, their nodes, those nodes' occurrences, and the symbols that are read.
        self.entries, self.nodes, self.occurrences, work = bounds = np.zeros((4, len(items)))
        _bound(items.sizes, rules, has_node, strings, bounds)
        self.total = float(self.nodes.sum())
        self.most_nodes = min(self.total, strings[has_node].sum() + items.longest)  # of the whole collection
        self.seconds = float(work.sum() * COSTS.listing_step + self.total * COSTS.listing_node) + COSTS.call
        # A batch also holds a copy of its items. This is the memory of both, counted in nodes.
        self.loads = self.nodes + items.sizes * (rules.strands / 4 if factors is None else 1)
        self.largest = float(self.loads.max(initial=1))
        self.few_patterns = rules.max_gaps <= 0 or _has_few_patterns(rules, items.longest)
        self.fits = self.few_patterns and self.largest <= MOST_NODES

    def check_patterns(self) -> None:
        if not self.few_patterns:
            raise MemoryError(
                f"an item of {self.items.longest:,} symbols has more than {MOST_PATTERNS:,} patterns to list at each "
                f"position; use fewer lengths or a smaller max_gaps"
            )

    def vocabulary_for(self, indices: np.ndarray) -> Vocabulary:
        """An empty vocabulary with room for these items, which are a small batch or a single item."""
        if (nodes := self.nodes[indices].sum()) > MOST_NODES:
            raise MemoryError(f"an item has up to {nodes:.3g} features, past the limit of {MOST_NODES:,}")
        check_memory(nodes * LISTING_BYTES, f"an item has up to {nodes:.3g} features, which take")
        return Vocabulary(int(nodes))

    def rows(
        self, indices: np.ndarray, scale: Wide, vocabulary: Vocabulary, control: np.ndarray, shares: Shares = UNSHARED
    ) -> SparseRows:
        """These items' features times their scales, with the vocabulary's nodes as columns.

        A vocabulary that `grows` must have room for the items' nodes. Otherwise what it lacks is left out.
        """
        items, rules, room = self.items.take(indices), self.rules, int(self.entries[indices].sum())
        digits = self.digits[items.codes]
        if rules.strands == 2:  # the digits of complementary bases add up to 5
            digits = np.append(digits, np.where(digits, 5 - digits, digits)[::-1])
        matches, gaps = np.zeros((2, 0), complex) if self.factors is None else self.factors.take(items.codes, axis=1)
        batch = Batch(digits, items.offsets, matches, gaps, pack(scale))
        entries = Entries(
            offsets=np.zeros(len(items) + 1, np.int64),
            nodes=np.empty(room, np.int32),
            values=np.zeros(room),
            errors=np.zeros(room * (rules.repeats == SUMMED)),
            counts=np.zeros(room * (rules.repeats != SUMMED), np.int64),
            latest=np.zeros(len(vocabulary.keys), np.int32),
        )
        depths, walks = min(len(rules.roots), items.longest) + 1, rules.max_gaps == UNBOUNDED
        width = items.longest + 1 if walks else max(min(STRETCH, STACK_CELLS // depths, items.longest), 1)
        amounts = np.full((depths, width), ONE if np.iscomplexobj(matches) else 1.0)
        stack = Stack(np.empty((depths, 1 if walks else width), np.int64), amounts, *np.empty((2, depths), np.int64))
        if walks:
            earlier, later = np.empty((2, items.total + 1), np.int64)
            neighbours = Neighbours(earlier, later, np.full(digits.max(initial=0) + 1, -1))
            list_subsequences(batch, rules, vocabulary.table, stack, neighbours, entries, control)
        else:
            hits = Hits(np.empty(width, np.int64), np.empty(width))
            list_patterns(batch, rules, vocabulary.table, stack, hits, entries, shares, control)
        count = entries.offsets[-1]
        return SparseRows(entries.offsets, entries.nodes[:count], entries.values[:count], len(vocabulary))


def _has_few_patterns(rules: Rules, longest: int) -> bool:
    """A prefix of n symbols has C(n − 1 + g, g) patterns, where g gaps still leave room for a whole feature."""
    gaps = ((n, min(rules.max_gaps, longest - max(n, rules.shortest))) for n in range(1, len(rules.roots) + 1))
    return all(total <= MOST_PATTERNS for total in accumulate(math.comb(n - 1 + g, g) for n, g in gaps))


@jit(_nrt=False)
def _bound(sizes, rules, has_node, strings, bounds):  # type: ignore[no-untyped-def]
    """Add up the bounds of a `Source` over the prefixes of n symbols, of which at most strings[n − 1] differ."""
    shortest, copies = rules.shortest, rules.strands * len(rules.factors)
    entries, nodes, counts, work = bounds[0], bounds[1], bounds[2], bounds[3]
    for item, size in enumerate(sizes):
        choices = gappings = distinct = 1.0
        max_gaps = size if rules.max_gaps == UNBOUNDED else rules.max_gaps
        nodes[item] = size * rules.anchored
        for n in range(1, min(len(strings), size) + 1 if size >= shortest else 0):
            # The ways to choose n positions that leave room for a whole feature, and to place gaps after a given start.
            choices *= (size - shortest + n if n <= shortest else size - n + 1) / n
            gappings *= (n - 1 + max_gaps) / (n - 1) if n > 1 else 1
            occurrences = copies * np.ceil(min(choices, gappings * (size + 1 - max(n, shortest)), COUNTLESS))
            work[item] += distinct * size if rules.max_gaps == UNBOUNDED else occurrences
            distinct = min(occurrences, strings[n - 1])
            entries[item] += distinct if rules.roots[n - 1].real else 0
            if has_node[n - 1]:
                nodes[item], counts[item] = nodes[item] + distinct, counts[item] + occurrences


def list_rows(
    source: Source, scale: Wide, options: Options, check: Callable[[int, np.ndarray], object]
) -> tuple[SparseRows, Vocabulary]:
    """All the items' rows. `check` sees the most nodes after each batch, and its values, and may raise to give up."""
    vocabulary, offsets, room = Vocabulary(0), np.zeros(len(source.items) + 1, np.int64), int(source.entries.sum())
    features, values = np.empty(room, np.int32), np.empty(room)

    def join(run: slice, rows: SparseRows, own: Vocabulary) -> None:
        check(len(vocabulary) + len(own), rows.values)
        offsets[run.start + 1 : run.stop + 1] = offsets[run.start] + rows.offsets[1:]
        place = slice(offsets[run.start], offsets[run.stop])
        vocabulary.add(own).take(rows.features, out=features[place], mode="clip")  # the default mode copies
        values[place] = rows.values

    list_batches(source, scale, options, lambda *batch: batch, lambda batch: join(*batch))
    for array in (features, values):
        array.resize(offsets[-1], refcheck=False)  # in place, and no view of it is left
    return SparseRows(offsets, features, values, len(vocabulary)), vocabulary


def list_batches(
    source: Source, scale: Wide, options: Options, use: Callable[..., Any], collect: Callable[[Any], Any]
) -> None:
    """Call use(items, rows, their vocabulary) for each batch on a thread, and `collect` with the results in order."""
    source.check_patterns()
    threads = options.threads_within(int(8 * LISTING_BYTES * max(BATCH_NODES, source.largest)))
    turns: SimpleQueue[None] = SimpleQueue()  # a semaphore that Ctrl-C cannot leave locked
    for _ in range(threads):
        turns.put(None)

    def work(run: slice, control: np.ndarray) -> Any:
        vocabulary = source.vocabulary_for(indices := np.arange(run.start, run.stop))
        rows = source.rows(indices, scale[run], vocabulary, control)
        return None if control[STOP] else use(run, rows, vocabulary)

    def in_turn(step: Callable[..., Any], *arguments: Any) -> Any:
        """Collecting counts as one of the threads, so it waits for a turn as the work does."""
        try:
            turns.get()
            return step(*arguments)
        finally:
            turns.put(None)

    runs, progress = batches(source.loads, BATCH_NODES), Progress(options.progress, "features")
    steps = partial(in_turn, work), runs, partial(in_turn, collect)
    run_each(*steps, threads=threads, seconds=source.seconds, progress=progress)


def named_features(lister: Lister, items: Any, scale: Callable[[], Wide], way_out: str) -> tuple[csr_array, list[Any]]:
    """A column for each feature that occurs, in the order in which they first do. A refusal names the `way_out`."""
    from scipy.sparse import csr_array

    source = lister.source(items)
    source.check_patterns()
    count, nodes = int(source.entries.sum()), int(source.most_nodes)
    size = 40 * count + 2 * NODE_BYTES * nodes + min(count, nodes) * (64 + 8 * len(source.rules.roots))
    check_listable(count, size * (1 + nodes // MOST_NODES), way_out)
    rows, vocabulary = list_rows(source, scale(), resolve_options({}, {}), lambda *_: None)
    used = np.zeros(rows.width, bool)
    used[rows.features] = True
    columns = (used.cumsum(dtype=np.int32) - 1)[rows.features]
    matrix = csr_array((rows.values, columns, rows.offsets), (len(items), np.count_nonzero(used)))
    matrix.sort_indices()
    return matrix, lister.names(vocabulary, np.flatnonzero(used))


def root_weights(lengths: Lengths, match_decay: float, longest: int) -> Wide:
    """sqrt(weight[n]) · match_decay^n at index n − 1: the value of one occurrence of n symbols without gaps.

    The result is shared, so do not write to it.
    """
    return _root_weights(lengths, match_decay, int(min(longest, lengths.high)))


@lru_cache(maxsize=32)
def _root_weights(lengths: Lengths, match_decay: float, longest: int) -> Wide:
    weights = lengths.weights(longest)
    return Wide.of(weights).sqrt() * Wide.of(match_decay) ** np.arange(1, len(weights) + 1)
