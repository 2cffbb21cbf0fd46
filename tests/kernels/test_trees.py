import math
import pickle
import random
from decimal import Decimal

import nltk
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapkernel as gk
from gapkernel.engines.trees.forest import encode_trees
from tests import naive, naive_trees, strategies
from tests.contract import Contract, assert_within_promise
from tests.feature_maps import assert_map_agrees, assert_top_features_agree
from tests.seams import only_tile, raw_engine, stop

KERNELS = [gk.Subtree(), gk.SubsetTree(), gk.PartialTree()]
# "c" is outside both, and matches only itself.
SIMILARITIES = [
    gk.Similarity("ab", [[2, 0.5], [0.5, 0.25]]),
    gk.Similarity.from_vectors({"a": [1, 0], "b": [-0.6, 0.8], "z": [1, 1]}),
]


def random_tree(rng, size, labels):
    nodes = [[rng.choice(labels)] for _ in range(size)]
    for node in reversed(range(1, size)):
        nodes[rng.randrange(node)].append(tuple(nodes[node]))
    return tuple(nodes[0]) if size else ()


def chain(depth):
    return "(a " * depth + "x" + ")" * depth


trees = st.builds(
    random_tree, st.integers(0, 999).map(random.Random), st.integers(0, 7), st.sampled_from(["a", "ab", "abc"])
)
items = trees | trees.map(lambda tree: naive_trees.name(tree) if tree else "")
decays, flags = strategies.decays | st.just(1e-200), st.booleans()
whole = st.one_of(*(st.builds(kind, decays, leaves=flags, normalize=flags) for kind in (gk.Subtree, gk.SubsetTree)))
partial = st.builds(gk.PartialTree, decays, depth_decay=strategies.decays, normalize=flags)
soft = st.builds(
    gk.PartialTree, decays, depth_decay=strategies.decays, similarity=st.sampled_from(SIMILARITIES), normalize=flags
)


class TestWholeProductions(Contract):
    kernels, items = whole, items

    def folds(self, kernel):
        return isinstance(kernel, gk.Subtree) and kernel.decay > 1e-200


class TestPartialTree(Contract):
    kernels, items = partial | soft, items


@pytest.mark.parametrize(
    ("kernel", "s", "t", "value"),
    [
        (gk.Subtree(1), "(p (q) (r (s)))", "(p (q) (r (s)))", 2),
        (gk.SubsetTree(1), "(p (q) (r (s)))", "(p (q) (r (s)))", 3),
        (gk.Subtree(), "(S (A (B x)))", "(S (A (C y)))", 0),
        (gk.PartialTree(1, depth_decay=1), chain(30), chain(30), 9486),
        (gk.Subtree(1, leaves=True), ("N", "file(s)"), ("V", "file(s)", "file"), 1),
        (gk.SubsetTree(1), "( (N cat))", nltk.Tree("N", ["cat"]), 1),
        (
            gk.PartialTree(0.5, depth_decay=0.5, similarity=gk.Similarity(["cat", "dog"], [[1, 0.75], [0.75, 1]])),
            "(N cat)",
            "(N dog)",
            0.265625,
        ),
    ],
)
def test_cases(kernel, s, t, value):
    assert kernel.replace(normalize=False).pair(s, t) == value


@pytest.mark.parametrize("kernel", [*KERNELS, gk.PartialTree(similarity=SIMILARITIES[1])])
def test_larger_trees_in_several_runs(kernel, seams):
    seams.set(RUN_NODES=20, SOFT_RUN_NODES=20)
    rng = random.Random(0)
    X = [random_tree(rng, size, "abc") for size in (0, 3, 9, 10, 4, 0, 8, 1, 9)]
    assert_within_promise(kernel.gram(X), kernel, X)
    assert_within_promise(kernel.gram(X[:4], X), kernel, X[:4], X)


@pytest.mark.parametrize("kernel", [*KERNELS, gk.PartialTree(similarity=SIMILARITIES[0])])
@pytest.mark.parametrize("X", [[], [()], ["", "(a b)"]])
@pytest.mark.parametrize("Y", [[], [()]])
def test_a_side_without_a_node(kernel, X, Y):
    assert kernel.gram(X, Y).tolist() == kernel.gram(Y, X).T.tolist() == [[0] * len(Y)] * len(X)


def test_a_malformed_tree_is_named_and_placed():
    with pytest.raises(ValueError, match=r"item 1 of Y .* line 2, column 7 \(position 9\)"):
        gk.SubsetTree().gram(["(S x)"], ["(S x)", "(S\n(N x)))"])
    with pytest.raises(ValueError, match=r"item 2 of X .* column 1 .* never closed"):
        gk.SubsetTree().gram([("S", "x"), "(S x)", "(S"])
    with pytest.raises(TypeError, match=r"item 0 of X .* not int"):
        gk.SubsetTree().gram([3])


