"""K(x, x) for a window kernel, by the way that is quickest for each item's size.

Comparing windows takes time quadratic in the size, so one genome among short reads would cost more than all the pairs.
Long items therefore go through the index or the table, which are linear.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.growth import own_value
from gapkernel.core.options import Options
from gapkernel.core.tile import STOP
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.encoding.windows import Windows, base_codes
from gapkernel.engines.windows.diagonals import DIAGONAL, Sweeps
from gapkernel.engines.windows.gapped import pattern_counts, window_features, window_side
from gapkernel.engines.windows.near.pairs import MOST_BASES
from gapkernel.engines.windows.near.sums import near_own_values, pair_seconds
from gapkernel.engines.windows.table.convolution import convolution_seconds
from gapkernel.engines.windows.table.feature_map import TableMap
from gapkernel.engines.windows.table.layout import MOST_TABLE_LENGTH, layout_of
from gapkernel.engines.windows.weighting import Weighting, check_own_values
from gapkernel.numerics.wide import Wide

BATCH = 2**18  # the symbols whose windows are found at a time for the sweeps


class OwnValues:
    def __init__(self, weighting: Weighting, alphabet: Alphabet | None, items: Sequences, options: Options) -> None:
        self.weighting, self.alphabet, self.items, self.options = weighting, alphabet, items, options
        self.length, self.strands = weighting.length, 2 if alphabet is not None and alphabet.stranded else 1
        self.base_of: Any = base_codes(items, alphabet) if self.length <= MOST_BASES else None

    @property
    def seconds(self) -> float:
        return self._choices[1]

    def values(self, indices: np.ndarray, control: np.ndarray) -> np.ndarray:
        """The values of these items, in the unit of `weighting.weights`."""
        values = np.zeros(len(indices))
        for way, takes in self._choices[0].items():
            if (chosen := takes[indices]).any():
                values[chosen] = way(self, indices[chosen], control)
        return values if control[STOP] else check_own_values(values)

    @property
    def _choices(self) -> tuple[dict[Any, np.ndarray], float]:
        """Which items take each way, and the time of them all."""

        def choose() -> tuple[dict[Any, np.ndarray], float]:
            if not (with_windows := self.items.sizes >= self.length).any():
                return {}, 0.0
            costs = self._costs(self.items.sizes)
            seconds = np.array(list(costs.values()))
            quickest = np.where(with_windows, seconds.argmin(axis=0), -1)
            return {way: quickest == k for k, way in enumerate(costs)}, float(seconds.min(axis=0)[with_windows].sum())

        key = "own values", self.weighting, self.alphabet, self.options.engine == "dp", self.options.max_memory
        return self.items.memo(key, choose)

    def _costs(self, sizes: np.ndarray) -> dict[Any, np.ndarray]:
        """The time for each item, by each way that this kernel and these options allow."""
        weighting, costs, linear = self.weighting, {}, self.options.engine != "dp"
        if not weighting.center:
            sweeps = np.multiply(*self._sweeps.seconds(sizes))
            costs[OwnValues._by_sweeps] = sweeps + sizes * (self.strands * (COSTS.window_find + COSTS.window_tabulate))
        if linear and (patterns := pattern_counts(weighting)):
            steps = self.strands * sum((1 + kept / 5) * count for kept, count in patterns.items())
            start = COSTS.shared_start + sum(patterns.values()) * COSTS.shared_pattern
            costs[OwnValues._by_index] = start + sizes * (steps * COSTS.shared_step)
        if self.base_of is not None:
            costs[OwnValues._by_near_pairs] = sizes * (
                sizes * (self.strands / 2 * pair_seconds(weighting)) + COSTS.near_base
            )
        if linear and self.base_of is not None and self.length <= MOST_TABLE_LENGTH:
            layout = layout_of(self.length, self.strands == 2)
            # The choice may not depend on `n_jobs`, so room is left for a table in each of 64 threads.
            if 8 * layout.cells * min(len(self.items), 64) <= (self.options.max_memory or np.inf):
                start = COSTS.call + convolution_seconds(layout, "float64")
                costs[OwnValues._by_table] = start + sizes * (COSTS.table_posting + COSTS.table_window)
        return costs

    @property
    def _sweeps(self) -> Sweeps:
        symbols = self.items.tokens if self.alphabet is None else self.alphabet.symbols
        return Sweeps.of(self.weighting, self.strands, len(symbols))

    def _by_sweeps(self, indices: np.ndarray, control: np.ndarray) -> np.ndarray:
        batch, values = self.items.sizes[indices].cumsum() // BATCH, []
        for some in np.split(indices, np.flatnonzero(np.diff(batch)) + 1):
            windows = self._windows(some).chosen(np.arange(len(some)))
            values.append(self._sweeps.values(windows, windows, DIAGONAL, control)[:, 0])
            if control[STOP]:
                return np.zeros(len(indices))
        return np.concatenate(values)

    def _by_index(self, indices: np.ndarray, control: np.ndarray) -> np.ndarray:
        features = window_features(self.weighting, self.strands)
        sides = (window_side(self._windows(item)) for item in indices[:, None])
        return np.array([own_value(features, side, control) / self.strands for side in sides])

    def _by_near_pairs(self, indices: np.ndarray, control: np.ndarray) -> np.ndarray:
        return near_own_values(self.weighting, self.strands, (self.items, self.base_of, indices), control)

    def _by_table(self, indices: np.ndarray, control: np.ndarray) -> np.ndarray:
        values, options = np.zeros(len(indices)), replace(self.options, dtype="float64", n_jobs=1)
        for place, index in enumerate(indices):
            item = Sequences(self.items[index], self.items.sizes[index : index + 1], self.items.tokens)
            table = TableMap(self.weighting, self.alphabet, item, options, control)
            table.ready(Wide.ones(1))
            values[place] = table.product(np.ones((1, 1)))[0, 0]
        return values

    def _windows(self, indices: np.ndarray) -> Windows:
        some = self.items.take(indices)
        return Windows.of(some, self.length, self.alphabet, some)
