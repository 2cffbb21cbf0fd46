"""Listing a whole collection on several threads.

Items are listed in batches, each over a small vocabulary of its own that stays in the CPU's cache. Only a batch's
distinct features are then sought in the large one. Batches join it in order, so threads change no number.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.lister import LISTING_BYTES, Lister, Source, batches
from gapkernel.backends.listing.vocabulary import Vocabulary
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import STOP
from gapkernel.numerics.wide import Wide

BATCH_NODES = 2**16  # the vocabulary of a batch then takes about 1 MB


def list_rows(
    lister: Lister, source: Source, scale: Wide, options: Options, check: Callable[[int, np.ndarray], object]
) -> tuple[SparseRows, Vocabulary]:
    """All the items' rows. `check` sees the most nodes after each batch, and its values, and may raise to give up."""
    vocabulary, offsets, room = Vocabulary(0), np.zeros(len(source.items) + 1, np.int64), int(source.entries.sum())
    features, values = np.empty(room, np.int32), np.empty(room)

    def join(run: slice, rows: SparseRows, own: Vocabulary) -> None:
        check(len(vocabulary) + len(own), rows.values)
        offsets[run.start + 1 : run.stop + 1] = offsets[run.start] + rows.offsets[1:]
        place = slice(offsets[run.start], offsets[run.stop])
        vocabulary.add(own).take(rows.features, out=features[place], mode="clip")  # the default mode copies
        values[place] = rows.values

    list_batches(lister, source, scale, options, lambda *batch: batch, lambda batch: join(*batch))
    for array in (features, values):
        array.resize(offsets[-1], refcheck=False)  # in place, and no view of it is left
    return SparseRows(offsets, features, values, len(vocabulary)), vocabulary


def list_batches(
    lister: Lister,
    source: Source,
    scale: Wide,
    options: Options,
    use: Callable[..., Any],
    collect: Callable[[Any], Any],
) -> None:
    """Call use(items, rows, their vocabulary) for each batch on a thread, and `collect` with the results in order."""
    threads = options.threads
    if options.max_memory is not None:
        threads = int(max(min(threads, options.max_memory / 8 / LISTING_BYTES / max(BATCH_NODES, source.largest)), 1))
    working = threading.Semaphore(threads)  # collecting counts as one of the threads

    def work(run: slice, control: np.ndarray) -> Any:
        with working:
            rows, vocabulary = lister.fresh_rows(source, np.arange(run.start, run.stop), scale[run], control)
            return None if control[STOP] else use(run, rows, vocabulary)

    def collect_in_turn(result: Any) -> None:
        with working:
            collect(result)

    runs, progress = batches(source.nodes, BATCH_NODES), Progress(options.progress, "features")
    run_each(work, runs, collect_in_turn, threads=threads, seconds=listing_seconds(source), progress=progress)


def listing_seconds(source: Source) -> float:
    return float(source.steps.sum() * COSTS.listing_step + source.total * COSTS.listing_node) + COSTS.call
