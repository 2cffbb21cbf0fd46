"""The vocabulary, the listers and the map of sparse rows. Each kernel's use of them is tested with that kernel."""

import math
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from gapkernel.backends.growth import SMALLER, SUMMED, UNBOUNDED
from gapkernel.backends.listing import sparse_map
from gapkernel.backends.listing.lister import Lister, Source, WindowLister, named_features
from gapkernel.core.lengths import Lengths
from gapkernel.core.options import Options
from gapkernel.core.tile import new_control
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import encode_sequences
from gapkernel.numerics.wide import Wide
from tests import strategies
from tests.feature_maps import assert_map_agrees, ready_map
from tests.naive_dna import reverse_complement


def texts(count, longest, letters, seed=0):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(letters), size)) for size in rng.integers(0, longest + 1, count)]


def listed(build, X):
    """Each item's {feature: value} by the lister that `build` makes of the tokens."""
    items = encode_sequences(X, None, "X")
    matrix, names = named_features(build(items.tokens), items, lambda: Wide.ones(len(X)), "")
    return [{name: value for name, value in zip(names, row, strict=True) if value} for row in matrix.toarray()]


@pytest.mark.parametrize("symbols", [2, 6, 7, 70_000])
def test_strings_longer_than_one_key_are_told_apart(symbols):
    rng = np.random.default_rng(symbols)
    X = [[*rng.integers(0, 2, 5).tolist(), *[symbols - 1] * 50, *rng.integers(0, 2, 5).tolist()] for _ in range(4)]
    lengths = [1, 3, 21, 22, 31, 32, 52]
    weights = Lengths.of(dict.fromkeys(lengths, 1.0))
    found = listed(lambda _: Lister(list(range(symbols)), weights), X)
    assert found == [Counter(tuple(s[i : i + n]) for n in lengths for i in range(len(s) - n + 1)) for s in X]


@given(
    st.text("ACGT", max_size=11) | st.permutations("ACGTabcdefg").map("".join),
    strategies.lengths,
    st.sampled_from(
        [{"max_gaps": gaps} for gaps in (0, 1, 3, 20, UNBOUNDED)]
        + [{"anchored": True}, {"repeats": SMALLER}]
        + [{"alphabet": Alphabet(tuple("ACGT"), True), "repeats": repeats} for repeats in (SUMMED, SMALLER)]
    ),
    st.sampled_from([0, 4100]),  # with so many more tokens, a key holds only four digits
)
def test_an_item_stays_within_the_room_that_is_made_for_it(text, length, counted, unused):
    items, first = encode_sequences([text], None, "X"), np.arange(1)
    lister = Lister([*items.tokens, *range(unused)], Lengths.of(length), **counted)
    source = Source(lister, items, np.ones((2, len(items.tokens))) if lister.max_gaps == UNBOUNDED else None)
    vocabulary = source.vocabulary_for(first)
    rows = source.rows(first, Wide.ones(1), vocabulary, new_control())
    assert rows.offsets[1] <= source.entries[0] and len(vocabulary) - 1 <= min(source.nodes[0], source.most_nodes)


def test_anchored_substrings_are_named_by_their_positions():
    X = texts(6, 30, "ACGT")
    found = listed(lambda tokens: Lister(tokens, Lengths(1, 14), anchored=True), X)
    assert found == [{(i, tuple(s[i : i + n])): 1 for n in range(1, 15) for i in range(len(s) - n + 1)} for s in X]


