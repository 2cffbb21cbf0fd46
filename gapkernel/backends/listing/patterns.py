"""Listing the features that are the symbols at fixed offsets from a position: substrings, with or without gaps."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.listing.lister import Lister, Source, TokenWeights
from gapkernel.backends.listing.occurrences import APART, list_occurrences
from gapkernel.backends.listing.steps import (
    AFTER,
    DEPTH,
    MOST_STEPS,
    OFFSET,
    SPAN,
    SYMBOLS,
    Steps,
    count_gapped_steps,
    gapped_steps,
    window_steps,
)
from gapkernel.backends.listing.vocabulary import LINK_BITS, START_BITS, Vocabulary
from gapkernel.backends.repeats import SMALLER, SUMMED
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.core.lengths import Lengths
from gapkernel.core.tile import STOP
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.numerics.wide import Wide

STRETCH, STACK_CELLS = 256, 2**14  # positions that take a step together, and the most of those over all depths
PLAIN_EXPONENT = 300  # features within 2 to the ± this can be squared and summed without a scale


class Occurrences(NamedTuple):
    rows: SparseRows
    tallies: np.ndarray  # by entry, as `list_occurrences` leaves them
    peaks: np.ndarray  # by item, the largest exponent of one occurrence's value, before the scale


class PatternLister(Lister):
    """With an `alphabet`, its symbols replace `tokens`, and no pattern covers any other symbol.

    If the alphabet is stranded, the features are those of K(s, t) + K(s, reverse complement of t).
    """

    repeats = SUMMED
    anchored = False
    token_weights: TokenWeights | None = None

    def __init__(self, tokens: list[Any], alphabet: Alphabet | None) -> None:
        super().__init__(tokens if alphabet is None else list(alphabet.symbols))
        self.barriers, self.strands = alphabet is not None, 2 if alphabet and alphabet.stranded else 1

    @abstractmethod
    def steps(self, longest: int) -> Steps:
        """The patterns that fit in items no longer than `longest`."""

    def source(self, items: Sequences) -> Source:
        steps, (emits, links) = self.steps(items.longest), self._looked_up(items.longest)

        def times(chosen: np.ndarray | slice, merged: bool) -> np.ndarray:
            """For each item, how often it reaches the chosen steps, or with `merged` how many nodes that makes."""
            spans = np.bincount(steps.table[chosen, SPAN], minlength=1).cumsum(dtype=np.float64)
            within = items.sizes.clip(max=len(spans) - 1)
            reached = self.strands * (spans.cumsum()[within] + (items.sizes - within) * spans[-1])
            return reached.clip(max=self._kinds(steps, chosen)) if merged else reached

        merges = not self.anchored and self.repeats not in (SMALLER, APART)
        nodes = times(emits | links, merges) + self.anchored * items.sizes
        weights = np.array(self.token_weights(items.tokens)) if self.token_weights else np.zeros((2, 0))
        return Source(items, self.digits(items), weights, times(emits, merges), nodes, times(slice(None), False))

    def most_nodes(self, source: Source) -> float:
        longest = source.items.longest
        kinds = self._kinds(self.steps(longest), np.logical_or(*self._looked_up(longest))) + self.anchored
        return min(super().most_nodes(source), kinds * (longest if self.anchored or self.repeats == SMALLER else 1))

    def rows(
        self, source: Source, indices: np.ndarray, scale: Wide, vocabulary: Vocabulary, grows: bool, control: np.ndarray
    ) -> SparseRows:
        return self.occurrences(source, indices, scale, vocabulary, grows, control).rows

    def occurrences(
        self, source: Source, indices: np.ndarray, scale: Wide, vocabulary: Vocabulary, grows: bool, control: np.ndarray
    ) -> Occurrences:
        """`rows`, with what else the compiled loop finds."""
        items, room = source.items, int(source.entries[indices].sum())
        steps = self.steps(items.longest)
        shifts = self._shifts(steps)
        if self.strands == 2:  # both strands of both items meet, which makes twice the kernel
            scale = scale * Wide.of(0.5).sqrt()
        ends, peaks = np.zeros(len(indices) + 1, np.int64), np.zeros(len(indices), np.int64)
        nodes, values, tallies = np.empty(room, np.int32), np.zeros(room), np.zeros(room)
        longest = int(items.sizes[indices].max(initial=0))
        depths = min(len(shifts), longest + 1)
        shape = depths, max(min(STRETCH, STACK_CELLS // depths, longest), 1)
        scratch = (
            np.zeros(len(vocabulary.keys), np.int32), np.empty((2, longest), np.int32), np.empty(shape, np.int64),
            np.ones(shape), np.zeros(shape, np.int64), np.zeros(depths, np.int64), np.empty(shape[1], np.int64),
            np.empty(shape[1]),
        )  # fmt: skip
        list_occurrences(
            items.codes, items.offsets, indices, source.digits, source.token_weights,
            np.array(scale.mantissa), np.array(scale.exponent), steps.table, steps.factors.mantissa,
            steps.factors.exponent, shifts, len(self.known.tokens) + 1, self.repeats, self.strands, self.barriers,
            self.anchored, vocabulary.keys, vocabulary.slots, grows, *scratch, control, ends, nodes, values, tallies,
            peaks,
        )  # fmt: skip
        count = ends[-1]
        return Occurrences(SparseRows(ends, nodes[:count], values[:count], len(vocabulary)), tallies[:count], peaks)

    def squared_norms(self, source: Source, indices: np.ndarray, control: np.ndarray) -> Wide:
        """The sum of each item's squared features."""
        vocabulary, units = self.vocabulary_for(source, indices), np.zeros(len(indices), np.int64)
        rows, _, peaks = self.occurrences(source, indices, Wide.ones(len(indices)), vocabulary, True, control)
        filled = np.diff(rows.offsets) > 0
        if np.abs(peaks[filled]).max(initial=0) > PLAIN_EXPONENT:
            units[filled] = peaks[filled]
            rows = self.rows(source, indices, Wide.of(1.0, -units), vocabulary, True, control)
        sums = np.zeros(len(indices))
        if not control[STOP]:
            sums[filled] = np.add.reduceat(np.square(rows.values, out=rows.values), rows.offsets[:-1][filled])
        return Wide.of(sums, 2 * units)

    def name(self, tokens: tuple, mark: int) -> Any:
        if self.anchored:
            return mark, tokens
        return (tokens, max(mark, 1)) if self.repeats == SMALLER else tokens

    def _shifts(self, steps: Steps) -> np.ndarray:
        """For each depth and the one after the last, the place of its digit in its key."""
        depths, first = np.arange(steps.table[:, DEPTH].max(initial=0) + 2), START_BITS // self.digit_bits
        if self.anchored:
            first = 0
        return self.digit_bits * np.where(depths < first, depths, (depths - first) % (LINK_BITS // self.digit_bits))

    def _looked_up(self, longest: int) -> tuple[np.ndarray, np.ndarray]:
        """By step, whether it ends a feature, and whether it ends a key that longer features continue."""
        steps = self.steps(longest)
        continued = steps.table[:, AFTER] > np.arange(1, len(steps.table) + 1)
        return steps.factors.mantissa != 0, continued & (self._shifts(steps)[steps.table[:, DEPTH] + 1] == 0)

    def _kinds(self, steps: Steps, chosen: np.ndarray | slice) -> float:
        """How many strings the chosen steps can spell. A step after a gap spells the same ones as that without."""
        table = steps.table[chosen]
        symbols = table[table[:, OFFSET] == table[:, DEPTH], SYMBOLS]
        with np.errstate(over="ignore"):
            return float((float(len(self.known.tokens)) ** symbols).sum())


class SubstringLister(PatternLister):
    """The substrings of these lengths, which may skip `max_gaps` symbols in all.

    An occurrence of n symbols that skips g has the value sqrt(weight[n]) · match_decay^n · decay^g. `token_weights`
    multiply that by a factor for each matched and each skipped token. With `anchored`, equal substrings at different
    positions are different features, named (position, tokens).
    """

    def __init__(
        self, tokens: list[Any], lengths: Lengths, match_decay: float = 1.0, *, max_gaps: int = 0, decay: float = 1.0,
        token_weights: TokenWeights | None = None, repeats: int = SUMMED, anchored: bool = False,
        alphabet: Alphabet | None = None,
    ) -> None:  # fmt: skip
        super().__init__(tokens, alphabet)
        self.lengths, self.match_decay, self.max_gaps, self.decay = lengths, match_decay, max_gaps, decay
        self.token_weights, self.repeats, self.anchored = token_weights, repeats, anchored

    def holds(self, items: Sequences) -> bool:
        """Whether the patterns that fit in these items are few enough to be laid out."""
        return count_gapped_steps(self.lengths, self.max_gaps, items.longest) <= MOST_STEPS

    def source(self, items: Sequences) -> Source:
        if not self.holds(items):
            raise MemoryError(
                f"an item of {items.longest:,} symbols has more than {MOST_STEPS:,} patterns to list at each position; "
                f"use fewer lengths" + " or a smaller max_gaps" * (self.max_gaps > 0)
            )
        return super().source(items)

    def steps(self, longest: int) -> Steps:
        longest = int(min(longest, self.lengths.high + self.max_gaps))  # all longer items share the cached steps
        return gapped_steps(self.lengths, self.max_gaps, self.decay, self.match_decay, longest)


class WindowLister(PatternLister):
    """K = Σ weights[kept] · (the pairs of windows of `length` symbols that agree at the positions `kept`).

    A feature is named by its window, with None at each open position. A weight may be negative. With a stranded
    alphabet, each pattern must weigh as much as its mirror image.
    """

    def __init__(
        self, tokens: list[Any], length: int, weights: Mapping[tuple[int, ...], float], alphabet: Alphabet | None = None
    ) -> None:
        super().__init__(tokens, alphabet)
        self._steps, self.signed = window_steps(length, weights), min(weights.values(), default=0) < 0

    def steps(self, longest: int) -> Steps:
        return self._steps
