"""Bracketed trees: as the Penn Treebank has them, on any number of lines, and as SVM-Light-TK has them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gapkernel.encoding.trees import BracketError, Tree, as_tree, parse_trees
from gapkernel.formats.records import ReadError, Reading, listed, shown
from gapkernel.formats.request import Request, item_places
from gapkernel.formats.sources import BLOCK, Source

NEWICK = "it is a phylogeny in Newick or NEXUS, which is not read; write each tree in brackets, as (root (a b) c)"

# Newick ends a tree with a semicolon, and puts commas between brackets.
_NEWICK_START = re.compile(r"(?i)#nexus|(\[[^\]]*\]\s*)?\((?=[^;]*,)[^;]*\)[^\s();]*\s*;|\(\S*\w\)[\w.:]*,\S")
_TREE_START = re.compile(r"\|BT(?::([^|\s]+))?\|")  # KeLP gives each tree a name


def read_brackets(source: Source, request: Request) -> Reading:
    for before, text in _whole_trees(source):
        try:
            trees = parse_trees(text)
        except BracketError as error:
            if _NEWICK_START.match(source.head.lstrip()):
                raise ReadError(NEWICK) from None
            cause = f"line {before + error.line}, column {error.column}: {error.cause}"
            raise ReadError(cause, "pass $format" if "|BT" in text else "", format="svmlight-tk") from None
        yield from ((tree, None, None, ()) for tree in trees)


def _whole_trees(source: Source) -> Iterator[tuple[int, str]]:
    """The text in pieces that end between two trees, each with the number of lines before it."""
    lines: list[str] = []
    before = depth = size = 0
    for line in source.lines():
        lines.append(line)
        depth, size = depth + line.count("(") - line.count(")"), size + len(line)
        if depth <= 0 and size > BLOCK // 4:
            yield before, "".join(lines).replace("\r", "\n")
            before, lines, size = before + len(lines), [], 0
    yield before, "".join(lines).replace("\r", "\n")


def read_svmlight_tk(source: Source, request: Request) -> Reading:
    """Each line is `label |BT| tree |BT| tree |ET| vectors |EV|`. The trees are columns, numbered from 1."""
    fields = request.fields
    for number, line in source.filled_lines():
        if line.lstrip().startswith("#"):
            continue
        start, *rest = _TREE_START.split(line)
        if not rest or "|ET|" not in rest[-1]:
            raise ReadError(f"line {number} is {shown(line)}, with no tree between |BT| and |ET|", "check $format")
        named = {"label": next(iter(start.split()), None)}
        if not fields.keeps(named):
            yield None
            continue
        names = tuple(name or str(place) for place, name in enumerate(rest[::2], 1))
        trees, _, tails = zip(*(text.partition("|ET|") for text in rest[1::2]), strict=True)
        if any(tail.partition("#")[0].replace("|EV|", "").strip() for tail in tails):
            source.doubt(number, "the features beside the trees are left out of {}", "only trees are read")
        if request.column is None and len(names) > 1:
            raise ReadError(f"line {number} has the trees {listed(names)}", "choose one with $column")
        column = request.column or names[0]
        try:
            chosen = [_tree(trees[place], names[place]) for place in item_places(names, column)]
        except ReadError as error:
            raise error.at(f"line {number}") from None
        item = dict(zip(column, chosen, strict=True)) if isinstance(column, tuple) else chosen[0]
        yield fields.record(item, named, number, str(number))


def _tree(text: str, name: str) -> Tree:
    try:
        return as_tree(text)
    except BracketError as error:
        raise ReadError(f"at character {error.column} of tree {name}, {error.cause}") from None
