"""One flat form for trees, however users give them. No function here recurses, so a tree may have any depth.

The parser of brackets reads a whole collection in one compiled pass.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, count, islice, pairwise
from operator import gt
from typing import Any

import numpy as np

from gapkernel.encoding.collection import is_nltk_tree
from gapkernel.encoding.sequences import Sequences, Token, plain_token
from gapkernel.jit import jit

_WORD = re.compile(r"[^\s()]+")
_LEXEME = re.compile(r"[()]|[^\s()]+")
_OPEN, _CLOSE, _END, _UNLABELLED = -3, -2, -1, 0  # the codes of brackets and ends of texts; words count up from 1
_FINE, _NO_LABEL, _STRAY, _TRAILING, _BARE, _UNCLOSED = range(6)
_CAUSES = {
    _NO_LABEL: "this bracket has no label",
    _STRAY: "this ')' closes no bracket",
    _TRAILING: "the tree has ended, but text follows; give each tree as an item of its own",
    _BARE: "a tree starts with '(', as in (S (N cats) (V purr)), not with {lexeme!r}",
    _UNCLOSED: "this bracket is never closed; the text ends with {depth} ')' missing",
}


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
        return parse_trees(item, several=False)[0]
    if isinstance(item, tuple | list):
        return _flatten(item)
    raise TypeError(f"a tree must be a bracketed string, nested tuples or an nltk.Tree, not {type(item).__name__}")


def parse_trees(text: str, several: bool = True) -> list[Tree]:
    """Every bracketed tree of a text, or its only one. A fault is a ValueError that gives its line and column."""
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


class BracketError(ValueError):
    """A fault in the brackets of one text. `item` is the position of that text among those given."""

    item = line = column = 0
    cause = ""


def parse_brackets(texts: Sequence[str], several: bool = False) -> tuple[Sequences, np.ndarray]:
    """Each tree's labels, and every node's number of children. A text is one tree, or any number with `several`."""
    code_of: dict[Any, int] = defaultdict(count(1).__next__, {"(": _OPEN, ")": _CLOSE, None: _END, "": _UNLABELLED})
    split = ([*text.replace("(", " ( ").replace(")", " ) ").split(), None] for text in texts)
    lexemes = np.fromiter(map(code_of.__getitem__, chain.from_iterable(split)), np.int32)
    labels, (arities, sizes, inside) = np.empty(len(lexemes), np.int32), np.empty((3, len(lexemes)), np.int64)
    fault, place, depth, nodes, trees = _parse(lexemes, several, labels, arities, sizes, inside)
    if fault == _FINE:
        return Sequences(labels[:nodes], sizes[:trees].copy(), list(code_of)[3:]), arities[:nodes]
    starts = np.append(0, np.flatnonzero(lexemes[:place] == _END) + 1)
    text = texts[len(starts) - 1]
    lexeme = next(islice(_LEXEME.finditer(text), place - starts[-1], None))
    position, cause = lexeme.start(), _CAUSES[fault].format(lexeme=lexeme[0][:40], depth=depth)
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    error = BracketError(f"line {line}, column {column} (position {position}): {cause}")
    error.item, error.line, error.column, error.cause = len(starts) - 1, line, column, cause
    raise error


@jit(_nrt=False)
def _parse(
    lexemes: np.ndarray, several: bool, labels: np.ndarray, arities: np.ndarray, sizes: np.ndarray, inside: np.ndarray
) -> tuple[int, int, int, int, int]:
    """Fill `labels`, `arities` and `sizes`. `inside` is scratch space for the nodes whose brackets are open.

    The result is the first fault, the lexeme and the depth at which it was found, and the numbers of nodes and trees.
    """
    nodes = trees = depth = 0
    root = start = 0  # the first node of the tree that is being read, and the lexeme at which that tree opened
    for place in range(len(lexemes)):
        lexeme, opening = lexemes[place], place > 0 and lexemes[place - 1] == _OPEN
        if opening and lexeme > _UNLABELLED:
            labels[nodes - 1] = lexeme  # a word after "(" labels the node which that bracket opened
        elif lexeme == _END:
            if depth:
                return _UNCLOSED, start, depth, nodes, trees
            if not several:
                sizes[trees], trees, root = nodes - root, trees + 1, nodes
        elif opening and (lexeme == _CLOSE or depth > 1):
            return _NO_LABEL, place - 1, depth, nodes, trees
        elif lexeme == _CLOSE:
            if not depth:
                return _STRAY, place, depth, nodes, trees
            depth -= 1
            if not depth and labels[root] == _UNLABELLED and arities[root] == 1:  # the Penn Treebank's outer bracket
                nodes -= 1
                for node in range(root, nodes):
                    labels[node], arities[node] = labels[node + 1], arities[node + 1]
            if not depth and several:
                sizes[trees], trees, root = nodes - root, trees + 1, nodes
        else:  # a new node: "(" opens one, and a bare word is a leaf
            if depth:
                arities[inside[depth - 1]] += 1
            elif nodes > root or lexeme != _OPEN:
                return _TRAILING if nodes > root else _BARE, place, depth, nodes, trees
            else:
                start = place
            labels[nodes], arities[nodes], inside[depth] = max(lexeme, _UNLABELLED), 0, nodes
            nodes, depth = nodes + 1, depth + (lexeme == _OPEN)
    return _FINE, 0, 0, nodes, trees
