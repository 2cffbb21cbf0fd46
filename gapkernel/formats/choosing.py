"""The formats, and which of them a file is in."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gapkernel.formats.brackets import NEWICK, read_brackets, read_svmlight_tk
from gapkernel.formats.dependencies import CONLLU_START, read_conll, read_conllu
from gapkernel.formats.fasta import read_fasta, read_fastq
from gapkernel.formats.genome import BED_START, read_bed
from gapkernel.formats.json_files import SEVERAL_OBJECTS, read_json, read_json_lines
from gapkernel.formats.lines import read_document, read_fasttext, read_lines, read_smiles
from gapkernel.formats.records import ReadError, Reading
from gapkernel.formats.request import ITEM_NAMES, Request
from gapkernel.formats.sources import Source
from gapkernel.formats.spreadsheets import read_xlsx
from gapkernel.formats.tables import read_csv, read_parquet, read_tsv


class Format(NamedTuple):
    read: Callable[[Source, Request], Reading]
    extensions: str
    arguments: str = ""  # those of `read` that it takes, beside the format and the encoding
    opening: str = "(?!)"  # a pattern for how such a file starts, where that tells it from plain lines


_TAGGED = "skip label id where keep"
_TABLE = f"{_TAGGED} column header"
_CSV_HEADER = rf'(?i)(?=.*[,;])([\w "]*[,;])*"?({"|".join(ITEM_NAMES)})"?([,;][\w "]*)*\n'

# The openings are tried in this order.
FORMATS = {
    "lines": Format(read_lines, "txt text", "skip"),
    "document": Format(read_document, "", "skip"),
    "fasta": Format(read_fasta, "fasta fa fas fna faa ffn", _TAGGED, r"([;#].*\n\s*)*>"),
    "fastq": Format(read_fastq, "fastq fq", _TAGGED, r"@.*\n([A-Za-z.-]+\n)+\+"),
    "jsonl": Format(read_json_lines, "jsonl ndjson", f"{_TAGGED} column", SEVERAL_OBJECTS),
    "json": Format(read_json, "json", f"{_TABLE} sheet", r'(\[\s*)?\{\s*"|\[\s*(\[\s*)?"[^"]*"\s*[,\]]'),
    "conllu": Format(read_conllu, "conllu", f"{_TAGGED} column shape", CONLLU_START),
    "conll": Format(read_conll, "conll iob bio", f"{_TAGGED} column shape", r"-DOCSTART-"),
    "trees": Format(read_brackets, "ptb mrg tree trees", "skip"),
    "svmlight-tk": Format(read_svmlight_tk, "klp", "skip where keep column", r"(#.*\n)*.*\|BT(:\w+)?\|"),
    "fasttext": Format(read_fasttext, "ft", "skip where keep", r"(.*\s)?__label__\S"),
    "smiles": Format(read_smiles, "smi smiles ism cxsmiles", f"{_TABLE} delimiter", r"(?i)smiles( \w+)+\n"),
    "bed": Format(read_bed, "bed narrowpeak broadpeak gappedpeak", f"{_TAGGED} genome width"),
    "csv": Format(read_csv, "csv", f"{_TABLE} delimiter", _CSV_HEADER),
    "tsv": Format(read_tsv, "tsv tab", f"{_TABLE} delimiter", r".*\S\t.*\S"),
    "xlsx": Format(read_xlsx, "xlsx xlsm", f"{_TABLE} sheet"),
    "parquet": Format(read_parquet, "parquet pq", "label id where keep column"),
}
_BY_EXTENSION = {extension: name for name, format in FORMATS.items() for extension in format.extensions.split()}
# What a file is if it starts like that, though its name says otherwise, since it could not be read by its name.
_MISNAMED = {"fasta": "fastq", "fastq": "fasta", "trees": "svmlight-tk"}
_NOT_READ = {
    **dict.fromkeys(["nwk", "newick", "nex", "nexus"], NEWICK),
    **dict.fromkeys(["vcf", "bcf"], "it holds variants, not sequences; score a VCF file with the command variants"),
    **dict.fromkeys(["tar", "tgz", "7z", "rar"], "it is an archive of files; unpack it, and read the folder"),
    **dict.fromkeys(["xls", "xlsb", "ods", "numbers"], "this kind of spreadsheet is not read; save it as .xlsx or CSV"),
}


def read_as(format: str, source: Source, request: Request) -> Reading:
    """The records of `source` in this format, which must take every argument that was given."""
    if format not in FORMATS:
        raise ReadError(f"there is no format {format!r}; pass format= with one of {', '.join(FORMATS)}")
    own = FORMATS[format].arguments.split()
    # One command may read peaks and FASTA files together, so the genome is not held against a file that needs none.
    taken = ["format", "encoding", "remembered", "genome", *["width"] * (request.genome is not None), *own]
    for name, value in vars(request).items():
        if name not in taken and value != getattr(Request, name):
            raise ReadError(f"the {format} format has no {name}; leave out {name}=, or change format=")
    remembered = {name: value for name, value in (request.remembered or {}).items() if name in own}
    return FORMATS[format].read(source, replace(request, **remembered))


def format_of(source: Source, request: Request) -> str:
    """Plain lines can hold anything, so a file is not taken for them while it looks like something else."""
    named = named_format(source)
    if named not in (None, "lines"):
        return named
    if request.genome is not None and re.match(BED_START, source.head.lstrip()):
        return "bed"
    if request.delimiter is not None:
        return "tsv" if request.delimiter == "\t" else "csv"
    likely = likely_format(source)
    if named == "lines" or source.file is None:
        if likely:
            raise ReadError(
                f"it looks like {likely}; pass format={likely!r}, or format='lines' if each line is an item"
            )
        return "lines"
    if likely in (None, "tsv"):
        raise ReadError(f"its name does not tell its format; pass format= with one of {', '.join(FORMATS)}")
    return likely


def named_format(source: Source) -> str | None:
    """The format that the extension stands for."""
    if source.extension in _NOT_READ:
        raise ReadError(_NOT_READ[source.extension])
    named = _BY_EXTENSION.get(source.extension)
    return _MISNAMED[named] if named in _MISNAMED and likely_format(source) == _MISNAMED[named] else named


def likely_format(source: Source) -> str | None:
    """The format that the text starts like."""
    start = source.head.lstrip()[: 2**16]
    return next((name for name, format in FORMATS.items() if re.match(format.opening, start)), None)
