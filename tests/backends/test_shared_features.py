"""The engine of shared features on jobs of many tasks, slabs and tiles. The kernels' contracts cover small ones."""

import tracemalloc

import numpy as np
import pytest

import gapkernel as gk
from gapkernel.backends.shared_features import match_chances
from gapkernel.encoding.sequences import encode_sequences
from tests.seams import opened, raw_engine

KERNELS = [
    gk.Substring((2, 4), decay=0.7),
    gk.Substring("all", intersection=True, normalize=False),
    gk.Substring(3, binary=True, normalize=False),
    gk.Subsequence((1, 3), decay=0.9, normalize=False),
    gk.Subsequence(4, max_gaps=2),
    gk.Subsequence(3, max_gaps=0, match_weights={"A": 0.25}),
    gk.Subsequence(3, max_gaps=3, gap_weights={"C": 0.1, "X": 0.3}, match_weights={"G": 0}, normalize=False),
    gk.Subsequence(3, gap_weights={"C": 0, "X": 0.3}, match_weights={"T": 3}),
    gk.GappedKmer(5, informative=3, normalize=False),
    gk.Mismatch(4, mismatches=2, reverse_complement=True, unknown="skip"),
]


def texts(count, longest, letters="AAAAAACCCCGGTTN", seed=0):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(letters), size)) for size in rng.integers(0, longest + 1, count)]


@pytest.fixture
def calls(seams):
    """Makes tasks, slabs and bands small, and records whether each slab was kept for the whole matrix."""
    found = []
    seams.wrap("SharedFeatures._add", lambda add, engine, *slab: found.append(engine.whole) or add(engine, *slab))
    seams.replace("DenseFeatures.holds", lambda _: False)
    seams.set(BRIEF=0, SLAB_ROW=2, LEAST_SLAB=50, BAND=16, STREAMING_BAND=16)
    with gk.options(engine="features", device="cpu"):
        yield found


@pytest.mark.filterwarnings("ignore:item . of|item .. of")
@pytest.mark.parametrize("whole", [True, False], ids=["kept", "streamed"])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_slabs_add_up_to_the_direct_values_with_the_same_bits_on_any_threads(calls, seams, kernel, whole):
    X, Z = texts(40 if whole else 20, 25), texts(20 if whole else 7, 25, "ACGTX", seed=1)
    if not whole:  # no room for the slabs, and too little for a tile's items at once
        seams.set(AUTO_BYTES=2**10)
    for sides in ((X,), (Z, X)):
        found = kernel.gram(*sides, n_jobs=1)
        np.testing.assert_allclose(found, kernel.gram(*sides, engine="dp"), rtol=1e-12, atol=1e-14)
        assert (kernel.gram(*sides, n_jobs=3) == found).all()
    assert set(calls) == {whole} and len(calls) > 40


def test_slabs_that_outgrow_their_memory_are_streamed(calls):
    """The sample is too small to show that each item has a copy, with which it shares all its features."""
    X, kernel = texts(30, 150, "abcdefghijklmnopqrstuvwxyz") * 2, gk.Subsequence(7, max_gaps=2)
    assert raw_engine(kernel, X, max_memory="8MB").whole
    np.testing.assert_allclose(kernel.gram(X, max_memory="8MB"), kernel.gram(X, engine="dp"), atol=1e-14)
    assert set(calls) == {False}


def test_a_tile_with_long_repeats_goes_to_the_direct_engine(calls):
    X, kernel = ["a" * 30_000, "ab" * 10_000, "a" * 20_000], gk.Substring(normalize=False)
    with opened() as seams:
        seams.forbid("SharedFeatures._fill_diagonal")  # which a tile that was grown to the end would call
        assert (kernel.gram(X) == kernel.gram(X, engine="dp")).all()


@pytest.mark.parametrize("memory", [2, 30])
@pytest.mark.parametrize(
    "kernel", [gk.Substring((2, 6)), gk.Subsequence(4, max_gaps=2), gk.GappedKmer(6, informative=4)], ids=repr
)
def test_working_memory_stays_inside_the_limit(kernel, memory):
    X = texts(200, 200, "aaabbcdefgh")
    out, options = kernel.gram(X, engine="features"), {"engine": "features", "max_memory": memory * 10**6}
    assert raw_engine(kernel, X, **options).whole == (memory == 30)
    expected = out.copy()
    tracemalloc.start()
    kernel.gram(X, out=out, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < memory * 10**6
    np.testing.assert_allclose(out, expected, rtol=1e-12)


def test_a_pattern_that_keeps_no_symbol():
    """Each of the two words is near every window, and the items have 3 and 2 windows."""
    kernel = gk.Mismatch(1, mismatches=1, alphabet="CA", unknown="skip", normalize=False)
    assert kernel.gram(["TCGTCA"], ["ANC"], engine="features") == 2 * 3 * 2


def test_a_gapped_feature_that_occurs_a_million_times_keeps_the_bound():
    size, kernel = 10**6, gk.Subsequence(2, decay=0.1, match_decay=1, max_gaps=1, normalize=False)
    value = kernel.gram(["a" * size], ["aa"], engine="features")[0, 0]
    assert value == pytest.approx(size - 1 + 0.1 * (size - 2), rel=1e-14)


@pytest.mark.parametrize("symbols", [4, 20])
def test_the_chance_of_a_match_in_random_text(symbols):
    items = encode_sequences(np.random.default_rng(0).integers(0, symbols, (512, 256)), None, "X")
    np.testing.assert_allclose(match_chances(items)[:6], float(symbols) ** -np.arange(1, 7), rtol=0.5)
