"""What every way of listing features has in common, and the listing of a whole collection on several threads.

Items are listed in batches, each over a small vocabulary of its own that stays in the CPU's cache. Only a batch's
distinct features are then sought in the large one. Batches join it in order, so threads change no number.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.vocabulary import MOST_NODES, NODE_BYTES, Vocabulary
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.cached import cached_property
from gapkernel.core.lengths import Lengths
from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.core.options import Options, resolve_options
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import STOP
from gapkernel.encoding.sequences import Sequences
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BATCH_NODES = 2**16  # the vocabulary of a batch then takes about 1 MB
LISTING_BYTES = NODE_BYTES + 24  # for a node while it is listed: its place in the vocabulary, and its entry

MATCH, GAP = range(2)  # a token has one factor for where it is matched, and one for where it is skipped

WeighTokens = Callable[[list[Any]], tuple[np.ndarray, np.ndarray]]  # those two factors, for each of the tokens


class Batch(NamedTuple):
    """Some items of a `Source`, as compiled code sees them."""

    codes: np.ndarray
    offsets: np.ndarray
    digits: np.ndarray
    token_weights: np.ndarray
    indices: np.ndarray
    scales: np.ndarray  # the features of item indices[i] are multiplied by scales[i] · 2^scale_exponents[i]
    scale_exponents: np.ndarray


class Entries(NamedTuple):
    """Room for a batch's rows. Row i is the entries from offsets[i] to offsets[i + 1]."""

    offsets: np.ndarray
    nodes: np.ndarray
    values: np.ndarray

    def rows(self, vocabulary: Vocabulary) -> SparseRows:
        count = self.offsets[-1]
        return SparseRows(self.offsets, self.nodes[:count], self.values[:count], len(vocabulary))


@dataclass(frozen=True, eq=False)
class Source:
    """A collection as one lister reads it. The last three fields are upper bounds, by item."""

    items: Sequences
    digits: np.ndarray  # by code: the token's digit, or 0 if the lister has none for it
    token_weights: np.ndarray  # by [MATCH or GAP, code]; it may be empty if all tokens weigh the same
    entries: np.ndarray  # the features of the item
    nodes: np.ndarray  # the nodes that it adds to a vocabulary, which are at least as many
    work: np.ndarray  # the symbols that listing it reads

    @cached_property
    def total(self) -> float:
        """The nodes of all the items, if they shared none."""
        return float(self.nodes.sum())

    @cached_property
    def largest(self) -> float:
        """The most nodes of one item."""
        return float(self.nodes.max(initial=1))

    @property
    def seconds(self) -> float:
        """An estimate of the time to list all the items."""
        return float(self.work.sum() * COSTS.listing_step + self.total * COSTS.listing_node) + COSTS.call

    def batch(self, indices: np.ndarray, scale: Wide) -> tuple[Batch, Entries]:
        """These items, and room for their rows."""
        room, scales = int(self.entries[indices].sum()), (np.array(scale.mantissa), np.array(scale.exponent))
        batch = Batch(self.items.codes, self.items.offsets, self.digits, self.token_weights, indices, *scales)
        return batch, Entries(np.zeros(len(indices) + 1, np.int64), np.empty(room, np.int32), np.zeros(room))


class Lister(ABC):
    """Lists the features that can be spelt with `tokens`. It keeps no items, and can read any collection."""

    signed = False  # whether a feature with negative values is subtracted from the kernel
    named = True  # whether the features are those that `kernel.features` names

    def __init__(self, tokens: list[Any]) -> None:
        self.known = Sequences(np.zeros(0, np.int32), np.zeros(0, np.int64), tokens)
        self.digit_bits = (len(tokens) + 1).bit_length()  # the digit after the last token's is an open position

    @abstractmethod
    def source(self, items: Any) -> Source:
        """These items, ready to be listed. It takes no more than linear time."""

    @abstractmethod
    def rows(
        self, source: Source, indices: np.ndarray, scale: Wide, vocabulary: Vocabulary, grows: bool, control: np.ndarray
    ) -> SparseRows:
        """These items' features times their scales, with the vocabulary's nodes as columns.

        A vocabulary that `grows` must have room for the items' nodes. Otherwise what it lacks is left out.
        """

    def most_nodes(self, source: Source) -> float:
        """A bound on the vocabulary of the whole collection."""
        return source.total

    def fresh_rows(
        self, source: Source, indices: np.ndarray, scale: Wide, control: np.ndarray
    ) -> tuple[SparseRows, Vocabulary]:
        """`rows` over a vocabulary of their own."""
        vocabulary = self.vocabulary_for(source, indices)
        return self.rows(source, indices, scale, vocabulary, True, control), vocabulary

    def vocabulary_for(self, source: Source, indices: np.ndarray) -> Vocabulary:
        """An empty vocabulary with room for these items, which are a small batch or a single item."""
        if (nodes := source.nodes[indices].sum()) > MOST_NODES:
            raise MemoryError(f"an item has up to {nodes:.3g} features, past the limit of {MOST_NODES:,}")
        if nodes * LISTING_BYTES > ALWAYS_FITS and nodes * LISTING_BYTES > (free := available_memory()):
            raise MemoryError(
                f"an item has up to {nodes:.3g} features, which take {format_bytes(nodes * LISTING_BYTES)}, and "
                f"{format_bytes(free)} of memory is available"
            )
        return Vocabulary(int(nodes))

    def names(self, vocabulary: Vocabulary, nodes: np.ndarray) -> list[Any]:
        """The features' names: tuples of tokens, with None for an open position."""
        return [self.name(*spelt) for spelt in vocabulary.spell(nodes, self.digit_bits, [*self.known.tokens, None])]

    def name(self, tokens: tuple, mark: int) -> Any:
        return tokens

    def digits(self, items: Sequences) -> np.ndarray:
        return items.translation(self.known) + np.int32(1)


