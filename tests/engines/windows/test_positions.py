"""What a DNA model says about positions, against scoring each changed or cut sequence with the matrix."""

from functools import partial
from itertools import product

import numpy as np
import pytest

import gapkernel as gk
from gapkernel import LSGKM
from tests.naive_dna import dna, lsgkm_hypothetical, reverse_complement
from tests.seams import same_on_any_threads

X = [*dna(30, 25, 40), "AC", "GATTACANNAAAAAAAAAAAAAAAAAAAAAC"]
V = np.array([[1.0, 0.5], [-2.0, 0.0], [0.25, 300.0], [1.5, -1.0], [0.5, 2.0]])
# It has a repeat, a palindrome, a run, one unknown symbol alone and several close together.
S = X[0][:14] + "ACGTACGT" + "N" + X[2][5:24] + "AAAAAAAA" + "NCNN" + reverse_complement(X[0][3:21])
LINEAR = [
    LSGKM(6, informative=4, mismatches=2),
    LSGKM(5, informative=3, mismatches=5, estimate="full", reverse_complement=False),
    LSGKM(7, informative=4, mismatches=1, center=(20, 6)),
    LSGKM(4, informative=3, center=(20, 6), unknown="A", normalize=False),
    gk.GappedKmer(5, informative=3, alphabet="TGAC", unknown="skip", normalize=False),
    gk.Mismatch(3, mismatches=2, reverse_complement=True, unknown="skip"),
]
SLABS = [LSGKM(9, informative=6).rbf(2), LSGKM(8, informative=6, estimate=None, reverse_complement=False).rbf()]
SLABS += [kernel.rbf() for kernel in LINEAR if kernel.normalize]
INDEXED = [*SLABS, LINEAR[4].rbf(0.001), LSGKM(17, informative=8, mismatches=8), LSGKM(17, informative=9).rbf()]
ROUTES = {"table": LINEAR, "Index": INDEXED, "Slabs": SLABS}
pytestmark = pytest.mark.filterwarnings("ignore:item .* in every window")


def cases(routes="table Index Slabs", keep=lambda linear: True):
    chosen = [(kernel, route) for route in routes.split() for kernel in ROUTES[route] if keep(linear_part(kernel))]
    return pytest.mark.parametrize("model", chosen, ids=repr, indirect=True)


def linear_part(kernel):
    return getattr(kernel, "kernel", kernel)


@pytest.fixture
def model(request, seams):
    """A model that can answer by one route alone, in small pieces."""
    kernel, route = request.param
    seams.set(VARIED=16, CELLS=6, SORTED=16, STRETCH=32, BATCH_BASES=2 * len(S))
    seams.sorted_windows(route)
    steps = {"table": ["TableWeights.parts"], "Index": ["Index.values"], "Slabs": ["Slabs.values"]}
    seams.forbid("scored_mutations", *(step for other in steps.keys() - {route} for step in steps[other]))
    return gk.Model(kernel, X, V)


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert (np.abs(found - expected) <= 1e-11 * max(np.abs(expected).max(initial=0), 1)).all()


@cases("Index Slabs", lambda linear: linear.length < 17 or linear.informative == 9)
def test_scores(model):
    queries = [S, "", X[2], "AC", X[4], S[::-1]]
    assert model.plan(queries).route == "index of windows"
    assert_close(model.scores(queries), model.kernel.gram(queries, X) @ V)


@cases("table Index")
def test_mutations(model):
    for s in [S, "", "AC", "ACNTG"]:
        mutants = [s[:at] + base + s[at + 1 :] for at in range(len(s)) for base in "GATC"]
        scores = model.kernel.gram([s, *mutants], X) @ V
        assert_close(model.mutations(s, "GATC"), (scores[1:] - scores[0]).reshape(len(s), 4, 2))


@cases()
def test_attribution(model):
    for s in [S, "", "AC"]:
        assert_close(model.attribute(s), model.attribute(s, engine="dp"))


@cases(keep=lambda linear: isinstance(linear, LSGKM))
def test_hypothetical_scores(model):
    linear, queries = linear_part(model.kernel), [S, "N" * len(S), reverse_complement(S)]
    values, raw = linear.gram(queries, X), linear.replace(normalize=False).gram(queries, X)
    if gamma := getattr(model.kernel, "gamma", None):
        values = np.exp(gamma * (values - 1)) - np.exp(-gamma)
    norms = np.sqrt(np.outer(*(linear.replace(normalize=False).diag(side) for side in (queries, X))))
    # Where K is 0, a linear model still credits other bases, and `rbf` has no K to divide.
    factors = values / np.where(raw, raw, np.inf) if gamma else 1 / np.where(norms, norms, np.inf) ** linear.normalize
    parts = np.array([[lsgkm_hypothetical(linear, s, t) for t in X] for s in queries])
    assert_close(model.hypothetical(queries), np.einsum("stpb,st,to->spbo", parts, factors, V))


@cases("table Index", lambda linear: not getattr(linear, "center", None))
def test_scan(model, seams):
    for width, step in [(9, 11), (2, 1), (7, 1), (22, 1), (29, 4), (len(S), 5), (99, 1), (50, 1)]:
        if width == 22:  # from here on the slices overlap enough to share their work
            seams.forbid("scored_windows")
        slices = [S[at : at + width] for at in range(0, len(S) - width + 1, step)]
        assert_close(model.scan(S, width, step), model.kernel.gram(slices, X) @ V)


