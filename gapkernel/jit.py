"""Numba's `njit`, as every compiled function here wants it, with a cache of machine code that processes can share."""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

CHECKSUM_BYTES = hashlib.sha256().digest_size


def jit(function: Callable[..., Any] | None = None, *, variant: str = "", **flags: Any) -> Any:
    """Compile on first call, without the GIL, and cache the machine code where a folder can be written.

    A closure names its constants in `variant`, so that each specialisation has a symbol of its own.
    """
    if function is None:
        return lambda function: jit(function, variant=variant, **flags)
    function.__qualname__ = f"{function.__name__}_{variant}"
    compiled = numba.njit(function, **{"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | flags)
    with suppress(RuntimeError):  # neither the installation nor the home folder can be written
        compiled._cache = CodeCache(function)
    return compiled


class CodeCache(FunctionCache):
    """Numba's cache, with one file for each signature and CPU, which is valid for one state of the whole package.

    Numba's own notices changes only in the function's file, though the code of its callees is compiled in. It also
    numbers a function's files through an index without a lock, so two first runs can store code under each other's key.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            stored = self.path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, code = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        return self._impl.rebuild(context, pickle.loads(code)) if checksum == self.checksum(code) else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not self._impl.check_cachable(result):
            return
        path, code = self.path(signature, result.codegen), dumps(self._impl.reduce(result))
        partial = path.with_suffix(f".{uuid.uuid4().hex[:16]}")
        with suppress(OSError):  # a full disk costs only the next compilation
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(self.checksum(code) + code)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def path(self, signature: Any, codegen: Any) -> Path:
        """The file for these argument types, this CPU and the closure's constants. New code overwrites stale code."""
        key = repr((self._impl.filename_base, self._index_key(signature, codegen)))
        return Path(self.cache_path, f"{self._py_func.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.nbc")

    def checksum(self, code: bytes) -> bytes:
        """What a file starts with, unless it is damaged, or was compiled from other sources or by another Numba."""
        return hashlib.sha256(_package_digest() + f"{numba.__version__} {sys.version}".encode() + code).digest()


@cache
def _package_digest() -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))).digest()


# The digest must be of the sources that were imported, even if an upgrade replaces them while this process runs.
_package_digest()

# A fork waits for any compilation, or the child would inherit Numba's lock with no thread to release it.
if hasattr(os, "register_at_fork"):
    _release = global_compiler_lock.release
    os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release)
