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
ITEM, WORD = range(2)
ENDED = 0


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


def build(
    items: tuple[np.ndarray, np.ndarray, np.ndarray], position: int, roots: int, length: int, kinds: int
) -> tuple[Tries, np.ndarray]:
    """The tries of these (codes, starts, sizes), and by [root, item] the node where each path ends."""
    ends, most = np.empty((roots, len(items[1])), np.int32), roots * (2 * len(items[1]) + 1)
    arrays = [np.zeros(most, dtype) for dtype in (np.int32, np.int16, np.int32, np.int32)]
    nodes = _grow(*items, position, length, kinds, *arrays, ends)
    return Tries(position, roots, *(array[:nodes].copy() for array in arrays)), ends


@jit
def _grow(codes, starts, sizes, position, length, kinds, parents, depths, symbols, examples, ends):  # type: ignore[no-untyped-def]
    """Fill in the tries, and return their number of nodes.

    Each node in turn sorts its paths by their next symbol, which gives its children. A path carries its next few
    symbols packed in one word, so that the sorting seldom reads the items, which would miss the cache.
    """
    (roots, count), bits = ends.shape, int(np.log2(kinds)) + 1
    spans = np.empty((len(parents), 2), np.int32)  # a node's paths are paths[its span]
    paths, moved = np.empty((roots * count, 2), np.int64), np.empty((count, 2), np.int64)  # rows of (ITEM, WORD)
    tally, seen = np.zeros(kinds + 1, np.int32), np.empty(kinds + 1, np.int32)
    for root in range(roots):
        spans[root, 0], spans[root, 1] = root * count, (root + 1) * count
        for item in range(count):
            paths[root * count + item, ITEM] = item
    node, nodes, mask = 0, roots, (1 << bits) - 1
    while node < nodes:
        first, stop, depth = np.uint32(spans[node, 0]), np.uint32(spans[node, 1]), np.int64(depths[node])
        root, example, branches = first // count, paths[first, ITEM], 0
        examples[node], shift = example, bits * (depth % (63 // bits))
        if stop - first == 1 and node >= roots:
            depths[node], ends[root, example], node = min(length, sizes[example] - position - root), node, node + 1
            continue
        if shift == 0:
            _pack(
                paths[first:stop], codes, starts, sizes, position + root + depth, min(63 // bits, length - depth), bits
            )
        for place in range(first, stop):
            key = np.uint32(paths[place, WORD] >> shift & mask)
            if not tally[key]:
                slot, branches = branches, branches + 1
                while slot > 0 and branches <= FEW_CHILDREN and seen[slot - 1] > key:
                    seen[slot], slot = seen[slot - 1], slot - 1
                seen[slot] = key
            tally[key] += 1
        if branches == 1 and seen[0] != ENDED and node >= roots:
            depths[node], tally[seen[0]] = depth + 1, 0
            continue
        if branches > FEW_CHILDREN:
            seen[:branches].sort()
        ended, filled = tally[ENDED], 0
        for branch in range(branches):
            key, size = np.uint32(seen[branch]), tally[seen[branch]]
            if key != ENDED:
                parents[nodes], symbols[nodes], depths[nodes] = node, key - 1, depth + 1
                spans[nodes, 0], spans[nodes, 1], nodes = first + filled, first + filled + size, nodes + 1
            tally[key], filled = filled, filled + size
        if branches > 1:
            for place in range(first, stop):
                key = np.uint32(paths[place, WORD] >> shift & mask)
                target = np.uint32(tally[key])
                moved[target, ITEM], moved[target, WORD], tally[key] = (
                    paths[place, ITEM],
                    paths[place, WORD],
                    target + 1,
                )
            for place in range(first, stop):
                paths[place, ITEM], paths[place, WORD] = moved[place - first, ITEM], moved[place - first, WORD]
        for place in range(first, first + ended):
            ends[root, paths[place, ITEM]] = node
        for branch in range(branches):
            tally[seen[branch]] = 0
        node += 1
    return nodes


@jit(_nrt=False)
def _pack(paths, codes, starts, sizes, position, most, bits):  # type: ignore[no-untyped-def]
    """Pack the `most` symbols from `position` in each path's word, lowest first, as their codes plus 1 or ENDED."""
    for place in range(len(paths)):
        item, word = np.uint64(paths[place, ITEM]), 0
        for k in range(min(most, sizes[item] - position)):
            word |= codes[np.uint64(starts[item] + position + k)] + 1 << bits * k
        paths[place, WORD] = word


@jit(_nrt=False)
def add_below(tries: Tries, ends: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """Add each item's value to the sum of every node on its paths. The sums must start at 0."""
    for root in range(len(ends)):
        for item in range(ends.shape[1]):
            sums[np.uint32(ends[root, item])] += values[item]
    for node in range(len(sums) - 1, tries.roots - 1, -1):
        sums[np.uint32(tries.parents[np.uint32(node)])] += sums[np.uint32(node)]


@jit
def multiply(tries: Tries, ends: np.ndarray, by_depth: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Add to `out` what these positions give K @ values. by_depth[d] is β_1 + … + β_d."""
    sums = np.zeros(len(tries.parents))
    add_below(tries, ends, values, sums)
    sums[: tries.roots] = 0
    for node in range(np.uint32(tries.roots), np.uint32(len(sums))):
        parent = np.uint32(tries.parents[node])
        weight = by_depth[np.uint16(tries.depths[node])] - by_depth[np.uint16(tries.depths[parent])]
        sums[node] = sums[parent] + weight * sums[node]
    for root in range(len(ends)):
        for item in range(len(out)):
            out[item] += sums[np.uint32(ends[root, item])]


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
                node, stop, reached = int(children[node]), children[node + 1], depth
                left = stop - node
                while left > 1:
                    node, left = node + (left >> 1) * (tries.symbols[node + (left >> 1)] <= own[depth]), left + 1 >> 1
                if node == stop or tries.symbols[node] != own[depth]:
                    break
                depth, chain = depth + 1, text_starts[tries.examples[node]] + at
                while depth < min(tries.depths[node], len(own)) and text[chain + depth] == own[depth]:
                    depth += 1
                for output in range(out.shape[1]):
                    out[item, output] += (by_depth[depth] - by_depth[reached]) * sums[node, output]
