"""Sums, products and powers of bound kernels, block by block."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from gapkernel.blocks import Band, Bound, Tile, mirrored
from gapkernel.encoding.collection import Encoded
from gapkernel.encoding.operands import Operands
from gapkernel.settings import Options
from gapkernel.tiles.cutting import band as band_of
from gapkernel.tiles.norms import self_values
from gapkernel.wide import Wide


class ConstantBound(Bound):
    def __init__(self, value: float, rows: Encoded, columns: Encoded, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.value = value

    @property
    def seconds(self) -> float:
        return self.pairs * 1e-9

    def block(self, tile: Tile) -> np.ndarray:
        return tile.scale(np.full((len(tile.rows), len(tile.columns)), self.value))

    def self_values(self, items: Encoded, band: Band, pulse: np.ndarray) -> Wide:
        return Wide.of(np.full(len(band), self.value))


class _Combination(Bound):
    def __init__(self, operands: list[Bound], rows: Encoded, columns: Encoded, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.operands = operands
        working = [operand for operand in operands if not isinstance(operand, ConstantBound)]
        self.engine = "+".join(dict.fromkeys("+".join(operand.engine for operand in working).split("+")))
        self.device = max(operand.device for operand in operands)  # a card's name sorts after "cpu"
        slowest = max(operands, key=lambda operand: operand.seconds)
        self.most_items = min(operand.most_items for operand in working)
        self.least_items = min(slowest.least_items, self.most_items)
        self.stretches = all(operand.stretches for operand in operands)
        self.shared_bytes = sum(operand.shared_bytes for operand in operands)
        self.scratch_bytes = max(operand.scratch_bytes for operand in operands)

    @property
    def seconds(self) -> float:
        return sum(operand.seconds for operand in self.operands) + self.pairs * 3e-9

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

    def _self_values(self, items: Operands, band: Band, pulse: np.ndarray) -> list[Wide]:
        found = []
        for operand, encoded in zip(self.operands, (items.first, items.second), strict=True):
            own, _, back = _resorted(encoded, band)
            found.append(operand.self_values(encoded, own, pulse)[back])
        return found


class SumBound(_Combination):
    def block(self, tile: Tile) -> np.ndarray:
        first, second = (_block(operand, tile) for operand in self.operands)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.add(first, second, out=first)

    def self_values(self, items: Operands, band: Band, pulse: np.ndarray) -> Wide:
        first, second = self._self_values(items, band, pulse)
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


class ProductBound(_Multiplying):
    def block(self, tile: Tile) -> np.ndarray:
        (first, *first_units), (second, *second_units) = self._unit_block(0, tile), self._unit_block(1, tile)
        return tile.rescaled(*first_units).rescaled(*second_units).scale(first * second)

    def self_values(self, items: Operands, band: Band, pulse: np.ndarray) -> Wide:
        first, second = self._self_values(items, band, pulse)
        return first * second


class PowerBound(_Multiplying):
    def __init__(self, base: Bound, exponent: int, options: Options) -> None:
        super().__init__([base], base.rows, base.columns, options)
        self.exponent = exponent

    def block(self, tile: Tile) -> np.ndarray:
        base, rows, columns = self._unit_block(0, tile)
        tile = tile.rescaled(rows**self.exponent, columns**self.exponent)
        if self.exponent <= 64:
            return tile.scale(base**self.exponent)
        power = Wide.of(base) ** self.exponent
        return tile.scale(power.mantissa, power.exponent)

    def self_values(self, items: Encoded, band: Band, pulse: np.ndarray) -> Wide:
        return self.operands[0].self_values(items, band, pulse) ** self.exponent


def units(bound: Bound, items: Encoded) -> Wide:
    """A power of two near each item's norm. Dividing by it is exact, so counts stay whole."""
    return Wide.of(1.0, self_values(bound, items).exponent // 2)


def _block(operand: Bound, tile: Tile) -> np.ndarray:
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
    return band if same else band_of(band.indices[order]), order, np.argsort(order)
