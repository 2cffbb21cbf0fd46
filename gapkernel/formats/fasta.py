"""FASTA and FASTQ. A title is the id, then any words, of which `key=value` can be the label."""

from __future__ import annotations

import io
from collections.abc import Iterable

from gapkernel.extras import require
from gapkernel.formats.columns import tagged
from gapkernel.formats.lines import filled_lines
from gapkernel.formats.records import ReadError, Records, Request, shown


def read_fasta(text: str, request: Request) -> Records:
    _check_start(text, ">")
    parse = require("Bio.SeqIO.FastaIO", "formats").SimpleFastaParser
    records = _records(parse(io.StringIO(text.lstrip(), newline=None)), request)
    for name, sequence in zip(records.ids, records.items, strict=True):
        if ">" in sequence:
            raise ReadError(f"the sequence of {shown(name)} holds a '>'; start each title on a line of its own")
        if ";" in sequence:
            raise ReadError(f"the sequence of {shown(name)} holds a ';'; move comments to the title")
    return records


def read_fastq(text: str, request: Request) -> Records:
    _check_start(text, "@")
    parse = require("Bio.SeqIO.QualityIO", "formats").FastqGeneralIterator
    entries = []
    try:
        for title, sequence, _ in parse(io.StringIO(text.lstrip(), newline=None)):
            entries.append((title, sequence))
    except ValueError as error:
        raise ReadError(f"record {len(entries) + 1} is broken ({error}); check that the file is whole") from None
    return _records(entries, request)


def _check_start(text: str, mark: str) -> None:
    # Biopython passes over whatever precedes the first title, even a sequence that has lost its own.
    number, line = next(filled_lines(text[: 2**20]), (0, mark))
    if not line.lstrip().startswith(mark):
        raise ReadError(f"line {number} is {shown(line)}, not a title with {mark!r}; check format=, or pass skip=")


def _records(entries: Iterable[tuple[str, str]], request: Request) -> Records:
    items, ids, tags = [], [], []
    for number, (title, sequence) in enumerate(entries, 1):
        name, *words = title.split() or [str(number)]
        items.append("".join(sequence.split()))
        ids.append(name)
        tags.append(dict(word.split("=", 1) for word in words if "=" in word))
    return Records(items, ids, tagged(tags, "label", request.label))
