"""A collection of trees, with each distinct subtree stored once."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from itertools import chain
from typing import Any, Literal

import numpy as np

from gapkernel.backends.listing.vocabulary import START, Vocabulary, node_of
from gapkernel.cached import cached_property
from gapkernel.core.errors import ItemError
from gapkernel.encoding.collection import Encoded, Items, is_table
from gapkernel.encoding.sequences import ABSENT, Sequences, encode_sequences
from gapkernel.encoding.trees import BracketError, Tree, as_tree, parse_brackets
from gapkernel.jit import jit

NodeMatch = Literal["label", "production", "subtree"]  # what two nodes need in common to share a fragment


class Subtrees:
    """Subtree i has the label `labels.codes[i]` and the children `children[i]`, which have lower numbers."""

    def __init__(self, labels: Sequences, children: Sequences, numbering: Numbering) -> None:
        self.labels, self.children, self._numbering = labels, children, numbering
        self.code_count = max(len(children), len(labels.tokens))  # above every result of `codes`

    def __len__(self) -> int:
        return len(self.children)

    def codes(self, match: NodeMatch) -> np.ndarray:
        """A code for each subtree, equal for those that have `match` in common."""
        if match == "subtree":
            return np.arange(len(self), dtype=np.int32)
        return self.labels.codes if match == "label" else self._productions.codes

    def codes_in(self, other: Subtrees, match: NodeMatch) -> np.ndarray:
        """For each subtree here, the code that it would have in `other`, or ABSENT."""
        if other is self:
            return self.codes(match)
        labels = self.labels.translation(other.labels)[self.labels.codes]
        if match == "subtree":
            return other._numbering.find(labels, self.children)
        return labels if match == "label" else other._productions.find(labels, self._of_children(labels))

    def entries(self) -> list[tuple[Any, ...]]:
        """Each subtree as (label, child, ...)."""
        labels = self.labels
        return [(labels.tokens[code], *self.children[i].tolist()) for i, code in enumerate(labels.codes.tolist())]

    def tree(self, subtree: int) -> Tree:
        nodes, waiting = [], [subtree]
        while waiting:
            nodes.append(waiting.pop())
            waiting += self.children[nodes[-1]][::-1].tolist()
        labels = tuple(self.labels.tokens[code] for code in self.labels.codes[nodes])
        return Tree(labels, tuple(self.children.sizes[nodes].tolist()))

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many nodes each subtree has."""
        return _summed(self.children.offsets, self.children.codes, np.ones(len(self), np.int64))

    @cached_property
    def inner_nodes(self) -> np.ndarray:
        """How many of those are not leaves."""
        return _summed(self.children.offsets, self.children.codes, self.children.sizes.clip(max=1))

    @cached_property
    def _productions(self) -> Numbering:
        """A production is a node's label and its children's labels."""
        return Numbering(self.labels.codes, len(self.labels.tokens), self._of_children(self.labels.codes), False)

    def _of_children(self, values: np.ndarray) -> Sequences:
        return Sequences(values[self.children.codes], self.children.sizes, [])


class Forest(Encoded):
    """`nodes[i]` is the subtree at each node of tree i, in the order in which brackets list them."""

    def __init__(self, subtrees: Subtrees, nodes: Sequences) -> None:
        self.subtrees, self.nodes, self.sizes = subtrees, nodes, nodes.sizes

    @staticmethod
    def of(labels: Sequences, arities: np.ndarray) -> Forest:
        # Backwards, every node comes after its children.
        heads, arities = labels.codes[::-1].copy(), arities[::-1].copy()
        tails = Sequences(np.empty(arities.sum(), np.int32), arities, [])
        _link(tails.offsets, tails.codes, np.empty(len(arities), np.int32))
        numbering = Numbering(heads, len(labels.tokens), tails, True)
        codes = numbering.codes
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        children = Sequences(codes[tails.codes], arities, []).take(firsts)
        subtrees = Subtrees(Sequences(heads[firsts], np.ones_like(firsts), labels.tokens), children, numbering)
        return Forest(subtrees, Sequences(codes[::-1].copy(), labels.sizes, []))

    @cached_property
    def uses(self) -> np.ndarray:
        """How often each subtree occurs."""
        return np.bincount(self.nodes.codes, minlength=len(self.subtrees))

    def take(self, indices: np.ndarray) -> Forest:
        return Forest(self.subtrees, self.nodes.take(indices))

    def identities(self) -> list[Hashable]:
        return self.nodes.identities()

    def fingerprint(self) -> bytes:
        labels, nodes = self.subtrees.labels, self.nodes.codes
        digest = hashlib.sha256(Sequences(labels.codes[nodes], self.sizes, labels.tokens).fingerprint())
        digest.update(self.subtrees.children.sizes[nodes].astype("<i8").data)
        return digest.digest()


