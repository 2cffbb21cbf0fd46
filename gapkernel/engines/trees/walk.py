"""The tree recurrence: each node of a row tree against all the column subtrees that it matches, from the leaves up.

The column trees' distinct subtrees are grouped by label, production or identity. A row's node computes Δ against its
whole group, so a subtree that a hundred columns share is computed once. The sums are handed out to the columns at the
end of each row tree.

The row trees become a flat list of steps, in an order that keeps few results waiting. A node's largest child comes
first, and its other children run one level up. Each level at least halves the subtree, so a tree of n nodes needs
log₂ n + 1 levels of working memory, whatever its shape.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned  # Numba then leaves out its checks for negative indices

from gapkernel.backends.simd.emitter import flush_denormals, restore_denormals, stopped
from gapkernel.core.tile import DONE
from gapkernel.encoding.sequences import ABSENT
from gapkernel.encoding.similarity import Similarity
from gapkernel.engines.trees.forest import Forest, NodeMatch
from gapkernel.jit import jit
from gapkernel.numerics.compiled import pack, plus, settled, times
from gapkernel.numerics.wide import Wide

# What a step does with its node.
OPEN = 0  # start its sum or product over its children
CLOSE = 1  # finish it, and leave the result on its level
FOLD = 2  # take that result into its parent's sum or product
TALLY = 3  # it is a root, so the tree is done

NODE = np.dtype(
    [
        ("count", np.int32),  # the nodes of its subtree, which follow it in bracket order
        ("group", np.int32),  # of the index, with the same key
        ("soft", np.int32),  # its label's row in the table of soft matches, or ABSENT
        ("parent", np.int32),
        ("position", np.int32),  # among its parent's children
        ("level", np.int32),
        ("start", np.int32),  # the first step of its subtree
    ]
)


@dataclass(frozen=True)
class TreeRecurrence:
    """K sums Δ(x, y) over all pairs of nodes, and Δ is 0 unless the two nodes have `match` in common.

    With λ = decay, nodes that share a subtree (σ = 0) or a production (σ = 1) have

        Δ = λ · ∏ (σ + Δ(children)), over the children that are not leaves.

    A pair of leaves counts only with `leaves`. With μ = depth_decay, nodes that share a label have

        Δ = μ · (λ² + Σ E), over the grid of their children, times the labels' similarity if there is one:

        E[i, j] = Δ(i, j) · (1 + Q[i−1, j−1])
        R[i, j] = E[i, j] + λ · R[i, j−1]
        Q[i, j] = R[i, j] + λ · Q[i−1, j]
    """

    match: NodeMatch
    decay: float
    depth_decay: float = 1.0
    leaves: bool = True
    similarity: Similarity | None = None

    @property
    def partial(self) -> bool:
        return self.match == "label"

    @property
    def least(self) -> float:
        """Δ of two leaves. Any tree with a feature has a node that gives this much with itself."""
        return self.depth_decay * self.decay**2 if self.partial else self.decay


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


class RowTrees(NamedTuple):
    nodes: np.ndarray  # of NODE, in bracket order
    actions: np.ndarray  # by step, of which a node has three
    subjects: np.ndarray  # the node of each step

    @staticmethod
    def of(trees: Forest, keys: np.ndarray, stride: int, index: SubtreeIndex) -> RowTrees:
        """The steps that compare these trees with the index. `keys` and `stride` are as in `build_index`."""
        nodes, keys = np.zeros(trees.total, NODE), keys[trees.nodes.codes]
        if stride:
            keys = np.where(keys == ABSENT, ABSENT, keys + np.repeat(np.arange(len(trees)) * stride, trees.sizes))
        groups = np.searchsorted(index.keys, keys)
        nodes["group"] = np.where(index.keys.take(groups, mode="clip") == keys, groups, len(index.keys))
        nodes["count"], nodes["soft"] = trees.subtrees.sizes[trees.nodes.codes], ABSENT
        rows = RowTrees(nodes, np.empty(3 * len(nodes), np.int8), np.empty(3 * len(nodes), np.int32))
        _plan(*rows)
        return rows


@jit(_nrt=False)
def _plan(nodes: np.ndarray, actions: np.ndarray, subjects: np.ndarray) -> None:
    """Write the steps, and the fields of the nodes from `parent` on.

    A subtree of n nodes takes 3n − 1 steps, so each node can tell its children where theirs start, and write its own
    around them. The order is: the largest child's steps, OPEN, each child's FOLD after that child's steps, and CLOSE.
    """
    tree_end = 0
    for n in range(len(nodes)):
        node, end = nodes[n], n + nodes[n].count
        if n == tree_end:
            tree_end, node.start = end, 3 * n
            actions[3 * end - 1], subjects[3 * end - 1] = TALLY, n
        largest = c = n + 1
        while c < end:
            largest = c if nodes[c].count > nodes[largest].count else largest
            c += nodes[c].count
        at = node.start + (3 * nodes[largest].count - 1 if largest < end else 0)
        actions[at], subjects[at] = OPEN, n
        c, position = n + 1, 0
        while c < end:
            child, later = nodes[c], c != largest
            child.parent, child.position, child.level = n, position, node.level + later
            child.start = at + 1 if later else node.start
            at += 3 * child.count if later else 1
            actions[at], subjects[at] = FOLD, c
            c, position = c + child.count, position + 1
        actions[at + 1], subjects[at + 1] = CLOSE, n


class Rule(NamedTuple):
    """A `TreeRecurrence`, with its numbers in the type of the arithmetic."""

    partial: bool
    zero: Any
    one: Any
    decay: Any
    sigma: Any
    start: Any  # of the sum or the product over children: λ² or 1
    gain: Any  # the factor in front: μ or λ


@lru_cache(maxsize=16)
def _rule(match: str, decay: float, depth_decay: float, dtype: np.dtype) -> Rule:
    partial = match == "label"
    # λ² is squared as a Wide, since it may be below the least float.
    start, gain = (Wide.of([decay]) ** 2, Wide.of([depth_decay])) if partial else (Wide.ones(1), Wide.of([decay]))
    numbers = Wide.concatenate([Wide.of([0, 1, decay, match == "production"]), start, gain])
    return Rule(partial, *(pack(numbers) if dtype.kind == "c" else numbers.floats()).tolist())


class SoftMatches(NamedTuple):
    """table[node.soft, columns[member]] multiplies Δ."""

    table: np.ndarray
    columns: np.ndarray


class Scratch(NamedTuple):
    results: np.ndarray  # [level, member of the group]: Δ of the last closed node, then a 0 for all other members
    running: np.ndarray  # [level, member of the group]: the open node's sum or product
    grid: np.ndarray  # [level, child in the group]: a row of Q
    totals: np.ndarray  # [member]: Δ summed over the tree's nodes
    tallied: np.ndarray  # [group]: the root of the last tree whose totals were handed out


def walk(
    recurrence: TreeRecurrence,
    rows: RowTrees,
    index: SubtreeIndex,
    soft: SoftMatches,
    out: np.ndarray,
    control: np.ndarray,
    share: float,
) -> None:
    """Add K(row tree, column tree) to `out`, in floats or packed wide numbers, and add `share` to the control."""
    levels, members = rows.nodes["level"].max() + 1, index.most_members
    scratch = Scratch(
        results=np.empty((levels, members + 1), out.dtype),
        running=np.empty((levels, members), out.dtype),
        grid=np.empty((levels, index.most_children), out.dtype),
        totals=np.zeros(len(index.subtrees), out.dtype),
        tallied=np.full(len(index.first_member), ABSENT, np.int32),
    )
    rule = _rule(recurrence.match, recurrence.decay, recurrence.depth_decay, out.dtype)
    _walk(rule, rows, index, soft, scratch, out, control, share / len(rows.actions))


@jit(_nrt=False)
def _walk(rule, rows, index, soft, scratch, out, control, step_share):  # type: ignore[no-untyped-def]
    mode, row = flush_denormals(), 0
    for step in range(len(rows.actions)):
        if step % 64 == 0:
            control[DONE] += 64 * step_share
            if stopped(control):
                break
        action, n = rows.actions[step], rows.subjects[step]
        node = rows.nodes[n]
        opened = rows.nodes[node.parent] if action == FOLD else node
        first, last = index.first_member[opened.group], index.first_member[opened.group + 1]
        running, results = scratch.running[opened.level, : last - first], scratch.results[node.level]
        if action == OPEN:
            running[:] = rule.start
            if rule.partial:
                scratch.grid[node.level, : index.first_child[last] - index.first_child[first]] = rule.zero
        elif action == CLOSE:
            if node.soft != ABSENT:
                for m in range(len(running)):
                    running[m] = times(running[m], soft.table[node.soft, soft.columns[first + m]])
            totals = scratch.totals[first:]
            for m in range(len(running)):
                results[m] = times(rule.gain, running[m])
                totals[m] = plus(totals[m], results[m])
            results[len(running)] = rule.zero
        elif action == FOLD:
            low, high = index.first_member[node.group], index.first_member[node.group + 1]
            child, bounds = results[: high - low + 1], index.first_child[first : last + 1]
            if rule.partial:
                _fold_grid(rule, child, low, bounds, index.children[bounds[0] :], running, scratch.grid[opened.level])
            elif low < high and node.count > 1:
                _fold_product(rule, child, low, bounds, index.children[node.position :], running)
        else:
            for k in range(n, n + node.count):
                group = rows.nodes[k].group
                if scratch.tallied[group] != n:
                    scratch.tallied[group] = n
                    _tally(rule, index, group, scratch.totals, out[row])
            row += 1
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
def _tally(rule: Rule, index: SubtreeIndex, group: int, totals: np.ndarray, out: np.ndarray) -> None:
    """Add each member's total to the value of each column tree, once for each node at which that tree holds it."""
    first, last = index.first_member[group], index.first_member[group + 1]
    for use in range(unsigned(index.first_use[first]), unsigned(index.first_use[last])):
        column = index.use_column[use]
        out[column] = plus(out[column], totals[index.use_member[use]])
    totals[first:last] = rule.zero
