"""The feature maps of the subsequence kernel: the choice between sparse rows and dense panels, and the map of panels.

Panels suit few symbols or short subsequences. Those that do not fit in memory are built again for each product.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.sparse_map import LARGEST, MOST_BYTES, largest_rows, sparse_map
from gapkernel.core.blas import one_blas_thread
from gapkernel.core.feature_map import FeatureMap, FeatureWeights, new_weights
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, run_each
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.subsequence.dense import DenseFeatures
from gapkernel.engines.subsequence.dp import SubsequenceEngine
from gapkernel.engines.subsequence.panels import LONGEST, BandFeatures, FeaturePanel, size
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.engines.subsequence.sparse import SubsequenceLister
from gapkernel.numerics.wide import Wide

PRODUCTS = 10  # how many products a map is taken to serve: one for `matvec`, and tens for a solver


def subsequence_map(recurrence: Recurrence, items: Sequences, options: Options) -> FeatureMap | None:
    """The quicker map that fits in memory. Soft matches have none."""
    if recurrence.similarity is not None:
        return None
    maps: list[FeatureMap | None] = [sparse_map(SubsequenceLister(recurrence, items.tokens), items, options)]
    if recurrence.max_gaps is None and not recurrence.weighted:
        maps.append(panel_map(recurrence, items, options))
    return min(filter(None, maps), key=lambda m: m.setup_seconds + PRODUCTS * m.product_seconds, default=None)


def panel_map(recurrence: Recurrence, items: Sequences, options: Options) -> PanelMap | None:
    """The map of these items, or None if a weight for each possible subsequence would not fit in memory."""
    direct = SubsequenceEngine(recurrence, items, items, replace(options, dtype="float64"))
    if not DenseFeatures.holds(direct):
        return None
    found = PanelMap(DenseFeatures(direct), options)
    return found if found.bytes <= found.room else None


class PanelLayout(NamedTuple):
    """The columns of a map: the panels side by side."""

    recurrence: Recurrence
    ranked: Sequences  # no items; a symbol's code is its rank
    panels: list[FeaturePanel]
    starts: np.ndarray  # each panel's first column, and then the number of columns
    band: int  # the most items whose panel is built at once
    symbol_seconds: float  # an estimate of the time to build features, for each symbol of an item

    def name(self, column: int) -> tuple:
        number = int(np.searchsorted(self.starts, column, "right")) - 1
        place = column - self.starts[number]
        for box in self.panels[number].boxes:
            if place < size(box):
                break
            place -= size(box)
        places = np.unravel_index(place, tuple(map(len, box)), order="F")  # the last symbol varies slowest
        return tuple(self.ranked.tokens[ranks[i]] for ranks, i in zip(box, places, strict=True))


class PanelRows:
    """A collection's features as pieces, each of one panel for those items of a band that hold its rarest symbol.

    `seconds` estimates one pass over them all, in which the pieces that are not `kept` are built again.
    """

    def __init__(self, layout: PanelLayout, items: Sequences, scale: Wide, seconds: float, threads: int) -> None:
        ranks, starts = items.translation(layout.ranked), range(0, len(items), layout.band)
        indices = (np.arange(start, min(start + layout.band, len(items))) for start in starts)
        bands = [BandFeatures(layout.recurrence, items, ranks, some) for some in indices]
        self.layout, self.seconds, self.threads, self.kept = layout, seconds, threads, list[np.ndarray]()
        self.scale = (scale * Wide.concatenate([band.units for band in bands])).floats()[:, None]
        columns = list(zip(layout.panels, layout.starts.tolist(), strict=False))
        self.pieces = [(band, panel, at) for band in bands for panel, at in columns if panel.rarest in band.holders]

    def features(self, piece: int, control: np.ndarray) -> np.ndarray:
        band, panel, _ = self.pieces[piece]
        return self.kept[piece] if piece < len(self.kept) else band.fill(panel, "float64", control)

    def fold(self, V: np.ndarray) -> np.ndarray:
        """Φᵀ V."""
        weights = new_weights(int(self.layout.starts[-1]), V.shape[1])
        return self._sum(lambda rows, items, columns: (columns, rows.T @ (V[items] * self.scale[items])), weights)

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """Φ W."""
        out = np.zeros((len(self.scale), weights.shape[1]))
        return self._sum(lambda rows, items, columns: (items, rows @ weights[columns]), out) * self.scale

    def _sum(self, multiply: Callable[..., tuple[Any, np.ndarray]], out: np.ndarray) -> np.ndarray:
        """`multiply(features, items, columns)` says what each piece adds to `out`, and where."""

        def work(piece: int, control: np.ndarray) -> tuple[Any, np.ndarray]:
            band, panel, column = self.pieces[piece]
            rows = self.features(piece, control)
            with one_blas_thread():
                return multiply(rows, band.indices[band.holders[panel.rarest]], slice(column, column + panel.width))

        def add(found: tuple[Any, np.ndarray]) -> None:
            out[found[0]] += found[1]

        run_each(work, range(len(self.pieces)), add, threads=self.threads, seconds=self.seconds * out.shape[1])
        return out


class PanelMap(FeatureMap):
    further_column = 0.05  # BLAS multiplies many columns for each feature that it reads

    def __init__(self, dense: DenseFeatures, options: Options) -> None:
        super().__init__(dense.rows, options)
        self.dense, self.room = dense, options.max_memory or MOST_BYTES
        self.kept_bytes = int(min(dense.feature_bytes * 1.01 + 2**12, self.room // 4))
        kept = min(self.kept_bytes / max(dense.feature_bytes, 1), 1)
        self.route = "dense panels" if kept == 1 else "dense panels, rebuilt"
        filling, scratch = dense.filling_seconds(dense.space.rows), dense.hints.scratch_bytes
        self.threads = int(max(min(options.threads, self.room // 4 // scratch), 1))
        self.setup_seconds = filling * kept + COSTS.dense_start
        self.product_seconds = 2 * (filling * (1 - kept) + dense.feature_bytes / 8 * 2 * COSTS.dense_addition)
        self.weight_bytes = int(24 * dense.widths.sum())  # with those of the pieces that are waiting to be added
        self.bytes = self.kept_bytes + scratch + int(16 * dense.widths.sum()) + (64 + 8 * LONGEST) * len(self.items)

    def ready(self, scale: Wide) -> bool:
        dense, side = self.dense, self.dense.space.rows
        codes = np.argsort(side.ranks)[np.count_nonzero(side.ranks == ABSENT) :]
        ranked = Sequences.empty([side.items.tokens[c] for c in codes.tolist()])
        starts = np.cumsum([0, *(panel.width for panel in dense.panels)])
        symbol_seconds = dense.filling_seconds(side) / max(self.items.total, 1)
        layout = PanelLayout(dense.recurrence, ranked, dense.panels, starts, dense.hints.most_items, symbol_seconds)
        self.rows = rows = PanelRows(layout, self.items, scale, self.product_seconds / 2, self.threads)
        if not np.abs(rows.scale).max(initial=0) * 2 ** dense.largest_bits() < LARGEST:
            return False
        sizes = np.cumsum([8 * len(band.holders[panel.rarest]) * panel.width for band, panel, _ in rows.pieces])
        rows.kept = run_each(
            rows.features, range(np.searchsorted(sizes, self.kept_bytes, "right")), threads=self.threads,
            seconds=self.setup_seconds, progress=Progress(self.options.progress, "features"),
        )  # fmt: skip
        return True

    def fold(self, V: np.ndarray) -> PanelWeights:
        return PanelWeights(self.rows.layout, self.rows.fold(V))

    def product(self, V: np.ndarray) -> np.ndarray:
        return self.by_columns(lambda some: self.rows.scores(self.rows.fold(some)), V)


class PanelWeights(FeatureWeights):
    def __init__(self, layout: PanelLayout, weights: np.ndarray) -> None:
        self.layout, self.weights = layout, weights

    def scores(self, items: Sequences, scale: Wide, options: Options) -> np.ndarray:
        piece = 16 * self.layout.band * np.diff(self.layout.starts).max(initial=1)
        seconds, threads = items.total * self.layout.symbol_seconds, options.threads_within(2 * int(piece))
        return PanelRows(self.layout, items, scale, seconds, threads).scores(self.weights)

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]]:
        return [(self.layout.name(column), self.weights[column].copy()) for column in largest_rows(self.weights, k)]
