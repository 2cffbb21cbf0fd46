"""Replacing one stored matrix by another. The old one stays until the new one is complete."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from gapkernel.tiles.disk.files import claimed, discard, draft_name
from gapkernel.tiles.disk.store import METADATA, OccupiedError


def store_matrix(fill: Callable[[Path], object], path: Path, replace: bool) -> None:
    """Call `fill(path)`. If another matrix of gapkernel's is there and may be replaced, fill a folder beside it.

    That folder is a stored matrix like any other, so a replacement that was stopped resumes too.
    """
    path = path.resolve()
    successor = path.with_name(f"{path.name}.partial.zarr")
    with claimed(path):
        if _is_ours(successor) and not path.exists():  # the old one was deleted, or a run died between its renames
            with claimed(successor):
                successor.rename(path)
        try:
            fill(path)
            return
        except OccupiedError as refusal:
            if not _is_ours(path):
                raise
            if not replace:
                raise FileExistsError(f"{str(refusal).rpartition('; ')[0]}; pass force=True to replace it") from None
        try:
            fill(successor)
        except OccupiedError:  # an abandoned replacement, by yet another matrix
            if not _is_ours(successor):
                raise
            discard(successor.rename(draft_name(path)))
            fill(successor)
        # A folder is renamed before it is removed, so that no half of one is ever left under a name that counts.
        old = path.rename(draft_name(path))
        successor.rename(path)
        discard(old)


def _is_ours(path: Path) -> bool:
    """Whether gapkernel wrote this folder. No other is ever removed."""
    return (path / METADATA).is_file() and b'"gapkernel_format"' in (path / METADATA).read_bytes()
