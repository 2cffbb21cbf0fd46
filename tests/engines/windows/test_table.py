"""The table of windows against the matrix, which the kernels' own tests compare with the definitions."""

from itertools import product

import numpy as np
import pytest

import gapkernel as gk
from gapkernel import LSGKM
from tests.feature_maps import assert_map_agrees, assert_top_features_agree, ready_map
from tests.naive_dna import dna, reverse_complement
from tests.seams import same_on_any_threads

TABLE = "table of windows"
pytestmark = pytest.mark.filterwarnings("ignore:item .* in every window")


def related(count, size, letters="ACGT"):
    """Mutants of one sequence and of its other strand, so that long windows are close, and items with few windows."""
    (first,), rng = dna(size, letters=letters.replace("N", "")), np.random.default_rng(count)
    strands = [first, reverse_complement(first) if "T" in letters else first]
    mutants = [
        "".join(rng.choice(list(letters)) if rng.random() < 0.1 else c for c in strands[i % 2]) for i in range(count)
    ]
    return [*mutants, "", first[:3], letters[-1] * 15]


@pytest.mark.parametrize(("length", "stranded"), [*product([1, 2, 5, 6, 7, 8, 9, 10, 11], [False, True]), (12, True)])
def test_every_layout(length, stranded):
    kernel = LSGKM(length, informative=-(-length // 2), mismatches=length // 3, reverse_complement=stranded)
    assert_map_agrees(kernel, related(6, 40, "ACGTN"), related(3, 40, "ACGTN"), TABLE, outputs=1 + (length < 10))


@pytest.mark.parametrize("normalize", [False, True])
def test_position_weights(normalize):
    kernel = LSGKM(7, informative=4, center=(255, 4), normalize=normalize)
    assert_map_agrees(kernel, related(6, 41, "ACGTN"), related(3, 50), TABLE)


@pytest.mark.parametrize(
    ("kernel", "letters"),
    [
        (gk.GappedKmer(5, informative=3, reverse_complement=True), "ACGT"),
        (gk.GappedKmer(4, informative=4, reverse_complement=True), "ACGT"),
        (gk.GappedKmer(4, informative=1, normalize=False), "ab"),
        (gk.Mismatch(4, reverse_complement=True, unknown="skip"), "ACGTN"),
        (gk.Mismatch(5, mismatches=2, alphabet="GCA"), "ACG"),
    ],
)
def test_the_weights_are_those_of_the_features(kernel, letters):
    X = related(6, 30, letters)
    assert_top_features_agree(kernel, X, *assert_map_agrees(kernel, X, related(2, 30, letters), TABLE))


def test_the_top_features_of_lsgkm_are_its_best_windows():
    kernel, X = LSGKM(4, informative=3, normalize=False), dna(30, 20)
    words = [word for word in map("".join, product("ACGT", repeat=4)) if word <= reverse_complement(word)]
    scores = dict(zip(words, kernel.gram(words, X) @ [1, -300], strict=True))
    top = gk.Model(kernel, X, [1, -300]).top_features(7)
    np.testing.assert_allclose([abs(weight) for _, weight in top], sorted(map(abs, scores.values()))[:-8:-1])
    np.testing.assert_allclose([weight for _, weight in top], [scores["".join(name)] for name, _ in top])


def test_without_an_alphabet_a_new_symbol_is_a_mismatch():
    Z = [*related(4, 30, "ACGTN"), "ACxyzGTACGTAN", "N"]
    assert_map_agrees(gk.GappedKmer(6, informative=3), related(5, 30), Z, TABLE)


@pytest.mark.parametrize(
    ("kernel", "letters"),
    [
        (gk.GappedKmer(4, informative=2), "ACDEFG"),
        (gk.Mismatch(4, alphabet="ACDEF", unknown="skip"), "ACDEFN"),
        (LSGKM(15, informative=12, mismatches=2), "ACGTN"),
    ],
)
def test_proteins_and_long_windows_have_sparse_rows(kernel, letters):
    X = related(5, 30, letters)
    folded, V = assert_map_agrees(kernel, X, related(2, 30, letters), "sparse rows")
    if isinstance(kernel, gk.GappedKmer):
        assert_top_features_agree(kernel, X, folded, V)
    else:
        assert folded.top_features(3) is None


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-4)])
def test_long_runs_and_many_copies_keep_the_error_bound(dtype, tolerance):
    """More than one block of pieces, all in one cell. Every normalised value is 1."""
    X = ["A" * 3_000_000] + ["T" * 9] * 70_000
    V = np.append(1000.1, np.full(70_000, 0.1))[:, None]
    found = ready_map(LSGKM(7, informative=4), X, dtype=dtype)
    assert len(found.postings.blocks) > 3
    np.testing.assert_allclose(found.product(V), V.sum(), rtol=tolerance)


@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_float32_takes_weights_of_any_size(size):
    kernel, X = LSGKM(5, informative=3), dna(20, 30)
    found = ready_map(kernel, X, dtype="float32").product(np.array([[size], [0]]))
    np.testing.assert_allclose(found[:, 0] / size, kernel.gram(X)[0], atol=1e-5)


def test_the_same_bits_on_any_number_of_threads():
    X, V = np.random.default_rng(0).integers(0, 4, (9000, 130)), np.random.default_rng(1).normal(size=(9000, 1))
    kernel = gk.GappedKmer(9, normalize=False)
    one = same_on_any_threads(lambda n_jobs: ready_map(kernel, X, dtype="float32", n_jobs=n_jobs).product(V))
    np.testing.assert_allclose(one[-2:], kernel.gram(X[-2:], X) @ V, atol=1e-5 * np.abs(one).max())


@pytest.mark.parametrize("kernel", [LSGKM(8, informative=5), LSGKM(7, informative=5, center=(9, 5000))])
def test_every_way_to_a_norm_agrees(seams, kernel):
    kernel, X, offered = kernel.replace(normalize=False), ["N".join(dna(17_000, 300)), *dna(40)], []
    seams.wrap("OwnValues._costs", lambda costs, *arguments: offered.extend(costs(*arguments)) or offered)
    expected, (screen, *others) = kernel.diag(X), offered
    assert len(others) == (1 if kernel.center else 3) and min(offered, key=lambda way: way[1][0]) is others[-1]
    for ways in [[screen], *([screen, (way, np.zeros(2))] for way, _ in others)]:
        seams.replace("OwnValues._costs", lambda *_, ways=ways: ways)
        np.testing.assert_allclose(kernel.diag(X), expected, rtol=1e-12)


@pytest.mark.parametrize(("count", "route"), [(200, "stored matrix"), (800, TABLE)])
def test_a_solver_takes_the_table_once_its_few_products_cost_less_than_the_matrix(count, route):
    assert LSGKM().matrix(dna(*[200] * count)).route == route
