"""The `train` command."""

from __future__ import annotations

import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import numpy as np
from click import Argument, Choice, IntRange, Option

from gapkernel.cli.inputs import INPUT_FLAGS, Input, input_name, read_record_batches, read_records, remembered
from gapkernel.cli.kernels import RUNNING, build_kernel, kernel_flags, use_options
from gapkernel.cli.labels import MULTILABEL, Targets, class_key
from gapkernel.cli.learners import SETTINGS, HeldOut, Learner, assign_folds, check_settings, training_scores
from gapkernel.cli.messages import check_featureless, command, note, timed
from gapkernel.cli.output import FORCE, TABLES, Output, label_cells, output_columns, reserved, rows_of
from gapkernel.formats.records import Records, shown
from gapkernel.kernels.base import Kernel, Prepared
from gapkernel.models.lsgkm_file import COMPLEMENT, is_lsgkm_name, lsgkm_header
from gapkernel.models.model import Model, count_outputs

CALIBRATION_FOLDS = 5  # where --cv does not say, as in LIBSVM and scikit-learn


def parse_numbers(text: str) -> list[float]:
    try:
        return list(dict.fromkeys(map(float, text.split(","))))
    except ValueError:
        raise click.BadParameter("give a number, or several with commas between them, such as 0.1,1,10") from None


def parse_class_weight(text: str) -> str | dict[str, float]:
    """A class's name may itself hold commas and equals signs."""
    pairs = re.findall(r"(.+?)= *([0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?) *(?:,|$)|(.+)", text)
    weights = {name.strip(): float(weight) for name, weight, rest in pairs if not rest}
    if text != "balanced" and not (
        pairs and len(weights) == len(pairs) and all(0 < w < np.inf for w in weights.values())
    ):
        raise click.BadParameter("give balanced, or each class once with a factor above 0, such as spam=3,ham=1")
    return weights or text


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
    Option(
        ["-C", "C"],
        type=parse_numbers,
        metavar="X[,X...]",
        help="An SVM's cost of errors.  [svc: 1; svr: the labels' standard deviation]",
    ),
    Option(["--alpha"], type=parse_numbers, metavar="X[,X...]", help="Ridge's penalty on the weights.  [1]"),
    Option(["--epsilon"], type=float, help="The error that svr ignores.  [0.1 standard deviations]"),
    Option(["--tol"], type=float, help="When the solver stops.  [svc: 0.001; svr: 0.001 deviations; ridge: 1e-06]"),
    Option(["--intercept/--no-intercept"], default=True, help="Take the labels' mean as ridge's bias.  [on]"),
    MULTILABEL,
    Option(["--positive-class"], metavar="NAME", help="The one of two classes that a score above 0 stands for."),
    Option(
        ["--class-weight"],
        type=parse_class_weight,
        metavar="WEIGHTS",
        help="Factors such as spam=3,ham=1, or balanced, which gives every class the same total weight.",
    ),
    Option(["--probability"], is_flag=True, help="Learn from held-out scores how to give probabilities."),
    Option(["--cv"], type=IntRange(2), metavar="FOLDS", help="Cross-validate, and choose among several -C or --alpha."),
    Option(["--group", "keep"], metavar="COLUMN", multiple=True, help="Records with one value here share a fold."),
    Option(["--cv-scores"], metavar="PATH", help="Write each record's fold and held-out scores, as .csv or .tsv."),
    Option(["--seed"], type=IntRange(0), default=0, metavar="N", help="Decides the folds.  [0]"),
    Option(["--store"], metavar="PATH", help="Keep the matrix in this .zarr, so that a killed training resumes."),
]


@command(*TRAINING, *kernel_flags(), *INPUT_FLAGS, *RUNNING)
def train(**flags: Any) -> None:
    """Train a model on FILE's items and labels, or on a file of positives and one of negatives.

    With --cv, the measures' means over the folds go to standard output. The model is then trained on every item.
    """
    for_lsgkm = bool(flags["out"]) and is_lsgkm_name(flags["out"])
    if for_lsgkm and flags["kernel"] == "lsgkm":
        flags["unknown"] = flags["unknown"] or "A"  # as LS-GKM reads other letters
    kernel, paths = build_kernel(flags), _paths(flags)
    check_settings(flags)
    out, scores_output = _outputs(flags)
    use_options(flags)
    files, reading = [read_records(path, flags, kernel) for path in paths], remembered(flags)
    records = files[0] if len(files) == 1 else _labelled_by_file(*files)
    if len(files) == 2:
        flags["learner"] = "ridge-classifier" if flags["learner"] == "ridge" else flags["learner"]
        if flags["positive_class"] is None and flags["learner"] != "svr":
            flags["positive_class"] = reading["positive_class"] = "1"
    targets = Targets.for_training(records, flags)
    learner, records, source = Learner(flags, targets), records.taken(targets.places), records.source
    if for_lsgkm:  # refuse now what could not be saved
        outputs = len(targets.classes) if targets.classes and targets.values.ndim == 2 else 1
        lsgkm_header(kernel, outputs, max(map(len, records)), flags["probability"])
        _check_forgotten(flags, kernel, dict(zip(paths, files, strict=True)), targets)

    def fit() -> Model | None:
        items = records.prepared(kernel)
        folds = _folds(flags, targets, records, items)
        K = kernel.matrix(items, store=flags["store"])
        check_featureless(int((K.diagonal() == 0).sum()), len(records), source, "no features")
        results = (
            {} if folds is None else {value: learner.cross_validate(K, value, folds) for value in learner.candidates}
        )
        value = _chosen(learner, results) if flags["cv"] else learner.candidates[0]
        if scores_output and folds is not None:
            _write_held_out(scores_output, records, targets, folds, results[value].scores)
        if not out:
            return None
        weights, bias = learner.fit(K, value, np.ones(len(records), bool))
        if not weights.any():
            way_out = "; pass a smaller --epsilon" if flags["epsilon"] else ""
            raise ValueError(f"the labels of {source} differ too little, so the model would be a constant{way_out}")
        curves = (
            learner.calibration(results[value], training_scores(K, weights, bias)) if flags["probability"] else None
        )
        extra: dict[str, Any] = {"multilabel": targets.multilabel, "calibration": curves, "reading": reading}
        return Model(kernel, items, weights, bias, targets.classes, **extra).pruned()

    model, timing = timed(fit, None)
    kind = "with {:,} labels" if targets.multilabel else "of {:,} classes"
    classes = f" {kind.format(len(targets.classes))}" if targets.classes else ""
    note(f"{'Trained' if model else 'Cross-validated'} on {len(records):,} items{classes} {timing}")
    if model and out:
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


