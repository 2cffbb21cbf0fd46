"""Column trees, indexed so that a row's node meets only the subtrees that it matches, and each of them once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gapkernel.encoding.forest import Forest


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
