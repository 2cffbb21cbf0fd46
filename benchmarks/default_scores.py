"""What the defaults of `gapkernel train` score, beside scikit-learn on the same matrix and the same split."""

from __future__ import annotations

import csv
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import brier_score_loss, r2_score
from sklearn.model_selection import KFold, cross_val_score, train_test_split
from sklearn.svm import SVC, SVR

import gapkernel as gk
from benchmarks.measuring import Data, Row
from gapkernel.cli import main


def run(data: Data) -> Iterator[Row]:
    if corpus := data.corpus("smiles_photoswitch.tsv"):
        items, values = np.array(corpus.items), np.array(corpus.labels, float)
        folds, ours = KFold(5, shuffle=True, random_state=0), []
        for train, test in folds.split(items):
            model = trained(items[train], values[train], "--tokenizer smiles --length 1-5 --learner svr")
            ours.append(r2_score(values[test], model.scores(items[test])))
        theirs = cross_val_score(SVR(kernel="precomputed"), model.kernel.gram(items), values, cv=folds)
        yield {
            "data": "Photoswitch",
            "kernel": "Subsequence((1, 5)) of SMILES tokens, train --learner svr, 5 folds",
            "ours": f"R² {np.mean(ours):.2f}",
            "published": f"R² {theirs.mean():.2f} (SVR's defaults, run here)",
        }
    if corpus := data.corpus("sms_spam.tsv"):
        spam = np.equal(corpus.labels, "spam")
        train, test, known, truth = train_test_split(corpus.items, spam, test_size=0.3, stratify=spam, random_state=0)
        model = trained(train, known, "--kernel substring --length 2-5 --probability")
        peer = CalibratedClassifierCV(SVC(kernel="precomputed"), ensemble=False).fit(model.kernel.gram(train), known)
        theirs = peer.predict_proba(model.kernel.gram(test, train))[:, 1]
        yield {
            "data": "SMS",
            "kernel": "Substring((2, 5)), train --probability, split 70:30",
            "ours": f"Brier {brier_score_loss(truth, model.probabilities(test)):.4f}",
            "published": f"Brier {brier_score_loss(truth, theirs):.4f} (CalibratedClassifierCV, run here)",
        }


def trained(items: Sequence[str], labels: np.ndarray, flags: str) -> gk.Model:
    with tempfile.TemporaryDirectory() as folder:
        table, model = Path(folder, "train.csv"), Path(folder, "model")
        with table.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *zip(items, labels.tolist(), strict=True)])
        result = CliRunner().invoke(main, ["train", str(table), "-o", str(model), *flags.split()])
        if result.exit_code:
            raise RuntimeError(result.output)
        return gk.load(model)
