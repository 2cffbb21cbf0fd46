"""The definitions of the substring, mismatch and gapped k-mer kernels."""

from collections import Counter
from fractions import Fraction
from itertools import product
from math import comb

import gapkernel as gk
from tests.naive import length_weights, raw, tokens


def substrings(s, n):
    return [s[start : start + n] for start in range(len(s) - n + 1)]


@raw.register
def substring(kernel: gk.Substring, s, t):
    """As a Fraction, so that no weight or decay is out of range."""
    s, t, total = tokens(kernel, s), tokens(kernel, t), Fraction(0)
    for n, weight in length_weights(kernel.length, min(len(s), len(t))).items():
        left, right = Counter(substrings(s, n)), Counter(substrings(t, n))
        if shared := sum(1 if kernel.binary else left[u] * right[u] for u in left.keys() & right.keys()):
            total += Fraction(weight) * Fraction(kernel.decay) ** (2 * n) * shared
    return total


def alphabet(kernel):
    return kernel.alphabet or ("ACGT" if kernel.reverse_complement else None)


def windows(kernel, item, both_strands=False):
    known = alphabet(kernel)
    found = [u for u in substrings(tuple(item), kernel.length) if known is None or set(u) <= set(known)]
    if not both_strands:
        return found
    last = "U" if "U" in known else "T"
    complement = {"A": last, "C": "G", "G": "C", last: "A"}
    return found + [tuple(complement[base] for base in reversed(u)) for u in found]


def distance(u, v):
    return sum(a != b for a, b in zip(u, v, strict=True))


@raw.register
def mismatch(kernel: gk.Mismatch, s, t):
    left, right = windows(kernel, s), windows(kernel, t, kernel.reverse_complement)

    def near(u, some):
        return sum(distance(u, window) <= kernel.mismatches for window in some)

    return sum(near(u, left) * near(u, right) for u in product(alphabet(kernel), repeat=kernel.length))


@raw.register
def gapped_kmer(kernel: gk.GappedKmer, s, t):
    pairs = product(windows(kernel, s), windows(kernel, t, kernel.reverse_complement))
    return sum(comb(kernel.length - distance(u, v), kernel.informative) for u, v in pairs)