@pytest.mark.parametrize("kind", [gk.Subtree, gk.SubsetTree, gk.PartialTree])
@pytest.mark.parametrize("decay", [0, 1.5, math.nan, "0.4"])
def test_bad_decays(kind, decay):
    with pytest.raises((TypeError, ValueError), match="decay"):
        kind(decay)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_one_engine_is_dp_on_the_cpu(kernel):
    assert kernel.gram(["(a b)"], engine="dp") == 1 and kernel.plan(["(a b)"]).engine == "dp"
    with pytest.raises(ValueError, match="no features engine"):
        kernel.gram(["(a b)"], engine="features")
    with pytest.raises(ValueError, match="CUDA"):
        kernel.gram(["(a b)"], device="cuda")


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_plan_counts_the_norms(kernel):
    assert kernel.plan([chain(9)]).seconds > kernel.replace(normalize=False).plan([chain(9)]).seconds


class TestSize:
    def test_ten_thousand_deep(self):
        n = 10_000
        assert gk.Subtree(1, normalize=False).pair(chain(n), chain(n)) == n
        # A chain of k productions fits in n − k places above the leaf, and in one more way if it takes the leaf.
        squares = sum(k * k for k in range(n))
        assert gk.SubsetTree(1, normalize=False).pair(chain(n), chain(n)) == squares + n
        assert gk.PartialTree(1, depth_decay=1, normalize=False).pair(chain(n), chain(2)) == 3 * n + 2

    def test_ten_thousand_wide_normalises_past_the_range_of_floats(self):
        s, t = (("r", *[("a", "x")] * 9_999, ("a", last)) for last in "xy")
        assert gk.SubsetTree(1).pair(s, t) == pytest.approx(0.5, abs=1e-11)
        with pytest.raises(OverflowError, match="normalize=True"):
            gk.SubsetTree(1, normalize=False).pair(s, t)
        assert gk.PartialTree(1, depth_decay=1, normalize=False).pair(t, "(r (a y))") == 10_000 * 2 + 4

    def test_rows_that_overflow_beside_rows_that_do_not(self):
        widths = [600, 2, 599, 0]
        K = gk.PartialTree(1, depth_decay=1).gram([("r", *"x" * width) for width in widths])
        raw = [[Decimal(math.comb(m + n, n) + m * n) for n in widths] for m in widths]
        expected = [[float(raw[i][j] / (raw[i][i] * raw[j][j]).sqrt()) for j in range(4)] for i in range(4)]
        np.testing.assert_allclose(K, expected, rtol=1e-11)

    def test_a_comb_needs_little_memory(self):
        comb = "(a (a x) " * 3000 + "x" + ")" * 3000
        assert gk.SubsetTree(normalize=False).gram([comb], max_memory="20MB") > 3000**2 * 0.4

    def test_a_stopped_block_does_no_work(self, seams):
        engine = raw_engine(gk.PartialTree(normalize=False), [chain(100)])
        tile = only_tile(engine)
        assert engine.block(tile) > 0
        seams.wrap("walk", lambda walk, *job: stop(tile) or walk(*job))
        assert engine.block(tile) == 0


def test_similarities_that_cancel_leave_no_features():
    # The root matches nothing, and its leaves' vectors add up to 0 but for rounding.
    vector = np.array([0.1, 0.2, -0.3, 0])
    kernel = gk.PartialTree(similarity=gk.Similarity("abcr", np.outer(vector, vector)))
    assert kernel.gram(["(r a b c)", "(r a)"]).tolist() == [[0, 0], [0, 1]]


def test_a_table_of_similarities_is_filled_in_parts_and_has_a_limit(seams):
    seams.set(BLOCK_COLUMNS=2)
    kernel, X = gk.PartialTree(similarity=SIMILARITIES[1]), ["(a b z)", "(z (b a) c)"]
    assert_within_promise(kernel.gram(X), kernel, X)
    seams.set(LARGEST_TABLE=8)
    with pytest.raises(MemoryError, match="3 and 3 distinct labels"):
        kernel.gram(X)


def test_an_encoding_depends_on_the_trees_alone():
    forest = encode_trees(["(b c)", "(a (b c) d)", ("a", ("b", "c"), "d"), "(a (b c d))"], "X")
    assert [forest.identities().index(key) for key in forest.identities()] == [0, 1, 1, 3]
    prints = [pickle.loads(pickle.dumps(forest)).take(np.array([i])).fingerprint() for i in range(4)]
    assert prints[1] == prints[2] == encode_trees(["(a (b c) d)"], "X").fingerprint() != prints[3]


