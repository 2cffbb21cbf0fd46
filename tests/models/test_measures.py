import numpy as np
import pytest
from scipy.stats import pearsonr, spearmanr
from sklearn import metrics

from gapkernel.models.measures import class_measures, label_measures, ranking_measures, regression_measures

RNG = np.random.default_rng(0)


def test_two_classes_with_tied_scores():
    truth = RNG.integers(2, size=200)
    scores = (truth + RNG.normal(size=200)).round(1)
    predicted = (scores > 0.5).astype(int)
    assert ranking_measures(truth == 1, scores) | class_measures(truth, predicted) == pytest.approx(
        {
            "AUC": metrics.roc_auc_score(truth, scores),
            "average precision": metrics.average_precision_score(truth, scores),
            "accuracy": metrics.accuracy_score(truth, predicted),
            "macro F1": metrics.f1_score(truth, predicted, average="macro"),
        }
    )


def test_classes_that_are_absent_or_never_predicted():
    truth, predicted = RNG.choice([-1, 0, 1, 4], 100), RNG.choice([0, 1, 2], 100)
    expected = metrics.accuracy_score(truth, predicted), metrics.f1_score(truth, predicted, average="macro")
    assert tuple(class_measures(truth, predicted).values()) == pytest.approx(expected)


@pytest.mark.parametrize("only", [0, 1])
def test_one_class_has_no_ranking(only):
    same = np.full(3, only)
    assert class_measures(same, same) == {"accuracy": 1, "macro F1": 1}
    assert ranking_measures(same == 1, np.arange(3.0)) == {}


def test_several_labels():
    truth = RNG.random((80, 3)) < 0.3
    scores = (truth + RNG.normal(-0.5, 0.5, truth.shape)).round(1)
    assert label_measures(truth, scores) == pytest.approx(
        {
            "micro F1": metrics.f1_score(truth, scores > 0, average="micro"),
            "macro F1": metrics.f1_score(truth, scores > 0, average="macro"),
            "mean average precision": metrics.average_precision_score(truth, scores),
            "exact matches": metrics.accuracy_score(truth, scores > 0),
        }
    )


def test_regression():
    truth = RNG.integers(9, size=50).astype(float)
    predicted = (truth + RNG.normal(size=50)).round()
    assert regression_measures(truth, predicted) == pytest.approx(
        {
            "RMSE": metrics.root_mean_squared_error(truth, predicted),
            "MAE": metrics.mean_absolute_error(truth, predicted),
            "R2": metrics.r2_score(truth, predicted),
            "Pearson": pearsonr(truth, predicted)[0],
            "Spearman": spearmanr(truth, predicted)[0],
        }
    )
    assert list(regression_measures(np.ones(3), np.arange(3.0))) == ["RMSE", "MAE"]
