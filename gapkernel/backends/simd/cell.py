"""What a recurrence gives the sweep: its cell, the variants in which that is compiled, and the constants of a job."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.backends.simd.arithmetic import ZERO_EXPONENT, Count, Match, Number
from gapkernel.backends.simd.emitter import Machine, Value
from gapkernel.cached import cached_property
from gapkernel.numerics.wide import Wide

Precision = Literal["float32", "float64", "wide"]

# How a float's range of exponents is shared out. All weights are scaled so that the least is 2^UNIT, which is far
# enough above the smallest float that what is flushed to zero cannot matter. Column scales may multiply that by up to
# 2^COLUMN_BITS, and the largest weight by up to 2^WEIGHT_BITS. The range above is left for the sums to grow into.
UNIT = {"float32": -70, "float64": -920, "wide": 0}
COLUMN_BITS = {"float32": 64, "float64": 256, "wide": 0}
WEIGHT_BITS = {"float32": 96, "float64": 1400, "wide": math.inf}

PADDING = -2  # fills a target's lane past its end. A query is padded with ABSENT, so the two never match
MATCH, GAP = range(2)  # a symbol's two weights

CARRY_BYTES = 24 * 1024  # how much of the first-level cache a chunk may take
TALLEST_CHUNK = 256  # rows; this is also the most terms that a float32 total takes


class ColumnConstants(NamedTuple):
    """The constants of the columns of one period. Each field is by column, and `starts` is also by level."""

    scale: ArrayLike  # what the column's state is multiplied by while the sweep holds it
    unscale: ArrayLike  # the inverse of that
    starts: ArrayLike  # the weight with which a match in this column begins something new, already scaled


SCALE, UNSCALE, STARTS = range(len(ColumnConstants._fields))  # their places within a column of the table


class Row(NamedTuple):
    """One row of a strip."""

    number: Value  # within the chunk
    matches: list[Match]  # by column


class Cell(ABC):
    """Emits a recurrence into a `Sweep`, whose tables hold its state."""

    levels: Count  # how many `starts` a column has; a Python int also keeps the state in registers
    starts: Count  # how many of those the cell reads
    states: Count  # the numbers that a column passes down, which are as many as a row passes to the right
    totals: Count = 1  # the results for a pair
    constants: Any  # the NamedTuple class of the cell's own constants

    def __init__(self, sweep: Any) -> None:
        self.sweep = sweep

    @abstractmethod
    def run(self, rows: Iterator[Row]) -> None:
        """Take a strip down a chunk. The body of a `for` over `rows` is emitted once, inside the loop."""

    def finish_strip(self, total: Number, final: Value) -> None:
        """Add the strip's `total` to the results. `final` is true for the last strip of a chunk."""
        self.sweep.add_to_sum(0, total)


@dataclass(frozen=True, kw_only=True)
class Variant(ABC):
    """Everything that is fixed when the sweep is compiled. A cell's subclass adds whole numbers and flags."""

    machine: Machine
    precision: Precision
    soft: bool = False  # matches are read from a table
    match_weights: bool = False  # a hard match has a weight by symbol
    gap_weights: bool = False  # the cell reads a weight for the symbol of each row and of each column
    derivatives: int = 0  # how many every number carries
    scaled: bool = False  # each column holds its state times a scale, which saves a multiplication along the row

    @abstractmethod
    def cell(self, sweep: Any) -> Cell: ...

    @property
    @abstractmethod
    def strip(self) -> int:
        """How many symbols of the query have their state in registers at once."""

    @cached_property
    def dtype(self) -> str:
        return "float32" if self.precision == "float32" else "float64"

    @cached_property
    def lanes(self) -> int:
        return self.machine.lanes(self.dtype)

    @cached_property
    def parts(self) -> int:
        """The vectors that make up one number."""
        return (1 + (self.precision == "wide")) * (1 + self.derivatives)

    @cached_property
    def name(self) -> str:
        machine, precision, *numbers = astuple(self)
        return "_".join([type(self).__name__, precision, *(str(int(number)) for number in (*machine, *numbers))])


@dataclass(frozen=True, eq=False, kw_only=True)
class Program:
    """A variant with its constants. The sweep's totals, times 2^exponent, are the recurrence's values.

    `levels`, `states` and `totals` are those of the `Cell`.
    """

    variant: Variant
    levels: int
    states: int
    totals: int = 1
    period: int  # the number of columns after which the scale returns to 1
    constants: np.ndarray
    exponent: int
    match_gain: float = 1.0  # multiplies every soft match

    @cached_property
    def chunk(self) -> int:
        """The most rows of a pack that one sweep covers."""
        row_bytes = (self.states * self.variant.parts + 1) * self.variant.machine.vector_bytes
        return min(max(CARRY_BYTES // row_bytes, 16), TALLEST_CHUNK)


def laid_out(rescale: float, own: tuple[float, ...], columns: ColumnConstants, period: int, levels: int) -> np.ndarray:
    """A program's constants in the order that the sweep reads: `rescale`, the cell's `own`, and then each column's.

    `rescale` brings the state that passes along a row back to the scale 1, at the end of each period.
    """
    fields = zip(columns, (1, 1, levels), strict=True)
    return np.append([rescale, *own], np.hstack([np.broadcast_to(field, (period, width)) for field, width in fields]))


def constant_table(numbers: list[Wide], variant: Variant) -> np.ndarray:
    """A table of numbers, followed by a table for each derivative, in the layout that the variant reads."""
    if variant.precision == "wide":
        parts = [part for n in numbers for part in (n.mantissa, np.where(n.mantissa, n.exponent, ZERO_EXPONENT))]
    else:
        parts = [n.floats() for n in numbers]
    with np.errstate(over="ignore"):
        return np.stack(parts, axis=1).astype(variant.dtype).ravel()
