"""The whole matrix, wherever `out` says it goes."""

from __future__ import annotations

from typing import Any

from gapkernel.blocks import Bound
from gapkernel.settings import Options
from gapkernel.tiles.array import fill_array


def matrix(bound: Bound, out: Any, options: Options, kernel: object) -> Any:
    """`kernel` is only described, in the attributes of a stored matrix."""
    return fill_array(bound, out, options)
