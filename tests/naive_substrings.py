"""The definitions of the substring, mismatch and gapped k-mer kernels."""

from collections import Counter
from fractions import Fraction
from itertools import product
from math import comb

import gapkernel as gk
from tests.naive import length_weights, raw, tokens


def substrings(s, n):
    return [s[start : start + n] for start in range(len(s) - n + 1)]


def substring_counts(kernel, item, n):
    known = alphabet(kernel)
    return Counter(u for u in substrings(item, n) if known is None or set(u) <= set(known))


def substring_strands(kernel, item):
    """The item's tokens, and if both strands count their reverse complement."""
    symbols = tokens(kernel, item)
    if kernel.ignore_case:
        fold = str.upper if alphabet(kernel) else str.lower
        symbols = tuple(fold(token) if isinstance(token, str) else token for token in symbols)
    complement = dict(zip("ACGT", "TGCA", strict=True))
    return [symbols, tuple(complement.get(base, base) for base in symbols[::-1])][: 1 + kernel.reverse_complement]


def substring_weight(kernel, a, b):
    """What a substring adds that one item has `a` times and the other `b` times."""
    return min(a, b, 1) if kernel.binary else min(a, b) if kernel.intersection else a * b


@raw.register
def substring(kernel: gk.Substring, s, t):
    """As a Fraction, so that no weight or decay is out of range."""
    s, total = substring_strands(kernel, s)[0], Fraction(0)
    for strand in substring_strands(kernel, t):
        for n, weight in length_weights(kernel.length, min(len(s), len(strand))).items():
            left, right = substring_counts(kernel, s, n), substring_counts(kernel, strand, n)
            if shared := sum(substring_weight(kernel, count, right[u]) for u, count in left.items()):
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
