"""The feature map of the weighted degree kernel without shifts: for each position, a trie of the substrings there.

An item's features at a position are the prefixes of one substring, which is a path from the root. So the item needs to
know only the node where its path ends, and the trie passes weights up and down for all the lengths at once. Chains
without a branch are one node, so there are at most two nodes for each item and position.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.sparse_map import largest_rows
from gapkernel.core.feature_map import FeatureMap, FeatureWeights
from gapkernel.core.options import Options
from gapkernel.core.threads import batches, run_each
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.weighted_degree.explaining import length_weights
from gapkernel.jit import jit
from gapkernel.numerics.wide import Wide

RUN_PATHS = 2**18  # about the most paths in the tries of one run of positions
RUN_POSITIONS = 2**14  # the most positions in a run, which bounds the rounding of its sums
NODE_BYTES = 14 + 12  # in the tries, and in a fold
BUILDING_BYTES = 96  # for each path of a run that is being built
RUNS_AT_ONCE = 4  # the most that are built together, each on a thread
MOST_SPAN = 200  # the largest binary exponent of an item's scale
ENDED = 0  # in a packed path, the symbol past the end of its item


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


class Packing(NamedTuple):
    """A path is packed in an int64: its next few symbols, with the first highest, and below them its item."""

    codes: np.ndarray
    starts: np.ndarray  # by item
    sizes: np.ndarray
    length: int
    symbol_bits: int  # a symbol is held as its code plus 1, or as ENDED
    item_bits: int


class TrieMap(FeatureMap):
    """The items are kept from the longest down, so that those which reach a position come first."""

    route = "tries by position"

    def __init__(self, length: int, items: Sequences, options: Options) -> None:
        super().__init__(items, options)
        self.length = length
        kinds, self.by_depth = max(len(items.tokens), 2), np.append(0, length_weights(length).cumsum())
        levels = min(length, 1 + np.log(len(items) + 1) / np.log(kinds))
        nodes = 2 * min(items.total, items.longest * kinds ** min(length, 64))
        self.setup_seconds = COSTS.call + items.total * levels * COSTS.aligned_sort
        self.product_seconds = COSTS.call / 10 + (items.total + nodes) * COSTS.aligned_position
        building = BUILDING_BYTES * min(RUNS_AT_ONCE * max(RUN_PATHS, len(items)), len(items) * items.longest)
        self.bytes = 8 * items.total + NODE_BYTES * (nodes + items.longest) + building + 128 * len(items)
        self.weight_bytes = 16 * (nodes + items.longest)

    def score_seconds(self, rows: Sequences, columns: int) -> float:
        return rows.total * (COSTS.aligned_walk + columns * self.length * COSTS.aligned_position / 4)

    def ready(self, scale: Wide) -> bool:
        if scale.span > MOST_SPAN:
            return False
        self.order = np.argsort(-self.items.sizes, kind="stable")
        self.scale, self.starts = scale.floats()[self.order], self.items.offsets[self.order]
        self.sizes, runs, position = self.items.sizes[self.order], [], 0
        while position < self.items.longest:
            count = int(np.count_nonzero(self.sizes > position))
            # A run stops before half its items have ended.
            roots = int(min(max(RUN_PATHS // count, 1), RUN_POSITIONS, self.sizes[count // 2] - position))
            runs.append((count, position, roots))
            position += roots

        threads = min(self.options.threads, RUNS_AT_ONCE)
        self.runs = run_each(lambda run, _: self._build(*run), runs, threads=threads, seconds=self.setup_seconds)
        return True

    def fold(self, V: np.ndarray) -> TrieWeights:
        values = np.ascontiguousarray(V[self.order].T * self.scale)

        def fold(run: tuple[Tries, np.ndarray], _: np.ndarray) -> tuple[Tries, np.ndarray, np.ndarray]:
            own, sums = run[0], np.zeros((len(values), len(run[0].parents)))
            for row, found in zip(values, sums, strict=True):
                _add_below(*run, row, found)
            children = own.roots + np.append(0, np.bincount(own.parents[own.roots :], None, len(own.parents)).cumsum())
            return own, children.astype(np.int32), np.ascontiguousarray(sums.T)

        runs = run_each(fold, self.runs, threads=self.options.threads, seconds=self.product_seconds * len(values))
        text = Sequences(self.items.codes, self.items.sizes, self.items.tokens)
        return TrieWeights(runs, self.by_depth, text, self.starts, V.shape[1])

    def product(self, V: np.ndarray) -> np.ndarray:
        out, threads = np.zeros(V.shape), self.options.threads

        def multiply(values: np.ndarray, run: tuple[Tries, np.ndarray], _: np.ndarray) -> np.ndarray:
            _multiply(*run, self.by_depth, values, np.zeros(len(run[0].parents)), part := np.zeros(len(values)))
            return part

        for output in range(V.shape[1]):
            work, total = partial(multiply, V[self.order, output] * self.scale), np.zeros(len(V))
            # Each run is brief, so a single thread takes them without a pool.
            run_each(work, self.runs, total.__iadd__, threads=threads, seconds=self.product_seconds * (threads > 1))
            out[self.order, output] = total * self.scale
        return out

    def _build(self, count: int, position: int, roots: int) -> tuple[Tries, np.ndarray]:
        """The tries of the first `count` items, and by [root, item] the node where each path ends."""
        ends, most = np.empty((roots, count), np.int32), roots * (2 * count + 1)
        arrays = [np.zeros(most, dtype) for dtype in (np.int32, np.int16, np.int32, np.int32)]
        bits = max(len(self.items.tokens).bit_length(), 1), count.bit_length()
        packing = Packing(self.items.codes, self.starts, self.sizes, self.length, *bits)
        paths = np.tile(np.arange(count), (roots, 1))
        _pack(paths, packing, position, 0)
        paths.sort()
        nodes = _grow(Tries(position, roots, *arrays), paths, packing, np.empty((most, 2), np.int32), ends)
        return Tries(position, roots, *(array[:nodes].copy() for array in arrays)), ends


@dataclass(frozen=True, eq=False)
class TrieWeights(FeatureWeights):
    runs: list[tuple[Tries, np.ndarray, np.ndarray]]  # with each node's first child, and its sums by [node, output]
    by_depth: np.ndarray
    text: Sequences  # the symbols of the model's items, which spell the tries' chains
    starts: np.ndarray
    outputs: int

    def scores(self, items: Sequences, scale: Wide, options: Options) -> np.ndarray:
        codes, out = items.translated(self.text).codes, np.zeros((len(items), self.outputs))

        def score(batch: slice, _: np.ndarray) -> None:
            ends, longest = items.offsets[batch.start : batch.stop + 1], items.sizes[batch].max()
            for run in self.runs:
                if run[0].position < longest:
                    part = np.zeros(out[batch].shape)
                    _score(*run, self.by_depth, self.text.codes, self.starts, codes, ends, part)
                    out[batch] += part

        parts = batches(items.sizes.clip(max=self.text.longest), RUN_PATHS)
        run_each(score, parts, threads=options.threads, seconds=items.total * COSTS.aligned_walk)
        return (Wide.of(out) * scale[:, None]).floats()

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]]:
        """A node holds a feature of each length past its parent's, and the shortest weighs most."""
        roots, names, weights = np.sqrt(np.diff(self.by_depth)), [], [np.zeros((0, self.outputs))]
        for own, _, sums in self.runs:
            shortest = own.depths[own.parents]
            for node in own.roots + largest_rows((roots[shortest, None] * sums)[own.roots :], k):
                root = node
                while root >= own.roots:
                    root = own.parents[root]
                position, lengths = own.position + int(root), range(shortest[node] + 1, own.depths[node] + 1)[:k]
                names += [(position, self.starts[own.examples[node]] + position, length) for length in lengths]
                weights.append(roots[lengths.start - 1 : lengths.stop - 1, None] * sums[node])
        found, spell = np.concatenate(weights), partial(map, self.text.tokens.__getitem__)
        best = [(*names[place], found[place]) for place in largest_rows(found, k)]
        return [((position, tuple(spell(self.text.codes[at : at + n]))), weight) for position, at, n, weight in best]


