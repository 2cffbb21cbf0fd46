"""Which compiled form of `subsequence.cu` serves a job, and the constants that it reads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gapkernel.backends.cuda.devices import C_TYPES
from gapkernel.backends.simd.cell import COLUMN_BITS
from gapkernel.engines.subsequence.cell import level_weights
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

Precision = Literal["float32", "float64"]

LANES = 32  # the threads of a warp, which is also a block
REGISTERS = 224  # of a thread's 255, what is left beside addresses and counters
LOOKUP_REGISTERS = 24  # for soft matches on their way from memory
MOST_PERIODS = 5  # in a strip; each narrower strip is compiled too, for the end of a query


class CudaVariant(NamedTuple):
    """Everything that is fixed when the kernel is compiled."""

    precision: Precision
    levels: int  # held in registers; 0 for any number of them, held in memory
    weighted: bool = False  # subsequences also start above the first level, which is how shorter lengths are counted
    all_lengths: bool = False  # one level that feeds itself counts subsequences of every length
    scaled: bool = False  # columns are scaled by powers of the decay, which saves a multiplication in each cell
    soft: bool = False  # matches are looked up in a table

    @property
    def words(self) -> int:
        """The registers that a number takes."""
        return 1 if self.precision == "float32" else 2

    @property
    def period(self) -> int:
        """Columns after which the scale returns to 1, or the rows of a patch if the levels are in memory."""
        return 8 // self.words

    @property
    def strip(self) -> int:
        """How many symbols of the query have their state in registers at once; 0 if not even a period fits."""
        if not self.levels:
            return 8
        states = self.levels - 1 + self.all_lengths
        # Beside the strip: Q of this row and the next, each phase's total and scale, and the weights.
        numbers = 2 * states + 2 * self.period + (self.levels + self.period) * self.weighted
        spare = REGISTERS - numbers * self.words - LOOKUP_REGISTERS * self.soft
        return max(0, min(spare // (states * self.words + 1) // self.period, MOST_PERIODS)) * self.period

    @property
    def macros(self) -> tuple[str, ...]:
        names = "levels", "strip", "period", "scaled", "weighted", "all_lengths", "soft"
        own = (f"{name.upper()}={getattr(self, name):d}" for name in names)
        return f"REAL={C_TYPES[self.precision]}", f"LANES={LANES}", *own


@dataclass(frozen=True, eq=False)
class CudaProgram:
    """A variant with its constants. The kernel's sums, times 2^exponent, are the values."""

    variant: CudaVariant
    levels: int
    constants: np.ndarray
    exponent: int

    def carry_size(self, height: int) -> int:
        """The numbers that a block keeps in memory for targets of up to this size."""
        variant = self.variant
        rows = height + (1 if variant.levels else variant.period + variant.strip)
        return max(rows * (self.levels - 1 + variant.all_lengths), 1) * LANES


def program(recurrence: Recurrence, longest: int, precision: Precision, lost_bits: int = 0) -> CudaProgram | None:
    """The program for `level_weights`, if there are any."""
    if (found := level_weights(recurrence, longest, precision, lost_bits)) is None:
        return None
    g, levels, soft = recurrence.decay, len(found.weights), recurrence.similarity is not None
    weighted = bool(np.count_nonzero(found.weights.mantissa) > 1)
    variant = CudaVariant(precision, levels, weighted, recurrence.all_lengths(longest), soft=soft)
    if not variant.strip:
        variant = CudaVariant(precision, 0, soft=soft)
    elif found.scalable and variant.period * found.decay_bits <= COLUMN_BITS[precision]:
        variant = variant._replace(scaled=True)

    # In the scaled form each step from one level to the next multiplies a subsequence by the decay. To cancel that,
    # a subsequence of n symbols starts with weight / decay^(n − 1), and the feedback is divided by the decay.
    step, phases = g if variant.scaled else 1.0, np.arange(variant.period)
    starts = found.weights / Wide.of(step) ** np.arange(levels)
    first = [g, recurrence.match_decay**2 / step, step**variant.period]
    constants = np.concatenate([first, step**-phases, starts.floats()[::-1]])
    with np.errstate(over="ignore", under="ignore"):
        return CudaProgram(variant, levels, constants.astype(precision), found.exponent)
