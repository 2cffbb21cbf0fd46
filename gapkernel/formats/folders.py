"""A folder of files. Each is read by its extension, and a file of plain text is one item."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from gapkernel.formats.choosing import likely_format, named_format, read_as
from gapkernel.formats.compression import is_hidden
from gapkernel.formats.records import ReadError, Reading, listed
from gapkernel.formats.request import Request
from gapkernel.formats.sources import Source

# Notes about a data set, and the indexes and checksums that tools put beside it.
_NOT_DATA = re.compile(r"(?i)(readme|licen[cs]e|copying|md5sums?)(\.(txt|md|rst|html))?|.*\.(fai|gzi|md5|sha256)")


def read_folder(folder: Path, whole: Source, request: Request) -> Reading:
    """The records of every file, in the order of their paths. `whole` stands for the folder in warnings."""
    names = _data_files(folder, whole)
    by_folder, inner = request.label == "folder", request
    tested = {"folder", "file"} & set(request.where.wanted if request.where else ())
    if by_folder:
        inner = replace(inner, label=None)
    if request.where and tested:
        inner = replace(inner, where=request.where.without(tested))
    formats: dict[str, str] = {}  # a file of each
    disguised: dict[str, str] = {}
    for name in names:
        path, top = name.as_posix(), name.parts[0] if len(name.parts) > 1 else None
        if request.where and not request.where.keeps({key: top if key == "folder" else path for key in tested}):
            continue
        try:
            with closing(Source(folder / name, whole.compression, request.encoding, request.skip)) as source:
                format = request.format or named_format(source)
                if not request.format and format in (None, "lines"):
                    format = "document"
                    if (likely := likely_format(source)) not in (None, "tsv"):
                        disguised.setdefault(str(likely), path)
                if format == "document" and inner.where:
                    raise ReadError("a file of plain text has no fields; give where= the key 'folder' or 'file'")
                formats.setdefault(str(format), path)
                yield from _named(read_as(str(format), source, inner), path, top, by_folder)
        except ReadError as error:
            raise ReadError(f"{path}: {error}") from None
    for likely, path in disguised.items():
        whole.warn(
            f"{path} looks like {likely}, but is read as one item",
            f"pass format={likely!r}, or format='document' if each file is an item",
        )
    if "document" in formats and len(formats) > 1:
        whole.warn(
            f"{formats.pop('document')} is read as one item, beside files of {' and '.join(formats)}",
            "move it away if it is not data, or pass format='document' if each file is an item",
        )


def _named(records: Reading, path: str, top: str | None, by_folder: bool) -> Reading:
    """A file's records with its path in their ids, and with its folder as the label of those that have none."""
    first = list(islice(records, 2))
    for number, record in enumerate(chain(first, records), 1):
        yield record and (
            record[0],
            path if len(first) == 1 else f"{path}:{record[1] or number}",
            top if by_folder or record[2] is None else record[2],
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
