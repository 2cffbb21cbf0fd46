"""What the labels of a file mean. Training, evaluation and LIBSVM's files all read them by this rule.

- A blank label is missing, as are the marks that programs write for one, such as #N/A. So are NA and its like, but
  only among numbers or Booleans, since NA is also Namibia.
- A number is written as usual, or with a typographic minus or wide digits. A comma or point parts thousands, and a
  comma is the decimal mark, only where some label of the column shows that it does.
- Two labels are one class if they are the same text, the same Boolean in any case, or the same whole number apart
  from a plus sign and zeros after the point. So 1.1 and 1.10 are two classes, and so are 007 and 7.
- A record has several labels where its file lists them, where every cell is a list of quoted names, as pandas writes
  them, or where --multilabel names what stands between them.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from click import Option

from gapkernel.cached import cached_property
from gapkernel.cli.inputs import Input
from gapkernel.cli.messages import note
from gapkernel.cli.output import NUMBER
from gapkernel.formats.records import Records, counted, listed, shown
from gapkernel.models import measures
from gapkernel.models.model import best_classes
from gapkernel.models.solvers.problem import one_against_rest

Label = tuple[str, ...] | None  # the names that a record has, which is usually one, or None if it is unlabelled

MULTILABEL = Option(["--multilabel"], metavar="SEPARATOR", help="A cell lists several labels, with this between them.")
UNKNOWN = -1  # the place of a label that is none of a model's classes
MANY_CLASSES = 100  # past this many, labels that mostly occur once are taken for ids or measurements
NO_LABEL = {"#N/A", "<NA>", "NaN", r"\N"}  # as Excel, pandas and databases write a blank, and nobody names a class
MISSING = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "?", "-", "."}  # among numbers or Booleans
BOOLEANS = {"false": "0", "true": "1"}

_WHOLE = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.0*)?|[0-9]\.[0-9]+[eE]\+[0-9]{2})")  # the last is NumPy's savetxt
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?")
_MEASUREMENT = re.compile(r"[<>≤≥=~±($€£¥₹ ]*[-+−–]?[.,]?\d")  # how a number starts, even with a limit or a unit
_SPACED = re.compile(r"(?<=[0-9])[\s'’](?=[0-9]{3}(?![0-9]))")  # thousands, as in France and Switzerland
_ASCII = str.maketrans("−–－＋．０１２３４５６７８９", "---+.0123456789")
_SWAPPED = str.maketrans(",.", ".,")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_QUOTED_LIST = re.compile(rf"\[(({_QUOTED.pattern})[,\s]*)*\]")
_BRACKETED = re.compile(r"^\[([^][]*)\]$")


def written_labels(records: Records, separator: str | None) -> list[Label]:
    """Each record's label. With a separator, a blank cell is a list of no labels."""
    cells: list[Label] = [(text.strip(),) for text in records.labels or [""] * len(records)]
    blanks: set[Label] = {None, *((text,) for text in NO_LABEL), *([] if separator else [("",)])}
    if records.label_lists is not None:
        cells = [None if names is None else tuple(names) for names in records.label_lists]
    filled: set[Any] = set(cells) - blanks
    quoted = separator != "" and all(_QUOTED_LIST.fullmatch(text) for cell in filled for text in cell if text)

    def split(text: str) -> list[str]:
        if quoted:
            return [name[1:-1] for name in _QUOTED.findall(text)]
        return _BRACKETED.sub(r"\1", text).split(separator) if separator else [text]

    # Equal cells are split once, and share their memory.
    labels = {cell: tuple(part.strip() for text in cell for part in split(text) if part.strip()) for cell in filled}
    return list(map(labels.get, cells))


