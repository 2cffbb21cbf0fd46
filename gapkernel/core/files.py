"""The one way that a result is written, whatever its format: check, lock, write a draft, flush it and rename it.

`writing` does all of that for one file. `claimed` and `drafting` are its two halves, for a job that must hold its
path before it has anything to write, or that writes many files.
"""

from __future__ import annotations

import ctypes
import errno
import os
import re
import shutil
import stat
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gapkernel.advice import advice
from gapkernel.core.memory import format_bytes

LOCK = ".partial.lock"  # the ending of a lock file's name
ACCESS_LIST = "system.posix_acl_access"  # the attribute in which Linux keeps what setfacl grants
AT_FDCWD, SWAP = -100, 2  # Linux's name for the working folder; its RENAME_EXCHANGE, which is also macOS's RENAME_SWAP
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)  # what a file system without locks answers

# For each path that is claimed, by process and thread: whether what is there may be replaced.
_claims: dict[tuple[int, int, Path], bool] = {}


@contextmanager
def writing(path: str | os.PathLike[str], replace: bool = True) -> Iterator[Path]:
    """A draft to write in place of the file `path`. The draft takes that name if the block raises nothing.

    Close the draft before the block ends. Until then an older file stays as it is, and other writers are refused.
    """
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of a file")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file; give the name of a file")
    with claimed(target, replace) as replace, drafting(target, replace=replace, rescue=True) as draft:
        yield draft


@contextmanager
def claimed(path: Path, replace: bool = True) -> Iterator[bool]:
    """Keep other writers away from `path`, refuse it if it cannot be replaced, and remove its abandoned drafts.

    A thread may claim a path that it already holds. The first claim's `replace` then stands, and is what is yielded.
    """
    target = path.resolve()
    if (key := (os.getpid(), threading.get_ident(), target)) in _claims:
        yield _claims[key]
        return
    with _folder_made(target.parent), _locked(target):
        if target.exists() and not replace:
            raise FileExistsError(advice(f"{path} exists", "pass $force to replace it", force=True))
        if target.is_file():
            _check_replaceable(target)
        for abandoned in drafts(target.parent, target.name):
            discard(abandoned)
        _claims[key] = replace
        try:
            yield replace
        finally:
            del _claims[key]


@contextmanager
def drafting(path: Path, folder: Path | None = None, *, replace: bool = True, rescue: bool = False) -> Iterator[Path]:
    """A new name to write under, in `folder` or beside `path`. The file becomes `path` if the block raises nothing.

    It keeps the permissions of the file that it replaces, and is private until then.
    With `rescue`, a finished file that cannot have that name is kept under another, which the error gives.
    """
    draft = draft_name(path, folder)
    try:
        if path.exists():
            draft.touch(0o600)
        yield draft
        with draft.open("r+b") as file:  # Windows flushes only a file that is open for writing
            os.fsync(file.fileno())  # or a power cut could leave the new name on a file of zeros
            if sys.platform == "darwin":  # whose fsync leaves the data in the drive's own cache
                import fcntl

                with suppress(OSError):  # not every file system has this
                    fcntl.fcntl(file, fcntl.F_FULLFSYNC)
        with suppress(FileNotFoundError):
            copy_permissions(path, draft)
        try:
            if not replace and path.exists():  # made meanwhile, by a program that takes no lock
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
            draft.replace(path)
        except OSError as error:
            if not rescue:
                raise
            kept = path.with_stem(f"{path.stem}.{uuid.uuid4().hex[:8]}")
            draft.replace(kept)
            raise OSError(error.errno, f"{error.strerror}, so the result is in {kept.name}", str(path)) from None
    except OSError as error:
        if error.errno and not error.filename:  # a failed write does not say where
            error.filename = str(path)
        raise
    finally:
        discard(draft)


def exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step, and say whether that could be done. Windows and NFS, among others, cannot."""
    library, names = ctypes.CDLL(None) if os.name == "posix" else None, (bytes(first), bytes(second))
    if on_linux := getattr(library, "renameat2", None):
        return on_linux(AT_FDCWD, names[0], AT_FDCWD, names[1], SWAP) == 0
    on_macos = getattr(library, "renamex_np", None)
    return on_macos is not None and on_macos(*names, SWAP) == 0


def copy_permissions(old: Path, new: Path, also: int = 0) -> None:
    """Give `new` the mode, group, owner and access list of `old`, as far as this user and the file system may.

    `also` holds bits to add to the mode.
    """
    status = old.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    if hasattr(os, "getxattr"):
        with suppress(OSError):
            os.setxattr(new, ACCESS_LIST, os.getxattr(old, ACCESS_LIST))
    with suppress(PermissionError):  # some mounts have one mode for all their files
        new.chmod(stat.S_IMODE(status.st_mode) | also)


def draft_name(path: Path, folder: Path | None = None) -> Path:
    return (folder or path.parent) / f"{path.name}.{uuid.uuid4().hex}.partial"


def drafts(folder: Path, name: str | None = None) -> list[Path]:
    """The drafts in this folder, of the file `name` or of any file."""
    pattern = re.compile((re.escape(name) if name else ".+") + r"\.[0-9a-f]{32}\.partial")
    return [path for path in folder.glob("*.partial") if pattern.fullmatch(path.name)]


def discard(draft: Path) -> None:
    """Remove a draft if the system allows it. Windows does not while it is mapped, and then the next run will."""
    with suppress(OSError):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


def check_room(path: Path, size: int, dtype: str) -> None:
    """Refuse now a job that would fill the disk hours later."""
    free = shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free
    if size > free:
        narrower = ", or use $dtype" if dtype == "float64" and not path.is_dir() else ""
        cause = f"{path} needs {format_bytes(size)} of disk space, and {format_bytes(free)} is free"
        raise OSError(errno.ENOSPC, advice(cause, f"make room or choose another disk{narrower}", dtype="float32"))


def _check_replaceable(path: Path) -> None:
    """Windows neither replaces nor renames a file that is open or mapped. Elsewhere this renaming does nothing."""
    try:
        path.replace(path)
    except PermissionError:
        raise PermissionError(
            f"{path} is open or read-only, so it cannot be replaced; close it, "
            f"delete any array that maps it, or choose another name"
        ) from None


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock on a file beside `path`. The system lifts the lock of a process that is killed.

    A file system without locks is written to without one. A marker file in its place would outlive a killed run, and
    no other machine could tell that its owner is dead.
    """
    from filelock import FileLock, Timeout

    # A stored matrix may be given a folder of its own in a place where nothing else can be written.
    folder = path if path.is_dir() and not os.access(path.parent, os.W_OK) else path.parent
    file = folder / f"{path.name}{LOCK}"
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(file, blocking=False, fallback_to_soft=False))
        except Timeout:
            raise BlockingIOError(f"another run is writing {path}; wait for it to end, or stop it") from None
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
        try:
            yield
        finally:
            discard(file)  # while it is still locked, so that it is nobody else's; on Windows, filelock removes it


@contextmanager
def _folder_made(folder: Path) -> Iterator[None]:
    """Make the folder and its parents, and remove those again that are still empty at the end."""
    made = [place for place in (folder, *folder.parents) if not place.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for place in made:
                place.rmdir()
