"""Raw items through scikit-learn's own estimators."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.cluster import SpectralClustering
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVC, SVR

import gapkernel as gk
from gapkernel.formats import Records
from gapkernel.sklearn import GPKernel, GramTransformer, Nystroem, Sketch

# The class shows only in the order of a and b, which a gap keeps apart.
LABELS = np.arange(24) % 2
STRINGS = [
    "xyz"[i % 3] * (i // 8) + "ab"[label] + "xyz"[i // 2 % 3] + "ba"[label] for i, label in enumerate(LABELS.tolist())
]
KINDS = {
    "strings": (gk.Subsequence(2, decay=0.9), STRINGS),
    "token lists": (gk.Subsequence(2, decay=0.9), [[letter * 2 for letter in string] for string in STRINGS]),
    "a file's records": (gk.Subsequence(2, decay=0.9), Records(STRINGS, STRINGS)),
    "trees": (gk.SubsetTree(), [("S", ("P", s[-3], s[-1]), ("Q", *s[:-3], s[-2])) for s in STRINGS]),
    "records": (gk.Subsequence(2, decay=0.9).on("text"), [{"text": string} for string in STRINGS]),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.mark.parametrize("estimator", [SVC, SVR, KernelRidge])
def test_a_pipeline_predicts_as_from_the_precomputed_matrix(kind, estimator):
    kernel, items = kind
    gram = kernel.gram(items)
    expected = estimator(kernel="precomputed").fit(gram[:18, :18], LABELS[:18]).predict(gram[18:, :18])
    model = make_pipeline(GramTransformer(kernel), estimator(kernel="precomputed")).fit(items[:18], LABELS[:18])
    np.testing.assert_allclose(model.predict(items[18:]), expected, atol=1e-2)  # LIBSVM stops at a tolerance
    np.testing.assert_array_equal(expected > 0.5, LABELS[18:])


@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_support_vector_machines_call_a_kernel_directly(kind, estimator):
    kernel, items = kind
    predicted = estimator(kernel=kernel).fit(items[:18], LABELS[:18]).predict(items[18:])
    np.testing.assert_array_equal(predicted > 0.5, LABELS[18:])


def test_kernel_pca_keeps_the_kernels_distances(kind):
    kernel, items = kind
    points = make_pipeline(GramTransformer(kernel), KernelPCA(kernel="precomputed")).fit_transform(items)
    np.testing.assert_allclose(np.square(points[:, None] - points).sum(-1), 2 - 2 * kernel.gram(items), atol=1e-9)


def test_spectral_clustering_groups_as_from_the_precomputed_matrix(kind):
    kernel, items = kind
    clustering = SpectralClustering(2, affinity="precomputed", random_state=0)
    expected = clone(clustering).fit_predict(kernel.gram(items))
    assert set(expected) == {0, 1}
    np.testing.assert_array_equal(make_pipeline(GramTransformer(kernel), clustering).fit_predict(items), expected)


def test_a_gaussian_process_classifies(kind):
    kernel, items = kind
    items = np.fromiter(items, object)
    model = GaussianProcessClassifier(10 * GPKernel(kernel), optimizer=None).fit(items[:18], LABELS[:18])
    np.testing.assert_array_equal(model.predict(items[18:]), LABELS[18:])


def test_nystroem_cross_validates(kind):
    kernel, items = kind
    model = make_pipeline(Nystroem(kernel, 14, random_state=0), SVC(kernel="linear", C=10))
    assert cross_val_score(model, items, LABELS, cv=4).mean() > 0.9


@pytest.mark.parametrize(
    ("step", "n_jobs"),
    [
        (GramTransformer, None),
        (GramTransformer, 2),
        (lambda kernel: Nystroem(kernel, 12, 0), None),
        (lambda kernel: Sketch(kernel, 64), None),
    ],
)
def test_a_searched_decay_takes_effect(step, n_jobs):
    def model(decay):
        first = step(gk.Subsequence(2, decay=decay))
        last = KernelRidge(kernel="precomputed" if step is GramTransformer else "linear")
        return Pipeline([("rows", first), ("ridge", last)])

    decays = [0.1, 0.9]
    search = GridSearchCV(model(0.5), {"rows__kernel__decay": decays}, cv=2, n_jobs=n_jobs).fit(STRINGS, LABELS - 0.5)
    expected = [cross_val_score(model(decay), STRINGS, LABELS - 0.5, cv=2).mean() for decay in decays]
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected)
    assert expected[1] > expected[0] + 0.1
    assert search.best_estimator_["rows"].kernel.decay == 0.9


def test_a_decay_searched_under_svc_raises():
    with pytest.raises(TypeError, match="GramTransformer"):
        GridSearchCV(SVC(kernel=gk.Subsequence(2)), {"kernel__decay": [0.1, 0.9]}, cv=2).fit(STRINGS, LABELS)


def test_paths_reach_into_the_algebra_and_keep_options():
    kernel = (gk.Subsequence(2) + gk.Subsequence(3)).with_options(dtype="float32")
    changed = clone(GramTransformer(kernel)).set_params(kernel__k2__decay=0.25)
    assert changed.kernel == kernel.replace(k2__decay=0.25)
    assert changed.get_params()["kernel__k2__decay"] == 0.25


def test_paths_apply_together_and_to_a_kernel_set_with_them():
    step = GramTransformer(gk.Subsequence(2))
    step.set_params(kernel__decay=0, kernel__match_decay=0.3, kernel=gk.Subsequence(4))
    assert step.kernel == gk.Subsequence(4, decay=0, match_decay=0.3)


def test_a_misspelt_path_raises():
    with pytest.raises(TypeError, match="decai"):
        GramTransformer(gk.Subsequence(2)).set_params(kernel__decai=0.1)
