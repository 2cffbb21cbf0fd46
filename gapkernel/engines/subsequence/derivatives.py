"""The subsequence kernel with its derivatives, from the same sweep run on dual numbers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gapkernel.backends.simd.comparison import row_of_pairs
from gapkernel.core.engine import Hints
from gapkernel.core.lengths import Lengths
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.cell import Derivative
from gapkernel.engines.subsequence.dp import SubsequenceComparison, SubsequenceEngine
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

ByPath = dict[tuple[Any, ...], np.ndarray]  # the values under the path (), and their derivatives under their own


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
        jet = self._jet(self.comparison(*self.sides), tile.turned() if self.transposed else tile)
        return jet.mT if self.transposed else jet

    def self_derivatives(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        """By [path, item], the derivatives of K(x, x) for a band of `rows` or `columns`."""
        unit = Wide.of(1.0, self.self_values(items, band, control).exponent)
        comparison = replace(self.comparison(items, items), pairs=(band.indices, band.indices))
        return Wide.of(self._jet(comparison, row_of_pairs(unit.inverse(), control))[1:, 0]) * unit

    def _jet(self, comparison: SubsequenceComparison, tile: Tile) -> np.ndarray:
        planes = self._of_all_lengths if self.recurrence.all_lengths(comparison.longest) else self._by_length
        with np.errstate(over="ignore", invalid="ignore"):
            found = planes(comparison, tile)
        return np.stack([found.get(path, np.zeros((len(tile.rows), len(tile.columns)))) for path in [(), *self.paths]])

    def _of_all_lengths(self, comparison: SubsequenceComparison, tile: Tile) -> ByPath:
        both = Derivative(1, self.tied, self.held), Derivative(0, 1, self.held)
        derivatives = both[: 1 + (("match_decay",) in self.paths)]
        # A normalised sum cancels a term of 2 / match_decay, which float32 cannot afford once that is large.
        dtype = self.options.dtype if self.recurrence.match_decay >= 0.05 else "float64"
        values = replace(comparison, derivatives=derivatives, planes=1 + len(derivatives), dtype=dtype).values(tile)
        return dict(zip([(), ("decay",), ("match_decay",)], tile.scale(values.mantissa, values.exponent), strict=False))

    def _by_length(self, comparison: SubsequenceComparison, tile: Tile) -> ByPath:
        """One sweep gives each K_n and its derivative by decay. The other derivatives are multiples of those."""
        recurrence, given, longest = self.recurrence, self.recurrence.lengths.given, comparison.longest
        if given is None:
            weights = {n + 1: w for n, w in enumerate(recurrence.lengths.weights(longest)) if w}
        else:
            weights = {n: w for n, w in given.items() if n <= longest and (w or ("length", n) in self.paths)}
        if not weights:
            return {}
        dual = ("decay",) in self.paths

        def swept(lengths: np.ndarray) -> np.ndarray:
            values = replace(
                comparison,
                recurrence=replace(recurrence, lengths=Lengths.of(int(lengths[-1])), match_decay=1.0),
                derivatives=(Derivative(1, 0),) * dual,
                each_level=len(lengths) > 1,
                planes=len(lengths) * (1 + dual),
            ).values(tile)
            factors = Wide.of(recurrence.match_decay) ** np.repeat(2 * lengths, 1 + dual)[:, None, None]
            return tile.scale(values.mantissa * factors.mantissa, values.exponent + factors.exponent)

        if len(weights) > 1 and recurrence.gap_weights is None:
            scaled = swept(lengths := np.arange(1, max(weights) + 1))
        else:  # the totals of lower levels can be read off one sweep only if all gaps have one decay
            lengths = np.array(list(weights))
            scaled = np.concatenate([swept(n) for n in lengths[:, None]])
        counted = np.searchsorted(lengths, list(weights))
        values, w = scaled[counted * (1 + dual)], np.array(list(weights.values()))
        by_match = np.einsum("n,n...", w * 2 * (lengths[counted] - self.held), values) / recurrence.match_decay
        found: ByPath = {(): np.einsum("n,n...", w, values), ("match_decay",): by_match}
        found |= {("length", n): plane for n, plane in zip(weights, values, strict=True)}
        if dual:
            by_decay = np.einsum("n,n...", w, scaled[2 * counted + 1])
            found["decay",] = by_decay + by_match if self.tied else by_decay
        return found
