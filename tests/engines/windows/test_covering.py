"""Blocks by a covering or by screening against the definition, and the jobs for which the planner takes each."""

from itertools import combinations

import numpy as np
import pytest

import gapkernel as gk
from gapkernel.engines.windows.covering import covering
from tests import naive_substrings  # noqa: F401  (it registers the kernels' definitions)
from tests.contract import Definition, assert_within_promise
from tests.naive_dna import dna, reverse_complement

PROTEIN = "ACDEFGHIKLMNPQRSTVWY"
pytestmark = pytest.mark.filterwarnings("ignore:item .* in every window")


@pytest.fixture
def taken(seams):
    """The calls for the blocks that a covering computes."""
    return seams.spy("Covering.values")


def key_sizes(calls):
    return {call.arguments[0].size for call in calls}


def mutants(count, size, letters, seed=0):
    """Of one sequence, so that windows are close at every distance, and some items with few windows or none."""
    rng = np.random.default_rng(seed)
    first = np.random.default_rng(size).choice(list(letters.replace("N", "")), size)
    changed = np.where(rng.random((count, size)) < 0.15, rng.choice(list(letters), (count, size)), first)
    return [*("".join(item[k:]) for k, item in enumerate(changed)), "", letters[:3], letters[0] * 25]


@pytest.mark.parametrize(
    ("length", "reach", "size", "keys"), [(11, 3, 5, 11), (8, 4, 2, 7), (5, 2, 2, 4), (6, 0, 6, 1)]
)
def test_the_coverings_of_the_usual_kernels_are_the_shortest_possible(length, reach, size, keys):
    found = [set(key.inside.tolist()) for key in covering(length, reach, size)]
    assert len(found) == keys and {len(key) for key in found} == {size}
    assert all(any(key.isdisjoint(changed) for key in found) for changed in combinations(range(length), reach))


@pytest.mark.parametrize("room", [2**24, 1500], ids=["whole", "a few items at a time"])
@pytest.mark.parametrize(
    ("kernel", "size", "letters"),
    [
        (gk.LSGKM(), 5, "ACGTN"),
        (gk.LSGKM(center=(255, 4), normalize=False), 5, "ACGTN"),
        (gk.LSGKM(center=(255, 4), normalize=False), 0, "ACGTN"),
        (gk.GappedKmer(8, informative=4), 2, PROTEIN),
        (gk.GappedKmer(24, informative=21, reverse_complement=True), 4, "ACGT"),
        (gk.Mismatch(3, alphabet="ACDEF", unknown="skip", normalize=False), 1, "ACDEFX"),
        (gk.GappedKmer(3, informative=3), 3, "abc"),
    ],
)
def test_values_agree_with_the_definition(seams, taken, kernel, size, letters, room):
    seams.covering(size)
    seams.set(INDEX_BYTES=room)
    seams.replace("WindowPairs._bytes", lambda *_: 0)
    seams.replace("WindowPairs._band", lambda *_: 512)
    X, Y = mutants(4, 36, letters), mutants(2, 36, letters + "#%" * (letters in (PROTEIN, "abc")), seed=1)
    if kernel.reverse_complement:
        X[1] = reverse_complement(X[1])
    assert_within_promise(kernel.gram(X, engine="dp"), kernel, X)
    assert_within_promise(kernel.gram(Y, X, engine="dp"), kernel, Y, X)
    assert len(taken) >= 2 and key_sizes(taken) == {size}


@pytest.mark.parametrize("stranded", [True, False])
def test_a_small_block_with_a_center_is_screened_whole_or_in_parts(seams, taken, stranded):
    screened, kernel = seams.spy("Screenings.values"), gk.LSGKM(center=(255, 4), reverse_complement=stranded)
    X, Y = mutants(4, 36, "ACGTN"), [*mutants(2, 36, "ACGTN", seed=1), "A" * 300]
    square, oblong = Definition(kernel, X), Definition(kernel, X, Y)

    def screenings(**options):
        screened.clear()
        square.check(kernel.gram(X, **options))
        oblong.check(kernel.gram(X, Y, **options))
        oblong.check(kernel.gram(Y, X, **options).T)
        return len(screened)

    assert screenings() == 3
    seams.set(INDEX_BYTES=3000)
    assert screenings(max_memory="1GB") > 6 and not taken  # without a limit, a brief block is never split


def test_one_row_with_a_center_is_screened_and_equals_that_of_a_covering(seams, taken):
    X = ["".join(row) for row in np.random.default_rng(0).choice(list("ACGT"), (256, 200))]
    screened, K = seams.spy("Screenings.values"), gk.LSGKM(center=(50, 50)).matrix(X)
    row = K[7]
    assert screened and not taken
    np.testing.assert_allclose(K.toarray()[7], row, rtol=0, atol=1e-14)
    assert taken


def test_a_bucket_of_many_vectors_fills_the_queue(seams, taken):
    kernel, X = gk.LSGKM(normalize=False), ["A" * 700, "AC" * 300, "T" * 400 + "G" + "T" * 300, *dna(900)]
    by_sweeps = kernel.gram(X, engine="dp")
    seams.covering(5)
    np.testing.assert_allclose(kernel.gram(X, engine="dp"), by_sweeps, rtol=1e-14)
    assert key_sizes(taken) == {5}


def test_the_planner_takes_a_covering_for_a_large_block_and_sweeps_for_one_row(taken):
    X = ["".join(row) for row in np.random.default_rng(0).choice(list("ACGT"), (256, 200))]
    K = gk.LSGKM().matrix(X)
    row = K[7]
    assert not taken
    np.testing.assert_allclose(K.toarray()[7], row, rtol=0, atol=1e-14)
    assert taken and min(key_sizes(taken)) >= 4


def test_repeats_are_swept_since_most_of_their_pairs_are_close(taken):
    gk.LSGKM().gram(["A" * (100 + k) for k in range(200)], engine="dp")
    assert not taken
