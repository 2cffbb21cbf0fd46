"""Spelling a fragment in one tree, a move at a time, in the order of its brackets.

The part spelt so far is described by the nodes of the tree at which its last node can lie, since each of those also
fixes the ancestors whose brackets are still open. Run this code under `decimals.unbounded`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from gapkernel.encoding.sequences import Token
from gapkernel.encoding.trees import Tree

Places = dict[int, Decimal]  # the weight of the occurrences whose last node is each node of the tree
ZERO, ONE = Decimal(0), Decimal(1)

# A node just opened gets a first child, or ends as a leaf. One that has ended gets a sibling, or ends its parent.
ROOT, CHILD, SIBLING, END = range(4)


class Move(NamedTuple):
    action: int
    label: Any = None  # of the node that it opens
    production: tuple[Token, ...] = ()  # the labels of all the children, if it commits to them


Step = tuple[Move, int, Decimal]  # one occurrence's move, the node that it leads to, and the weight there


class Cursor(ABC):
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
