"""The gap-weighted subsequence kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np

from gapkernel.backends.listing.lister import named_features
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.kernel import Explainer, Listed, Scale
from gapkernel.core.lengths import Length, Lengths, check_length
from gapkernel.core.options import Options
from gapkernel.encoding.sequences import Sequences, Token, Tokenizer, encode_pair
from gapkernel.encoding.similarity import Similarity, check_similarity, check_token_weights, warn_if_uncovered
from gapkernel.engines.sketches import sketch_subsequences
from gapkernel.engines.subsequence import explaining
from gapkernel.engines.subsequence.choices import subsequence_engine
from gapkernel.engines.subsequence.derivatives import CpuDerivatives
from gapkernel.engines.subsequence.feature_maps import subsequence_map
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.engines.subsequence.small_jobs import short_pair
from gapkernel.engines.subsequence.sparse import SubsequenceLister
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.sequence_kernel import SequenceKernel
from gapkernel.kernels.value import check_number, check_whole, parameter


class Subsequence(SequenceKernel):
    """K(s, t) = Σ_u φ_u(s) · φ_u(t), over subsequences u, contiguous or not (Lodhi et al. 2002).

    φ_u(s) sums match_decay^len(u) · decay^(symbols skipped) over the ways to spell u in s.

    Args:
        length: n for subsequences of exactly n symbols, (low, high), {n: weight} or "all".
        decay: the factor for each skipped symbol, up to 1. It may be 0 if `match_decay` is given.
        match_decay: the factor for each matched symbol; `decay` if None.
        max_gaps: count only the occurrences that skip at most this many symbols in all. Features are then few, so
            products and models take time linear in the corpus.
        tokenizer: None for characters, "words" to split at whitespace, "smiles" for atoms and bonds, or a function.
            It applies to str items.
        similarity: soft matches between tokens.
        match_weights: {token: factor}, 1 where absent. A matched token weighs match_decay times its factor.
        gap_weights: the same for skipped tokens, which weigh decay times their factor. That must be at most 1.
        ignore_case: read all tokens in lower case, those of `similarity` and of the weights included.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> gk.Subsequence(2, normalize=False).pair("cat", "car")
    0.0625
    >>> gk.Subsequence(2, match_weights={"c": 2}, normalize=False).pair("cat", "car")
    0.25
    """

    length: Length = parameter(3, check_length)
    _: KW_ONLY
    decay: float = 0.5
    match_decay: float | None = parameter(None, check_number, most=1)
    max_gaps: int | None = parameter(None, check_whole, least=0)
    tokenizer: Tokenizer = None
    similarity: Similarity | None = parameter(None, check_similarity, fields=True)
    match_weights: Mapping[Token, float] | None = parameter(None, check_token_weights)
    gap_weights: Mapping[Token, float] | None = parameter(None, check_token_weights)
    ignore_case: bool = False
    normalize: bool = True

    _explainer = Explainer(explaining.contributions_of, explaining.attribution)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(decay=check_number("decay", self.decay, most=1, zero=self.match_decay is not None))
        if self.max_gaps is not None and self.similarity is not None:
            raise ValueError("max_gaps counts listed features, which soft matches do not have; leave out one of them")
        for token, factor in (self.gap_weights or {}).items():
            if self.decay * factor > 1 + 1e-15:  # so that a factor of 1 / decay passes, however it was rounded
                raise ValueError(
                    f"a skipped token weighs at most 1, but decay · gap_weights[{token!r}] is {self.decay * factor:g}; "
                    f"lower that weight, or the decay"
                )

    def pair(self, s: Any, t: Any) -> float:
        # Two short items take less time than planning a matrix would, so they skip the tiles.
        options = self._resolve({})
        on_cpu = options.dtype == "float64" and options.device in ("auto", "cpu") and options.engine != "features"
        plain = self.similarity is None and self.max_gaps is None and not self._recurrence.weighted
        encoded = encode_pair(s, t, self.tokenizer, self.ignore_case) if on_cpu and plain else None
        value = None if encoded is None else short_pair(self._recurrence, *encoded, self.normalize)
        return super().pair(s, t) if value is None else value

    pair.__doc__ = Kernel.pair.__doc__

    @cached_property
    def _recurrence(self) -> Recurrence:
        by_token: list[Any] = [self.similarity, self.match_weights, self.gap_weights]
        if self.ignore_case:
            by_token = [None if parameter is None else parameter.folded() for parameter in by_token]
        recurrence = Recurrence(Lengths.of(self.length), self.decay, self.match_decay or self.decay, *by_token)
        return replace(recurrence, max_gaps=self.max_gaps)

    def _raw_engine(self, rows: Sequences, columns: Sequences, options: Options) -> Engine:
        if options.wrt:
            return CpuDerivatives(self._recurrence, self.match_decay is None, self.normalize, rows, columns, options)
        return subsequence_engine(self._recurrence, rows, columns, options)

    def _raw_feature_map(self, items: Sequences, options: Options) -> FeatureMap | None:
        return subsequence_map(self._recurrence, items, options)

    def _check_tokens(self, rows: Sequences, columns: Sequences) -> None:
        recurrence = self._recurrence
        if recurrence.similarity is not None:
            recurrence.similarity.check_tokens(rows.tokens, columns.tokens)
        for name in ("match_weights", "gap_weights"):
            if (weights := getattr(recurrence, name)) is not None:
                warn_if_uncovered(name, weights, rows.tokens, columns.tokens)

    def _continuous(self) -> list[str]:
        present = {"length": isinstance(self.length, Mapping), "decay": True, "match_decay": self.match_decay}
        return [name for name in present if present[name] and self.max_gaps is None]

    def _features(self, items: Sequences, scale: Scale) -> Listed:
        if self.similarity is not None:
            raise self._unsupported("features")
        return named_features(SubsequenceLister(self._recurrence, items.tokens), items, scale, "a shorter length")

    def _sketch(self, items: Sequences, dim: int, seed: int, options: Options) -> np.ndarray:
        if self.similarity is not None or self.max_gaps is not None:
            raise self._unsupported("sketch")
        return sketch_subsequences(self._recurrence, items, dim, seed).array(self.normalize, options)
