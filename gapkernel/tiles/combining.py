"""Sums, products and powers of bound kernels, block by block."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile, mirrored
from gapkernel.encoding.collection import Encoded
from gapkernel.encoding.operands import Operands
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.cutting import band as band_of
from gapkernel.tiles.norms import self_values


class ConstantEngine(Engine):
    def __init__(self, value: float, rows: Encoded, columns: Encoded, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.value = value

    @property
    def seconds(self) -> float:
        return self.pairs * COSTS.constant_pair

    def block(self, tile: Tile) -> np.ndarray:
        return tile.scale(np.full((len(tile.rows), len(tile.columns)), self.value))

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return Wide.of(np.full(len(band), self.value))


class _Combination(Engine):
    def __init__(self, operands: list[Engine], rows: Encoded, columns: Encoded, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.operands = operands
        every = [operand.hints for operand in operands]
        working = [operand.hints for operand in operands if not isinstance(operand, ConstantEngine)]
        most_items = min(hints.most_items for hints in working)
        self.hints = Hints(
            method="+".join(dict.fromkeys("+".join(hints.method for hints in working).split("+"))),
            device=max(hints.device for hints in every),  # a GPU's name sorts after "cpu"
            least_items=min(max(operands, key=lambda operand: operand.seconds).hints.least_items, most_items),
            most_items=most_items,
            may_widen=all(hints.may_widen for hints in every),
            shared_bytes=sum(hints.shared_bytes for hints in every),
            scratch_bytes=max(hints.scratch_bytes for hints in every),
        )

    @property
    def seconds(self) -> float:
        return sum(operand.seconds for operand in self.operands) + self.pairs * COSTS.combined_pair

    def self_seconds(self, items: Encoded) -> float:
        return sum(
            operand.self_seconds(operand.rows if items is self.rows else operand.columns) for operand in self.operands
        )

    @property
    def ready_seconds(self) -> float:
        return sum(operand.ready_seconds for operand in self.operands)

    @property
    def identity(self) -> Hashable:
        return type(self), self.options.dtype, *(operand.identity for operand in self.operands)

    def ready(self) -> None:
        for operand in self.operands:
            operand.ready()

    def _self_values(self, items: Operands, band: Band, control: np.ndarray) -> list[Wide]:
        found = []
        for operand, encoded in zip(self.operands, (items.first, items.second), strict=True):
            own, _, back = _resorted(encoded, band)
            found.append(operand.self_values(encoded, own, control)[back])
        return found


class SumEngine(_Combination):
    def block(self, tile: Tile) -> np.ndarray:
        first, second = (_block(operand, tile) for operand in self.operands)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.add(first, second, out=first)

    def self_values(self, items: Operands, band: Band, control: np.ndarray) -> Wide:
        first, second = self._self_values(items, band, control)
        return first + second


class _Multiplying(_Combination):
    """Operands are computed at a scale where their values are at most about 1, so that no product overflows."""

    def ready(self) -> None:
        super().ready()
        self.units = [(units(operand, operand.rows), units(operand, operand.columns)) for operand in self.operands]

    def _unit_block(self, which: int, tile: Tile) -> tuple[np.ndarray, Wide, Wide]:
        rows, columns = self.units[which][0][tile.rows.indices], self.units[which][1][tile.columns.indices]
        at_unit = replace(tile, row_scale=rows.inverse(), column_scale=columns.inverse())
        return _block(self.operands[which], at_unit), rows, columns


class ProductEngine(_Multiplying):
    def block(self, tile: Tile) -> np.ndarray:
        (first, *first_units), (second, *second_units) = self._unit_block(0, tile), self._unit_block(1, tile)
        return tile.rescaled(*first_units).rescaled(*second_units).scale(first * second)

    def self_values(self, items: Operands, band: Band, control: np.ndarray) -> Wide:
        first, second = self._self_values(items, band, control)
        return first * second


class PowerEngine(_Multiplying):
    def __init__(self, base: Engine, exponent: int, options: Options) -> None:
        super().__init__([base], base.rows, base.columns, options)
        self.exponent = exponent

    def block(self, tile: Tile) -> np.ndarray:
        base, rows, columns = self._unit_block(0, tile)
        tile = tile.rescaled(rows**self.exponent, columns**self.exponent)
        if self.exponent <= 64:
            return tile.scale(base**self.exponent)
        power = Wide.of(base) ** self.exponent
        return tile.scale(power.mantissa, power.exponent)

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return self.operands[0].self_values(items, band, control) ** self.exponent


def units(engine: Engine, items: Encoded) -> Wide:
    """A power of two near each item's norm. Dividing by it is exact, so counts stay whole."""
    return Wide.of(1.0, self_values(engine, items).exponent // 2)


def _block(operand: Engine, tile: Tile) -> np.ndarray:
    """The operand's float64 block. It has sizes of its own, by which it wants the bands sorted."""
    rows, row_order, row_back = _resorted(operand.rows, tile.rows)
    columns, column_order, column_back = _resorted(operand.columns, tile.columns)
    if rows is tile.rows and columns is tile.columns:
        return operand.block(tile).astype(np.float64, copy=False)
    row_scale, column_scale = tile.row_scale[row_order], tile.column_scale[column_order]
    own = replace(tile, rows=rows, columns=columns, row_scale=row_scale, column_scale=column_scale)
    block = operand.block(own).astype(np.float64, copy=False)
    return (mirrored(block) if tile.diagonal else block).take(row_back, 0).take(column_back, 1)


def _resorted(items: Encoded, band: Band) -> tuple[Band, np.ndarray, np.ndarray]:
    """The band by ascending size in `items`, the permutation that sorts it, and the one that undoes that."""
    order = np.argsort(items.sizes[band.indices], kind="stable")
    same = (order == np.arange(len(order))).all()
    resorted = Band(band.indices[order]) if band.key is None else band_of(band.indices[order])
    return band if same else resorted, order, np.argsort(order)
