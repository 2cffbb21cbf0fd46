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
from gapkernel.engines.subsequence.cell import Derivative
from gapkernel.engines.subsequence.dp import SubsequenceEngine
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

# `planes(factors, **changes)` sweeps the caller's comparison with these changes to its fields. The result has the
# caller's scales, and each plane is multiplied by its factor.
Planes = Callable[..., np.ndarray]


class CpuDerivatives(SubsequenceEngine):
    """The paths of `options.wrt` are ("decay",), ("match_decay",) or ("length", n).

    With `tied`, match_decay moves with decay. With `relative`, match_decay^(2 · least length) is held constant.
    Normalising cancels that factor, and its derivative would cancel only up to a rounding error that grows as
    1 / match_decay.
    """

    hints = Hints(most_items=128)  # a block has many planes
    numbers = 3

    def __init__(
        self, recurrence: Recurrence, tied: bool, relative: bool, rows: Sequences, columns: Sequences, options: Options
    ) -> None:
        super().__init__(recurrence, rows, columns, options)
        self.paths, self.tied, self.held = options.wrt, tied, recurrence.lengths.low * relative
        if recurrence.lengths.low < recurrence.lengths.high:  # the sweep then gives a plane for each level
            self.hints = self.hints.but(planes=max(self.levels, self.hints.planes))

    @property
    def seconds(self) -> float:
        return super().seconds * 1.5  # a low estimate keeps tiles large, as each has much work beside the sweep

    def jet(self, tile: Tile) -> np.ndarray:
        def planes(factors: Wide, **changes: Any) -> np.ndarray:
            values = self.values(tile, replace(self.comparison(*self.sides), **changes))
            factors = factors[:, None, None]
            return tile.scale(values.mantissa * factors.mantissa, values.exponent + factors.exponent)

        return self._jet(planes, self.longest, (len(tile.rows), len(tile.columns)))

    def self_derivatives(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        """By [path, item], the derivatives of K(x, x) for a band of `rows` or `columns`."""
        unit = Wide.of(1.0, self.self_values(items, band, control).exponent)

        def planes(factors: Wide, **changes: Any) -> np.ndarray:
            values = replace(self.comparison(items, items), **changes).paired(band.indices, band.indices, control)
            return (values * factors[:, None] / unit).floats()

        return Wide.of(self._jet(planes, items.longest, (len(band),))[1:]) * unit

    def _jet(self, planes: Planes, longest: int, shape: tuple[int, ...]) -> np.ndarray:
        all_lengths = self.recurrence.all_lengths(longest)
        with np.errstate(over="ignore", invalid="ignore"):
            found = self._of_all_lengths(planes) if all_lengths else self._by_length(planes, longest)
        return np.stack([found.get(path, np.zeros(shape)) for path in [(), *self.paths]])

    def _of_all_lengths(self, planes: Planes) -> dict[tuple[Any, ...], np.ndarray]:
        both = Derivative(1, self.tied, self.held), Derivative(0, 1, self.held)
        derivatives = both[: 1 + (("match_decay",) in self.paths)]
        # A normalised sum cancels a term of 2 / match_decay, which float32 cannot afford once that is large.
        dtype = self.options.dtype if self.recurrence.match_decay >= 0.05 else "float64"
        found = planes(Wide.ones(1), derivatives=derivatives, planes=1 + len(derivatives), dtype=dtype)
        return dict(zip([(), ("decay",), ("match_decay",)], found, strict=False))

    def _by_length(self, planes: Planes, longest: int) -> dict[tuple[Any, ...], np.ndarray]:
        """One sweep gives each K_n and its derivative by decay. The other derivatives are multiples of those."""
        recurrence, given = self.recurrence, self.recurrence.lengths.given
        if given is None:
            weights = {n + 1: w for n, w in enumerate(recurrence.lengths.weights(longest)) if w}
        else:
            weights = {n: w for n, w in given.items() if n <= longest and (w or ("length", n) in self.paths)}
        if not weights:
            return {}
        dual = ("decay",) in self.paths

        def swept(lengths: np.ndarray) -> np.ndarray:
            return planes(
                Wide.of(recurrence.match_decay) ** np.repeat(2 * lengths, 1 + dual),
                recurrence=replace(recurrence, lengths=Lengths.of(int(lengths[-1])), match_decay=1.0),
                derivatives=(Derivative(1, 0),) * dual,
                each_level=len(lengths) > 1,
                planes=len(lengths) * (1 + dual),
            )

        if len(weights) > 1 and recurrence.gap_weights is None:
            scaled = swept(lengths := np.arange(1, max(weights) + 1))
        else:  # the totals of lower levels can be read off one sweep only if all gaps have one decay
            lengths = np.array(list(weights))
            scaled = np.concatenate([swept(n) for n in lengths[:, None]])
        counted = np.searchsorted(lengths, list(weights))
        values, w = scaled[counted * (1 + dual)], np.array(list(weights.values()))
        by_match = np.einsum("n,n...", w * 2 * (lengths[counted] - self.held), values) / recurrence.match_decay
        found: dict[tuple[Any, ...], np.ndarray] = {(): np.einsum("n,n...", w, values), ("match_decay",): by_match}
        found |= {("length", n): plane for n, plane in zip(weights, values, strict=True)}
        if dual:
            by_decay = np.einsum("n,n...", w, scaled[2 * counted + 1])
            found["decay",] = by_decay + by_match if self.tied else by_decay
        return found
