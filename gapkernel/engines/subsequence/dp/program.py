"""Which variant serves a job, and the constants that it reads."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.backends.simd.emitter import Machine
from gapkernel.engines.subsequence.dp.arithmetic import ZERO_EXPONENT
from gapkernel.engines.subsequence.dp.variants import Precision, Variant
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

# A float's range in bits, as spent here. The least weight sits at 2^UNIT, far enough above the smallest float that
# what is flushed cannot matter. Column scales and larger weights climb from there; the rest is left for the values.
UNIT = {"float32": -70, "float64": -920, "wide": 0}
COLUMN_BITS = {"float32": 64, "float64": 256, "wide": 0}
WEIGHT_BITS = {"float32": 96, "float64": 1400, "wide": math.inf}
LONGEST_PERIOD = 256
DUAL_PERIOD, DUAL_DECAY = 16, 0.05  # the derivative of a column's scale cancels, losing period / decay roundings
CARRY_BYTES = 24 * 1024  # what of the first-level cache a chunk may take
TALLEST_CHUNK = 256  # also the most terms that a float32 total takes


class Constants:
    """Places in a program's table of numbers. From COLUMNS on come the numbers of each column in turn."""

    DECAY, FEEDBACK, RESCALE, ONE, LEAK, COLUMNS = range(6)  # LEAK is 1 − decay
    SCALE, UNSCALE, STARTS = range(3)  # within a column; STARTS has one number a level


class Derivative(NamedTuple):
    """The direction of a derivative, as the change of each decay. A program's first has decay 1, a second 0."""

    decay: float
    match_decay: float
    held: int = 0  # matches of each subsequence whose factor counts as constant


@dataclass(frozen=True, eq=False)
class Program:
    """A variant with its constants. The sweep's totals, times 2^exponent, are the kernel's values."""

    variant: Variant
    levels: int
    period: int  # columns after which the scale returns to 1
    constants: np.ndarray
    exponent: int

    @cached_property
    def states(self) -> int:
        return self.levels - 1 + self.variant.all_lengths

    @cached_property
    def totals(self) -> int:
        return self.levels if self.variant.each_length else 1

    @cached_property
    def chunk(self) -> int:
        """The most rows of a pack that one sweep covers."""
        row_bytes = (self.states * self.variant.parts + 1) * self.variant.machine.vector_bytes
        return min(max(CARRY_BYTES // row_bytes, 16), TALLEST_CHUNK)


@lru_cache(maxsize=256)
def program(
    recurrence: Recurrence,
    longest: int,
    precision: Precision,
    machine: Machine,
    derivatives: tuple[Derivative, ...] = (),
    each_length: bool = False,
    lost_bits: int = 0,
) -> Program | None:
    """The program for items up to `longest`, or None if its constants fit no float of this precision.

    `each_length` is for a recurrence of one length. `lost_bits` is how far below 1 soft matches can take K_n(x, x).
    """
    all_lengths = recurrence.all_lengths(longest)
    weights = recurrence.coefficients(1 if all_lengths else longest)
    levels, counted = len(weights), weights.exponent[weights.mantissa != 0]
    spare_bits = WEIGHT_BITS[precision] - np.ptp(counted) - lost_bits
    if spare_bits < 0:
        return None
    held = levels == 1 or (precision != "wide" and levels <= machine.registers - 4)
    soft = recurrence.similarity is not None
    variant = Variant(
        machine, precision, levels * held, len(counted) > 1, all_lengths, soft, len(derivatives), each_length
    )

    bits = -math.log2(recurrence.decay) if recurrence.decay else math.inf
    period = int(min(COLUMN_BITS[precision] / max(bits, 1e-9), DUAL_PERIOD if derivatives else LONGEST_PERIOD))
    period -= period % variant.strip
    if period and levels * bits <= min(spare_bits, 900) and (not derivatives or recurrence.decay >= DUAL_DECAY):
        variant = replace(variant, scaled=True)
    else:
        period = variant.strip
    exponent = int(counted.min()) - UNIT[precision] - lost_bits
    numbers = _numbers(recurrence, variant, period, Wide.of(weights.mantissa, weights.exponent - exponent), derivatives)
    constants = np.stack([part for number in numbers for part in _parts(number, precision)], axis=1)
    with np.errstate(over="ignore"):
        return Program(variant, levels, period, constants.astype(variant.dtype).ravel(), exponent)


def _numbers(
    recurrence: Recurrence, variant: Variant, period: int, weights: Wide, derivatives: tuple[Derivative, ...]
) -> list[Wide]:
    """The table and its derivatives. Each number but LEAK is a multiple of decay^power · match_decay^(2 · matches)."""
    g, step, columns = recurrence.decay, int(variant.scaled), np.arange(period)[:, None]

    def table(first: list[float], scale: ArrayLike, unscale: ArrayLike, starts: ArrayLike) -> np.ndarray:
        parts = (scale, 1), (unscale, 1), (starts, len(weights))
        return np.append(first, np.hstack([np.broadcast_to(part, (period, width)) for part, width in parts]))

    # In the scaled form each link from one level to the next gains a factor of decay; the starts take it back.
    links = np.arange(len(weights))[::-1]
    powers = table([1, -step, step * period, 0, 0], -step * columns, step * columns, -step * (columns + links))
    feedback = Wide.of(recurrence.match_decay) ** 2
    factors = Wide.of(
        table([1, float(feedback.mantissa), 1, 1, 1 - g], 1, 1, weights.mantissa[::-1]),
        table([0, int(feedback.exponent), 0, 0, 0], 0, 0, weights.exponent[::-1]),
    )
    numbers = [factors * _power(g, powers)]
    for change, match_change, held in derivatives:
        matches = table([0, 1, 0, 0, 0], 0, 0, links + 1 - held)
        by_decay = Wide.of(change * powers) * factors * _power(g, powers - (powers != 0))
        by_match = Wide.of(2 * match_change * matches) * numbers[0] / Wide.of(recurrence.match_decay)
        numbers.append(by_decay + by_match + Wide.of(table([0, 0, 0, 0, -change], 0, 0, 0)))
    return numbers


def _power(base: float, powers: np.ndarray) -> Wide:
    return Wide.of(base) ** np.maximum(powers, 0) / Wide.of(base) ** np.maximum(-powers, 0)


def _parts(numbers: Wide, precision: Precision) -> list[np.ndarray]:
    if precision == "wide":
        return [numbers.mantissa, np.where(numbers.mantissa, numbers.exponent, ZERO_EXPONENT)]
    return [numbers.floats()]
