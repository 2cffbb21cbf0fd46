"""`read`: from a path to its text, its format and its records."""

from __future__ import annotations

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

from gapkernel.formats.brackets import read_brackets
from gapkernel.formats.columns import ITEM_NAMES
from gapkernel.formats.dependencies import read_conllu
from gapkernel.formats.fasta import read_fasta, read_fastq
from gapkernel.formats.json_lines import read_json_lines
from gapkernel.formats.lines import read_lines
from gapkernel.formats.records import ReadError, Records, Request
from gapkernel.formats.tables import read_csv, read_tsv
from gapkernel.kernels.parameters import check_flag, check_whole


class Format(NamedTuple):
    read: Callable[[str, Request], Records]
    extensions: str
    arguments: str = ""  # the fields of `Request` that it uses
    opening: str = "(?!)"  # how such a file starts, where that tells it from plain lines


_CSV_HEADER = rf'(?i)(?=.*[,;])([\w "]*[,;])*"?({"|".join(ITEM_NAMES)})"?([,;][\w "]*)*\n'
FORMATS = {
    "lines": Format(read_lines, "txt text"),
    "fasta": Format(read_fasta, "fasta fa fas fna faa ffn", "label", r">"),
    "fastq": Format(read_fastq, "fastq fq", "label", r"@.*\n([A-Za-z.-]+\n)+\+"),
    "jsonl": Format(read_json_lines, "jsonl ndjson", "column label id", r'\{\s*"'),
    "conllu": Format(read_conllu, "conllu", "column label", r"(#.*\n)*1(-\d+)?(\t.*?){9}"),
    "trees": Format(read_brackets, "ptb mrg tree trees"),
    "csv": Format(read_csv, "csv", "column label id delimiter header", _CSV_HEADER),
    "tsv": Format(read_tsv, "tsv tab", "column label id delimiter header", r".*\S\t.*\S"),
}


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    column: str | None = None,
    label: str | None = None,
    encoding: str = "utf-8-sig",
    delimiter: str | None = None,
    id: str | None = None,
    header: bool = True,
    skip: int = 0,
) -> Records:
    """The records of a file, of a folder of text files, or of standard input if `path` is "-".

    Args:
        format: lines, csv, tsv, jsonl, fasta, fastq, trees or conllu; by default the extension decides. A name or a
            format that ends in .gz means gzip.
        column: the column of items; by default the one named text, sequence, smiles, tree or tokens.
        label: the column of labels; by default label, if there is one.
        encoding: the text's encoding, such as cp1252 or utf-16.
        delimiter: the character between a table's cells, or "tab".
        id: the column of ids; by default id, if there is one.
        header: whether a table's first row names its columns. If not, they are named 1, 2 and so on.
        skip: how many lines to pass over first, such as a title.
    """
    names = (None if name is None else str(name) for name in (column, label, id))
    request = Request(*names, _check_delimiter(delimiter), check_flag("header", header))  # type: ignore[call-arg,arg-type]
    skip, file = check_whole("skip", skip, least=0), None if path == "-" else Path(path).expanduser()
    try:
        if file is not None and file.is_dir():
            if format is not None or request != Request():
                raise ReadError("each file of a folder is one item, as it is; pass only encoding= and skip=")
            return _read_folder(file, encoding, skip)
        format, name = format and format.lower(), file.name.lower() if file else ""
        text = _text(file, name.endswith(".gz") or (format or "").endswith(".gz"), encoding, skip)
        format = format.removesuffix(".gz") if format else _format_of(name.removesuffix(".gz"), text, request)
        _check_request(format, request)
        return FORMATS[format].read(text, request)
    except ReadError as error:
        raise ReadError(f"{file or 'standard input'}: {error}") from None


