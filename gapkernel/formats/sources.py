"""A file or standard input, as the bytes or the lines that a reader asks for. Little of it is held at a time."""

from __future__ import annotations

import codecs
import io
import sys
import warnings
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from gapkernel.cached import cached_property
from gapkernel.core.memory import format_bytes
from gapkernel.formats.compression import BLOCK, COMPRESSIONS, split_compression, unpacked_blocks
from gapkernel.formats.records import ReadError

LONGEST_LINE = 2**30  # characters, which is four times the longest human chromosome
LARGEST_WHOLE = 500 * 10**6  # bytes of a file that cannot be read a piece at a time
_TRIED_FIRST = 2 * 10**6  # a compressed file this small is unpacked once without parsing, to meet its limit at once

_NOT_TEXT = {
    (b"PK\x03\x04",): "it is an Excel workbook or a zip archive, not text; pass format='xlsx' or format='zip'",
    (b"PAR1\x15",): "it is Parquet, not text; pass format='parquet'",
    (b"\xd0\xcf\x11\xe0",): "it is an old or a locked Office file, not text; save it as .xlsx with no password",
    (b"ARROW1\0",): "it is an Arrow file, which is not read; save it as Parquet",
    **{
        kind.magic: f"it is {'gzipped' if ending == 'gz' else f'packed by {kind.name}'}; "
        f"end its name in .{ending}, or pass format={ending!r}"
        for ending, kind in COMPRESSIONS.items()
        if ending not in ("bgz", "zip")
    },
}


class Source:
    """One input, to be read once.

    Args:
        file: its path, or None for standard input.
        compression: a key of COMPRESSIONS, where the name is not to decide it.
        skip: how many lines to blank out. They stay as empty lines, so that messages count lines as an editor does.
    """

    def __init__(self, file: Path | None, compression: str | None = None, encoding: str = "utf-8-sig", skip: int = 0):
        self.file, self.encoding, self.skip = file, encoding, skip
        self.name, ending = split_compression("./" + file.name.lower() if file else "")
        self.compression = compression or ending
        self.size = file.stat().st_size if file and file.is_file() else None
        self._blocks = self._read_blocks()

    def close(self) -> None:
        self._blocks.close()

    def warn(self, cause: str, way_out: str) -> None:
        warnings.warn(f"{cause}, in {self.file or 'standard input'}; {way_out}", stacklevel=2)

    @cached_property
    def extension(self) -> str:
        """The extension that is left without the compression's. A zip archive's is that of the file in it."""
        if self.compression == "zip":
            self._blocks = _joined([next(self._blocks, b"")], self._blocks)
        return Path(self.name).suffix[1:].lower()

    @property
    def head(self) -> str:
        """The first lines, for telling the format and checking a header. They are still to be read."""
        return self._start[0]

    def lines(self) -> Iterator[str]:
        """The lines with their endings, which are LF or a lone CR. Unlike `splitlines`, nothing else ends one."""
        return self._start[1]

    def text(self, way_out: str) -> str:
        """The whole text, for a format that has no other way to be read."""
        check_whole_size(self.size or 0, way_out)
        pieces, size = [], 0
        for line in self.lines():
            pieces.append(line)
            check_whole_size(size := size + len(line), way_out)
        return "".join(pieces)

    def seekable(self) -> IO[bytes]:
        """The bytes, for a format whose index is at its end. A pipe or a compressed file is first read whole."""
        if self.file and self.size is not None and not self.compression:
            return self.file.open("rb")
        whole = io.BytesIO()
        for block in self._blocks:
            whole.write(block)
            check_whole_size(whole.tell(), "save it as a file of its own, not compressed")
        whole.seek(0)
        return whole

    def _read_blocks(self) -> Generator[bytes, None, None]:
        if self.compression and self.size is not None and self.size <= _TRIED_FIRST:
            for _ in self._one_pass():
                pass
        yield from self._one_pass()

    def _one_pass(self) -> Iterator[bytes]:
        with self.file.open("rb") if self.file else nullcontext(sys.stdin.buffer) as file:
            if self.compression:
                yield from unpacked_blocks(file, self.compression, self.size, partial(setattr, self, "name"))
            else:
                yield from iter(partial(file.read, BLOCK), b"")

    @cached_property
    def _start(self) -> tuple[str, Iterator[str]]:
        groups, first, size = _line_groups(_decoded(self._blocks, self.encoding), self.skip), [], 0
        for group in groups:
            first += group
            if (size := size + sum(map(len, group))) > BLOCK // 2 + self.skip:
                break
        head = "".join(line[:BLOCK] for line in first).replace("\r", "\n")
        return head, chain(first, chain.from_iterable(groups))


