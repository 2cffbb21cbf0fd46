"""The engines of the algebra. Each combines its operands block by block, and carries its own derivative."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from functools import reduce
from operator import add, mul
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile, mirrored
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.cutting import band as keyed_band
from gapkernel.tiles.norms import self_derivatives, self_values

FLOAT_POWER = 64  # a higher power of a block at unit scale could leave the range of floats
FLOAT_EXPONENT = 400  # self-values within 2 to the ± this are added and divided as plain floats
ROUNDING = 2.0**-46  # an overlap this close to 1/2 is that of equal items, however large gamma · K(s, s) is


class ConstantEngine(Engine):
    def __init__(self, value: float, rows: Encoded, columns: Encoded, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.value = value

    @property
    def seconds(self) -> float:
        return self.pairs * COSTS.constant_pair

    @property
    def identity(self) -> Hashable:
        return ConstantEngine, self.value

    def block(self, tile: Tile) -> np.ndarray:
        return self.jet(tile)[0]

    def jet(self, tile: Tile) -> np.ndarray:
        jet = np.ones((1 + len(self.options.wrt), len(tile.rows), len(tile.columns)))
        jet[0] = self.value
        return tile.scale(jet)

    def pair_values(self, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide:
        return Wide.of(np.full(len(i), self.value))

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return Wide.of(np.full(len(band), self.value))

    def self_derivatives(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return Wide.of(np.ones((len(self.options.wrt), len(band))))


class Combination(Engine):
    """An engine made of others. A subclass writes `jet`, whose first plane is the block."""

    def __init__(self, operands: list[Engine], rows: Encoded, columns: Encoded, options: Options) -> None:
        super().__init__(rows, columns, options)
        self.operands = operands
        every = [operand.hints for operand in operands]
        working = [operand.hints for operand in operands if not isinstance(operand, ConstantEngine)] or every
        most_items = min(hints.most_items for hints in working)
        self.hints = Hints(
            method="+".join(dict.fromkeys("+".join(hints.method for hints in working).split("+"))),
            device=max(hints.device for hints in every),  # a GPU's name sorts after "cpu"
            least_items=min(max(operands, key=lambda operand: operand.seconds).hints.least_items, most_items),
            most_items=most_items,
            may_widen=all(hints.may_widen for hints in every),
            definite=all(hints.definite for hints in every),
            shared_bytes=sum(hints.shared_bytes for hints in every),
            scratch_bytes=max(hints.scratch_bytes for hints in every),
        )
        self._seconds = sum(operand.seconds + self.pairs * COSTS.combined_pair for operand in operands)

    @property
    def seconds(self) -> float:
        return self._seconds

    def self_seconds(self, items: Encoded) -> float:
        return sum(operand.self_seconds(self._side(operand, items)) for operand in self.operands)

    @property
    def ready_seconds(self) -> float:
        return sum(operand.ready_seconds for operand in self.operands)

    @property
    def identity(self) -> Hashable:
        return type(self), self.options.dtype, *(operand.identity for operand in self.operands)

    def ready(self) -> None:
        for operand in self.operands:
            operand.ready()

    def block(self, tile: Tile) -> np.ndarray:
        return self.jet(tile)[0]

    def _side(self, operand: Engine, items: Encoded) -> Encoded:
        """The operand's encoding of `items`, which is `rows` or `columns`."""
        return operand.rows if items is self.rows else operand.columns


class Reduction(Combination):
    """The sum or the product of the operands, to the power `exponent`."""

    operation: ClassVar[Any]  # `add` or `mul`

    def __init__(self, *job: Any, exponent: int = 1) -> None:
        super().__init__(*job)
        self.exponent = exponent

    @property
    def identity(self) -> Hashable:
        return super().identity, self.exponent

    def pair_values(self, i: np.ndarray, j: np.ndarray, control: np.ndarray) -> Wide | None:
        found = []
        for operand in self.operands:
            order = np.lexsort((operand.columns.sizes[j], operand.rows.sizes[i]))
            if (values := operand.pair_values(i[order], j[order], control)) is None:
                return None
            found.append(values[np.argsort(order)])
        return reduce(self.operation, found) ** self.exponent

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return reduce(self.operation, self._of_each("self_values", items, band, control)) ** self.exponent

    def _of_each(self, method: str, items: Encoded, band: Band, control: np.ndarray) -> list[Wide]:
        """Each operand's `self_values` or `self_derivatives`, in the order of the band."""
        found = []
        for operand in self.operands:
            own, _, back = _resorted(encoded := self._side(operand, items), band)
            found.append(getattr(operand, method)(encoded, own, control)[..., back])
        return found


