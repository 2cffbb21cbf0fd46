"""Files that appear whole or not at all, on a disk that has room for them."""

from __future__ import annotations

import errno
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gapkernel.core.memory import format_bytes


@contextmanager
def drafting(path: Path, folder: Path | None = None) -> Iterator[Path]:
    """A new name in `folder`, or beside `path`, to write under. The file becomes `path` if nothing is raised."""
    draft = (folder or path.parent) / f"{path.name}.{uuid.uuid4().hex}.partial"
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write does not say where
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def drafts(folder: Path, name: str | None = None) -> list[Path]:
    """What killed processes left of the file `name` in this folder, or of any file."""
    pattern = re.compile((re.escape(name) if name else ".+") + r"\.[0-9a-f]{32}\.partial")
    return [path for path in folder.glob("*.partial") if pattern.fullmatch(path.name)]


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it. The system lifts the claim of a killed process."""
    folder.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BlockingIOError(f"another run is writing {folder}; wait for it to end, or stop it") from None
        except OSError:
            pass  # some network file systems have no locks
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough once the process has forked
        os.close(descriptor)


def check_room(path: Path, size: int, dtype: str) -> None:
    """Refuse now a job that would fill the disk hours later."""
    free = shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free
    if size > free:
        narrower = ", or use dtype='float32'" if dtype == "float64" and not path.exists() else ""
        raise OSError(
            errno.ENOSPC,
            f"{path} needs {format_bytes(size)} of disk space, and {format_bytes(free)} is free; "
            f"make room or choose another disk{narrower}",
        )
