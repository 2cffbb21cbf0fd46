"""What every way of listing features has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from gapkernel.backends.listing.vocabulary import MOST_NODES, NODE_BYTES, Vocabulary
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.cached import cached_property
from gapkernel.core.lengths import Lengths
from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.encoding.sequences import Sequences
from gapkernel.numerics.wide import Wide

LISTING_BYTES = NODE_BYTES + 24  # for a node while it is listed: its place in the vocabulary, and its entry

TokenWeights = Callable[[list[Any]], tuple[np.ndarray, np.ndarray]]  # the factors of a match and of a gap, by code


@dataclass(frozen=True, eq=False)
class Source:
    """A collection as one lister reads it. The last three fields are upper bounds, by item."""

    items: Sequences
    digits: np.ndarray  # by code: the token's digit, or 0 if the lister has none for it
    token_weights: np.ndarray  # by [0 for a match or 1 for a gap, code]; it may be empty if all tokens weigh the same
    entries: np.ndarray  # the features of the item
    nodes: np.ndarray  # the nodes that it adds to a vocabulary, which are at least as many
    steps: np.ndarray  # the work of listing it

    @cached_property
    def total(self) -> float:
        """The nodes of all the items, if they shared none."""
        return float(self.nodes.sum())

    @cached_property
    def largest(self) -> float:
        """The most nodes of one item."""
        return float(self.nodes.max(initial=1))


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
