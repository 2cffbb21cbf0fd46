"""A matrix and its derivatives, from the same tiles. Each engine gives the derivatives of its own blocks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from gapkernel.core.kernel import KernelLike
from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.core.options import Options, ParameterPath
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import STOP, Tile, mirrored
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import in_range
from gapkernel.tiles.cutting import cut, share_of, threads
from gapkernel.tiles.sinks import scatter


def gradient(
    kernel: KernelLike, rows: Encoded, columns: Encoded, wrt: Iterable[str] | None, options: Options
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    known, parameters = kernel._continuous(), kernel.parameters
    if not known and wrt is None:
        raise kernel._unsupported("gradient")
    names = known if wrt is None else list(dict.fromkeys([wrt] if isinstance(wrt, str) else wrt))
    for name in set(names) - set(known):
        raise ValueError(f"{kernel!r} has no derivative by {name!r}; it has them by {', '.join(known) or 'nothing'}")
    if options.device.startswith("cuda") or options.client is not None:
        raise ValueError("gradients are computed on this machine's CPU; leave out `device` and `client`")

    # A parameter that is a dict has a path for each of its weights. Engines give their planes in the order of `known`.
    weights = {name: list(value) for name, value in parameters.items() if name in names and isinstance(value, Mapping)}
    paths: list[ParameterPath] = []
    for name in filter(names.__contains__, known):
        paths += [(*name.split("__"), n) for n in weights[name]] if name in weights else [tuple(name.split("__"))]
    shape = len(rows), len(columns)
    size = shape[0] * shape[1] * (1 + len(paths)) * np.dtype(options.dtype).itemsize
    if size > ALWAYS_FITS and size > (free := available_memory()):
        raise MemoryError(
            f"a {shape[0]:,} × {shape[1]:,} matrix and its derivatives take {format_bytes(size)}, and "
            f"{format_bytes(free)} of memory is available; pass fewer items, or fewer parameters in wrt="
        )
    matrix, dtype = np.empty(shape, options.dtype), options.dtype
    derivatives = {name: np.empty((*shape, len(weights[name])) if name in weights else shape, dtype) for name in names}
    planes: list[np.ndarray] = [matrix]
    for name in filter(names.__contains__, known):
        planes += list(np.moveaxis(derivatives[name], -1, 0)) if name in weights else [derivatives[name]]

    engine = kernel._engine(rows, columns, replace(options, device="cpu", wrt=tuple(paths)))
    engine.hints = engine.hints.but(planes=engine.hints.planes * len(planes))
    layout = cut(engine)

    def fill(tile: Tile, control: np.ndarray) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            jet = engine.jet(tile)
        for out, block in zip(planes, jet, strict=True) if not control[STOP] else ():
            ceiling = engine.hints.ceiling if out is matrix else np.inf
            block = np.ascontiguousarray(in_range(mirrored(block) if tile.diagonal else block, dtype, ceiling))
            scatter(block, tile.rows.indices, tile.columns.indices, engine.symmetric and not tile.diagonal, out)

    engine.ready()
    count, progress = threads(engine, layout, options), Progress(options.progress, "gradient")
    run_each(
        fill, layout.tiles(), share=partial(share_of, engine), threads=count, seconds=engine.seconds, progress=progress
    )
    return matrix, derivatives
