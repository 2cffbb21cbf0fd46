"""The weighted degree kernel."""

from __future__ import annotations

from dataclasses import KW_ONLY

from gapkernel.advice import advice
from gapkernel.backends.listing.lister import Lister, named_features
from gapkernel.core.engine import Engine
from gapkernel.core.errors import UnsupportedError
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.kernel import Explainer, Listed, Scale
from gapkernel.core.lengths import Lengths
from gapkernel.core.options import Options
from gapkernel.encoding.sequences import Sequences, Tokenizer
from gapkernel.engines.weighted_degree import explaining
from gapkernel.engines.weighted_degree.engine import MOST_LENGTH, AlignedRuns
from gapkernel.engines.weighted_degree.feature_map import TrieMap
from gapkernel.kernels.sequence_kernel import SequenceKernel
from gapkernel.kernels.value import check_whole, parameter


class WeightedDegree(SequenceKernel):
    """K(s, t) = Σ_k β_k Σ_{i, j} δ(i − j) · [s[i : i + k] = t[j : j + k]], over whole substrings.

    k runs from 1 to `length`, and β_k = 2 (length − k + 1) / (length · (length + 1)). δ(0) = 1, and δ(d) = 1 / (2 |d|)
    up to `shift`. It is for items that are aligned at their starts, such as splice sites or variants of one protein.

    Args:
        length: the longest substring that counts, which is known as the degree.
        shift: the farthest that a shared substring may lie from its position in the other item.
        tokenizer: None for characters, "words", "smiles", or a function from a string to its tokens.
        ignore_case: read upper and lower case as one symbol.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> gk.WeightedDegree(3, shift=2, normalize=False).pair("GATTACA", "ATTACCA")
    4.375
    """

    length: int = parameter(20, check_whole, most=MOST_LENGTH)
    _: KW_ONLY
    shift: int = parameter(0, check_whole, least=0)
    tokenizer: Tokenizer = None
    ignore_case: bool = False
    normalize: bool = True

    _explainer = Explainer(explaining.contributions_of, explaining.attribution)

    def _raw_engine(self, rows: Sequences, columns: Sequences, options: Options) -> Engine:
        return AlignedRuns(self.length, self.shift, rows, columns, options)

    def _raw_feature_map(self, items: Sequences, options: Options) -> FeatureMap | None:
        return None if self.shift else TrieMap(self.length, items, options)

    def _features(self, items: Sequences, scale: Scale) -> Listed:
        if self.shift:
            raise UnsupportedError(advice(f"features is not available for {self!r}", "it needs $shift", shift=0))
        weights = dict(enumerate(explaining.length_weights(self.length).tolist(), 1))
        lister = Lister(items.tokens, Lengths.of(weights), anchored=True)
        return named_features(lister, items, scale, "a smaller length")
