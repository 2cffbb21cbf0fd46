"""Sending an object to every worker of a Dask cluster once, for the length of one call.

A broadcast is a worker plugin. Scattered data would be dropped from idle workers and lost with dead ones, whereas a
plugin stays, reaches the workers that join later, and hears when the call ends.
"""

from __future__ import annotations

import ctypes
import io
import os
import pickle
import platform
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
import numpy as np
from distributed import Client, Reschedule, SchedulerPlugin, WorkerPlugin, get_worker

from gapkernel.cached import Cache
from gapkernel.core.tile import STOP

KEPT_BYTES = 2**25  # the most that glibc would choose by itself
GLIBC_DEFAULT = 2**17
SETTINGS = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}  # with their numbers in mallopt


@contextmanager
def broadcast(client: Client, build: Callable[[], Any]) -> Iterator[str]:
    """A name under which each worker finds the result of its own call of `build`."""
    if client.asynchronous:
        raise TypeError("client must be a synchronous dask.distributed.Client; create it without asynchronous=True")
    name, payload = _prefix(client.id) + uuid.uuid4().hex, io.BytesIO()
    _Pickler(payload).dump(build)
    client.register_plugin(_CleanUp())
    try:
        client.register_plugin(Broadcast(payload.getvalue()), name)
        payload.close()
        yield name
    finally:
        # A closed client, or a worker that died or missed the broadcast, must not hide the call's result or error.
        with suppress(RuntimeError, OSError, KeyError, ValueError):
            client.unregister_worker_plugin(name)


def received(name: str) -> Broadcast:
    """The broadcast of this name, as the current worker has it."""
    if (found := get_worker().plugins.get(name)) is None:
        raise Reschedule  # the call ended, or this worker is leaving and another must take over
    return found


class Broadcast(WorkerPlugin):
    """A pickled function, which each worker calls once to build its own copy of an object."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload

    def setup(self, worker: Any) -> None:
        self._once = Cache()
        self._controls: dict[int, np.ndarray] = {}
        self._withdrawn = False
        keep_freed_memory(True)

    def teardown(self, worker: Any) -> None:
        self._withdrawn = True
        for control in list(self._controls.values()):
            control[STOP] = 1
        keep_freed_memory(any(isinstance(other, Broadcast) and other is not self for other in worker.plugins.values()))

    def contents(self) -> Any:
        """The object. It is built by the first task that asks, since `setup` would hold up the worker's event loop."""
        return self._once("contents", self._build)

    def _build(self) -> Any:
        built, self._payload = pickle.loads(self._payload)(), b""
        return built

    def watch(self, control: np.ndarray) -> None:
        """Stop this thread's block when the call ends."""
        self._controls[threading.get_ident()] = control
        if self._withdrawn:
            control[STOP] = 1


class _CleanUp(SchedulerPlugin):
    """Withdraws the broadcasts of a client that was killed."""

    name = "gapkernel-clean-up"
    idempotent = True

    def remove_client(self, scheduler: Any, client: str) -> None:
        for name in scheduler.worker_plugins:
            if name.startswith(_prefix(client)):
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)


class _Pickler(cloudpickle.Pickler):
    """Leaves behind the client that a kernel may carry among its options."""

    def reducer_override(self, value: Any) -> Any:
        return (type(None), ()) if isinstance(value, Client) else super().reducer_override(value)


def _prefix(client: str) -> str:
    return f"gapkernel-{client}-"


def keep_freed_memory(keep: bool) -> None:
    """Raise glibc's thresholds, or put back those of the environment. Without any there, it adapts them itself.

    Dask starts workers with MALLOC_TRIM_THRESHOLD_, under which glibc gives every freed block back to the system. Each
    tile then pays to have its pages mapped and zeroed again, which costs short items a third of their time.
    """
    if platform.libc_ver()[0] == "glibc" and any(map(os.environ.get, SETTINGS)):
        for name, number in SETTINGS.items():
            given = min(int(os.environ.get(name) or GLIBC_DEFAULT), 2**31 - 1)
            ctypes.CDLL(None).mallopt(number, max(given, KEPT_BYTES) if keep else given)
