"""Derivatives of a matrix by its kernel's parameters: the chain rule through normalising and the algebra.

A jet is an array whose first plane is the matrix and whose others are its derivatives, one for each path asked for.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.memory import check_fits
from gapkernel.core.options import Options
from gapkernel.core.tile import scaled
from gapkernel.encoding.collection import Encoded
from gapkernel.kernels.algebra import Binary, Constant, Power, Sum, Unary
from gapkernel.kernels.base import Kernel
from gapkernel.numerics.ranges import in_range
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.combining import units
from gapkernel.tiles.norms import inverse_norms, self_values
from gapkernel.tiles.planes import diagonal_planes, matrix_planes

Path = tuple[Any, ...]  # such as ("k1", "decay"), or ("length", 3) for one weight


def continuous(kernel: Kernel) -> list[str]:
    """The paths of the parameters that have a derivative."""
    if isinstance(kernel, Binary):
        return [f"{name}__{path}" for name in ("k1", "k2") for path in continuous(getattr(kernel, name))]
    if isinstance(kernel, Unary):
        return continuous(kernel.kernel)
    return ["scale"] if isinstance(kernel, Constant) else kernel._continuous()


def gradient(
    kernel: Kernel, rows: Encoded, columns: Encoded, wrt: Iterable[str] | None, options: Options
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    known = continuous(kernel)
    if not known and wrt is None:
        raise kernel._unsupported("gradient")
    names = known if wrt is None else list(dict.fromkeys([wrt] if isinstance(wrt, str) else wrt))
    for name in set(names) - set(known):
        raise ValueError(f"{kernel!r} has no derivative by {name!r}; it has them by {', '.join(known) or 'nothing'}")
    if options.device.startswith("cuda") or options.client is not None:
        raise ValueError("gradients are computed on this machine's CPU; leave out `device` and `client`")

    paths: list[Path] = []
    planes: dict[str, int | slice] = {}
    for name in sorted(names):  # so that k1's come before k2's
        value, first = kernel.parameters[name], 1 + len(paths)
        weights = [(n,) for n in value] if isinstance(value, Mapping) else [()]
        paths += [(*name.split("__"), *weight) for weight in weights]
        planes[name] = slice(first, 1 + len(paths)) if isinstance(value, Mapping) else first
    check_fits((len(rows) * (1 + len(paths)) * 2, len(columns)), "float64")
    frame = Frame(rows, columns, Wide.ones(len(rows)), Wide.ones(len(columns)), replace(options, device="cpu"))
    with np.errstate(over="ignore", invalid="ignore"):
        jet = _jet(kernel, frame, paths)
    matrix, jet = in_range(jet[0], options.dtype, 1 if kernel._normalizes else np.inf), in_range(jet, options.dtype)
    stacked = {name: jet[planes[name]] for name in names}
    return matrix, {name: np.moveaxis(d, 0, -1).copy() if d.ndim == 3 else d for name, d in stacked.items()}


@dataclass(frozen=True)
class Frame:
    """Which values a jet holds: like a tile, with scales, but of whole collections."""

    rows: Any
    columns: Any
    row_scale: Wide
    column_scale: Wide
    options: Options
    paired: bool = False  # only each item with itself

    def rescaled(self, rows: Wide, columns: Wide) -> Frame:
        return replace(self, row_scale=self.row_scale * rows, column_scale=self.column_scale * columns)

    def scale(self, jet: np.ndarray) -> np.ndarray:
        if self.paired:
            return (Wide.of(jet) * self.row_scale * self.column_scale).floats()
        return scaled(jet, self.row_scale, self.column_scale)

    def ones(self) -> np.ndarray:
        return np.ones(len(self.rows) if self.paired else (len(self.rows), len(self.columns)))

    def operand(self, side: str) -> Frame:
        return replace(self, rows=getattr(self.rows, side), columns=getattr(self.columns, side))


def _jet(kernel: Kernel, frame: Frame, paths: list[Path]) -> np.ndarray:
    if not paths:
        return _values(kernel._engine(frame.rows, frame.columns, frame.options), frame)
    if not kernel._normalizes:
        return _raw_jet(kernel, frame, paths)

    raw = kernel._raw_engine(frame.rows, frame.columns, frame.options)
    rows, columns = inverse_norms(raw, frame.rows), inverse_norms(raw, frame.columns)
    if frame.paired:
        return frame.scale(np.stack([rows.mantissa != 0, *(0 * frame.ones() for _ in paths)]))
    jet = _raw_jet(kernel, replace(frame, row_scale=rows, column_scale=columns), paths)
    # d(K / sqrt(a · b)) = dK / sqrt(a · b) − K / sqrt(a · b) · (da / a + db / b) / 2
    if frame.rows is frame.columns:
        own = [jet.diagonal(0, 1, 2).copy()] * 2
    else:
        sides = (frame.rows, rows), (frame.columns, columns)
        own = [_raw_jet(kernel, Frame(x, x, scale, scale, frame.options, paired=True), paths) for x, scale in sides]
    left, right = (side[1:] / np.where(side[0], 2 * side[0], np.inf) for side in own)
    for plane, a, b in zip(jet[1:], left, right, strict=True):
        plane -= jet[0] * np.add.outer(a, b)
    if frame.rows is frame.columns:
        places = np.arange(len(rows))
        jet[:, places, places] = 0
        jet[0, places, places] = rows.mantissa != 0
    return frame.scale(jet)


def _raw_jet(kernel: Kernel, frame: Frame, paths: list[Path]) -> np.ndarray:
    if isinstance(kernel, Constant):
        return frame.scale(np.stack([kernel.scale * frame.ones(), frame.ones()]))
    if isinstance(kernel, Power):
        base, rows, columns = _unit_jet(kernel.kernel, frame, paths)
        lower = base[0] ** (kernel.exponent - 1)
        base[1:] *= kernel.exponent
        return frame.rescaled(rows**kernel.exponent, columns**kernel.exponent).scale(base * lower)
    if isinstance(kernel, Unary):
        return _jet(kernel.kernel, frame, paths)
    if isinstance(kernel, Binary):
        first = kernel.k1, frame.operand("first"), [path[1:] for path in paths if path[0] == "k1"]
        second = kernel.k2, frame.operand("second"), [path[1:] for path in paths if path[0] == "k2"]
        if isinstance(kernel, Sum):
            a, b = _jet(*first), _jet(*second)
            return np.concatenate([a[:1] + b[:1], a[1:], b[1:]])
        (a, *a_units), (b, *b_units) = _unit_jet(*first), _unit_jet(*second)
        return frame.rescaled(*a_units).rescaled(*b_units).scale(np.concatenate([a * b[0], a[0] * b[1:]]))

    engine = kernel._raw_derivatives(paths, frame.rows, frame.columns, frame.options)
    if frame.paired:
        return diagonal_planes(engine, engine.self_jet, 1 + len(paths), frame.row_scale * frame.column_scale)
    return matrix_planes(engine, engine.jet, 1 + len(paths), frame.row_scale, frame.column_scale)


def _unit_jet(kernel: Kernel, frame: Frame, paths: list[Path]) -> tuple[np.ndarray, Wide, Wide]:
    """The jet at a scale where products cannot overflow, and the units that it is in."""
    engine = kernel._engine(frame.rows, frame.columns, frame.options)
    rows, columns = units(engine, frame.rows), units(engine, frame.columns)
    return _jet(kernel, replace(frame, row_scale=rows.inverse(), column_scale=columns.inverse()), paths), rows, columns


def _values(engine: Engine, frame: Frame) -> np.ndarray:
    if frame.paired:
        return (self_values(engine, frame.rows) * frame.row_scale * frame.column_scale).floats()[None]
    return matrix_planes(engine, lambda tile: engine.block(tile)[None], 1, frame.row_scale, frame.column_scale)
