"""The definitions of LS-GKM's kernels and of the weighted degree kernel."""

from fractions import Fraction
from functools import cache
from itertools import product, takewhile
from math import comb, floor

import numpy as np

from gapkernel import LSGKM, WeightedDegree
from tests.naive import raw, tokens


def dna(*sizes, letters="ACGT"):
    rng = np.random.default_rng(sizes)
    return ["".join(rng.choice(list(letters), size)) for size in sizes]


@cache
def reverse_complement(text):
    return text[::-1].translate(str.maketrans("ACGT", "TGCA"))


@cache
def lsgkm_weight(length, informative, estimate, distance):
    """w(m). The sum over all words z goes by how many positions of each kind z changes."""
    if estimate is None:
        return comb(length - distance, informative)

    def tap(m):
        terms = ((i, j) for i in range(informative + 1) for j in range(i + 1))
        return Fraction(sum((-1) ** (i - j) * 3**j * comb(length - m, j) * comb(m, i - j) for i, j in terms), 4**length)

    g = [tap(m) for m in range(length + 1)]
    if estimate == "truncated":
        g = list(takewhile(lambda value: value > 0, g)) + [0] * length
    # z changes `both` positions where u and v agree. Where they differ it follows u, v, or neither.
    return sum(
        comb(length - distance, both) * 3**both * comb(distance, neither) * 2**neither * comb(distance - neither, as_u)
        * g[both + distance - as_u] * g[both + neither + as_u]
        for both, neither in product(range(length - distance + 1), range(distance + 1))
        for as_u in range(distance - neither + 1)
    )  # fmt: skip


def weighted_windows(kernel, item):
    """(start, window, p) for each window that counts."""
    text = (item.decode() if isinstance(item, bytes) else item).upper()
    if kernel.unknown == "A":
        text = "".join(letter if letter in "ACGT" else "A" for letter in text)
    count, (peak, half_life) = len(text) - kernel.length + 1, kernel.center or (1, 1)
    for i in range(count):
        if set(window := text[i : i + kernel.length]) <= set("ACGT"):
            yield i, window, min(peak, floor(peak * 2 ** (-abs(count // 2 - i) / half_life) + 1))


def lsgkm_pairs(kernel, s, t):
    """(start in s, its window, the positions where the two agree, weight) for each pair of windows that counts."""
    for (i, u, p), (_, forward, q) in product(weighted_windows(kernel, s), weighted_windows(kernel, t)):
        for v in (forward, reverse_complement(forward))[: 1 + kernel.reverse_complement]:
            agreeing = [k for k in range(kernel.length) if u[k] == v[k]]
            if (distance := kernel.length - len(agreeing)) <= kernel.mismatches:
                yield i, u, agreeing, p * q * lsgkm_weight(kernel.length, kernel.informative, kernel.estimate, distance)


@cache
def lsgkm_hypothetical(kernel, s, t):
    """GkmExplain's hypothetical scores of s against one item, before any norms, by [position, base]."""
    scores, length = np.zeros((len(s), 4)), kernel.length
    for (i, u, p), (_, forward, q) in product(weighted_windows(kernel, s), weighted_windows(kernel, t)):
        for v in (forward, reverse_complement(forward))[: 1 + kernel.reverse_complement]:
            distance = sum(a != b for a, b in zip(u, v, strict=True))
            if distance <= kernel.mismatches:
                for k in range(length):
                    h = distance - (u[k] != v[k])
                    weight = lsgkm_weight(length, kernel.informative, kernel.estimate, h)
                    scores[i + k, "ACGT".index(v[k])] += p * q * weight / (length - h)
    return scores


@raw.register
def lsgkm(kernel: LSGKM, s, t):
    return sum(weight for *_, weight in lsgkm_pairs(kernel, s, t))


def aligned_matches(kernel, s, t):
    """(i, j, k, weight) for each substring of length k that starts at i in s and at j in t."""
    s, t, most = tokens(kernel, s), tokens(kernel, t), kernel.length
    for i, j in product(range(len(s)), range(len(t))):
        for k in range(1, min(most, len(s) - i, len(t) - j) + 1) if abs(i - j) <= kernel.shift else ():
            if s[i : i + k] == t[j : j + k]:
                yield i, j, k, Fraction(2 * (most - k + 1), most * (most + 1) * (2 * abs(i - j) or 1))


@raw.register
def weighted_degree(kernel: WeightedDegree, s, t):
    return sum(weight for *_, weight in aligned_matches(kernel, s, t))
