"""Running a job in pieces: on threads, or a few columns of a product at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gapkernel.core.memory import check_fits
from gapkernel.core.progress import Progress
from gapkernel.core.threads import Task, run_tasks
from gapkernel.core.tile import new_control

T = TypeVar("T")

WEIGHT_BYTES = 2**30  # the most that the weights inside a product take, unless one column's take more


def run_each(
    work: Callable[[T, np.ndarray], Any],
    pieces: Sequence[T],
    collect: Callable[[Any], object] = lambda _: None,
    *,
    threads: int,
    seconds: float,
    progress: Progress | None = None,
) -> None:
    """Call work(piece, control) on threads, and `collect` with the results in order. Pieces take about equally long."""

    def task(piece: T) -> Task:
        control = new_control()
        return Task(partial(work, piece, control), 1 / len(pieces), control)

    run_tasks(map(task, pieces), collect, threads=threads, seconds=seconds, progress=progress or Progress(False, ""))


def by_columns(
    product: Callable[[np.ndarray], np.ndarray], V: np.ndarray, column_bytes: int, room: float
) -> np.ndarray:
    """product(V), for as many columns at a time as fit in `room` when each takes `column_bytes` of weights."""
    step = int(max(min(room, WEIGHT_BYTES) // max(column_bytes, 1), 1))
    if V.shape[1] <= step:
        return product(V)
    return np.hstack([product(V[:, start : start + step]) for start in range(0, V.shape[1], step)])


def new_weights(features: int, outputs: int) -> np.ndarray:
    """Zeros by [feature, output], or a MemoryError that says why they do not fit."""
    check_fits((features, outputs), "float64", "these are the features' weights, so use fewer features or outputs")
    return np.zeros((features, outputs))
