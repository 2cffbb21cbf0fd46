import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import gapkernel as gk
from gapkernel.sklearn import GramTransformer, Nystroem, Sketch

WORDS = ["banana", "bandana", "cabana", "canal", "manual", "annual", "nasal", "panama"]
NEW = ["savanna", "canned", ""]
KERNEL = gk.Subsequence(2)
EACH = pytest.mark.parametrize(
    "transformer", [GramTransformer(KERNEL), Nystroem(KERNEL, 4, 0), Sketch(KERNEL, 16)], ids=lambda t: type(t).__name__
)


class OfDigits(gk.Subsequence):
    """Reads a row of numbers as the string of their digits, since scikit-learn's checks supply only numbers."""

    def _encode(self, items, name):
        rows = items.toarray() if hasattr(items, "toarray") else items
        return super()._encode([" ".join(f"{x:.2f}" for x in row) for row in rows], name)


@parametrize_with_checks([GramTransformer(gk.Polynomial()), Nystroem(gk.Polynomial(), 1), Sketch(OfDigits(2), 16)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@EACH
@pytest.mark.parametrize("collect", [iter, np.array, KERNEL.prepare, lambda x: pd.Series(x, index=range(9, 1, -1))])
def test_any_collection_gives_the_same_rows(transformer, collect):
    expected = clone(transformer).fit(WORDS).transform(WORDS)
    np.testing.assert_allclose(clone(transformer).fit_transform(collect(WORDS)), expected, atol=1e-12)


@EACH
def test_a_fitted_transformer_pickles(transformer):
    fitted = clone(transformer).fit(WORDS)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(NEW), fitted.transform(NEW))


@EACH
def test_the_kernels_dtype_is_the_outputs(transformer):
    narrow = clone(transformer).set_params(kernel=KERNEL.with_options(dtype="float32"))
    assert narrow.fit_transform(WORDS).dtype == narrow.transform(NEW).dtype == np.float32


@EACH
def test_pandas_output_has_named_columns(transformer):
    frame = clone(transformer).set_output(transform="pandas").fit_transform(WORDS)
    assert list(frame.columns[:2]) == [f"{type(transformer).__name__.lower()}{i}" for i in (0, 1)]


@EACH
@pytest.mark.parametrize(
    ("items", "message"), [("banana", "pair"), ([*WORDS, None], "item 8 of X"), ([*WORDS, 1.5], "item 8 of X")]
)
def test_bad_items_are_named(transformer, items, message):
    with pytest.raises(TypeError, match=message):
        clone(transformer).fit_transform(items)


@EACH
def test_a_kernel_of_scikit_learns_is_refused(transformer):
    with pytest.raises(TypeError, match="gapkernel kernel"):
        clone(transformer).set_params(kernel="rbf").fit(WORDS)


@pytest.mark.parametrize("kind", [GramTransformer, Nystroem])
def test_training_items_are_required(kind):
    with pytest.raises(NotFittedError):
        kind(KERNEL).transform(WORDS)
    with pytest.raises(ValueError, match="empty"):
        kind(KERNEL).fit([])


def test_gram_transformer_gives_rows_against_the_training_items():
    transformer = GramTransformer(KERNEL)
    np.testing.assert_array_equal(transformer.fit_transform(WORDS), KERNEL.gram(WORDS))
    np.testing.assert_array_equal(transformer.transform(NEW), KERNEL.gram(NEW, WORDS))


def test_a_new_parameter_waits_for_the_next_fit():
    transformer = GramTransformer(KERNEL).fit(WORDS).set_params(kernel__decay=0.9)
    np.testing.assert_array_equal(transformer.transform(NEW), KERNEL.gram(NEW, WORDS))
    np.testing.assert_array_equal(transformer.fit_transform(WORDS), gk.Subsequence(2, decay=0.9).gram(WORDS))


def test_nystroem_matches_its_formula(seams):
    seams.set(PROJECTED_ROWS=3)
    nystroem = Nystroem(KERNEL, 4, random_state=1)
    rows, gram, chosen = nystroem.fit_transform(WORDS), KERNEL.gram(WORDS), nystroem.component_indices_
    assert list(nystroem.components_) == [WORDS[i] for i in chosen]
    expected = gram[:, chosen] @ np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen])
    np.testing.assert_allclose(rows @ rows.T, expected, atol=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-4)])
def test_nystroem_is_exact_on_repeated_empty_and_huge_landmarks(dtype, tolerance):
    kernel = gk.Subsequence("all", decay=1, normalize=False).with_options(dtype=dtype)
    items = [*WORDS, *WORDS, "", "ab" * 20]
    nystroem = Nystroem(kernel, len(items), random_state=0)
    rows, new = nystroem.fit_transform(items), nystroem.transform(NEW)
    bound = tolerance * np.sqrt(np.outer(kernel.diag(items + NEW, dtype=float), kernel.diag(items, dtype=float)))
    assert (abs(np.vstack([rows, new]) @ rows.T - kernel.gram(items + NEW, items)) <= bound).all()


def test_nystroem_warns_of_too_few_items():
    with pytest.warns(UserWarning, match="8 items"):
        assert Nystroem(KERNEL, 20).fit_transform(WORDS).shape == (8, 8)


def test_nystroem_draws_landmarks_from_a_sparse_table():
    table = np.arange(12.0).reshape(6, 2) % 5
    rows = Nystroem(gk.Polynomial(1, coef0=0), 4, random_state=0).fit_transform(coo_array(table))
    np.testing.assert_allclose(rows @ rows.T, table @ table.T, atol=1e-10)


def test_sketch_needs_no_fit():
    np.testing.assert_array_equal(Sketch(KERNEL, 32, seed=3).transform(WORDS), KERNEL.sketch(WORDS, 32, seed=3))


@pytest.mark.parametrize("transformer", [Sketch(KERNEL, dim=0), Sketch(KERNEL, seed=-1), Nystroem(KERNEL, 0)])
def test_bad_parameters_stop_a_fit(transformer):
    with pytest.raises(ValueError, match="at least"):
        transformer.fit(WORDS)


def test_landmarks_are_a_copy_of_the_training_items():
    items = [list("cat"), list("car")]
    fitted = Nystroem(gk.Substring(2), n_components=2).fit(items)
    items[0][:] = "dog"
    assert sorted(fitted.components_) == [list("car"), list("cat")]
