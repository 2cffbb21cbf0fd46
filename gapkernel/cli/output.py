"""Where a result goes."""

from __future__ import annotations

import io
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from gapkernel.tiles.disk.files import claimed, drafting
from gapkernel.tiles.disk.store import METADATA, OccupiedError

TABLES, MATRICES = ("csv", "tsv"), ("npy", "zarr", "csv", "tsv", "libsvm")


@dataclass(frozen=True)
class Output:
    path: Path | None  # None for standard output
    format: str | None  # None for a terminal, which gets the start of the result, laid out to be read

    @staticmethod
    def checked(out: str | None, format: str | None, formats: Sequence[str], force: bool) -> Output:
        """Refuse now what would otherwise fail after the work."""
        if out in (None, "-"):
            if format in ("npy", "zarr"):
                raise ValueError(f"{format} cannot go to standard output; name a file with out=")
            return Output(None, format or (None if out is None and sys.stdout.isatty() else "tsv"))
        path = Path(str(out)).expanduser()
        extension = path.suffix[1:].lower()
        format = format or {"svm": "libsvm"}.get(extension, extension)
        if format not in formats:
            raise ValueError(f"{path} has no known extension; end it in .{', .'.join(formats)}, or pass out_format=")
        if format != extension and {format, extension} & {"npy", "zarr"}:
            raise ValueError(f"{path} is the wrong name for {format}; end it in .{format}")
        # A stored matrix looks after itself: the same command resumes it, and any other is refused.
        if path.exists() and format != "zarr":
            if not path.is_file():
                raise ValueError(f"{path} is not a regular file; name a file, or use - for standard output")
            if not force:
                raise FileExistsError(f"{path} exists; pass --force to replace it")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise ValueError(f"{folder} is not a folder that can be written to; choose another out=")
        return Output(path, format)

    @property
    def stored(self) -> bool:
        """Whether the matrix goes to disk as it is computed, and is never in memory."""
        return self.format in ("npy", "zarr")

    def clear_stored_matrix(self, refusal: OccupiedError, force: bool) -> None:
        """Make way for another matrix. Even by force, a folder is removed only if gapkernel wrote it."""
        assert self.path is not None
        metadata = self.path / METADATA
        if not (metadata.is_file() and b'"gapkernel_format"' in metadata.read_bytes()):
            raise refusal
        if not force:
            raise FileExistsError(f"{str(refusal).rpartition('; ')[0]}; pass --force to replace it")
        with claimed(self.path):
            shutil.rmtree(self.path.resolve())

    @contextmanager
    def opened(self) -> Iterator[TextIO]:
        """UTF-8 text. A file gets its name only when it is whole."""
        if self.path is None:
            stream = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="")
            try:
                yield stream
            finally:
                stream.detach()
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with drafting(self.path.resolve()) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file
