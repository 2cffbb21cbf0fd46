"""The kernels of LS-GKM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, Literal

from gapkernel.cached import cached_property
from gapkernel.encoding.collection import Items
from gapkernel.encoding.sequences import Sequences, Token, encode_sequences
from gapkernel.encoding.windows import MOST_BASES
from gapkernel.engines.windows.weighting import CappedMismatches, Center
from gapkernel.kernels.value import check_choice, check_number, check_whole, parameter
from gapkernel.kernels.window_kernel import WindowKernel

BASES = ("A", "C", "G", "T")
ESTIMATES = (None, "full", "truncated")
MOST_PEAK = 255  # a position weight is held in a byte, as in LS-GKM


def _check_center(name: str, center: Any) -> tuple[int, float]:
    if isinstance(center, str | bytes) or not isinstance(center, Sequence) or len(center) != 2:
        raise TypeError(f"{name} must be None or LS-GKM's (M, H), such as (50, 50), not {center!r}")
    return check_whole(f"the M of {name}", center[0], most=MOST_PEAK), check_number(f"the H of {name}", center[1])


class LSGKM(WindowKernel):
    """K(s, t) = Σ p_i · q_j · w(d), over each window i of s and each window j of both strands of t.

    d is the Hamming distance of the two windows, and w(d) is 0 above `mismatches`. The items are DNA in either case.
    The defaults are those of LS-GKM. Its -t 3 and -t 5 are `.rbf(gamma)` of its -t 2 and -t 4. The cap on mismatches
    makes the kernel slightly indefinite, so it has no `features`.

    Args:
        length: the number of bases in a window, at most 31.
        informative: the number of positions that must match, from 1 to `length`.
        mismatches: the largest distance at which two windows count, from 0 to `length`.
        estimate: how w is found. None counts shared gapped k-mers, w(d) = C(length − d, informative), as -t 0 does.
            "full" and "truncated" first estimate the counts of whole windows from those, as -t 1 and -t 2 do.
        center: (M, H) to weigh window i of n by min(M, ⌊M · 2^(−|⌊n/2⌋ − i| / H) + 1⌋), as -t 4 does. M is a whole
            number up to 255. With None, p and q are 1.
        reverse_complement: add K(s, reverse complement of t).
        unknown: what becomes of a letter other than A, C, G and T. "skip" drops the windows that hold it, "error"
            refuses it, and "A" reads it as A, as LS-GKM does.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> round(gk.LSGKM().pair("GATTACAGATTACA", "tgtaatctgtaatc"), 6)  # the other strand, in lower case
    1.0
    >>> gk.LSGKM(4, informative=2, mismatches=1, estimate=None, normalize=False).pair("AACG", "AATG")
    3.0
    """

    length: int = parameter(11, check_whole)
    _: KW_ONLY
    informative: int = parameter(7, check_whole)
    mismatches: int = parameter(3, check_whole, least=0)
    estimate: Literal["full", "truncated"] | None = parameter("truncated", check_choice, among=ESTIMATES)
    center: tuple[int, float] | None = parameter(None, _check_center)
    reverse_complement: bool = True
    unknown: Literal["error", "skip", "A"] = parameter("skip", check_choice, among=("error", "skip", "A"))
    normalize: bool = True

    alphabet = BASES

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.length > MOST_BASES:
            raise ValueError(f"length must be at most {MOST_BASES}, not {self.length}; GappedKmer takes longer windows")

    @cached_property
    def _weighting(self) -> CappedMismatches:
        center = Center(*self.center) if self.center else None
        return CappedMismatches(self.length, self.informative, self.mismatches, self.estimate, center=center)

    def _read(self, items: Items, name: str) -> Sequences:
        def base(token: Any) -> Token:
            letter = chr(token) if bytes in read.kinds and token in range(256) else token
            if not (isinstance(letter, str) and len(letter) == 1):
                raise TypeError(f"LSGKM reads the letters of DNA, but {name} has the token {token!r}; pass strings")
            upper = letter.upper() if letter.isascii() else letter
            return "A" if self.unknown == "A" and upper not in BASES else upper

        read = encode_sequences(items, None, name, ignore_case=True)
        spelt = read.renamed(base)
        return Sequences(spelt.codes, spelt.sizes, spelt.tokens)  # text and bytes are now alike
