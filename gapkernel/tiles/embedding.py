"""Filling an array with a row for each item."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gapkernel.advice import advice
from gapkernel.core.engine import Embedding
from gapkernel.core.memory import check_fits, format_bytes
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, run_each
from gapkernel.numerics.wide import in_range, ldexp
from gapkernel.tiles.cutting import ENTRY_BYTES, SHORTEST_TILE

TASK_ENTRIES = 2**17  # of the result, which one task fills at most


def embed(embedding: Embedding, normalize: bool, options: Options) -> np.ndarray:
    """With `normalize`, each row is divided by its own norm."""
    if options.device.startswith("cuda"):
        raise ValueError(advice("sketch has no CUDA engine", "use $device or 'cpu'", device="auto"))
    shape, ends = (len(embedding.seconds), embedding.dim), np.append(0, embedding.seconds.cumsum())
    check_fits(shape, options.dtype, "use a smaller dim, or sketch the items in batches")
    task_bytes = embedding.scratch_bytes + ENTRY_BYTES * embedding.dim  # for one row
    if task_bytes > (options.max_memory or np.inf):
        raise MemoryError(f"this sketch needs {format_bytes(task_bytes)} of working memory; raise max_memory")
    out, most_rows = np.empty(shape, options.dtype), 1 if options.max_memory else TASK_ENTRIES // embedding.dim + 1

    def fill(span: tuple[int, int], control: np.ndarray) -> None:
        start, stop = span
        rows, exponents = embedding.rows(start, stop, control)
        if normalize:
            norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
            out[start:stop] = np.divide(rows, np.where(norms, norms, 1), out=rows)
        else:
            out[start:stop] = in_range(ldexp(rows, exponents[:, None]), options.dtype)

    def spans() -> Iterator[tuple[int, int]]:
        stop = 0
        while (start := stop) < len(out):
            stop = min(int(np.searchsorted(ends, ends[start] + SHORTEST_TILE)), start + most_rows, len(out))
            yield start, stop

    run_each(
        fill, spans(), share=lambda span: (ends[span[1]] - ends[span[0]]) / ends[-1],
        threads=options.threads_within(task_bytes), seconds=ends[-1], progress=Progress(options.progress, "sketch"),
    )  # fmt: skip
    return out
