"""Where a command's result goes."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import click

from gapkernel.tiles.disk.files import claimed, writing

TABLES, MATRICES = ("csv", "tsv"), ("npy", "zarr", "csv", "tsv", "libsvm")


@dataclass(frozen=True)
class Output:
    """A checked destination. Its path is held against other writers from the check to the end of the command."""

    path: Path | None  # None for standard output
    format: str | None  # None for a terminal, which gets the start of the result, laid out to be read

    @staticmethod
    def checked(
        out: str | None,
        format: str | None,
        formats: Sequence[str],
        force: bool,
        *,
        inputs: Sequence[str | None] = (),
        dry_run: bool = False,
    ) -> Output:
        """The destination of a result in one of `formats`. It refuses now what would otherwise fail after the work."""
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
        return Output(reserved(path, force, inputs=inputs, dry_run=dry_run, is_zarr=format == "zarr"), format)

    @property
    def stored(self) -> bool:
        """Whether the matrix goes to disk as it is computed, and is never in memory."""
        return self.format in ("npy", "zarr")

    @contextmanager
    def opened(self) -> Iterator[TextIO]:
        """A stream for UTF-8 text. A file gets its name only when it is whole."""
        if self.path is None:
            stream = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="")
            try:
                yield stream
            finally:
                stream.detach()
            return
        with writing(self.path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file


def reserved(
    out: str | Path, force: bool, *, inputs: Sequence[str | None] = (), dry_run: bool = False, is_zarr: bool = False
) -> Path:
    """Check a path that the running command will write, and claim it until that command ends.

    `inputs` are the files that the command reads, which it may not replace even by force. A dry run claims nothing.
    """
    path = Path(out).expanduser()
    if path.exists() and not is_zarr and not path.is_file():
        raise ValueError(f"{path} is not a regular file; name a file, or use - for standard output")
    if path.exists() and any(name not in (None, "-") and path.samefile(str(name)) for name in inputs):
        raise ValueError(f"{path} is an input; choose another out=")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"{folder} is not a folder that can be written to; choose another out=")
    if not dry_run:
        # A stored matrix needs no force, since the same command resumes it. It refuses any other command itself.
        click.get_current_context().with_resource(claimed(path, replace=force or is_zarr))
    return path
