"""A kernel as a value: it holds parameters only, compares by them, pickles, and prints as the call that builds it.

Each parameter names its check where it is declared. The checks that several kernels share are here too, and each
returns the value in its plain Python type.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, NoReturn, Self, Unpack, dataclass_transform

import numpy as np

from gapkernel.core.kernel import KernelLike
from gapkernel.core.lengths import Weights
from gapkernel.core.options import OptionKeywords, check_options, takes_options
from gapkernel.encoding.sequences import check_tokenizer

DECAY_BOUNDS = 1e-3, 1.0
FACTOR_BOUNDS = 1e-5, 1e5  # of scales, constants and length weights, as for scikit-learn's ConstantKernel

# The package's own kernels by name. The algebra's derive from `Kernel`, which therefore cannot import them.
CLASSES: dict[str, Any] = {}


def parameter(default: Any, check: Callable[..., Any], **limits: Any) -> Any:
    """A field that is stored as `check(name, value, **limits)` returns it. If its default is None, None passes."""
    return field(default=default, metadata={"check": partial(check, **limits)})


@dataclass_transform(frozen_default=True, eq_default=False)
class Value:
    """Subclasses are frozen dataclasses. A field that holds another value nests its parameters as `field__name`."""

    _options = MappingProxyType[str, Any]({})

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, repr=False, eq=False)
        if cls.__module__.startswith("gapkernel.kernels."):
            CLASSES[cls.__name__] = cls

    def __post_init__(self) -> None:
        """Check each parameter by itself. A subclass adds the checks that concern several of them."""
        for declared in fields(self):  # type: ignore[arg-type]
            name, value = declared.name, getattr(self, declared.name)
            check = check_flag if declared.type == "bool" else declared.metadata.get("check")
            if check and not (value is None and declared.default is None):
                self.__dict__[name] = check(name, value)
        check_tokenizer(getattr(self, "tokenizer", None))

    @property
    def parameters(self) -> dict[str, Any]:
        """Each parameter by its path: `decay`, or inside a sum of kernels `k1__decay`.

        >>> (2 * gk.Subsequence(3)).parameters["k1__decay"]
        0.5
        """
        found: dict[str, Any] = {}
        for name, value in self._fields().items():
            if isinstance(value, Value):
                found |= {f"{name}__{path}": inner for path, inner in value.parameters.items()}
            else:
                found[name] = value
        return found

    def replace(self, **paths: Any) -> Self:
        """A copy of the kernel in which the parameters with these `paths` are changed.

        >>> gk.Subsequence(3).replace(decay=0.8)
        Subsequence(length=3, decay=0.8)
        """
        own = self._fields()
        for path in paths.keys() - self.parameters.keys() - own.keys():
            raise TypeError(f"{self!r} has no parameter {path!r}; it has {', '.join(self.parameters)}")
        changes = {path: value for path, value in paths.items() if path in own}
        for name in own:
            prefix = f"{name}__"
            if inner := {path.removeprefix(prefix): value for path, value in paths.items() if path.startswith(prefix)}:
                changes[name] = changes.get(name, own[name]).replace(**inner)
        return self._copy(self._options, **changes)

    @takes_options
    def with_options(self, **options: Unpack[OptionKeywords]) -> Self:
        """A copy of the kernel whose calls take these options by default, in other processes too.

        >>> gk.Subsequence(3).with_options(dtype="float32").gram(["cat"]).dtype
        dtype('float32')
        """
        return self._copy({**self._options, **check_options(options)})

    def set_params(self, **paths: Any) -> NoReturn:
        """Refuse a scikit-learn search that sets parameters on `SVC`'s kernel, since it would ignore a changed copy."""
        raise TypeError(
            f"a kernel cannot change in place, so {', '.join(paths)} cannot be set; search over kernel=[...], "
            f"or put gapkernel.sklearn.GramTransformer ahead of kernel='precomputed'"
        )

    def _copy(self, options: Mapping[str, Any], /, **changes: Any) -> Self:
        """A copy that carries these options, with some fields changed."""
        changed = replace(self, **changes)  # type: ignore[type-var]
        changed._set(_options=MappingProxyType(dict(options)))
        return changed

    def _set(self, **checked: Any) -> None:
        """Store parameters in their checked form, while the value is being built."""
        self.__dict__.update(checked)

    def _fields(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        return {name: dict(value) if isinstance(value, Weights) else value for name, value in values.items()}

    def _key(self) -> tuple[Any, ...]:
        """What decides the kernel's values."""
        values = (getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]
        return type(self), *(_key(value) for value in values)

    def _expression(self) -> str:
        """The call that builds it, without its options. The first parameter and those that were changed are shown."""
        shown = [
            f"{field.name}={getattr(self, field.name)!r}"
            for place, field in enumerate(fields(self))  # type: ignore[arg-type]
            if place == 0 or getattr(self, field.name) != field.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __repr__(self) -> str:
        carried = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return self._expression() + (f".with_options({carried})" if carried else "")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and (self._key(), self._options) == (other._key(), other._options)

    def __hash__(self) -> int:
        return hash(self._key())

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # it cannot change, and scikit-learn copies it for every fold

    def __getstate__(self) -> dict[str, Any]:
        return {"parameters": self._fields(), "options": dict(self._options)}

    @classmethod
    def _from_stored(cls, parameters: Mapping[str, Any]) -> Mapping[str, Any]:
        """The constructor's arguments for the parameters in a pickle or a model file."""
        return parameters

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        # Through the constructor, so that a parameter added by a later release gets its default.
        self.__init__(**self._from_stored(state["parameters"]))  # type: ignore[misc]
        self._set(_options=MappingProxyType(state["options"]))


def _key(value: Any) -> Any:
    if isinstance(value, Value):
        return value._key()
    if callable(value) and type(value).__hash__ is None:
        return id(value)
    return value


def check_number(name: str, value: Any, *, most: float = math.inf, zero: bool = False) -> float:
    """A finite number above 0, or from 0 with `zero`, and up to `most`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not (math.isfinite(number) and 0 <= number <= most and (zero or number > 0)):
        upper = f"at most {most:g}" if most < math.inf else "finite"
        raise ValueError(f"{name} must be {'at least' if zero else 'above'} 0 and {upper}, not {value!r}")
    return number


def check_whole(name: str, value: Any, *, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value:,}")
    return int(value)


def check_choice(name: str, value: Any, *, among: tuple[str | None, ...]) -> str | None:
    if not (isinstance(value, str | None) and value in among):
        raise ValueError(f"{name} must be {', '.join(map(repr, among[:-1]))} or {among[-1]!r}, not {value!r}")
    return among[among.index(value)]


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def fitted_ranges(kernel: KernelLike, bounds: Any, fixed: Any) -> dict[str, tuple[float, float]]:
    """The (low, high) of each path that a Gaussian process fits: those with a derivative, unless fixed or 0."""
    paths, parameters = kernel._continuous(), kernel.parameters
    if isinstance(fixed, str) or not isinstance(fixed, Container):
        raise TypeError(f"fixed must be a list of paths, such as ['decay'], not {fixed!r}")
    if not isinstance(bounds, Mapping | None):
        raise TypeError(f"bounds must map paths to ranges, as in {{'decay': (0.1, 0.9)}}, not {bounds!r}")
    for path in sorted({*fixed, *(bounds or ())} - set(parameters)):  # type: ignore[misc]
        raise ValueError(f"{kernel!r} has no parameter {path!r}; it can fit {', '.join(paths) or 'none'}")
    ranges = {path: DECAY_BOUNDS if path.endswith("decay") else FACTOR_BOUNDS for path in paths}
    for path in paths:
        if gap_weights := parameters.get(path.removesuffix("decay") + "gap_weights"):
            ranges[path] = DECAY_BOUNDS[0], 1 / max(1, *gap_weights.values())  # a skipped token weighs at most 1
    for path, ends in (bounds or {}).items():
        if path not in paths:
            raise ValueError(f"{path} takes no bounds, since {kernel!r} has no gradient by it")
        if np.shape(ends) != (2,):
            raise ValueError(f"the bounds of {path} must be (low, high), not {ends!r}")
        high = check_number(f"the upper bound of {path}", ends[1], most=1 if path.endswith("decay") else math.inf)
        ranges[path] = check_number(f"the lower bound of {path}", ends[0], most=high), high
    return {path: ranges[path] for path in paths if path not in fixed and parameters[path]}


def numbers_of(kernel: Value, paths: Iterable[str]) -> np.ndarray:
    """The numbers under these continuous paths, end to end: a parameter's one value, or the weights of a dict."""
    values = map(kernel.parameters.__getitem__, paths)
    return np.array([n for value in values for n in (value.values() if isinstance(value, Mapping) else [value])], float)


def with_numbers(kernel: Any, paths: Iterable[str], numbers: Iterable[float]) -> Any:
    """The kernel with `numbers` in place of those under the `paths`. A weight of 0 stays 0, and takes no number."""
    supply, old, new = iter(numbers), kernel.parameters, {}
    for path in paths:
        weights = old[path]
        new[path] = (
            {n: w and next(supply) for n, w in weights.items()} if isinstance(weights, Mapping) else next(supply)
        )
    return kernel.replace(**new)
