"""Kernels made of kernels. The classes are in this module because pickles and model files name it.

`engines` computes their blocks and derivatives, `features` their products and lists of features, and `attribution`
divides a model's score where the features are conjunctions.
"""

from __future__ import annotations

import hashlib
import math
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.errors import UnsupportedError
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.kernel import Listed, Scale, Term
from gapkernel.core.options import Options, ParameterPath
from gapkernel.encoding.collection import Encoded, Items, is_table
from gapkernel.encoding.operands import Operands, operand_of, select
from gapkernel.kernels.algebra.engines import ConstantEngine, ProductEngine, SumEngine
from gapkernel.kernels.algebra.features import ConstantFeature, ConstantMap, Linear, conjunctions
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.value import check_number, check_whole
from gapkernel.matrix.lazy import LazyMatrix
from gapkernel.matrix.maps import choose_route
from gapkernel.numerics.wide import Wide, in_range

FLOAT32_FACTORS = 4  # the errors of factors add up, so a product of more is computed in float64
MOST_FACTORS = 10_000  # past this, float64 does not keep the error bound either
HIGHEST_POWER = 1000
MOST_PARTS = 20_000  # kernels and operations in one expression, counting each use
MOST_DEPTH = 350  # operations inside each other
CALLS_PER_LEVEL, OTHER_CALLS = 6, 500  # the most that an operation, and that everything else, adds to the stack
PICKLED_DEPTH = 20  # a deeper expression lists its parts first, so that pickling it does not recurse


class Constant(Kernel):
    """K(s, t) = scale: a number in a sum or a product."""

    scale: float
    _is_constant = True
    _error_factor = 0

    def __post_init__(self) -> None:
        self._set(scale=check_number("a kernel's scale or constant", self.scale, zero=True))

    def _expression(self) -> str:
        return repr(self.scale)

    def _continuous(self) -> list[str]:
        return ["scale"]

    def _encode(self, items: Items, name: str) -> ConstantFeature:
        count = items.shape[0] if is_table(items) else len(items)
        return ConstantFeature(np.full((count, 1), math.sqrt(self.scale)), {(): 0})

    def _raw_engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine:
        return ConstantEngine(self.scale, rows, columns, options)

    def _feature_map(self, matrix: LazyMatrix) -> FeatureMap:
        return ConstantMap(matrix.columns, matrix.options)

    def _features(self, items: ConstantFeature, scale: Scale) -> Listed:
        return items.scaled(scale()), [()]

    def _sketch(self, items: Encoded, dim: int, seed: int, options: Options) -> np.ndarray:
        # Every item has the same row of random signs, whose squared length is the constant.
        signs = np.frombuffer(hashlib.shake_256(b"%d" % seed).digest(dim), np.uint8) % 2 * 2.0 - 1
        return np.tile(in_range(signs * math.sqrt(self.scale / dim), options.dtype), (len(items), 1))


