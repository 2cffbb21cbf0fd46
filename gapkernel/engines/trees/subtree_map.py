"""The feature map of the subtree kernel. A forest numbers its distinct subtrees, and those numbers are the tokens."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gapkernel.backends.listing.lister import Source
from gapkernel.backends.listing.patterns import SubstringLister
from gapkernel.backends.listing.sparse_map import sparse_map
from gapkernel.backends.listing.vocabulary import Vocabulary
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.lengths import Lengths
from gapkernel.core.options import Options
from gapkernel.encoding.forest import Forest, Subtrees
from gapkernel.engines.trees.fragments.listing import Fragments
from gapkernel.engines.trees.recurrence import TreeRecurrence
from gapkernel.jit import jit


def subtree_map(recurrence: TreeRecurrence, trees: Forest, options: Options) -> FeatureMap | None:
    return sparse_map(SubtreeLister(recurrence, trees.subtrees), trees, options)


class SubtreeLister(SubstringLister):
    """A tree is read as the sequence of the subtrees at its nodes. Each weighs sqrt(decay) for each inner node."""

    def __init__(self, recurrence: TreeRecurrence, subtrees: Subtrees) -> None:
        super().__init__(range(len(subtrees)), Lengths(1, 1))  # type: ignore[arg-type]
        self.recurrence, self.subtrees = recurrence, subtrees

    def source(self, trees: Forest) -> Source:  # type: ignore[override]
        children, inner = trees.subtrees.children, np.zeros(len(trees.subtrees))
        _count_inner_nodes(children.offsets, children.codes, inner)
        with np.errstate(under="ignore"):  # a subtree that underflows holds a smaller one, which far outweighs it
            weights = self.recurrence.decay ** (inner.clip(1) / 2) * ((inner > 0) | self.recurrence.leaves)
        digits = trees.subtrees.codes_in(self.subtrees, "subtree") + np.int32(1)
        return replace(super().source(trees.nodes), digits=digits, token_weights=np.stack([weights, weights]))

    def names(self, vocabulary: Vocabulary, nodes: np.ndarray) -> list[Any]:
        """The subtrees in brackets."""
        wanted, table = [subtree for (subtree,) in super().names(vocabulary, nodes)], self.subtrees
        needed, waiting = set(wanted), list(wanted)
        while waiting:
            children = set(table.children[waiting.pop()].tolist()) - needed
            needed |= children
            waiting += children
        fragments, numbers = Fragments(), dict[int, int]()
        for subtree in sorted(needed):  # children have lower numbers
            label = table.labels.tokens[table.labels.codes[subtree]]
            numbers[subtree] = fragments.add((label, *map(numbers.get, table.children[subtree].tolist())))
        names = fragments.names()
        return [names[numbers[subtree]] for subtree in wanted]


@jit(_nrt=False)
def _count_inner_nodes(offsets: np.ndarray, children: np.ndarray, inner: np.ndarray) -> None:
    for subtree in range(len(inner)):
        inner[subtree] = offsets[subtree] < offsets[subtree + 1]
        for k in range(offsets[subtree], offsets[subtree + 1]):
            inner[subtree] += inner[children[k]]