def _outputs(flags: dict[str, Any]) -> tuple[Path | None, Output | None]:
    """Where the model and the held-out scores go."""
    out, scores = flags["out"], flags["cv_scores"]
    if out == "-" or not (out or flags["cv"]):
        raise ValueError("the model needs a file; name one with --out")
    if not flags["cv"] and (scores or (flags["keep"] and not flags["probability"])):
        raise ValueError(f"{'--cv-scores' if scores else '--group'} is about folds; pass --cv 5")
    if scores and Path(scores).suffix[1:].lower() not in TABLES:
        raise ValueError(f"{scores} cannot hold the held-out scores; give --cv-scores a name that ends in .csv or .tsv")
    named = [Path(name).expanduser().resolve() for name in (out, scores, flags["store"]) if name]
    if len(set(named)) < len(named):
        raise ValueError("two results cannot share a name; give each of --out, --cv-scores and --store its own")
    table = Output(scores) if scores else None
    return reserved(out) if out else None, table


def _check_forgotten(flags: dict[str, Any], kernel: Kernel, files: dict[str, Input], targets: Targets) -> None:
    """LS-GKM's format keeps neither flags nor names of classes. Stop if `predict` would then score another column."""
    for path in (path for path in files if flags["column"] and Path(path).exists()):
        unasked = []
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # `predict` would ask for the column
            unasked = next(read_record_batches(path, flags | {"column": None}, kernel, size=100)).items
        if unasked != files[path].items[: len(unasked)]:
            raise ValueError(
                f"LS-GKM's format cannot keep --column, so this model would score another column of {path}; "
                f"remove that one, or end the name in .model"
            )
    if forgotten := [f"--{name}" for name in ("column", "label", "width") if flags[name]]:
        note(f"LS-GKM's format keeps no flags, so pass {' and '.join(forgotten)} again to use the model")
    if targets.classes not in (None, ["-1", "1"]):
        note("In LS-GKM's format, {} is the class -1 and {} is 1".format(*map(shown, targets.classes or ())))


def _labelled_by_file(positives: Input, negatives: Input) -> Input:
    count = len(positives)
    return Input(
        positives.items + negatives.items,
        positives.ids + negatives.ids,
        ["1"] * count + ["-1"] * len(negatives),
        columns={name: cells + negatives.columns[name] for name, cells in positives.columns.items()},
        source=f"{positives.source} and {negatives.source}",
        called=lambda index: positives.called(index) if index < count else negatives.called(index - count),
    )


def _folds(flags: dict[str, Any], targets: Targets, records: Records, items: Prepared) -> np.ndarray | None:
    """Copies of an item share a fold, as do the records of a group. A blank cell names no group."""
    if not (flags["cv"] or flags["probability"]):
        return None
    stranded = bool(items.kernel.parameters.get("reverse_complement"))
    groupings: list[list[Any]] = [
        items.encoded.identities(),
        [_plain_text(item, stranded) if isinstance(item, str) else place for place, item in enumerate(records)],
        *([class_key(cell.strip()) or place for place, cell in enumerate(cells)] for cells in records.columns.values()),
    ]
    return assign_folds(targets, groupings, flags["cv"] or CALIBRATION_FOLDS, flags["seed"])


def _plain_text(text: str, stranded: bool) -> str:
    """What is left of a text without its case and its spacing, and without its strand if the kernel reads both."""
    text = " ".join(text.upper().split())
    return min(text := text.replace("U", "T"), text.translate(COMPLEMENT)[::-1]) if stranded else text


def _chosen(learner: Learner, results: dict[float, HeldOut]) -> float:
    """The candidate whose first measure is best, or the earliest of those that tie. All their measures are printed."""
    names = list(dict.fromkeys(name for found in results.values() for name in found.measures))
    table = np.array([[found.measures.get(name, np.nan) for name in names] for found in results.values()])
    Output().write([learner.tuned, *names], rows_of([f"{value:g}" for value in results], table), most=len(table))
    best = list(results)[table[:, 0].argmin() if learner.targets.classes is None else table[:, 0].argmax()]
    if len(results) > 1:
        note(
            f"{learner.tuned} = {best:g} has the best {names[0]}. The best of {len(results)} is optimistic, "
            f"so measure the model on other records"
        )
    return best


def _write_held_out(output: Output, records: Records, targets: Targets, folds: np.ndarray, scores: np.ndarray) -> None:
    classes, truths = targets.classes, targets.truths
    name, labels = ("prediction", truths) if classes is None else ("score", label_cells(classes, truths))
    header = ["id", "label", "fold", *output_columns(name, classes, count_outputs(scores))]
    output.write(header, rows_of(records.ids, labels, folds + 1, scores))
