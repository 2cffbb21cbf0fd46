"""The definitions of the kernels on sets and vectors: every subset and every conjunction, one by one."""

from collections import Counter
from decimal import Decimal
from itertools import combinations, product
from math import prod

import gapkernel as gk
from tests import naive


def subset_features(kernel, item):
    """{subset: φ}."""
    tokens = sorted(set(naive.tokens(kernel, item)), key=ascii)
    return {
        subset: Decimal(weight).sqrt() * Decimal(kernel.decay) ** size
        for size, weight in naive.length_weights(kernel.size, len(tokens)).items()
        for subset in combinations(tokens, size)
        if weight
    }


def conjunction_features(kernel, item):
    """{coordinates: φ}. The constant is one more coordinate, which a conjunction does not name."""
    entries = [Decimal(kernel.gamma).sqrt() * Decimal(x) for x in item] + [Decimal(kernel.coef0).sqrt()]
    orderings = Counter(tuple(sorted(chosen)) for chosen in product(range(len(entries)), repeat=kernel.degree))
    return {
        tuple(i for i in chosen if i < len(item)): Decimal(ways).sqrt() * prod(entries[i] for i in chosen)
        for chosen, ways in orderings.items()
    }


@naive.raw.register
def dot_product(kernel: gk.Subsets | gk.Polynomial, s, t):
    features = subset_features if isinstance(kernel, gk.Subsets) else conjunction_features
    left, right = features(kernel, s), features(kernel, t)
    return sum(phi * right.get(name, 0) for name, phi in left.items())
