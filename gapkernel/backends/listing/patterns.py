"""Listing the features that are the symbols at fixed offsets from a position: substrings, with or without gaps."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import lru_cache
from math import comb
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.listing.lister import Lister, Source, WeighTokens, root_weights
from gapkernel.backends.listing.occurrences import (
    APART,
    ONCE,
    SMALLER,
    STEP,
    SUMMED,
    Details,
    Patterns,
    Scratch,
    Stack,
    list_occurrences,
)
from gapkernel.backends.listing.vocabulary import LINK_BITS, START_BITS, Vocabulary
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.core.lengths import Lengths
from gapkernel.core.tile import STOP
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.numerics.wide import Wide

STRETCH, STACK_CELLS = 256, 2**14  # positions that take a step together, and the most of those over all depths
PLAIN_EXPONENT = 300  # features within 2 to the ± this can be squared and summed without a scale
MOST_STEPS = 2**19  # they are laid out in Python, in under a second


class Steps(NamedTuple):
    table: np.ndarray  # of STEP, in preorder
    factors: Wide  # the value of one occurrence of the pattern that ends at each step, or 0 if none does


class PatternLister(Lister):
    """With an `alphabet`, its symbols replace `tokens`, and no pattern covers any other symbol.

    If the alphabet is stranded, the features are those of K(s, t) + K(s, reverse complement of t).
    """

    repeats = SUMMED
    anchored = False
    token_weights: WeighTokens | None = None

    def __init__(self, tokens: list[Any], alphabet: Alphabet | None) -> None:
        super().__init__(tokens if alphabet is None else list(alphabet.symbols))
        self.barriers, self.strands = alphabet is not None, 2 if alphabet and alphabet.stranded else 1

    @abstractmethod
    def steps(self, longest: int) -> Steps:
        """The patterns that fit in items no longer than `longest`."""

    def source(self, items: Sequences) -> Source:
        steps, (emits, links) = self.steps(items.longest), self._looked_up(items.longest)

        def times(chosen: np.ndarray | slice, merged: bool) -> np.ndarray:
            """For each item, the positions at which it takes the chosen steps, summed over those steps.

            With `merged`, equal strings count once, so the number of possible strings is a bound too.
            """
            # spans[n] steps fit in n symbols, and a position has from 1 to all of the item's symbols ahead of it.
            spans = np.bincount(steps.table["span"][chosen], minlength=1).cumsum(dtype=np.float64)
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
        return self.occurrences(source, indices, scale, vocabulary, grows, control)[0]

    def occurrences(
        self, source: Source, indices: np.ndarray, scale: Wide, vocabulary: Vocabulary, grows: bool, control: np.ndarray
    ) -> tuple[SparseRows, Details]:
        """`rows`, with what else the compiled loop finds."""
        if self.strands == 2:  # both strands of both items meet, which makes twice the kernel
            scale = scale * Wide.of(0.5).sqrt()
        steps, (batch, entries) = self.steps(source.items.longest), source.batch(indices, scale)
        patterns = Patterns(
            steps.table, steps.factors.mantissa, steps.factors.exponent, self._shifts(steps),
            len(self.known.tokens) + 1, self.repeats, self.strands, self.barriers, self.anchored,
        )  # fmt: skip
        room, longest = len(entries.nodes), int(source.items.sizes[indices].max(initial=0))
        depths = min(len(patterns.shifts), longest + 1)
        shape = depths, (stretch := max(min(STRETCH, STACK_CELLS // depths, longest), 1))
        stack = Stack(np.empty(shape, np.int64), np.ones(shape), np.zeros(shape, np.int64), np.zeros(depths, np.int64))
        text, reach = np.empty((2, longest), np.int32)
        latest = np.zeros(len(vocabulary.keys), np.int32)
        scratch = Scratch(text, reach, np.empty(stretch, np.int64), np.empty(stretch), latest)
        details = Details(
            peaks=np.zeros(len(indices), np.int64),
            errors=np.zeros(room * (self.repeats == SUMMED)),
            counts=np.zeros(room * (self.repeats in (ONCE, SMALLER)), np.int64),
            origins=np.zeros(room * (self.repeats == APART), np.int64),
        )
        list_occurrences(batch, patterns, vocabulary.table(grows), stack, scratch, control, entries, details)
        return entries.rows(vocabulary), details

    def squared_norms(self, source: Source, indices: np.ndarray, control: np.ndarray) -> Wide:
        """The sum of each item's squared features."""
        vocabulary, units = self.vocabulary_for(source, indices), np.zeros(len(indices), np.int64)
        rows, details = self.occurrences(source, indices, Wide.ones(len(indices)), vocabulary, True, control)
        filled = np.diff(rows.offsets) > 0
        if np.abs(details.peaks[filled]).max(initial=0) > PLAIN_EXPONENT:
            units[filled] = details.peaks[filled]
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
        depths, first = np.arange(steps.table["depth"].max(initial=0) + 2), START_BITS // self.digit_bits
        if self.anchored:
            first = 0
        return self.digit_bits * np.where(depths < first, depths, (depths - first) % (LINK_BITS // self.digit_bits))

    def _looked_up(self, longest: int) -> tuple[np.ndarray, np.ndarray]:
        """By step, whether it ends a feature, and whether it ends a key that longer features continue."""
        steps = self.steps(longest)
        continued = steps.table["after"] > np.arange(1, len(steps.table) + 1)
        return steps.factors.mantissa != 0, continued & (self._shifts(steps)[steps.table["depth"] + 1] == 0)

    def _kinds(self, steps: Steps, chosen: np.ndarray | slice) -> float:
        """How many strings the chosen steps can spell. A step after a gap spells the same ones as that without."""
        table = steps.table[chosen]
        symbols = table["symbols"][table["offset"] == table["depth"]]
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
        token_weights: WeighTokens | None = None, repeats: int = SUMMED, anchored: bool = False,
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


def count_gapped_steps(lengths: Lengths, max_gaps: int, longest: int) -> int:
    """The number of `gapped_steps`, or any number past MOST_STEPS."""
    total = 0
    for depth, gaps in enumerate(_most_gaps(lengths, max_gaps, longest)):
        total += comb(depth + gaps, depth)
        if total > MOST_STEPS:
            break
    return total


@lru_cache(maxsize=4)
def gapped_steps(lengths: Lengths, max_gaps: int, decay: float, match_decay: float, longest: int) -> Steps:
    """The subsequences that skip at most `max_gaps` symbols, in items no longer than `longest`."""
    most, rows = list(_most_gaps(lengths, max_gaps, longest)), []
    waiting = [(0, 0)] if most else []
    while waiting:
        depth, gaps = waiting.pop()
        rows.append((depth, depth + gaps, max(depth + 1, lengths.low) + gaps, depth + 1, 0, 0))
        if depth + 1 < len(most):
            waiting += [(depth + 1, more) for more in range(most[depth + 1], gaps - 1, -1)]
    table = _linked(rows)
    depths, gaps = table["depth"], table["offset"] - table["depth"]
    roots = root_weights(lengths, match_decay, longest)
    return Steps(table, roots[depths] * (Wide.of(decay) ** np.arange(gaps.max(initial=0) + 1))[gaps])


def window_steps(length: int, weights: Mapping[tuple[int, ...], float]) -> Steps:
    """Whole windows of `length` symbols. A pattern keeps the positions in its key, and leaves the others open."""
    masks = {tuple(offset not in kept for offset in range(length)): weight for kept, weight in weights.items()}
    rows, ends, previous = [], {}, tuple[bool, ...]()
    for mask in sorted(masks):
        shared = next((depth for depth, is_open in enumerate(previous) if is_open != mask[depth]), 0)
        rows += [(d, d, length, mask[: d + 1].count(False), mask[d], 0) for d in range(shared, length)]
        ends[len(rows) - 1], previous = masks[mask], mask
    signed = np.zeros(len(rows))
    signed[list(ends)] = list(ends.values())
    return Steps(_linked(rows), Wide.of(np.sign(signed) * np.sqrt(np.abs(signed))))


def _most_gaps(lengths: Lengths, max_gaps: int, longest: int) -> Iterator[int]:
    """For each depth, the most gaps that leave room for a whole pattern."""
    for depth in range(len(lengths.weights(longest))):
        yield min(max_gaps, longest - max(depth + 1, lengths.low))


def _linked(rows: list) -> np.ndarray:
    """The table of these steps, which are tuples of the fields of STEP, with `after` filled in."""
    table, after, above = np.array(rows, STEP), [len(rows)] * len(rows), list[int]()
    for step, depth in enumerate(table["depth"].tolist()):
        while len(above) > depth:
            after[above.pop()] = step
        above.append(step)
    table["after"] = after
    return table
