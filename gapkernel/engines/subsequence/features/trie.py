"""The subsequences that items have, listed by a walk that spells each once, and numbered in a trie."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.sparse_rows import SparseRows
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

MOST_NODES = 2**30
NODE_BYTES = 24  # its key, and up to four slots


class Trie(NamedTuple):
    """Node 0 is the empty subsequence, and node k extends node keys[k] >> 32 by the code in its low bits."""

    keys: np.ndarray  # keys[0] is the number of nodes
    slots: np.ndarray  # an open hash table of nodes, with 0 for none

    @staticmethod
    def with_room(nodes: int) -> Trie:
        keys = np.empty(nodes + 1, np.int64)
        keys[0] = 1
        return Trie(keys, np.zeros(2 << nodes.bit_length(), np.int32))

    def names(self, nodes: np.ndarray, items: Sequences) -> list[tuple]:
        names: list[tuple] = [()]
        for key in self.keys[1 : self.keys[0]].tolist():
            names.append((*names[key >> 32], items.tokens[key & 0xFFFFFFFF]))
        return [names[node] for node in nodes.tolist()]


def most_nodes(recurrence: Recurrence, items: Sequences, enough: float = 1e100) -> np.ndarray:
    """For each item, bounds on the subsequences that its walk spells, and on those that it extends.

    Counting stops once an item has `enough`.
    """
    sizes, back = np.unique(items.sizes.astype(np.float64), return_inverse=True)
    low, words = min(recurrence.lengths.low, items.longest + 1), 1.0
    ways, total, extended = 1.0 * (sizes >= low), np.zeros(len(sizes)), np.zeros(len(sizes))
    for n in range(1, recurrence.top(items.longest) + 1):
        with np.errstate(over="ignore", invalid="ignore"):
            ways *= (sizes - low + n if n <= low else sizes - n + 1).clip(0) / n  # a prefix leaves room for the rest
        words *= len(items.tokens)
        extended, total = total, total + np.fmin(ways.round(), words)
        if total[-1] > enough:
            break
    return np.stack([total, extended])[:, back]


def listed(
    recurrence: Recurrence,
    items: Sequences,
    indices: np.ndarray,
    scale: Wide,
    trie: Trie,
    grows: bool,
    room: int,
    control: np.ndarray,
) -> SparseRows:
    """These items' features times their scales, `room` at most. Unless the trie `grows`, only those that it has."""
    longest = int(items.sizes[indices].max(initial=0))
    roots = recurrence.roots(longest)
    offsets, nodes, values = np.zeros(len(indices) + 1, np.int64), np.empty(room, np.int32), np.empty(room)
    _list(
        items.codes, items.offsets, indices, recurrence.decay, min(recurrence.lengths.low, longest + 1),
        roots.mantissa, roots.exponent, np.array(scale.mantissa), np.array(scale.exponent), *trie, grows,
        np.zeros((len(roots) + 1, longest + 1)), np.zeros((4, len(roots) + 1), np.int64),
        np.empty((2, longest), np.int64), np.full(len(items.tokens) + 1, -1), control, offsets, nodes, values,
    )  # fmt: skip
    return SparseRows(offsets, nodes[: offsets[-1]], values[: offsets[-1]], int(trie.keys[0]))


@jit(_nrt=False, forceinline=True)
def _child(keys: np.ndarray, slots: np.ndarray, node: int, code: int, grows: bool) -> int:
    """The node that extends this one by a code, or 0 if there is none."""
    key, mask = node << 32 | code, np.uint64(len(slots) - 1)
    slot = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & mask
    while slots[slot] and keys[np.uint32(slots[slot])] != key:
        slot = slot + np.uint64(1) & mask
    if grows and not slots[slot]:
        slots[slot], keys[keys[0]] = keys[0], key
        keys[0] += 1
    return slots[slot]


@jit(_nrt=False)
def _list(  # type: ignore[no-untyped-def]
    codes, offsets, indices, decay, low, roots, root_exponents, scales, scale_exponents, keys, slots, grows,
    weights, stack, repeats, last_seen, control, ends, nodes, values,
):  # fmt: skip
    # At each depth: the node, where its first occurrence ends, the next position to try, and the exponent of its
    # weights. weights[depth, p] is that of the node's occurrences before p, decayed to p.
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
            if earlier[p] >= starts[depth] or item[p] == ABSENT:
                continue
            node = _child(keys, slots, path[depth], item[p], grows)
            if not node:
                continue
            total, q = 0.0, p
            while q < len(item):
                total, q = total + weights[depth, q], later[q]
            if roots[depth] and total:
                exponent = exponents[depth] + root_exponents[depth] + scale_exponents[i]
                value = math.ldexp(total * roots[depth] * scales[i], max(min(exponent, 4096), -4096))
                nodes[count], values[count], count = node, value, count + 1
            if depth + 1 < len(roots) and total:
                shrinks = total > 2.0**256
                factor, weight = 2.0**-256 if shrinks else 1.0, 0.0
                for q in range(p, len(item)):
                    weight = decay * weight + (item[q] == item[p]) * factor * weights[depth, q]
                    weights[depth + 1, q + 1] = weight
                depth += 1
                path[depth], starts[depth], cursors[depth] = node, p + 1, p + 1
                exponents[depth] = exponents[depth - 1] + 256 * shrinks
        ends[i + 1] = count
