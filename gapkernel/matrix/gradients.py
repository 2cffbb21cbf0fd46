"""A matrix and its derivatives, from the same tiles. Each engine gives the derivatives of its own blocks.

`gradient` keeps them all. Backpropagation needs only their sums against a matrix of weights, which `weighted_gradient`
takes tile by tile.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.kernel import KernelLike
from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.core.options import Options, ParameterPath
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import STOP, Tile, mirrored
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import in_range
from gapkernel.tiles.cutting import cut, power_of_two, share_of, threads
from gapkernel.tiles.norms import self_derivatives
from gapkernel.tiles.sinks import scatter

JET_ENTRIES = 2**19  # in all the planes of one tile of `weighted_gradient`, however many parameters there are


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

    weights = {name: list(value) for name, value in parameters.items() if name in names and isinstance(value, Mapping)}
    paths = _paths(kernel, names)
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

    engine = _engine_of_jets(kernel, rows, columns, paths, options)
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


def weighted_gradient(
    kernel: KernelLike, rows: Encoded, columns: Encoded, names: list[str], weights: np.ndarray, options: Options
) -> np.ndarray:
    """The derivative of Σ_ij weights[i, j] · K(rows[i], columns[j]) by each number of the named parameters."""
    engine = _engine_of_jets(kernel, rows, columns, _paths(kernel, names), options)
    edge = power_of_two(math.sqrt(JET_ENTRIES / engine.hints.planes))
    layout, total = cut(engine, edge, edge), np.zeros(len(engine.options.wrt))

    def summed(tile: Tile, control: np.ndarray) -> np.ndarray:
        i, j = tile.rows.indices[:, None], tile.columns.indices
        with np.errstate(over="ignore", invalid="ignore"):
            derivatives, own = engine.jet(tile)[1:], weights[i, j].astype(np.float64, copy=False)
            if tile.diagonal:
                for plane in derivatives:
                    mirrored(plane)
            elif engine.symmetric:  # the tile also stands for its mirror image
                own += weights[j, i]
            return np.einsum("pij,ij->p", derivatives, own)

    engine.ready()
    count, progress = threads(engine, layout, options), Progress(options.progress, "gradient")
    run_each(
        summed, layout.tiles(), total.__iadd__, share=partial(share_of, engine),
        threads=count, seconds=engine.seconds, progress=progress,
    )  # fmt: skip
    return total


def weighted_diagonal_gradient(
    kernel: KernelLike, items: Encoded, names: list[str], weights: np.ndarray, options: Options
) -> np.ndarray:
    """The same for Σ_i weights[i] · K(items[i], items[i])."""
    engine = _engine_of_jets(kernel, items, items, _paths(kernel, names), options)
    return (self_derivatives(engine, items).floats() * weights).sum(axis=1)


def _paths(kernel: KernelLike, names: list[str]) -> tuple[ParameterPath, ...]:
    """A path for each named parameter, or for each weight of a dict, in the order in which engines stack them."""
    paths: list[ParameterPath] = []
    parameters = kernel.parameters
    for name in filter(names.__contains__, kernel._continuous()):
        steps, value = name.split("__"), parameters[name]
        paths += [(*steps, n) for n in value] if isinstance(value, Mapping) else [tuple(steps)]
    return tuple(paths)


def _engine_of_jets(
    kernel: KernelLike, rows: Encoded, columns: Encoded, paths: tuple[ParameterPath, ...], options: Options
) -> Engine:
    engine = kernel._engine(rows, columns, replace(options, device="cpu", wrt=paths))
    engine.hints = engine.hints.but(planes=engine.hints.planes * (1 + len(paths)))
    return engine
