"""Features that tiles share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from gapkernel.core.tile import STOP, Band

T = TypeVar("T")


class Cache:
    """Keeps what comes first, up to `room` bytes. Tiles go round the bands, so evicting would drop what is next due."""

    def __init__(self, room: int) -> None:
        self.room, self._left, self._lock = room, room, threading.Lock()
        self._kept: dict[Hashable, Any] = {}
        self._building: dict[Hashable, threading.Lock] = {}

    def get(self, band: Band, detail: Hashable, size: int, control: np.ndarray, build: Callable[[], T]) -> T:
        """`build()`, which takes `size` bytes. What it returns after a stop is unfinished, and is not kept."""
        if band.key is None:
            return build()
        key = band.key, detail
        with self._lock:
            if key not in self._building and size <= self._left:
                self._building[key], self._left = threading.Lock(), self._left - size
        if key not in self._building:
            return build()
        with self._building[key]:
            built = self._kept[key] if key in self._kept else build()
            if not control[STOP]:
                self._kept[key] = built
            return built

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.room,)
