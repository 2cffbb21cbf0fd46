"""One flat form for trees, however users give them. No function here recurses, so a tree may have any depth."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import gt
from typing import Any

from gapkernel.encoding.brackets import parse_brackets
from gapkernel.encoding.collection import is_nltk_tree
from gapkernel.encoding.sequences import Token, plain_token

_WORD = re.compile(r"[^\s()]+")


@dataclass(frozen=True, repr=False)
class Tree:
    """Each node's label and number of children, in the order in which brackets list them."""

    labels: tuple[Token, ...]
    arities: tuple[int, ...]

    def __post_init__(self) -> None:
        # Compiled code trusts the arities. The root and the children of the nodes so far must outnumber those nodes,
        # until the last one.
        promised = list(accumulate(self.arities, initial=1))
        whole = promised[-1] == len(self.labels) == len(self.arities) and all(
            map(gt, promised, range(len(self.labels)))
        )
        if (self.labels or self.arities) and not (whole and min(self.arities) >= 0):
            raise ValueError("these arities do not describe one tree with these labels")

    @staticmethod
    def from_parents(labels: Sequence[Token], parents: Sequence[int], root: Token = "ROOT") -> Tree:
        """Node i is a child of node parents[i], or a root if that is −1. Siblings keep their order.

        Several roots are put under an added node with the label `root`.
        """
        count = len(labels)
        children: list[list[int]] = [[] for _ in range(count + 1)]
        for node, parent in zip(range(count), parents, strict=True):
            if not -1 <= parent < count:
                raise ValueError(f"the parent of {labels[node]!r} is not a node of the tree")
            children[parent].append(node)
        order, waiting = [], [count] if len(children[count]) > 1 else children[count]
        while waiting:
            order.append(waiting.pop())
            waiting += reversed(children[order[-1]])
        for node in sorted(set(range(count)).difference(order))[:1]:
            raise ValueError(f"the parents of {labels[node]!r} form a cycle, so they lead to no root")
        named = [*map(plain_token, labels), root]
        return Tree(tuple(named[node] for node in order), tuple(len(children[node]) for node in order))

    def __str__(self) -> str:
        pieces, missing = [], list[int]()  # the children that each open bracket still lacks
        for label, arity in zip(self.labels, self.arities, strict=True):
            shown = show_label(label)
            pieces.append(f" ({shown}" if arity else f" {shown}" if missing else f"({shown})")
            missing.append(arity)
            while len(missing) > 1 and not missing[-1]:
                missing.pop()
                missing[-1] -= 1
                pieces.append("" if missing[-1] else ")")
        return "".join(pieces).lstrip()

    def __repr__(self) -> str:
        return f"<Tree {self}>"


def show_label(label: Token) -> str:
    """The label as it stands between brackets: quoted, if it could not be read back from there."""
    return label if isinstance(label, str) and _WORD.fullmatch(label) else repr(label)


def as_tree(item: Any) -> Tree:
    """A bracketed string, nested tuples or lists, an nltk.Tree or a Tree. A blank string is the empty tree."""
    if isinstance(item, Tree):
        return item
    if isinstance(item, str):
        return _parsed(item, several=False)[0]
    if isinstance(item, tuple | list):
        return _flatten(item)
    raise TypeError(f"a tree must be a bracketed string, nested tuples or an nltk.Tree, not {type(item).__name__}")


def parse_trees(text: str) -> list[Tree]:
    """Every bracketed tree of a text. A fault is a ValueError that gives its line and column."""
    return _parsed(text, several=True)


def _parsed(text: str, several: bool) -> list[Tree]:
    labels, arities = parse_brackets([text], several)
    words, counts = tuple(map(labels.tokens.__getitem__, labels.codes.tolist())), tuple(arities.tolist())
    return [Tree(words[start:end], counts[start:end]) for start, end in pairwise(labels.offsets.tolist())]


def _flatten(root: tuple[Any, ...] | list[Any]) -> Tree:
    from_nltk = is_nltk_tree(root)
    # Under an nltk.Tree a tuple is a leaf: chunkers give (word, tag) pairs.
    branching = list if from_nltk else (tuple, list)
    labels: list[Token] = []
    arities: list[int] = []
    inside: dict[int, None] = {}  # the ids of the node's ancestors
    waiting: list[tuple[Any, int]] = [(root, 0)] if root or from_nltk else []

    def fault(cause: str) -> ValueError:
        return ValueError(f"node {len(labels)}, at depth {len(inside)}, {cause}")

    while waiting:
        node, depth = waiting.pop()
        while len(inside) > depth:
            inside.popitem()
        if not isinstance(node, branching):
            label, children = node, []
        elif is_nltk_tree(node):
            label, children = node.label(), list(node)  # type: ignore[union-attr]
        elif not node or isinstance(node[0], tuple | list):
            raise fault("has no label; a node is (label, child, ...)")
        else:
            label, *children = node
        if id(node) in inside:
            raise fault("contains itself")
        if not isinstance(label, str | tuple | bytes) and not hasattr(label, "__index__"):
            raise fault(f"has the label {label!r}; a label must be a str, an integer or bytes")
        inside[id(node)] = None
        labels.append(plain_token(label))
        arities.append(len(children))
        waiting += [(child, depth + 1) for child in reversed(children)]
    wrapped = labels[:1] == [""] and arities[0] == 1  # nltk keeps the Penn Treebank's outer bracket
    return Tree(tuple(labels[wrapped:]), tuple(arities[wrapped:]))