class SumEngine(Reduction):
    operation = add

    def jet(self, tile: Tile) -> np.ndarray:
        total, *derivatives = _jet(self.operands[0], tile)
        for operand in self.operands[1:]:
            values, *more = _jet(operand, tile)
            derivatives += more
            with np.errstate(over="ignore", invalid="ignore"):
                total += values
        return np.stack([total, *derivatives]) if derivatives else total[None]

    def self_derivatives(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return Wide.concatenate(self._of_each("self_derivatives", items, band, control))


class ProductEngine(Reduction):
    """The factors are computed in their `Units`, so that no product overflows."""

    operation = mul

    def ready(self) -> None:
        super().ready()
        self.units = [Units.of(operand) for operand in self.operands]

    def jet(self, tile: Tile) -> np.ndarray:
        """By the product rule, each factor multiplies the planes so far, and adds planes for its own derivatives."""
        jet = _jet(self.operands[0], self.units[0].dividing(tile))
        for operand, units in zip(self.operands[1:], self.units[1:], strict=True):
            factor = _jet(operand, units.dividing(tile))
            by_factor = jet[0] * factor[1:]
            jet *= factor[0]
            jet = np.concatenate([jet, by_factor]) if len(by_factor) else jet
        rows = self.exponent * sum(units.rows[tile.rows.indices] for units in self.units)
        columns = self.exponent * sum(units.columns[tile.columns.indices] for units in self.units)
        tile = tile.rescaled(Wide.of(1.0, rows), Wide.of(1.0, columns))
        jet[1:] *= self.exponent
        if self.exponent <= FLOAT_POWER:
            return tile.scale(jet * jet[0] ** (self.exponent - 1) if self.exponent > 1 else jet)
        lower = Wide.of(jet[0]) ** (self.exponent - 1)
        return tile.scale(jet * lower.mantissa, lower.exponent)

    def self_derivatives(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        values = self._of_each("self_values", items, band, control)
        derivatives = self._of_each("self_derivatives", items, band, control)
        by_factor = [reduce(mul, values[:i] + values[i + 1 :], own) for i, own in enumerate(derivatives)]
        return Wide.concatenate(by_factor) * reduce(mul, values) ** (self.exponent - 1) * Wide.of(self.exponent)


class OverlapEngine(Combination):
    """A function of the overlap K(s, t) / (K(s, s) + K(t, t)), which is at most 1/2 for a definite kernel."""

    def __init__(self, *job: Any) -> None:
        super().__init__(*job)
        self.base = self.operands[0]
        self.hints = self.hints.but(ceiling=1.0 if self.hints.definite else np.inf, planes=2)
        self._seconds += self.pairs * COSTS.distance_pair

    @property
    def ready_seconds(self) -> float:
        return self.base.ready_seconds + sum(map(self.base.self_seconds, {self.rows, self.columns}))

    def ready(self) -> None:
        super().ready()
        self.units = Units.of(self.base)
        self.own = [self_values(self.base, side) for side in (self.rows, self.columns)]
        if self.base.options.wrt:
            self.own_derivatives = [self_derivatives(self.base, side) for side in (self.rows, self.columns)]

    def jet(self, tile: Tile) -> np.ndarray:
        # The operand's jet is divided by K(s, s) + K(t, t), in extended range if a self-value needs that.
        jet = _jet(self.base, self.units.dividing(replace(tile, skip_diagonal=True)))
        i, j = tile.rows.indices[:, None], tile.columns.indices
        left, right = self.own[0][i], self.own[1][j]
        rows, columns = Wide.of(1.0, self.units.rows[i]), Wide.of(1.0, self.units.columns[j])
        if max(left.span, right.span) < FLOAT_EXPONENT:
            sums = left.floats() + right.floats()
            jet *= rows.floats() * columns.floats() / np.where(sums, sums, np.inf)
        else:
            sums = (left + right).floats()
            jet *= (rows * columns / (left + right)).floats()
        slopes = np.zeros((0, 1, 1))
        if len(jet) > 1:
            slopes = ((self.own_derivatives[0][:, i] + self.own_derivatives[1][:, None, j]) / (left + right)).floats()
        if tile.diagonal:  # an item's overlap with itself is exactly 1/2, or 0 if it has no features
            places = np.arange(len(j))
            jet[0, places, places] = (right.mantissa != 0) / 2
            jet[1:, places, places] = slopes[:, places, places] / 2 if len(slopes) else 0
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            return tile.scale(self._of_overlap(jet[0], jet[1:], slopes, sums))

    @abstractmethod
    def _of_overlap(self, overlap: np.ndarray, changes: np.ndarray, slopes: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """The jet. With `sums` = K(s, s) + K(t, t), `changes` is dK(s, t) / sums, and `slopes` is d(sums) / sums."""


class RbfEngine(OverlapEngine):
    """The derivative by gamma, if it is wanted, is the last plane."""

    def __init__(self, *job: Any, gamma: float) -> None:
        super().__init__(*job)
        self.gamma = gamma

    @property
    def identity(self) -> Hashable:
        return RbfEngine

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return Wide.of(np.ones(len(band)))

    def _of_overlap(self, overlap: np.ndarray, changes: np.ndarray, slopes: np.ndarray, sums: np.ndarray) -> np.ndarray:
        # K(s, t) − K(s, s)/2 − K(t, t)/2 = sums · (overlap − 1/2), which a definite kernel keeps at or below 0.
        apart = np.abs(overlap - 0.5) > ROUNDING
        exponents = np.where(apart, sums * np.minimum(overlap - 0.5, 0 if self.hints.definite else np.inf), 0)
        values = np.exp(self.gamma * exponents)
        if not self.options.wrt:
            return values[None]
        by_gamma = [exponents] * (len(self.options.wrt) - len(changes))
        factors = np.stack([*(self.gamma * sums * (changes - slopes / 2)), *by_gamma])
        return np.concatenate([values[None], np.where(apart & (values > 0), values * factors, 0)])


class TanimotoEngine(OverlapEngine):
    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return Wide.of(self.base.self_values(items, band, control).mantissa != 0)

    def _of_overlap(self, overlap: np.ndarray, changes: np.ndarray, slopes: np.ndarray, sums: np.ndarray) -> np.ndarray:
        rest = 1 - overlap  # the Tanimoto value is overlap / (1 − overlap)
        return np.concatenate([[overlap / rest], (changes - overlap * slopes) / rest**2])


class Units(NamedTuple):
    """For each item, the exponent of a power of two near its norm. Dividing by that is exact, so counts stay whole."""

    rows: np.ndarray
    columns: np.ndarray

    @staticmethod
    def of(engine: Engine) -> Units:
        return Units(*(self_values(engine, side).exponent // 2 for side in (engine.rows, engine.columns)))

    def dividing(self, tile: Tile) -> Tile:
        """The tile with 1 / unit in place of its scales, so that its values are at most about 1."""
        rows, columns = self.rows[tile.rows.indices], self.columns[tile.columns.indices]
        return replace(tile, row_scale=Wide.of(1.0, -rows), column_scale=Wide.of(1.0, -columns))


def _jet(operand: Engine, tile: Tile) -> np.ndarray:
    """The operand's jet in float64. The operand has sizes of its own, and needs the bands sorted by those."""
    rows, row_order, row_back = _resorted(operand.rows, tile.rows)
    columns, column_order, column_back = _resorted(operand.columns, tile.columns)
    if rows is tile.rows and columns is tile.columns:
        return operand.jet(tile).astype(np.float64, copy=False)
    row_scale, column_scale = tile.row_scale[row_order], tile.column_scale[column_order]
    own = replace(tile, rows=rows, columns=columns, row_scale=row_scale, column_scale=column_scale)
    jet = operand.jet(own).astype(np.float64, copy=False)
    for plane in jet if tile.diagonal else ():
        mirrored(plane)
    return jet.take(row_back, 1).take(column_back, 2)


def _resorted(items: Encoded, band: Band) -> tuple[Band, np.ndarray, np.ndarray]:
    """The band by ascending size in `items`, the permutation that sorts it, and the one that undoes that."""
    order = np.argsort(items.sizes[band.indices], kind="stable")
    if (order == np.arange(len(order))).all():
        return band, order, order
    return (Band if band.key is None else keyed_band)(band.indices[order]), order, np.argsort(order)
