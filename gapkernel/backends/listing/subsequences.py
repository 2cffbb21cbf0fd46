"""Listing all the subsequences that items have, by a walk that spells each of them once."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.listing.lister import GAP, MATCH, Lister, Source, WeighTokens, root_weights
from gapkernel.backends.listing.vocabulary import Vocabulary, node_of
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.core.lengths import Lengths
from gapkernel.encoding.sequences import Sequences
from gapkernel.jit import jit
from gapkernel.numerics.compiled import wide
from gapkernel.numerics.wide import Wide

COUNTLESS = 1e100  # nodes of one item, at which counting them stops
RESCALE = 256  # the weights of occurrences are divided by 2 to this power when their sum passes it

FRAME = np.dtype(  # the walk's state at one depth, which is a subsequence of that many symbols
    [
        ("node", np.int64),
        ("start", np.int64),  # the position after its earliest occurrence, from which it can be extended
        ("cursor", np.int64),  # the next position whose symbol is tried as an extension
        ("factor", np.float64),  # all its occurrences share the weight factor · 2^exponent, from their matched tokens
        ("exponent", np.int64),
    ]
)


class Walk(NamedTuple):
    frames: np.ndarray  # of FRAME, by depth
    weights: np.ndarray  # by [depth, p]: the weight of the subsequence's occurrences before p, with the gaps up to p
    earlier: np.ndarray  # by position, the previous position with the same symbol, or −1
    later: np.ndarray  # and the next one, or the item's length
    last_seen: np.ndarray  # by code, for filling those two. It is −1 between items


class SubsequenceLister(Lister):
    """An occurrence of n symbols that skips g has the value sqrt(weight[n]) · match_decay^n · decay^g.

    `token_weights` give each matched token a further factor, and each skipped token a factor in place of `decay`.
    """

    def __init__(
        self, tokens: list[Any], lengths: Lengths, match_decay: float, decay: float, token_weights: WeighTokens | None
    ) -> None:
        super().__init__(tokens)
        self.lengths, self.match_decay, self.decay, self.token_weights = lengths, match_decay, decay, token_weights

    def source(self, items: Sequences) -> Source:
        def bound() -> np.ndarray:
            return _walk_bounds(self.lengths, items)

        entries, nodes, extended = items.memo(("walks", self.lengths), bound)
        plain = np.repeat([[1.0], [self.decay]], len(items.tokens), axis=1)
        weights = np.array(self.token_weights(items.tokens)) if self.token_weights else plain
        return Source(items, self.digits(items), weights, entries, nodes, (extended + 1) * items.sizes)

    def most_nodes(self, source: Source) -> float:
        depths = np.arange(1, len(self.lengths.weights(source.items.longest)) + 1)
        with np.errstate(over="ignore"):
            return min(super().most_nodes(source), (float(len(self.known.tokens)) ** depths).sum())

    def rows(
        self, source: Source, indices: np.ndarray, scale: Wide, vocabulary: Vocabulary, grows: bool, control: np.ndarray
    ) -> SparseRows:
        (batch, entries), longest = source.batch(indices, scale), int(source.items.sizes[indices].max(initial=0))
        roots, low = root_weights(self.lengths, self.match_decay, longest), min(self.lengths.low, longest + 1)
        frames, weights = np.zeros(len(roots) + 1, FRAME), np.zeros((len(roots) + 1, longest + 1))
        frames["factor"][0], weights[0] = 1, 1  # the empty subsequence occurs before each position
        earlier, later = np.empty((2, longest), np.int64)
        walk = Walk(frames, weights, earlier, later, np.full(len(source.items.tokens), -1))
        _list_subsequences(batch, low, roots.mantissa, roots.exponent, vocabulary.table(grows), walk, control, entries)
        return entries.rows(vocabulary)


def _walk_bounds(lengths: Lengths, items: Sequences) -> np.ndarray:
    """For each item, bounds on its features, on the subsequences that its walk spells, and on those that it extends."""
    sizes, back = np.unique(items.sizes.astype(np.float64), return_inverse=True)
    low, words = min(lengths.low, items.longest + 1), 1.0
    ways, (features, spelt, extended) = 1.0 * (sizes >= low), np.zeros((3, len(sizes)))
    for n, weight in enumerate(lengths.weights(items.longest).tolist(), 1):
        with np.errstate(over="ignore", invalid="ignore"):
            ways *= (sizes - low + n if n <= low else sizes - n + 1).clip(0) / n  # a prefix leaves room for the rest
        words *= len(items.tokens)
        found = np.fmin(ways.round(), words)
        features, spelt, extended = features + found * (weight > 0), spelt + found, spelt
        if spelt[-1] > COUNTLESS:
            features = spelt
            break
    return np.stack([features, spelt, extended])[:, back]


@jit(_nrt=False)
def _list_subsequences(batch, low, roots, root_exponents, table, walk, control, entries):  # type: ignore[no-untyped-def]
    """Walk each item's subsequences depth first. Each is extended by every symbol that follows its first occurrence.

    `roots` are those of `root_weights`, and no subsequence of under `low` symbols counts.
    """
    frames, weights, earlier, later, last_seen = walk
    count = 0
    for i, index in enumerate(batch.indices):
        item = batch.codes[batch.offsets[index] : batch.offsets[index + 1]]
        for p in range(len(item)):
            earlier[p], later[p], last_seen[item[p]] = last_seen[item[p]], len(item), p
            if earlier[p] >= 0:
                later[earlier[p]] = p
        for code in item:
            last_seen[code] = -1
        depth, frames[0].cursor = 0, 0
        while depth >= 0 and not stopped(control):
            prefix = frames[depth]
            p = prefix.cursor
            prefix.cursor = p + 1
            if p + max(low - depth, 1) > len(item):
                depth -= 1
                continue
            code = np.uint32(item[p])
            if earlier[p] >= prefix.start or not batch.digits[code]:  # the symbol has been tried, or is unknown
                continue
            node = node_of(table, prefix.node << 32 | batch.digits[code])
            if not node:
                continue
            total, q = 0.0, p  # the new subsequence ends at each position of its last symbol, from p on
            while q < len(item):
                total, q = total + weights[depth, q], later[q]
            factor, exponent = wide(prefix.factor * batch.token_weights[MATCH, code], prefix.exponent)
            if not (total and factor):
                continue
            if roots[depth]:
                power = max(min(exponent + root_exponents[depth] + batch.scale_exponents[i], 4096), -4096)
                entries.nodes[count] = node
                entries.values[count] = math.ldexp(total * factor * roots[depth] * batch.scales[i], power)
                count += 1
            if depth + 1 < len(roots):
                shrinks = total > 2.0**RESCALE
                shrink, weight = 2.0**-RESCALE if shrinks else 1.0, 0.0
                for q in range(p, len(item)):
                    gap = batch.token_weights[GAP, np.uint32(item[q])]
                    weight = gap * weight + (item[q] == item[p]) * shrink * weights[depth, q]
                    weights[depth + 1, q + 1] = weight
                depth += 1
                longer = frames[depth]
                longer.node, longer.start, longer.cursor = node, p + 1, p + 1
                longer.factor, longer.exponent = factor, exponent + RESCALE * shrinks
        entries.offsets[i + 1] = count
