import re
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import kernel_ridge, metrics, svm

import gapkernel as gk
from gapkernel import Model, load
from gapkernel.cli.output import Output, table_preview

RNG = np.random.default_rng(0)
DNA = ["".join(RNG.choice(list("ACGT"), 20)) + ("GATAAG" if i < 12 else "CCC" if i < 24 else "") for i in range(36)]
NAMES, SIZES = ["gata"] * 12 + ["c-run"] * 12 + ["=none"] * 12, [s.count("G") / 4 for s in DNA]
BOUND = np.arange(36) < 12
SPECTRUM, GAPPED = "--kernel substring --length 3", "--kernel gapped-kmer --length 4 --informative 3"
K = partial(gk.Substring(3).gram, DNA)
close = partial(np.testing.assert_allclose, atol=1e-10)


def fasta(sequences, title="s{}"):
    return "".join(f">{title.format(i)}\n{s}\n" for i, s in enumerate(sequences))


@pytest.fixture(autouse=True)
def files(run, tmp_path, seams):
    rows = zip(DNA, NAMES, SIZES, BOUND.astype(int), strict=True)
    Path("d.csv").write_text("text,label,size,bound\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    for name, sequences in {"pos": DNA[:12], "neg": DNA[12:], "ref": DNA[:5], "alt": DNA[5:10]}.items():
        Path(f"{name}.fa").write_text(fasta(sequences))
    Path("bad.fa").write_text(fasta([*DNA[:4], "ACNGT"]))
    kernel = gk.GappedKmer(4, informative=3, reverse_complement=True)
    Model(kernel, DNA[:6], np.linspace(-1, 1, 6), 0.1, [-1, 1]).save("dna.model")
    Model(gk.Substring(2, tokenizer="words"), ["a b c", "=b c"], [[1, 2, 0], [0, 0, 5]], 0, ["x", "y", "z"]).save(
        "w.model"
    )
    seams.wrap("read_record_batches", lambda read, *how: read(*how, size=3))


def numbers(result, start):
    return np.array([row[start:] for row in result.rows[1:]], float)


def test_train_and_predict_two_files_as_libsvm_does(run):
    assert "36 items of 2 classes" in run(f"train --positive pos.fa --negative neg.fa {SPECTRUM} -C 3 -o m").stderr
    result = run("predict m d.csv --label bound")
    scores = svm.SVC(C=3, kernel="precomputed").fit(K(), BOUND).decision_function(K())
    assert result.rows[0] == ["id", "prediction", "score"] and [row[0] for row in result.rows[1:4]] == ["1", "2", "3"]
    close(numbers(result, 1), np.column_stack([np.sign(scores), scores]), atol=1e-2)
    assert f"On 36 labels: AUC {metrics.roc_auc_score(BOUND, scores):.4g}, " in result.stderr
    assert load("m").weights.all() and "labels" not in run("predict m ref.fa").stderr


def test_balanced_classes(run):
    run(f"train d.csv --label bound {SPECTRUM} -C 0.3 --class-weight balanced -o m")
    peer = svm.SVC(C=0.3, kernel="precomputed", class_weight="balanced").fit(K(), BOUND)
    close(load("m").scores(DNA), peer.decision_function(K()), atol=1e-2)


@pytest.mark.parametrize(
    ("flags", "peer"),
    [
        ("svr -C 2 --epsilon 0.2", svm.SVR(kernel="precomputed", C=2, epsilon=0.2)),
        ("ridge --alpha 0.5 --no-intercept", kernel_ridge.KernelRidge(0.5, kernel="precomputed")),
    ],
)
def test_regression(flags, peer, run):
    run(f"train d.csv --label size {SPECTRUM} --learner {flags} -o m")
    result = run("predict m d.csv --label size")
    assert result.rows[0] == ["id", "prediction"]
    close(numbers(result, 1)[:, 0], peer.fit(K(), SIZES).predict(K()), atol=1e-2)
    assert f"RMSE {metrics.root_mean_squared_error(SIZES, numbers(result, 1)):.4g}" in result.stderr


@pytest.mark.parametrize("learner", ["svc -C 10", "ridge --alpha 0.1"])
def test_three_classes(learner, run):
    run(f"train d.csv {SPECTRUM} --learner {learner} -o m")
    result = run("predict m d.csv")
    assert result.rows[0] == ["id", "prediction", "score_=none", "score_c-run", "score_gata"]
    assert [row[1] for row in result.rows[1:]] == [name.replace("=", "'=") for name in NAMES]
    assert "accuracy 1, macro F1 1" in result.stderr


def test_cross_validation_alone_and_with_a_class_of_one(run):
    assert run(f"train --positive pos.fa --negative neg.fa {SPECTRUM} --cv 3").rows[0][:2] == ["C", "AUC"]
    Path("rare.csv").write_text("text,label\n" + "".join(f"{s},{int(s == DNA[0])}\n" for s in DNA))
    assert len(run(f"train rare.csv {SPECTRUM} --cv 3").rows) == 2


def test_labels_that_the_model_does_not_know(run):
    assert (
        "36 labels, such as 'gata', are not classes of the model, so there are no"
        in run("predict dna.model d.csv").stderr
    )
    some = run("predict w.model - --format csv", input="text,label\na b,y\nb c,q\nc a,\n").stderr
    assert "they count as errors" in some and "On 2 labels (and not on 1 more): accuracy 0.5" in some


def test_predict_writes_each_batch_before_it_reads_the_next(run, seams, monkeypatch):
    events = []
    seams.wrap("read_record_batches", lambda read, *how: (events.append("r") or batch for batch in read(*how)))
    monkeypatch.setattr(Output, "opened", lambda _: nullcontext(SimpleNamespace(write=lambda line: events.append("w"))))
    run("predict dna.model pos.fa")
    assert "".join(events) == "rwwww" + "rwww" * 3


def test_attribute_and_mutations(run):
    model, result = load("dna.model"), run("attribute dna.model ref.fa")
    assert result.rows[0] == ["id", "position", "symbol", "weight"] and result.rows[27][:3] == ["s1", "1", DNA[1][0]]
    close(numbers(result, 3)[:, 0], np.concatenate([model.attribute(s) for s in DNA[:5]]))
    result = run("attribute dna.model ref.fa --mutations")
    assert result.rows[0][3:] == ["mutation", "change"] and result.rows[7][:4] == ["s0", "2", DNA[0][1], "G"]
    close(numbers(result, 4)[:, 0], np.ravel([model.mutations(s, "ACGT") for s in DNA[:5]]))


def test_tokens_and_several_outputs(run):
    result = run("attribute w.model - --mutations --alphabet 'a =b'", input="b c\n")
    assert [row[2:4] for row in result.rows[1:]] == [["b", "a"], ["b", "'=b"], ["c", "a"], ["c", "'=b"]]
    close(numbers(result, 4), load("w.model").mutations("b c", ["a", "=b"]).reshape(4, 3))
    assert run("weights w.model -k 1").rows == [
        ["feature", "weight_x", "weight_y", "weight_z"],
        ["'=b c", "0.0", "0.0", "5.0"],
    ]


def test_weights_of_every_window(run):
    run("weights dna.model --all -o weights.txt")
    windows, scores = zip(*(line.split("\t") for line in Path("weights.txt").read_text().splitlines()[1:]), strict=True)
    assert Path("weights.txt").read_text().startswith("#window\tscore\nAAAA\t")
    assert len(windows) == 136
    close(np.array(scores, float), load("dna.model").scores(windows))


def test_weights_of_a_sum_and_of_a_data_frame(run):
    Model(gk.Substring(2) + 4 * gk.Substring(3), ["abc"], [1]).save("m")
    assert run("weights m -k 1").rows[1] == ["k2: abc", "2.0"]
    Model(gk.Polynomial(1, coef0=0), pd.DataFrame({"u": [1], "v": [3]}), [2]).save("m")
    assert run("weights m").rows[1:] == [["v", "6.0"], ["u", "2.0"]]


def test_a_whole_job_needs_no_scikit_learn(run, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "sklearn"]:
        monkeypatch.setitem(sys.modules, name, None)
    run("train d.csv --length 3 --engine dp -C 10 --cv 2 -o m")
    assert "accuracy 1," in run("predict m d.csv").stderr


def test_a_terminal_gets_the_start_of_a_table():
    rows = iter([["id", "score"], *(["12345.678901", "0.123456789"] for _ in range(30))])
    lines = table_preview(rows).splitlines()
    assert lines[1].split() == ["12345.678901", "0.1235"] and len(lines) == 22 and "--out" in lines[-1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train d.csv", "the model needs a file; name one with --out"),
        ("train d.csv -o dna.model", "dna.model exists; pass --force"),
        ("train d.csv -o d.csv --force", "d.csv is an input"),
        ("train pos.fa -o out.csv", "pos.fa has no labels; name their column with --label, or use --positive"),
        ("train --positive pos.fa --negative pos.fa -o out.csv", "cannot hold both"),
        ("train d.csv --learner ridge -C 2 -o out.csv", "the ridge learner has no C; it has --alpha, --tol"),
        ("train d.csv -C 1,2 -o out.csv", "2 values of C were given; pass --cv 5"),
        ("train d.csv -C 0 -o out.csv", "C must be above 0"),
        ("train d.csv --no-intercept -o out.csv", "always has a bias"),
        ("train d.csv --group bound -o out.csv", "--group is about folds; pass --cv 5"),
        ("train d.csv --group bound --cv 3", "36 records, in 2 groups that must each stay together, cannot fill 3"),
        ("train d.csv --cv 3 --cv-scores out.csv -o out.csv", "two results cannot share a name"),
        ("train d.csv --cv 3 --cv-scores d.csv --force", "d.csv is an input"),
        ("train d.csv --positive-class gata -o out.csv", "has 3 classes, not two"),
        ("train d.csv --class-weight gatta=2 -o out.csv", "there is no class 'gatta', only '=none', 'c-run', 'gata'"),
        ("train d.csv --label size --learner svr --probability -o out.csv", "no classes; leave out --probability"),
        ("train d.csv --kernel substring --length 25 -o out.csv", "24 of the 36 items of d.csv have no features"),
        ("predict dna.model d.csv --keep absent", "choose one with --keep"),
        ("train d.csv --cv 99", "36 records cannot fill 99 folds"),
        ("train d.csv --learner svr -o out.csv", "record '1' of d.csv has the label 'gata', which is not a number"),
        ("train d.csv --label size -o out.csv", "fractions, not classes; pass --learner svr"),
        (
            f"train --positive pos.fa --negative bad.fa {GAPPED} --alphabet ACGT -o out.csv",
            "record 5 of bad.fa has 'N'",
        ),
        (
            f"train --positive bad.fa --negative neg.fa {GAPPED} --alphabet ACGT -o out.csv",
            "record 5 of bad.fa has 'N'",
        ),
        ("predict dna.model bad.fa -o out.csv", "record 5 of bad.fa has 'N'"),
        ("attribute dna.model bad.fa -o out.csv", "record 5 of bad.fa has 'N'"),
        ("variants dna.model ref.fa bad.fa -o out.csv", "record 5 of bad.fa has 'N'"),
        ("variants dna.model pos.fa ref.fa -o out.csv", "ref.fa ends after 5 records, but pos.fa has more"),
        ("predict d.csv dna.model", "d.csv: it is neither a gapkernel model"),
        ("predict dna.model absent.fa", "absent.fa: No such file"),
        ("attribute w.model d.csv --mutations", "list them, as in --alphabet ACGT"),
        ("attribute dna.model ref.fa --alphabet AC", "pass --mutations"),
        ("weights w.model --all", "only a window kernel"),
        ("weights dna.model --all --top 3", "leave out --top or --all"),
    ],
)
def test_an_error_is_one_line_and_leaves_no_result(command, message, run):
    result = run(command, 1)
    assert re.fullmatch(f"Error: .*{re.escape(message)}.*\n", result.stderr), result.stderr
    assert not result.stdout and not list(Path().glob("out.csv*"))


def test_train_notices_ids_as_labels(run):
    ids = "text,label\n" + "".join(f"abc,id{i}\n" for i in range(101))
    assert "101 different labels, too many" in run("train - --format csv -o m", 1, ids).stderr


def test_train_needs_one_kind_of_input(run):
    for flags in ("", "--positive pos.fa", "d.csv --positive pos.fa --negative neg.fa"):
        assert "either a FILE with labels, or both" in run(f"train {flags} -o m", 2).stderr
