"""The kernel that counts shared subsets of words."""

from __future__ import annotations

from collections import Counter
from dataclasses import KW_ONLY
from decimal import Decimal
from itertools import combinations, islice
from typing import Any

from gapkernel.backends.growth import UNBOUNDED
from gapkernel.backends.listing.sparse_map import sparse_map
from gapkernel.core.engine import Engine
from gapkernel.core.feature_map import FeatureMap, check_listable, stack_rows
from gapkernel.core.kernel import Explainer, Listed, Scale, shared_contributions
from gapkernel.core.lengths import Length, Lengths, check_length
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Items
from gapkernel.encoding.sequences import Tokenizer
from gapkernel.encoding.sets import Sets, encode_sets
from gapkernel.engines.subsets import SubsetLister, SubsetsEngine, SubsetSums
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.value import check_number, parameter
from gapkernel.numerics.wide import Wide, to_decimals, to_wide, unbounded


class Subsets(Kernel):
    """K(s, t) = Σ_j decay^(2j) · C(c, j) over the sizes j, where c distinct tokens are in both items.

    The features are the subsets of an item's tokens. With the defaults, the raw value is 2^c − 1.

    Args:
        size: j for subsets of exactly j tokens, (low, high), {j: weight} or "all".
        decay: the factor for each token of a subset, up to 1.
        tokenizer: "words" to split at whitespace, "smiles", None for characters, or a function. It applies to strings.
        ignore_case: read every token in lower case.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> gk.Subsets(2, normalize=False).pair("the cat sat down", "down sat the dog")
    3.0
    """

    size: Length = parameter("all", check_length)
    _: KW_ONLY
    decay: float = parameter(1.0, check_number, most=1)
    tokenizer: Tokenizer = "words"
    ignore_case: bool = False
    normalize: bool = True

    _explainer = Explainer(shared_contributions)

    @property
    def _sums(self) -> SubsetSums:
        return SubsetSums(Lengths.of(self.size), self.decay)

    def _encode(self, items: Items, name: str) -> Sets:
        return encode_sets(items, self.tokenizer, name, self.ignore_case)

    def _raw_engine(self, rows: Sets, columns: Sets, options: Options) -> Engine:
        return SubsetsEngine(self._sums, rows, columns, options)

    def _raw_feature_map(self, items: Sets, options: Options) -> FeatureMap | None:
        return sparse_map(SubsetLister(items.tokens, self._sums.sizes, self.decay, max_gaps=UNBOUNDED), items, options)

    def _features(self, items: Sets, scale: Scale) -> Listed:
        weights, items = self._sums.weights(items.longest), items.alphabetical()

        def row(index: int, factor: Decimal) -> dict[Any, float]:
            tokens, found = [items.tokens[code] for code in items[index].tolist()], dict[Any, float]()
            for size, weight in weights.items():
                found |= dict.fromkeys(combinations(tokens, size), float(weight.sqrt() * factor))
            return found

        with unbounded():
            count = sum(self._sums.count(size) * times for size, times in Counter(items.sizes.tolist()).items())
            check_listable(count, count * (200 + 8 * max(weights, default=0)), "a smaller size")
            return stack_rows(row(index, factor) for index, factor in enumerate(to_decimals(scale())))

    def _shared_features(self, s: Any, t: Any, top: int) -> list[tuple[Any, Wide]]:
        """The `top` subsets that add most to the raw value, with what each adds."""
        left, right = self._sides([s], [t])
        shared = sorted(set(left.tokens) & set(right.tokens), key=ascii)  # type: ignore[attr-defined]
        by_weight = sorted(self._sums.weights(len(shared)).items(), key=lambda entry: entry[1], reverse=True)
        subsets = ((subset, weight) for size, weight in by_weight for subset in combinations(shared, size))
        return [(subset, to_wide([weight])[0]) for subset, weight in islice(subsets, top)]
