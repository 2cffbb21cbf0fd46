"""What `train` solves: a learner with its settings, its cross-validation, and the calibration of its scores.

Every fit uses one kernel matrix of all the items. An item is held out by giving it a sample weight of 0.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from gapkernel.advice import advice
from gapkernel.cli.inputs import given
from gapkernel.cli.labels import Targets, named_classes
from gapkernel.kernels.value import check_number
from gapkernel.models.solvers.problem import class_factors
from gapkernel.models.solvers.ridge import Ridge
from gapkernel.models.solvers.svm import Svc, Svr

# The settings of each learner's solver. The first is the one that cross-validation may choose.
SETTINGS = {
    "svc": ("C", "tol"),
    "svr": ("C", "epsilon", "tol"),
    "ridge": ("alpha", "tol"),
    "ridge-classifier": ("alpha", "tol"),
}


def check_settings(flags: dict[str, Any]) -> None:
    """Refuse the flags that do not suit the learner, which needs no input to tell."""
    name, own = flags["learner"], SETTINGS[flags["learner"]]
    chosen = given(flags, chain(*SETTINGS.values()))
    for key in sorted(chosen.keys() - own):
        raise ValueError(advice(f"the {name} learner has no {key}", f"it has {', '.join(f'${key}' for key in own)}"))
    for key, values in chosen.items():
        for value in np.atleast_1d(values).tolist():
            check_number(key, value, zero=key == "epsilon")
    if len(candidates := chosen.get(own[0], [])) > 1 and not flags["cv"]:
        raise ValueError(f"{len(candidates)} values of {own[0]} were given; pass --cv 5 to choose among them")
    if not flags["intercept"] and not name.startswith("ridge"):
        raise ValueError(f"the {name} learner always has a bias; leave out --no-intercept")


@dataclass(frozen=True)
class HeldOut:
    """What cross-validation found for one value of the tuned setting."""

    scores: np.ndarray  # of each item, by the model that did not see its fold
    levels: np.ndarray  # for each item, the mean score that this model gives the items that it did see
    measures: dict[str, float]  # the mean of each over the folds that have it


class Learner:
    """A solver's settings for some targets. The one that is `tuned` has several `candidates` for its value."""

    def __init__(self, flags: dict[str, Any], targets: Targets) -> None:
        self.name, self.targets, self.class_weight = flags["learner"], targets, flags["class_weight"]
        self.tuned, *others = SETTINGS[self.name]
        self.settings, default = given(flags, others), 1.0
        if self.name == "svr":  # its settings are in the unit of the targets
            default = _spread(targets.truths)
            self.settings = {"epsilon": 0.1 * default, "tol": 1e-3 * default} | self.settings
        elif self.name.startswith("ridge"):
            self.settings["fit_intercept"] = flags["intercept"] and targets.classes is None
        self.candidates = flags[self.tuned] or [default]
        if targets.classes is None:
            for flag in filter(flags.get, ("class_weight", "probability")):
                raise ValueError(advice("a regression has no classes", f"leave out ${flag}"))
        elif isinstance(weights := self.class_weight, dict):  # its factors go by the place of their class
            self.class_weight = dict(zip(named_classes(list(weights), targets.classes), weights.values(), strict=True))

    def fit(self, K: Any, value: float, used: np.ndarray) -> tuple[np.ndarray, Any]:
        """Weights and bias from the items that are `used`, with `value` for the first setting. The others weigh 0."""
        problem = {"svc": Svc, "svr": Svr}.get(self.name, Ridge)(**{self.tuned: value}, **self.settings)
        return problem.solve(K, self.targets.values, self._importance(used))

    def _importance(self, used: np.ndarray) -> np.ndarray:
        """A sample weight for each item. Several labels are each a problem of two classes, with weights of its own."""
        truths, chosen = self.targets.truths, self.class_weight
        if chosen is None:
            return used
        places = range(len(self.targets.classes or []))
        if not self.targets.multilabel:
            return used * class_factors(chosen, places, truths, used)
        by_label = (chosen if isinstance(chosen, str) else {1: chosen.get(place, 1)} for place in places)
        pairs = zip(by_label, truths.T.astype(np.int8), strict=True)
        return np.stack([used * class_factors(own, [0, 1], has, used) for own, has in pairs], axis=1)

    def cross_validate(self, K: Any, value: float, folds: np.ndarray) -> HeldOut:
        """Each fold is measured apart, since scores of models with different biases cannot be ranked together."""
        scores, levels = np.zeros((2, *self.targets.values.shape))
        by_fold, too_small = [], False
        for fold in range(folds.max() + 1):
            held = folds == fold
            every = training_scores(K, *self.fit(K, value, ~held))
            scores[held], levels[held] = every[held], every[~held].mean(axis=0)
            by_fold.append(self.targets.measures(scores, held))
            too_small |= held.sum() == 1 or not self.targets.members[held].any(axis=0).all()
        names = dict.fromkeys(name for found in sorted(by_fold, key=len, reverse=True) for name in found)
        means = {name: float(np.mean([found[name] for found in by_fold if name in found])) for name in names}
        # A fold that lacks a class cannot miss it, which flatters F1, and the RMSE of one record is only its MAE.
        if too_small:  # Predictions, unlike a classifier's scores, can be pooled.
            pooled = self.targets.measures(scores)
            means |= {name: pooled[name] for name in pooled if name in ("micro F1", "macro F1", "RMSE")}
        return HeldOut(scores, levels, means)

    def calibration(self, held_out: HeldOut, final_scores: np.ndarray) -> np.ndarray:
        """For each output, the slope and intercept of the logistic curve from the final model's score to a probability.

        An SVM with a small C leaves its bias almost free, so one item more or less can move all of a fold's scores.
        Each fold's are therefore first moved to the level of the final model's.
        """
        scores = held_out.scores - held_out.levels + final_scores.mean(axis=0)
        columns = zip(*(table.reshape(len(table), -1).T for table in (scores, self.targets.values > 0)), strict=True)
        return np.array([_logistic_curve(*column) for column in columns])


