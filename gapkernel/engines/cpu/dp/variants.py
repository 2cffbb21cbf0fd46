"""Which compiled form of the recurrence serves a job, and the constants that it reads."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from gapkernel.engines.cpu.dp.arithmetic import ZERO_EXPONENT
from gapkernel.engines.cpu.vectors import Machine
from gapkernel.engines.recurrence import Recurrence
from gapkernel.wide import Wide

Precision = Literal["float32", "float64", "wide"]

# A float's range in bits, as spent here. The least weight sits at 2^UNIT, far enough above the smallest float that
# what is flushed cannot matter. Column scales and larger weights climb from there; the rest is left for the values.
UNIT = {"float32": -70, "float64": -920, "wide": 0}
COLUMN_BITS = {"float32": 64, "float64": 256, "wide": 0}
WEIGHT_BITS = {"float32": 96, "float64": 1400, "wide": math.inf}
LONGEST_PERIOD = 256
DUAL_PERIOD = 16  # the derivative of a column's scale cancels, at a loss of about period / decay roundings
CARRY_BYTES = 24 * 1024  # what of the first-level cache a chunk may take
TALLEST_CHUNK = 256  # also the most terms that a float32 total takes


class Variant(NamedTuple):
    """Everything that is fixed when the sweep is compiled."""

    machine: Machine
    precision: Precision
    levels: int  # held in registers; 0 for any number of them, held in memory
    weighted: bool  # subsequences also start above the first level, which is how shorter lengths are counted
    feeds_back: bool
    scaled: bool  # column j holds its state times decay^−j, which saves multiplying Q by the decay
    soft: bool
    dual: bool  # every number carries its derivative
    each_length: bool  # a total for every level, not only the last

    @property
    def dtype(self) -> str:
        return "float32" if self.precision == "float32" else "float64"

    @property
    def lanes(self) -> int:
        return self.machine.lanes(self.dtype)

    @property
    def parts(self) -> int:
        return (1 + (self.precision == "wide")) * (1 + self.dual)

    @property
    def strip(self) -> int:
        """How many symbols of the query have their state in registers at once."""
        if self.precision == "wide":
            return 1
        if not self.levels:
            return 4 // self.parts
        # A column holds its states, its totals and, without mask registers, its match.
        held = (self.levels - 1 + self.feeds_back) + (self.levels if self.each_length else 1)
        column = held * self.parts + (not self.machine.masks) + self.feeds_back
        return max(1, min((self.machine.registers - 2 * self.parts - 2 * self.machine.masks) // column, 6))

    @property
    def fused(self) -> bool:
        """Whether a hard match is a factor of 0 or 1 in an FMA, and not a mask before an addition."""
        return self.strip > 1 and not self.feeds_back

    @property
    def name(self) -> str:
        return "_".join(str(int(field) if isinstance(field, bool) else field) for field in (*self.machine, *self[1:]))


@dataclass(frozen=True, eq=False)
class Program:
    """A variant with its constants. The sweep's totals, times 2^exponent, are the kernel's values."""

    variant: Variant
    levels: int
    period: int  # columns after which the scale returns to 1
    constants: np.ndarray  # see `Constants`
    exponent: int

    @property
    def states(self) -> int:
        return self.levels - 1 + self.variant.feeds_back

    @property
    def totals(self) -> int:
        return self.levels if self.variant.each_length else 1

    @property
    def chunk(self) -> int:
        """The most rows of a pack that one sweep covers."""
        row_bytes = (self.states * self.variant.parts + 1) * self.variant.machine.vector_bytes
        return min(max(CARRY_BYTES // row_bytes, 16), TALLEST_CHUNK)


class Constants:
    """Places in a program's table of numbers. After the first three come the numbers of each column in turn."""

    DECAY, FEEDBACK, RESCALE, COLUMNS = range(4)
    SCALE, UNSCALE, STARTS = range(3)  # within a column; STARTS has one number a level


