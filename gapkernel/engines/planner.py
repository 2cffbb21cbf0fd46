"""Picks the engine and the device for a subsequence matrix."""

from __future__ import annotations

from gapkernel.blocks import Bound
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines import cuda
from gapkernel.engines.cpu.dp import CpuDP
from gapkernel.engines.recurrence import Recurrence
from gapkernel.settings import Options


def bind_subsequence(recurrence: Recurrence, rows: Sequences, columns: Sequences, options: Options) -> Bound:
    return cuda.take_over(CpuDP(recurrence, rows, columns, options), recurrence, options)