@cases("table")
def test_a_scan_of_single_windows_takes_the_table_even_with_a_center(model, seams):
    seams.forbid("scored_windows")
    windows = [S[at : at + model.kernel.length] for at in range(0, len(S) - model.kernel.length + 1, 3)]
    assert_close(model.scan(S, model.kernel.length, 3), model.kernel.gram(windows, X) @ V)
    assert len(set(model.scan(X[0] + "A" * 40, model.kernel.length)[-30:, 0])) == 1


@cases("table Index", lambda linear: linear.length < 8)
def test_window_scores(model):
    linear = linear_part(model.kernel)
    words = list(map("".join, product(getattr(linear, "alphabet", None) or "ACGT", repeat=linear.length)))
    words = [word for word in words if not linear.reverse_complement or word <= reverse_complement(word)]
    ((texts, scores),) = model.window_scores()
    assert texts == words
    assert_close(scores[::7], model.kernel.gram(words[::7], X) @ V)


@pytest.mark.parametrize("kernel", [LINEAR[0], LINEAR[0].rbf()], ids=repr)
def test_what_the_windows_cannot_answer_is_left_to_the_general_way(kernel, seams):
    calls, model = seams.spy("scored_mutations"), gk.Model(kernel, X, V)
    assert_close(model.mutations(S, "AN")[:, :1], model.mutations(S, "A"))
    assert len(calls) == 1


def test_a_symbol_that_the_items_lack_counts_as_a_mismatch(seams):
    seams.sorted_windows("Index")
    for kernel in (gk.GappedKmer(4, informative=2), gk.GappedKmer(4, informative=2).rbf()):
        model = gk.Model(kernel, X[:3], V[:3])
        for s in (S, S.replace("N", "")):
            assert_close(model.attribute(s), model.attribute(s, engine="dp"))
            assert_close(model.scores([s]), kernel.gram([s], X[:3]) @ V[:3])


@pytest.mark.parametrize("kind", [str.encode, list])
def test_a_model_takes_these_ways_for_any_kind_of_sequence(seams, kind):
    seams.forbid("scored_mutations", "scored_windows")
    model, plain, s = gk.Model(LINEAR[0], list(map(kind, X)), V, bias=3), gk.Model(LINEAR[0], X, V), kind(S.lower())
    assert_close(model.mutations(s, kind("ACGT")), plain.mutations(S, "ACGT"))
    assert_close(model.scan(s, 12), plain.scan(S, 12) + 3)


@pytest.mark.parametrize("kind", ["Index", "Slabs"])
def test_threads_change_no_bit(seams, kind):
    seams.sorted_windows(kind, items=1)
    seams.small_tiles_on_a_pool()
    calls, model = seams.spy(f"{kind}.values"), gk.Model(SLABS[0], X, V)
    jobs = [partial(model.scores, X), partial(model.hypothetical, [S]), partial(model.mutations, X[0], "ACGT")]
    same_on_any_threads(lambda n_jobs: [job(n_jobs=n_jobs) for job in jobs])
    assert calls


@pytest.mark.parametrize("gamma", [1e-6, 1, 700, 1e15])
def test_rbf_keeps_its_bound_for_any_gamma_and_long_repeats(seams, gamma):
    seams.sorted_windows("Slabs")
    items = [X[0], "A" * 3000 + X[1], "A" * 2999 + X[1]] if gamma == 1 else [X[0], X[0][1:], X[1]]
    kernel = LINEAR[0].rbf(gamma)
    found = gk.Model(kernel, items, np.eye(3)).scores(items)
    np.testing.assert_allclose(found, kernel.gram(items), rtol=1e-12, atol=1e-300)


def test_a_linear_model_without_room_for_its_tables_takes_the_index(seams):
    model = gk.Model(LSGKM(9, informative=6), X, V)
    expected = model.hypothetical([S])
    seams.forbid("TableWeights.parts")
    assert_close(model.hypothetical([S], max_memory="8MB"), expected)
    with pytest.raises(MemoryError, match=r"needs at least 2\.8. MB"):
        model.hypothetical([S], max_memory="1MB")


def test_hypothetical_scores_of_one_window():
    """A pair at each distance, worked out from the definition: w = 3, 1 for windows of 3 with 2 informative."""
    kernel = LSGKM(3, informative=2, mismatches=1, estimate=None, reverse_complement=False, normalize=False)
    expected = [[1 + 0.5, 0, 0, 0], [0, 1 + 0.5, 0, 0], [0, 0, 1, 1]]
    assert_close(gk.Model(kernel, ["ACG", "ACT", "TTT"], [1, 1, 5]).hypothetical(["acg"]), np.array([expected]))


def test_hypothetical_scores_of_nothing_and_of_what_has_none():
    model = gk.Model(LINEAR[0], X, V)
    assert model.hypothetical([]).shape == (0, 0, 4, 2) and model.hypothetical(["", ""]).shape == (2, 0, 4, 2)
    assert not model.hypothetical(["AC"]).any() and not gk.Model(LINEAR[0].rbf(), [], []).hypothetical([S]).any()
    assert model.hypothetical([S], dtype="float32").dtype == np.float32
    with pytest.raises(ValueError, match="item 2 of X has 25 bases, but the first has 30"):
        model.hypothetical([X[0], X[0], X[1]])
    with pytest.raises(gk.UnsupportedError, match="need LSGKM or its rbf"):
        gk.Model(LINEAR[4], X, V).hypothetical([S])