def training_scores(K: Any, weights: np.ndarray, bias: Any) -> np.ndarray:
    """The score of each of the matrix's items, in float64 if the solver found float32 too coarse."""
    sums = (K.lazy.wide or K.lazy).product(weights.reshape(len(weights), -1))
    return sums.astype(np.float64).reshape(weights.shape) + bias


def assign_folds(targets: Targets, groupings: list[list[Hashable]], count: int, seed: int) -> np.ndarray:
    """Each item's fold, at random. Items that have the same key in any of the `groupings` share one.

    The groups are dealt to the folds in turn: class by class, so that each is spread evenly, and the largest first. A
    group counts as the rarest class that it holds.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = len(targets.truths)
    first_with: dict[Hashable, int] = {}
    firsts = [
        first_with.setdefault((n, key), item) for n, keys in enumerate(groupings) for item, key in enumerate(keys)
    ]
    links = coo_array((np.ones(len(firsts), bool), (np.tile(np.arange(size), len(groupings)), firsts)), (size, size))
    groups, group = connected_components(links, directed=False)
    if count > groups:
        found = f"{size:,} records" + f", in {groups:,} groups that must each stay together," * (groups < size)
        raise ValueError(f"{found} cannot fill {count:,} folds; pass a smaller --cv")
    strata = np.zeros(groups, np.intp)
    if targets.classes is not None:
        members = targets.members
        strata -= 1  # for groups without any label
        for place in np.argsort(-members.sum(axis=0), kind="stable"):
            strata[group[members[:, place]]] = place
    order = np.random.default_rng(seed).permutation(groups)
    order = order[np.lexsort((-np.bincount(group)[order], strata[order]))]
    return (np.argsort(order) % count)[group]


def _spread(numbers: np.ndarray) -> float:
    """The standard deviation, found without squaring any huge or tiny number, or 1 if they are all equal."""
    span = np.ptp(numbers)
    return float(span * np.std((numbers - numbers.min()) / span)) if span else 1.0


def _logistic_curve(scores: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """Platt's scaling. His targets fall a little short of 0 and 1, which keeps the slope finite if classes separate."""
    from scipy.optimize import minimize
    from scipy.special import expit

    count = positive.sum()
    wanted = np.where(positive, (count + 1) / (count + 2), 1 / (len(scores) - count + 2))
    centre, spread = scores.mean(), _spread(scores)
    standard = (scores - centre) / spread

    def loss(curve: np.ndarray) -> tuple[float, list[float]]:
        logits = curve[0] * standard + curve[1]
        errors = expit(logits) - wanted
        return np.mean(np.logaddexp(0, logits) - wanted * logits), [np.mean(errors * standard), errors.mean()]

    # Held-out scores of noise can lean the wrong way. A higher score must never get a lower probability.
    slope, intercept = minimize(loss, [0, 0], jac=True, bounds=[(0, None), (None, None)], tol=1e-12).x
    return slope / spread, intercept - slope * centre / spread