def read_numbers(names: Iterable[str]) -> dict[str, float]:
    """The value of each of a column's labels that is a finite number."""
    plain = {name: _SPACED.sub("", name.translate(_ASCII)) for name in names}
    swapped = ((text, text.translate(_SWAPPED)) for text in plain.values() if "," in text)
    if any(
        (NUMBER.fullmatch(other) or _THOUSANDS.fullmatch(other)) and not _THOUSANDS.fullmatch(text)
        for text, other in swapped
    ):
        plain = {name: text.translate(_SWAPPED) for name, text in plain.items()}  # the decimal mark is a comma
    if any(_THOUSANDS.fullmatch(text) and ("." in text or text.count(",") > 1) for text in plain.values()):
        plain = {name: text.replace(",", "") if _THOUSANDS.fullmatch(text) else text for name, text in plain.items()}
    return {name: float(text) for name, text in plain.items() if NUMBER.fullmatch(text) and math.isfinite(float(text))}


def class_key(name: str) -> str:
    """What all the spellings of one class have in common."""
    if name.lower() in BOOLEANS:
        return name.lower()
    if _WHOLE.fullmatch(text := name.translate(_ASCII)) and (number := Decimal(text)) == number.to_integral_value():
        return f"{number.to_integral_value():f}" if number else "0"
    return unicodedata.normalize("NFC", name)


def sorted_classes(names: Iterable[str]) -> list[str]:
    """One spelling of each class. They are in the order of their values if all are numbers."""
    spellings = {class_key(name): name for name in sorted(set(names), reverse=True)}
    if {"0", "1"} <= spellings.keys() <= {"0", "1", *BOOLEANS}:  # as where two programs wrote parts of a file
        spellings = {key: spellings[key] for key in "01"}
    classes = [spellings[key] for key in sorted(spellings)]
    numbers = read_numbers(classes)
    return sorted(classes, key=numbers.__getitem__) if len(numbers) == len(classes) else classes


def class_places(names: Sequence[str], classes: Sequence[Any]) -> np.ndarray:
    """Each name's place among the classes, or UNKNOWN.

    If two classes stand for no and yes, as LS-GKM's −1 and 1 do, then so do 0 and 1, and false and true.
    """
    by_text = {str(name): place for place, name in enumerate(classes)}
    by_key = {class_key(name): place for name, place in by_text.items()}
    for no, yes in (("-1", "1"), ("0", "1"), ("false", "true")):
        if by_key.keys() == {no, yes}:
            by_key |= {"0": by_key[no], "false": by_key[no], "1": by_key[yes], "true": by_key[yes]}
    places = {name: by_text.get(name, by_key.get(class_key(name), UNKNOWN)) for name in set(names)}
    return np.array([places[name] for name in names], np.intp)


def _is_missing(name: str) -> bool:
    return name.lower() in MISSING


def _are_values(names: Collection[str]) -> bool:
    """Whether these are all numbers or Booleans, apart from NA and its like, which are then no classes."""
    others = {name for name in names if not _is_missing(name)}
    return bool(others) and all(name.lower() in BOOLEANS for name in others - read_numbers(others).keys())


def _single(labels: Sequence[Label], values: bool | None = None) -> tuple[np.ndarray, list[str]]:
    """The places of the records that have a label, and its text. `values`, if given, says whether NA is missing."""
    texts = [" ".join(label or ()) for label in labels]
    distinct = set(texts) - {""}
    values = _are_values(distinct) if values is None else values
    present = {text for text in distinct if not (values and _is_missing(text))}
    return np.flatnonzero([text in present for text in texts]), [text for text in texts if text in present]


