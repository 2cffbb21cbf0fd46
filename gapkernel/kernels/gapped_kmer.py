"""The gapped k-mer kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, Literal

from gapkernel.cached import cached_property
from gapkernel.encoding.alphabet import Symbols
from gapkernel.engines.windows.diagonals import MOST_LENGTH
from gapkernel.engines.windows.weighting import Gaps
from gapkernel.kernels.value import check_choice, check_whole, parameter
from gapkernel.kernels.window_kernel import WindowKernel


class GappedKmer(WindowKernel):
    """K(s, t) = Σ C(length − d, informative), over pairs of windows at Hamming distance d (Ghandi et al. 2014).

    A feature is a window with all but `informative` of its positions left open.

    Args:
        length: the number of symbols in a window.
        informative: the number of positions that must match, from 1 to `length`.
        alphabet: the symbols that items may hold, as a string or a list of tokens; None for any.
        reverse_complement: add K(s, reverse complement of t). The alphabet is then "ACGT", by default, or "ACGU".
        unknown: "error" refuses a symbol outside the alphabet, and "skip" drops the windows that hold it.
        ignore_case: read upper and lower case as one symbol.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> gk.GappedKmer(3, informative=2, normalize=False).pair("ACG", "ATG")  # they share A.G
    1.0
    """

    length: int = parameter(10, check_whole, most=MOST_LENGTH)
    _: KW_ONLY
    informative: int = parameter(6, check_whole)
    alphabet: Symbols | None = None
    reverse_complement: bool = False
    unknown: Literal["error", "skip"] = parameter("error", check_choice, among=("error", "skip"))
    ignore_case: bool = False
    normalize: bool = True

    @classmethod
    def _from_stored(cls, parameters: Mapping[str, Any]) -> Mapping[str, Any]:
        """Stored kernels may have unknown="skip" with no alphabet, which had the values of the default."""
        has_alphabet = parameters.get("alphabet") is not None or parameters.get("reverse_complement")
        return parameters if has_alphabet else {**parameters, "unknown": "error"}

    @cached_property
    def _weighting(self) -> Gaps:
        return Gaps(self.length, self.informative)
