"""The fragments that add most to the value of a pair of trees, by best-first search.

A cursor spells a fragment in one tree, a move at a time, in the order of its brackets. The part spelt so far is
described by the nodes of the tree at which its last node can lie, since each of those also fixes the ancestors whose
brackets are still open. The search makes the moves that the cursors of both trees allow.
"""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gapkernel.advice import advice
from gapkernel.encoding.sequences import Token
from gapkernel.encoding.similarity import Similarity
from gapkernel.encoding.trees import Tree
from gapkernel.engines.trees.forest import encode_trees
from gapkernel.engines.trees.walk import TreeRecurrence
from gapkernel.numerics.wide import unbounded

Places = dict[int, Decimal]  # the weight of the occurrences whose last node is each node of the tree
ZERO, ONE = Decimal(0), Decimal(1)

# A node just opened gets a first child, or ends as a leaf. One that has ended gets a sibling, or ends its parent.
ROOT, CHILD, SIBLING, END = range(4)

MOST_STEPS = 2_000_000  # the search can take exponential time, so it stops at this many steps beyond a linear number
# Bounds that agree to 25 digits count as equal, and their prefixes are searched depth first.
TIES = Context(25, Emin=MIN_EMIN, Emax=MAX_EMAX)

Partners = dict[Token, list[tuple[Token, Decimal]]]  # for a label of s, the labels of t that it matches, and how well


class Move(NamedTuple):
    action: int
    label: Any = None  # of the node that it opens
    production: tuple[Token, ...] = ()  # the labels of all the children, if it commits to them


Step = tuple[Move, int, Decimal]  # one occurrence's move, the node that it leads to, and the weight there


class Cursor(ABC):
    """Use it under `unbounded`."""

    def __init__(self, tree: Tree, decay: float) -> None:
        self.labels, self.decay = tree.labels, Decimal(decay)
        self.children: list[list[int]] = [[] for _ in tree.labels]
        self.parents, self.positions = [-1] * len(tree.labels), [0] * len(tree.labels)
        orphans: list[int] = []
        for node in reversed(range(len(tree.labels))):
            for position in range(tree.arities[node]):
                child = orphans.pop()
                self.children[node].append(child)
                self.parents[child], self.positions[child] = node, position
            orphans.append(node)
        self.most_growth = [ONE] * len(tree.labels)  # the most by which a node's children can multiply its weight
        self.steps = 0

    def moves(self, places: Places, last: int | None, depth: int) -> dict[Move, Places]:
        """Where each move can lead at `depth` in the fragment, after the action `last`, which is None at the start."""
        steps = self._roots() if last is None else self._ended(places) if last == END else self._opened(places, depth)
        found: dict[Move, Places] = defaultdict(dict)
        for move, node, weight in steps:
            reached = found[move]
            reached[node] = reached.get(node, ZERO) + weight
            self.steps += 1
        return found

    def bound(self, places: Places, last: int | None) -> Decimal:
        """A bound on the feature of any fragment that starts like this. For a complete fragment it is exact."""
        return sum(places.values() if last == END else (w * self.most_growth[node] for node, w in places.items()), ZERO)

    @abstractmethod
    def _roots(self) -> Iterator[Step]: ...

    @abstractmethod
    def _opened(self, places: Places, depth: int) -> Iterator[Step]: ...

    @abstractmethod
    def _ended(self, places: Places) -> Iterator[Step]: ...


class ProductionCursor(Cursor):
    """Fragments that keep productions whole. Growing one never adds to its weight, so the weight is also its bound."""

    def __init__(self, tree: Tree, decay: float, leaves: bool) -> None:
        super().__init__(tree, decay)
        self.leaves, self.gain = leaves, self.decay.sqrt()
        self.productions = [tuple(self.labels[child] for child in children) for children in self.children]

    def _roots(self) -> Iterator[Step]:
        return ((Move(ROOT, label), node, ONE) for node, label in enumerate(self.labels))

    def _opened(self, places: Places, depth: int) -> Iterator[Step]:
        for node, weight in places.items():
            if production := self.productions[node]:
                yield Move(CHILD, production[0], production), self.children[node][0], weight * self.gain
            if depth or (self.leaves and not production):
                yield Move(END), node, weight if depth else weight * self.gain

    def _ended(self, places: Places) -> Iterator[Step]:
        for node, weight in places.items():
            following = self.children[self.parents[node]][self.positions[node] + 1 : self.positions[node] + 2]
            if following:
                yield Move(SIBLING, self.labels[following[0]]), following[0], weight
            else:
                yield Move(END), self.parents[node], weight


class PartialCursor(Cursor):
    """Fragments that keep any subsequence of children.

    Growing one can add to its weight, as it may then fit in more ways. So a weight includes the `tails` of its open
    nodes: the most that later siblings can multiply it by, taking equal labels for equal fragments.
    """

    def __init__(self, tree: Tree, decay: float, gains: Mapping[Token, Decimal]) -> None:
        super().__init__(tree, decay)
        self.gains, self.tails = [gains[label] for label in tree.labels], [ONE] * len(tree.labels)
        for node in reversed(range(len(tree.labels))):
            # From the last child to the first. `later[label]` sums the weights of the siblings with that label, decayed
            # to the first of them, whose position it also holds. `best` is the largest such sum, decayed to here.
            # `firsts[label]` is the sum without decay, since a node's first child follows no gap.
            best, later, firsts = ZERO, dict[Token, tuple[Decimal, int]](), defaultdict[Token, Decimal](Decimal)
            for position, child in reversed(list(enumerate(self.children[node]))):
                label, self.tails[child] = self.labels[child], max(ONE, best)
                own = self.gains[child] * self.most_growth[child] * self.tails[child]
                same, where = later.get(label, (ZERO, position))
                later[label] = own + same * self.decay ** (where - position), position
                best = max(best * self.decay, later[label][0])
                firsts[label] += own
            self.most_growth[node] = max([self.decay, *firsts.values()])

    def _roots(self) -> Iterator[Step]:
        return ((Move(ROOT, label), node, self.gains[node]) for node, label in enumerate(self.labels))

    def _opened(self, places: Places, depth: int) -> Iterator[Step]:
        for node, weight in places.items():
            for child in self.children[node]:
                yield Move(CHILD, self.labels[child]), child, weight * self.gains[child] * self.tails[child]
            yield Move(END), node, weight * self.decay

    def _ended(self, places: Places) -> Iterator[Step]:
        for parent in dict.fromkeys(self.parents[node] for node in places):
            reaching = ZERO
            for child in self.children[parent]:
                if reaching:
                    yield Move(SIBLING, self.labels[child]), child, reaching * self.gains[child] * self.tails[child]
                    reaching *= self.decay
                if child in places:
                    weight = places[child] / self.tails[child]
                    reaching += weight
                    yield Move(END), parent, weight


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
    inner = trees.subtrees.inner_nodes.tolist()
    values = {n: left[n] * right[n] * decay ** max(inner[n], 1) for n in left if inner[n] or recurrence.leaves}
    best = heapq.nlargest(top, filter(values.get, values), values.__getitem__)
    return [(trees.subtrees.tree(n), values[n]) for n in best]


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
            cause = f"too many fragments of these trees come close to the best {top} to rank them in {allowed:,} steps"
            raise ValueError(advice(cause, "ask for fewer with $top, or use a smaller decay", top=len(found)))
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
