"""What a folded DNA model says about the positions of one sequence, without scoring any other sequence.

A raw score is a sum over windows, so a position touches only the `length` windows that hold it. The norm is a sum over
close pairs of windows, and `near.changes` follows it in the same way.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import STOP
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.windows.near.changes import mutation_changes, slice_values
from gapkernel.engines.windows.near.sums import pair_seconds
from gapkernel.engines.windows.table.layout import pack_windows
from gapkernel.engines.windows.table.weights import TableWeights
from gapkernel.engines.windows.weighting import check_own_values
from gapkernel.numerics.wide import ldexp

BATCH = 2**12  # the windows whose variants are looked up at a time
STRETCH = 2**14  # the bases that one task scans; a running sum restarts this often, which bounds its rounding
MUTATION_PAIRS = 10  # following the norm through all mutations costs about this many norms


def attribute(model: TableWeights, s: Sequences, own: float | None) -> np.ndarray:
    """By [position, output], the parts of the score. `own` is K(s, s) if the kernel normalises."""
    by_window, by_variant = model.attribution_tables
    parts = np.zeros((s.total, len(model.tables)))
    for first, weights, variants in _variants(model, s):
        values = model.at(variants[:, :1, 0], by_window) + model.at(variants, by_variant).sum(axis=2)
        _add_by_position(parts[first:], weights[:, None, None] * values)
    return ldexp(parts * _inverse_root(own), model.exponents)


def mutations(model: TableWeights, s: Sequences, own: float | None, options: Options) -> np.ndarray:
    """By [position, x, output], the change in score when that base has its two bits flipped by x.

    The change is left at 0 where the position holds no base.
    """
    raw, changes = np.zeros(len(model.tables)), np.zeros((s.total, 4, len(model.tables)))
    for first, weights, variants in _variants(model, s):
        values = weights[:, None, None, None] * model.at(variants)
        raw += values[:, 0, 0].sum(axis=0)
        _add_by_position(changes[first:], values - values[:, :, :1])
    if own is not None:
        strands = 1 + model.layout.stranded
        follow = partial(mutation_changes, model.weighting, strands, s.codes)
        seconds = MUTATION_PAIRS * s.total**2 * pair_seconds(model.weighting)
        moved: list[np.ndarray] = []
        progress = Progress(options.progress, "mutations")
        run_each(follow, [model.base_of(s)], moved.append, threads=1, seconds=seconds, progress=progress)
        changes = (raw + changes) * _inverse_root(own + moved[0][:, :, None]) - raw * _inverse_root(own)
    return ldexp(changes, model.exponents)


def scan(model: TableWeights, s: Sequences, width: int, step: int, normalize: bool, options: Options) -> np.ndarray:
    """By [slice, output], the score of each whole slice of `width` that starts at a multiple of `step`."""
    starts, span, base_of = range(0, s.total - width + 1, step), width - model.layout.length + 1, model.base_of(s)
    scores, strands = np.zeros((len(starts), len(model.tables))), 1 + model.layout.stranded
    together = max(max(STRETCH, width) // step, 1)

    def score(first: int, control: np.ndarray) -> None:
        some = starts[first : first + together]
        text, begins = s.codes[some[0] : some[-1] + width], np.arange(len(some)) * step
        values = model.at(_packed(model, text, base_of))
        sums = np.concatenate([np.zeros_like(values[:1]), values.cumsum(axis=0)])
        own = (
            slice_values(model.weighting, strands, text, base_of, width, step, control)[:, None] if normalize else None
        )
        if not control[STOP]:
            raw = sums[begins + span] - sums[begins]
            scores[first : first + together] = ldexp(raw * _inverse_root(own), model.exponents)

    if span > 0:
        per_base = COSTS.table_lookup + normalize * 4 * min(width, s.total) * pair_seconds(model.weighting)
        firsts, progress = range(0, len(starts), together), Progress(options.progress, "scan")
        run_each(score, firsts, threads=options.threads, seconds=s.total * per_base, progress=progress)
    return scores


def _variants(model: TableWeights, s: Sequences) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Batches of windows: the first one's place, their position weights, and by [window, position, x] each variant."""
    windows, profile = _packed(model, s.codes, model.base_of(s)), model.weighting.position_weights(s.total)
    weights = profile.take(np.abs(len(windows) // 2 - np.arange(len(windows))), mode="clip")
    flips = (np.arange(4) << 2 * np.arange(model.layout.length)[::-1, None]).astype(np.int32)
    for first in range(0, len(windows), BATCH):
        some = windows[first : first + BATCH, None, None]
        yield first, weights[first : first + BATCH], np.where(some == ABSENT, ABSENT, some ^ flips)


def _packed(model: TableWeights, text: np.ndarray, base_of: np.ndarray) -> np.ndarray:
    windows = np.empty(max(len(text) - model.layout.length + 1, 0), np.int32)
    if len(windows):
        pack_windows(text, base_of, model.layout.length, windows)
    return windows


def _add_by_position(totals: np.ndarray, values: np.ndarray) -> None:
    """Add values[i, k] to totals[i + k]."""
    for k in range(values.shape[1]):
        totals[k : k + len(values)] += values[:, k]


def _inverse_root(own: Any) -> Any:
    """What normalises by these values of K(x, x), or 1 for None. An item without windows scores 0."""
    return 1.0 if own is None else 1 / np.sqrt(np.where(check_own_values(np.asarray(own)) > 0, own, np.inf))
