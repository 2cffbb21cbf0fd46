"""For each position, a trie of the substrings that the items have there, up to `length` symbols.

An item's features at a position are the prefixes of one substring, which is a path from the root. So the item needs to
know only the node where its path ends, and the trie passes weights up and down for all the lengths at once. Chains
without a branch are one node, so there are at most two nodes for each item and position.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gapkernel.jit import jit

FEW_CHILDREN = 16  # up to this many are kept in order by insertion


class Tries(NamedTuple):
    """The tries of a run of positions. Node p is the root of the run's position p.

    The other nodes are in the order of their parents, and the children of one node in the order of their symbols.
    """

    position: int  # the first of the run
    roots: int
    parents: np.ndarray
    depths: np.ndarray  # the length of the node's longest substring
    symbols: np.ndarray  # the first symbol after its parent's substring
    examples: np.ndarray  # an item that has the node's substring


@jit
def build(codes, starts, sizes, position, roots, length, kinds):  # type: ignore[no-untyped-def]
    """The tries of the items at `starts`, and by [root, item] the node where each path ends.

    Each node in turn sorts its items by their next symbol, which gives its children.
    """
    count, most = len(starts), roots * (2 * len(starts) + 1)
    parents, symbols, examples = np.zeros(most, np.int32), np.zeros(most, np.int32), np.zeros(most, np.int32)
    depths, spans = np.zeros(most, np.int16), np.empty((most, 2), np.int32)  # a node's items are members[its span]
    members, ends = np.empty(roots * count, np.int32), np.empty((roots, count), np.int32)
    keys, moved = np.empty(count, np.int32), np.empty(count, np.int32)
    tally, seen = np.zeros(kinds, np.int32), np.empty(kinds, np.int32)
    for root in range(roots):
        spans[root, 0], spans[root, 1] = root * count, (root + 1) * count
        for item in range(count):
            members[root * count + item] = item
    node, nodes = 0, roots
    while node < nodes:
        first, size, depth = spans[node, 0], spans[node, 1] - spans[node, 0], np.int64(depths[node])
        root, going, branches = first // count, 0, 0
        at, examples[node] = position + root + depth, members[first]
        if size == 1 and node >= roots:
            depths[node] = depth = min(length, sizes[members[first]] - position - root)
            at = position + root + depth
        for place in range(first, first + size):
            item = np.uint32(members[np.uint32(place)])
            if depth == length or at >= sizes[item]:
                ends[root, item] = node
                continue
            key = np.uint32(codes[np.uint64(starts[item] + at)])
            keys[np.uint32(going)], moved[np.uint32(going)], going = key, item, going + 1
            if not tally[key]:
                branches = _insert(seen, branches, key)
            tally[key] += 1
        if branches == 1 and going == size and node >= roots:
            depths[node], tally[seen[0]] = depth + 1, 0
            continue
        if branches > FEW_CHILDREN:
            seen[:branches].sort()
        for branch in range(branches):
            key, stop = seen[branch], first + tally[seen[branch]]
            parents[nodes], symbols[nodes], depths[nodes] = node, key, depth + 1
            spans[nodes, 0], spans[nodes, 1], tally[key] = first, stop, first
            first, nodes = stop, nodes + 1
        for place in range(going):
            members[np.uint32(tally[np.uint32(keys[place])])] = moved[place]
            tally[np.uint32(keys[place])] += 1
        for branch in range(branches):
            tally[seen[branch]] = 0
        node += 1
    return (parents[:nodes].copy(), depths[:nodes].copy(), symbols[:nodes].copy(), examples[:nodes].copy()), ends


@jit(_nrt=False, inline="always")
def _insert(seen: np.ndarray, count: int, key: int) -> int:
    place = count
    while 0 < place <= count < FEW_CHILDREN and seen[place - 1] > key:
        seen[place], place = seen[place - 1], place - 1
    seen[place] = key
    return count + 1


@jit
def sums_below(tries: Tries, ends: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each node, the sum of the values of the items whose paths pass through it."""
    sums = np.zeros(len(tries.parents))
    for root in range(len(ends)):
        for item in range(ends.shape[1]):
            sums[np.uint32(ends[root, item])] += values[item]
    for node in range(len(sums) - 1, tries.roots - 1, -1):
        sums[np.uint32(tries.parents[np.uint32(node)])] += sums[np.uint32(node)]
    return sums


@jit
def multiply(tries: Tries, ends: np.ndarray, by_depth: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What these positions add to K @ values. by_depth[d] is β_1 + … + β_d."""
    sums, out = sums_below(tries, ends, values), np.zeros(ends.shape[1])
    sums[: tries.roots] = 0
    for node in range(np.uint32(tries.roots), np.uint32(len(sums))):
        parent = np.uint32(tries.parents[node])
        weight = by_depth[np.uint16(tries.depths[node])] - by_depth[np.uint16(tries.depths[parent])]
        sums[node] = sums[parent] + weight * sums[node]
    for root in range(len(ends)):
        for item in range(len(out)):
            out[item] += sums[np.uint32(ends[root, item])]
    return out


@jit(_nrt=False)
def score(tries, children, sums, by_depth, text, text_starts, codes, offsets, out):  # type: ignore[no-untyped-def]
    """Add to out[item, output] what these positions give other items, each of which follows a trie as far as it can.

    The children of a node start at children[node]. `text` holds the tries' own items, which spell the chains.
    """
    for root in range(tries.roots):
        at = tries.position + root
        for item in range(len(out)):
            own, node, depth = codes[offsets[item] + at : offsets[item + 1]], root, 0
            while depth == tries.depths[node] and depth < len(own):
                node, stop, reached = np.int64(children[node]), children[node + 1], depth
                node += np.searchsorted(tries.symbols[node:stop], own[depth])
                if node == stop or tries.symbols[node] != own[depth]:
                    break
                depth, chain = depth + 1, text_starts[tries.examples[node]] + at
                while depth < min(tries.depths[node], len(own)) and text[chain + depth] == own[depth]:
                    depth += 1
                for output in range(out.shape[1]):
                    out[item, output] += (by_depth[depth] - by_depth[reached]) * sums[node, output]
