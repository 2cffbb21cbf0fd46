"""FASTA and FASTQ. A title is the id, then a description, in which `key=value` and `[key=a value]` are fields."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import dropwhile, groupby

from gapkernel.formats.records import ReadError, Reading, Record, shown
from gapkernel.formats.request import Fields, Request
from gapkernel.formats.sources import Handle, Source

_FIELD = re.compile(r"(?<!\S)(?:\[([^\s=\[\]]+)=([^\[\]]*)\]|([^\s=]*)=(\S*))")
_BLOCK_LETTERS = 10  # how databases group the letters of a sequence for the eye
_DIGIT = re.compile(r"[0-9]")


def read_fasta(source: Source, request: Request) -> Reading:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    for number, (title, sequence) in enumerate(SimpleFastaParser(_fasta_lines(source)), 1):
        yield _record(title, sequence, number, request.fields)


def fasta_stretches(source: Source, request: Request, size: int, overlap: int) -> Iterator[tuple[str, int, str]]:
    """(id, start, letters) for stretches of each sequence, so that a whole chromosome is never held.

    A stretch starts at each multiple of `size`, and has `overlap` more letters where the sequence goes on that far.
    """
    source.wrap, number, kept, record = True, 0, 0, None
    for is_title, lines in groupby(_fasta_lines(source), lambda line: line[0] == ">"):
        if is_title:
            for title in lines:
                record = _record(title[1:], "", number := number + 1, request.fields)
        elif record:
            start, held, length, kept = 0, [], 0, kept + 1
            for line in lines:
                held.append(line)
                length += len(line)
                while length >= size + overlap:
                    text = "".join(held)
                    yield str(record[1]), start, text[: size + overlap]
                    start, held, length = start + size, [text[size:]], length - size
            yield str(record[1]), start, "".join(held)
    if request.where:
        request.where.report(source, kept)


def read_fastq(source: Source, request: Request) -> Reading:
    from Bio.SeqIO.QualityIO import FastqGeneralIterator

    if start := source.head.lstrip():
        _check_title(source.head.count("\n", 0, -len(start)) + 1, start.partition("\n")[0], "@")
    number, handle = 0, Handle(dropwhile(str.isspace, source.lines()))
    try:
        for number, (title, sequence, _) in enumerate(FastqGeneralIterator(handle), 1):
            yield _record(title, sequence, number, request.fields)
    except ReadError:
        raise
    except ValueError as error:
        raise ReadError(f"record {number + 1} is broken ({error}); check that the file is whole") from None


def _fasta_lines(source: Source) -> Iterator[str]:
    """The titles and the lines of sequence, without comments. Biopython would join anything to the sequence."""
    titled = False
    for number, line in enumerate(map(str.strip, source.lines()), 1):
        if not line or line[0] in ";#":
            continue
        if not titled:
            _check_title(number, line, ">")
            titled = True
        if line[0] != ">" and not line.isalpha():
            for mark, way_out in ((">", "start each title"), (";", "put each comment"), ("#", "put each comment")):
                if mark in line and (mark != "#" or f" {mark}" in line):
                    raise ReadError(f"the sequence on line {number} holds a {mark!r}; {way_out} on a line of its own")
            words = line.split()
            if len(words) > 1 and (letters := [word for word in words if not word.isdecimal()]):
                words = letters  # GenBank and alignment programs count positions at the ends of each line
            if not all(len(word) == _BLOCK_LETTERS for word in words[:-1]):
                source.doubt(
                    number, "spaces were removed from {}", "if they are words, save them as a table or as lines of text"
                )
            line = "".join(words)
            if _DIGIT.search(line):
                source.doubt(number, "the sequence holds digits in {}", "remove any that count positions")
        yield line


def _check_title(number: int, line: str, mark: str) -> None:
    # Biopython passes over whatever precedes the first title, even a sequence that has lost its own.
    if not line.startswith(mark):
        other = {">": "fasta", "@": "fastq"}.get(line[0])
        way_out = "pass $format" if other else "check $format, or pass $skip"
        raise ReadError(f"line {number} is {shown(line)}, not a title with {mark!r}", way_out, format=other)


def _record(title: str, sequence: str, number: int, fields: Fields) -> Record | None:
    name, *rest = title.split(maxsplit=1) or [str(number)]
    if fields.unused and "=" not in title:
        return sequence, name, None, ()
    named = {"id": name, "description": "".join(rest)}
    for bracketed, phrase, key, word in _FIELD.findall(named["description"]):
        named[bracketed or key] = phrase or word
    if not fields.keeps(named):
        return None
    item, own, label, kept = fields.record(sequence, named, number)
    return item, name if fields.request.id is None else own, label, kept
