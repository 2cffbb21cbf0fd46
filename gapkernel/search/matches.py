"""Every pair whose value reaches a threshold."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from gapkernel.advice import advice
from gapkernel.core.memory import ALWAYS_FITS, available_memory, format_bytes
from gapkernel.core.tile import Tile
from gapkernel.encoding.collection import Duplicates
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.numerics.wide import TOLERANCE
from gapkernel.search.candidates import Candidates, Entries
from gapkernel.tiles.sinks import Sink

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MATCH_BYTES = 64  # at the peak, while the result is assembled
SAMPLE, SAMPLED_MATCHES = 256, 32  # items on each side, and the matches among them that an estimate needs


def matches(lazy: LazyMatrix, threshold: float, approximate: bool, exclude_self: bool) -> csr_array:
    (matrix, row_groups, column_groups), dtype = lazy.distinct(), lazy.options.dtype
    sink = MatchSink(least_value(threshold, dtype), row_groups, column_groups, matrix.rows is matrix.columns)
    if math.prod(lazy.shape) > sink.room:
        _check_sample(matrix, sink, row_groups, column_groups)
    if approximate:
        Candidates(matrix, sink.offer).compute_close(threshold)
    else:
        matrix.run(sink)
    return _assembled(sink, row_groups, column_groups, exclude_self)


def least_value(threshold: float, dtype: str) -> np.floating:
    """The lowest computed value above 0 whose true value may reach the threshold. Equal items then always pass at 1."""
    limits = np.finfo(dtype)
    return limits.dtype.type(np.clip(threshold * (1 - TOLERANCE[dtype]), limits.smallest_subnormal, limits.max))


class MatchSink(Sink):
    """Gathers the matches of distinct items. Of a symmetric matrix, it holds each pair in one order only."""

    row_bytes = 24 * 20  # as if each row had 20 matches in a block

    def __init__(self, floor: np.floating, rows: Duplicates, columns: Duplicates, symmetric: bool) -> None:
        self.floor, self.symmetric = floor, symmetric
        self.sizes = np.diff(rows.starts), np.diff(columns.starts)
        self.result: list[Entries] = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, floor.dtype))]
        self.count, self.room = 0, max(available_memory(), ALWAYS_FITS) / MATCH_BYTES  # in entries of the result

    def digest(self, tile: Tile, block: np.ndarray) -> Entries:
        i, j = np.divmod(np.flatnonzero(block >= self.floor), block.shape[1])
        if tile.diagonal:
            i, j = i[j <= i], j[j <= i]
        return tile.rows.indices[i], tile.columns.indices[j], block[i, j]

    def collect(self, piece: Entries) -> None:
        if len(piece[0]):
            self.result.append(piece)
            self.count += int(self._entries(*piece[:2]).sum())
        if self.count > self.room:
            i, j, values = map(np.concatenate, zip(*self.result, strict=True))
            raise self.refusal("more than", self.count, values, self._entries(i, j))

    def offer(self, entries: Entries) -> None:
        i, j, values = entries
        kept = values >= self.floor
        self.collect((i[kept], j[kept], values[kept]))

    def refusal(self, how_many: str, count: float, values: np.ndarray, entries: np.ndarray) -> MemoryError:
        """`values` are some matches, each of which stands for `entries` of the result."""
        order = np.argsort(-values)
        lowest = float(values[order[np.searchsorted(entries[order].cumsum(), self.room / 4)]])
        way_out, higher = "raise it to $threshold or more", float(f"{min(lowest * 1.005, values.max()):.3g}")
        if lowest == values.max():
            way_out = f"a higher threshold than {lowest:.3g} leaves them out, and dropping repeated items leaves fewer"
        cause = (
            f"{how_many} {count:,.0f} pairs reach the threshold {self.floor:.3g}; they need "
            f"{format_bytes(count * MATCH_BYTES)}, and {format_bytes(self.room * MATCH_BYTES)} of memory is available"
        )
        return MemoryError(advice(cause, way_out, threshold=higher))

    def _entries(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self.sizes[0][i] * self.sizes[1][j] * (1 + self.symmetric * (i != j))


def _check_sample(matrix: LazyMatrix, sink: MatchSink, rows: Duplicates, columns: Duplicates) -> None:
    """Refuse before the work if the matches among a few random items, scaled up, would not fit."""
    rng = np.random.default_rng(0)
    i, j = (rng.choice(side.group, SAMPLE) for side in (rows, columns))
    block = matrix.take(i, j, progress=False).toarray()
    values, each = block[block >= sink.floor], len(rows.group) * len(columns.group) / block.size
    if len(values) >= SAMPLED_MATCHES and len(values) * each > 1.5 * sink.room:
        raise sink.refusal("about", float(f"{len(values) * each:.2g}"), values, np.full(len(values), each))


def _assembled(sink: MatchSink, rows: Duplicates, columns: Duplicates, exclude_self: bool) -> csr_array:
    """From the matches of the groups to those of their members."""
    from scipy.sparse import csr_array

    i, j, values = map(np.concatenate, zip(*sink.result, strict=True))
    sink.result.clear()
    if sink.symmetric:
        off = i != j
        i, j, values = np.append(i, j[off]), np.append(j, i[off]), np.append(values, values[off])
    index = np.int32 if max(sink.count, len(rows.group), len(columns.group)) < 2**31 else np.int64
    found = csr_array((values, (i.astype(index), j.astype(index))), (rows.count, columns.count))
    del i, j, values
    if found.shape != (len(rows.group), len(columns.group)):
        found = found[:, columns.group][rows.group]
    if exclude_self:
        found.data[found.indices == np.arange(found.shape[0], dtype=index).repeat(np.diff(found.indptr))] = 0
        found.eliminate_zeros()
    found.sort_indices()
    return found