@jit(_nrt=False)
def _grow(tries: Tries, paths: np.ndarray, packing: Packing, spans: np.ndarray, ends: np.ndarray) -> int:
    """Fill in the tries from each root's sorted paths, and return their number of nodes.

    The paths through a node are a span of them, and each run with the same next symbol is a child. Paths that agree on
    all their packed symbols are packed again with the following ones, and sorted.
    """
    (position, roots, parents, depths, symbols, examples), (_, _, sizes, length, bits, item_bits) = tries, packing
    count, packed, flat = paths.shape[1], (63 - item_bits) // bits, paths.flat
    for root in range(roots):
        spans[root, 0], spans[root, 1] = root * count, (root + 1) * count
    node, nodes, symbol_mask, item_mask = 0, roots, (1 << bits) - 1, (1 << item_bits) - 1
    while node < nodes:
        first, stop, depth = np.uint32(spans[node, 0]), np.uint32(spans[node, 1]), np.int64(depths[node])
        root, example = first // count, flat[first] & item_mask
        examples[node], shift = example, item_bits + bits * (packed - 1 - depth % packed)
        if stop - first == 1 and node >= roots:  # a single path is a leaf, as deep as its substring is long
            depths[node], ends[root, example], node = min(length, sizes[example] - position - root), node, node + 1
            continue
        own = paths[root, first - root * count : stop - root * count]
        if depth % packed == 0 and depth:
            _pack(own[None, :], packing, position + root, depth)
            _sort(own)
        if node >= roots and own[0] >> shift == own[-1] >> shift and own[0] >> shift & symbol_mask != ENDED:
            depths[node] = depth + 1  # the paths agree, so the node grows by a symbol
            continue
        previous = ENDED
        for place in range(first, stop):
            symbol = flat[place] >> shift & symbol_mask
            if symbol == ENDED:
                ends[root, flat[place] & item_mask] = node
                continue
            if symbol != previous:
                parents[nodes], symbols[nodes], depths[nodes], spans[nodes, 0] = node, symbol - 1, depth + 1, place
                nodes, previous = nodes + 1, symbol
            spans[nodes - 1, 1] = place + 1
        node += 1
    return nodes


