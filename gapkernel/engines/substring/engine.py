"""The substring kernel's engine over the n-gram index, and the choice between it and `matching`."""

from __future__ import annotations

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.ngram_index.engine import (
    Indexed,
    Work,
    choose,
    match_chance,
    product_seconds,
    unique_depth,
)
from gapkernel.backends.ngram_index.index import ENTRY_BYTES, Index, Pattern, Side, build_index
from gapkernel.backends.planner import AUTO_BYTES, features_may_gain
from gapkernel.backends.repeats import SMALLER
from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, new_control
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.substring.matching import AutomatonEngine
from gapkernel.engines.substring.spectrum import Spectrum
from gapkernel.numerics.wide import Wide


def substring_engine(spectrum: Spectrum, rows: Sequences, columns: Sequences, options: Options) -> Engine:
    direct = AutomatonEngine(spectrum, rows, columns, options)
    return choose(IndexedSubstrings(direct)) if features_may_gain(direct) and len(direct.terms) == 1 else direct


class IndexedSubstrings(Indexed):
    def __init__(self, direct: AutomatonEngine) -> None:
        self.spectrum, rows, columns = direct.spectrum, direct.rows, direct.columns
        self.term, self.exponent = direct.terms[0], direct.terms[0].exponent
        positions, chance = rows.total + columns.total * (not direct.symmetric), match_chance(columns)
        depth, lengths = unique_depth(min(rows.total, columns.total), chance), np.flatnonzero(self.term.weights)
        shared, each = lengths[lengths <= 2 * depth].tolist(), (rows.total / len(rows), columns.total / len(columns))
        counts = sum(min(positions, (len(rows) + len(columns)) / max(chance**n, 1e-30)) for n in shared)
        work = Work(
            positions,
            steps=positions * min(lengths[-1], 1.5 * depth),
            entries=min(counts, positions * depth / 2) or positions / 10,
            most_entries=positions * min(len(lengths), depth + 4),
            product_seconds=direct.pairs * sum(product_seconds(*each, chance ** min(n, 1.5 + n / 2.5)) for n in shared),
        )
        super().__init__(direct, work)
        self.smaller = self.spectrum.repeats == SMALLER

    def build(self) -> Index | None:
        """Long repeats make splitting quadratic, so it may take no longer than the linear engine would."""
        sides = [self.rows] if self.symmetric else [self.rows.translated(self.columns), self.columns]
        pattern = Pattern.contiguous(self.term)
        most_steps, most_entries = self.direct.seconds / COSTS.index_step, self.work.most_entries
        if self.options.engine == "features":
            most_steps += 64 * self.work.positions
        if self.options.max_memory is None:  # near copies of one text share more than was expected
            most_entries = max(most_entries, min(64 * self.work.positions, AUTO_BYTES / ENTRY_BYTES / 4))
        return build_index(
            list(map(Side, sides)), [pattern], self.spectrum.repeats, new_control(), most_steps, most_entries
        )

    def self_seconds(self, items: Sequences) -> float:
        return 0.0 if self._index_has_whole_norms else super().self_seconds(items)

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        # Whole numbers are exact either way, so the bits do not depend on whether the index was built.
        if self.index and self._index_has_whole_norms and (own := self.index.own[band.indices]).max() < 2**50:
            return Wide.of(own, self.exponent)
        return super().self_values(items, band, control)

    @property
    def _index_has_whole_norms(self) -> bool:
        return self.symmetric and self.spectrum.decay == 1 and self.spectrum.lengths.given is None
