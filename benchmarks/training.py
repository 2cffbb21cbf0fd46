"""What the training suites share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import gapkernel as gk
from benchmarks.inputs import planted_motifs
from benchmarks.measuring import Data
from gapkernel.models.solvers.problem import one_against_rest
from gapkernel.models.solvers.svm import Svc
from gapkernel.sklearn import KernelSVC

Labelled = tuple[list[str], np.ndarray]

LSGKM = gk.LSGKM(unknown="A").with_options(device="cpu", n_jobs=1)  # other letters are read as LS-GKM reads them


def dna(data: Data, name: str, train: int, test: int, length: int) -> tuple[str, Labelled, Labelled]:
    """A corpus's name and its two splits with labels of 0 and 1, or generated sequences of these sizes."""
    if corpus := data.corpus(name):
        splits = [corpus.split(which) for which in ("train", "test")]
        return name, *[(items, np.equal(labels, "1").astype(int)) for items, labels in splits]  # type: ignore[return-value]
    return f"generated, like {name}", planted_motifs(train, length), planted_motifs(test, length, seed=1)


def compile_lsgkm(kernel: gk.Kernel) -> None:
    """Load or compile the code of the table of windows and of the pairs, so that no timing includes it."""
    items, labels = planted_motifs(200)
    KernelSVC(kernel.with_options(engine="features")).fit(items, labels).predict(items)
    kernel.gram(items)


def prototype_trainer(data: Data) -> Callable[[list[str], np.ndarray], Any] | None:
    """`train(sequences, labels)` of the file that `--prototype` names, if it has one, already compiled.

    It returns a function that scores sequences, the weights, and the number of products that it took.
    """
    if (train := data.from_prototype("train")) is None:
        return None

    def on_labels(sequences: list[str], labels: np.ndarray) -> Any:
        return train(sequences, 2.0 * labels - 1)

    on_labels(*planted_motifs(100))
    return on_labels


def best_cost(
    kernel: gk.Kernel, items: list[str], labels: ArrayLike, held_out: np.ndarray, costs: Sequence[float]
) -> float:
    """The C of `KernelSVC` that is most accurate on the held-out items, when it is trained on the others."""
    K, signs = kernel.matrix(items), one_against_rest(labels)[1]

    def accuracy(C: float) -> float:
        weights, bias = Svc(C).solve(K, signs, ~held_out)
        return np.mean((K @ weights + bias).argmax(axis=1) == signs.argmax(axis=1), where=held_out)

    return max(costs, key=accuracy)
