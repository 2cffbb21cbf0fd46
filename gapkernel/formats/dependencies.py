"""CoNLL-U and the older CoNLL files, which have a word on each line, and the trees that a parse can become."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import getitem
from typing import Any

from gapkernel.encoding.sequences import Token
from gapkernel.encoding.trees import Tree
from gapkernel.formats.records import ReadError, Reading, counted, numbered
from gapkernel.formats.request import Request, item_places
from gapkernel.formats.sources import Handle, Source

FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
TREE_SHAPES = ("plain", "grct", "lct")
SHAPES = (*TREE_SHAPES, "sequence")
CONLLU_START = r"# global\.columns = |(#.*\n)*1(-\d+)?(\t.*?){9}"

Word = dict[str, Any]  # by field


def read_conllu(source: Source, request: Request) -> Reading:
    shape = request.shape or "plain"
    if shape not in SHAPES:
        raise ReadError(f"there is no shape {shape!r}", f"pass $shape with one of {', '.join(SHAPES)}")
    fields, chosen, filled = request.fields, [], request.column is None
    for number, (words, comments, names) in enumerate(_sentences(source), 1):
        if not fields.keeps(comments):
            yield None
            continue
        chosen = [names[place] for place in item_places(names, request.column or "form")]
        try:
            item = _item(words, chosen, shape, request)
        except ValueError as error:
            raise ReadError(error.args[0]).at(f"sentence {number}") from None
        filled = filled or any(word[field] != "_" for word in words for field in chosen)
        yield fields.record(item, comments, number, comments.get("sent_id"))
    if chosen and not filled:
        raise ReadError(f"every word's {' and '.join(chosen)} is '_'", "choose a field that is filled in with $column")


def read_conll(source: Source, request: Request) -> Reading:
    """Tagged words in numbered columns, as in CoNLL-2000 and CoNLL-2003. Each sentence is a list of tokens."""
    if re.match(CONLLU_START, source.head.lstrip()):  # CoNLL-X and CoNLL-U also go by this name
        yield from read_conllu(source, request)
        return
    parsed = request.insists_on("shape") and request.shape != "sequence"
    if parsed or request.insists_on("label") or request.id or request.where or request.keep:
        way_out = "leave out $shape, $label, $id, $keep and $where"
        raise ReadError("it has only tagged words, with no parses or comments", way_out)
    names: tuple[str, ...] = ()
    for _, lines in groupby(enumerate(source.lines(), 1), lambda entry: entry[1].isspace()):
        words = []
        for number, line in lines:
            if line.isspace() or line.startswith("-DOCSTART-") or re.match(r"# \w+ ?= ?\S", line):
                continue
            cells = line.rstrip().split("\t") if "\t" in line else line.split()
            if len(cells) != len(names := names or tuple(numbered(cells))):
                cause = f"line {number} has {counted(len(cells), 'column')} where the first word has {len(names)}"
                raise ReadError(cause, "give every word the same columns, or check $format and $skip")
            words.append(cells)
        if words:
            yield _tokens(words, item_places(names, request.column or "1"), request), None, None, ()


def _sentences(source: Source) -> Iterator[tuple[list[Word], dict[str, str], tuple[str, ...]]]:
    """Each sentence's words, its comments, and the names of its fields, which `# global.columns` may have set.

    Every field but the id stays text, and an eleventh one is named "surplus".
    """
    from conllu import parse_incr
    from conllu.exceptions import ParseException

    number, as_written = 1, dict.fromkeys(FIELDS[1:], getitem)
    try:
        for sentence in parse_incr(Handle(map(_plain_columns, source.lines())), [*FIELDS, "surplus"], as_written):
            # A range such as 1-2 spells words that follow, and a decimal such as 3.1 is of the enhanced graph alone.
            if words := [word for word in sentence if not isinstance(word.get("id"), tuple)]:
                yield words, sentence.metadata, tuple(name for name in sentence.default_fields if name != "surplus")
                number += 1
    except ParseException as error:
        cause = f"sentence {number} has a line that is not a numbered word with tabs between its fields ({error})"
        raise ReadError(cause, "if it is a word and its tags, pass $format", format="conll") from None


def _plain_columns(line: str) -> str:
    """The parser knows the comment that names the columns only with one space at each side of its equals sign."""
    return re.sub(r"^#\s*global\.columns\s*=\s*", "# global.columns = ", line) if "global." in line else line


def _tokens(words: list[Any], chosen: list[Any], request: Request) -> list[Any]:
    if isinstance(request.column, tuple):
        return [tuple(word[field] for field in chosen) for word in words]
    return [word[chosen[0]] for word in words]


def _item(words: list[Word], chosen: list[str], shape: str, request: Request) -> Any:
    for number, word in enumerate(words, 1):
        if word.get("id", number) != number:
            raise ValueError(
                f"word {number} has the id {word['id']}; "
                f"number the words from 1, and put a blank line between two sentences"
            )
        if not word.keys() >= set(chosen) or "surplus" in word:
            raise ValueError(f"word {number} has {counted(len(word), 'field')}; give each word ten, with tabs between")
        if shape != "sequence" and not word.get("head", "").isdecimal():
            cause = f"word {number} has no head, which a tree needs"
            raise ReadError(cause, "pass $shape to read its words", shape="sequence")
        if shape != "sequence" and int(word["head"]) == number:
            raise ValueError(f"word {number} is its own head, which is a cycle; give a root the head 0")
    tokens = _tokens(words, chosen, request)
    if shape == "sequence":
        return tokens
    heads = [int(word["head"]) - 1 for word in words]
    if shape == "plain":
        return dependency_tree(tokens, heads)
    tags = [_filled(word, "xpos", "upos") for word in words]
    if request.column is None:  # as the published trees spell a word: dog::n
        tokens = [f"{_filled(word, 'lemma', 'form')}::{tag[:1]}".lower() for word, tag in zip(words, tags, strict=True)]
    return dependency_tree(tokens, heads, tags, [_filled(word, "deprel") for word in words], shape)


def _filled(word: Word, *fields: str) -> str:
    """The first of these fields that the word has a value for."""
    return next((word[field] for field in fields if word.get(field, "_") != "_"), "_")


def dependency_tree(
    words: Sequence[Token],
    heads: Sequence[int],
    tags: Sequence[Token] = (),
    relations: Sequence[Token] = (),
    shape: str = "plain",
) -> Tree:
    """A parsed sentence as a tree. The shapes "grct" and "lct" are those of Croce, Moschitti and Basili (2011).

    Args:
        words: the label of each word, in the order of the sentence.
        heads: the position of each word's head, counted from 0. A root has −1 or, as in spaCy, its own position.
        tags: each word's part of speech. The plain shape does not use it.
        relations: each word's relation to its head. The plain shape does not use it.
        shape: "plain" has only the words. "grct" has a node for each relation, and under it the word's tag and the
            relations of its dependents, in the order of the sentence. "lct" is the plain tree, with each word's tag
            and relation as its last two children.

    Returns:
        The tree. Several roots are put under an added node, ROOT.

    >>> import gapkernel as gk
    >>> gk.formats.dependency_tree(["dogs", "bark"], [1, -1], ["NNS", "VBP"], ["nsubj", "root"], shape="grct")
    <Tree (root (nsubj (NNS dogs)) (VBP bark))>
    """
    if shape not in TREE_SHAPES:
        raise ValueError(f"shape must be 'plain', 'grct' or 'lct', not {shape!r}")
    count = len(words)
    needed = {"heads": heads} if shape == "plain" else {"heads": heads, "tags": tags, "relations": relations}
    for name, values in needed.items():
        if len(values) != count:
            raise ValueError(f"{name} must have an entry for each of the {count} words, but has {len(values)}")
    parents = [-1 if head == place else head for place, head in enumerate(heads)]
    plain = Tree.from_parents(words, parents)  # for every shape, since its errors name the word at fault
    if shape == "plain":
        return plain
    if shape == "lct":
        return Tree.from_parents([*words, *tags, *relations], [*parents, *range(count), *range(count)])
    # Word i has the nodes 3i, 3i + 1 and 3i + 2, and siblings keep that order.
    labels = [label for triple in zip(relations, tags, words, strict=True) for label in triple]
    above = [node for i, parent in enumerate(parents) for node in (max(3 * parent, -1), 3 * i, 3 * i + 1)]
    return Tree.from_parents(labels, above)
