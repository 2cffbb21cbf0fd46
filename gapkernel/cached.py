"""Computing a thing once: a property of an object, or a value under a key. All of it is safe across a fork."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        """The one in `functools`, without the lock that it has in Python 3.11.

        That lock is shared by all instances, so a child forked while another thread holds it would wait for ever.
        """

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self.compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.compute.__name__, self.compute(instance))


class Locks:
    """A lock for each key. A forked child gets new ones, since none of its threads would release its parent's."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable = None) -> Any:
        return self._locks.setdefault((key, os.getpid()), threading.RLock())

    def __reduce__(self) -> tuple[Any, ...]:
        return Locks, ()


class Cache:
    """Values that are built once, however many threads ask for them. A pickled cache is empty.

    It keeps what comes first, up to `room` bytes. Tiles cycle through the bands, so evicting would not help.
    """

    def __init__(self, room: int = sys.maxsize) -> None:
        self.room, self._left, self._lock = room, room, Locks()
        self._admitted: set[Hashable] = set()  # the keys that have been given room
        self._kept: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, build: Callable[[], T], size: int = 0, control: Any = (0,)) -> T:
        """`build()`, which takes `size` bytes. Nothing is kept under the key None.

        If the first cell of `control` says that the task was stopped, the value is unfinished and is not kept either.
        """
        if key in self._kept:
            return self._kept[key]
        with self._lock():
            if key is not None and key not in self._admitted and size <= self._left:
                self._admitted.add(key)
                self._left -= size
        if key not in self._admitted:
            return build()
        with self._lock(key):
            built = self._kept[key] if key in self._kept else build()
            if not control[0]:
                self._kept[key] = built
            return built

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.room,)