class Operation(Kernel):
    """A kernel with operands. Its size is worked out once, as an operand may be used many times."""

    _combination: ClassVar[Callable[..., Engine]]  # takes the operands' engines, the rows, the columns and the options

    def __post_init__(self) -> None:
        super().__post_init__()
        operands = [getattr(self, name) for name in ("k1", "k2", "kernel") if hasattr(self, name)]
        for operand in operands:
            if not isinstance(operand, Kernel):
                raise TypeError(f"an operand of a sum or a product must be a kernel, not {operand!r}")
        parts = 1 + sum(getattr(operand, "_parts", 1) for operand in operands)
        depth = 1 + max(getattr(operand, "_depth", 0) for operand in operands)
        if parts > MOST_PARTS:
            raise ValueError(f"a kernel may have {MOST_PARTS:,} parts, counting each use; write k * k as k ** 2")
        if depth > MOST_DEPTH:
            raise ValueError(
                f"a kernel may be {MOST_DEPTH} operations deep; add the terms in groups, and then the groups"
            )
        if (calls := CALLS_PER_LEVEL * depth + OTHER_CALLS) > sys.getrecursionlimit():
            sys.setrecursionlimit(calls)
        factor = self._magnified(*(operand._error_factor for operand in operands))
        records = isinstance(self, On) or any(operand._reads_records for operand in operands)
        self._set(_operands=operands, _parts=parts, _depth=depth, _error_factor=factor, _reads_records=records)
        self._set(_falls_back=any(operand._falls_back for operand in operands))

    def _magnified(self, *factors: float) -> float:
        """This operation's `_error_factor`, from those of its operands."""
        return max(factors)

    @abstractmethod
    def _chain(self) -> Iterator[tuple[ParameterPath, Kernel]]:
        """The operands from left to right, each with its path. In a + b + c, or in a * b * c, there are three."""

    def _continuous(self) -> list[str]:
        return ["__".join((*path, name)) for path, kernel in self._chain() for name in kernel._continuous()]

    def _check_tokens(self, rows: Encoded, columns: Encoded) -> None:
        for path, kernel in self._chain():
            kernel._check_tokens(operand_of(rows, path), operand_of(columns, path))

    def _raw_engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine:
        engines, inner = [], self._wide_enough(options)
        for path, kernel in self._chain():
            # Each operand gives the derivatives by its own parameters.
            wrt = tuple(wanted[len(path) :] for wanted in options.wrt if wanted[: len(path)] == path)
            engines.append(kernel._engine(operand_of(rows, path), operand_of(columns, path), replace(inner, wrt=wrt)))
        return self._combination(engines, rows, columns, options)

    def _wide_enough(self, options: Options) -> Options:
        """The operands' options: float64, if this operation would magnify float32's errors past the bound."""
        if self._error_factor > MOST_FACTORS:
            raise ValueError(
                f"this kernel multiplies {self._error_factor:,.0f} factors in all, and past {MOST_FACTORS:,} rounding "
                f"leaves the error bound; use smaller powers"
            )
        options = replace(options, factors=max(options.factors, self._error_factor))
        return options if self._error_factor <= FLOAT32_FACTORS else replace(options, dtype="float64")

    @property
    def _linear(self) -> Linear | None:
        """The operation as a multiple of a sum, if it is one. Its routes, features and terms are then its operands'."""
        return None

    def _feature_map(self, matrix: LazyMatrix) -> FeatureMap:
        raw_map = partial(self._linear.feature_map, matrix) if self._linear else lambda: None
        return choose_route(raw_map, self._raw_engine if self._normalizes else None, matrix)

    def _features(self, items: Any, scale: Scale) -> Listed:
        return self._linear.features(items, scale()) if self._linear else super()._features(items, scale)

    def _sketch(self, items: Any, dim: int, seed: int, options: Options) -> np.ndarray:
        return (self._linear.sketch if self._linear else super()._sketch)(items, dim, seed, options)

    def _terms(self, term: Term) -> Iterator[Term]:
        (whole,), linear = super()._terms(term), self._linear
        if linear is None:
            yield whole
            return
        for path, kernel in linear.terms:
            row, columns = operand_of(whole.row, path), operand_of(whole.columns, path)
            yield from kernel._terms(Term(kernel, row, columns, whole.scales * Wide.of(linear.factor), whole.pair))

    def _unsupported(self, operation: str) -> UnsupportedError:
        if isinstance(self, Product | Power) and operation in ("explain", "attribute"):
            return UnsupportedError(
                f"{operation} is not available for {self!r}, whose features are conjunctions; call it on each factor"
            )
        return super()._unsupported(operation)

    def __getstate__(self) -> dict[str, Any]:
        if self.__dict__["_depth"] <= PICKLED_DEPTH:
            return super().__getstate__()
        parts: list[Kernel] = [self]
        for part in parts:
            parts += getattr(part, "_operands", ())
        # The innermost come first. Pickle then finds each part's operands in its memo, and does not descend into them.
        return {"parts": parts[1:][::-1]} | super().__getstate__()


class Binary(Operation):
    k1: Kernel
    k2: Kernel
    symbol: ClassVar[str]

    def _expression(self) -> str:
        left = self.k1._expression() if isinstance(self, Sum) or isinstance(self.k1, Product) else _operand(self.k1)
        right = self.k2._expression() if isinstance(self, Sum) and not isinstance(self.k2, Sum) else _operand(self.k2)
        return f"{left} {self.symbol} {right}"

    def _encode(self, items: Items, name: str) -> Operands:
        return Operands(self.k1._encode(items, name), self.k2._encode(items, name))

    def _chain(self) -> Iterator[tuple[ParameterPath, Kernel]]:
        waiting: list[tuple[ParameterPath, Any]] = [((), self)]
        while waiting:
            path, kernel = waiting.pop()
            if type(kernel) is type(self):
                waiting += [((*path, "k2"), kernel.k2), ((*path, "k1"), kernel.k1)]
            else:
                yield path, kernel


class Sum(Binary):
    """K = k1 + k2: the features of both, side by side."""

    symbol, _combination = "+", SumEngine

    @property
    def _linear(self) -> Linear:
        return Linear(list(self._chain()))


