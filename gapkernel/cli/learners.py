"""What `train` solves: a learner with its settings, on the labels of a file and one kernel matrix."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapkernel.cli.labels import as_number, class_places, sorted_classes
from gapkernel.formats.records import Records, shown
from gapkernel.kernels.parameters import check_number
from gapkernel.models import solvers
from gapkernel.models.measures import class_measures, regression_measures
from gapkernel.models.model import best_classes

MANY_CLASSES = 100  # past this many, labels that mostly occur once are taken for ids or measurements

# The settings of each learner's solver. The first is the one that cross-validation may choose.
SETTINGS = {
    "svc": ("C", "tol"),
    "svr": ("C", "epsilon", "tol"),
    "ridge": ("alpha", "tol"),
    "ridge-classifier": ("alpha", "tol"),
}


@dataclass(frozen=True)
class Learner:
    name: str
    candidates: list[float]  # the values of its first setting
    settings: dict[str, float]  # those of the others that were given

    @staticmethod
    def of(flags: dict[str, Any]) -> Learner:
        name = flags["learner"]
        given = {key: flags[key] for keys in SETTINGS.values() for key in keys if flags[key] is not None}
        for key in sorted(given.keys() - SETTINGS[name]):
            raise ValueError(
                f"the {name} learner has no {key}; it has {', '.join(f'{key}=' for key in SETTINGS[name])}"
            )
        tuned = SETTINGS[name][0]
        candidates = [check_number(tuned, value) for value in given.pop(tuned, [1.0])]
        if len(candidates) > 1 and not flags["cv"]:
            raise ValueError(f"{len(candidates)} values of {tuned} were given; pass cv=5 to choose among them")
        settings = {key: check_number(key, value, zero=key == "epsilon") for key, value in given.items()}
        return Learner(name, candidates, settings)

    @property
    def solver(self) -> str:
        return self.name.removesuffix("-classifier")

    @property
    def tuned(self) -> str:
        return SETTINGS[self.name][0]

    def fit(self, K: Any, targets: Targets, value: float, used: np.ndarray) -> tuple[np.ndarray, Any]:
        """Weights and bias from the items that are `used`, with `value` for the first setting. The others weigh 0."""
        solve = {"svc": solvers.solve_svc, "svr": solvers.solve_svr, "ridge": solvers.solve_ridge}[self.solver]
        return solve(K, targets.values, sample_weight=targets.importance(used), **{self.tuned: value}, **self.settings)  # type: ignore[operator]

    def cross_validate(self, K: Any, targets: Targets, value: float, folds: np.ndarray) -> dict[str, float]:
        """The measures of every item's score from a model that did not see its fold. All the fits share `K`."""
        scores = np.zeros(targets.values.shape)
        for fold in range(folds.max() + 1):
            weights, bias = self.fit(K, targets, value, folds != fold)
            scores[folds == fold] = (K @ weights + bias)[folds == fold]
        return targets.measures(scores)


@dataclass(frozen=True)
class Targets:
    """What a model should give for each item: a number, or ±1 for each class against the rest."""

    values: np.ndarray
    classes: list[str] | None = None
    places: np.ndarray | None = None  # each item's class
    balanced: bool = False

    @staticmethod
    def of(records: Records, learner: str, balanced: bool, source: str) -> Targets:
        if records.labels is None:
            raise ValueError(f"{source} has no labels; name their column with label=, or pass positive= and negative=")
        for name, label in zip(records.ids, records.labels, strict=True):
            if not label.strip():
                raise ValueError(f"record {shown(name)} of {source} has no label; give it one, or take it out")
        numbers = list(map(as_number, records.labels))
        # A few words among many different numbers are missing values, such as NA, and not the names of classes.
        numeric = None not in numbers or len(set(numbers)) > max(len(numbers) / 2, 10)
        if learner == "svr" or (learner == "ridge" and numeric):
            if None in numbers:
                name, label = records.ids[numbers.index(None)], records.labels[numbers.index(None)]
                raise ValueError(
                    f"record {shown(name)} of {source} has the label {shown(label)}, which is not a number; "
                    f"correct it, or pass learner='svc' if the labels are classes"
                )
            if balanced:
                raise ValueError("a regression has no classes to balance; leave out class_weight=")
            return Targets(np.array(numbers))
        classes = sorted_classes(records.labels)
        if len(classes) == 1:
            raise ValueError(f"every record of {source} has the label {shown(classes[0])}, but a classifier needs two")
        if None not in numbers and len(classes) > 2 and any(number % 1 for number in numbers if number):
            raise ValueError(
                f"the labels of {source} are fractions, not classes; pass learner='svr' or learner='ridge'"
            )
        if len(classes) > max(len(records) / 2, MANY_CLASSES):
            raise ValueError(
                f"{len(records):,} records of {source} have {len(classes):,} different labels, too many for classes; "
                f"name another column with label=, or for numbers pass learner='svr'"
            )
        places = class_places(records.labels, classes)
        return Targets(solvers.one_against_rest(places)[1], classes, places, balanced)

    def importance(self, used: np.ndarray) -> np.ndarray:
        """A sample weight for each item: 0 if it is not used, and else 1, or what gives all classes the same total."""
        if self.places is None or not self.balanced:
            return used.astype(np.float64)
        counts = np.bincount(self.places, used)
        return used * used.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)[self.places]

    def folds(self, count: int, seed: int) -> np.ndarray:
        """Each item's fold, at random. Every class is spread evenly over the folds."""
        if count > len(self.values):
            raise ValueError(f"{len(self.values):,} records cannot fill {count:,} folds; pass a smaller cv=")
        order = np.random.default_rng(seed).permutation(len(self.values))
        if self.places is not None:
            order = order[np.argsort(self.places[order], kind="stable")]
        return np.argsort(order) % count

    def measures(self, scores: np.ndarray) -> dict[str, float]:
        if self.places is None:
            return regression_measures(self.values, scores)
        return class_measures(self.places, best_classes(scores), scores if scores.ndim == 1 else None)
