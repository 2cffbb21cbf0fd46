"""The choice between the CPU's subsequence engines and their forms on a GPU."""

from __future__ import annotations

import warnings

from gapkernel.backends.cuda.devices import Card, CudaError, named_cards
from gapkernel.backends.cuda.engine import CudaEngine
from gapkernel.core.engine import Engine
from gapkernel.engines.subsequence.cuda.dp import CudaDP
from gapkernel.engines.subsequence.cuda.features import CudaFeatures
from gapkernel.engines.subsequence.cuda.self_test import fault
from gapkernel.engines.subsequence.dp.engine import CpuDP
from gapkernel.engines.subsequence.features.dense import DenseFeatures

# Both are fixed, since the choice of a device must not depend on `n_jobs` or on what ran before.
CPU_THREADS = 8
START_SECONDS = 0.5  # to import CuPy, wake a card and load compiled code


def devices() -> list[str]:
    """The usable values of the `device` option: "cpu", and a name such as "cuda:0" for each working GPU."""
    try:
        cards = named_cards("cuda")
    except CudaError:
        cards = []
    return ["cpu", *(card.name for card in cards if fault(card, "dp") is None)]


def quickest(on_cpu: list[Engine]) -> Engine:
    """Of these engines and their forms on GPUs, the quickest that the `device` option allows."""
    best = min(on_cpu, key=lambda engine: engine.seconds)
    device = best.options.device
    if device.startswith("cuda"):
        return _required(on_cpu, named_cards(device))
    if device == "cpu" or (to_beat := best.seconds / CPU_THREADS - START_SECONDS) <= 0:
        return best
    try:
        cards = named_cards(device)
    except CudaError:
        return best
    for engine in _on_cards(on_cpu, cards):
        if engine.seconds < to_beat:
            faults = {card: fault(card, engine.hints.method) for card in cards}
            for reason in filter(None, faults.values()):
                warnings.warn(f"{reason}; going on without it", RuntimeWarning, stacklevel=1)
            if working := [card for card in cards if faults[card] is None]:
                return type(engine)(engine.on_cpu, working)
    return best


def _required(on_cpu: list[Engine], cards: list[Card]) -> Engine:
    if not (engines := _on_cards(on_cpu, cards)):
        raise MemoryError(
            "a GPU's features are dense, and these items could share too many; use engine='dp' or device='cpu'"
        )
    for reason in filter(None, (fault(card, engines[0].hints.method) for card in cards)):
        raise CudaError(f"{reason}; use device='cpu', or another of gapkernel.devices()")
    return engines[0]


def _on_cards(on_cpu: list[Engine], cards: list[Card]) -> list[CudaEngine]:
    """The engines that have a form for GPUs, quickest first."""
    engines: list[CudaEngine] = [CudaDP(engine, cards) for engine in on_cpu if isinstance(engine, CpuDP)]
    engines += [CudaFeatures(engine, cards) for engine in on_cpu if isinstance(engine, DenseFeatures)]
    return sorted(engines, key=lambda engine: engine.seconds)
