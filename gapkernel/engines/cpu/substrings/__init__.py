"""Kernels that count shared substrings: pair by pair in `matching`, or through an index of them all."""

from __future__ import annotations

import numpy as np

from gapkernel.blocks import Band, Bound, new_pulse
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.cpu.grams.index import ENTRY_BYTES, Index, Pattern, Side, build_index
from gapkernel.engines.cpu.grams.indexed import (
    AUTO_BYTES,
    STEP,
    Indexed,
    Work,
    choose,
    considers_index,
    match_chance,
    product_seconds,
    unique_depth,
)
from gapkernel.engines.cpu.substrings.matching import Matching
from gapkernel.engines.spectrum import Spectrum
from gapkernel.settings import Options
from gapkernel.wide import Wide


def bind_substring(spectrum: Spectrum, rows: Sequences, columns: Sequences, options: Options) -> Bound:
    direct = Matching(spectrum, rows, columns, options)
    return choose(IndexedSubstrings(direct)) if considers_index(direct) and len(direct.terms) == 1 else direct


class IndexedSubstrings(Indexed):
    def __init__(self, direct: Matching) -> None:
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

    def build(self) -> Index | None:
        """Long repeats make splitting quadratic, so it may take no longer than the linear engine would."""
        sides = [self.rows] if self.symmetric else [self.rows.translated(self.columns), self.columns]
        pattern = Pattern.contiguous(self.term)
        most_steps, most_entries = self.direct.seconds / STEP, self.work.most_entries
        if self.options.engine == "features":
            most_steps += 64 * self.work.positions
        if self.options.max_memory is None:  # near copies of one text share more than was expected
            most_entries = max(most_entries, min(64 * self.work.positions, AUTO_BYTES / ENTRY_BYTES / 4))
        return build_index(
            list(map(Side, sides)), [pattern], self.spectrum.binary, new_pulse(), most_steps, most_entries
        )

    def self_seconds(self, items: Sequences) -> float:
        return 0.0 if self._own_is_whole else super().self_seconds(items)

    def self_values(self, items: Sequences, band: Band, pulse: np.ndarray) -> Wide:
        # Whole numbers are exact either way, so the bits do not depend on whether the index was built.
        if self.index and self._own_is_whole and (own := self.index.own[band.indices]).max() < 2**50:
            return Wide.of(own, self.exponent)
        return super().self_values(items, band, pulse)

    @property
    def _own_is_whole(self) -> bool:
        return self.symmetric and self.spectrum.decay == 1 and self.spectrum.lengths.given is None
