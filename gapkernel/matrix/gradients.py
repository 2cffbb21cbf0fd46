"""A matrix and its derivatives, from the same tiles. Each engine gives the derivatives of its own blocks.

`gradient` keeps them all. Backpropagation needs only their sums against a matrix of weights, which `weighted_gradient`
takes tile by tile.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.kernel import KernelLike
from gapkernel.core.memory import check_memory
from gapkernel.core.options import Options, ParameterPath
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import STOP, Tile, mirrored
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import in_range
from gapkernel.tiles.cutting import Layout, cut, power_of_two, share_of
from gapkernel.tiles.norms import self_derivatives
from gapkernel.tiles.sinks import ArraySink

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
    size = math.prod(shape) * (1 + len(paths)) * np.dtype(options.dtype).itemsize
    subject = f"a {shape[0]:,} × {shape[1]:,} matrix and its derivatives take"
    check_memory(size, subject, "pass fewer items, or fewer parameters in $wrt")
    matrix, dtype = np.empty(shape, options.dtype), options.dtype
    derivatives = {name: np.empty((*shape, len(weights[name])) if name in weights else shape, dtype) for name in names}
    planes: list[np.ndarray] = [matrix]
    for name in filter(names.__contains__, known):
        planes += list(np.moveaxis(derivatives[name], -1, 0)) if name in weights else [derivatives[name]]

    engine = _engine_of_jets(kernel, rows, columns, paths, options)

    def fill(tile: Tile, jet: np.ndarray) -> None:
        for out, block in zip(planes, jet, strict=True):
            ArraySink(out).digest(tile, in_range(block, dtype, engine.hints.ceiling if out is matrix else np.inf))

    _each_jet(engine, cut(engine), fill, lambda _: None)
    return matrix, derivatives


def weighted_gradient(
    kernel: KernelLike, rows: Encoded, columns: Encoded, names: list[str], weights: np.ndarray, options: Options
) -> np.ndarray:
    """The derivative of Σ_ij weights[i, j] · K(rows[i], columns[j]) by each number of the named parameters."""
    engine = _engine_of_jets(kernel, rows, columns, _paths(kernel, names), options)
    edge, total = power_of_two(math.sqrt(JET_ENTRIES / engine.hints.planes)), np.zeros(len(engine.options.wrt))

    def summed(tile: Tile, jet: np.ndarray) -> np.ndarray:
        i, j = tile.rows.indices[:, None], tile.columns.indices
        own = weights[i, j].astype(np.float64, copy=False)
        if tile.mirror:
            own += weights[j, i]
        return np.einsum("pij,ij->p", jet[1:], own)

    _each_jet(engine, cut(engine, edge, edge), summed, total.__iadd__)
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


def _each_jet(engine: Engine, layout: Layout, use: Callable[[Tile, np.ndarray], Any], collect: Callable) -> None:
    """Call `use` with each tile and its whole jet, on the thread that computed it, and `collect` the results."""

    def work(tile: Tile, control: np.ndarray) -> Any:
        with np.errstate(over="ignore", invalid="ignore"):
            jet = engine.jet(tile)
            for plane in jet if tile.diagonal else ():
                mirrored(plane)
            return None if control[STOP] else use(tile, jet)

    engine.ready()
    run_each(
        work, layout.tiles(), collect, share=partial(share_of, engine), threads=layout.threads(engine.options),
        seconds=engine.seconds, progress=Progress(engine.options.progress, "gradient"),
    )  # fmt: skip


def _engine_of_jets(
    kernel: KernelLike, rows: Encoded, columns: Encoded, paths: tuple[ParameterPath, ...], options: Options
) -> Engine:
    engine = kernel._engine(rows, columns, replace(options, device="cpu", wrt=paths))
    engine.hints = engine.hints.but(planes=engine.hints.planes * (1 + len(paths)))
    return engine
