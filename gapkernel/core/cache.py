"""What the tiles of one matrix share, such as the features of a band, within a bounded amount of memory."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from gapkernel.core.tile import STOP, Band

T = TypeVar("T")


class Locks:
    """A lock for each key. A forked child gets new ones, since none of its threads would release its parent's."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable = None) -> Any:
        return self._locks.setdefault((key, os.getpid()), threading.RLock())

    def __reduce__(self) -> tuple[Any, ...]:
        return Locks, ()


class Cache:
    """Keeps what comes first, up to `room` bytes. Tiles cycle through the bands, so evicting would not help."""

    def __init__(self, room: int) -> None:
        self.room, self._left, self._lock = room, room, Locks()
        self._kept: dict[Hashable, Any] = {}  # None while a value has room but is not yet built

    def get(self, band: Band, detail: Hashable, size: int, control: np.ndarray, build: Callable[[], T]) -> T:
        """`build()`, which takes `size` bytes. What it returns after a stop is unfinished, and is not kept."""
        key = band.key, detail
        with self._lock():
            if band.key is not None and key not in self._kept and size <= self._left:
                self._kept[key], self._left = None, self._left - size
        if key not in self._kept:
            return build()
        with self._lock(key):
            built = build() if self._kept[key] is None else self._kept[key]
            if not control[STOP]:
                self._kept[key] = built
            return built

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.room,)
