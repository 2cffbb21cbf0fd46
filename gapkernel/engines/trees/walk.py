"""The tree recurrence: each node of a row tree against all the column subtrees that it matches, from the leaves up.

The column trees' distinct subtrees are grouped by label, production or identity. A row's node computes Δ against its
whole group, so a subtree that a hundred columns share is computed once. The sums are handed out to the columns at the
end of each row tree.

The row trees become a flat list of steps, in an order that keeps few results waiting. A node's largest child comes
first, and its other children run one level up. Each level at least halves the subtree, so a tree of n nodes needs
log₂ n + 1 levels of working memory, whatever its shape.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned  # Numba then leaves out its checks for negative indices

from gapkernel.backends.control import stopped
from gapkernel.backends.simd.emitter import flush_denormals, restore_denormals
from gapkernel.core.tile import DONE
from gapkernel.encoding.forest import Forest
from gapkernel.jit import jit
from gapkernel.numerics.compiled import plus, settled, times

# A step is (action, argument, level).
OPEN = 0  # start on the subtree `argument`
FOLD_LARGEST = 1  # take in child number `argument`, whose result is on this level
FOLD = 2  # the same, with the result one level up
CLOSE = 3  # finish the subtree `argument`, and leave its result on this level
TALLY = 4  # the tree is done


class SubtreeIndex(NamedTuple):
    """The members are the trees' distinct subtrees. Those with one key form a group and are numbered together."""

    keys: np.ndarray  # of each group, ascending
    first_member: np.ndarray  # of each group; an empty group follows the last
    first_child: np.ndarray  # of each member, in `children`
    children: np.ndarray  # members
    first_use: np.ndarray  # of each member, in the two arrays below
    use_member: np.ndarray  # for each node of the trees, the member that it is
    use_column: np.ndarray  # and the tree that it is in
    subtrees: np.ndarray  # each member's number in the collection
    most_members: int  # of any group
    most_children: int  # of all the members of any group


def build_index(trees: Forest, keys: np.ndarray, stride: int) -> SubtreeIndex:
    """`keys` is by subtree. With a `stride`, tree i adds i · stride to its keys, so it shares no group with another."""
    table, count = trees.subtrees, len(trees.subtrees)
    columns = np.repeat(np.arange(len(trees)), trees.sizes)
    distinct, used = np.unique(trees.nodes.codes + (columns * count if stride else np.int64(0)), return_inverse=True)
    owners, subtrees = np.divmod(distinct, count)
    member_keys = keys[subtrees] + owners * stride
    # Ordering a group by its number of children makes the loops over them predictable.
    order = np.lexsort((table.children.sizes[subtrees], member_keys))
    member = np.empty(len(order), np.uint32)
    member[order] = np.arange(len(order))
    children = table.children.take(subtrees[order])
    child_members = member[np.searchsorted(distinct, children.codes + np.repeat(owners[order] * count, children.sizes))]
    group_keys, first_member = np.unique(member_keys[order], return_index=True)
    # One sort orders the nodes by member and then by tree, with the member in the high bits.
    uses = np.sort(member[used].astype(np.int64) << 32 | (0 if stride else columns))
    first_member = np.append(first_member, [len(order)] * 2)
    return SubtreeIndex(
        group_keys,
        first_member.astype(np.uint32),
        children.offsets.astype(np.uint32),
        child_members,
        np.append(0, np.bincount(uses >> 32).cumsum()).astype(np.uint32),
        (uses >> 32).astype(np.uint32),
        uses.astype(np.uint32),
        subtrees[order].astype(np.uint32),
        int(np.diff(first_member).max()),
        int(np.diff(children.offsets[first_member]).max()),
    )


def steps_of(nodes: np.ndarray, arities: np.ndarray) -> np.ndarray:
    """Three steps a node, for whole trees in bracket order. `arities` is by subtree."""
    steps = np.empty((3 * len(nodes), 3), np.int32)
    _plan(nodes, arities, steps, *np.empty((3, len(nodes)), np.int64))
    return steps


@jit(_nrt=False)
def _plan(
    nodes: np.ndarray, arities: np.ndarray, steps: np.ndarray, sizes: np.ndarray, starts: np.ndarray, levels: np.ndarray
) -> None:
    """Fill `steps`. The other three are scratch space, by node: its subtree's size, first step and level.

    A subtree of n nodes takes 3n − 1 steps, so each node can tell its children where theirs start, and write its own
    around them. The order is: the largest child's steps, OPEN, each child's FOLD after that child's steps, and CLOSE.
    """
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


class Rule(NamedTuple):
    """A `TreeRecurrence`, with its numbers in the type of the arithmetic."""

    partial: bool
    zero: Any
    one: Any
    decay: Any
    sigma: Any
    start: Any  # of the sum or the product over children: λ² or 1
    gain: Any  # the factor in front: μ or λ


class RowTrees(NamedTuple):
    steps: np.ndarray
    keys: np.ndarray  # by subtree
    stride: int  # as in `build_index`
    leaves: np.ndarray  # by subtree


class SoftMatches(NamedTuple):
    """table[rows[subtree], columns[member]] multiplies Δ, for the subtrees whose key is `key`."""

    key: int
    table: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


class Scratch(NamedTuple):
    results: np.ndarray  # [level, member of the group]: Δ of the last closed node, then a 0 for all other members
    running: np.ndarray  # [level, member of the group]: the open node's sum or product
    grid: np.ndarray  # [level, child in the group]: a row of Q
    open_group: np.ndarray  # [level]: the group that the open node matches
    closed_group: np.ndarray  # [level]: the same for the last closed node
    closed_leaf: np.ndarray  # [level]: whether that node is a leaf
    totals: np.ndarray  # [member]: Δ summed over the tree's nodes
    seen: np.ndarray  # [group]: whether the tree has met it
    met: np.ndarray  # those groups


