"""The options that say how a matrix is computed, as opposed to what it holds."""

from __future__ import annotations

import inspect
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import DTypeLike

from gapkernel.core.memory import available_cpus

Function = TypeVar("Function", bound=Callable[..., Any])
# Leads to one number of a kernel, such as ("k1", "decay"), or ("length", 3) for one weight.
ParameterPath = tuple[Any, ...]

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_ALLOWED = {
    "dtype": "float32 or float64",
    "device": "'auto', 'cpu', 'cuda' or a GPU such as 'cuda:1'",
    "engine": "'auto', 'dp' or 'features'",
    "n_jobs": "a number of threads, -1 for every CPU, or None",
    "progress": "True, False or None",
    "max_memory": "a number of bytes or a size such as '2GB'",
    "client": "a dask.distributed.Client or None",
}
_thread = threading.local()


class OptionKeywords(TypedDict, total=False):
    """Options:
    dtype: the result's type, "float64" or "float32".
    device: "auto", "cpu", "cuda", or one GPU such as "cuda:1".
    engine: "auto", "dp" or "features". All are exact.
    n_jobs: the number of threads. None is every CPU that this process may use.
    progress: whether to show a bar. None shows one on a terminal or in a notebook, after two seconds.
    max_memory: the working memory beside the result and the encoded input, in bytes or as a size such as "2GB".
    client: a `dask.distributed.Client` to run the tiles on.
    """

    dtype: DTypeLike
    device: str
    engine: Literal["auto", "dp", "features"]
    n_jobs: int | None
    progress: bool | None
    max_memory: float | str | None
    client: Any


@dataclass(frozen=True)
class Options:
    """The checked options of one call."""

    dtype: str = "float64"
    device: str = "auto"
    engine: str = "auto"
    n_jobs: int | None = None
    progress: bool | None = None
    max_memory: int | None = None
    client: Any = None
    factors: float = 1  # set by the algebra alone: how many times the whole expression multiplies an operand's error
    # Set by `gradient` alone: the parameters whose derivatives the engines must give.
    wrt: tuple[ParameterPath, ...] = ()

    @property
    def threads(self) -> int:
        """`n_jobs` as a count; a negative one counts back from all CPUs, as in scikit-learn."""
        if self.n_jobs is not None and self.n_jobs > 0:
            return self.n_jobs
        cpus = available_cpus()
        if self.n_jobs is not None:
            return max(1, cpus + 1 + self.n_jobs)
        limits = (os.environ.get(name, "").split(",")[0].strip() for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"))
        return min([cpus, *(int(limit) for limit in limits if limit.isdecimal() and int(limit))])

    def threads_within(self, each: int, shared: int = 0) -> int:
        """`threads`, or fewer if `max_memory` has no room for `each` bytes on all of them beside the `shared` ones."""
        if self.max_memory is None:
            return self.threads
        return max(1, min(self.threads, (self.max_memory - shared) // max(each, 1)))


def takes_options(function: Function) -> Function:
    """Make `help()` spell out the function's `**options`, which editors already know from their annotation."""
    signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
    *own, _ = signature.parameters.values()
    for name, kind in OptionKeywords.__annotations__.items():
        own.append(inspect.Parameter(name, keyword, default=getattr(Options, name), annotation=kind.__forward_arg__))
    function.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    described = inspect.cleandoc(OptionKeywords.__doc__ or "").replace("\n", "\n    ")
    function.__doc__ = f"{inspect.getdoc(function)}\n\n{described}"
    return function


@takes_options
@contextmanager
def options(**defaults: Unpack[OptionKeywords]) -> Iterator[None]:
    """Set default options for the current thread, until the end of a `with` block.

    >>> with gk.options(dtype="float32"):
    ...     print(gk.Subsequence(2).gram(["cat", "car"]).dtype)
    float32
    """
    outer = getattr(_thread, "defaults", {})
    _thread.defaults = outer | check_options(defaults)
    try:
        yield
    finally:
        _thread.defaults = outer


def resolve_options(carried: Mapping[str, Any], given: Mapping[str, Any]) -> Options:
    """The call's own options win over those its kernel carries, and those over the thread's."""
    return Options(**{**getattr(_thread, "defaults", {}), **carried, **check_options(given)})


def check_options(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _checked(name, value) for name, value in given.items()}


def _checked(name: str, value: Any) -> Any:
    """The option's value in its plain form."""
    if name not in _ALLOWED:
        raise TypeError(f"unknown option {name!r}; the options are {', '.join(_ALLOWED)}")
    match name, value:
        case "n_jobs" | "progress" | "max_memory" | "client", None:
            return None
        case "dtype", _:
            with suppress(TypeError):
                if np.dtype(value).name in ("float32", "float64"):
                    return np.dtype(value).name
        case "device", str() if re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", value):
            return value
        case "engine", "auto" | "dp" | "features":
            return value
        case "n_jobs", Integral() if value != 0 and not isinstance(value, bool):
            return int(value)
        case "progress", _ if value in (True, False):
            return bool(value)
        case "max_memory", _ if 1 <= (size := _bytes(value)) < np.inf:
            return int(size)
        case "client", _:
            if hasattr(value, "submit") and hasattr(value, "scatter"):
                return value
            raise TypeError(f"client must be {_ALLOWED[name]}, not {type(value).__name__}")
    raise ValueError(f"{name} must be {_ALLOWED[name]}, not {value!r}")


def _bytes(value: Any) -> float:
    """A number or a size such as "2GB" in bytes, and 0 for anything else."""
    if isinstance(value, str) and (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmgt]i?|)b?", value.strip().lower())):
        return float(match[1]) * _UNITS[match[2]]
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else 0
