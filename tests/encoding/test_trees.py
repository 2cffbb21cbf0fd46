import pickle
import random
import re

import nltk
import pytest

import gapkernel as gk
from gapkernel.encoding.trees import Tree, as_tree, parse_trees

CAT = Tree(("NP", "D", "a", "N", "cat"), (2, 1, 0, 1, 0))


@pytest.mark.parametrize(
    "item",
    [
        "(NP (D a) (N cat))",
        "(NP(D(a))(N(cat)))",
        "( (NP\r\n\t(D a)\n\t( N cat )) )\n",
        ("NP", ("D", "a"), ("N", ("cat",))),
        ["NP", ["D", "a"], ["N", "cat"]],
        nltk.Tree.fromstring("(NP (D a) (N cat))"),
        nltk.Tree.fromstring("( (NP (D a) (N (cat))))"),
        nltk.ParentedTree.fromstring("(NP (D a) (N cat))"),
        Tree.from_parents(["D", "NP", "cat", "N", "a"], [1, -1, 3, 1, 0]),
        pickle.loads(pickle.dumps(CAT)),
    ],
)
def test_every_form_gives_the_same_tree(item):
    assert as_tree(item) == CAT


def test_prints_as_brackets():
    assert repr(CAT) == "<Tree (NP (D a) (N cat))>"
    assert str(as_tree("(x)")) == "(x)"
    assert str(as_tree(("N", "file(s)", "New York", 7))) == "(N 'file(s)' 'New York' 7)"


@pytest.mark.parametrize("item", ["", " \n", (), Tree.from_parents([], [])])
def test_empty_trees(item):
    assert as_tree(item) == Tree((), ())


def test_a_chunked_word_is_one_leaf():
    assert as_tree(nltk.Tree("NP", [("a", "DT")])) == Tree(("NP", ("a", "DT")), (1, 0))


def test_several_roots_are_kept_under_an_added_one():
    assert Tree.from_parents(["a", "file(s)", "c"], [-1, 0, -1]) == as_tree(("ROOT", ("a", "file(s)"), "c"))
    assert as_tree("((a) (b))") == Tree(("", "a", "b"), (2, 0, 0))


@pytest.mark.parametrize(("parents", "cause"), [([-1, 2, 1], "'b' form a cycle"), ([-1, 0, 3], "parent of 'c'")])
def test_parents_that_make_no_tree(parents, cause):
    with pytest.raises(ValueError, match=cause):
        Tree.from_parents("abc", parents)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("(S (N x)", r"line 1, column 1 \(position 0\).*never closed.*1 '\)' missing"),
        ("(S x))", r"column 6 .*closes no bracket"),
        ("(S\n  ((N x)))", r"line 2, column 3 \(position 5\).*no label"),
        ("(S ())", r"column 4 .*no label"),
        ("(S x) (S y)", r"column 7 .*text follows"),
        ("the cat", r"column 1 .*not with 'the'"),
        (("S", ("N", "x"), ()), "node 3, at depth 1, has no label"),
        ((("N", "x"), "y"), "node 0, at depth 0, has no label"),
        (("S", None), "node 1, at depth 1, has the label None"),
    ],
)
def test_a_fault_is_placed(item, message):
    with pytest.raises(ValueError, match=message):
        as_tree(item)


@pytest.mark.parametrize("arities", [(0, 1, 1), (1, 1, 1), (1, 0, 0), (3, -1, 0), (2, 0), ()])
def test_arities_that_make_no_tree(arities):
    with pytest.raises(ValueError, match="one tree"):
        Tree(("a", "b", "c"), arities)


def test_a_list_that_contains_itself():
    loop = ["a"]
    loop.append(["b", loop])
    with pytest.raises(ValueError, match="contains itself"):
        as_tree(loop)


def test_many_trees_from_one_text():
    assert parse_trees("(NP (D a)\n (N cat))\n\n( (NP (D a) (N cat)) )(x)") == [CAT, CAT, as_tree("(x)")]
    with pytest.raises(ValueError, match=r"line 3, column 2 .*never closed"):
        parse_trees("(a b)\n\n (a (b c)\n(d e)")


def test_nothing_recurses():
    nested = "x"
    for _ in range(10_000):
        nested = ("a", nested)
    text = "(a " * 10_000 + "x" + ")" * 10_000
    tree = as_tree(text)
    assert tree == as_tree(nested) == Tree.from_parents(tree.labels, range(-1, 10_000))
    assert str(pickle.loads(pickle.dumps(tree))) == text


def test_fuzzed_text_is_read_as_nltk_reads_it_or_refused_with_a_place():
    rng, accepted = random.Random(0), 0
    for _ in range(4000):
        pieces = list(rng.choice(["(S (NP (D a) (N é😀)) (V b))", "( (a (b) c\n(d e)) )", "(a)"]))
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(pieces) + 1)
            pieces[at : at + rng.randrange(3)] = rng.choices("(()) \n\t\x1c\xa0\0a'", k=rng.randrange(3))
        text = "".join(pieces)
        try:
            theirs = nltk.Tree.fromstring(text)
            # nltk lets any bracket go without a label.
            valid = all(node.label() or (node is theirs and len(node)) for node in theirs.subtrees())
        except ValueError:
            valid = False
        if valid:
            accepted += 1
            assert as_tree(text) == as_tree(theirs), text
        elif text.strip():
            with pytest.raises(ValueError, match="position") as caught:
                as_tree(text)
            line, column, position = map(int, re.findall(r"\d+", str(caught.value))[:3])
            assert text.split("\n")[line - 1][column - 1] == text[position] and not text[position].isspace()
    assert 1000 < accepted < 3000


def test_one_nltk_tree_is_not_read_as_a_collection_of_its_children():
    with pytest.raises(TypeError, match=r"one Tree; use kernel\.pair"):
        gk.SubsetTree().gram(nltk.Tree.fromstring("(NP (D a) (N cat))"))