def _text(file: Path | None, gzipped: bool, encoding: str, skip: int) -> str:
    """The text, with LF for CRLF. Skipped lines stay as blank ones, so that messages count lines as an editor does."""
    data = file.read_bytes() if file else sys.stdin.buffer.read()
    try:
        text = (gzip.decompress(data) if gzipped else data).decode(encoding)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ReadError(f"it is not a whole gzip file ({error})") from None
    except LookupError:
        raise ReadError(f"there is no encoding {encoding!r}; try encoding='cp1252' or encoding='utf-16'") from None
    except UnicodeDecodeError as error:
        raise ReadError(_undecodable(error)) from None
    if "\0\n\0" in text:
        raise ReadError("it has the zero bytes of UTF-16; pass encoding='utf-16'")
    # Files that were joined keep a byte-order mark each.
    text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n").replace("\r\n", "\n")
    if skip:
        lines = io.StringIO(text, newline="").readlines()
        text = "".join(["\n" * len(lines[:skip]), *lines[skip:]])
    return text


def _undecodable(error: UnicodeDecodeError) -> str:
    if error.object.startswith(b"\x1f\x8b"):
        return "it is gzipped; end its name or its format in .gz, as in format='lines.gz'"
    if error.object.startswith(b"PK\x03\x04"):
        return "it is a spreadsheet or a zip archive, not text; save it as CSV, or unpack it"
    line = error.object.count(b"\n", 0, error.start) + 1
    return (
        f"line {line} is not {error.encoding} text (byte {error.object[error.start]:#04x}); "
        f"name the file's encoding, such as encoding='cp1252', encoding='latin-1' or encoding='utf-16'"
    )


def _format_of(name: str, text: str, request: Request) -> str:
    """Plain lines can hold anything, so a file is not taken for them while it looks like something else."""
    extension = Path(name).suffix[1:]
    named = next((key for key, format in FORMATS.items() if extension in format.extensions.split()), None)
    if named not in (None, "lines"):
        return named
    if request.delimiter is not None:
        return "tsv" if request.delimiter == "\t" else "csv"
    start = text[: 2**16].lstrip()
    likely = next((key for key, format in FORMATS.items() if re.match(format.opening, start)), None)
    if named == "lines" or not name:
        if likely:
            raise ReadError(
                f"it looks like {likely}; pass format={likely!r}, or format='lines' if each line is an item"
            )
        return "lines"
    if likely in (None, "tsv"):
        raise ReadError(f"its name does not tell its format; pass format= with one of {', '.join(FORMATS)}")
    return likely


def _check_request(format: str, request: Request) -> None:
    if format not in FORMATS:
        raise ReadError(f"there is no format {format!r}; pass format= with one of {', '.join(FORMATS)}")
    for field in fields(request):
        if getattr(request, field.name) != field.default and field.name not in FORMATS[format].arguments.split():
            raise ReadError(f"the {format} format has no {field.name}; leave out {field.name}=, or change format=")


def _check_delimiter(delimiter: str | None) -> str | None:
    if delimiter in ("tab", r"\t"):
        return "\t"
    if delimiter is not None and (not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '\r\n"'):
        raise ValueError(f"delimiter must be one character other than a quote, or 'tab', not {delimiter!r}")
    return delimiter


def _read_folder(folder: Path, encoding: str, skip: int) -> Records:
    """Every file that is not hidden, by name. The first folder that a file is in is its label."""
    items, names = [], sorted(_files(folder, Path()), key=lambda name: name.parts)
    for name in names:
        try:
            items.append(_text(folder / name, name.suffix.lower() == ".gz", encoding, skip).strip("\n"))
        except ReadError as error:
            raise ReadError(f"{name}: {error}") from None
    labels = [name.parts[0] if len(name.parts) > 1 else "" for name in names]
    return Records(items, [name.as_posix() for name in names], labels if any(labels) else None)


def _files(folder: Path, inner: Path) -> list[Path]:
    names = []
    for path in (folder / inner).iterdir():
        if not path.name.startswith(".") and path.name.lower() not in ("thumbs.db", "desktop.ini", "__macosx"):
            names += _files(folder, inner / path.name) if path.is_dir() else [inner / path.name]
    return names
