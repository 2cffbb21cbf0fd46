"""Bracketed trees, as in the Penn Treebank. A tree may take any number of lines."""

from __future__ import annotations

from gapkernel.encoding.trees import parse_trees
from gapkernel.formats.records import ReadError, Records, Request, numbered


def read_brackets(text: str, request: Request) -> Records:
    try:
        trees = parse_trees(text)
    except ValueError as error:
        raise ReadError(str(error)) from None
    return Records(trees, numbered(trees))
