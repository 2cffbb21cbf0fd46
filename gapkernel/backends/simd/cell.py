"""What a recurrence gives the sweep: its cell, which is compiled, and the constants that the compiled code reads."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from gapkernel.backends.simd.arithmetic import ZERO_EXPONENT, Match, Number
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
SCALE, UNSCALE = range(2)  # what a column's state is multiplied by while the sweep holds it, and the inverse of that

CARRY_BYTES = 24 * 1024  # how much of the first-level cache a chunk may take
TALLEST_CHUNK = 256  # rows; this is also the most terms that a float32 total takes

Rows = Iterator[tuple[Value, list[Match]]]  # a row's number within its chunk, and its match with each column of a strip


@dataclass(frozen=True, kw_only=True)
class Cell(ABC):
    """Emits a recurrence into a `Sweep`, whose tables hold its state. Each value of the fields is compiled apart."""

    machine: Machine
    precision: Precision
    levels: int = 1  # held in registers; 0 for any number of them, held in memory
    starts: int = 1  # a match may begin something new at this many levels, from the lowest; 0 for all of them
    extra_states: int  # a column passes down this many more numbers than there are levels, as does a row
    each_level: bool = False  # a pair has a result for every level, not only for the last
    soft: bool = False  # matches are read from a table
    match_weights: bool = False  # a hard match has a weight by symbol
    gap_weights: bool = False  # the cell reads a weight for the symbol of each row and of each column
    derivatives: int = 0  # how many every number carries
    scaled: bool = False  # each column holds its state times a scale, which saves a multiplication along the row

    @property
    @abstractmethod
    def strip(self) -> int:
        """How many symbols of the query have their state in registers at once."""

    @abstractmethod
    def run(self, sweep: Any, rows: Rows) -> None:
        """Take a strip down a chunk. The body of a `for` over `rows` is emitted once, inside the loop."""

    def finish_strip(self, sweep: Any, total: Number, final: Value) -> None:
        """Add the strip's `total` to the results. `final` is true for the last strip of a chunk."""
        sweep.add_to_sum(0, total)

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

    def table(self, numbers: Wide) -> np.ndarray:
        """The numbers as this cell reads them. If it has derivatives, the last axis holds each number with its own."""
        if self.precision == "wide":
            return np.stack([numbers.mantissa, np.where(numbers.mantissa, numbers.exponent, ZERO_EXPONENT)], -1).ravel()
        with np.errstate(over="ignore"):
            return numbers.floats().astype(self.dtype).ravel()


class Constants(NamedTuple):
    """The arrays come from `Cell.table`."""

    levels: int
    period: int  # the number of columns after which the scale returns to 1
    own: np.ndarray  # those that only the cell reads
    starts: np.ndarray  # by level: the weight with which a match begins something new
    scales: np.ndarray  # by [column, SCALE or UNSCALE], from 0 to at least `period`


@dataclass(frozen=True, eq=False)
class Program:
    """A cell with its constants. The sweep's sums, times 2^exponent, are the recurrence's values."""

    cell: Cell
    constants: Constants
    exponent: int

    @cached_property
    def state_parts(self) -> int:
        """The vectors that a column passes down, or a row to the right."""
        return (self.constants.levels + self.cell.extra_states) * self.cell.parts

    @cached_property
    def chunk(self) -> int:
        """The most rows of a pack that one sweep covers."""
        row_bytes = (self.state_parts + 1) * self.cell.machine.vector_bytes
        return min(max(CARRY_BYTES // row_bytes, 16), TALLEST_CHUNK)
