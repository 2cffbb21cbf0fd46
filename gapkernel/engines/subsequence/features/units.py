"""Units in which the listed features of an item fit a float."""

from __future__ import annotations

import numpy as np

from gapkernel.backends.listing.lister import root_weights, unit_exponents
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

SHORT = 256  # symbols; such an item has under 2^256 occurrences, so the square of their count fits a float


def has_plain_units(recurrence: Recurrence, longest: int) -> bool:
    """Whether an item's size alone gives its unit. Otherwise that takes its self-value."""
    return not recurrence.weighted and (longest <= SHORT or recurrence.max_gaps is not None)


def plain_units(recurrence: Recurrence, sizes: np.ndarray) -> Wide:
    roots = root_weights(recurrence.lengths, recurrence.match_decay, int(sizes.max(initial=0)))
    return Wide.of(1.0, unit_exponents(roots, sizes))
