"""The trees that a dependency parse can be turned into."""

from __future__ import annotations

from collections.abc import Sequence

from gapkernel.encoding.tokens import Token
from gapkernel.encoding.trees import Tree

TREE_SHAPES = ("plain", "grct", "lct")


def dependency_tree(
    words: Sequence[Token],
    heads: Sequence[int],
    tags: Sequence[Token] = (),
    relations: Sequence[Token] = (),
    shape: str = "plain",
) -> Tree:
    """A parsed sentence as a tree. The shapes "grct" and "lct" are those of Croce, Moschitti and Basili (2011).

    Args:
        words: the label of each word, in the order of the sentence.
        heads: the position of each word's head, counted from 0. A root has −1 or, as in spaCy, its own position.
        tags: each word's part of speech. The plain shape does not use it.
        relations: each word's relation to its head. The plain shape does not use it.
        shape: "plain" has only the words. "grct" has a node for each relation, and under it the word's tag and the
            relations of its dependents, in the order of the sentence. "lct" is the plain tree, with each word's tag
            and relation as its last two children.

    Returns:
        The tree. Several roots are put under an added node, ROOT.

    >>> import gapkernel as gk
    >>> gk.formats.dependency_tree(["dogs", "bark"], [1, -1], ["NNS", "VBP"], ["nsubj", "root"], shape="grct")
    <Tree (root (nsubj (NNS dogs)) (VBP bark))>
    """
    if shape not in TREE_SHAPES:
        raise ValueError(f"shape must be 'plain', 'grct' or 'lct', not {shape!r}")
    count = len(words)
    for name, values in {
        "heads": heads,
        **({} if shape == "plain" else {"tags": tags, "relations": relations}),
    }.items():
        if len(values) != count:
            raise ValueError(f"{name} must have an entry for each of the {count} words, but has {len(values)}")
    parents = [-1 if head == place else head for place, head in enumerate(heads)]
    plain = Tree.from_parents(words, parents)  # for every shape, since its errors name the word at fault
    if shape == "plain":
        return plain
    if shape == "lct":
        return Tree.from_parents([*words, *tags, *relations], [*parents, *range(count), *range(count)])
    # Word i has the nodes 3i, 3i + 1 and 3i + 2, and siblings keep that order.
    labels = [label for triple in zip(relations, tags, words, strict=True) for label in triple]
    above = [node for i, parent in enumerate(parents) for node in (max(3 * parent, -1), 3 * i, 3 * i + 1)]
    return Tree.from_parents(labels, above)
