"""The usual measures of a model's quality. They are scikit-learn's, which the command line does not require."""

from __future__ import annotations

import numpy as np


def class_measures(truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray | None = None) -> dict[str, float]:
    """Measures of predicted classes, which are numbered from 0. A true class of −1 is one that is never predicted.

    `scores` are those of a model of two classes, and add the measures of its ranking if both classes occur. The first
    measure is the one to choose a model by.
    """
    size = max(truth.max(), predicted.max()) + 2
    right, actual, claimed = (np.bincount(c + 1, minlength=size) for c in (truth[truth == predicted], truth, predicted))
    present = actual + claimed > 0
    measures = {
        "accuracy": right.sum() / len(truth),
        "macro F1": np.mean(2 * right[present] / (actual + claimed)[present]),
    }
    if scores is not None and actual[1:].all() and size == 3:
        measures = _ranking_measures(truth[truth >= 0] == 1, scores[truth >= 0]) | measures
    return {name: float(value) for name, value in measures.items()}


def regression_measures(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Measures of predicted numbers, leaving out those that need a spread which the numbers lack. RMSE is first."""
    from scipy.stats import rankdata  # which takes too long to import for every command

    errors = predicted - truth
    measures = {"RMSE": np.sqrt(np.mean(errors**2)), "MAE": np.abs(errors).mean()}
    if np.ptp(truth):
        measures["R2"] = 1 - np.mean(errors**2) / truth.var()
        if np.ptp(predicted):
            measures["Pearson"] = np.corrcoef(truth, predicted)[0, 1]
            measures["Spearman"] = np.corrcoef(rankdata(truth), rankdata(predicted))[0, 1]
    return {name: float(value) for name, value in measures.items()}


def _ranking_measures(positive: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    from scipy.stats import rankdata

    count = int(positive.sum())
    wins = rankdata(scores)[positive].sum() - count * (count + 1) / 2  # Mann and Whitney's U
    _, level, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    found = np.bincount(level, positive)
    precision = found.cumsum() / sizes.cumsum()
    return {"AUC": wins / count / (len(scores) - count), "average precision": (precision * found).sum() / count}
