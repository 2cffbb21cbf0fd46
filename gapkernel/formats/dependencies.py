"""CoNLL-U and the older CoNLL files: a word on each line, and a blank line after each sentence."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from gapkernel.formats.columns import is_kept, item_places, tagged
from gapkernel.formats.records import ReadError, Reading, counted, numbered, shown
from gapkernel.formats.request import Request
from gapkernel.formats.shapes import TREE_SHAPES, dependency_tree
from gapkernel.formats.sources import Source

FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_ID, _FORM, _LEMMA, _UPOS, _XPOS, _FEATS, _HEAD, _DEPREL = range(8)
SHAPES = (*TREE_SHAPES, "sequence")
CONLLU_START = r"(#.*\n)*1(-\d+)?(\t.*?){9}"

# A range such as 1-2 spells words that follow, and a decimal such as 3.1 belongs to the enhanced graph alone.
_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")


def read_conllu(source: Source, request: Request) -> Reading:
    shape = request.shape or "plain"
    if shape not in SHAPES:
        raise ReadError(f"there is no shape {shape!r}; pass shape= with one of {', '.join(SHAPES)}")
    number, places = 0, item_places(FIELDS, request.column or "form")
    blank = set(places) if request.column else set()  # the chosen columns in which only "_" has been seen
    for lines in _paragraphs(source):
        comments = (line.lstrip()[1:].partition("=") for _, line in lines if line.lstrip().startswith("#"))
        fields = {key.strip(): value.strip() for key, _, value in comments if value.strip()}
        if not (word_lines := [(place, line) for place, line in lines if not line.lstrip().startswith("#")]):
            continue
        number += 1
        if not is_kept(fields, request):
            yield None
            continue
        try:
            words = _words(word_lines, max(places if shape == "sequence" else [*places, _HEAD]) + 1)
            item = _item(words, places, shape, request)
        except ValueError as error:
            raise ReadError(f"sentence {number}: {error}") from None
        blank = {place for place in blank if all(word[place] == "_" for word in words)}
        name = fields.get("sent_id") if request.id is None else tagged(fields, "id", request.id, number)
        yield item, name, tagged(fields, "label", request.label, number)
    for place in sorted(blank) if number else ():
        source.warn(f"every word's {FIELDS[place]} is '_'", "choose a column that is filled in with column=")


def read_conll(source: Source, request: Request) -> Reading:
    """Tagged words in numbered columns, as in CoNLL-2000 and CoNLL-2003. Each sentence is a list of tokens."""
    if re.match(CONLLU_START, source.head.lstrip()):  # CoNLL-X and CoNLL-U also go by this name
        yield from read_conllu(source, request)
        return
    if request.shape not in (None, "sequence") or request.label or request.id or request.where:
        raise ReadError(
            "it has only tagged words, with no parses or comments; leave out shape=, label=, id= and where="
        )
    names: tuple[str, ...] = ()
    for lines in _paragraphs(source):
        words = []
        for number, line in lines:
            if line.startswith("-DOCSTART-") or re.match(r"# \w+ ?= ?\S", line):
                continue
            cells = line.rstrip().split("\t") if "\t" in line else line.split()
            if len(cells) != len(names := names or tuple(numbered(cells))):
                raise ReadError(
                    f"line {number} has {counted(len(cells), 'column')} where the first word has {len(names)}; "
                    f"give every word the same columns, or check format= and skip="
                )
            words.append(cells)
        if words:
            yield _tokens(words, item_places(names, request.column or "1"), request), None, None


def _paragraphs(source: Source) -> Iterator[list[tuple[int, str]]]:
    for blank, lines in groupby(enumerate(source.lines(), 1), lambda entry: entry[1].isspace()):
        if not blank:
            yield [(number, line.rstrip("\r\n")) for number, line in lines]


def _words(lines: list[tuple[int, str]], needed: int) -> list[list[str]]:
    """The ten fields of each word. Only a line without tabs is split at runs of spaces, since a word may be spaces."""
    words: list[list[str]] = []
    for number, line in lines:
        cells = line.strip().split("\t") if "\t" in line else re.split(" {2,}", line.strip())
        if cells[_ID] != str(len(words) + 1):
            if _NOT_A_WORD.fullmatch(cells[_ID]):
                continue
            if cells[_ID].isdecimal():
                raise ValueError(
                    f"word {len(words) + 1}, on line {number}, has the id {cells[_ID]}; "
                    f"number the words from 1, and put a blank line between two sentences"
                )
            raise ValueError(
                f"line {number} is {shown(line)}, not a numbered word with tabs between its fields; "
                f"if it is a word and its tags, pass format='conll'"
            )
        if len(cells) < needed or any(map(str.strip, cells[len(FIELDS) :])):
            raise ValueError(f"line {number} has {counted(len(cells), 'field')}; give each word ten, with tabs between")
        words.append(cells + ["_"] * (len(FIELDS) - len(cells)))
    return words


def _tokens(words: list[list[str]], places: list[int], request: Request) -> list[Any]:
    if isinstance(request.column, tuple):
        return [tuple(word[place] for place in places) for word in words]
    return [word[places[0]] for word in words]


def _item(words: list[list[str]], places: list[int], shape: str, request: Request) -> Any:
    tokens = _tokens(words, places, request)
    if shape == "sequence":
        return tokens
    for number, word in enumerate(words, 1):
        if not word[_HEAD].isdecimal():
            raise ValueError(f"word {number} has no head, which a tree needs; pass shape='sequence' to read its words")
        if int(word[_HEAD]) == number:
            raise ValueError(f"word {number} is its own head, which is a cycle; give a root the head 0")
    tags = [word[_UPOS] if word[_XPOS] == "_" else word[_XPOS] for word in words]
    if shape != "plain" and request.column is None:  # as the published trees spell a word: dog::n
        lemmas = [word[_FORM] if word[_LEMMA] == "_" else word[_LEMMA] for word in words]
        tokens = [f"{lemma}::{tag[:1]}".lower() for lemma, tag in zip(lemmas, tags, strict=True)]
    heads = [int(word[_HEAD]) - 1 for word in words]
    return dependency_tree(tokens, heads, tags, [word[_DEPREL] for word in words], shape)
