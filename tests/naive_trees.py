"""The tree kernels' definitions: every occurrence of every fragment, one by one. A tree is (label, child, ...)."""

from collections import Counter
from decimal import Decimal
from itertools import combinations, product
from math import prod

import gapkernel as gk
from tests import naive


def nested(item):
    """Nested tuples with every leaf in brackets, from a bracketed string or from tuples with bare leaves."""
    if isinstance(item, str):
        import nltk

        def convert(node):
            return (node,) if isinstance(node, str) else (node.label(), *map(convert, node))

        return convert(nltk.Tree.fromstring(item)) if item else ()
    return item and (item[0], *(nested(child) if isinstance(child, tuple) else (child,) for child in item[1:]))


def nodes(tree):
    return [tree, *(node for child in tree[1:] for node in nodes(child))] if tree else []


def inner_nodes(tree):
    return sum(len(node) > 1 for node in nodes(tree))


def name(fragment, top=True):
    text = " ".join([str(fragment[0]), *(name(child, top=False) for child in fragment[1:])])
    return f"({text})" if top or len(fragment) > 1 else text


def subset_trees(node):
    """The fragments at `node` that keep all of a node's children or none, the bare label first."""
    grown = [(node[0], *children) for children in product(*map(subset_trees, node[1:]))] if len(node) > 1 else []
    return [node[:1], *grown]


def partial_trees(node):
    """Each occurrence of a fragment at `node`, with the number of children that it skips."""
    yield node[:1], 0
    for count in range(1, len(node)):
        for kept in combinations(range(1, len(node)), count):
            for parts in product(*(partial_trees(node[i]) for i in kept)):
                skipped = kept[-1] - kept[0] + 1 - count + sum(skips for _, skips in parts)
                yield (node[0], *(fragment for fragment, _ in parts)), skipped


def features(kernel, item):
    """{fragment: φ}, in Decimals so that any decay works."""
    found, decay = Counter(), Decimal(kernel.decay)
    for node in nodes(nested(item)):
        if isinstance(kernel, gk.PartialTree):
            for fragment, skipped in partial_trees(node):
                size = len(nodes(fragment))
                leaves = size - inner_nodes(fragment)
                found[fragment] += Decimal(kernel.depth_decay).sqrt() ** size * decay ** (leaves + skipped)
        elif len(node) > 1:
            for fragment in [node] if isinstance(kernel, gk.Subtree) else subset_trees(node)[1:]:
                found[fragment] += decay.sqrt() ** inner_nodes(fragment)
        elif kernel.leaves:
            found[node] += decay.sqrt()
    return found


def shape(fragment):
    return tuple(map(shape, fragment[1:]))


def contributions(kernel, s, t):
    """{name: what it adds to the raw value}."""
    left, right = features(kernel, s), features(kernel, t)
    if getattr(kernel, "similarity", None) is None:
        return {name(u): phi * right[u] for u, phi in left.items() if u in right}

    def joined(u, v):
        return (u[0] if u[0] == v[0] else f"{u[0]}~{v[0]}", *map(joined, u[1:], v[1:]))

    found, by_shape = {}, {}
    for v in right:
        by_shape.setdefault(shape(v), []).append(v)
    for u in left:
        for v in by_shape.get(shape(u), []):
            pairs = zip(nodes(u), nodes(v), strict=True)
            if match := prod(Decimal(naive.match(kernel.similarity, a[0], b[0])) for a, b in pairs):
                found[name(joined(u, v))] = left[u] * right[v] * match
    return found


@naive.raw.register
def tree_kernel(kernel: gk.Subtree | gk.SubsetTree | gk.PartialTree, s, t):
    return sum(contributions(kernel, s, t).values())
