"""What a folded DNA model says about positions, against scoring each changed or cut sequence with the matrix."""

from itertools import product

import numpy as np
import pytest

import gapkernel as gk
from gapkernel import LSGKM
from gapkernel.kernels.window_kernel import FoldedTable
from tests.feature_maps import ready_map
from tests.naive_dna import dna, reverse_complement

X, V = dna(30, 25, 40), np.array([[1.0, 0.5], [-2.0, 0.0], [0.25, 300.0]])
# It has a repeat, a palindrome, a run, one unknown symbol alone and several close together.
S = X[0][:14] + "ACGTACGT" + "N" + X[2][5:20] + "AAAAAAAA" + "NCNN" + reverse_complement(X[0][3:16])
KERNELS = [
    LSGKM(6, informative=4, mismatches=2),
    LSGKM(5, informative=3, mismatches=5, estimate="full", reverse_complement=False),
    LSGKM(7, informative=4, mismatches=1, center=(20, 6)),
    LSGKM(4, informative=3, center=(20, 6), unknown="A", normalize=False),
    gk.GappedKmer(5, informative=3, alphabet="TGAC", unknown="skip", normalize=False),
    gk.Mismatch(3, mismatches=2, reverse_complement=True, unknown="skip"),
]
kernels = pytest.mark.parametrize("kernel", KERNELS, ids=repr)
pytestmark = pytest.mark.filterwarnings("ignore:item .* in every window")


@pytest.fixture(autouse=True)
def small_batches(seams):
    seams.set(BATCH=16, STRETCH=32)


def folded(kernel, method, *arguments):
    return getattr(FoldedTable(kernel, ready_map(kernel, X).fold(V), kernel._resolve({})), method)(*arguments)


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert (np.abs(found - expected) <= 1e-11 * max(np.abs(expected).max(initial=0), 1)).all()


@kernels
@pytest.mark.parametrize("s", [S, "", "AC", "ACNTG"])
def test_mutations(kernel, s):
    scores = kernel.gram([s] + [s[:at] + base + s[at + 1 :] for at in range(len(s)) for base in "GATC"], X) @ V
    assert_close(folded(kernel, "mutations", s, tuple("GATC")), (scores[1:] - scores[0]).reshape(len(s), 4, 2))


@kernels
@pytest.mark.parametrize("s", [S, "", "AC"])
def test_attribution(kernel, s):
    expected = np.stack([kernel.attribute(s, X, weights) for weights in V.T], axis=1)
    assert_close(folded(kernel, "attribute", s), expected)


@pytest.mark.parametrize("kernel", [kernel for kernel in KERNELS if not getattr(kernel, "center", None)], ids=repr)
@pytest.mark.parametrize(("width", "step"), [(20, 1), (7, 1), (25, 4), (9, 11), (2, 1), (len(S), 5), (99, 1), (50, 1)])
def test_scan(kernel, width, step):
    slices = [S[at : at + width] for at in range(0, len(S) - width + 1, step)]
    assert_close(folded(kernel, "scan", S, width, step), kernel.gram(slices, X) @ V)


@kernels
def test_window_scores(kernel):
    words = list(map("".join, product(getattr(kernel, "alphabet", None) or "ACGT", repeat=kernel.length)))
    words = [word for word in words if not kernel.reverse_complement or word <= reverse_complement(word)]
    ((texts, scores),) = folded(kernel, "window_scores")
    assert texts == words
    assert_close(scores[::7], kernel.gram(words[::7], X) @ V)


def test_what_the_table_cannot_answer_is_left_to_the_general_way():
    assert folded(KERNELS[0], "mutations", S, tuple("AN")) is None
    assert folded(KERNELS[2], "scan", S, 20, 1) is None
    assert folded(gk.GappedKmer(4, informative=2), "attribute", S) is None


@pytest.mark.parametrize("kind", [str, str.encode, list])
def test_a_model_takes_these_ways_for_any_kind_of_sequence(seams, kind):
    seams.forbid("scored_mutations", "scored_windows")
    model, s = gk.Model(KERNELS[0], list(map(kind, X)), V, bias=3), kind(S.lower())
    assert_close(model.mutations(s, kind("ACGT")), folded(KERNELS[0], "mutations", S, tuple("ACGT")))
    assert_close(model.scan(s, 12), folded(KERNELS[0], "scan", S, 12, 1) + 3)
