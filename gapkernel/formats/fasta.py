"""FASTA and FASTQ. A title is the id, then a description, in which `key=value` and `[key=a value]` are fields."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import dropwhile

from gapkernel.formats.records import ReadError, Reading, Record, shown
from gapkernel.formats.request import Request, is_kept, tagged
from gapkernel.formats.sources import Handle, Source

_FIELD = re.compile(r"(?<!\S)(?:\[([^\s=\[\]]+)=([^\[\]]*)\]|([^\s=]*)=(\S*))")
_DIGIT = re.compile(r"[0-9]")


def read_fasta(source: Source, request: Request) -> Reading:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    for number, (title, sequence) in enumerate(SimpleFastaParser(_fasta_lines(source)), 1):
        yield _record(title, sequence, number, request)


def read_fastq(source: Source, request: Request) -> Reading:
    from Bio.SeqIO.QualityIO import FastqGeneralIterator

    if start := source.head.lstrip():
        _check_title(source.head.count("\n", 0, -len(start)) + 1, start.partition("\n")[0], "@")
    number, handle = 0, Handle(dropwhile(str.isspace, source.lines()))
    try:
        for number, (title, sequence, _) in enumerate(FastqGeneralIterator(handle), 1):
            yield _record(title, sequence, number, request)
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
            if len(words := line.split()) > 1:
                source.doubt(
                    number, "spaces were removed from {}", "if they are words, save them as a table or as lines of text"
                )
            if _DIGIT.search(line):
                source.doubt(number, "the sequence holds digits in {}", "remove any that count positions")
            line = "".join(words)
        yield line


def _check_title(number: int, line: str, mark: str) -> None:
    # Biopython passes over whatever precedes the first title, even a sequence that has lost its own.
    if not line.startswith(mark):
        other = {">": "format='fasta'", "@": "format='fastq'"}.get(line[0])
        way_out = f"pass {other}" if other else "check format=, or pass skip="
        raise ReadError(f"line {number} is {shown(line)}, not a title with {mark!r}; {way_out}")


def _record(title: str, sequence: str, number: int, request: Request) -> Record | None:
    name, *rest = title.split(maxsplit=1) or [str(number)]
    if "=" not in title and request.label is request.id is request.where is None:
        return sequence, name, None
    fields = {"id": name, "description": "".join(rest)}
    for bracketed, phrase, key, word in _FIELD.findall(fields["description"]):
        fields[bracketed or key] = phrase or word
    if not is_kept(fields, request):
        return None
    name = name if request.id is None else tagged(fields, "id", request.id, number) or ""
    return sequence, name, tagged(fields, "label", request.label, number)
