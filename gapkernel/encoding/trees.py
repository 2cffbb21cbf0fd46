"""Trees in each form that users give them, as one flat value. Nothing recurses, so any depth works."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from gapkernel.encoding.sequences import Token, plain_token

_WORD = re.compile(r"[^\s()]+")
_PIECE = re.compile(r"[()]|[^\s()]+")


@dataclass(frozen=True, repr=False)
class Tree:
    """Each node's label and number of children, in the order in which brackets list them."""

    labels: tuple[Token, ...]
    arities: tuple[int, ...]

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
        pieces, missing = [], []  # the children that each open bracket still lacks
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
        return next(_parse(item, several=False), Tree((), ()))
    if isinstance(item, tuple | list):
        return _flatten(item)
    raise TypeError(f"a tree must be a bracketed string, nested tuples or an nltk.Tree, not {type(item).__name__}")


def parse_trees(text: str) -> list[Tree]:
    """Every bracketed tree of a text. A fault is a ValueError that gives its line and column."""
    return list(_parse(text, several=True))


def _parse(text: str, several: bool) -> Iterator[Tree]:
    pieces = text.replace("(", " ( ").replace(")", " ) ").split()
    labels: list[Token] = []
    arities: list[int] = []
    inside: list[int] = []  # the nodes whose brackets are open
    start, opening = 0, False
    for place, piece in enumerate(pieces):
        if opening:
            opening = False
            if piece == ")" or (piece == "(" and len(inside) > 1):
                raise _fault(text, place - 1, "this bracket has no label")
            if piece != "(":
                labels.append(piece)
                continue
            labels.append("")
        if piece == ")":
            if not inside:
                raise _fault(text, place, "this ')' closes no bracket")
            inside.pop()
            if not inside and (several or place + 1 == len(pieces)):
                yield _unwrapped(labels, arities)
                labels, arities = [], []
            continue
        if inside:
            arities[inside[-1]] += 1
        elif labels:
            raise _fault(text, place, "the tree has ended, but text follows; give each tree as an item of its own")
        elif piece == "(":
            start = place
        else:
            raise _fault(text, place, f"a tree starts with '(', as in (S (N cats) (V purr)), not with {piece[:40]!r}")
        if piece == "(":
            inside.append(len(arities))
            opening = True
        else:
            labels.append(piece)
        arities.append(0)
    if inside:
        raise _fault(text, start, f"this bracket is never closed; the text ends with {len(inside)} ')' missing")


def _fault(text: str, place: int, cause: str) -> ValueError:
    position = next(islice(_PIECE.finditer(text), place, None)).start()
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return ValueError(f"line {line}, column {column} (position {position}): {cause}")


def _flatten(root: tuple[Any, ...] | list[Any]) -> Tree:
    from_nltk = hasattr(root, "label") and isinstance(root, list)
    # Under an nltk.Tree a tuple is a leaf: chunkers give (word, tag) pairs.
    branching = list if from_nltk else (tuple, list)
    labels: list[Token] = []
    arities: list[int] = []
    inside: dict[int, None] = {}  # the ids of the node's ancestors
    waiting: list[tuple[Any, int]] = [(root, 0)] if root or from_nltk else []
    while waiting:
        node, depth = waiting.pop()
        while len(inside) > depth:
            inside.popitem()
        where = f"node {len(labels)}, at depth {depth},"
        if not isinstance(node, branching):
            label, children = node, []
        elif hasattr(node, "label") and isinstance(node, list):
            label, children = node.label(), list(node)
        elif not node or isinstance(node[0], tuple | list):
            raise ValueError(f"{where} has no label; a node is (label, child, ...)")
        else:
            label, *children = node
        if id(node) in inside:
            raise ValueError(f"{where} contains itself")
        inside[id(node)] = None
        if not isinstance(label, str | tuple | bytes) and not hasattr(label, "__index__"):
            raise ValueError(f"{where} has the label {label!r}; a label must be a str, an integer or bytes")
        labels.append(plain_token(label))
        arities.append(len(children))
        waiting += [(child, depth + 1) for child in reversed(children)]
    return _unwrapped(labels, arities)


def _unwrapped(labels: list[Token], arities: list[int]) -> Tree:
    """The tree without the unlabelled bracket that the Penn Treebank puts around it."""
    wrapped = labels[:1] == [""] and arities[0] == 1
    return Tree(tuple(labels[wrapped:]), tuple(arities[wrapped:]))
