"""Compressed files, which are unpacked as they are read, and the limit on how far one may expand."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple

from gapkernel.core.memory import format_bytes
from gapkernel.extras import require
from gapkernel.formats.records import ReadError, counted

BLOCK = 2**18  # bytes that are read at a time

# Text packs 3 to 30 times, so a file that expands 500 times is broken or holds one thing repeated.
MOST_EXPANSION = 500
ALWAYS_UNPACKED = 32 * 10**6  # bytes

# What the standard library raises for a damaged archive. A password or a strange method is a RuntimeError.
DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)


class Compression(NamedTuple):
    name: str
    magic: tuple[bytes, ...]  # how such a file starts
    open: Callable[[Any], IO[bytes]]


def _open_zstandard(file: IO[bytes]) -> Any:
    return require("pyarrow", "formats").CompressedInputStream(file, "zstd")


def _open_zip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file if file.seekable() else io.BytesIO(file.read()))
    names = [name for name in archive.namelist() if not name.endswith("/") and not is_hidden(PurePosixPath(name).name)]
    if "xl/workbook.xml" in names:
        raise ReadError("it is an Excel workbook; end its name in .xlsx")
    if len(names) != 1:
        raise ReadError(f"it is a zip archive of {counted(len(names), 'file')}; unpack it, and read the folder")
    return archive.open(names[0])


_GZIP = Compression("gzip", (b"\x1f\x8b",), gzip.open)  # type: ignore[arg-type]
COMPRESSIONS = {
    "gz": _GZIP,
    "bgz": _GZIP,
    "bz2": Compression("bzip2", tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)), bz2.open),
    "xz": Compression("xz", (b"\xfd7zXZ\0",), lzma.open),
    "zst": Compression("Zstandard", (b"\x28\xb5\x2f\xfd",), _open_zstandard),
    "zip": Compression("zip", (b"PK\x03\x04",), _open_zip),
}


def split_compression(name: str) -> tuple[str, str | None]:
    """A file's or a format's name without its ending for compression, and that ending."""
    rest, _, ending = name.rpartition(".")
    return (rest, ending) if ending in COMPRESSIONS else (name, None)


def is_hidden(name: str) -> bool:
    """Whether this is a file that a system or a program leaves beside the user's own."""
    return name.startswith((".", "~$")) or name.lower() in ("thumbs.db", "desktop.ini", "__macosx", "_success")


def unpacked_blocks(file: IO[bytes], ending: str, size: int | None, found: Callable[[str], None]) -> Iterator[bytes]:
    """The content of a compressed file of `size` bytes, or of a pipe. `found` is given the name of a zip's file."""
    compression, counter, total = COMPRESSIONS[ending], _Counter(file), 0
    try:
        with compression.open(file if size is not None else counter) as stream:
            if ending == "zip":
                found(stream.name)
            while block := stream.read(BLOCK):
                total += len(block)
                check_expansion(total, counter.count if size is None else size, "unpack it first")
                yield block
    except DAMAGED as error:
        raise ReadError(
            f"it is not a whole {compression.name} file ({error}); "
            f"fetch it again, or take .{ending} off its name if it is already unpacked"
        ) from None


def check_expansion(unpacked: int, packed: int, way_out: str) -> None:
    if unpacked > max(ALWAYS_UNPACKED, MOST_EXPANSION * packed):
        raise ReadError(
            f"its {format_bytes(packed)} unpack to more than {MOST_EXPANSION} times as much, which is the limit; "
            f"if that is intended, {way_out}"
        )


class _Counter(io.RawIOBase):
    """A pipe that counts the bytes taken from it, since it has no size to ask for."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.pipe, self.count = pipe, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.pipe.read(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        return len(data)