class TestFeatures:
    @settings(max_examples=40)
    @given(whole | partial, st.lists(items, max_size=3))
    def test_are_the_fragments(self, kernel, X):
        matrix, names = kernel.features(X)
        assert len(set(names)) == len(names) == matrix.shape[1]
        for row, item in zip(matrix.toarray(), X, strict=True):
            norm = Decimal(naive.raw(kernel, item, item) if kernel.normalize else 1).sqrt()
            expected = {naive_trees.name(u): float(phi / norm) for u, phi in naive_trees.features(kernel, item).items()}
            assert expected.keys() <= set(names)
            np.testing.assert_allclose(row, [expected.get(name, 0) for name in names], rtol=1e-12, atol=1e-300)

    @pytest.mark.parametrize(("kernel", "count"), [(gk.SubsetTree(), r"1.27e\+30"), (gk.PartialTree(), r"5.15e\+47")])
    def test_too_many_are_refused_with_their_number(self, kernel, count):
        with pytest.raises(MemoryError, match=f"{count} features"):
            kernel.features([("r", *((i, "x") for i in range(100)))])

    def test_are_refused_before_any_norm_is_computed(self, seams):
        seams.forbid("CpuTrees._diagonal")
        with pytest.raises(MemoryError, match="features"):
            gk.PartialTree().features([("r", *((i, "x") for i in range(100)))])

    def test_many_occurrences_of_few_fragments_are_listed(self):
        assert len(gk.PartialTree().features([("r", *"x" * 100)])[1]) == 102

    def test_are_refused_with_a_similarity(self):
        with pytest.raises(TypeError, match="similarity"):
            gk.PartialTree(similarity=SIMILARITIES[0]).features(["(a b)"])


class TestSharedFeatures:
    @settings(max_examples=100)
    @given(whole | partial | soft, items, items, st.sampled_from([0, 1, 4, 1000]))
    def test_are_the_best_of_all(self, kernel, s, t, top):
        kernel = kernel.replace(decay=max(kernel.decay, 0.01))
        expected = {name: float(value) for name, value in naive_trees.contributions(kernel, s, t).items()}
        found = {name: float(value.floats()) for name, value in kernel._shared_features(s, t, top)}
        np.testing.assert_allclose(list(found.values()), sorted(expected.values(), reverse=True)[:top], rtol=1e-12)
        np.testing.assert_allclose(list(found.values()), [expected[name] for name in found], rtol=1e-12)

    def test_the_best_need_not_be_small_or_fit_a_float(self):
        wide = ("r", *"x" * 520)
        [(name, value)] = gk.PartialTree(1, depth_decay=1)._shared_features(wide, wide, 1)
        assert name == "(r" + " x" * 260 + ")"
        assert value.mantissa == pytest.approx(math.comb(520, 260) ** 2 / 2 ** int(value.exponent))

    @pytest.mark.parametrize("kernel", [gk.SubsetTree(1), gk.PartialTree(1, depth_decay=1)])
    def test_ties_among_countless_fragments(self, kernel):
        tree = ("r", *((f"a{i}", f"x{i}") for i in range(200)))
        assert [value.floats() for _, value in kernel._shared_features(tree, tree, 10)] == [1] * 10

    def test_equal_labels_over_unequal_children_do_not_stall_the_search(self):
        # The bound takes (c x) and (c y) for one fragment, so countless prefixes look better than the best.
        tree = ("r", *((f"a{i}", (f"b{i}", (f"c{i}", f"x{i}"), (f"c{i}", f"y{i}"))) for i in range(30)))
        found = gk.PartialTree(1, depth_decay=1)._shared_features(tree, tree, 2)
        assert [value.floats() for _, value in found] == [4**30, 4**29]

    def test_a_search_past_the_limit_says_so(self, seams):
        seams.set(MOST_STEPS=0)
        s, t = (random_tree(random.Random(seed), 200, "ab") for seed in (0, 1))
        with pytest.raises(ValueError, match="smaller decay"):
            gk.PartialTree(1, depth_decay=1)._shared_features(s, t, 3)
        with pytest.raises(ValueError, match="4 pairs of similar labels"):
            gk.PartialTree(similarity=SIMILARITIES[0])._shared_features(s, t, 3)


@given(
    st.builds(gk.Subtree, strategies.decays, leaves=flags, normalize=flags) | st.just(gk.Subtree(1e-200)),
    *[st.lists(items, max_size=4)] * 2,
)
def test_the_map_of_subtrees_agrees_with_the_definition(kernel, X, Z):
    folded, V = assert_map_agrees(kernel, X, Z + X[:1], "sparse rows", naive.gram)
    assert_top_features_agree(kernel, X, folded, V, k=1 if kernel.decay < 1e-9 else 5)
