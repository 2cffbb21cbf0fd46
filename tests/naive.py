"""The definitions, slow and plainly right. Every fast path is compared with these."""

from collections import Counter
from decimal import Decimal, localcontext
from functools import cache, lru_cache, singledispatch
from itertools import combinations
from math import prod

import numpy as np

import gapkernel as gk


@singledispatch
def raw(kernel, s, t):
    """K(s, t) before normalising, as any real number type. Each family of kernels registers its own."""
    raise NotImplementedError(type(kernel))


def value(kernel, s, t):
    if not getattr(kernel, "normalize", False):
        return float(raw(kernel, s, t))
    return cosine(raw(kernel, s, t), raw(kernel, s, s), raw(kernel, t, t))


def cosine(shared, left, right):
    if left <= 0 or right <= 0:
        return 0.0
    return (-1 if shared < 0 else 1) * float(shared / left * shared / right) ** 0.5


def gram(kernel, X, Y=None):
    return gram_and_own_values(kernel, X, Y)[0]


def gram_and_own_values(kernel, X, Y=None):
    """The matrix, and each row's and each column's value with itself. Each raw value is computed once."""
    items = [*X, *(() if Y is None else Y)]
    rows, columns = range(len(X)), range(0 if Y is None else len(X), len(items))
    between = cache(lambda i, j: raw(kernel, items[i], items[j]))

    def entry(i, j):
        shared = between(min(i, j), max(i, j))
        return cosine(shared, between(i, i), between(j, j)) if getattr(kernel, "normalize", False) else float(shared)

    K = np.array([[entry(i, j) for j in columns] for i in rows]).reshape(len(rows), len(columns))
    return K, *(np.array([entry(i, i) for i in side]) for side in (rows, columns))


def tokens(kernel, item):
    tokenizer = getattr(kernel, "tokenizer", None)
    if isinstance(item, str) and tokenizer is not None:
        item = item.split() if tokenizer == "words" else tokenizer(item)
    return tuple(item)


def token_weight(weights, token):
    return 1.0 if weights is None else weights.get(token, 1.0)


def occurrence_weight(kernel, s, indices):
    """What one way to spell a subsequence adds to its φ."""
    matched, skipped = kernel.match_decay or kernel.decay, kernel.decay
    return prod(
        matched * token_weight(kernel.match_weights, s[i])
        if i in indices
        else skipped * token_weight(kernel.gap_weights, s[i])
        for i in range(indices[0], indices[-1] + 1)
    )


def length_weights(length, longest):
    """{n: weight} for any form of `length`."""
    if length == "all":
        length = (1, longest)
    if isinstance(length, int):
        length = (length, length)
    return dict.fromkeys(range(length[0], min(length[1], longest) + 1), 1) if isinstance(length, tuple) else length


def match(similarity, a, b):
    if similarity is not None and similarity._fields and isinstance(a, tuple) and isinstance(b, tuple):
        weights = similarity.__getstate__()["values"].tolist() or [1.0] * len(a)
        return sum(weight * (x == y) for weight, x, y in zip(weights, a, b, strict=False))
    if similarity is None or a not in similarity.symbols or b not in similarity.symbols:
        return float(a == b)
    state = similarity.__getstate__()
    i, j = similarity.symbols.index(a), similarity.symbols.index(b)
    return float(state["values"][i] @ state["values"][j] if state["vectors"] else state["values"][i, j])


def subsequence_features(kernel, item):
    """{u: φ_u}, from every tuple of indices, without the weights of the lengths."""
    return _subsequence_features(kernel, tokens(kernel, item))


@lru_cache(32)
def _subsequence_features(kernel, s):
    features = Counter()
    for n in length_weights(kernel.length, len(s)):
        for indices in combinations(range(len(s)), n):
            if kernel.max_gaps is None or indices[-1] - indices[0] + 1 - n <= kernel.max_gaps:
                features[tuple(s[i] for i in indices)] += occurrence_weight(kernel, s, indices)
    return features


@raw.register
def subsequence(kernel: gk.Subsequence, s, t):
    left, right = subsequence_features(kernel, s), subsequence_features(kernel, t)
    weights = length_weights(kernel.length, len(tokens(kernel, s)))
    if kernel.similarity is None:
        return sum(weights[len(u)] * phi * right[u] for u, phi in left.items())
    return sum(
        weights[len(u)] * left[u] * right[v] * prod(match(kernel.similarity, a, b) for a, b in zip(u, v, strict=True))
        for u in left
        for v in right
        if len(u) == len(v)
    )


def subsequence_by_table(kernel, s, t):
    """The raw value as a Decimal, by the textbook table, for items too long or values too extreme to enumerate."""
    s, t = tokens(kernel, s), tokens(kernel, t)
    with localcontext(prec=30, Emax=10**9, Emin=-(10**9)):
        decay, gain = Decimal(kernel.decay), Decimal(kernel.match_decay or kernel.decay) ** 2
        weight = {a: Decimal(token_weight(kernel.match_weights, a)) for a in {*s, *t}}
        gap = {a: decay * Decimal(token_weight(kernel.gap_weights, a)) for a in weight}
        matches = {
            (a, b): gain * weight[a] * weight[b] * Decimal(match(kernel.similarity, a, b))
            for a in set(s)
            for b in set(t)
        }

        def extend(before):
            """The weight of the subsequences that end at each cell, and of those that end before it."""
            ending = [[Decimal(0)] * len(t) for _ in s]
            after = [[Decimal(0)] * (len(t) + 1) for _ in range(len(s) + 1)]
            for a in range(len(s)):
                row = Decimal(0)
                for b in range(len(t)):
                    ending[a][b] = matches[s[a], t[b]] * before(a, b, after)
                    row = gap[t[b]] * row + ending[a][b]
                    after[a + 1][b + 1] = gap[s[a]] * after[a][b + 1] + row
            return sum(map(sum, ending), Decimal(0)), after

        if kernel.length == "all":
            return extend(lambda a, b, own: 1 + own[a][b])[0]
        weights, total, shorter = length_weights(kernel.length, min(len(s), len(t))), Decimal(0), None
        for n in range(1, min(max(weights, default=0), len(s), len(t)) + 1):
            level, shorter = extend(lambda a, b, _, shorter=shorter: shorter[a][b] if shorter else 1)
            total += Decimal(weights.get(n, 0)) * level
        return total
