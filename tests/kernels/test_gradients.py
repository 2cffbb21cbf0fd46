import numpy as np
import pytest

import gapkernel as gk
from tests import naive, naive_algebra  # noqa: F401

X, Y = ["abcab", "", "bca", "aabbcca", "c"], ["cabba", "ab", "bacabc"]
soft = gk.Similarity("ab", [[1, 0.5], [0.5, 1]])
S = gk.Subsequence
KERNELS = [
    S(3),
    S(3, decay=0.7, match_decay=0.4, normalize=False),
    S(3, decay=0.01),
    S(3, similarity=soft),
    S((2, 3), decay=0.8),
    S({1: 0.5, 2: 2.0, 3: 1.0, 9: 1.0}, decay=0.6, match_decay=0.9),
    S("all", decay=0.6),
    S("all", decay=0.3, match_decay=0.8, normalize=False),
    2.0 * S(3) + 0.5,
    (S(3, normalize=False) * S((2, 3)) + 1.0).normalized(),
    ((S(3) + S("all", normalize=False).on(slice(1, None))) ** 3).normalized() * 3.0,
]
# Each form of the sweep is compiled for each dtype. So float32 gets one length, several weighted ones, all, and a sum.
CASES = [(kernel, "float64", 1e-7) for kernel in KERNELS] + [(KERNELS[i], "float32", 1e-4) for i in (0, 5, 6, 8)]


def nudged(kernel, path, step, length=None):
    value = kernel.parameters[path]
    return kernel.replace(**{path: value + step if length is None else value | {length: value[length] + step}})


def difference(matrix, kernel, path, length=None, step=1e-6):
    return (matrix(nudged(kernel, path, step, length)) - matrix(nudged(kernel, path, -step, length))) / (2 * step)


@pytest.mark.parametrize("other", [None, Y], ids=["symmetric", "rectangular"])
@pytest.mark.parametrize(("kernel", "dtype", "tolerance"), CASES, ids=repr)
def test_agrees_with_finite_differences_of_the_definition(kernel, other, dtype, tolerance):
    def matrix(kernel):
        return naive.gram(kernel, X, other)

    K, derivatives = kernel.gradient(X, other, dtype=dtype)
    assert list(derivatives) == kernel._continuous()
    np.testing.assert_allclose(K, matrix(kernel), atol=tolerance)
    for path, found in derivatives.items():
        if path == "length":
            expected = np.stack([difference(matrix, kernel, path, n) for n in kernel.parameters[path]], axis=-1)
        else:
            expected = difference(matrix, kernel, path)
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance)
        assert other or (found == found.swapaxes(0, 1)).all()


@pytest.mark.parametrize("kernel", [S(3), S((2, 3), decay=0.9), S((1, 14)), S("all", decay=0.99)], ids=repr)
def test_long_items_even_where_raw_values_overflow(kernel):
    text = "".join(np.random.default_rng(0).choice(list("ab"), 900, p=[0.9, 0.1]))
    items = [text, text[:880], *(text[n : 2 * n] for n in range(300, 312))]
    expected = difference(lambda kernel: kernel.gram(items, engine="dp"), kernel, "decay")
    np.testing.assert_allclose(kernel.gradient(items)[1]["decay"], expected, atol=1e-6, rtol=1e-6)


def test_at_the_edges_of_the_parameters():
    contiguous = S({2: 1.0, 3: 0.0}, decay=0, match_decay=1, normalize=False)
    _, derivatives = (contiguous + 0.0).gradient(["abc"], ["axbc", "abc"])
    assert derivatives["k1__decay"].tolist() == [[1, 0]]
    assert derivatives["k1__length"].tolist() == [[[1, 0], [2, 1]]]
    assert derivatives["k2__scale"].tolist() == [[1, 1]]


@pytest.mark.parametrize("decay", [1e-14, 1e-100, 1e-300])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_normalised_derivatives_at_tiny_decays(decay, dtype):
    def slope(length, s, t):
        return S(length, decay=decay).gradient([s], [t], dtype=dtype)[1]["decay"].item()

    # The value is (1 + decay) / sqrt(2 · 3), up to decay².
    for length in (2, (2, 3)) if dtype == "float64" else [(2, 3)]:
        assert slope(length, "abc", "axbc") == pytest.approx(6**-0.5, rel=1e-6)
    # Here only single letters count, up to decay².
    assert slope("all", "abc" * 7, "axbc" * 5) == pytest.approx(0, abs=1e-11)


def test_wrt_chooses_and_is_checked():
    kernel = 2.0 * S(3, match_decay=0.5)
    everything = kernel.gradient(X)[1]
    chosen = kernel.gradient(X, wrt=["k2__scale", "k1__match_decay"])[1]
    assert list(chosen) == ["k2__scale", "k1__match_decay"]
    for path in chosen:
        np.testing.assert_allclose(chosen[path], everything[path], atol=1e-13)
    with pytest.raises(ValueError, match="k1__length"):
        kernel.gradient(X, wrt=["k1__length"])


def test_empty_collections():
    K, derivatives = S(3).gradient([], X)
    assert K.shape == derivatives["decay"].shape == (0, 5)
