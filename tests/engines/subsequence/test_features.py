"""Both features engines, each forced in turn, and the listing behind `features`."""

import math
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive, strategies
from tests.contract import TOLERANCE, Contract
from tests.seams import only_tile, opened, raw_engine, stop

S = gk.Subsequence
dtypes = pytest.mark.parametrize("dtype", TOLERANCE)


@pytest.fixture(params=["dense", "sparse"])
def engine(request, seams):
    seams.features_engine(request.param)
    with gk.options(engine="features", device="cpu"):
        yield request.param


def texts(count, longest, alphabet="aaaabbbccd", seed=0):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(alphabet), size)) for size in rng.integers(0, longest + 1, count)]


def assert_like_dp(kernel, X, Y=None, dtype="float64", **options):
    expected = kernel.gram(X, Y, engine="dp")
    np.testing.assert_allclose(kernel.gram(X, Y, dtype=dtype, **options), expected, atol=TOLERANCE[dtype], rtol=0)


class TestDense(Contract):
    kernels = strategies.subsequence_kernels
    items = st.text("ab", max_size=5) | st.text("abc\0😀", max_size=4) | st.lists(st.sampled_from([7, "a"]), max_size=5)
    options = {"engine": "features", "device": "cpu"}  # noqa: RUF012

    def folds(self, kernel):
        return True

    @pytest.fixture(autouse=True)
    def _forced(self, seams):
        seams.features_engine("dense")


class TestSparse(TestDense):
    items = strategies.sequences

    @pytest.fixture(autouse=True)
    def _forced(self, seams):
        seams.features_engine("sparse")


@dtypes
@pytest.mark.parametrize("kernel", [S(3), S((1, 3), decay=0.9), S({2: 1e-300, 4: 1e300}, decay=1e-30)], ids=repr)
def test_many_tiles_panels_and_rare_symbols_in_little_memory(engine, kernel, dtype):
    X = texts(150, 14, "aaaabbbccd" * 5 + "xyz") + texts(5, 14, "abéè")
    assert_like_dp(kernel, X, dtype=dtype, max_memory="1MB")
    assert_like_dp(kernel, texts(40, 12, "abq", seed=1), X, dtype=dtype, max_memory="1MB")


@dtypes
@pytest.mark.parametrize("decay", [1.0, 0.999, 0.5, 1e-4, 1e-200, 0.0])
def test_long_items_at_any_decay(engine, decay, dtype):
    X = [*texts(3, 900, "ab"), "a" * 5000 + "b", "ab" * 20]
    assert_like_dp(S(5, decay=decay, match_decay=1e-100), X, dtype=dtype)


def test_counts_stay_whole(engine):
    assert S(3, decay=1, normalize=False).pair("a" * 300, "ab" * 50) == math.comb(300, 3) * math.comb(50, 3)


def test_a_run_of_a_million_symbols_keeps_the_bound(seams):
    seams.forbid("Comparison.values")  # the recurrence would take minutes
    size, g = 10**6, 0.3
    gaps = np.arange(200)
    feature = math.fsum((size - 1 - gaps) * g ** (gaps + 2.0))
    kernel = S(2, decay=g, normalize=False).with_options(device="cpu")
    assert kernel.gram(["a" * size]) == pytest.approx(feature**2, rel=1e-12)
    assert kernel.diag(["a" * size]) == pytest.approx(feature**2, rel=1e-12)


def test_values_that_fit_no_float(seams):
    seams.features_engine("sparse")
    X = ["a" * 1200, "a" * 1190]
    assert_like_dp(S("all", decay=1), X, engine="features", device="cpu", max_memory="1GB")


def test_a_stopped_tile_leaves_nothing_unfinished_in_the_cache(engine):
    kernel, X = S(2, normalize=False), texts(20, 10)
    bound = raw_engine(kernel, X)
    stopped, tile = only_tile(bound), only_tile(bound)
    with opened() as seams:
        seams.wrap(
            "BandFeatures.fill" if engine == "dense" else "SharedFeatures._add",
            lambda step, *job: stop(stopped) or step(*job),
        )
        bound.block(stopped)
    expected = naive.gram(kernel, [X[i] for i in tile.rows.indices])
    for copy in (bound, pickle.loads(pickle.dumps(bound))):
        np.testing.assert_allclose(np.tril(copy.block(tile)), np.tril(expected), rtol=1e-13)


def test_the_norms_of_long_dna_are_sums_of_squared_features(seams):
    X, kernel = [*texts(5, 3000, "ACGT"), "ACGTN", ""], S((2, 3), normalize=False).with_options(device="cpu")
    expected, prepared = kernel.diag(X, engine="dp"), kernel.prepare(X)
    fills = seams.spy("BandFeatures.fill")
    np.testing.assert_allclose(kernel.diag(prepared, max_memory="8MB"), expected, rtol=1e-11)
    assert fills
    seams.forbid("BandFeatures.fill")  # the collection remembers that choice only for the options that made it
    np.testing.assert_allclose(kernel.diag(prepared, engine="dp"), expected, rtol=1e-11)


def test_features_that_fit_are_built_once(seams):
    fills = seams.spy("BandFeatures.fill")
    S(3, normalize=False).gram(["ACGT" + item for item in texts(1500, 99, "ACGT")], engine="features", device="cpu")
    assert sorted(item for call in fills for item in call.arguments[0].indices.tolist()) == list(range(1500))


def test_working_memory_stays_inside_the_limit(engine):
    X = texts(600, 30 if engine == "sparse" else 200, "abcdefghijklmnopqrst")
    out = S(3).gram(X)
    tracemalloc.start()
    S(3).gram(X, out=out, max_memory="8MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6


@given(strategies.subsequence_kernels, st.lists(strategies.sequences, max_size=4))
def test_listed_features_are_those_of_the_definition(kernel, X):
    matrix, names = kernel.features(X)
    assert len(set(names)) == len(names) == matrix.shape[1]
    for item, row in zip(X, matrix.toarray(), strict=True):
        weights = naive.length_weights(kernel.length, len(item))
        expected = {u: phi * weights[len(u)] ** 0.5 for u, phi in naive.subsequence_features(kernel, item).items()}
        norm = math.hypot(*expected.values()) if kernel.normalize else 1
        found = {name: value for name, value in zip(names, row, strict=True) if value}
        assert found == pytest.approx({u: phi / norm for u, phi in expected.items() if phi}, rel=1e-11, abs=0)


def test_listed_features_normalise_where_raw_ones_fit_no_float():
    matrix, names = S("all", decay=1).features(["a" * 1200])
    assert matrix[0, names.index(("a",) * 600)] == pytest.approx(
        (math.comb(1200, 600) ** 2 / math.comb(2400, 1200)) ** 0.5
    )


def test_what_cannot_be_listed_is_refused():
    X = texts(50, 1000, "abcdefghijklmnopqrstuvwxyz")
    with pytest.raises(MemoryError, match=r"up to .* features, which take .*B.*shorter length"):
        S(9).features(X)
    with pytest.raises(ValueError, match=r"too many subsequences of up to 9 symbols.*engine='auto'"):
        S(9).gram(X, engine="features")
    soft = S(2, similarity=gk.Similarity("ab", [[1, 0.5], [0.5, 1]]))
    with pytest.raises(ValueError, match="soft matches have no"):
        soft.gram(X, engine="features")
    with pytest.raises(TypeError, match="features is not available"):
        soft.features(X)
