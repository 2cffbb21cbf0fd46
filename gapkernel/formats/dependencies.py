"""CoNLL-U: each sentence is the tree of its words, with a word's dependents in the order of the sentence."""

from __future__ import annotations

import io
from typing import Any

from gapkernel.encoding.trees import Tree
from gapkernel.extras import require
from gapkernel.formats.columns import find_column, tagged
from gapkernel.formats.records import ReadError, Records, Request

FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
NODE_LABELS = ("form", "lemma", "upos", "xpos", "deprel")


def read_conllu(text: str, request: Request) -> Records:
    conllu = require("conllu", "formats")
    column = NODE_LABELS[find_column(NODE_LABELS, "column", request.column or "form") or 0]
    as_written = dict.fromkeys(set(FIELDS) - {"id", "head"}, lambda cells, place: cells[place])
    trees, comments = [], []
    try:
        for sentence in conllu.parse_incr(io.StringIO(text, newline=None), FIELDS, as_written):
            if sentence:
                trees.append(_tree(sentence, column))
                comments.append({key: value or "" for key, value in sentence.metadata.items()})
    except (ValueError, conllu.exceptions.ParseException) as error:
        raise ReadError(f"sentence {len(trees) + 1}: {error}") from None
    ids = [comment.get("sent_id") or str(number) for number, comment in enumerate(comments, 1)]
    return Records(trees, ids, tagged(comments, "label", request.label))


def _tree(sentence: Any, column: str) -> Tree:
    # A range such as 1-2 spells words that follow, and a decimal such as 3.1 belongs to the enhanced graph alone.
    words = [word for word in sentence if not isinstance(word["id"], tuple)]
    for number, word in enumerate(words, 1):
        if word["id"] != number:
            raise ValueError(f"word {number} has the id {word['id']}; put a blank line between two sentences")
        if word.get("head") is None or column not in word:
            raise ValueError(f"word {number} has no head or no {column}; a tree needs a parsed sentence")
    return Tree.from_parents([word[column] for word in words], [word["head"] - 1 for word in words])
