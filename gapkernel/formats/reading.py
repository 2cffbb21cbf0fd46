"""`read` and `read_batches`: from the path of a file or a folder to its records."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.encoding.trees import Tree
from gapkernel.formats.choosing import format_of, likely_format, named_format, read_as
from gapkernel.formats.records import LabelList, ReadError, Reading, Record, Records, listed
from gapkernel.formats.request import Request
from gapkernel.formats.sources import Source, is_hidden, opened
from gapkernel.kernels.value import check_whole

Batch = tuple[int, list[Record]]  # the number of records before it, and its own

BATCH_RECORDS = 10_000
BATCH_BYTES = 2**24  # of items, at which a batch ends early
_RECORD_BYTES = 240  # what Python takes for an item, its id and their places in lists, beside the item's text
_TOKEN_BYTES = 64  # and for each token of a list or node of a tree
_PATH_KEYS = {"folder", "file"}  # the fields that a folder adds to its records
# Notes about a data set, and the indexes and checksums that tools put beside it.
_NOT_DATA = re.compile(r"(?i)(readme|licen[cs]e|copying|md5sums?)(\.(txt|md|rst|html))?|.*\.(fai|gzi|md5|sha256)")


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
    batches = _batches(path, request, BATCH_RECORDS, all_kept=True)
    return _joined([record for _, batch in batches for record in batch], request)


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
    request = Request.of(**arguments)
    batches = _batches(path, request, check_whole("size", size), all_kept=False)
    return (_joined(batch, request, start) for start, batch in batches)


def _batches(path: str | os.PathLike[str], request: Request, size: int, all_kept: bool) -> Iterator[Batch]:
    """With `all_kept` the caller keeps every batch, so together they must fit in memory."""
    with opened(path, request.encoding, request.skip) as source:
        free, kept, held = cache(available_memory), 0, 0
        if source.file is not None and source.file.is_dir():
            records = _read_folder(source.file, source, request)
        else:
            if all_kept and request.where is None and (request.format or source.extension) != "parquet":
                _check_fits(source.size or 0, free, source)  # Parquet may have other large columns, which are not read
            records = read_as(request.format or format_of(source, request), source, request)
        for batch, weight in _grouped(records, size):
            if all_kept:
                _check_fits(held := held + weight + _RECORD_BYTES * len(batch), free, source)
            yield kept, batch
            kept += len(batch)
        if request.where:
            request.where.report(source, kept)


def _grouped(records: Reading, size: int) -> Iterator[tuple[list[Record], int]]:
    """The records in batches, each with the approximate bytes of its items. One without an id gets its number."""
    batch: list[Record] = []
    weight = 0
    for number, record in enumerate(records, 1):
        if record is not None:
            item, name, label, kept = record
            batch.append((item, str(number), label, kept) if name is None else record)
            weight += len(item) if type(item) is str else _weight(item)
            if len(batch) == size or weight >= BATCH_BYTES:
                yield batch, weight
                batch, weight = [], 0
    if batch:
        yield batch, weight


def _joined(records: list[Any], request: Request, start: int = 0) -> Records:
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


def _check_fits(size: int, free: Callable[[], float], source: Source) -> None:
    if size > ALWAYS_FITS and size > free():
        raise MemoryError(
            f"{source.file or 'standard input'} needs more than the {format_bytes(free())} of memory that is "
            f"available; keep some records with where=, or read it in pieces by gapkernel.formats.read_batches"
        )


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
        try:
            with Source(folder / name, request.encoding, request.skip) as source:
                format = request.format or named_format(source) or "lines"
                if not request.format and format == "lines":
                    format = "document"
                    appearances.setdefault(likely_format(source), path)
                if format == "document" and inner.where:
                    raise ReadError("a file of plain text has no fields; give where= the key 'folder' or 'file'")
                formats.setdefault(format, path)
                yield from _named(read_as(format, source, inner), about, by_folder, request.keep)
        except ReadError as error:
            raise ReadError(f"{path}: {error}") from None
    if not appearances.keys() & {None, "tsv"}:  # among real documents, one may well start like FASTA
        for likely, path in appearances.items():
            raise ReadError(
                f"{path} looks like {likely}; pass format={likely!r}, or format='document' if each file is an item"
            )
    if "document" in formats and len(formats) > 1:
        raise ReadError(
            f"{formats.pop('document')} is plain text, beside files of {' and '.join(formats)}; "
            f"move it away if it is not data, or pass format='document' if each file is an item"
        )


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
