"""The fragments that add most to the value of a pair of trees, by best-first search."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gapkernel.encoding.forest import encode_trees
from gapkernel.encoding.sequences import Token
from gapkernel.encoding.similarity import Similarity
from gapkernel.encoding.trees import Tree
from gapkernel.engines.trees.fragments.cursors import (
    CHILD,
    END,
    ONE,
    ZERO,
    Cursor,
    Move,
    PartialCursor,
    Places,
    ProductionCursor,
)
from gapkernel.engines.trees.recurrence import TreeRecurrence
from gapkernel.numerics.decimals import unbounded

MOST_STEPS = 2_000_000  # the search can take exponential time, so it stops at this many steps beyond a linear number
# Bounds that agree to 25 digits count as equal, and their prefixes are searched depth first.
TIES = Context(25, Emin=MIN_EMIN, Emax=MAX_EMAX)

Partners = dict[Token, list[tuple[Token, Decimal]]]  # for a label of s, the labels of t that it matches, and how well


class Prefix(NamedTuple):
    """The start of a fragment, spelt in both trees."""

    left: Places
    right: Places
    match: Decimal  # the product of its labels' cosines
    last: int | None  # the action of its last move
    depth: int  # of its last node
    nodes: Any  # (label, depth, the nodes before it), or None


def best_fragments(recurrence: TreeRecurrence, s: Tree, t: Tree, top: int) -> list[tuple[Tree, Decimal]]:
    """The `top` shared fragments and what each adds to the raw value, largest first."""
    with unbounded():
        if recurrence.match == "subtree":
            return _best_subtrees(recurrence, s, t, top)
        partners: Partners = {label: [(label, ONE)] for label in s.labels}
        if not recurrence.partial:
            left, right = (ProductionCursor(tree, recurrence.decay, recurrence.leaves) for tree in (s, t))
            return _search(left, right, partners, top)
        gains = defaultdict[Token, Decimal](Decimal(recurrence.depth_decay).sqrt)
        if recurrence.similarity is not None:
            _soften(recurrence.similarity, s, t, gains, partners)
        return _search(
            PartialCursor(s, recurrence.decay, gains), PartialCursor(t, recurrence.decay, gains), partners, top
        )


def _best_subtrees(recurrence: TreeRecurrence, s: Tree, t: Tree, top: int) -> list[tuple[Tree, Decimal]]:
    trees, decay = encode_trees([s, t], "the pair"), Decimal(recurrence.decay)
    left, right = (Counter(trees.nodes[side].tolist()) for side in (0, 1))
    inner: list[int] = []
    sizes: list[int] = []
    for _, *children in trees.subtrees.entries():
        inner.append(bool(children) + sum(inner[child] for child in children))
        sizes.append(1 + sum(sizes[child] for child in children))
    values = {n: left[n] * right[n] * decay ** max(inner[n], 1) for n in left if inner[n] or recurrence.leaves}
    places = {n: slice(node, node + sizes[n]) for node, n in enumerate(trees.nodes[0].tolist())}
    best = heapq.nlargest(top, filter(values.get, values), values.__getitem__)
    return [(Tree(s.labels[places[n]], s.arities[places[n]]), values[n]) for n in best]


def _soften(similarity: Similarity, s: Tree, t: Tree, gains: dict[Token, Decimal], partners: Partners) -> None:
    """Split each similarity into the labels' norms, which go into `gains`, and a cosine, which never raises a bound."""
    known = set(similarity.symbols)
    left, right = ([label for label in dict.fromkeys(tree.labels) if label in known] for tree in (s, t))
    if len(left) * len(right) > MOST_STEPS:
        raise ValueError(
            f"these trees have {len(left) * len(right):,} pairs of similar labels, too many to rank their fragments "
            f"in {MOST_STEPS:,} steps; explain their parts instead"
        )
    labels, codes = left + right, np.arange(len(left) + len(right))
    table = similarity.matches(labels, labels).table
    squares = (max(table(code, code).item(), 0.0) for code in codes[:, None])
    norms = {label: Decimal(square).sqrt() for label, square in zip(labels, squares, strict=True)}
    for label, norm in norms.items():
        gains[label] *= norm
    for a, row in zip(left, table(codes[: len(left)], codes[len(left) :]).tolist(), strict=True):
        matches = zip(right, map(Decimal, row), strict=True)
        partners[a] = [(b, match / norms[a] / norms[b]) for b, match in matches if match * norms[a] * norms[b]]


