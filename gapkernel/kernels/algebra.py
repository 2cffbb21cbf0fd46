"""Kernels made of kernels. Each operation here takes kernels to a kernel; the others are refused."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Encoded, Items, is_table
from gapkernel.encoding.operands import Count, Operands, select
from gapkernel.engines.conjunctions import conjoin
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.parameters import check_number, check_whole
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.combining import ConstantEngine, PowerEngine, ProductEngine, SumEngine

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FLOAT32_FACTORS = 4  # the errors of factors add up, so a product of more is computed in float64
HIGHEST_POWER = 1000  # and past this, float64 does not keep the error bound either


class Constant(Kernel):
    """K(s, t) = scale: a number in a sum or a product."""

    scale: float

    def __post_init__(self) -> None:
        self._set(scale=check_number("a kernel's scale or constant", self.scale, zero=True))

    def _expression(self) -> str:
        return repr(self.scale)

    def _encode(self, items: Items, name: str) -> Count:
        return Count(items.shape[0] if is_table(items) else len(items))

    def _raw_engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine:
        return ConstantEngine(self.scale, rows, columns, options)

    _engine = _raw_engine  # it suits every device

    def _features(self, items: Count, scale: Wide) -> tuple[csr_array, list[Any]]:
        from scipy.sparse import csr_array

        return csr_array((scale * Wide.of(self.scale).sqrt()).floats()[:, None]), [()]


class Binary(Kernel):
    k1: Kernel
    k2: Kernel
    symbol: ClassVar[str]

    def __post_init__(self) -> None:
        _check_kernels(self.k1, self.k2)

    def _expression(self) -> str:
        left = self.k1._expression() if isinstance(self, Sum) or isinstance(self.k1, Product) else _operand(self.k1)
        right = self.k2._expression() if isinstance(self, Sum) and not isinstance(self.k2, Sum) else _operand(self.k2)
        return f"{left} {self.symbol} {right}"

    def _encode(self, items: Items, name: str) -> Operands:
        return Operands(self.k1._encode(items, name), self.k2._encode(items, name))

    def _operands(self, rows: Operands, columns: Operands, options: Options) -> list[Engine]:
        options = _wide_enough(self, options)
        return [
            self.k1._engine(rows.first, columns.first, options),
            self.k2._engine(rows.second, columns.second, options),
        ]


class Sum(Binary):
    """K = k1 + k2: the features of both, side by side."""

    symbol = "+"

    def _raw_engine(self, rows: Operands, columns: Operands, options: Options) -> Engine:
        return SumEngine(self._operands(rows, columns, options), rows, columns, options)

    def _features(self, items: Operands, scale: Wide) -> tuple[csr_array, list[Any]]:
        from scipy.sparse import hstack

        first, first_names = self.k1._scaled_features(items.first, scale)
        second, second_names = self.k2._scaled_features(items.second, scale)
        names = [("k1", name) for name in first_names] + [("k2", name) for name in second_names]
        return hstack([first, second], format="csr"), names


class Product(Binary):
    """K = k1 · k2: every conjunction of a feature of one with a feature of the other."""

    symbol = "*"

    def _raw_engine(self, rows: Operands, columns: Operands, options: Options) -> Engine:
        return ProductEngine(self._operands(rows, columns, options), rows, columns, options)

    def _features(self, items: Operands, scale: Wide) -> tuple[csr_array, list[Any]]:
        if isinstance(self.k2, Constant):
            return self.k1._scaled_features(items.first, scale * Wide.of(self.k2.scale).sqrt())
        norms = self.k1._norms(items.first)
        first = self.k1._scaled_features(items.first, norms.inverse())
        return conjoin([first, self.k2._scaled_features(items.second, scale * norms)])


class Unary(Kernel):
    """A kernel around another, whose parameters keep their paths."""

    kernel: Kernel

    @property
    def parameters(self) -> dict[str, Any]:
        return self.kernel.parameters

    def replace(self, **paths: Any) -> Self:
        return replace(self, kernel=self.kernel.replace(**paths)).with_options(**self._options)

    def _encode(self, items: Items, name: str) -> Encoded:
        return self.kernel._encode(items, name)

    def _raw_engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine:
        return self.kernel._engine(rows, columns, options)

    def _features(self, items: Encoded, scale: Wide) -> tuple[csr_array, list[Any]]:
        return self.kernel._scaled_features(items, scale)


class Power(Unary):
    """K = kernel^exponent: the conjunctions of that many features."""

    exponent: int

    def __post_init__(self) -> None:
        if isinstance(self.exponent, float | np.floating):
            if not float(self.exponent).is_integer():
                raise ValueError(f"only a whole power of a kernel is a kernel, not the power {self.exponent!r}")
            self._set(exponent=int(self.exponent))
        self._set(exponent=check_whole("the power of a kernel", self.exponent))
        if self.exponent > HIGHEST_POWER:
            raise ValueError(f"the power of a kernel must be at most {HIGHEST_POWER}, not {self.exponent}")

    def _expression(self) -> str:
        return f"{_operand(self.kernel, Power)} ** {self.exponent}"

    def _raw_engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine:
        return PowerEngine(self.kernel._engine(rows, columns, _wide_enough(self, options)), self.exponent, options)

    def _features(self, items: Encoded, scale: Wide) -> tuple[csr_array, list[Any]]:
        norms = self.kernel._norms(items)
        unit = self.kernel._scaled_features(items, norms.inverse())
        last = self.kernel._scaled_features(items, scale * norms ** (self.exponent - 1))
        return conjoin([unit] * (self.exponent - 1) + [last])


class Normalized(Unary):
    """K = kernel(s, t) / sqrt(kernel(s, s) · kernel(t, t))."""

    _normalizes = True

    def _expression(self) -> str:
        return f"{_operand(self.kernel, Power)}.normalized()"


class On(Unary):
    """K = kernel(s[key], t[key])."""

    key: Any

    def _expression(self) -> str:
        return f"{_operand(self.kernel, Power)}.on({self.key!r})"

    def _key(self) -> tuple[Any, ...]:
        return On, self.kernel._key(), repr(self.key)  # a slice has no hash

    def _encode(self, items: Items, name: str) -> Encoded:
        return self.kernel._encode(select(items, self.key, name), f"{name}[{self.key!r}]")

    def _sketch(self, items: Encoded, dim: int, seed: int, options: Options) -> np.ndarray:
        return self.kernel._sketch(items, dim, seed, options)


def combine(operation: type[Binary], kernel: Kernel, other: Any) -> Kernel:
    """A number is the second operand, on whichever side it was written."""
    if not isinstance(other, Kernel | Real):
        return NotImplemented
    second = other if isinstance(other, Kernel) else Constant(other)  # type: ignore[arg-type]
    for name in kernel._options.keys() & second._options.keys():
        if kernel._options[name] != second._options[name]:
            raise ValueError(f"the two kernels carry different values of {name}; call with_options on the result")
    return operation(_bare(kernel), _bare(second)).with_options(**{**kernel._options, **second._options})


def wrap(operation: type[Unary], kernel: Kernel, *arguments: Any) -> Kernel:
    return operation(_bare(kernel), *arguments).with_options(**kernel._options)


def _bare(kernel: Kernel) -> Kernel:
    """Without its options, which move to the outermost kernel."""
    return replace(kernel)


def _operand(kernel: Kernel, *also_bracketed: type) -> str:
    return f"({kernel._expression()})" if isinstance(kernel, (Binary, *also_bracketed)) else kernel._expression()


def _check_kernels(*operands: Any) -> None:
    for operand in operands:
        if not isinstance(operand, Kernel):
            raise TypeError(f"an operand of a sum or a product must be a kernel, not {operand!r}")


def _wide_enough(kernel: Kernel, options: Options) -> Options:
    return options if _factors(kernel) <= FLOAT32_FACTORS else replace(options, dtype="float64")


def _factors(kernel: Kernel) -> int:
    if isinstance(kernel, Binary):
        counts = _factors(kernel.k1), _factors(kernel.k2)
        return max(counts) if isinstance(kernel, Sum) else sum(counts)
    if isinstance(kernel, Unary):
        return _factors(kernel.kernel) * getattr(kernel, "exponent", 1)
    return 0 if isinstance(kernel, Constant) else 1
