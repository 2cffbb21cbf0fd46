"""The substring kernel, of which the spectrum kernel is one length."""

from __future__ import annotations

from dataclasses import KW_ONLY

import numpy as np

from gapkernel.backends.growth import ONCE, SMALLER, SUMMED
from gapkernel.core.engine import Engine
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.kernel import Explainer, Listed, Scale
from gapkernel.core.lengths import Length, Lengths, check_length
from gapkernel.core.options import Options
from gapkernel.encoding.alphabet import Symbols
from gapkernel.encoding.sequences import Sequences, Tokenizer
from gapkernel.engines.sketches import sketch_substrings
from gapkernel.engines.substring import explaining
from gapkernel.engines.substring.engines import Spectrum, StrandsEngine, substring_engine
from gapkernel.engines.substring.features import list_substrings, substring_map
from gapkernel.kernels.sequence_kernel import SequenceKernel
from gapkernel.kernels.value import check_choice, check_number, parameter


class Substring(SequenceKernel):
    """K(s, t) = Σ_u decay^(2 · len(u)) · count_u(s) · count_u(t), over contiguous u.

    Args:
        length: n for substrings of exactly n symbols (the spectrum kernel), (low, high), {n: weight} or "all".
        decay: the factor for each symbol of a substring, up to 1.
        binary: count a substring once, however often an item has it.
        intersection: take the smaller of the two counts in place of their product (Ionescu and Popescu).
        tokenizer: None for characters, "words" to split at whitespace, "smiles", or a function. It applies to strings.
        ignore_case: read every token in lower case.
        alphabet: the symbols that count. If None, any symbol does, or "ACGT" with `reverse_complement`.
        reverse_complement: add the value of s with the other strand of t.
        unknown: "error" to refuse a symbol outside the alphabet, or "skip" to drop the substrings that hold one.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> gk.Substring(2, normalize=False).pair("aaaa", "aaa")
    6.0
    >>> gk.Substring(2, intersection=True, normalize=False).pair("aaaa", "aaa")
    2.0
    >>> gk.Substring(3, reverse_complement=True, normalize=False).pair("AACG", "CGTT")
    2.0
    """

    length: Length = parameter("all", check_length)
    _: KW_ONLY
    decay: float = parameter(1.0, check_number, most=1)
    binary: bool = False
    intersection: bool = False
    tokenizer: Tokenizer = None
    ignore_case: bool = False
    alphabet: Symbols | None = None
    reverse_complement: bool = False
    unknown: str = parameter("error", check_choice, among=("error", "skip"))
    normalize: bool = True

    _explainer = Explainer(explaining.contributions_of, explaining.attribution)
    _falls_back = True

    @property
    def _spectrum(self) -> Spectrum:
        repeats = ONCE if self.binary else SMALLER if self.intersection else SUMMED  # the smaller of 1 and 1 is 1
        return Spectrum(Lengths.of(self.length), self.decay, repeats)

    def _raw_engine(self, rows: Sequences, columns: Sequences, options: Options) -> Engine:
        if alphabet := self._alphabet:
            return StrandsEngine(self._spectrum, alphabet, rows, columns, options)
        return substring_engine(self._spectrum, rows, columns, options)

    def _raw_feature_map(self, items: Sequences, options: Options) -> FeatureMap | None:
        return substring_map(self._spectrum, self._alphabet, items, options)

    def _features(self, items: Sequences, scale: Scale) -> Listed:
        return list_substrings(self._spectrum, self._alphabet, items, scale)

    def _sketch(self, items: Sequences, dim: int, seed: int, options: Options) -> np.ndarray:
        if self._alphabet or self._spectrum.repeats == SMALLER:
            raise self._unsupported("sketch")
        return sketch_substrings(self._spectrum, items, dim, seed).array(self.normalize, options)