def _search(left: Cursor, right: Cursor, partners: Partners, top: int) -> list[tuple[Tree, Decimal]]:
    order = count(0, -1)
    waiting = [(ZERO, next(order), ZERO, Prefix({}, {}, ONE, None, 0, None))]
    allowed = MOST_STEPS + 10 * top * (len(left.labels) + len(right.labels))
    signed = any(cosine < 0 for matches in partners.values() for _, cosine in matches)
    found: list[tuple[Tree, Decimal]] = []
    grown: Counter[Hashable] = Counter()
    while waiting and len(found) < top:
        _, _, value, prefix = heapq.heappop(waiting)
        if _whole(prefix):
            found.append((_spelt(prefix.nodes), value))
            continue
        # Prefixes in one state can be completed in the same ways, and come best first, so `top` of them are enough.
        if not signed:
            grown[state := _state(prefix)] += 1
            if grown[state] > top:
                continue
        for longer in _extensions(left, right, partners, prefix):
            value = longer.match * left.bound(longer.left, longer.last) * right.bound(longer.right, longer.last)
            rank = TIES.minus(value if _whole(longer) else abs(value))
            heapq.heappush(waiting, (rank, next(order), value, longer))
        if left.steps + right.steps + len(waiting) > allowed:
            raise ValueError(
                f"too many fragments of these trees come close to the best {top} to rank them in {allowed:,} steps; "
                f"ask for fewer with top={len(found)}, or use a smaller decay"
            )
    return found


def _extensions(left: Cursor, right: Cursor, partners: Partners, prefix: Prefix) -> Iterator[Prefix]:
    """The prefix after each move that both trees allow.

    The move that ends a node is yielded last. Among equal bounds it is then taken first, so small fragments lead.
    """
    ours = left.moves(prefix.left, prefix.last, prefix.depth)
    theirs = right.moves(prefix.right, prefix.last, prefix.depth)
    end = ours.pop(Move(END), None)
    for move, places in reversed(ours.items()):
        depth = prefix.depth + (move.action == CHILD)
        for label, cosine in partners[move.label]:
            if other := theirs.get(Move(move.action, label, move.production)):
                name = label if label == move.label else f"{move.label!s}~{label!s}"
                yield Prefix(places, other, prefix.match * cosine, move.action, depth, (name, depth, prefix.nodes))
    if end and Move(END) in theirs:
        yield Prefix(end, theirs[Move(END)], prefix.match, END, prefix.depth - (prefix.last == END), prefix.nodes)


def _state(prefix: Prefix) -> Hashable:
    """All that decides how the prefix can be completed, and by what factor each completion changes its weight."""

    def proportions(places: Places) -> frozenset[tuple[int, Decimal]]:
        total = sum(places.values(), ZERO)
        return frozenset((node, TIES.divide(weight, total)) for node, weight in places.items())

    return prefix.last == END, prefix.depth, proportions(prefix.left), proportions(prefix.right)


def _whole(prefix: Prefix) -> bool:
    return prefix.last == END and prefix.depth == 0


def _spelt(nodes: Any) -> Tree:
    labels, arities, below = [], [], Counter[int]()
    while nodes:
        label, depth, nodes = nodes
        labels.append(label)
        arities.append(below.pop(depth + 1, 0))
        below[depth] += 1
    return Tree(tuple(reversed(labels)), tuple(reversed(arities)))
