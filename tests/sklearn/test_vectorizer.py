import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import gapkernel as gk
from gapkernel.sklearn import Vectorizer

WORDS = ["banana", "bandana", "cabana", "canal", "manual", "annual", "nasal", "panama"]
NEW = ["zavanna", "canned", "", "xyz"]
TREES = ["(S (N cat) (V sat))", "(S (N dog) (V sat))"], ["(S (V ran) (N cat))", "(S (N dog) (V sat))"]
VECTORS = np.arange(12.0).reshape(4, 3) % 5, np.array([[0.0, 0, 2], [1, 0, 0]])


@parametrize_with_checks([Vectorizer(gk.Polynomial())])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("kernel", "X", "Z"),
    [
        (gk.Substring((1, 3)), WORDS, NEW),
        (gk.Substring(2, intersection=True), WORDS, NEW),
        (gk.Subsequence(3, normalize=False), WORDS, NEW),
        (gk.GappedKmer(3, informative=2), WORDS, NEW),
        (gk.Subsets(2, tokenizer=None), WORDS, NEW),
        (2 * gk.Substring(1) * gk.Substring(2) + gk.Substring(2) + 1, WORDS, NEW),
        (gk.SubsetTree(), *TREES),
        (gk.Polynomial(), *VECTORS),
    ],
    ids=lambda value: repr(value) if isinstance(value, gk.Kernel) else "",
)
def test_rows_multiply_to_the_matrix(kernel, X, Z):
    vectorizer = Vectorizer(kernel)
    fitted = vectorizer.fit_transform(X)
    vectorizer = pickle.loads(pickle.dumps(vectorizer))
    rows, names = vectorizer.transform(Z), vectorizer.get_feature_names_out()
    np.testing.assert_allclose(vectorizer.transform(X).toarray(), fitted.toarray(), rtol=1e-13)
    np.testing.assert_allclose((rows @ fitted.T).toarray(), kernel.gram(Z, X), rtol=1e-12)
    assert rows.indices.dtype == rows.indptr.dtype == np.int32
    assert len(set(names)) == len(names) == rows.shape[1]


@pytest.mark.parametrize(
    ("kernel", "X", "names"),
    [
        (gk.Substring(2), ["a b"], ["a␣", "␣b"]),
        (gk.Substring(2, tokenizer="words"), ["a b the"], ["a b", "b the"]),
        (gk.Subtree(), ["(N cat)"], ["(N cat)"]),
        (gk.Substring(1), [[1, "1"]], ["(1,)", "('1',)"]),
    ],
)
def test_columns_have_readable_names_that_differ(kernel, X, names):
    assert Vectorizer(kernel).fit(iter(X)).get_feature_names_out().tolist() == names


def test_a_search_tunes_the_kernel_of_a_linear_model():
    X, y = ["ab" * n for n in range(2, 8)] + ["a" * n + "b" * n for n in range(2, 8)], [0] * 6 + [1] * 6
    pipeline = make_pipeline(Vectorizer(gk.Substring(1)), LinearSVC())
    search = GridSearchCV(pipeline, {"vectorizer__kernel__length": [1, 2]}, cv=2).fit(X, y)
    assert search.best_params_ == {"vectorizer__kernel__length": 2} and search.score(X, y) == 1


def test_the_kernels_dtype_is_the_outputs():
    vectorizer = Vectorizer(gk.Substring(2).with_options(dtype="float32"))
    assert vectorizer.fit_transform(WORDS).dtype == vectorizer.transform(NEW).dtype == np.float32
    assert vectorizer.transform([]).shape == (0, len(vectorizer.vocabulary_))


def test_items_of_another_kind_and_kernels_without_features_are_refused():
    with pytest.raises(TypeError, match="str and bytes"):
        Vectorizer(gk.Substring(2)).fit(WORDS).transform([b"banana"])
    with pytest.raises(TypeError, match="features is not available"):
        Vectorizer(gk.Substring(2).rbf()).fit(WORDS)


def test_rows_stay_sparse_where_data_frames_are_asked_for():
    from sklearn import config_context
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline

    items, pipeline = ["cat", "dog"], make_pipeline(Vectorizer(gk.Substring(2)), RidgeClassifier())
    with config_context(transform_output="pandas"):
        assert pipeline.fit(items, [0, 1]).predict(items).tolist() == [0, 1]
    assert pipeline.set_output(transform="pandas").fit(items, [0, 1])[0].transform(items).nnz == 4
