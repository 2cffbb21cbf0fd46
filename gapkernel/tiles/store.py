"""Format 1 of a stored matrix: a Zarr array of uncompressed chunks. docs/scaling.md specifies it.

The files are written here and not through Zarr, so that the format does not follow that library's defaults. The array's
attributes describe its kernel and its input. Later releases must describe them alike, or a matrix could not resume.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gapkernel.advice import advice
from gapkernel.core.files import LOCK, claimed, copy_permissions, discard, draft_name, drafting, drafts, exchange
from gapkernel.core.tile import STRIP_ENTRIES
from gapkernel.encoding.collection import Encoded
from gapkernel.encoding.similarity import Similarity
from gapkernel.tiles.sinks import scatter

FORMAT = 1
METADATA = "zarr.json"
FLUSHED = "chunks_flushed"  # an attribute of an unfinished matrix, which the first release did not write
REPLACED = "replaced"  # a draft of this name marks the old matrix, which has its successor's name for a moment
OWN_ATTRIBUTES = "gapkernel_format", "kernel", "fingerprint", "plan", "complete", FLUSHED

_ARRAY: dict[str, Any] = {
    "zarr_format": 3,
    "node_type": "array",
    "fill_value": "NaN",  # what a reader sees of a chunk that is not there yet
    "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
}


class OccupiedError(FileExistsError, ValueError):
    """The path holds something other than this matrix."""


@dataclass(frozen=True)
class Store:
    """The folder of one matrix. A chunk's side is a power of two, or the matrix's whole side."""

    path: Path
    shape: tuple[int, int]
    dtype: str
    kernel: dict[str, Any]  # as `describe` gives it
    fingerprint: str
    chunk: tuple[int, int] = (0, 0)  # chosen when the matrix is begun

    @staticmethod
    def at(path: Path) -> Store:
        """Whichever matrix is at this path."""
        metadata = _own_metadata(path)
        attributes, chunk = metadata["attributes"], tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        shape, dtype = tuple(metadata["shape"]), metadata["data_type"]
        return Store(path, shape, dtype, attributes["kernel"], attributes["fingerprint"], chunk)

    def find(self) -> Store | None:
        """This matrix with the chunks that it was begun with, or None if its path is free. Any other is refused."""
        if _is_free(self.path):
            return None
        found = Store.at(self.path)
        if found.kernel != self.kernel:
            raise _occupied(self.path, f"holds the matrix of another kernel, {json.dumps(found.kernel)}")
        if found.fingerprint != self.fingerprint or found.shape != self.shape:
            raise _occupied(self.path, "holds the matrix of another input")
        if found.dtype != self.dtype:
            raise _occupied(self.path, f"holds this matrix with the dtype {found.dtype}, not {self.dtype}")
        if not can_cut(found.shape, found.chunk):
            raise _occupied(self.path, "was cut into other chunks after gapkernel wrote it")
        return found

    def predecessor(self, rows: Encoded, columns: Encoded) -> Store | None:
        """The finished matrix of the first of this one's items, or None if the path is free or is for all of them."""
        if _is_free(path := self.path) or (old := Store.at(path)).fingerprint == self.fingerprint:
            return None
        replace(old, kernel=self.kernel, dtype=self.dtype).find()  # which refuses another kernel or dtype
        (height, width), sides = old.shape, "X" if rows is columns else "X and Y"
        if not _begins(old.fingerprint, rows, columns, old.shape):
            raise OccupiedError(
                f"{path} cannot be extended, since the items of its {height:,} × {width:,} matrix are not the first "
                f"ones of {sides}; keep those in their order, put the new ones after them, and give Y if it had one"
            )
        if not old.is_complete():
            raise OccupiedError(f"{path} is unfinished; finish it with its own {height:,} items, and then extend it")
        return old

    @property
    def grid(self) -> tuple[int, int]:
        return -(-self.shape[0] // self.chunk[0]), -(-self.shape[1] // self.chunk[1])

    @property
    def chunk_bytes(self) -> int:
        return self.chunk[0] * self.chunk[1] * np.dtype(self.dtype).itemsize

    def is_complete(self) -> bool:
        return _own_metadata(self.path)["attributes"]["complete"] is True and bool(self.present().all())

    def begin(self, plan: dict[str, str], old: Store | None = None) -> None:
        """Mark the matrix as unfinished, and clear away what killed runs left.

        Only a new matrix records the `plan`. One that extends `old` gets all that the user has added to that.
        """
        own = {"gapkernel_format": FORMAT, "kernel": self.kernel, "fingerprint": self.fingerprint, "plan": plan}
        grid = {"name": "regular", "configuration": {"chunk_shape": self.chunk}}
        new = _ARRAY | {"shape": self.shape, "data_type": self.dtype, "chunk_grid": grid, "attributes": own}
        self.path.mkdir(exist_ok=True)
        metadata: Any = _own_metadata(self.path) if (self.path / METADATA).exists() else new
        if old is not None:
            earlier = _own_metadata(old.path)
            own = {name: value for name, value in metadata["attributes"].items() if name in OWN_ATTRIBUTES}
            metadata = earlier | metadata | {"attributes": earlier["attributes"] | own}
        if not metadata["attributes"].get(FLUSHED):
            self._remove_blank_chunks()
        metadata["attributes"] |= {"complete": False, FLUSHED: True}
        self._save(metadata)
        if old is not None:
            ours = {"c", METADATA, f"{old.path.name}{LOCK}"}
            for added in (entry for entry in old.path.iterdir() if entry.name not in ours):
                copy = partial(shutil.copytree, dirs_exist_ok=True) if added.is_dir() else shutil.copy2
                copy(added, self.path / added.name)

    def finish(self) -> None:
        if lost := np.count_nonzero(~self.present()):
            raise FileNotFoundError(
                f"{lost:,} chunks of {self.path} were written but are not there; run the call again"
            )
        metadata = _own_metadata(self.path)
        metadata["attributes"]["complete"] = True
        metadata["attributes"].pop(FLUSHED, None)
        self._save(metadata)

    def present(self) -> np.ndarray:
        """Which chunks are there, with their full size."""
        present = np.zeros(self.grid, bool)
        for i, row in enumerate(present):
            if (folder := self._file(i, 0).parent).is_dir():
                whole = {entry.name for entry in os.scandir(folder) if entry.stat().st_size == self.chunk_bytes}
                row[:] = [str(j) in whole for j in range(len(row))]
        return present

    def read(self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        """Copy the entry (rows[i], columns[j]) to out[i, j]."""
        height, width = self.chunk
        for i, j in product(np.unique(rows // height), np.unique(columns // width)):
            down, across = np.flatnonzero(rows // height == i), np.flatnonzero(columns // width == j)
            # Zarr itself would read the whole chunk for any part of it.
            chunk = np.asarray(np.memmap(self._file(i, j), out.dtype.newbyteorder("<"), "r", shape=self.chunk))
            for some in np.array_split(down, len(down) * len(across) // STRIP_ENTRIES + 1):
                found = chunk.ravel().take(rows[some, None] % height * width + columns[across] % width)
                scatter(found.astype(out.dtype, copy=False), some, across, False, out)

    def write(self, i: int, j: int, values: np.ndarray) -> None:
        with drafting(self._file(i, j), self.path) as draft:
            draft.write_bytes(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
            # Where there are no locks, another run may have put its own matrix here. This check follows the writing,
            # since a draft that lies in a folder which is then moved away cannot be renamed.
            self.find()
            self._file(i, j).parent.mkdir(parents=True, exist_ok=True)

    def link(self, i: int, j: int, other: Store) -> bool:
        """Share the other store's file of this chunk, if the file system can. No chunk is ever changed in place."""
        self._file(i, j).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(other._file(i, j), self._file(i, j))
        except OSError:
            return False
        return True

    def remove(self, i: int, j: int) -> None:
        self._file(i, j).unlink(missing_ok=True)

    def _file(self, i: int, j: int) -> Path:
        return self.path / f"c/{i}/{j}"

    def _remove_blank_chunks(self) -> None:
        """A chunk that was not flushed can be all zeros after a power cut, so such a chunk is computed again."""
        for i, j in np.argwhere(self.present()):
            with self._file(i, j).open("rb") as file:
                blank = not any(page.strip(b"\0") for page in iter(partial(file.read, io.DEFAULT_BUFFER_SIZE), b""))
            if blank:
                self.remove(i, j)

    def _save(self, metadata: dict[str, Any]) -> None:
        for abandoned in drafts(self.path):  # by a killed run, or by a worker that died in this one
            discard(abandoned)
        with drafting(self.path / METADATA) as draft:
            draft.write_text(json.dumps(metadata, indent=2))


def can_cut(shape: tuple[int, int], chunk: tuple[int, int]) -> bool:
    """Whether the format allows these chunks for this matrix."""
    return all(side >= whole or side.bit_count() == 1 for side, whole in zip(chunk, shape, strict=True))


def _is_free(path: Path) -> bool:
    """Whether nothing is there, or only a folder with what a run leaves that is killed as it begins."""
    if (path / METADATA).exists():
        return False
    leftovers = {*drafts(path, METADATA), path / f"{path.name}{LOCK}"}
    return not path.exists() or (path.is_dir() and set(path.iterdir()) <= leftovers)


def _own_metadata(path: Path) -> dict[str, Any]:
    try:
        metadata = json.loads((path / METADATA).read_bytes())
        version = metadata["attributes"]["gapkernel_format"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        raise _occupied(path, "exists and is not a matrix that gapkernel wrote") from None
    if version != FORMAT:
        raise OccupiedError(f"{path} is in format {version}, and this release knows format {FORMAT}; upgrade gapkernel")
    whole = {"kernel", "fingerprint", "complete"} <= metadata["attributes"].keys()
    if not whole or any(metadata.get(key) != value for key, value in _ARRAY.items()):
        raise _occupied(path, "was changed after gapkernel wrote it")
    return metadata


def _occupied(path: Path, cause: str) -> OccupiedError:
    return OccupiedError(f"{path} {cause}; choose another path, or delete it")


def describe(kernel: Any) -> dict[str, Any]:
    """The kernel as JSON: its name, and the parameters that differ from their defaults.

    Leaving defaults out keeps the description the same when a release adds a parameter.
    Options, such as `n_jobs`, are not parameters and are left out too.
    """
    parameters = {}
    for field in fields(kernel):
        value = getattr(kernel, field.name)
        if field.name in ("tokenizer", "function") and callable(value):
            # A function has no lasting name, and needs none: the fingerprint covers what it returned.
            parameters[field.name] = "function"
        elif value != field.default:
            parameters[field.name] = _plain(value)
    return {"name": type(kernel).__name__, "parameters": parameters}


def fingerprint(rows: Encoded, columns: Encoded) -> str:
    """A SHA-256 of the tokenised input, which also tells a symmetric matrix from a rectangular one."""
    sides = [rows] if rows is columns else [rows, columns]
    return hashlib.sha256(b"".join(side.fingerprint() for side in sides)).hexdigest()


def _begins(stored: str, rows: Encoded, columns: Encoded, shape: tuple[int, int]) -> bool:
    """Whether a matrix with this fingerprint and shape is the top left corner of the matrix of these items."""
    if shape[0] > len(rows) or shape[1] > len(columns):
        return False
    first_rows, first_columns = rows.take(np.arange(shape[0])), columns.take(np.arange(shape[1]))
    if rows is columns:
        return stored == fingerprint(first_rows, first_rows)
    if stored == fingerprint(first_rows, first_columns):
        return True
    return stored == fingerprint(first_rows, first_rows) == fingerprint(first_columns, first_columns)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return describe(value)
    if isinstance(value, Similarity):
        return {"sha256": value._digest}
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(inner) for inner in value]
    if isinstance(value, np.generic):
        return _plain(value.item())
    return value if value is None or isinstance(value, str | int | float) else ascii(value)


def store_matrix(fill: Callable[[Path], object], path: Path, replace: bool) -> None:
    """Call `fill(path)`. If another matrix of gapkernel's is there and may be replaced, fill its successor."""
    path = path.resolve()
    with claimed_matrix(path):
        try:
            fill(path)
            return
        except OccupiedError as refusal:
            if not _is_ours(path):
                raise
            if not replace:
                cause = str(refusal).rpartition("; ")[0]
                raise FileExistsError(advice(cause, "pass $force to replace it", force=True)) from None
        succeed(fill, path)


@contextmanager
def claimed_matrix(path: Path) -> Iterator[None]:
    """Claim the path. If the matrix was deleted, or a run died between its two renames, its successor moves in."""
    with claimed(path):
        if drafts(successor := _successor(path), REPLACED):
            discard(successor.rename(draft_name(path)))
        elif _is_ours(successor) and not path.exists():
            with claimed(successor):
                successor.rename(path)
        yield


def succeed(fill: Callable[[Path], object], path: Path) -> None:
    """Have `fill` make a matrix beside the one at the claimed `path`, which stays whole until that takes its place.

    The successor is a stored matrix like any other, so it resumes if it is stopped.
    """
    successor = _successor(path)

    def begin() -> None:
        if not successor.exists():
            successor.mkdir(0o700)
            copy_permissions(path, successor, also=0o700)
        try:
            fill(successor)
        finally:
            with suppress(OSError):
                successor.rmdir()  # which removes only the empty folder of a job that was refused

    try:
        begin()
    except OccupiedError:  # an abandoned successor, which holds yet another matrix
        if not _is_ours(successor):
            raise
        discard(successor.rename(draft_name(path)))
        begin()
    for entry in (successor / METADATA, successor / "c", *successor.glob("c/*"), *successor.glob("c/*/*"), successor):
        with suppress(FileNotFoundError):  # a matrix without entries has no chunks
            copy_permissions(path if entry.is_dir() else path / METADATA, entry)
    # A folder is renamed before it is removed, so that no half of one is ever left under a name that counts.
    with suppress(OSError):
        draft_name(path / REPLACED).touch()
    if exchange(successor, path):
        old = successor.rename(draft_name(path))
    else:
        old = path.rename(draft_name(path))
        successor.rename(path)
    discard(old)


def _successor(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial.zarr")


def _is_ours(path: Path) -> bool:
    """Whether gapkernel wrote this folder. No other is ever removed."""
    return (path / METADATA).is_file() and b'"gapkernel_format"' in (path / METADATA).read_bytes()
