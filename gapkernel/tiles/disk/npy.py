"""The matrix as one .npy file, which has its name only once it is complete."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.tiles.array import fill_array
from gapkernel.tiles.disk.files import check_room, writing


def fill_npy(engine: Engine, path: Path, options: Options) -> np.ndarray:
    """Replace the file, as `numpy.save` does, and return it mapped read-only."""
    shape = len(engine.rows), len(engine.columns)
    with writing(path) as draft:
        check_room(path, shape[0] * shape[1] * np.dtype(options.dtype).itemsize, options.dtype)
        mapped = np.lib.format.open_memmap(draft, "w+", options.dtype, shape)
        _reserve(draft)
        fill_array(engine, mapped, options)
        mapped.flush()
        del mapped  # Windows does not rename a mapped file
    return np.load(path, mmap_mode="r")


def _reserve(path: Path) -> None:
    """Claim the file's blocks: a write through a map that finds the disk full kills the process."""
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
