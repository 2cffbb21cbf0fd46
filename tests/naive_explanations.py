"""Explanations by their definition: every occurrence is listed, and shares its weight among its matched positions."""

from collections import Counter
from itertools import combinations, product
from math import prod

import numpy as np

import gapkernel as gk
from tests import naive


def explain(kernel, s, t):
    """({feature: contribution}, left, right)."""
    s, t = naive.tokens(kernel, s), naive.tokens(kernel, t)
    occurrences = {
        gk.Subsequence: subsequences,
        gk.Substring: substrings,
        gk.Mismatch: mismatches,
        gk.GappedKmer: gapped_kmers,
    }[type(kernel)]
    scale = 1.0
    if kernel.normalize:
        squares = prod(sum(weight for _, weight, _, _ in occurrences(kernel, x, x)) for x in (s, t))
        scale = squares**-0.5 if squares > 0 else 0.0
    features, left, right = Counter(), np.zeros(len(s)), np.zeros(len(t))
    for feature, weight, in_s, in_t in occurrences(kernel, s, t):
        features[feature] += scale * weight
        left[list(in_s)] += scale * weight / len(in_s)
        right[list(in_t)] += scale * weight / len(in_t)
    return {feature: value for feature, value in features.items() if value}, left, right


def subsequences(kernel, s, t):
    matches = {(a, b): naive.match(kernel.similarity, a, b) for a in set(s) for b in set(t)}
    for n, weight in naive.length_weights(kernel.length, min(len(s), len(t))).items():
        for in_s, in_t in product(combinations(range(len(s)), n), combinations(range(len(t)), n)):
            if match := prod(matches[s[a], t[b]] for a, b in zip(in_s, in_t, strict=True)):
                decays = naive.occurrence_weight(kernel, s, in_s) * naive.occurrence_weight(kernel, t, in_t)
                yield tuple(s[a] for a in in_s), weight * match * decays, in_s, in_t


def substrings(kernel, s, t):
    for n, weight in naive.length_weights(kernel.length, min(len(s), len(t))).items():
        left, right = ([x[a : a + n] for a in range(len(x) - n + 1)] for x in (s, t))
        for (a, u), (b, v) in product(enumerate(left), enumerate(right)):
            if u == v:
                copies = left.count(u) * right.count(u) if kernel.binary else 1
                yield u, weight * kernel.decay ** (2 * n) / copies, range(a, a + n), range(b, b + n)


def windows(kernel, item, both_strands):
    """Each window as its symbols and their positions."""
    alphabet, n = kernel.alphabet or ("ACGT" if kernel.reverse_complement else item), kernel.length
    for a in range(len(item) - n + 1):
        if all(symbol in alphabet for symbol in item[a : a + n]):
            yield item[a : a + n], range(a, a + n)
            if both_strands:
                yield tuple("TGCA"["ACGT".index(x)] for x in item[a : a + n][::-1]), range(a + n - 1, a - 1, -1)


def gapped_kmers(kernel, s, t):
    for (u, in_s), (v, in_t) in product(windows(kernel, s, False), windows(kernel, t, kernel.reverse_complement)):
        for kept in combinations(range(kernel.length), kernel.informative):
            if all(u[i] == v[i] for i in kept):
                feature = tuple(u[i] if i in kept else None for i in range(kernel.length))
                yield feature, 1, [in_s[i] for i in kept], [in_t[i] for i in kept]


def mismatches(kernel, s, t):
    def near(item, both_strands, word):
        for symbols, positions in windows(kernel, item, both_strands):
            matched = [a for a, x, y in zip(positions, symbols, word, strict=True) if x == y]
            if len(matched) >= kernel.length - kernel.mismatches:
                yield matched or positions

    for word in product(kernel.alphabet or "ACGT", repeat=kernel.length):
        for in_s, in_t in product(near(s, False, word), near(t, kernel.reverse_complement, word)):
            yield word, 1, in_s, in_t


def assert_explains(kernel, s, t, top):
    features, left, right = explain(kernel, s, t)
    found = kernel.explain(s, t, top=top)
    noise = 1e-12 * (np.abs(left).sum() + kernel.normalize)
    np.testing.assert_allclose(found.left, left, rtol=0, atol=noise)
    np.testing.assert_allclose(found.right, right, rtol=0, atol=noise)
    assert abs(found.value - kernel.pair(s, t)) <= 20 * noise
    best = [value for value in sorted(features.values(), reverse=True) if abs(value) > noise][:top]
    listed = [value for _, value in found.features if abs(value) > noise]
    np.testing.assert_allclose(listed, best, rtol=0, atol=noise)
    assert len(dict(found.features)) == len(found.features)
    assert all(abs(features.get(feature, 0) - value) <= noise for feature, value in found.features)


def assert_attributes(kernel, s, Y):
    weights = np.array([1.5, -2.0, 0.0, 0.25])[: len(Y)]
    parts = np.array([explain(kernel, s, t)[1] for t in Y]).reshape(len(Y), len(naive.tokens(kernel, s)))
    noise = 1e-12 * (np.abs(parts).sum() + kernel.normalize)
    np.testing.assert_allclose(kernel.attribute(s, Y, weights), weights @ parts, rtol=0, atol=noise)
