"""The forms in which the sweep is compiled."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Literal

from gapkernel.backends.simd.emitter import Machine

Precision = Literal["float32", "float64", "wide"]
WIDEST_STRIP = 6  # AVX-512 has seven mask registers


@dataclass(frozen=True)
class Variant:
    """Everything that is fixed when the sweep is compiled."""

    machine: Machine
    precision: Precision
    levels: int  # held in registers; 0 for any number of them, held in memory
    weighted: bool  # subsequences also start above the first level, which is how shorter lengths are counted
    all_lengths: bool
    soft: bool
    derivatives: int  # how many every number carries
    each_length: bool  # a total for every level, not only the last
    scaled: bool = False  # column j holds its state times decay^−j, which saves multiplying Q by the decay

    @cached_property
    def dtype(self) -> str:
        return "float32" if self.precision == "float32" else "float64"

    @cached_property
    def lanes(self) -> int:
        return self.machine.lanes(self.dtype)

    @cached_property
    def parts(self) -> int:
        return (1 + (self.precision == "wide")) * (1 + self.derivatives)

    @cached_property
    def strip(self) -> int:
        """How many symbols of the query have their state in registers at once."""
        if self.precision == "wide" or self.each_length:
            return 1
        if not self.levels:
            return 4 // self.parts
        # A column holds its states, its total and, without mask registers, its match.
        column = self.levels * self.parts + (not self.machine.masks) + self.all_lengths * (1 + self.parts)
        spare = self.machine.registers - 2 * self.parts - 2 * self.machine.masks
        return max(1, min(spare // column, WIDEST_STRIP))

    @property
    def fused(self) -> bool:
        """Whether a hard match is a factor of 0 or 1 in an FMA, and not a mask before an addition."""
        return self.strip > 1

    @cached_property
    def name(self) -> str:
        machine, precision, *numbers = astuple(self)
        return "_".join([precision, *(str(int(number)) for number in (*machine, *numbers))])
