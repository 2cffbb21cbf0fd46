"""The subsequence kernel on NVIDIA GPUs, through CuPy.

`cards` finds the GPUs and `trial` checks them. `bound` gives a tile to a card, `dp` picks the arithmetic, `variants`
the compiled form, `packs` lays out the items, `launches` schedules them, and `subsequence.cu` is the inner loop.
"""

from __future__ import annotations

import warnings

from gapkernel.blocks import Bound
from gapkernel.engines.cpu.dp import CpuDP
from gapkernel.engines.cuda.cards import Card, CudaError, named_cards
from gapkernel.engines.cuda.dp import CudaDP
from gapkernel.engines.cuda.trial import fault
from gapkernel.engines.recurrence import Recurrence
from gapkernel.settings import Options

# Both are fixed, since the choice of a device must not depend on `n_jobs` or on what ran before.
CPU_THREADS = 8
START_SECONDS = 0.5  # to import CuPy, wake a card and load compiled code


def devices() -> list[str]:
    """The usable values of the `device` option: "cpu", and a name such as "cuda:0" for each working GPU."""
    try:
        cards = named_cards("cuda")
    except CudaError:
        cards = []
    return ["cpu", *(card.name for card in cards if fault(card) is None)]


def take_over(best_on_cpu: Bound, recurrence: Recurrence, options: Options) -> Bound:
    """The same kernel on the GPUs, if they were asked for or are quicker; otherwise `best_on_cpu`."""
    if options.device == "cpu":
        return best_on_cpu
    if options.engine == "features":
        if options.device != "auto":
            raise ValueError("engine='features' runs on the CPU only; use device='cpu' or engine='dp'")
        return best_on_cpu
    if options.device != "auto":
        cards = named_cards(options.device)
        for reason in filter(None, map(fault, cards)):
            raise CudaError(f"{reason}; use device='cpu', or another of gapkernel.devices()")
        return _quickest(best_on_cpu, recurrence, cards)

    to_beat = best_on_cpu.seconds / CPU_THREADS - START_SECONDS
    if to_beat <= 0:
        return best_on_cpu
    try:
        cards = named_cards("auto")
    except CudaError:
        return best_on_cpu
    if _quickest(best_on_cpu, recurrence, cards).seconds >= to_beat:
        return best_on_cpu
    faults = {card: fault(card) for card in cards}
    for reason in filter(None, faults.values()):
        warnings.warn(f"{reason}; going on without it", RuntimeWarning, stacklevel=1)
    working = [card for card in cards if faults[card] is None]
    return _quickest(best_on_cpu, recurrence, working) if working else best_on_cpu


def _quickest(best_on_cpu: Bound, recurrence: Recurrence, cards: list[Card]) -> Bound:
    return CudaDP(CpuDP(recurrence, best_on_cpu.rows, best_on_cpu.columns, best_on_cpu.options), cards)
