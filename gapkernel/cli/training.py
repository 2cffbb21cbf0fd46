"""The `train` command: a learner with its settings, on the labels of a file and one kernel matrix."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import click
import numpy as np
from click import Argument, Choice, IntRange, Option

from gapkernel.cli.inputs import INPUT_FLAGS, input_name, name_records, read_records
from gapkernel.cli.kernels import RUNNING, build_kernel, kernel_flags, running_options
from gapkernel.cli.labels import Targets
from gapkernel.cli.messages import Command, note, timed
from gapkernel.cli.output import FORCE, reserved, table_preview
from gapkernel.formats.records import Records
from gapkernel.kernels.base import Prepared
from gapkernel.kernels.value import check_number
from gapkernel.models import solvers
from gapkernel.models.model import Model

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
            raise ValueError(f"{len(candidates)} values of {tuned} were given; pass --cv 5 to choose among them")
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


def parse_numbers(text: str) -> list[float]:
    try:
        return list(dict.fromkeys(map(float, text.split(","))))
    except ValueError:
        raise click.BadParameter("give a number, or several with commas between them, such as 0.1,1,10") from None


TRAINING = [
    Argument(["file"], required=False),
    Option(["--positive"], metavar="FILE", help="In place of FILE: the items of class 1."),
    Option(["--negative"], metavar="FILE", help="In place of FILE: the items of class -1."),
    Option(["-o", "--out"], metavar="PATH", help="The model file to write. It may be left out with --cv."),
    FORCE,
    Option(
        ["--learner"],
        type=Choice(list(SETTINGS)),
        default="svc",
        help="An SVM for classes or for numbers, or ridge, which fits numbers if the labels are numbers.  [svc]",
    ),
    Option(["-C", "C"], type=parse_numbers, metavar="X[,X...]", help="An SVM's cost of errors.  [1]"),
    Option(["--alpha"], type=parse_numbers, metavar="X[,X...]", help="Ridge's penalty on the weights.  [1]"),
    Option(["--epsilon"], type=float, help="The error that svr ignores.  [0.1]"),
    Option(["--tol"], type=float, help="When the solver stops.  [svc, svr: 0.001; ridge: 1e-06]"),
    Option(["--class-weight"], type=Choice(["balanced"]), help="Give every class the same total weight."),
    Option(["--cv"], type=IntRange(2), metavar="FOLDS", help="Cross-validate, and choose among several -C or --alpha."),
    Option(["--seed"], type=IntRange(0), default=0, metavar="N", help="Decides the folds.  [0]"),
]


@click.command(cls=Command, params=[*TRAINING, *kernel_flags(), *INPUT_FLAGS, *RUNNING])
def train(**flags: Any) -> None:
    """Train a model on FILE's items and labels, or on a file of positives and one of negatives.

    With --cv, the measures of the held-out scores go to standard output. The model is then trained on every item.
    """
    kernel, learner, paths = build_kernel(flags), Learner.of(flags), _paths(flags)
    if flags["out"] == "-" or not (flags["out"] or flags["cv"]):
        raise ValueError("the model needs a file; name one with --out")
    out = flags["out"] and reserved(flags["out"], flags)
    options = running_options(flags)
    if out and flags["case"]:
        note("Warning: a model does not remember --case; pass it to every command, or train with --ignore-case")
    files = [read_records(path, flags, kernel) for path in paths]
    name_records("X", *zip(paths, files, strict=True))
    records = files[0] if len(files) == 1 else _labelled_by_file(*files)
    name = "ridge-classifier" if len(files) == 2 and learner.name == "ridge" else learner.name
    targets = Targets.of(records, name, flags["class_weight"] == "balanced", " and ".join(map(input_name, paths)))
    folds = targets.folds(flags["cv"], flags["seed"]) if flags["cv"] else None

    def fit() -> Model | None:
        items = Prepared(kernel, records.items, kernel._encoded(records.items, "X"))
        K = kernel.matrix(items, **options)
        value = learner.candidates[0] if folds is None else _chosen(learner, K, targets, folds)
        if not out:
            return None
        weights, bias = learner.fit(K, targets, value, np.ones(len(records), bool))
        return Model(kernel, items, weights, bias, targets.classes).pruned()

    model, timing = timed(fit, None)
    of_classes = f" of {len(targets.classes):,} classes" if targets.classes else ""
    note(f"{'Trained' if model else 'Cross-validated'} on {len(records):,} items{of_classes} {timing}")
    if model:
        model.save(out)
        note(f"Wrote {flags['out']}, which keeps {len(model.weights):,} of them")


def _paths(flags: dict[str, Any]) -> list[str]:
    """The one labelled file, or the positives and the negatives."""
    pair = [flags["positive"], flags["negative"]]
    if pair == [None, None] and flags["file"] is not None:
        return [flags["file"]]
    if None in pair or flags["file"] is not None:
        raise click.UsageError("Give either a FILE with labels, or both --positive and --negative.")
    if pair[0] == pair[1]:
        raise ValueError(f"{input_name(pair[0])} cannot hold both the positives and the negatives")
    return pair


def _labelled_by_file(positives: Records, negatives: Records) -> Records:
    labels = ["1"] * len(positives) + ["-1"] * len(negatives)
    return Records(positives.items + negatives.items, positives.ids + negatives.ids, labels)


def _chosen(learner: Learner, K: Any, targets: Targets, folds: np.ndarray) -> float:
    """The candidate whose first measure is best, or the earliest of those that tie. All their measures are printed."""
    results = {value: learner.cross_validate(K, targets, value, folds) for value in learner.candidates}
    names = list(dict.fromkeys(name for found in results.values() for name in found))
    rows = [[learner.tuned, *names]]
    rows += [[f"{value:g}", *(str(found.get(name, "")) for name in names)] for value, found in results.items()]
    click.echo(table_preview(iter(rows), len(rows)) if sys.stdout.isatty() else "\n".join(map("\t".join, rows)))
    best = (min if targets.classes is None else max)(results, key=lambda value: results[value][names[0]])
    if len(results) > 1:
        note(f"{learner.tuned} = {best:g} has the best {names[0]}")
    return best
