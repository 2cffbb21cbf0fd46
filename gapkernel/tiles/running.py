"""From an engine to a whole matrix: its tiles run on threads or a cluster, into an array or a file."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gapkernel.core.engine import Engine, MakeEngine
from gapkernel.core.files import check_room, writing
from gapkernel.core.memory import check_fits
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.extras import require
from gapkernel.tiles.chunks import resumed
from gapkernel.tiles.cutting import Layout, cut, share_of, threads
from gapkernel.tiles.sinks import ArraySink, DeviceSink, Sink, digested
from gapkernel.tiles.store import Store, claimed_matrix, succeed


def gram(
    make_engine: MakeEngine,
    rows: Encoded,
    columns: Encoded,
    out: Any,
    options: Options,
    kernel: object = None,
    extend: bool = False,
) -> Any:
    """The whole matrix, in a new array or wherever `out` says. A stored matrix's attributes describe `kernel`."""
    path = _path(os.fsdecode(out)) if isinstance(out, str | os.PathLike) else None
    if extend and (path is None or path.suffix.lower() != ".zarr"):
        raise ValueError("extend=True grows a stored matrix, so out must be a path ending in .zarr")
    with placed(make_engine, rows, columns, options) as engine:
        # The path is made absolute for workers, whose current folder is another.
        if path is not None and path.suffix.lower() == ".zarr":
            return _fill_zarr(engine, path.resolve(), options, kernel, extend)
        if path is not None:
            return _fill_npy(engine, path.resolve(), options)
        out, layout = _result_array((len(rows), len(columns)), options.dtype, out), cut(engine)
        sink = DeviceSink if _on_device(out) else ArraySink
        run(engine, layout, layout.tiles(), sink(out, engine.symmetric), options)
        return out


def placed(
    make_engine: MakeEngine, rows: Encoded, columns: Encoded, options: Options
) -> AbstractContextManager[Engine]:
    """The engine, built where its tiles will run: here, or on the workers of `options.client`."""
    if options.client is None:
        return nullcontext(make_engine(rows, columns, options))
    from gapkernel.tiles.cluster import on_cluster

    return on_cluster(make_engine, rows, columns, options)


def run(engine: Engine, layout: Layout, tiles: Iterable[Tile], sink: Sink, options: Options, done: float = 0) -> None:
    """Compute these tiles of the layout into the sink. `done` is the share of the matrix that they leave out."""
    progress = Progress(options.progress, "kernel", done)
    if options.client is not None:
        from gapkernel.tiles.cluster import run_on_cluster

        return run_on_cluster(engine, layout, tiles, sink, options, progress)
    engine.ready()
    run_each(
        partial(digested, engine, sink), tiles, sink.collect, share=partial(share_of, engine),
        threads=threads(engine, layout, options), seconds=engine.seconds, progress=progress,
    )  # fmt: skip


def _fill_zarr(engine: Engine, path: Path, options: Options, kernel: object, extend: bool) -> Any:
    """Compute the chunks that the store lacks, and return it as a read-only Zarr array."""
    zarr = require("zarr", "zarr")

    def fill(folder: Path, old: Store | None = None) -> None:
        with resumed(engine, folder, kernel, old) as sink:
            if sink is not None:
                tiles, done = sink.missing()
                run(engine, sink.layout, tiles, sink, options, done)

    with claimed_matrix(path) if extend else nullcontext():
        if extend and (old := Store.to_extend(path, engine.rows, engine.columns, options.dtype, kernel)):
            succeed(partial(fill, old=old), path)
        else:
            fill(path)
    return zarr.open_array(path, mode="r")


def _fill_npy(engine: Engine, path: Path, options: Options) -> np.ndarray:
    """Replace the file, as `numpy.save` does, and return it mapped read-only. It has its name only once it is whole."""
    shape = len(engine.rows), len(engine.columns)
    with writing(path) as draft:
        check_room(path, shape[0] * shape[1] * np.dtype(options.dtype).itemsize, options.dtype)
        mapped = np.lib.format.open_memmap(draft, "w+", options.dtype, shape)
        if hasattr(os, "posix_fallocate"):  # a write through a map that finds the disk full would kill the process
            with draft.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, draft.stat().st_size)
        layout = cut(engine)
        run(engine, layout, layout.tiles(), ArraySink(mapped, engine.symmetric), options)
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