def check_whole_size(size: int, way_out: str) -> None:
    if size > LARGEST_WHOLE:
        raise ReadError(f"it must be read whole, and is over the limit of {format_bytes(LARGEST_WHOLE)}; {way_out}")


def _joined(first: list[bytes], rest: Iterator[bytes]) -> Generator[bytes, None, None]:
    yield from filter(None, first)
    yield from rest


def _decoded(blocks: Iterator[bytes], encoding: str) -> Iterator[str]:
    """The text in pieces, with LF for CRLF."""
    first = next(blocks, b"")
    for magic, message in _NOT_TEXT.items():
        if first.startswith(magic):
            raise ReadError(message)
    decoder, line, held = _decoder(encoding, first), 1, ""
    for block in chain([first], blocks, [b""]):
        try:
            text = held + decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            raise ReadError(_undecodable(error, encoding, line)) from None
        if "\0\n\0" in text or "\0\r\0" in text:
            raise ReadError(
                "it has the zero bytes of UTF-16; pass encoding='utf-16', or if need be encoding='utf-16-be'"
            )
        held = "\r" if block and text.endswith("\r") else ""  # its LF may open the next block
        line += text.count("\n")
        yield text.removesuffix(held).replace("\r\n", "\n")


def _decoder(encoding: str, first: bytes) -> codecs.IncrementalDecoder:
    try:
        mark = "".encode(encoding)
    except LookupError:
        raise ReadError(f"there is no encoding {encoding!r}; try encoding='cp1252' or encoding='utf-16'") from None
    name = codecs.lookup(encoding).name
    # Without a byte-order mark `bytes.decode` reads these as little-endian, but their incremental decoders refuse.
    unmarked = name in ("utf-16", "utf-32") and not first.startswith((mark, mark[::-1]))
    return codecs.getincrementaldecoder(name + "-le" * unmarked)()


def _undecodable(error: UnicodeDecodeError, encoding: str, line: int) -> str:
    given = codecs.lookup(encoding).name.removesuffix("-sig")
    others = [name for name in ("utf-8", "cp1252", "latin-1", "utf-16") if codecs.lookup(name).name != given]
    line += error.object.count(b"\n", 0, error.start)
    return (
        f"line {line} is not {encoding.removesuffix('-sig')} text (byte {error.object[error.start]:#04x}); "
        f"name the file's encoding, such as {' or '.join(f'encoding={name!r}' for name in others)}"
    )


def _line_groups(pieces: Iterator[str], skip: int) -> Iterator[list[str]]:
    """The lines that end in each piece of text. A line that runs over many pieces is joined once."""
    unfinished: list[str] = []
    length = 0
    for text in pieces:
        # Files that were joined keep a byte-order mark each.
        text = (text if unfinished else text.removeprefix("\ufeff")).replace("\n\ufeff", "\n")
        lines = io.StringIO(text, newline="").readlines()
        rest = lines.pop() if lines and not text.endswith(("\n", "\r")) else ""
        if (length := length + len(lines[0] if lines else rest)) > LONGEST_LINE:
            raise ReadError(f"a line is longer than the limit of {LONGEST_LINE:,} characters; check format=")
        if lines:
            lines[0], unfinished, length = "".join([*unfinished, lines[0]]), [], len(rest)
            blanked = min(skip, len(lines))
            lines[:blanked], skip = ["\n"] * blanked, skip - blanked
            yield lines
        if rest:
            unfinished.append(rest)
    if unfinished and not skip:
        yield ["".join(unfinished)]
