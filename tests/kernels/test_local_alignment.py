import math

import numpy as np
import pytest
from Bio.Align import PairwiseAligner, substitution_matrices
from hypothesis import strategies as st

import gapkernel as gk
from gapkernel import LocalAlignment
from tests import naive_alignments
from tests.contract import TOLERANCE, Contract
from tests.seams import current, stripes

RAW = LocalAlignment(normalize=False)
RESIDUES = "ARNDCQEGHILKMFPSTWYV"
dtypes = pytest.mark.parametrize("dtype", TOLERANCE)


class TestContract(Contract):
    kernels = st.builds(
        LocalAlignment,
        st.sampled_from(["BLOSUM62", ("AWXC", [[2, -1, 0, 1], [-1, 5, 0, -3], [0, 0, -1, 0], [1, -3, 0, 0.5]])]),
        beta=st.sampled_from([0.5, 0.1, 1.0]),
        gap_open=st.sampled_from([11, 2, 0]),
        gap_extend=st.sampled_from([1, 0, 3]),
        log=st.booleans(),
        normalize=st.booleans(),
    )
    items = st.text("AWXC", max_size=6)

    def definite(self, kernel):
        """Z is definite where exp(beta · score) is, and its logarithm need not be."""
        return kernel.replace(scores="BLOSUM62", beta=0.5, log=False)


def protein(size, seed=0):
    return "".join(np.random.default_rng([seed, size]).choice(list(RESIDUES), size))


def assert_as_by_table(kernel, X, Y=None, dtype="float64"):
    def value(s, t):
        norms = naive_alignments.by_table(kernel, s, s) * naive_alignments.by_table(kernel, t, t)
        return float(naive_alignments.by_table(kernel, *sorted((s, t))) / norms.sqrt()) if norms else 0.0

    expected = [[value(s, t) for t in Y or X] for s in X]
    np.testing.assert_allclose(kernel.gram(X, Y, dtype=dtype), expected, atol=TOLERANCE[dtype], rtol=0)


@pytest.fixture
def sweeps(seams):
    """The precision, shape and packs of each call of the sweep."""
    calls = []

    def noting(run, chosen, queries, packs, shape, *rest):
        calls.append((chosen.cell.precision, shape, packs))
        return run(chosen, queries, packs, shape, *rest)

    seams.wrap("run", noting)
    return calls


def test_known_values():
    assert RAW.pair("HEAGAWGHEE", "PAWHEAE") == pytest.approx(20.972180834, abs=1e-9)
    assert float(naive_alignments.by_table(RAW, "HEAGAWGHEE", "PAWHEAE")) == pytest.approx(20.972180834, abs=1e-9)
    assert RAW.replace(log=False).gram(["", "W"]) == pytest.approx(np.array([[1, 1], [1, 1 + math.exp(5.5)]]))
    assert LocalAlignment().gram(["", "W"]).tolist() == [[0, 0], [0, 1]]


def test_a_large_beta_gives_the_smith_waterman_score():
    matrix = substitution_matrices.load("BLOSUM62")
    aligner = PairwiseAligner(mode="local", substitution_matrix=matrix, open_gap_score=-11, extend_gap_score=-1)
    s = protein(90)
    t = s[10:40] + s[44:70] + "WW" + s[70:]
    assert 0 <= LocalAlignment(matrix, beta=60, normalize=False).pair(s, t) - aligner.score(s, t) + 1e-9 < 0.05


@pytest.mark.parametrize(("machine", "dtype"), [("AVX2", "float64"), ("AVX2", "float32"), ("AVX512", "float32")])
def test_packs_stripes_and_chunks(machine, dtype, seams, short_chunks):
    seams.vectors(machine)
    X = [protein(size) for size in (0, 4, 19, 20, 21, 23)] * 7 + [protein(140)]
    assert_as_by_table(LocalAlignment(), X, dtype=dtype)
    assert_as_by_table(LocalAlignment(), X, [protein(140, 1)], dtype)
    assert stripes(short_chunks) == {False, True}


