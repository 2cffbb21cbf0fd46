"""A collection of trees, with each distinct subtree stored once."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from gapkernel.encoding.collection import Encoded, Items, is_table
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.encoding.trees import Tree, as_tree, show_label

Match = Literal["label", "production", "subtree"]  # what two nodes must have in common to share a fragment


class Classes(NamedTuple):
    """Subtrees grouped by what they have in common."""

    codes: np.ndarray  # of each subtree
    code_of: dict[Any, int]


class Subtrees:
    """Distinct subtrees. Subtree i is `entries[i]`, (label, child, ...), and its children have lower numbers.

    The arrays are made on first use, so add nothing after that.
    """

    def __init__(self) -> None:
        self.number_of: dict[tuple[Any, ...], int] = {}

    def __len__(self) -> int:
        return len(self.number_of)

    def add(self, entry: tuple[Any, ...]) -> int:
        return self.number_of.setdefault(entry, len(self.number_of))

    def add_tree(self, tree: Tree) -> list[int]:
        """The subtree at each of its nodes."""
        known, nodes = self.number_of, []
        orphans: list[int] = []
        for label, arity in zip(reversed(tree.labels), reversed(tree.arities), strict=True):
            if arity == 0:
                entry: tuple[Any, ...] = (label,)
            elif arity == 1:
                entry = (label, orphans.pop())
            else:
                entry = (label, *orphans[: -arity - 1 : -1])
                del orphans[-arity:]
            node = known.setdefault(entry, len(known))
            orphans.append(node)
            nodes.append(node)
        return nodes[::-1]

    def tree(self, subtree: int) -> Tree:
        order, waiting = [], [subtree]
        while waiting:
            order.append(self.entries[waiting.pop()])
            waiting += order[-1][:0:-1]
        return Tree(tuple(entry[0] for entry in order), tuple(len(entry) - 1 for entry in order))

    def names(self) -> list[str]:
        """The bracketed form of each."""
        inside: list[str] = []  # as it stands in its parent, where a leaf needs no brackets
        for label, *children in self.entries:
            text = " ".join([show_label(label), *map(inside.__getitem__, children)])
            inside.append(f"({text})" if children else text)
        return [name if len(entry) > 1 else f"({name})" for name, entry in zip(inside, self.entries, strict=True)]

    @cached_property
    def entries(self) -> list[tuple[Any, ...]]:
        return list(self.number_of)

    @cached_property
    def children(self) -> Sequences:
        arities = np.fromiter(map(len, self.entries), np.int64, len(self)) - 1
        return Sequences(np.fromiter(chain.from_iterable(entry[1:] for entry in self.entries), np.int32), arities, [])

    def sizes(self) -> list[int]:
        """The number of nodes in each."""
        sizes: list[int] = []
        for entry in self.entries:
            sizes.append(1 + sum(map(sizes.__getitem__, entry[1:])))
        return sizes

    @cached_property
    def labels(self) -> Classes:
        return _classes(entry[0] for entry in self.entries)

    @cached_property
    def productions(self) -> Classes:
        """A production is a node's label and its children's labels."""
        labels = [entry[0] for entry in self.entries]
        below, ends = tuple(map(labels.__getitem__, self.children.codes.tolist())), self.children.offsets.tolist()
        return _classes(zip(labels, map(below.__getitem__, map(slice, ends, ends[1:])), strict=True))

    def classes(self, match: Match) -> Classes:
        if match == "subtree":
            return Classes(np.arange(len(self)), self.number_of)
        return self.labels if match == "label" else self.productions

    def codes_in(self, other: Subtrees, match: Match) -> np.ndarray:
        """For each subtree here, the code of its class in `other`, or ABSENT."""
        own, theirs = self.classes(match), other.classes(match).code_of
        if other is self:
            return own.codes
        found: list[int] = []
        for key in own.code_of:
            found.append(theirs.get((key[0], *map(found.__getitem__, key[1:])) if match == "subtree" else key, ABSENT))
        return np.array(found, np.int64)[own.codes]


class Forest(Encoded):
    """`nodes[i]` is the subtree at each node of tree i, in the order in which brackets list them."""

    def __init__(self, subtrees: Subtrees, nodes: Sequences) -> None:
        self.subtrees, self.nodes, self.sizes = subtrees, nodes, nodes.sizes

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
        digest = hashlib.sha256(Sequences(labels.codes[nodes], self.sizes, list(labels.code_of)).fingerprint())
        digest.update(self.subtrees.children.sizes[nodes].astype("<i8").data)
        return digest.digest()


def encode_trees(items: Items, name: str) -> Forest:
    if is_table(items):
        raise TypeError(f"{name} is a table; pass the column that holds the trees, or use kernel.on(column)")
    subtrees, sizes = Subtrees(), []
    nodes: list[int] = []
    for position, item in enumerate(items):
        try:
            tree = as_tree(item)
        except (TypeError, ValueError) as error:
            raise type(error)(f"item {position} of {name} is not a tree: {error}") from None
        nodes += subtrees.add_tree(tree)
        sizes.append(len(tree.labels))
    return Forest(subtrees, Sequences(np.array(nodes, np.int32), np.array(sizes, np.int64), []))


def _classes(keys: Iterable[Hashable]) -> Classes:
    code_of: dict[Any, int] = {}
    return Classes(np.array([code_of.setdefault(key, len(code_of)) for key in keys], np.int64), code_of)
