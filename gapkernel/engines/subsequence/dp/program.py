"""Which variant serves a job, and the constants that it reads."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.backends.simd.cell import COLUMN_BITS, UNIT, WEIGHT_BITS, Precision, Program, Variant, constant_table
from gapkernel.backends.simd.emitter import Machine
from gapkernel.engines.subsequence.dp.cell import SubsequenceVariant
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

LONGEST_PERIOD = 256
MOST_STARTS = 2**12  # with many levels the period is cut to about this many constants, which are quick to compute
# The derivative of a column's scale cancels in the end, which magnifies the rounding by period / decay. So derivatives
# use a short period, and no scales at all below this decay.
DUAL_PERIOD, DUAL_DECAY = 16, 0.05


class Derivative(NamedTuple):
    """The direction of a derivative, as the change of each decay. A program's first has decay 1, a second 0."""

    decay: float
    match_decay: float
    held: int = 0  # this many factors of match_decay² in each term count as constants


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

    `each_length` is for a recurrence of one length. `lost_bits` is how far below 1 soft matches and match
    weights can take K_n(x, x).
    """
    all_lengths = recurrence.all_lengths(longest)
    weights = recurrence.coefficients(1 if all_lengths else longest)
    levels, counted = len(weights), weights.exponent[weights.mantissa != 0]
    spare_bits = WEIGHT_BITS[precision] - np.ptp(counted) - lost_bits
    if spare_bits < 0:
        return None
    held = levels == 1 or (precision != "wide" and levels <= machine.registers - 4)
    soft, shortest = recurrence.similarity is not None, int(np.flatnonzero(weights.mantissa)[0]) + 1
    variant = SubsequenceVariant(
        machine=machine,
        precision=precision,
        soft=soft,
        match_weights=recurrence.match_weights is not None and not soft,  # a table of soft matches includes them
        gap_weights=recurrence.gap_weights is not None,
        derivatives=len(derivatives),
        levels=levels * held,
        later_starts=levels - shortest if held else int(levels > shortest),
        all_lengths=all_lengths,
        each_length=each_length,
    )

    bits = -math.log2(recurrence.decay) if recurrence.decay else math.inf
    period = int(min(COLUMN_BITS[precision] / max(bits, 1e-9), DUAL_PERIOD if derivatives else LONGEST_PERIOD))
    period = min(period, max(MOST_STARTS // levels, 16))
    period -= period % variant.strip
    scalable = not variant.gap_weights and (not derivatives or recurrence.decay >= DUAL_DECAY)
    if scalable and period and levels * bits <= min(spare_bits, 900):
        variant = replace(variant, scaled=True)
    else:
        period = variant.strip
    exponent = int(counted.min()) - UNIT[precision] - lost_bits
    numbers = _numbers(recurrence, variant, period, Wide.of(weights.mantissa, weights.exponent - exponent), derivatives)
    return Program(
        variant=variant,
        levels=levels,
        states=levels - 1 + all_lengths,
        totals=levels if each_length else 1,
        period=period,
        constants=constant_table(numbers, variant),
        exponent=exponent,
    )


def _numbers(
    recurrence: Recurrence, variant: Variant, period: int, weights: Wide, derivatives: tuple[Derivative, ...]
) -> list[Wide]:
    """The table and its derivatives. Each number but LEAK is a multiple of decay^power · match_decay^(2 · matches)."""
    g, step, columns = recurrence.decay, int(variant.scaled), np.arange(period)[:, None]

    def table(first: list[float], scale: ArrayLike, unscale: ArrayLike, starts: ArrayLike) -> np.ndarray:
        """`first` holds RESCALE, DECAY, FEEDBACK, ONE and LEAK."""
        parts = (scale, 1), (unscale, 1), (starts, len(weights))
        return np.append(first, np.hstack([np.broadcast_to(part, (period, width)) for part, width in parts]))

    # In the scaled form each link from one level to the next gains a factor of decay; the starts take it back.
    links = np.arange(len(weights))[::-1]
    powers = table([step * period, 1, -step, 0, 0], -step * columns, step * columns, -step * (columns + links))
    feedback = Wide.of(recurrence.match_decay) ** 2
    factors = Wide.of(
        table([1, 1, float(feedback.mantissa), 1, 1 - g], 1, 1, weights.mantissa[::-1]),
        table([0, 0, int(feedback.exponent), 0, 0], 0, 0, weights.exponent[::-1]),
    )
    numbers = [factors * _power(g, powers)]
    for change, match_change, held in derivatives:
        matches = table([0, 0, 1, 0, 0], 0, 0, links + 1 - held)
        by_decay = Wide.of(change * powers) * factors * _power(g, powers - (powers != 0))
        by_match = Wide.of(2 * match_change * matches) * numbers[0] / Wide.of(recurrence.match_decay)
        numbers.append(by_decay + by_match + Wide.of(table([0, 0, 0, 0, -change], 0, 0, 0)))
    return numbers


def _power(base: float, powers: np.ndarray) -> Wide:
    return Wide.of(base) ** np.maximum(powers, 0) / Wide.of(base) ** np.maximum(-powers, 0)