def _several(labels: Sequence[Label]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """The places of the records that have a list, and its names. Rows of 0 and 1 name their places, from 1."""
    if _are_values({name for label in set(labels) for name in label or ()}):
        labels = [None if label and all(map(_is_missing, label)) else label for label in labels]
    lists = [label for label in labels if label is not None]
    bits = {name: BOOLEANS.get(key := class_key(name), key) for label in set(lists) for name in label}
    if set(bits.values()) == {"0", "1"} and len(set(map(len, lists))) == 1 and len(lists[0]) > 1:
        lists = [tuple(str(place) for place, name in enumerate(label, 1) if bits[name] == "1") for label in lists]
    return np.flatnonzero([label is not None for label in labels]), lists


def _indicators(lists: Sequence[tuple[str, ...]], classes: Sequence[Any]) -> tuple[np.ndarray, list[str]]:
    """A table of which record has which class, and the names that are no class."""
    names = [name for label in lists for name in label]
    places = class_places(names, classes)
    table = np.zeros((len(lists), len(classes) + 1), bool)  # UNKNOWN is the last column
    table[np.repeat(np.arange(len(lists)), list(map(len, lists))), places] = True
    return table[:, :-1], [names[place] for place in np.flatnonzero(places == UNKNOWN)]


def _has_fractions(names: Iterable[str]) -> bool:
    return any(number % 1 for number in read_numbers(names).values())


def _are_measurements(texts: Sequence[str]) -> bool:
    """Whether most of the labels start like a number, apart from NA and its like."""
    counts = {text: count for text, count in Counter(texts).items() if not _is_missing(text)}
    return 2 * sum(map(counts.__getitem__, filter(_MEASUREMENT.match, counts))) > sum(counts.values())


@dataclass(frozen=True)
class Targets:
    """What a model should give for the records that have labels."""

    places: np.ndarray  # of those records in their file
    truths: np.ndarray  # for each: a number, the place of its class, or a row that says which of the classes it has
    classes: list[Any] | None = None
    positive: str | None = None  # the class that average precision is of, if it is not simply the rarer one

    @staticmethod
    def for_training(records: Input, flags: dict[str, Any]) -> Targets:
        """The targets of a learner. A label that it cannot use stops the run, and is named with its record."""
        source = records.source
        if records.labels is None:
            raise ValueError(f"{source} has no labels; name their column with --label, or use --positive")
        labels, learner = written_labels(records, flags["multilabel"]), flags["learner"]
        if flags["multilabel"] or any(label is not None and len(label) != 1 for label in set(labels)):
            places, lists = _several(labels)
            names = [name for label in lists for name in label]
            if learner == "svr" or (learner == "ridge" and _has_fractions(set(names))):
                raise ValueError(
                    f"{source} has several labels for a record, but a regression fits one number; "
                    f"train a model for each, or pass --learner ridge-classifier for classes"
                )
            classes = _checked_classes(names, len(places), learner, source, least=1)
            targets = Targets(places, _indicators(lists, classes)[0], classes)
        elif learner == "svr" or (learner == "ridge" and _are_measurements(_single(labels)[1])):
            places, names = _single(labels, values=True)
            way_out = f"correct it, or pass --learner {'svc' if learner == 'svr' else 'ridge-classifier'} for classes"
            targets = Targets(places, _checked_numbers(records, places, names, way_out))
        else:
            places, names = _single(labels)
            classes = _checked_classes(names, len(places), learner, source, least=2)
            if flags["multilabel"] is None:
                _refuse_lists(classes, source)
            for place, name in zip(places, names, strict=True):
                if name[0] == "#" and _SPREADSHEET_ERROR.fullmatch(name):
                    raise ValueError(f"{_has(records, place, name)}, a spreadsheet's error; correct it")
            if (positive := flags["positive_class"]) is not None:
                if len(classes) > 2:
                    raise ValueError(f"{source} has {len(classes):,} classes, not two; leave out --positive-class")
                place = named_classes([positive], classes)[0]
                classes = [classes[1 - place], classes[place]]
            targets = Targets(places, class_places(names, classes), classes, positive)
        if targets.multilabel and (bare := int(np.count_nonzero(~targets.truths.any(axis=1)))):
            note(f"{counted(bare, 'record')} of {source} with an empty list of labels will count against every label")
        if flags["positive_class"] is not None and targets.positive is None:
            raise ValueError(f"the labels of {source} are not two classes; leave out --positive-class")
        _note_unlabelled(records, places)
        return targets

    @staticmethod
    def for_model(labels: Sequence[Label], classes: list[Any] | None, multilabel: bool, positive: Any) -> Targets:
        """The targets that a trained model is measured by. It warns of the labels that the model could not give."""
        if multilabel and classes:
            places, lists = _several(labels)
            truths, strange = _indicators(lists, classes)
            count, result = sum(map(len, lists)), "they are left out"
        elif classes:
            known = list(map(str, classes))
            places, names = _single(labels, _are_values(known) and not any(map(_is_missing, known)))
            truths, count, result = class_places(names, classes), len(names), "they count as errors"
            strange = [names[place] for place in np.flatnonzero(truths == UNKNOWN)]
        else:
            places, names = _single(labels, values=True)
            numbers, count, result = read_numbers(set(names)), len(names), "they are left out"
            strange, places = [name for name in names if name not in numbers], places[[n in numbers for n in names]]
            truths = np.array([numbers[name] for name in names if name in numbers])
        if len(strange) == count:
            places, truths, result = places[:0], truths[:0], "there are no measures"
        if strange:
            kind = "classes of the model" if classes else "numbers"
            note(f"Warning: {len(strange):,} labels, such as {shown(strange[0])}, are not {kind}, so {result}")
        return Targets(places, truths, classes, positive)

    @property
    def multilabel(self) -> bool:
        return self.truths.ndim == 2

    @cached_property
    def members(self) -> np.ndarray:
        """Whether each record has each class."""
        return self.truths if self.multilabel else self.truths[:, None] == np.arange(len(self.classes or []))

    @cached_property
    def values(self) -> np.ndarray:
        """What a solver fits: the numbers, or ±1 for each class against the rest. Two classes share one sign."""
        if self.classes is None:
            return self.truths
        return self.truths * np.int8(2) - np.int8(1) if self.multilabel else one_against_rest(self.truths)[1]

    def measures(self, scores: np.ndarray, among: Any = slice(None)) -> dict[str, float]:
        """The measures of the records `among` these. `scores` may be the best class, if there are more than two."""
        truths, scores = self.truths[among], scores[among]
        if self.classes is None:
            return measures.regression_measures(truths, scores.astype(np.float64))
        if self.multilabel:
            return measures.label_measures(truths, scores)
        if len(self.classes) > 2:
            return measures.class_measures(truths, best_classes(scores) if scores.ndim == 2 else scores)
        first_is_rarer = np.count_nonzero(self.truths == 0) < np.count_nonzero(self.truths == 1)
        positive = 1 - int(first_is_rarer) if self.positive is None else named_classes([self.positive], self.classes)[0]
        known, name = truths != UNKNOWN, str(self.classes[positive])
        ranking = measures.ranking_measures(truths[known] == positive, scores[known] * (1 if positive else -1))
        found = {key.replace("precision", f"precision of {name}"): value for key, value in ranking.items()}
        return found | measures.class_measures(truths, best_classes(scores))


def named_classes(names: Sequence[str], classes: Sequence[Any]) -> list[int]:
    """The places of the classes that a flag names."""
    places = class_places(names, classes).tolist()
    if UNKNOWN in places:
        raise ValueError(
            f"there is no class {shown(names[places.index(UNKNOWN)])}, only {listed(list(map(str, classes)))}"
        )
    return places


def libsvm_labelled(records: Input) -> Input:
    """The records of a training file that have a label, and so belong in LIBSVM's files."""
    if records.labels is None:
        return records
    places = _single(written_labels(records, None))[0]
    _note_unlabelled(records, places)
    return records.taken(places)


def libsvm_targets(rows: Input, training: Input) -> list[str]:
    """Each row's label as the number that LIBSVM needs.

    The training labels decide the numbers, so that a file of test rows agrees with the training file.
    """
    if rows.labels is None:
        note("Warning: there are no labels, so each row's is 0; name their column with --label")
        return ["0"] * len(rows)
    labels, source = written_labels(rows, None), rows.source
    if any(label is not None and len(label) != 1 for label in labels):
        raise ValueError(f"{source} has several labels for a record, but LIBSVM takes one; use the command train")
    known = _single(written_labels(training, None))[1] or _single(labels)[1]
    classes = sorted_classes(known)
    places, names = _single(labels, _are_values(set(known)))
    for place in np.setdiff1d(np.arange(len(rows)), places)[:1]:
        raise ValueError(f"record {shown(rows.ids[place])} of {source} has no label, but LIBSVM needs one on every row")
    # LIBSVM's classes are whole numbers. So fractions are measurements, and classes such as 007 and 7 need new numbers.
    if (_has_fractions(classes) and _are_measurements(known)) or len(set(read_numbers(known).values())) == len(classes):
        names = [BOOLEANS.get(name.lower(), name) for name in names]
        values = _checked_numbers(rows, places, names, "LIBSVM needs one, like the training labels", known)
        return [
            name if NUMBER.fullmatch(name) else repr(value) for name, value in zip(names, values.tolist(), strict=True)
        ]
    classes += sorted_classes(
        name for name, at in zip(names, class_places(names, classes), strict=True) if at == UNKNOWN
    )
    note(f"Classes: {', '.join(f'{number} = {name}' for number, name in enumerate(classes, 1))}")
    return [str(place + 1) for place in class_places(names, classes)]


def _has(records: Input, place: int, name: str) -> str:
    return f"record {shown(records.ids[place] or place + 1)} of {records.source} has the label {shown(name)}"


def _note_unlabelled(records: Input, places: np.ndarray) -> None:
    if not len(places):
        raise ValueError(f"no record of {records.source} has a label; name another column with --label")
    if len(left := np.setdiff1d(np.arange(len(records)), places)):
        first = shown(records.ids[left[0]])
        note(f"Left out {counted(len(left), 'record')} of {records.source} with no label, first {first}")


def _checked_numbers(
    records: Input, places: np.ndarray, names: list[str], way_out: str, beside: Sequence[str] = ()
) -> np.ndarray:
    """The value of each name. The labels `beside` them help to tell what a comma is."""
    numbers = read_numbers({*names, *beside})
    for place, name in zip(places, names, strict=True):
        if name not in numbers:
            ambiguous = read_numbers([name]) or _THOUSANDS.fullmatch(name)
            cause = "whose point or comma can be read in two ways" if ambiguous else "which is not a number"
            raise ValueError(f"{_has(records, place, name)}, {cause}; {way_out}")
    return np.array([numbers[name] for name in names], np.float64)


def _checked_classes(names: list[str], count: int, learner: str, source: str, least: int) -> list[str]:
    """The classes of `count` records, unless the labels look like something else."""
    classes = sorted_classes(names)
    if len(classes) < least:
        found = f"every labelled record of {source} has {shown(classes[0])}" if classes else f"{source} has no labels"
        raise ValueError(f"{found}, but a classifier needs {'two classes' if least == 2 else 'some'}")
    if learner != "ridge-classifier" and len(classes) > 2 and _has_fractions(classes) and _are_measurements(names):
        raise ValueError(
            f"the labels of {source} are fractions, not classes; pass --learner svr or ridge for numbers, "
            f"--learner ridge-classifier if they do name classes, or --multilabel , if they are lists"
        )
    if len(classes) > max(count / 2, MANY_CLASSES):
        raise ValueError(
            f"{count:,} records of {source} have {len(classes):,} different labels, too many for classes; "
            f"name another column with --label, or for numbers pass --learner svr"
        )
    by_letters: dict[str, str] = {}
    for name in classes:
        letters = unicodedata.normalize("NFKC", name).casefold().strip(".,;:!?'\" ")
        if (other := by_letters.setdefault(letters or name, name)) != name:
            note(f"Warning: {shown(other)} and {shown(name)} are two classes; if they are one, spell them alike")
    return classes


def _refuse_lists(classes: list[str], source: str) -> None:
    """Stop if the classes are lists, since each combination would be trained as a class.

    In lists, a label that starts one cell comes later in another. The parts of `Korea, South` keep their places.
    """
    for mark in ",;|":
        parts = {name: [part.strip(" []") for part in name.split(mark)] for name in classes}
        firsts = {own[0] for own in parts.values()} - {""}
        if lists := [name for name, own in parts.items() if firsts.intersection(own[1:]) - {own[0]}]:
            raise ValueError(
                f"{source} has labels that list other labels, such as {shown(lists[0])}; "
                f"pass --multilabel '{mark}', or --multilabel '' if each combination is a class"
            )