@dtypes
@pytest.mark.parametrize(
    "parameters",
    [
        {"beta": 60},
        {"beta": 60, "log": False},
        {"beta": 1e-300},
        {"gap_open": 1e300},
        {"gap_open": 200, "beta": 4},
        {"gap_open": 2000, "gap_extend": 0},
        {"gap_extend": 100},
        {"scores": (RESIDUES, np.where(np.eye(20), -600, -650)), "beta": 1},
    ],
    ids=lambda parameters: " ".join(parameters),
)
def test_extreme_parameters(parameters, dtype):
    X = ["WWWWCCCC", "WWWWACCCC", "W", "ARND", protein(40), protein(40)[:20] + "AA" + protein(40)[20:]]
    assert_as_by_table(LocalAlignment(**parameters), X[: 4 if "scores" in parameters else 6], dtype=dtype)


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="the naive twin needs a long double")
def test_two_proteins_of_5000_residues(sweeps):
    s = protein(5000)
    t = protein(1500, 1) + s[1000:2000] + protein(2500, 2)
    expected = naive_alignments.by_antidiagonals(RAW, s, t)
    assert expected / 2 > math.log(np.finfo(float).max) * 3
    assert RAW.pair(s, t) == pytest.approx(expected, rel=1e-12)
    assert RAW.gram([s], [t], dtype="float32")[0, 0] == pytest.approx(expected, rel=1e-6)
    assert sweeps[-1][0] == "wide"
    with pytest.raises(OverflowError, match="normalize=True"):
        RAW.replace(log=False).pair(s[:400], s[:400])


def test_float32_keeps_the_bound_on_long_items(sweeps):
    X = [protein(250), protein(250, 1), protein(2000), "X" * 250]
    exact, narrow = (LocalAlignment().gram(X[:2], X[:3], dtype=dtype) for dtype in ("float64", "float32"))
    assert any(precision == "float32" and shape != current("PAIRED") for precision, shape, _ in sweeps)
    np.testing.assert_allclose(narrow, exact, atol=TOLERANCE["float32"] / 10)
    sweeps.clear()
    RAW.gram(X[3:], dtype="float32")  # a weak self-value leaves no room for the rounding of a long alignment
    assert [precision for precision, _, _ in sweeps] == ["float64"]


def test_only_the_relatives_that_overflow_are_computed_again(sweeps):
    X = [protein(70, seed) for seed in range(8)]
    assert_as_by_table(LocalAlignment(), X, X[::-1], "float32")
    precision, shape, packs = sweeps[-1]
    assert (precision, shape, packs.targets) == ("float64", current("PAIRED"), 8)


def test_a_normalised_value_is_not_clipped_to_one():
    kernel = LocalAlignment(("ab", [[0, 3], [3, 0]]), beta=1)
    assert kernel.pair("a", "b") == pytest.approx(math.log1p(math.exp(3)) / math.log(2))


def test_tokens_and_case():
    expected = LocalAlignment().pair("HEAGAW", "PAWHE")
    assert LocalAlignment(ignore_case=True).pair("heaGAW", "PAwhe") == pytest.approx(expected)
    assert LocalAlignment(tokenizer="words").pair("H E A G A W", list("PAWHE")) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("item", "cause"),
    [("AAU", "item 1 of X has 'U' at position 2.*replace it with X"), ("Aa", "ignore_case"), (b"A", "decode")],
)
def test_a_symbol_without_a_score_is_named(item, cause):
    with pytest.raises(ValueError, match=cause):
        RAW.gram([item[:0], item])


@pytest.mark.parametrize(
    ("parameters", "error", "cause"),
    [
        ({"scores": "BLOSUM26"}, ValueError, "BLOSUM62"),
        ({"scores": 62}, TypeError, "symbols, matrix"),
        ({"scores": ("ab", [[1, 2], [3, 1]])}, ValueError, "symmetric"),
        ({"beta": 0}, ValueError, "beta"),
        ({"beta": 100}, ValueError, "smaller beta"),
        ({"gap_open": -11}, ValueError, "gap_open"),
        ({"log": 1}, TypeError, "log"),
    ],
)
def test_bad_parameters_fail_when_the_kernel_is_built(parameters, error, cause):
    with pytest.raises(error, match=cause):
        LocalAlignment(**parameters)


def test_what_it_lacks_is_refused_by_name():
    for name, arguments in {"features": [["A"]], "sketch": [["A"]], "gradient": [["A"]], "explain": "AA"}.items():
        with pytest.raises(gk.UnsupportedError, match=f"{name} is not available for LocalAlignment"):
            getattr(RAW, name)(*arguments)
    for options, cause in (({"device": "cuda"}, "no CUDA engine"), ({"engine": "features"}, "no features engine")):
        with pytest.raises(ValueError, match=cause):
            RAW.gram(["A"], **options)
    assert RAW.plan([protein(1000)] * 1000).device == "cpu"