def list_rows(
    lister: Lister, source: Source, scale: Wide, options: Options, check: Callable[[int, np.ndarray], object]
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

    list_batches(lister, source, scale, options, lambda *batch: batch, lambda batch: join(*batch))
    for array in (features, values):
        array.resize(offsets[-1], refcheck=False)  # in place, and no view of it is left
    return SparseRows(offsets, features, values, len(vocabulary)), vocabulary


def list_batches(
    lister: Lister,
    source: Source,
    scale: Wide,
    options: Options,
    use: Callable[..., Any],
    collect: Callable[[Any], Any],
) -> None:
    """Call use(items, rows, their vocabulary) for each batch on a thread, and `collect` with the results in order."""
    threads = options.threads
    if options.max_memory is not None:
        threads = int(max(min(threads, options.max_memory / 8 / LISTING_BYTES / max(BATCH_NODES, source.largest)), 1))
    working = threading.Semaphore(threads)  # collecting counts as one of the threads

    def work(run: slice, control: np.ndarray) -> Any:
        with working:
            rows, vocabulary = lister.fresh_rows(source, np.arange(run.start, run.stop), scale[run], control)
            return None if control[STOP] else use(run, rows, vocabulary)

    def collect_in_turn(result: Any) -> None:
        with working:
            collect(result)

    runs, progress = batches(source.nodes, BATCH_NODES), Progress(options.progress, "features")
    run_each(work, runs, collect_in_turn, threads=threads, seconds=source.seconds, progress=progress)


def named_size(lister: Lister, items: Any, longest_name: int) -> tuple[int, int]:
    """Upper bounds on the number of values, and on the bytes that they take with names of up to so many tokens."""
    source = lister.source(items)
    count, nodes = int(source.entries.sum()), int(lister.most_nodes(source))
    names = min(count, nodes) * (64 + 8 * longest_name)
    return count, (40 * count + 2 * NODE_BYTES * nodes + names) * (1 + nodes // MOST_NODES)


def named_features(lister: Lister, items: Any, scale: Wide) -> tuple[csr_array, list[Any]]:
    """A column for each feature that occurs, in the order in which they first do."""
    from scipy.sparse import csr_array

    rows, vocabulary = list_rows(lister, lister.source(items), scale, resolve_options({}, {}), lambda *_: None)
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


def unit_exponents(roots: Wide, sizes: np.ndarray) -> np.ndarray:
    """For items of these sizes, the exponent of the largest of the `roots` that each is long enough for.

    Each length that an item has adds at least its root's square to the item's self-value. So in these units, nothing
    that matters can underflow.
    """
    exponents = np.where(roots.mantissa, roots.exponent, roots.exponent.min(initial=0))
    return np.maximum.accumulate(np.append(exponents.min(initial=0), exponents))[np.minimum(sizes, len(roots))]


def batches(sizes: np.ndarray, most: float) -> list[slice]:
    """Runs of items whose sizes add up to no more than `most`. A larger item is a run of its own."""
    ends, runs = sizes.cumsum(), [slice(0, 0)]
    while (start := runs[-1].stop) < len(sizes):
        stop = int(np.searchsorted(ends, ends[start] - sizes[start] + most, "right"))
        runs.append(slice(start, max(stop, start + 1)))
    return runs[1:]
