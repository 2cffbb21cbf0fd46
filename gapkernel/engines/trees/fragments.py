"""The tree kernels' features: every fragment of some trees with its weight, and the feature map of `Subtree`.

Run `listing_cost` and `list_fragments` under `unbounded`. For the map, a forest's numbers for its distinct subtrees are
the tokens.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from itertools import product
from math import prod
from typing import Any

import numpy as np

from gapkernel.backends.listing.lister import Lister, Source
from gapkernel.backends.listing.vocabulary import Vocabulary
from gapkernel.core.lengths import Lengths
from gapkernel.encoding.trees import show_label
from gapkernel.engines.trees.forest import Forest, Subtrees
from gapkernel.engines.trees.walk import TreeRecurrence
from gapkernel.numerics.compiled import pack
from gapkernel.numerics.wide import Wide

Entry = tuple[Any, ...]  # (label, child, ...), where a child is the number of an earlier entry
Weighted = dict[int, Decimal]  # by fragment
ZERO, ONE = Decimal(0), Decimal(1)


class Fragments(dict[Entry, int]):
    """A number for each distinct fragment."""

    def add(self, entry: Entry) -> int:
        return self.setdefault(entry, len(self))

    def names(self) -> list[str]:
        """The bracketed form of each."""
        inside: list[str] = []  # as it stands in its parent, where a leaf needs no brackets
        for label, *children in self:
            text = " ".join([show_label(label), *map(inside.__getitem__, children)])
            inside.append(f"({text})" if children else text)
        return [name if len(entry) > 1 else f"({name})" for name, entry in zip(inside, self, strict=True)]


def listing_cost(recurrence: TreeRecurrence, trees: Forest) -> tuple[Decimal, Decimal]:
    """Bounds on the number of features over all the trees, and on the bytes that listing and naming them takes."""
    entries = trees.subtrees.entries()
    distinct: list[Decimal] = []  # the fragments at each subtree's root
    held = ZERO
    for (_, *children), size in zip(entries, trees.subtrees.sizes.tolist(), strict=True):
        total = work = ONE
        if recurrence.partial:
            ending: dict[int, Decimal] = {}  # the sequences of fragments that end in each distinct child
            for child in children:
                longer = total * distinct[child]
                total, work, ending[child] = total + longer - ending.get(child, 0), work + longer, longer
        elif recurrence.match == "production":
            total = work = prod((1 + distinct[c] for c in children if len(entries[c]) > 1), start=ONE)
        distinct.append(total)
        held += work * (400 + 8 * size)
    count = sum((distinct[subtree] for tree in range(len(trees)) for subtree in set(trees.nodes[tree].tolist())), ZERO)
    return count, 32 * count + held


def list_fragments(recurrence: TreeRecurrence, trees: Forest, fragments: Fragments) -> Iterator[Weighted]:
    """The raw features of each tree. Its fragments are added to `fragments`, which numbers them."""
    entries, rooted = trees.subtrees.entries(), list[Weighted]()
    for entry in entries:
        grow = _partial if recurrence.partial else _whole
        rooted.append(grow(recurrence, entry, entries, rooted, fragments))
    for tree in range(len(trees)):
        features: Weighted = defaultdict(Decimal)
        for subtree, times in sorted(Counter(trees.nodes[tree].tolist()).items()):
            if recurrence.leaves or len(entries[subtree]) > 1:
                for fragment, weight in rooted[subtree].items():
                    features[fragment] += times * weight
        yield features


def _whole(
    recurrence: TreeRecurrence, entry: Entry, entries: list[Entry], rooted: list[Weighted], fragments: Fragments
) -> Weighted:
    """The fragments at a node that keep productions whole: each child is grown, or stays a bare label."""
    choices = []
    for child in entry[1:]:
        leaf = len(entries[child]) == 1
        bare = [(fragments.add(entries[child][:1]), ONE)] if leaf or recurrence.match == "production" else []
        choices.append(bare if leaf else [*bare, *rooted[child].items()])
    gain = Decimal(recurrence.decay).sqrt()
    return {
        fragments.add((entry[0], *(child for child, _ in chosen))): prod((weight for _, weight in chosen), start=gain)
        for chosen in product(*choices)
    }


def _partial(
    recurrence: TreeRecurrence, entry: Entry, entries: list[Entry], rooted: list[Weighted], fragments: Fragments
) -> Weighted:
    """The fragments at a node that keep any subsequence of its children."""
    decay, gain = Decimal(recurrence.decay), Decimal(recurrence.depth_decay).sqrt()
    totals = defaultdict(Decimal, {entry[:1]: decay})
    reaching: dict[Entry, Decimal] = {}  # what ends before this child, with the decay of the children skipped since
    for child in entry[1:]:
        ending = {
            (*start, fragment): before * weight
            for start, before in [(entry[:1], ONE), *reaching.items()]
            for fragment, weight in rooted[child].items()
        }
        reaching = {start: decay * before for start, before in reaching.items()}
        for grown, weight in ending.items():
            reaching[grown] = reaching.get(grown, ZERO) + weight
            totals[grown] += weight
    return {fragments.add(grown): gain * weight for grown, weight in totals.items()}


class SubtreeLister(Lister):
    """A tree is read as the sequence of the subtrees at its nodes. Each weighs sqrt(decay) for each inner node."""

    def __init__(self, recurrence: TreeRecurrence, subtrees: Subtrees) -> None:
        super().__init__(range(len(subtrees)), Lengths(1, 1))  # type: ignore[arg-type]
        self.recurrence, self.subtrees = recurrence, subtrees

    def source(self, trees: Forest) -> Source:
        inner = trees.subtrees.inner_nodes
        with np.errstate(under="ignore"):  # a subtree that underflows holds a smaller one, which far outweighs it
            weights = self.recurrence.decay ** (inner.clip(1) / 2) * ((inner > 0) | self.recurrence.leaves)
        codes = trees.subtrees.codes_in(self.subtrees, "subtree")
        return Source(self, trees.nodes, pack(Wide.of([weights, weights])), codes)

    def names(self, vocabulary: Vocabulary, nodes: np.ndarray) -> list[Any]:
        """The subtrees in brackets."""
        return [str(self.subtrees.tree(subtree)) for (subtree,) in super().names(vocabulary, nodes)]
