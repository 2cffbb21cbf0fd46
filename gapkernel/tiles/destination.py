"""The whole matrix, wherever `out` says it goes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from gapkernel.core.options import Options
from gapkernel.encoding.collection import Encoded
from gapkernel.tiles.array import fill_array
from gapkernel.tiles.disk.chunks import fill_zarr
from gapkernel.tiles.disk.npy import fill_npy
from gapkernel.tiles.finishing import MakeEngine
from gapkernel.tiles.running import placed


def gram(bind: MakeEngine, rows: Encoded, columns: Encoded, out: Any, options: Options, kernel: object) -> Any:
    """`kernel` is only described, in the attributes of a stored matrix."""
    path = _path(os.fsdecode(out)) if isinstance(out, str | os.PathLike) else None
    with placed(bind, rows, columns, options) as engine:
        if path is None:
            return fill_array(engine, out, options)
        # The path is made absolute for workers, whose current folder is another.
        if path.suffix.lower() == ".zarr":
            return fill_zarr(engine, path.resolve(), options, kernel)
        return fill_npy(engine, path.resolve(), options)


def _path(name: str) -> Path:
    if "://" in name:
        raise ValueError(f"out must be a path on a mounted file system, not the URL {name!r}")
    if Path(name).suffix.lower() not in (".zarr", ".npy"):
        raise ValueError(f"out must be an array, or a path ending in .zarr or .npy, not {name!r}")
    return Path(name).expanduser()
