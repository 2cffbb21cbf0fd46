"""The substring kernel, of which the spectrum kernel is one length."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.lengths import Length, Lengths, check_length
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Items
from gapkernel.encoding.sequences import Sequences, Tokenizer, check_tokenizer, encode_sequences
from gapkernel.engines.substring import explaining
from gapkernel.engines.substring.engine import substring_engine
from gapkernel.engines.substring.features import list_substrings, substring_map
from gapkernel.engines.substring.sketch import sketch_substrings
from gapkernel.engines.substring.spectrum import Spectrum
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.parameters import check_flag, check_number
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.embedding import embed

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Substring(Kernel):
    """K(s, t) = Σ_u decay^(2 · len(u)) · count_u(s) · count_u(t), over contiguous u.

    Args:
        length: n for substrings of exactly n symbols (the spectrum kernel), (low, high), {n: weight} or "all".
        decay: the factor for each symbol of a substring, up to 1.
        binary: count a substring once, however often an item has it.
        tokenizer: None for characters, "words" to split at whitespace, or a function. It applies to str items.
        normalize: divide by sqrt(K(s, s) · K(t, t)).
    """

    length: Length = "all"
    _: KW_ONLY
    decay: float = 1.0
    binary: bool = False
    tokenizer: Tokenizer = None
    normalize: bool = True

    _attribution = staticmethod(explaining.attribution)
    _contributions = staticmethod(explaining.contributions_of)

    def __post_init__(self) -> None:
        self._set(
            length=check_length("length", self.length),
            decay=check_number("decay", self.decay, most=1),
            binary=check_flag("binary", self.binary),
            tokenizer=check_tokenizer(self.tokenizer),
            normalize=check_flag("normalize", self.normalize),
        )

    @property
    def _spectrum(self) -> Spectrum:
        return Spectrum(Lengths.of(self.length), self.decay, self.binary)

    def _encode(self, items: Items, name: str) -> Sequences:
        return encode_sequences(items, self.tokenizer, name)

    def _raw_engine(self, rows: Sequences, columns: Sequences, options: Options) -> Engine:
        return substring_engine(self._spectrum, rows, columns, options)

    def _raw_feature_map(self, items: Sequences, options: Options) -> FeatureMap | None:
        return substring_map(self._spectrum, items, options)

    def _features(self, items: Sequences, scale: Wide) -> tuple[csr_array, list[Any]]:
        return list_substrings(self._spectrum, items, scale)

    def _sketch(self, items: Sequences, dim: int, seed: int, options: Options) -> np.ndarray:
        return embed(sketch_substrings(self._spectrum, items, dim, seed), self.normalize, options)
