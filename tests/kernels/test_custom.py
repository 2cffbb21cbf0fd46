"""Users' own kernels."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

import gapkernel as gk
from tests import naive
from tests.contract import Contract
from tests.tiles.examples import words


def signed_letters(text):
    return {(letter, place % 2): (-1.5) ** place for place, letter in enumerate(text)}


def shared_letters(s, t):
    return (Counter(s) & Counter(t)).total()


@naive.raw.register
def _(kernel: gk.Features, s, t):
    left, right = kernel.function(s), kernel.function(t)
    return math.fsum(left[feature] * right[feature] for feature in left.keys() & right.keys())


@naive.raw.register
def _(kernel: gk.Pairwise, s, t):
    return kernel.function(s, t)


class TestFeatures(Contract):
    kernels = st.builds(gk.Features, st.sampled_from([Counter, signed_letters]), normalize=st.booleans())
    items = st.text("abc", max_size=6)

    def folds(self, kernel):
        return True


class TestPairwise(Contract):
    kernels = st.builds(gk.Pairwise, st.just(shared_letters), normalize=st.booleans())
    items = st.text("abc", max_size=6)


def test_features_are_listed_explained_and_multiplied_in_linear_time():
    kernel, X = gk.Features(Counter), words(2000)
    matrix, names = kernel.features(X[:9])
    np.testing.assert_allclose((matrix @ matrix.T).toarray(), kernel.gram(X[:9]))
    assert sorted(names) == list("abcd") and kernel.matrix(X).route == "sparse rows"
    assert gk.Features(Counter, normalize=False).explain("banana", "band").features == [("a", 3), ("n", 2), ("b", 1)]


@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_features_whose_products_fit_no_float_are_normalised(size):
    kernel, X = gk.Features(dict), [{"a": 3 * size, "b": 4 * size}, {"a": size}]
    assert kernel.pair(*X) == pytest.approx(0.6)
    np.testing.assert_allclose(gk.Model(kernel, X, [1, 1]).scores(X), [1.6, 1.6])


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (gk.Features(lambda x: {"a": 1 / x}), "item 2 of X: .*ZeroDivisionError"),
        (gk.Features(lambda x: {"a": x or math.nan}), "item 2 of X: .*nan"),
        (gk.Features(lambda x: [x]), "item 0 of X: .*list where a dict"),
        (gk.Pairwise(lambda x, y: 1 / (x * y)), "item 2 of X and item 2 of X: .*ZeroDivisionError"),
        (gk.Pairwise(lambda x, y: math.nan if x != y else 1), "item 2 of X and item 0 of X: .*nan"),
        (gk.Pairwise(lambda x, y: x - 1), "item 2 of X has the value -1.0 with itself"),
    ],
)
def test_a_failure_names_its_item(kernel, message):
    for call in (kernel.gram, lambda X: kernel.nearest(X, k=1)):
        with pytest.raises(ValueError, match=message):
            call([1, 1, 0])


def test_a_data_frame_gives_its_rows_as_dicts():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    np.testing.assert_array_equal(gk.Features(dict, normalize=False).gram(frame), frame.values @ frame.values.T)


@pytest.mark.parametrize(
    ("kernel", "other"),
    [
        (gk.Features(Counter), gk.Features(signed_letters)),
        (gk.Pairwise(shared_letters), gk.Pairwise(lambda s, t: float(s == t))),
    ],
)
def test_a_stored_matrix_knows_its_function_by_its_values(kernel, other, tmp_path):
    X, path = words(20), tmp_path / "K.zarr"
    np.testing.assert_array_equal(kernel.gram(X, out=path)[:], kernel.gram(X))
    same = kernel.replace(function=lambda *items: kernel.function(*items))
    np.testing.assert_array_equal(same.gram(X, out=path)[:], kernel.gram(X))
    with pytest.raises(FileExistsError):
        other.gram(X, out=path)
