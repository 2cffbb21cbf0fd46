import numpy as np
import pytest

import gapkernel as gk
from gapkernel.sklearn import KernelRidge

RNG = np.random.default_rng(0)
DNA, WORDS = RNG.integers(0, 4, (600, 100)), RNG.integers(0, 5000, (2000, 12))


@pytest.mark.parametrize(
    ("kernel", "X", "options", "engine"),
    [
        (gk.Subsequence(5), DNA, {}, "features"),
        (gk.Subsequence(2), WORDS, {}, "features"),
        (gk.Subsequence(10), DNA, {}, "dp"),
        (gk.Subsequence("all"), DNA, {}, "dp"),
        (gk.Subsequence(5), DNA[:3], {}, "dp"),
        (gk.Subsequence(5), RNG.integers(0, 27, (600, 100)), {}, "dp"),
        (gk.Subsequence(5), DNA, {"max_memory": "1MB"}, "dp"),
        (gk.Subsequence(5, similarity=gk.Similarity([0, 1], [[1, 0.5], [0.5, 1]])), DNA, {}, "dp"),
        (gk.Subsequence(5), DNA, {"engine": "dp"}, "dp"),
        (gk.Subsequence(5), DNA[:3], {"engine": "features"}, "features"),
    ],
)
def test_choice(kernel, X, options, engine):
    assert {kernel.plan(X, device="cpu", n_jobs=n, **options).engine for n in (1, 64)} == {engine}


def test_gram_does_what_the_plan_says():
    kernel = gk.Subsequence(5, decay=0.7).with_options(device="cpu")
    assert (kernel.gram(DNA) == kernel.gram(DNA, engine="features", n_jobs=1)).all()
    assert (kernel.gram(DNA) != kernel.gram(DNA, engine="dp")).any()


def test_a_plan_counts_the_result_and_stays_inside_max_memory():
    for engine in ("dp", "features"):
        plan = gk.Subsequence(5).plan(DNA, device="cpu", engine=engine, max_memory=2**23, n_jobs=64)
        assert 0 < plan.bytes - 8 * len(DNA) ** 2 <= 2**23


def test_a_job_that_cannot_run_can_be_planned():
    plan = gk.Subsequence(5).plan(["the quick brown fox jumps over a lazy dog" * 2] * 400_000, device="cpu", n_jobs=2)
    assert plan.bytes > 8 * 400_000**2
    assert str(plan).startswith("400,000 × 400,000 float64 by the dp engine on cpu, 2 threads: about ")
    assert str(plan).endswith("hours, 1.28 TB")


@pytest.mark.parametrize(
    ("kernel", "X"),
    [
        (gk.Subsequence(9), RNG.integers(0, 90, (3, 3000))),
        (gk.Subsequence(2, similarity=gk.Similarity([0, 1], [[1, 0.5], [0.5, 1]])), DNA[:3]),
        (gk.Subsequence("all", max_gaps=9), DNA[:3]),
        (gk.WeightedDegree(shift=1), DNA[:3]),
        (gk.LocalAlignment(), ["HEAG"]),
        (gk.SubsetTree() + 1, ["(a b)"]),
        (gk.Pairwise(min), [1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_asking_for_features_where_there_are_none_is_one_error(kernel, X):
    kernel, weights = kernel.with_options(engine="features"), np.ones(len(X))
    for call in (
        kernel.gram,
        kernel.plan,
        lambda X: kernel.matvec(X, None, weights),
        gk.Model(kernel, X, weights).scores,
    ):
        with pytest.raises(ValueError, match="there is no features engine"):
            call(X)


def test_many_classes_share_a_stored_matrix_where_one_takes_sparse_rows():
    X = np.random.default_rng(1).integers(0, 20, (600, 45))
    learner = KernelRidge(gk.Subsequence(4, max_gaps=1).with_options(device="cpu"))
    assert learner.fit(X, RNG.normal(size=600)).route_ == "sparse rows"
    assert learner.fit(X, RNG.normal(size=(600, 30))).route_ == "stored matrix"
