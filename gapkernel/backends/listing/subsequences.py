"""Listing all the subsequences that items have, by a walk that spells each of them once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.listing.lister import Lister, Source, TokenWeights, root_weights
from gapkernel.backends.listing.vocabulary import Vocabulary, node_of
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.core.lengths import Lengths
from gapkernel.encoding.sequences import Sequences
from gapkernel.jit import jit
from gapkernel.numerics.compiled import wide
from gapkernel.numerics.wide import Wide

COUNTLESS = 1e100  # nodes of one item, at which counting them stops


class SubsequenceLister(Lister):
    """An occurrence of n symbols that skips g has the value sqrt(weight[n]) · match_decay^n · decay^g.

    `token_weights` give each matched token a further factor, and each skipped token a factor in place of `decay`.
    """

    def __init__(
        self, tokens: list[Any], lengths: Lengths, match_decay: float, decay: float, token_weights: TokenWeights | None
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
        items, room = source.items, int(source.entries[indices].sum())
        longest = int(items.sizes[indices].max(initial=0))
        roots, low = root_weights(self.lengths, self.match_decay, longest), min(self.lengths.low, longest + 1)
        ends, nodes, values = np.zeros(len(indices) + 1, np.int64), np.empty(room, np.int32), np.empty(room)
        _list(
            items.codes, items.offsets, indices, source.digits, source.token_weights, low,
            roots.mantissa, roots.exponent, np.array(scale.mantissa), np.array(scale.exponent),
            vocabulary.keys, vocabulary.slots, grows, np.zeros((len(roots) + 1, longest + 1)), np.ones(len(roots) + 1),
            np.zeros((4, len(roots) + 1), np.int64), np.empty((2, longest), np.int64), np.full(len(items.tokens), -1),
            control, ends, nodes, values,
        )  # fmt: skip
        return SparseRows(ends, nodes[: ends[-1]], values[: ends[-1]], len(vocabulary))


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
def _list(  # type: ignore[no-untyped-def]
    codes, offsets, indices, digits, token_weights, low, roots, root_exponents, scales, scale_exponents,
    keys, slots, grows, weights, matched, stack, repeats, last_seen, control, ends, nodes, values,
):  # fmt: skip
    # The stack holds, for each depth: the node, where its first occurrence ends, the next position to try, and an
    # exponent. weights[depth, p] is the weight of the node's occurrences before p, decayed to p. It leaves out the
    # factor matched[depth] · 2^exponent, which all the occurrences share.
    path, starts, cursors, exponents = stack[0], stack[1], stack[2], stack[3]
    earlier, later, count = repeats[0], repeats[1], 0  # the nearest positions of the same symbol
    for i in range(len(indices)):
        item = codes[offsets[indices[i]] : offsets[indices[i] + 1]]
        for p in range(len(item)):
            earlier[p], later[p], weights[0, p], last_seen[item[p]] = last_seen[item[p]], len(item), 1.0, p
            if earlier[p] >= 0:
                later[earlier[p]] = p
        for code in item:
            last_seen[code] = -1
        depth, cursors[0] = 0, 0
        while depth >= 0 and not stopped(control):
            p = cursors[depth]
            cursors[depth] += 1
            if p + max(low - depth, 1) > len(item):
                depth -= 1
                continue
            code = np.uint32(item[p])
            if earlier[p] >= starts[depth] or not digits[code]:
                continue
            node = node_of(keys, slots, path[depth] << 32 | digits[code], grows)
            if not node:
                continue
            total, q = 0.0, p
            while q < len(item):
                total, q = total + weights[depth, q], later[q]
            shared, exponent = wide(matched[depth] * token_weights[0, code], exponents[depth])
            if not (total and shared):
                continue
            if roots[depth]:
                power = max(min(exponent + root_exponents[depth] + scale_exponents[i], 4096), -4096)
                nodes[count], values[count] = node, math.ldexp(total * shared * roots[depth] * scales[i], power)
                count += 1
            if depth + 1 < len(roots):
                shrinks = total > 2.0**256
                factor, weight = 2.0**-256 if shrinks else 1.0, 0.0
                for q in range(p, len(item)):
                    gap = token_weights[1, np.uint32(item[q])]
                    weight = gap * weight + (item[q] == item[p]) * factor * weights[depth, q]
                    weights[depth + 1, q + 1] = weight
                depth += 1
                path[depth], starts[depth], cursors[depth] = node, p + 1, p + 1
                matched[depth], exponents[depth] = shared, exponent + 256 * shrinks
        ends[i + 1] = count
