"""The mismatch kernel."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Literal

from gapkernel.cached import cached_property
from gapkernel.encoding.alphabet import Symbols
from gapkernel.engines.windows.diagonals import MOST_LENGTH
from gapkernel.engines.windows.weighting import Substitutions
from gapkernel.kernels.value import check_choice, check_whole, parameter
from gapkernel.kernels.window_kernel import WindowKernel


class Mismatch(WindowKernel):
    """K(s, t) = Σ_u φ_u(s) · φ_u(t), over all words u of `length` symbols (Leslie et al. 2004).

    φ_u(s) counts the windows of s that differ from u in at most `mismatches` positions.

    Args:
        length: the number of symbols in a window.
        mismatches: from 0, which is the spectrum kernel, to `length`.
        alphabet: the symbols, as a string or a list of tokens. It is required, since the value depends on their number.
        reverse_complement: add K(s, reverse complement of t). The alphabet is then "ACGT", by default, or "ACGU".
        unknown: "error" refuses a symbol outside the alphabet, and "skip" drops the windows that hold it.
        ignore_case: read upper and lower case as one symbol.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> gk.Mismatch(3, alphabet="ACGT", normalize=False).pair("ACG", "ATG")  # AAG, ACG, AGG and ATG
    4.0
    """

    length: int = parameter(5, check_whole, most=MOST_LENGTH)
    _: KW_ONLY
    mismatches: int = parameter(1, check_whole, least=0)
    alphabet: Symbols | None = None
    reverse_complement: bool = False
    unknown: Literal["error", "skip"] = parameter("error", check_choice, among=("error", "skip"))
    ignore_case: bool = False
    normalize: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._alphabet is None:
            raise TypeError("Mismatch needs an alphabet, such as alphabet='ACGT': its value depends on the symbols")

    @cached_property
    def _weighting(self) -> Substitutions:
        assert self._alphabet is not None
        return Substitutions(self.length, self.mismatches, len(self._alphabet.symbols))