def encode_trees(items: Items, name: str) -> Forest:
    if is_table(items):
        raise TypeError(f"{name} is a table; pass the column that holds the trees, or use kernel.on(column)")
    trees: list[Tree] = []
    try:
        if all(isinstance(item, str) for item in items):
            return Forest.of(*parse_brackets(items))
        trees.extend(map(as_tree, items))
    except (TypeError, ValueError) as error:
        position = len(trees) + (error.item if isinstance(error, BracketError) else 0)
        raise ItemError(name, position, f"is not a tree: {error}") from None
    arities = np.fromiter(chain.from_iterable(tree.arities for tree in trees), np.int64)
    return Forest.of(encode_sequences([tree.labels for tree in trees], None, name), arities)


@jit(_nrt=False)
def _link(offsets: np.ndarray, children: np.ndarray, orphans: np.ndarray) -> None:
    """Fill in each node's children, for nodes in the reverse of their brackets' order.

    In that order a node comes just after its children. `orphans[:waiting]` is a stack of those that lack a parent yet.
    """
    waiting = 0
    for node in range(len(offsets) - 1):
        for k in range(offsets[node], offsets[node + 1]):
            waiting -= 1
            children[k] = orphans[waiting]
        orphans[waiting], waiting = node, waiting + 1


@jit
def _summed(offsets: np.ndarray, children: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Add to each subtree's count those of all its descendants."""
    for subtree in range(len(counts)):
        for k in range(offsets[subtree], offsets[subtree + 1]):
            counts[subtree] += counts[children[k]]
    return counts


class Numbering:
    """Row i is heads[i] followed by tails[i], and `codes[i]` is equal for equal rows. They count up from 0.

    With `nested`, a tail is the position of an earlier row, and stands for that row's code.

    A row is spelt in a vocabulary, with a node for each of its parts, so rows of any length are told apart exactly.
    """

    def __init__(self, heads: np.ndarray, head_count: int, tails: Sequences, nested: bool) -> None:
        self._nested, self._vocabulary = nested, Vocabulary(head_count + tails.total)
        self._node_codes = np.full(len(self._vocabulary.keys), ABSENT, np.int32)  # of the row that ends at each node
        self.codes = self.find(heads, tails)
        self._vocabulary.grows = False

    def find(self, heads: np.ndarray, tails: Sequences) -> np.ndarray:
        """The codes that these rows have here, or ABSENT. Their parts may be ABSENT too."""
        codes = np.empty(len(heads), np.int32)
        _spell(heads, tails.offsets, tails.codes, self._nested, self._vocabulary.table, self._node_codes, codes)
        return codes


@jit(_nrt=False)
def _spell(heads, offsets, tails, nested, table, node_codes, codes):  # type: ignore[no-untyped-def]
    """Write each row's code. ABSENT is the digit 0, which no key holds, so it leads to node 0 and stays there."""
    count = 0
    for row in range(len(heads)):
        node = node_of(table, START | heads[row] + 1)
        for tail in tails[offsets[row] : offsets[row + 1]]:
            node = node_of(table, node << 32 | (codes[tail] if nested else tail) + 1)
        if table.grows and node_codes[node] == ABSENT:
            node_codes[node], count = count, count + 1
        codes[row] = node_codes[node]
