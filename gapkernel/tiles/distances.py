"""The engines of `rbf` and `tanimoto`. Both are functions of the overlap K(s, t) / (K(s, s) + K(t, t))."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.collection import Encoded
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.combining import AtUnitScale
from gapkernel.tiles.norms import self_derivatives, self_values

FLOAT_EXPONENT = 400  # self-values within 2 to the ± this are added and divided as plain floats
ROUNDING = 2.0**-46  # an overlap this close to 1/2 is that of equal items, however large gamma · K(s, s) is


class OverlapEngine(AtUnitScale):
    def __init__(self, base: Engine, options: Options) -> None:
        super().__init__([base], base.rows, base.columns, options)
        self.base, self.hints = base, self.hints.but(ceiling=1.0 if base.hints.definite else np.inf, planes=2)
        self._seconds += self.pairs * COSTS.distance_pair

    @property
    def ready_seconds(self) -> float:
        return self.base.ready_seconds + sum(map(self.base.self_seconds, {self.rows, self.columns}))

    def ready(self) -> None:
        super().ready()
        self.own = [self_values(self.base, side) for side in (self.rows, self.columns)]
        if self.base.options.wrt:
            self.own_derivatives = [self_derivatives(self.base, side) for side in (self.rows, self.columns)]

    def jet(self, tile: Tile) -> np.ndarray:
        jet, rows, columns = self._unit_jet(0, replace(tile, skip_diagonal=True))
        i, j = tile.rows.indices[:, None], tile.columns.indices
        left, right = self.own[0][i], self.own[1][j]
        if max(left.span, right.span) < FLOAT_EXPONENT:
            sums = left.floats() + right.floats()
            jet *= np.outer(rows.floats(), columns.floats()) / np.where(sums, sums, np.inf)
        else:
            sums = (left + right).floats()
            jet *= (rows[:, None] * columns / (left + right)).floats()
        slopes = np.zeros((0, 1, 1))
        if len(jet) > 1:
            slopes = ((self.own_derivatives[0][:, i] + self.own_derivatives[1][:, None, j]) / (left + right)).floats()
        if tile.diagonal:
            places = np.arange(len(j))
            jet[0, places, places] = (right.mantissa != 0) / 2
            jet[1:, places, places] = slopes[:, places, places] / 2 if len(slopes) else 0
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            return tile.scale(self._of_overlap(jet[0], jet[1:], slopes, sums))

    def self_derivatives(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return Wide.of(np.zeros((len(self.options.wrt), len(band))))

    @abstractmethod
    def _of_overlap(self, overlap: np.ndarray, changes: np.ndarray, slopes: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """The jet. With `sums` = K(s, s) + K(t, t), `changes` is dK(s, t) / sums, and `slopes` is d(sums) / sums."""


class RbfEngine(OverlapEngine):
    """The derivative by gamma, if it is wanted, is the last plane."""

    def __init__(self, base: Engine, gamma: float, options: Options) -> None:
        super().__init__(base, options)
        self.gamma = gamma

    @property
    def identity(self) -> Hashable:
        return RbfEngine

    def self_values(self, items: Encoded, band: Band, control: np.ndarray) -> Wide:
        return Wide.of(np.ones(len(band)))

    def _of_overlap(self, overlap: np.ndarray, changes: np.ndarray, slopes: np.ndarray, sums: np.ndarray) -> np.ndarray:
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
        rest = 1 - overlap
        return np.concatenate([[overlap / rest], (changes - overlap * slopes) / rest**2])