@pytest.mark.parametrize("alphabet", [None, Alphabet(tuple("ACGT"), False), Alphabet(tuple("ACGT"), True)])
@pytest.mark.parametrize("sign", [1, -1])
def test_windows_with_open_positions(alphabet, sign):
    weights = {(0, 1, 2, 3): 3.0, (0, 2): sign * 2.0, (1, 3): sign * 2.0, (1, 2): 0.5, (0,): 0.25, (3,): 0.25}
    X, Z = texts(12, 20, "AACCGGTTN"), texts(5, 20, "AACCGGTTNX", seed=1)

    def windows(s):
        return [s[i : i + 4] for i in range(len(s) - 3) if alphabet is None or set(s[i : i + 4]) <= set("ACGT")]

    def value(s, t):
        both = [t, reverse_complement(t)][: 1 + bool(alphabet and alphabet.stranded)]
        pairs = [(u, v) for u in windows(s) for strand in both for v in windows(strand)]
        return sum(weight * all(u[i] == v[i] for i in kept) for u, v in pairs for kept, weight in weights.items())

    items, queries, V = *(encode_sequences(side, None, "X") for side in (X, Z)), np.arange(len(X) * 1.0)[:, None]
    found = sparse_map.sparse_map(WindowLister(items.tokens, 4, weights, alphabet), items, Options())
    assert found.ready(Wide.ones(len(X)))
    np.testing.assert_allclose(found.product(V), [[value(s, t) for t in X] for s in X] @ V, atol=1e-9)
    scores = found.fold(V).scores(queries, Wide.ones(len(Z)), Options())
    np.testing.assert_allclose(scores, [[value(s, t) for t in X] for s in Z] @ V, atol=1e-9)
    assert (found.sparse_rows() is None) == (sign < 0)


def test_an_open_position_is_named_none():
    assert listed(lambda tokens: WindowLister(tokens, 3, {(0, 2): 4.0}), ["ACG"]) == [{("A", None, "G"): 2}]


@pytest.mark.parametrize("outputs", [1, 3])
def test_many_batches_and_parts_give_the_same_bits_on_any_threads(seams, outputs):
    seams.set(BATCH_NODES=500, TASK_ENTRIES=1000, TASK_ITEMS=50, BRIEF=0)
    kernel, X, Z = gk.Substring((1, 30), decay=0.9), texts(200, 40, "aaaaaab"), texts(60, 50, "aaaaaabx", seed=1)
    _, V = assert_map_agrees(kernel, X, Z, "sparse rows", outputs=outputs, engine="features")
    one, three = (ready_map(kernel, X, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert len(one._scattering) > 2 and len(one._gathering) > 2
    assert (one.product(V) == three.product(V)).all()


def test_long_and_empty_rows_side_by_side(seams):
    seams.set(LONGEST_SUM=7)
    X, Z = ["", *texts(20, 30, "abc"), "a", "", ""], ["", *texts(5, 30, "abcx", seed=1), ""]
    assert_map_agrees(gk.Substring((2, 4)), X, Z, "sparse rows", engine="features")


def test_a_feature_that_occurs_a_million_times_keeps_the_bound():
    (row,) = listed(lambda tokens: Lister(tokens, Lengths(1, 1), 0.1), ["a" * 3_000_000])
    assert math.isclose(row["a",], 3_000_000 * 0.1, rel_tol=1e-15)


def test_a_map_gives_up_past_its_memory_or_the_range_of_floats():
    kernel = gk.Substring(12, normalize=False)
    items = kernel._encoded(texts(3000, 400, "ACGT"), "X")
    substrings = Lister(items.tokens, Lengths(12, 12))
    assert sparse_map.sparse_map(substrings, items, Options(max_memory=10**6)) is None
    tight = sparse_map.sparse_map(substrings, items, Options(max_memory=25 * 10**6))
    assert not tight.ready(Wide.ones(len(items)))  # the rows fit, but the vocabulary does not
    assert not sparse_map.sparse_map(substrings, items, Options()).ready(Wide.of(np.ones(len(items)), 2000))


@pytest.mark.parametrize(
    ("kernel", "X", "route"),
    [
        (gk.Substring(8), texts(300, 200, "ACGT"), "sparse rows"),
        (gk.Substring(), texts(100, 200, "ACGT"), "suffix automaton"),
        (gk.Subsequence(7), texts(12, 600, "ACGT"), "dense panels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_product_with_many_columns_stays_within_max_memory(kernel, X, route):
    found, V = ready_map(kernel, X, max_memory="24MB"), np.random.default_rng(0).normal(size=(len(X), 400))
    found.product(V[:, :2])
    tracemalloc.start()
    product = found.product(V)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.route == route and peak < 24e6
    np.testing.assert_allclose(product, kernel.gram(X) @ V, atol=1e-11)
