"""The feature map of the weighted degree kernel without shifts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.listing.sparse_map import largest_rows
from gapkernel.core.feature_map import FeatureMap, FeatureWeights
from gapkernel.core.options import Options
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.weighted_degree import tries
from gapkernel.engines.weighted_degree.explaining import length_weights
from gapkernel.engines.weighted_degree.tries import Tries
from gapkernel.engines.windows.workers import Workers
from gapkernel.numerics.wide import Wide

RUN_PATHS = 2**18  # about the most paths in the tries of one run of positions
RUN_POSITIONS = 2**14  # the most positions in a run, which bounds the rounding of its sums
NODE_BYTES = 14 + 12  # in the tries, and in a fold
BUILDING_BYTES = 96  # for each path of a run that is being built
RUNS_AT_ONCE = 4  # the most that are built together, each on a thread
MOST_SPAN = 200  # the largest binary exponent of an item's scale


class TrieMap(FeatureMap):
    """The items are kept from the longest down, so that those which reach a position come first."""

    route = "tries by position"

    def __init__(self, length: int, items: Sequences, options: Options) -> None:
        super().__init__(items, options)
        self.length, self.workers = length, Workers(options.threads)
        kinds, self.by_depth = max(len(items.tokens), 2), np.append(0, length_weights(length).cumsum())
        levels = min(length, 1 + np.log(len(items) + 1) / np.log(kinds))
        nodes = 2 * min(items.total, items.longest * kinds ** min(length, 64))
        self.setup_seconds = COSTS.call + items.total * levels * COSTS.aligned_sort
        self.product_seconds = COSTS.call / 10 + (items.total + nodes) * COSTS.aligned_position
        building = BUILDING_BYTES * min(RUNS_AT_ONCE * max(RUN_PATHS, len(items)), len(items) * items.longest)
        self.bytes = 8 * items.total + NODE_BYTES * (nodes + items.longest) + building + 128 * len(items)

    def ready(self, scale: Wide) -> bool:
        if scale.span > MOST_SPAN:
            return False
        self.order = np.argsort(-self.items.sizes, kind="stable")
        self.scale, self.starts = scale.floats()[self.order], self.items.offsets[self.order]
        sizes, runs, position = self.items.sizes[self.order], [], 0
        while position < self.items.longest:
            count = int(np.count_nonzero(sizes > position))
            # A run stops before half its items have ended.
            roots = int(min(max(RUN_PATHS // count, 1), RUN_POSITIONS, sizes[count // 2] - position))
            runs.append((count, position, roots))
            position += roots

        def build(run: tuple[int, int, int]) -> tuple[Tries, np.ndarray]:
            count, position, roots = run
            items = self.items.codes, self.starts[:count], sizes[:count]
            return tries.build(items, position, roots, self.length, len(self.items.tokens))

        self.runs: list[tuple[Tries, np.ndarray]] = []
        Workers(min(self.options.threads, RUNS_AT_ONCE)).run(build, runs, self.setup_seconds, self.runs.append)
        return True

    def fold(self, V: np.ndarray) -> TrieWeights:
        values, runs = np.ascontiguousarray(V[self.order].T * self.scale), list[Any]()

        def fold(run: tuple[Tries, np.ndarray]) -> tuple[Tries, np.ndarray, np.ndarray]:
            own, sums = run[0], np.zeros((len(values), len(run[0].parents)))
            for row, found in zip(values, sums, strict=True):
                tries.add_below(*run, row, found)
            children = own.roots + np.append(0, np.bincount(own.parents[own.roots :], None, len(own.parents)).cumsum())
            return own, children.astype(np.int32), np.ascontiguousarray(sums.T)

        self.workers.run(fold, self.runs, self.product_seconds * len(values), runs.append)
        text = Sequences(self.items.codes, self.items.sizes, self.items.tokens)
        return TrieWeights(runs, self.by_depth, text, self.starts, V.shape[1])

    def product(self, V: np.ndarray) -> np.ndarray:
        out = np.empty(V.shape)
        for output in range(V.shape[1]):
            out[self.order, output] = self._times(V[self.order, output] * self.scale) * self.scale
        return out

    def _times(self, values: np.ndarray) -> np.ndarray:
        total = np.zeros(len(values))

        def multiply(run: tuple[Tries, np.ndarray]) -> np.ndarray:
            part = np.zeros(run[1].shape[1])
            tries.multiply(*run, self.by_depth, values, part)
            return part

        def add(part: np.ndarray) -> None:
            total[: len(part)] += part

        self.workers.run(multiply, self.runs, self.product_seconds, add)
        return total


@dataclass(frozen=True, eq=False)
class TrieWeights(FeatureWeights):
    runs: list[tuple[Tries, np.ndarray, np.ndarray]]  # with each node's first child, and its sums by [node, output]
    by_depth: np.ndarray
    text: Sequences  # the symbols of the model's items, which spell the tries' chains
    starts: np.ndarray
    outputs: int

    def scores(self, items: Sequences, scale: Wide, options: Options) -> np.ndarray:
        codes, out = items.translated(self.text).codes, np.zeros((len(items), self.outputs))
        cut = items.sizes.clip(max=self.text.longest).cumsum() // RUN_PATHS
        bounds = np.flatnonzero(np.diff(cut, prepend=-1, append=-2))

        def score(batch: int) -> None:
            first, stop = bounds[batch : batch + 2]
            ends, longest = items.offsets[first : stop + 1], items.sizes[first:stop].max()
            for run in self.runs:
                if run[0].position < longest:
                    part = np.zeros((stop - first, self.outputs))
                    tries.score(*run, self.by_depth, self.text.codes, self.starts, codes, ends, part)
                    out[first:stop] += part

        Workers(options.threads).run(score, range(len(bounds) - 1), items.total * COSTS.aligned_walk)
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
