"""`read` and `read_batches`: from the path of a file or a folder, by way of its format, to its records."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from gapkernel.advice import advice
from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.encoding.trees import Tree
from gapkernel.formats.brackets import NEWICK, read_brackets, read_svmlight_tk
from gapkernel.formats.dependencies import CONLLU_START, read_conll, read_conllu
from gapkernel.formats.fasta import read_fasta, read_fastq
from gapkernel.formats.genome import BED_START, read_bed
from gapkernel.formats.json_files import SEVERAL_OBJECTS, read_json, read_json_lines
from gapkernel.formats.lines import read_document, read_fasttext, read_lines, read_smiles
from gapkernel.formats.records import LabelList, ReadError, Reading, Records, listed
from gapkernel.formats.request import ITEM_NAMES, Request
from gapkernel.formats.sources import Source, is_hidden
from gapkernel.formats.spreadsheets import read_xlsx
from gapkernel.formats.tables import read_delimited, read_parquet
from gapkernel.kernels.value import check_whole

BATCH_RECORDS = 10_000
BATCH_BYTES = 2**24  # of items, at which a batch ends early
_RECORD_BYTES = 240  # what Python takes for an item, its id and their places in lists, beside the item's text
_TOKEN_BYTES = 64  # and for each token of a list or node of a tree
_PATH_KEYS = {"folder", "file"}  # the fields that a folder adds to its records
# Notes about a data set, and the indexes and checksums that tools put beside it.
_NOT_DATA = re.compile(r"(?i)(readme|licen[cs]e|copying|md5sums?)(\.(txt|md|rst|html))?|.*\.(fai|gzi|md5|sha256)")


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
    "csv": Format(partial(read_delimited, usual=","), "csv", f"{_TABLE} delimiter", _CSV_HEADER),
    "tsv": Format(partial(read_delimited, usual="\t"), "tsv tab", f"{_TABLE} delimiter", r".*\S\t.*\S"),
    "xlsx": Format(read_xlsx, "xlsx xlsm", f"{_TABLE} sheet"),
    "parquet": Format(read_parquet, "parquet pq", "label id where keep column"),
}
_ANY_FORMAT = f"pass $format with one of {', '.join(FORMATS)}"
_BY_EXTENSION = {extension: name for name, format in FORMATS.items() for extension in format.extensions.split()}
# What a file is if it starts like that, though its name says otherwise, since it could not be read by its name.
_MISNAMED = {"fasta": "fastq", "fastq": "fasta", "trees": "svmlight-tk"}
_NOT_READ = {
    **dict.fromkeys(["nwk", "newick", "nex", "nexus"], NEWICK),
    **dict.fromkeys(["vcf", "bcf"], "it holds variants, not sequences; score a VCF file with the command variants"),
    **dict.fromkeys(["tar", "tgz", "7z", "rar"], "it is an archive of files; unpack it, and read the folder"),
    **dict.fromkeys(["xls", "xlsb", "ods", "numbers"], "this kind of spreadsheet is not read; save it as .xlsx or CSV"),
}


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    column: str | Sequence[str] | None = None,
    label: str | None = None,
    encoding: str = "utf-8-sig",
    delimiter: str | None = None,
    id: str | None = None,
    header: bool = True,
    skip: int = 0,
    where: Mapping[str, Any] | None = None,
    sheet: str | int | None = None,
    shape: str | None = None,
    keep: str | Sequence[str] = (),
    genome: str | os.PathLike[str] | None = None,
    width: int | None = None,
) -> Records:
    """The records of a file, of a folder of files, or of standard input if `path` is "-".

    Args:
        format: lines, document, csv, tsv, xlsx, parquet, json, jsonl, fasta, fastq, smiles, fasttext, trees,
            svmlight-tk, conllu, conll or bed; by default the extension decides. A file that is packed by gzip, bzip2,
            xz, Zstandard or zip is unpacked.
        column: the column of items; by default the one named text, sequence, smiles, tree or tokens. With a list of
            columns, each item is a dict for `kernel.on`, or in CoNLL each word is a tuple.
        label: the column of labels; by default label, if there is one.
        encoding: the text's encoding, such as cp1252 or utf-16.
        delimiter: the character between a table's cells, or "tab"; by default the one that its header shows.
        id: the column of ids; by default id, if there is one.
        header: whether a table's first row names its columns. If not, they are named 1, 2 and so on.
        skip: how many lines to pass over first, such as a title.
        where: the records to keep, as {column: value} or {column: [values]}. Values are compared as text.
        sheet: the name or number of a workbook's sheet, or the key of the records in a JSON object.
        shape: what a CoNLL-U sentence becomes: the tree "plain", "grct" or "lct", or a "sequence" of tokens.
        keep: further columns to read as text, into `columns`.
        genome: a FASTA file, from which the regions of a BED or narrowPeak file take their sequences.
        width: how many bases to take around each region's summit or middle; by default the whole region.

    Returns:
        The items with their ids and labels. A kernel takes it as a collection.

    Raises:
        ReadError: if the file cannot be read as asked. The message gives the place, the cause and the way out.
        MemoryError: if the records would not fit in memory. `read_batches` has no such limit.

    >>> import gapkernel as gk, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pets.csv")
    ...     _ = path.write_text("text,label,split\\ncat,1,train\\ndog,0,test\\n")
    ...     records = gk.read(path, where={"split": "test"})
    >>> records.items, records.labels, records.ids
    (['dog'], ['0'], ['2'])
    """
    request = Request.of(**{name: value for name, value in locals().items() if name != "path"})
    (records,) = _batches(path, request)
    return records


def read_batches(path: str | os.PathLike[str], *, size: int = BATCH_RECORDS, **arguments: Any) -> Iterator[Records]:
    """The records of `read`, a batch at a time, in memory that does not grow with the file.

    JSON and Excel files are the exception, since they cannot be read in pieces. A fault is raised when it is reached,
    which may be after some batches, and most warnings come at the end.

    Args:
        size: the most records in a batch. A batch of long items ends sooner, at about 16 MB.
        arguments: those of `read`.

    Returns:
        The batches, none of them empty. `labels` is None in a batch of which no record has a label.

    >>> import gapkernel as gk, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pets.txt")
    ...     _ = path.write_text("cat\\ndog\\nfish\\n")
    ...     [batch.items for batch in gk.formats.read_batches(path, size=2)]
    [['cat', 'dog'], ['fish']]
    """
    return _batches(path, Request.of(**arguments), check_whole("size", size))


def _batches(path: str | os.PathLike[str], request: Request, size: int | None = None) -> Iterator[Records]:
    """Without a `size` there is exactly one batch, which must fit in memory. A record without an id gets its number."""
    with request.opened(path) as source:
        room: float = BATCH_BYTES if size else ALWAYS_FITS
        if source.file is not None and source.file.is_dir():
            records = _read_folder(source.file, source, request)
        else:
            # The size of the file tells at once, except that Parquet may have other large columns, which are not read.
            if not size and request.where is None and (request.format or source.extension) != "parquet":
                room = _room_for(source.size or 0, source)
            records = _read_as(request.format or _format_of(source, request), source, request)
        # `weight` estimates the bytes of the batch, and `start` counts the records before it.
        batch, start, weight, overhead = list[Any](), 0, 0, 0 if size else _RECORD_BYTES
        for number, record in enumerate(records, 1):
            if record is None:
                continue
            item, name, label, kept = record
            batch.append((item, str(number), label, kept) if name is None else record)
            weight += overhead + (len(item) if type(item) is str else _weight(item))
            if weight < room and len(batch) != size:
                continue
            if size:
                yield _joined(batch, request, start)
                batch, start, weight = [], start + len(batch), 0
            else:
                room = _room_for(weight, source)
        if batch or not size:
            yield _joined(batch, request, start)
        if request.where:
            request.where.report(source, start + len(batch))


def _joined(records: list[Any], request: Request, start: int) -> Records:
    items, ids, labels = ([record[part] for record in records] for part in range(3))
    columns = {name: [record[3][place] for record in records] for place, name in enumerate(request.keep)}
    if labels.count(None) == len(labels):
        return Records(items, ids, None, start, columns)
    if LabelList not in map(type, labels):
        return Records(items, ids, [label or "" for label in labels], start, columns)
    lists = [label.names if isinstance(label, LabelList) else [label] if label else None for label in labels]
    return Records(items, ids, [str(label or "") for label in labels], start, columns, lists)


def _weight(item: Any) -> int:
    if isinstance(item, dict):
        return sum(map(_weight, item.values()))
    if isinstance(item, Tree | list):
        return _TOKEN_BYTES * len(item.labels if isinstance(item, Tree) else item)
    return len(item) if isinstance(item, str | bytes) else _TOKEN_BYTES


def _room_for(size: int, source: Source) -> float:
    """The bytes that the records may take, which must be at least `size`. Small files do not ask the system."""
    if size <= ALWAYS_FITS:
        return ALWAYS_FITS
    if size > (free := available_memory()):
        cause = f"{source.called} needs more than the {format_bytes(free)} of memory that is available"
        way_out = "keep some records with $where, or read it in pieces by gapkernel.formats.read_batches"
        raise MemoryError(advice(cause, way_out))
    return free


def _read_as(format: str, source: Source, request: Request) -> Reading:
    """The records of `source` in this format, which must take every argument that was given."""
    if format not in FORMATS:
        raise ReadError(f"there is no format {format!r}", _ANY_FORMAT)
    own = FORMATS[format].arguments.split()
    # One command may read peaks and FASTA files together, so the genome is not held against a file that needs none.
    taken = ["format", "encoding", "remembered", "genome", *["width"] * (request.genome is not None), *own]
    for name in Request.__annotations__:
        if name not in taken and getattr(request, name) != getattr(Request, name):
            raise ReadError(f"the {format} format has no {name}", f"leave out ${name}, or change $format")
    request = replace(request, **{name: value for name, value in (request.remembered or {}).items() if name in own})
    yield from FORMATS[format].read(source, request)
    request.fields.finish()


def _format_of(source: Source, request: Request) -> str:
    """Plain lines can hold anything, so a file is not taken for them while it looks like something else."""
    named = _named_format(source)
    if named not in (None, "lines"):
        return named
    if request.genome is not None and re.match(BED_START, source.head.lstrip()):
        return "bed"
    if request.delimiter is not None:
        return "tsv" if request.delimiter == "\t" else "csv"
    likely = _likely_format(source)
    if named == "lines" or source.file is None:
        if likely:
            way_out = "pass $format, or $format if each line is an item"
            raise ReadError(f"it looks like {likely}", way_out, format=[likely, "lines"])
        return "lines"
    if likely in (None, "tsv"):
        raise ReadError("its name does not tell its format", _ANY_FORMAT)
    return likely


def _named_format(source: Source) -> str | None:
    """The format that the extension stands for."""
    if source.extension in _NOT_READ:
        raise ReadError(_NOT_READ[source.extension])
    named = _BY_EXTENSION.get(source.extension)
    return _MISNAMED[named] if named in _MISNAMED and _likely_format(source) == _MISNAMED[named] else named


def _likely_format(source: Source) -> str | None:
    """The format that the text starts like."""
    start = source.head.lstrip()[: 2**16]
    return next((name for name, format in FORMATS.items() if re.match(format.opening, start)), None)


def _read_folder(folder: Path, whole: Source, request: Request) -> Reading:
    """The records of every file, in the order of their paths. A file of plain text is one item.

    `whole` stands for the folder in warnings.
    """
    names = _data_files(folder, whole)
    by_folder, tested = request.label == "folder", _PATH_KEYS & set(request.where.wanted if request.where else ())
    inner = replace(
        request,
        label=None if by_folder else request.label,
        where=request.where and request.where.without(tested),
        keep=tuple(key for key in request.keep if key not in _PATH_KEYS),
    )
    formats: dict[str, str] = {}  # a file of each
    appearances: dict[str | None, str] = {}  # a file of plain text for each format that one starts like
    for name in names:
        path, top = name.as_posix(), name.parts[0] if len(name.parts) > 1 else None
        about = {"folder": top or "", "file": path}
        if request.where and not request.where.keeps({key: about[key] for key in tested}):
            continue
        with Source(folder / name, request.encoding, request.skip, called=path) as source:
            format = request.format or _named_format(source) or "lines"
            if not request.format and format == "lines":
                format = "document"
                appearances.setdefault(_likely_format(source), path)
            if format == "document" and inner.where:
                raise ReadError("a file of plain text has no fields", "give $where the key 'folder' or 'file'")
            formats.setdefault(format, path)
            yield from _named(_read_as(format, source, inner), about, by_folder, request.keep)
    if not appearances.keys() & {None, "tsv"}:  # among real documents, one may well start like FASTA
        for likely, path in appearances.items():
            way_out = "pass $format, or $format if each file is an item"
            raise ReadError(f"{path} looks like {likely}", way_out, format=[likely, "document"])
    if "document" in formats and len(formats) > 1:
        cause = f"{formats.pop('document')} is plain text, beside files of {' and '.join(formats)}"
        way_out = "move it away if it is not data, or pass $format if each file is an item"
        raise ReadError(cause, way_out, format="document")


def _named(records: Reading, about: dict[str, str], by_folder: bool, keep: tuple[str, ...]) -> Reading:
    """A file's records with its path in their ids, and with its folder as the label of those that have none."""
    first, path = list(islice(records, 2)), about["file"]
    for number, record in enumerate(chain(first, records), 1):
        if record is not None:
            item, name, label, kept = record
            cells = iter(kept)
            yield (
                item,
                path if len(first) == 1 else f"{path}:{name or number}",
                (about["folder"] or None) if by_folder or label is None else label,
                [about[key] if key in about else next(cells) for key in keep],
            )


def _data_files(folder: Path, whole: Source) -> list[Path]:
    names = sorted(_files(folder, Path(), ()), key=lambda name: name.parts)
    if notes := [name.as_posix() for name in names if _NOT_DATA.fullmatch(name.name)]:
        whole.warn(f"notes and indexes are left out ({listed(notes)})", "rename any that is data")
        names = [name for name in names if not _NOT_DATA.fullmatch(name.name)]
    if 0 < len(loose := [name.name for name in names if len(name.parts) == 1]) < len(names):
        whole.warn(f"no subfolder gives a label to {listed(loose)}", "move each into one, or away if it is not data")
    return names


def _files(folder: Path, inner: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (real := (folder / inner).resolve()) in above:
        raise ReadError(f"{inner.as_posix()} is a link to a folder that holds it; remove the link")
    for path in (folder / inner).iterdir():
        if not is_hidden(path.name):
            yield from _files(folder, inner / path.name, (*above, real)) if path.is_dir() else [inner / path.name]