def new_scratch(index: SubtreeIndex, longest: int, dtype: Any) -> Scratch:
    levels, members, children = longest.bit_length() + 1, index.most_members, index.most_children
    return Scratch(
        results=np.empty((levels, members + 1), dtype),
        running=np.empty((levels, members), dtype),
        grid=np.empty((levels, children), dtype),
        open_group=np.zeros(levels, np.int64),
        closed_group=np.zeros(levels, np.int64),
        closed_leaf=np.zeros(levels, bool),
        totals=np.zeros(len(index.subtrees), dtype),
        seen=np.zeros(len(index.keys), bool),
        met=np.empty(len(index.keys), np.int64),
    )


@jit(_nrt=False)
def walk(
    rule: Rule,
    rows: RowTrees,
    index: SubtreeIndex,
    soft: SoftMatches,
    scratch: Scratch,
    out: np.ndarray,
    control: np.ndarray,
    share: float,
) -> None:
    """Add K(row tree, column tree) to `out`, and `share` to the control for each step."""
    mode = flush_denormals()
    row, met = 0, 0
    for step in range(len(rows.steps)):
        action, argument, level = rows.steps[step, 0], rows.steps[step, 1], rows.steps[step, 2]
        if step % 64 == 0:
            control[DONE] += 64 * share
            if stopped(control):
                break
        if action == OPEN:
            key = rows.keys[argument]
            key = key + row * rows.stride if key >= 0 else key
            group = np.searchsorted(index.keys, key)
            scratch.open_group[level] = (
                group if group < len(index.keys) and index.keys[group] == key else len(index.keys)
            )
        group = scratch.open_group[level]
        first, last = index.first_member[group], index.first_member[group + 1]
        running = scratch.running[level, : last - first]
        if action == OPEN:
            running[:] = rule.start
            if rule.partial:
                scratch.grid[level, : index.first_child[last] - index.first_child[first]] = rule.zero
        elif action == CLOSE:
            if rows.keys[argument] == soft.key:
                for m in range(len(running)):
                    running[m] = times(running[m], soft.table[soft.rows[argument], soft.columns[first + m]])
            _close(rule, running, scratch.results[level], scratch.totals[first:])
            scratch.closed_group[level], scratch.closed_leaf[level] = group, rows.leaves[argument]
            if first < last and not scratch.seen[group]:
                scratch.seen[group], scratch.met[met] = True, group
                met += 1
        elif action == TALLY:
            for m in range(met):
                _tally(rule, index, scratch.met[m], scratch.totals, out[row])
                scratch.seen[scratch.met[m]] = False
            row, met = row + 1, 0
        else:
            source = level + (action == FOLD)
            child_group = scratch.closed_group[source]
            low, high = index.first_member[child_group], index.first_member[child_group + 1]
            child, bounds = scratch.results[source, : high - low + 1], index.first_child[first : last + 1]
            if rule.partial:
                _fold_grid(rule, child, low, bounds, index.children[bounds[0] :], running, scratch.grid[level])
            elif low < high and not scratch.closed_leaf[source]:
                _fold_product(rule, child, low, bounds, index.children[argument:], running)
    restore_denormals(mode)


@jit(_nrt=False)
def _fold_product(
    rule: Rule, child: np.ndarray, low: int, bounds: np.ndarray, children: np.ndarray, running: np.ndarray
) -> None:
    """Multiply each member's product by σ + Δ(the row's child, the member's child in the same place).

    `child` holds those Δs for the members from `low` on, and then a 0. The index of any other member wraps around or
    passes the end, and `min` sends it to that 0 without a branch.
    """
    for m in range(len(running)):
        delta = child[min(unsigned(children[bounds[m]]) - unsigned(low), unsigned(len(child) - 1))]
        running[m] = settled(times(running[m], plus(rule.sigma, delta)))


@jit(_nrt=False)
def _fold_grid(
    rule: Rule, child: np.ndarray, low: int, bounds: np.ndarray, children: np.ndarray, running: np.ndarray, Q: Any
) -> None:
    """Add one row of each member's grid of children, by `TreeRecurrence`'s E, R and Q. See `_fold_product`."""
    for m in range(len(running)):
        total = R = before = rule.zero
        for j in range(unsigned(bounds[m] - bounds[0]), unsigned(bounds[m + 1] - bounds[0])):
            delta = child[min(unsigned(children[j]) - unsigned(low), unsigned(len(child) - 1))]
            E = times(delta, plus(rule.one, before))
            total, before = plus(total, E), Q[j]
            R = plus(E, times(rule.decay, R))
            Q[j] = plus(R, times(rule.decay, before))
        running[m] = plus(running[m], total)


@jit(_nrt=False)
def _close(rule: Rule, running: np.ndarray, results: np.ndarray, totals: np.ndarray) -> None:
    for m in range(len(running)):
        results[m] = times(rule.gain, running[m])
        totals[m] = plus(totals[m], results[m])
    results[len(running)] = rule.zero


@jit(_nrt=False)
def _tally(rule: Rule, index: SubtreeIndex, group: int, totals: np.ndarray, out: np.ndarray) -> None:
    """Add each member's total to the value of each column tree, once for each node at which that tree holds it."""
    first, last = index.first_member[group], index.first_member[group + 1]
    for use in range(unsigned(index.first_use[first]), unsigned(index.first_use[last])):
        column = index.use_column[use]
        out[column] = plus(out[column], totals[index.use_member[use]])
    totals[first:last] = rule.zero
