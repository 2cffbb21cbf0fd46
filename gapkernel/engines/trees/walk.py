"""The tree recurrence: each node of a row tree against its whole group of an index, from the leaves up."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned  # Numba then leaves out its checks for negative indices

from gapkernel.backends.control import stopped
from gapkernel.backends.simd.emitter import flush_denormals, restore_denormals
from gapkernel.core.tile import DONE
from gapkernel.engines.trees.index import SubtreeIndex
from gapkernel.engines.trees.steps import CLOSE, FOLD, OPEN, TALLY
from gapkernel.jit import jit
from gapkernel.numerics.packed import plus, settled, times


class Rule(NamedTuple):
    """A `TreeRecurrence`, with its numbers in the type of the arithmetic."""

    partial: bool
    zero: Any
    one: Any
    decay: Any
    sigma: Any
    start: Any  # of the sum or the product over children: λ² or 1
    gain: Any  # the factor in front: μ or λ


class Rows(NamedTuple):
    steps: np.ndarray
    keys: np.ndarray  # by subtree
    stride: int  # as in `build_index`
    leaves: np.ndarray  # by subtree


class Soft(NamedTuple):
    """table[rows[subtree], columns[member]] multiplies Δ, for the subtrees whose key is `key`."""

    key: int
    table: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


class Scratch(NamedTuple):
    results: np.ndarray  # [level, member of the group]: Δ of the last closed node, then a 0 for all other members
    running: np.ndarray  # [level, member of the group]: the open node's sum or product
    grid: np.ndarray  # [level, child in the group]: a row of Q
    groups: np.ndarray  # [level]: the open node's group, the closed node's group, and whether that one is a leaf
    totals: np.ndarray  # [member]: Δ summed over the tree's nodes
    seen: np.ndarray  # [group]: whether the tree has met it
    met: np.ndarray  # those groups


def new_scratch(index: SubtreeIndex, longest: int, dtype: Any) -> Scratch:
    levels, members, children = longest.bit_length() + 1, index.most_members, index.most_children
    return Scratch(
        np.empty((levels, members + 1), dtype),
        np.empty((levels, members), dtype),
        np.empty((levels, children), dtype),
        np.zeros((levels, 3), np.int64),
        np.zeros(len(index.subtrees), dtype),
        np.zeros(len(index.keys), bool),
        np.empty(len(index.keys), np.int64),
    )


@jit(_nrt=False)
def walk(
    rule: Rule,
    rows: Rows,
    index: SubtreeIndex,
    soft: Soft,
    scratch: Scratch,
    out: np.ndarray,
    control: np.ndarray,
    share: float,
) -> None:
    """Add K(row tree, column tree) to `out`, and `share` to the control for each step."""
    mode = flush_denormals()
    groups, row, met = scratch.groups, 0, 0
    for step in range(len(rows.steps)):
        action, argument, level = rows.steps[step, 0], rows.steps[step, 1], rows.steps[step, 2]
        if step % 64 == 0:
            control[DONE] += 64 * share
            if stopped(control):
                break
        if action == OPEN:
            key = rows.keys[argument]
            groups[level, 0] = _find(index.keys, key + row * rows.stride if key >= 0 else key)
        group = groups[level, 0]
        first, last = index.first_member[group], index.first_member[group + 1]
        running = scratch.running[level, : last - first]
        if action == OPEN:
            _fill(running, rule.start)
            if rule.partial:
                _fill(scratch.grid[level, : index.first_child[last] - index.first_child[first]], rule.zero)
        elif action == CLOSE:
            if rows.keys[argument] == soft.key:
                for m in range(len(running)):
                    running[m] = times(running[m], soft.table[soft.rows[argument], soft.columns[first + m]])
            _close(rule, running, scratch.results[level], scratch.totals[first:])
            groups[level, 1], groups[level, 2] = group, rows.leaves[argument]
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
            low, high = index.first_member[groups[source, 1]], index.first_member[groups[source, 1] + 1]
            child, bounds = scratch.results[source, : high - low + 1], index.first_child[first : last + 1]
            if rule.partial:
                _fold_grid(rule, child, low, bounds, index.children[bounds[0] :], running, scratch.grid[level])
            elif low < high and not groups[source, 2]:
                _fold_product(rule, child, low, bounds, index.children[argument:], running)
    restore_denormals(mode)


@jit(_nrt=False)
def _find(keys: np.ndarray, key: int) -> int:
    """The key's group, or the empty one."""
    low, count = 0, len(keys)
    while count > 1:
        low += count // 2 if keys[unsigned(low + count // 2)] <= key else 0
        count -= count // 2
    return low if keys[low] == key else len(keys)


@jit(_nrt=False)
def _fill(values: np.ndarray, value: Any) -> None:
    for i in range(len(values)):
        values[i] = value


@jit(_nrt=False)
def _fold_product(
    rule: Rule, child: np.ndarray, low: int, bounds: np.ndarray, children: np.ndarray, running: np.ndarray
) -> None:
    """`child` is Δ of the row's child with the members from `low` on; any other member reads its final 0."""
    for m in range(len(running)):
        delta = child[min(unsigned(children[bounds[m]]) - unsigned(low), unsigned(len(child) - 1))]
        running[m] = settled(times(running[m], plus(rule.sigma, delta)))


@jit(_nrt=False)
def _fold_grid(
    rule: Rule, child: np.ndarray, low: int, bounds: np.ndarray, children: np.ndarray, running: np.ndarray, Q: Any
) -> None:
    """One row of each member's grid. `child` is as in `_fold_product`."""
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
    """Hand each member's total to the trees that hold it."""
    first, last = index.first_member[group], index.first_member[group + 1]
    for use in range(unsigned(index.first_use[first]), unsigned(index.first_use[last])):
        column = index.use_column[use]
        out[column] = plus(out[column], totals[index.use_member[use]])
    _fill(totals[first:last], rule.zero)