@jit(_nrt=False, no_cpython_wrapper=True)
def _sort(keys: np.ndarray) -> None:
    """Shell's sort. Numba's own takes seconds to compile, and is slow on the few paths that most deep nodes have."""
    gap = len(keys)
    while gap > 1:
        gap = max(gap // 3, 1)
        for k in range(gap, len(keys)):
            key, place = keys[k], k
            while place >= gap and keys[place - gap] > key:
                keys[place], place = keys[place - gap], place - gap
            keys[place] = key


@jit(_nrt=False)
def _pack(paths: np.ndarray, packing: Packing, position: int, depth: int) -> None:
    """Give each path its symbols from `depth` on. Those of row r start at `position + r` in their items."""
    codes, starts, sizes, length, bits, item_bits = packing
    packed = (63 - item_bits) // bits
    for place in range(paths.shape[1]):
        for root in range(len(paths)):
            path = item = paths[root, place] & (1 << item_bits) - 1
            at = position + root + depth
            for k in range(min(packed, length - depth, sizes[item] - at)):
                path |= codes[np.uint64(starts[item] + at + k)] + 1 << item_bits + bits * (packed - 1 - k)
            paths[root, place] = path


@jit(_nrt=False)
def _add_below(tries: Tries, ends: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """Add each item's value to the sum of every node on its paths. The sums must start at 0."""
    for root in range(len(ends)):
        for item in range(ends.shape[1]):
            sums[np.uint32(ends[root, item])] += values[item]
    for node in range(len(sums) - 1, tries.roots - 1, -1):
        sums[np.uint32(tries.parents[np.uint32(node)])] += sums[np.uint32(node)]


@jit(_nrt=False)
def _multiply(tries, ends, by_depth, values, sums, out):  # type: ignore[no-untyped-def]
    """Add to `out` what these positions give K @ values. by_depth[d] is β_1 + … + β_d, and the `sums` start at 0."""
    _add_below(tries, ends, values, sums)
    sums[: tries.roots].fill(0)
    for node in range(np.uint32(tries.roots), np.uint32(len(sums))):
        parent = np.uint32(tries.parents[node])
        weight = by_depth[np.uint16(tries.depths[node])] - by_depth[np.uint16(tries.depths[parent])]
        sums[node] = sums[parent] + weight * sums[node]
    for root in range(len(ends)):
        for item in range(ends.shape[1]):
            out[item] += sums[np.uint32(ends[root, item])]


@jit(_nrt=False)
def _score(tries, children, sums, by_depth, text, text_starts, codes, offsets, out):  # type: ignore[no-untyped-def]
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
