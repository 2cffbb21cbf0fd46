"""How well a model's predictions agree with the labels of a file that is read in batches."""

from __future__ import annotations

import numpy as np

from gapkernel.cli.labels import UNKNOWN, as_number, class_places
from gapkernel.cli.messages import note
from gapkernel.formats.records import shown
from gapkernel.models.measures import class_measures, regression_measures
from gapkernel.models.model import Model, best_classes


class Evaluation:
    """It keeps two numbers for each labelled record, since a measure of ranks needs them all."""

    def __init__(self, model: Model) -> None:
        self._classes = None if model.classes is None else model.classes.tolist()
        self._one_output = model.weights.shape[1:] in ((), (1,))
        self._truths: list[np.ndarray] = []
        self._outputs: list[np.ndarray] = []  # the score, or the best class of a model with several outputs
        self._strange, self._example = 0, ""  # how many labels the model could not have given, and the first of them

    def add(self, labels: list[str] | None, scores: np.ndarray) -> None:
        """Count a batch's scores, by [record, output]. A record without a label is passed over."""
        if labels is None or not (self._classes or self._one_output):
            return
        labelled = [place for place, label in enumerate(labels) if label.strip()]
        labels, scores = [labels[place] for place in labelled], scores[labelled]
        if self._classes:
            truths = class_places(labels, self._classes)
            strange = truths == UNKNOWN
        else:
            truths = np.array(list(map(as_number, labels)), np.float64)
            strange = np.isnan(truths)
        if strange.any():
            self._strange, self._example = self._strange + strange.sum(), self._example or labels[strange.argmax()]
        self._truths.append(truths)
        self._outputs.append(scores[:, 0] if self._one_output else best_classes(scores))

    def report(self) -> None:
        """Write the measures to standard error, if there were any labels."""
        if not self._truths:
            return
        truths, outputs = np.concatenate(self._truths), np.concatenate(self._outputs)
        none_usable = self._strange == len(truths)
        if self._strange:
            kind = "classes of the model" if self._classes else "numbers"
            result = (
                "there are no measures"
                if none_usable
                else "they count as errors"
                if self._classes
                else "they are left out"
            )
            note(f"Warning: {self._strange:,} labels, such as {shown(self._example)}, are not {kind}, so {result}")
        if none_usable:
            return
        if not self._classes:
            truths, outputs = truths[~np.isnan(truths)], outputs[~np.isnan(truths)]
            measures = regression_measures(truths, outputs.astype(np.float64))
        elif self._one_output:
            measures = class_measures(truths, best_classes(outputs), outputs)
        else:
            measures = class_measures(truths, outputs)
        note(f"On {len(truths):,} labels: {', '.join(f'{name} {value:.4g}' for name, value in measures.items())}")
