"""Row trees as a flat list of steps, in an order that keeps few results waiting.

A node's largest child comes first, and its other children run one level up. Each level at least halves the subtree, so
a tree of n nodes needs log₂ n + 1 levels of working memory, whatever its shape.
"""

import numpy as np

from gapkernel.jit import jit

# A step is (action, argument, level).
OPEN = 0  # start on the subtree `argument`
FOLD_LARGEST = 1  # take in child number `argument`, whose result is on this level
FOLD = 2  # the same, with the result one level up
CLOSE = 3  # finish the subtree `argument`, and leave its result on this level
TALLY = 4  # the tree is done


def steps_of(nodes: np.ndarray, arities: np.ndarray) -> np.ndarray:
    """Three steps a node, for whole trees in bracket order. `arities` is by subtree."""
    steps = np.empty((3 * len(nodes), 3), np.int32)
    _plan(nodes, arities, steps, np.empty((3, len(nodes)), np.int64))
    return steps


@jit(_nrt=False)
def _plan(nodes: np.ndarray, arities: np.ndarray, steps: np.ndarray, scratch: np.ndarray) -> None:
    sizes, starts, levels = scratch[0], scratch[1], scratch[2]
    for node in range(len(nodes) - 1, -1, -1):
        sizes[node] = 1
        for _ in range(arities[nodes[node]]):
            sizes[node] += sizes[node + sizes[node]]
    tree_end = 0
    for node in range(len(nodes)):
        end = node + sizes[node]
        if node == tree_end:
            tree_end, starts[node], levels[node] = end, 3 * node, 0
            _put(steps, 3 * end - 1, TALLY, 0, 0)
        at, level = starts[node], levels[node]
        largest = child = node + 1
        while child < end:
            largest = child if sizes[child] > sizes[largest] else largest
            child += sizes[child]
        if largest < end:
            starts[largest], levels[largest] = at, level
            at += 3 * sizes[largest] - 1
        at = _put(steps, at, OPEN, nodes[node], level)
        child, position = node + 1, 0
        while child < end:
            if child != largest:
                starts[child], levels[child] = at, level + 1
                at += 3 * sizes[child] - 1
            at = _put(steps, at, FOLD_LARGEST if child == largest else FOLD, position, level)
            child, position = child + sizes[child], position + 1
        _put(steps, at, CLOSE, nodes[node], level)


@jit(_nrt=False)
def _put(steps: np.ndarray, at: int, action: int, argument: int, level: int) -> int:
    steps[at, 0], steps[at, 1], steps[at, 2] = action, argument, level
    return at + 1
