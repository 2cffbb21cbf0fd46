"""A file or standard input, unpacked and decoded as a reader asks for it. Little of it is held at a time."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path, PurePosixPath
from typing import IO, Any

from gapkernel.advice import advice
from gapkernel.cached import cached_property
from gapkernel.core.memory import format_bytes
from gapkernel.extras import require
from gapkernel.formats.records import ReadError, counted

BLOCK = 2**18  # bytes that are read at a time
LONGEST_LINE = 2**30  # characters, which is four times the longest human chromosome
LARGEST_WHOLE = 500 * 10**6  # bytes of a file that cannot be read a piece at a time
MOST_EXPANSION = 500  # text packs 3 to 30 times, so a file that expands this far is broken or repeats one thing
ALWAYS_UNPACKED = 32 * 10**6  # bytes
_TRIED_FIRST = 2 * 10**6  # a compressed file this small is unpacked once without parsing, to meet its limit at once

# What the standard library raises for a damaged archive. A password or a strange method is a RuntimeError.
_DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)


ZIP = b"PK\x03\x04"  # how such a file starts
_BGZF = re.compile(rb"\x1f\x8b\x08\x04.{8}BC", re.DOTALL)  # and one of bgzip's, which is gzip in small blocks
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003")  # its empty last block, less the zeros at the end
_PACKED_ENDING = re.compile(r"(^|\.)(b?gz|bz2|xz|zst|zip)$")
_NOT_TEXT = {
    ZIP: advice("it is an Excel workbook, not text", "pass $format", format="xlsx"),
    b"PAR1\x15": advice("it is Parquet, not text", "pass $format", format="parquet"),
    b"\xd0\xcf\x11\xe0": "it is an old or a locked Office file, not text; save it as .xlsx with no password",
    b"ARROW1\0": "it is an Arrow file, which is not read; save it as Parquet",
}
# For each kind of compression: how such a file starts, and what turns it into blocks of its content.
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[IO[bytes]], Iterator[bytes]]]] = {
    "gzip": (rb"\x1f\x8b", lambda file: _blocks(gzip.GzipFile(fileobj=file))),
    "bzip2": (rb"BZh(\d1AY&SY|9\x17rE8)", lambda file: _streams(bz2.BZ2Decompressor, file)),
    "xz": (rb"\xfd7zXZ\0", lambda file: _streams(lzma.LZMADecompressor, file)),
    "Zstandard": (rb"\x28\xb5\x2f\xfd", lambda file: _blocks(_zstandard(file))),
}


def _streams(decompressor: Callable[[], Any], file: IO[bytes]) -> Iterator[bytes]:
    """The content of every stream of a bzip2 or xz file, between and after which there may be zeros.

    `bz2.open` and `lzma.open` take padding or a damaged later stream for the end of the file, and give no sign.
    """
    stream: Any = None
    for data in _blocks(file):
        while stream is not None or (data := data.lstrip(b"\0")):
            stream = stream or decompressor()
            if block := stream.decompress(data, BLOCK):
                yield block
            if stream.eof:
                stream, data = None, stream.unused_data
            elif stream.needs_input:
                break
            else:
                data = b""
    if stream is not None:
        raise EOFError("it ends in the middle of a stream")


def _zstandard(file: IO[bytes]) -> IO[bytes]:
    return require("pyarrow", "formats").CompressedInputStream(file, "zstd")


class Source(ExitStack):
    """One input, to be read once, inside a `with` block. Its first bytes tell how it is packed, whatever its name.

    Args:
        file: its path, or None for standard input.
        skip: how many lines to blank out. They stay as empty lines, so that messages count lines as an editor does.
        called: its name, to put before an error in reading it.
    """

    def __init__(self, file: Path | None, encoding: str = "utf-8-sig", skip: int = 0, called: str = "") -> None:
        super().__init__()
        self.file, self.encoding, self.skip, self.called = file, encoding, skip, called
        self._name, self._packed = without_packing("./" + file.name.lower()) if file else "", False
        self.size = file.stat().st_size if file and file.is_file() else None
        self.unit, self._doubts = "line", dict[tuple[str, str], list[int]]()  # what messages call a row
        self.wrap = False  # if a reader sets it, a long line comes in pieces, so that not even a whole line is held

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        super().__exit__(kind, error, trace)
        if isinstance(error, ReadError) and self.called:
            raise error.at(self.called) from None
        for (cause, way_out), (first, count) in self._doubts.items() if kind is None else ():
            self.warn(f"{cause.format(counted(count, 'row'))}, first on {self.unit} {first}", way_out)

    def doubt(self, line: int, cause: str, way_out: str) -> None:
        """Note a row that may not be as its author meant. Each kind gets one warning at the end, with a count at {}."""
        self._doubts.setdefault((cause, way_out), [line, 0])[1] += 1

    def warn(self, cause: str, way_out: str, **values: Any) -> None:
        warnings.warn(advice(f"{cause}, in {self.file or 'standard input'}", way_out, **values), stacklevel=2)

    @cached_property
    def extension(self) -> str:
        """The extension that is left without the compression's. A zip archive's is that of the file in it."""
        start = self.binary.peek()
        if start.startswith((ZIP, b"PAR1\x15")):
            return "xlsx" if start.startswith(ZIP) else "parquet"
        return Path(self._name).suffix[1:].lower()

    @cached_property
    def stored(self) -> io.BufferedReader[Any]:
        """The bytes as they are in the file. A zip archive has its index at its end, so a piped one is read whole."""
        file: Any = self.enter_context(self.file.open("rb")) if self.file else sys.stdin.buffer
        if self.size is None:
            file = io.BufferedReader(_Stream(_blocks(file)))
            if file.peek().startswith(ZIP):
                return io.BufferedReader(_whole(file))
        return file

    @cached_property
    def binary(self) -> io.BufferedReader[_Stream]:
        """The unpacked bytes."""
        if self.size is not None and self.size <= _TRIED_FIRST:
            for _ in takewhile(lambda _: self._packed, self._unpacked()):
                pass
            self.stored.seek(0)
        return io.BufferedReader(_Stream(self._unpacked()))

    @property
    def head(self) -> str:
        """The first lines, for telling the format and checking a header. They are still to be read."""
        return self._start[0]

    def lines(self) -> Iterator[str]:
        """The lines with their endings, which are LF or a lone CR. Unlike `splitlines`, nothing else ends one."""
        return self._start[1]

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, without their endings and with their numbers."""
        return ((number, line.rstrip("\r\n")) for number, line in enumerate(self.lines(), 1) if not line.isspace())

    def text(self, way_out: str) -> str:
        """The whole text, for a format that has no other way to be read."""
        check_whole_size(self.size or 0, way_out)
        return "".join(_limited(self.lines(), way_out))

    def seekable(self) -> IO[bytes]:
        """The bytes, for a format whose index is at its end. A pipe or a compressed file is first read whole."""
        self.binary.peek()
        return _whole(self.binary) if self._packed or not self.stored.seekable() else self.stored

    def _unpacked(self) -> Iterator[bytes]:
        start, packed, name, total = self.stored.peek(), _Stream(_blocks(self.stored)), "zip", 0
        try:
            blocks = self._zipped_file() if start.startswith(ZIP) else None
            for compression, (opening, unpack) in _COMPRESSIONS.items():
                if re.match(opening, start):
                    name, blocks = compression, unpack(io.BufferedReader(packed))
            self._packed = blocks is not None
            for block in blocks or ():
                # A pipe has no size, so its expansion is measured against the bytes that it has given so far.
                size = self.size or packed.count or self.stored.tell()
                check_expansion(total := total + len(block), size, "unpack it first")
                yield block
            if _BGZF.match(start) and not packed.end.rstrip(b"\0").endswith(_BGZF_END):
                raise EOFError("bgzip's last block is missing")
        except _DAMAGED as error:
            raise ReadError(
                f"it is not a whole {name} file, but cut off or damaged ({error}); fetch or save it again"
            ) from None
        if not self._packed:
            yield from _blocks(self.stored)

    def _zipped_file(self) -> Iterator[bytes] | None:
        """The content of a zip archive's only file, or None for a workbook, which is a zip archive too."""
        archive = zipfile.ZipFile(self.stored)
        names = [name for name in archive.namelist() if name[-1:] != "/" and not is_hidden(PurePosixPath(name).name)]
        if any(name.startswith("xl/") for name in names):
            self.stored.seek(0)
            return None
        if len(names) != 1:
            raise ReadError(f"it is a zip archive of {counted(len(names), 'file')}; unpack it, and read the folder")
        self._name = names[0]
        return _blocks(archive.open(names[0]))

    @cached_property
    def _start(self) -> tuple[str, Iterator[str]]:
        for magic, message in _NOT_TEXT.items():
            if self.binary.peek().startswith(magic):
                raise ReadError(message)
        lines = chain.from_iterable(io.StringIO(piece, newline="") for piece in self._decoded())
        first, size = ["\n" for _ in islice(lines, self.skip)], 0
        while size < BLOCK // 4 and (line := next(lines, "")):
            first.append(line)
            size += len(line)
        head = "".join(line[:BLOCK] for line in first).replace("\r", "\n")
        if "\0\n\0" in head:
            way_out = "pass $encoding, or if it has no byte-order mark $encoding or $encoding"
            raise ReadError("it has the zero bytes of UTF-16", way_out, encoding=["utf-16", "utf-16-le", "utf-16-be"])
        return head, chain(first, lines)

    def _decoded(self) -> Iterator[str]:
        """The text in pieces of whole lines, with LF for CRLF."""
        try:
            text = io.TextIOWrapper(self.binary, self.encoding, newline="")
            while piece := text.read(min(BLOCK, LONGEST_LINE) // 4):
                if len(rest := text.readline(BLOCK if self.wrap else LONGEST_LINE + 1)) > LONGEST_LINE:
                    raise ReadError(f"a line is longer than the limit of {LONGEST_LINE:,} characters", "check $format")
                # Files that were joined keep a byte-order mark each.
                yield (piece + rest).removeprefix("\ufeff").replace("\n\ufeff", "\n").replace("\r\n", "\n")
        except LookupError:
            cause = f"there is no encoding {self.encoding!r}"
            raise ReadError(cause, "try $encoding or $encoding", encoding=["cp1252", "utf-16"]) from None
        except UnicodeError as error:
            raise _undecodable(error, self.encoding, self.binary.raw.line) from None


class Handle(io.TextIOBase):
    """Lines as the open file that other packages' parsers expect. They call `read` only to see that it is text."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return next(self._lines, "").replace("\r", "\n")

    def read(self, size: int | None = -1, /) -> str:
        return "" if size == 0 else "".join(self)


def without_packing(name: str) -> str:
    """A file's or a format's name without an ending such as .gz."""
    return _PACKED_ENDING.sub("", name)


def is_hidden(name: str) -> bool:
    """Whether this is a file that a system or a program leaves beside the user's own."""
    return name.startswith((".", "~$")) or name.lower() in ("thumbs.db", "desktop.ini", "__macosx", "_success")


def check_expansion(unpacked: int, packed: int, way_out: str) -> None:
    if unpacked > max(ALWAYS_UNPACKED, MOST_EXPANSION * packed):
        raise ReadError(
            f"its {format_bytes(packed)} unpack to more than {MOST_EXPANSION} times as much, which is the limit; "
            f"if that is intended, {way_out}"
        )


def check_whole_size(size: int, way_out: str) -> None:
    if size > LARGEST_WHOLE:
        raise ReadError(f"it must be read whole, and is over the limit of {format_bytes(LARGEST_WHOLE)}; {way_out}")


def _limited(pieces: Iterator[Any], way_out: str) -> Iterator[Any]:
    size = 0
    for piece in pieces:
        check_whole_size(size := size + len(piece), way_out)
        yield piece


def _whole(file: IO[bytes]) -> io.BytesIO:
    return io.BytesIO(b"".join(_limited(_blocks(file), "save it as a file of its own, not compressed")))


def _undecodable(error: UnicodeError, encoding: str, line: int) -> ReadError:
    """`line` is the one on which the bytes end that the decoder was last given."""
    given = codecs.lookup(encoding).name.removesuffix("-sig")
    others = ["utf-8", "cp1252", "latin-1", *(["utf-16-le", "utf-16-be"] if given == "utf-16" else ["utf-16"])]
    cause = f"it is not {given} text ({error})"
    if isinstance(error, UnicodeDecodeError):
        line -= error.object.count(b"\n", error.start)
        cause = f"line {line} is not {encoding.removesuffix('-sig')} text (byte {error.object[error.start]:#04x})"
    others = [name for name in others if codecs.lookup(name).name != given]
    named = " or ".join(["$encoding"] * len(others))
    return ReadError(cause, f"name the file's encoding, such as {named}", encoding=others)


def _blocks(file: Any) -> Iterator[bytes]:
    return iter(partial(file.read, BLOCK), b"")


class _Stream(io.RawIOBase):
    """Blocks of bytes as a file, which keeps track of what it has given.

    `count` is the bytes, for the limit on expansion, and `line` is for errors of decoding. `end` has the bytes around
    the last one that is not 0, in which bgzip's last block is looked for.
    """

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")
        self.count, self.line, self.end = 0, 1, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = given = self._rest[:size].tobytes()
        self._rest, self.count, self.line = self._rest[size:], self.count + size, self.line + given.count(b"\n")
        filled = len((end := self.end + given).rstrip(b"\0"))  # so that no amount of padding pushes that block out
        self.end = end[max(filled - len(_BGZF_END), 0) : filled + len(_BGZF_END)]
        return size
