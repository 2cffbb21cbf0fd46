"""The usual measures of a model's quality. They are scikit-learn's, which the command line does not require.

In each result, the first measure is the one to choose a model by.
"""

from __future__ import annotations

import numpy as np


def class_measures(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Measures of predicted classes, which are numbered from 0. A true class of −1 is one that is never predicted."""
    size = max(truth.max(), predicted.max()) + 2
    right, actual, claimed = (np.bincount(c + 1, minlength=size) for c in (truth[truth == predicted], truth, predicted))
    return {"accuracy": float(right.sum() / len(truth)), "macro F1": _mean_f1(right, actual + claimed)}


def label_measures(truth: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Measures of several labels for each item. Both arrays are by [item, label], and a score above 0 predicts one."""
    predicted = scores > 0
    right, total = (truth & predicted).sum(axis=0), truth.sum(axis=0) + predicted.sum(axis=0)
    measures = {
        "micro F1": _mean_f1(right.sum(keepdims=True), total.sum(keepdims=True)),
        "macro F1": _mean_f1(right, total),
    }
    if precisions := [_average_precision(has, own) for has, own in zip(truth.T, scores.T, strict=True) if has.any()]:
        measures["mean average precision"] = float(np.mean(precisions))
    return measures | {"exact matches": float((truth == predicted).all(axis=1).mean())}


def ranking_measures(positive: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Measures of how well the scores put the positive items first. There are none unless both kinds occur."""
    from scipy.stats import rankdata  # which takes too long to import for every command

    count = int(positive.sum())
    if count in (0, len(positive)):
        return {}
    wins = rankdata(scores)[positive].sum() - count * (count + 1) / 2  # Mann and Whitney's U
    return {
        "AUC": float(wins / count / (len(scores) - count)),
        "average precision": _average_precision(positive, scores),
    }


def regression_measures(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Measures of predicted numbers, leaving out those that need a spread which the numbers lack."""
    from scipy.stats import rankdata

    unit = max(np.abs(predicted - truth).max(), np.ptp(truth)) or 1.0  # in which no square overflows or vanishes
    errors = (predicted - truth) / unit
    measures = {"RMSE": unit * np.sqrt(np.mean(errors**2)), "MAE": unit * np.abs(errors).mean()}
    if np.ptp(truth):
        measures["R2"] = 1 - np.mean(errors**2) / np.var((truth - truth[0]) / unit)
        if np.ptp(predicted):
            measures["Pearson"] = np.corrcoef(*((values - values[0]) / unit for values in (truth, predicted)))[0, 1]
            measures["Spearman"] = np.corrcoef(rankdata(truth), rankdata(predicted))[0, 1]
    return {name: float(value) for name, value in measures.items()}


def _mean_f1(right: np.ndarray, total: np.ndarray) -> float:
    """`total` counts each class among the truths and the predictions together. One that is in neither is left out."""
    return float(np.mean(2 * right[total > 0] / total[total > 0])) if total.any() else 1.0


def _average_precision(positive: np.ndarray, scores: np.ndarray) -> float:
    _, level, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    found = np.bincount(level, positive)
    return float((found.cumsum() / sizes.cumsum() * found).sum() / found.sum())
