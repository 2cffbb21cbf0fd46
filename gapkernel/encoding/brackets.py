"""The parser of bracketed trees. It reads a whole collection in one compiled pass."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count, islice
from typing import Any

import numpy as np

from gapkernel.encoding.sequences import Sequences
from gapkernel.jit import jit

_PIECE = re.compile(r"[()]|[^\s()]+")
_OPEN, _CLOSE, _END, _UNLABELLED = -3, -2, -1, 0  # the codes of pieces; words count up from 1
_FINE, _NO_LABEL, _STRAY, _TRAILING, _BARE, _UNCLOSED = range(6)
_CAUSES = {
    _NO_LABEL: "this bracket has no label",
    _STRAY: "this ')' closes no bracket",
    _TRAILING: "the tree has ended, but text follows; give each tree as an item of its own",
    _BARE: "a tree starts with '(', as in (S (N cats) (V purr)), not with {piece!r}",
    _UNCLOSED: "this bracket is never closed; the text ends with {depth} ')' missing",
}


class BracketError(ValueError):
    """A fault in the brackets of one text. `item` is the position of that text among those given."""

    item = line = column = 0
    cause = ""


def parse_brackets(texts: Sequence[str], several: bool = False) -> tuple[Sequences, np.ndarray]:
    """Each tree's labels, and every node's number of children. A text is one tree, or any number with `several`."""
    code_of: dict[Any, int] = defaultdict(count(1).__next__, {"(": _OPEN, ")": _CLOSE, None: _END, "": _UNLABELLED})
    split = ([*text.replace("(", " ( ").replace(")", " ) ").split(), None] for text in texts)
    pieces = np.fromiter(map(code_of.__getitem__, chain.from_iterable(split)), np.int32)
    labels, (arities, sizes, inside) = np.empty(len(pieces), np.int32), np.empty((3, len(pieces)), np.int64)
    fault, place, depth, nodes, trees = _parse(pieces, several, labels, arities, sizes, inside)
    if fault == _FINE:
        return Sequences(labels[:nodes], sizes[:trees].copy(), list(code_of)[3:]), arities[:nodes]
    starts = np.append(0, np.flatnonzero(pieces[:place] == _END) + 1)
    text = texts[len(starts) - 1]
    piece = next(islice(_PIECE.finditer(text), place - starts[-1], None))
    position, cause = piece.start(), _CAUSES[fault].format(piece=piece[0][:40], depth=depth)
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    error = BracketError(f"line {line}, column {column} (position {position}): {cause}")
    error.item, error.line, error.column, error.cause = len(starts) - 1, line, column, cause
    raise error


@jit(_nrt=False)
def _parse(
    pieces: np.ndarray, several: bool, labels: np.ndarray, arities: np.ndarray, sizes: np.ndarray, inside: np.ndarray
) -> tuple[int, int, int, int, int]:
    """Fill `labels`, `arities` and `sizes`. `inside` is scratch space for the nodes whose brackets are open.

    The result is the first fault, the piece and the depth at which it was found, and the numbers of nodes and trees.
    """
    nodes = trees = depth = root = start = 0
    for place in range(len(pieces)):
        piece, opening = pieces[place], place > 0 and pieces[place - 1] == _OPEN
        if opening and piece > _UNLABELLED:
            labels[nodes - 1] = piece
        elif piece == _END:
            if depth:
                return _UNCLOSED, start, depth, nodes, trees
            if not several:
                sizes[trees], trees, root = nodes - root, trees + 1, nodes
        elif opening and (piece == _CLOSE or depth > 1):
            return _NO_LABEL, place - 1, depth, nodes, trees
        elif piece == _CLOSE:
            if not depth:
                return _STRAY, place, depth, nodes, trees
            depth -= 1
            if not depth and labels[root] == _UNLABELLED and arities[root] == 1:  # the Penn Treebank's outer bracket
                nodes -= 1
                for node in range(root, nodes):
                    labels[node], arities[node] = labels[node + 1], arities[node + 1]
            if not depth and several:
                sizes[trees], trees, root = nodes - root, trees + 1, nodes
        else:
            if depth:
                arities[inside[depth - 1]] += 1
            elif nodes > root or piece != _OPEN:
                return _TRAILING if nodes > root else _BARE, place, depth, nodes, trees
            else:
                start = place
            labels[nodes], arities[nodes], inside[depth] = max(piece, _UNLABELLED), 0, nodes
            nodes, depth = nodes + 1, depth + (piece == _OPEN)
    return _FINE, 0, 0, nodes, trees
