"""The gapped k-mer kernel."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Literal

from gapkernel.encoding.alphabet import Symbols
from gapkernel.engines.windows.neighborhoods import Gaps
from gapkernel.kernels.parameters import check_whole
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
        normalize: divide by sqrt(K(s, s) · K(t, t)).
    """

    length: int = 10
    _: KW_ONLY
    informative: int = 6
    alphabet: Symbols | None = None
    reverse_complement: bool = False
    unknown: Literal["error", "skip"] = "error"
    normalize: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(informative=check_whole("informative", self.informative))
        if self.informative > self.length:
            raise ValueError(f"informative must be at most the length, {self.length}, not {self.informative}")

    @property
    def _neighborhood(self) -> Gaps:
        return Gaps(self.length, self.informative)