class Product(Binary):
    """K = k1 · k2: every conjunction of a feature of one with a feature of the other."""

    symbol, _combination = "*", ProductEngine

    def _magnified(self, *factors: float) -> float:
        return sum(factors)

    @property
    def _linear(self) -> Linear | None:
        return Linear([(("k1",), self.k1)], self.k2.scale) if isinstance(self.k2, Constant) else None

    def _features(self, items: Operands, scale: Scale) -> Listed:
        if self._linear:
            return super()._features(items, scale)
        return conjunctions((self.k1, items.first), 1, (self.k2, items.second), scale)


class Unary(Operation):
    """A kernel around another, whose parameters keep their paths."""

    kernel: Kernel
    _suffix: ClassVar[str]  # what follows the operand in the expression, as a template of the fields

    @property
    def parameters(self) -> dict[str, Any]:
        return self.kernel.parameters

    def replace(self, **paths: Any) -> Self:
        return self._copy(self._options, kernel=self.kernel.replace(**paths))

    def _chain(self) -> Iterator[tuple[ParameterPath, Kernel]]:
        yield (), self.kernel

    def _encode(self, items: Items, name: str) -> Encoded:
        return self.kernel._encode(items, name)

    def _expression(self) -> str:
        return _operand(self.kernel, Power) + self._suffix.format_map(vars(self))


class Power(Unary):
    """K = kernel^exponent: the conjunctions of that many features."""

    exponent: int
    _suffix = " ** {exponent}"

    def __post_init__(self) -> None:
        if isinstance(self.exponent, float | np.floating):
            if not float(self.exponent).is_integer():
                raise ValueError(f"only a whole power of a kernel is a kernel, not the power {self.exponent!r}")
            self._set(exponent=int(self.exponent))
        self._set(exponent=check_whole("the power of a kernel", self.exponent, most=HIGHEST_POWER))
        super().__post_init__()

    def _magnified(self, *factors: float) -> float:
        return factors[0] * self.exponent

    def _combination(self, *job: Any) -> Engine:
        return ProductEngine(*job, exponent=self.exponent)

    def _features(self, items: Encoded, scale: Scale) -> Listed:
        return conjunctions((self.kernel, items), self.exponent - 1, (self.kernel, items), scale)


class Transparent(Unary):
    """An operation whose raw kernel is its operand."""

    def _raw_engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine:
        return self.kernel._engine(rows, columns, options)

    @property
    def _linear(self) -> Linear:
        return Linear([((), self.kernel)])


class Normalized(Transparent):
    """K = kernel(s, t) / sqrt(kernel(s, s) · kernel(t, t))."""

    _normalizes = True
    _suffix = ".normalized()"

    def _sketch(self, items: Encoded, dim: int, seed: int, options: Options) -> np.ndarray:
        rows = self.kernel._sketch(items, dim, seed, replace(options, dtype="float64"))
        for order in (np.inf, 2):  # by the largest entry first, so that no square leaves the range of floats
            norms = np.linalg.norm(rows, order, axis=1, keepdims=True)
            rows /= np.where(norms, norms, 1)
        return in_range(rows, options.dtype)


class On(Transparent):
    """K = kernel(s[key], t[key])."""

    key: Any
    _suffix = ".on({key!r})"

    @property
    def _is_cosine(self) -> bool:
        return self.kernel._is_cosine

    def _key(self) -> tuple[Any, ...]:
        return On, self.kernel._key(), repr(self.key)  # a slice has no hash

    def _encode(self, items: Items, name: str) -> Encoded:
        return self.kernel._encode(select(items, self.key, name), f"{name}[{self.key!r}]")

    def _terms(self, term: Term) -> Iterator[Term]:
        fields = tuple(select([record], self.key, "the pair")[0] for record in term.pair)
        return self.kernel._terms(replace(term, pair=fields))


def leaves(kernel: Kernel, within_fields: bool = True) -> list[Kernel]:
    """The kernels inside `kernel` that read the items. Without `within_fields`, a `.on(key)` is one."""
    if isinstance(kernel, Operation) and (within_fields or not isinstance(kernel, On)):
        return [leaf for _, operand in kernel._chain() for leaf in leaves(operand, within_fields)]
    return [] if kernel._is_constant else [kernel]


def _operand(kernel: Kernel, *also_bracketed: type) -> str:
    return f"({kernel._expression()})" if isinstance(kernel, (Binary, *also_bracketed)) else kernel._expression()
