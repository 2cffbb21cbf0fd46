"""The subsequence kernel with its derivatives, from the same sweep run on dual numbers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gapkernel.core.engine import Hints
from gapkernel.core.lengths import Lengths
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.dp.comparison import Comparison, Values
from gapkernel.engines.subsequence.dp.driver import DIAGONAL
from gapkernel.engines.subsequence.dp.engine import CpuDP
from gapkernel.engines.subsequence.dp.program import Derivative
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

Planes = Callable[[Comparison, Wide], np.ndarray]  # a comparison's planes, scaled, each also by a factor of its own


class CpuDerivatives(CpuDP):
    """`paths` are ("decay",), ("match_decay",) or ("length", n). With `tied`, match_decay moves with decay.

    With `relative`, match_decay^(2 · least length) is held constant. Normalising cancels that factor, and its
    derivative would cancel only up to a rounding error that grows as 1 / match_decay.
    """

    hints = Hints(most_items=128)  # a block has many planes

    def __init__(
        self,
        recurrence: Recurrence,
        paths: list[tuple[Any, ...]],
        tied: bool,
        relative: bool,
        rows: Sequences,
        columns: Sequences,
        options: Options,
    ) -> None:
        super().__init__(recurrence, rows, columns, options)
        self.paths, self.tied, self.held = paths, tied, recurrence.lengths.low * relative

    @property
    def seconds(self) -> float:
        return super().seconds * 1.5  # tiles have more to do around the sweep too, so they are kept larger

    def jet(self, tile: Tile) -> np.ndarray:
        def planes(comparison: Comparison, factors: Wide) -> np.ndarray:
            mantissas, exponents = self._values(comparison, tile)
            shape = (-1, 1, 1)
            return tile.scale(mantissas * factors.mantissa.reshape(shape), exponents + factors.exponent.reshape(shape))

        return self._jet(planes, (len(tile.rows), len(tile.columns)))

    def self_jet(self, band: Band, scale: Wide, control: np.ndarray) -> np.ndarray:
        def planes(comparison: Comparison, factors: Wide) -> np.ndarray:
            values: Values = comparison.values(band.indices, band.indices, DIAGONAL, control)
            return (Wide.of(*values)[:, 0] * factors[:, None] * scale).floats()

        return self._jet(planes, (len(band),))

    def _jet(self, planes: Planes, shape: tuple[int, ...]) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            found = (
                self._of_all_lengths(planes) if self.recurrence.all_lengths(self.longest) else self._by_length(planes)
            )
        return np.stack([found.get(path, np.zeros(shape)) for path in [(), *self.paths]])

    def _of_all_lengths(self, planes: Planes) -> dict[tuple[Any, ...], np.ndarray]:
        both = Derivative(1, self.tied, self.held), Derivative(0, 1, self.held)
        derivatives = both[: 1 + (("match_decay",) in self.paths)]
        # A normalised sum cancels a term of 2 / match_decay, which float32 cannot afford once that is large.
        dtype = self.options.dtype if self.recurrence.match_decay >= 0.05 else "float64"
        found = planes(replace(self._comparison, derivatives=derivatives, dtype=dtype), Wide.ones(1))
        return dict(zip([(), ("decay",), ("match_decay",)], found, strict=False))

    def _by_length(self, planes: Planes) -> dict[tuple[Any, ...], np.ndarray]:
        """One sweep gives each K_n and its derivative by decay. The other derivatives are multiples of those."""
        recurrence, given = self.recurrence, self.recurrence.lengths.given
        if given is None:
            weights = {n + 1: w for n, w in enumerate(recurrence.lengths.weights(self.longest)) if w}
        else:
            weights = {n: w for n, w in given.items() if n <= self.longest and (w or ("length", n) in self.paths)}
        if not weights:
            return {}
        top, each_length, dual = max(weights), len(weights) > 1, ("decay",) in self.paths
        lengths = np.arange(1, top + 1) if each_length else np.array([top])
        comparison = replace(
            self._comparison,
            recurrence=replace(recurrence, lengths=Lengths(top, top), match_decay=1.0),
            derivatives=(Derivative(1, 0),) * dual,
            each_length=each_length,
        )
        factors = Wide.of(recurrence.match_decay) ** np.repeat(2 * lengths, 1 + dual)
        scaled = planes(comparison, factors)
        counted = np.searchsorted(lengths, list(weights))
        values, w = scaled[counted * (1 + dual)], np.array(list(weights.values()))
        by_match = np.einsum("n,n...", w * 2 * (lengths[counted] - self.held), values) / recurrence.match_decay
        found: dict[tuple[Any, ...], np.ndarray] = {(): np.einsum("n,n...", w, values), ("match_decay",): by_match}
        found |= {("length", n): plane for n, plane in zip(weights, values, strict=True)}
        if dual:
            by_decay = np.einsum("n,n...", w, scaled[2 * counted + 1])
            found["decay",] = by_decay + by_match if self.tied else by_decay
        return found
