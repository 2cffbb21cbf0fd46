"""From an engine to a whole matrix: its tiles run on threads or a cluster, into an array or a file."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.files import check_room, writing
from gapkernel.core.memory import check_fits
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import Tile
from gapkernel.extras import require
from gapkernel.tiles.chunks import fill_store
from gapkernel.tiles.cutting import Layout, cut, share_of
from gapkernel.tiles.sinks import ArraySink, DeviceSink, Sink, digested


def gram(engine: Engine, out: Any, kernel: object, extend: bool) -> Any:
    """The whole matrix, in a new array or wherever `out` says. A stored matrix's attributes describe `kernel`."""
    path = _path(os.fsdecode(out)) if isinstance(out, str | os.PathLike) else None
    if path is not None and path.suffix.lower() == ".zarr":
        zarr = require("zarr", "zarr")
        fill_store(engine, path.resolve(), kernel, extend, run)  # absolute, since a worker's current folder is another
        return zarr.open_array(path.resolve(), mode="r")
    if extend:
        raise ValueError("extend=True grows a stored matrix, so out must be a path ending in .zarr")
    if path is not None:
        return _fill_npy(engine, path.resolve())
    out = _result_array(engine.shape, engine.options.dtype, out)
    run(engine, cut(engine), (DeviceSink if _on_device(out) else ArraySink)(out))
    return out


def run(
    engine: Engine, layout: Layout, sink: Sink, tiles: Iterable[Tile] | None = None, progress: Progress | None = None
) -> None:
    """Compute these tiles of the layout, or all of them, into the sink. A proxy sends them to its cluster."""
    tiles, progress = tiles or layout.tiles(), progress or Progress(engine.options.progress, "kernel")
    if engine.options.client is not None:
        from gapkernel.tiles.cluster import run_on_cluster

        return run_on_cluster(engine, layout, sink, tiles, progress)
    engine.ready()
    run_each(
        partial(digested, engine, sink), tiles, sink.collect, share=partial(share_of, engine),
        threads=layout.threads(engine.options), seconds=engine.seconds, progress=progress,
    )  # fmt: skip


def _fill_npy(engine: Engine, path: Path) -> np.ndarray:
    """Replace the file, as `numpy.save` does, and return it mapped read-only. It has its name only once it is whole."""
    dtype = engine.options.dtype
    with writing(path) as draft:
        check_room(path, math.prod(engine.shape) * np.dtype(dtype).itemsize, dtype)
        mapped = np.lib.format.open_memmap(draft, "w+", dtype, engine.shape)
        if hasattr(os, "posix_fallocate"):  # a write through a map that finds the disk full would kill the process
            with draft.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, draft.stat().st_size)
        run(engine, cut(engine), ArraySink(mapped))
        mapped.flush()
        del mapped  # Windows does not rename a mapped file
    return np.load(path, mmap_mode="r")


def _result_array(shape: tuple[int, int], dtype: str, out: Any) -> Any:
    """`out`, checked, or a new array if there is none."""
    if out is None:
        check_fits(shape, dtype)
        return np.empty(shape, dtype)
    if not (isinstance(out, np.ndarray) or _on_device(out)):
        raise TypeError(f"out must be an array, or a path ending in .zarr or .npy, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out must have the matrix's shape {shape}, not {out.shape}")
    if out.dtype != np.dtype(dtype):
        raise ValueError(f"out must be an array of {dtype}, the result's dtype, not of {out.dtype}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    return out


def _on_device(out: Any) -> bool:
    """Whoever has a CuPy array has imported CuPy."""
    return isinstance(out, getattr(sys.modules.get("cupy"), "ndarray", ()))


def _path(name: str) -> Path:
    if "://" in name:
        raise ValueError(f"out must be a path on a mounted file system, not the URL {name!r}")
    if Path(name).suffix.lower() not in (".zarr", ".npy"):
        raise ValueError(f"out must be an array, or a path ending in .zarr or .npy, not {name!r}")
    return Path(name).expanduser()