class Derivative(NamedTuple):
    """The direction of a derivative, as the change of each decay."""

    decay: float
    match_decay: float


@lru_cache(maxsize=256)
def program(
    recurrence: Recurrence,
    longest: int,
    precision: Precision,
    machine: Machine,
    derivative: Derivative | None = None,
    each_length: bool = False,
    lost_bits: int = 0,
) -> Program | None:
    """The program for items up to `longest`, or None if its constants fit no float of this precision.

    With `each_length`, total i is K_(i+1) of `Recurrence`, without its coefficient. `lost_bits` is how far below 1
    soft matches can take an item's K_n(x, x).
    """
    g, feeds_back = recurrence.decay, recurrence.feeds_back(longest)
    weights = recurrence.coefficients(1 if feeds_back else longest)
    lengths = np.arange(1, len(weights) + 1)
    if each_length:
        weights = Wide.of(lengths == len(lengths))
    counted = weights.exponent[weights.mantissa != 0]
    exponent = int(counted.min()) - UNIT[precision] - lost_bits
    spare_bits = WEIGHT_BITS[precision] - np.ptp(counted) - lost_bits
    if spare_bits < 0:
        return None

    dual, levels, bits = derivative is not None, len(weights), -math.log2(g) if g else math.inf
    held = levels if levels == 1 or (precision != "wide" and levels <= machine.registers - 4) else 0
    weighted = len(counted) > 1
    variant = Variant(
        machine, precision, held, weighted, feeds_back, False, bool(recurrence.similarity), dual, each_length
    )
    period = int(min(COLUMN_BITS[precision] / max(bits, 1e-9), DUAL_PERIOD if dual else LONGEST_PERIOD))
    period -= period % variant.strip
    if period and levels * bits <= min(spare_bits, 900) and (not dual or g >= 0.05):
        variant = variant._replace(scaled=True)
    else:
        period = variant.strip

    # Each constant is factor · decay^power · match_decay^(2 · matches). In the scaled form every step from one
    # level to the next gains a factor of decay, which the start weights take back in advance.
    step, columns = int(variant.scaled), np.arange(period)[:, None]

    def table(
        first: list[float], scale: np.ndarray | float, unscale: np.ndarray | float, starts: np.ndarray
    ) -> np.ndarray:
        parts = [np.broadcast_to(part, (period, width)) for part, width in ((scale, 1), (unscale, 1), (starts, levels))]
        return np.concatenate([first, np.hstack(parts).ravel()])

    links = lengths[::-1] - 1
    powers = table([1, -step, step * period], -step * columns, step * columns, -step * (columns + links))
    matches = table([0, 1, 0], 0, 0, (links + 1) * (not each_length))
    gain = Wide.of(recurrence.match_decay) ** 2 if feeds_back else Wide.of(0.0)
    factors = Wide.of(
        table([1, float(gain.mantissa), 1], 1, 1, weights.mantissa[::-1]),
        table([0, int(gain.exponent), 0], 0, 0, weights.exponent[::-1] - exponent),
    )
    numbers = [factors * _power(g, powers)]
    if derivative is not None:
        by_decay = Wide.of(derivative.decay * powers) * factors * _power(g, powers - (powers != 0))
        by_match = Wide.of(2 * derivative.match_decay * matches) * numbers[0] / Wide.of(recurrence.match_decay)
        numbers.append(by_decay + by_match)
    with np.errstate(over="ignore"):
        constants = np.stack([part for x in numbers for part in _parts(x, precision)], axis=1).astype(variant.dtype)
    return Program(variant, levels, period, constants.ravel(), exponent)


def _power(base: float, powers: np.ndarray) -> Wide:
    return Wide.of(base) ** np.maximum(powers, 0) / Wide.of(base) ** np.maximum(-powers, 0)


def _parts(numbers: Wide, precision: Precision) -> list[np.ndarray]:
    if precision == "wide":
        return [numbers.mantissa, np.where(numbers.mantissa, numbers.exponent, ZERO_EXPONENT)]
    return [numbers.floats()]
