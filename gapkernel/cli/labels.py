"""A file's labels, which are text, as classes or as numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from gapkernel.formats.records import Records, shown
from gapkernel.models import solvers
from gapkernel.models.measures import class_measures, regression_measures
from gapkernel.models.model import best_classes

UNKNOWN = -1  # the place of a label that is none of a model's classes
MANY_CLASSES = 100  # past this many, labels that mostly occur once are taken for ids or measurements


def as_number(label: Any) -> float | None:
    """The finite number that a label spells, or None. Python would read "1_0" as 10, which no file means."""
    try:
        number = float(label)
    except (ValueError, TypeError):
        return None
    return number if math.isfinite(number) and "_" not in str(label) else None


def sorted_classes(labels: Sequence[str]) -> list[str]:
    """The distinct labels. If all are numbers they are compared as numbers, so +1 comes after −1 and is 1.0 too."""
    distinct = sorted(set(labels))
    if any(as_number(label) is None for label in distinct):
        return distinct
    by_number = {Decimal(label): label for label in reversed(distinct)}  # floats would merge long integers
    return [by_number[number] for number in sorted(by_number)]


def class_places(labels: Sequence[str], classes: Sequence[Any]) -> np.ndarray:
    """Each label's place among the classes, or UNKNOWN.

    A label that is not spelt as any class may be the same number as one. If the classes are −1 and 1, as LS-GKM's
    are, then 0 stands for −1.
    """
    by_text = {str(name): place for place, name in enumerate(classes)}
    by_number = {number: place for place, name in enumerate(classes) if (number := as_number(name)) is not None}
    if len(classes) == 2 and by_number.keys() == {-1, 1}:
        by_number[0] = by_number[-1]
    places = {label: by_text.get(label, by_number.get(as_number(label), UNKNOWN)) for label in set(labels)}  # type: ignore[arg-type]
    return np.array([places[label] for label in labels], np.intp)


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
            raise ValueError(f"{source} has no labels; name their column with --label, or use --positive")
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
                    f"correct it, or pass --learner svc if the labels are classes"
                )
            if balanced:
                raise ValueError("a regression has no classes to balance; leave out --class-weight")
            return Targets(np.array(numbers))
        classes = sorted_classes(records.labels)
        if len(classes) == 1:
            raise ValueError(f"every record of {source} has the label {shown(classes[0])}, but a classifier needs two")
        if None not in numbers and len(classes) > 2 and any(number % 1 for number in numbers if number):
            raise ValueError(
                f"the labels of {source} are fractions, not classes; pass --learner svr or --learner ridge"
            )
        if len(classes) > max(len(records) / 2, MANY_CLASSES):
            raise ValueError(
                f"{len(records):,} records of {source} have {len(classes):,} different labels, too many for classes; "
                f"name another column with --label, or for numbers pass --learner svr"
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
            raise ValueError(f"{len(self.values):,} records cannot fill {count:,} folds; pass a smaller --cv")
        order = np.random.default_rng(seed).permutation(len(self.values))
        if self.places is not None:
            order = order[np.argsort(self.places[order], kind="stable")]
        return np.argsort(order) % count

    def measures(self, scores: np.ndarray) -> dict[str, float]:
        if self.places is None:
            return regression_measures(self.values, scores)
        return class_measures(self.places, best_classes(scores), scores if scores.ndim == 1 else None)
