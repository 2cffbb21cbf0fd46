"""From a file as people save it to a model and its measures: labels, regression, folds, and what a model remembers."""

import json
import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import calibration, kernel_ridge, metrics, svm
from sklearn.model_selection import PredefinedSplit, cross_val_score

import gapkernel as gk
from tests.formats.samples import conllu
from tests.naive_dna import reverse_complement

KERNEL, FLAGS = gk.Substring(3), "--kernel substring --length 3"
THINGS = ["soup", "staff", "bread", "wine", "cakes", "terrace"]
TEXTS = [f"{word} {thing}" for word in ("lovely", "awful") for thing in THINGS]
TONES = ["good"] * 6 + ["bad"] * 6
SMILES, SIZES = ["C" * n + "O" for n in range(2, 14)], np.log(np.arange(2, 14))


def write(name="d.csv", **columns):
    pd.DataFrame({"text": TEXTS, **columns}).to_csv(name, index=False)


def train(run, flags="", file="d.csv"):
    run(f"train {file} {FLAGS} {flags} -o m --force")
    return gk.load("m")


def noisy(count, seed=0, share=0.5):
    """Random DNA, of which the first items are of the class yes, and mostly hold a motif."""
    rng = np.random.default_rng(seed)
    yes = np.arange(count) < share * count
    motifs = np.where(rng.random(count) < np.where(yes, 0.8, 0.1), "GATAAGAT", "")
    return ["".join(rng.choice(list("ACGT"), 24)) + motif for motif in motifs], np.where(yes, "yes", "no")


@pytest.mark.parametrize(
    ("labels", "classes", "used"),
    [
        (["1", "1.0", "NA", "+1", "0", "0.0"], ["0", "+1"], 10),
        (["1", "", " ", "-1", "−1", "1.000000000000000000e+00"], ["-1", "1"], 8),
        (["True", "TRUE", "true", "nan", "false", "FALSE"], ["FALSE", "TRUE"], 10),
        (["NA", "ZA", "BW", "NA", "", "ZA"], ["BW", "NA", "ZA"], 10),
        (["yes", "#N/A", "<NA>", "NaN", r"\N", "no"], ["no", "yes"], 4),
        (["1", "-", ".", "n.a.", "0", "0"], ["0", "1"], 6),
        (["1", "True", "0", "false", "NA", "TRUE"], ["0", "1"], 10),
        (["['a']", '["b, c"]', ""] * 2, ["a", "b, c"], 8),
        (["Korea, North", "Korea, South", "Korea"] * 2, ["Korea", "Korea, North", "Korea, South"], 12),
        (["007", "7", "10"] * 2, ["007", "7", "10"], 12),
        (["1.1", "1.10", "2"] * 2, ["1.1", "1.10", "2"], 12),
        ([str(2**60), str(2**60 + 1)] * 3, [str(2**60), str(2**60 + 1)], 12),
        (["caf\u00e9", "cafe\u0301", "bar"] * 2, ["bar", "cafe\u0301"], 12),
    ],
)
def test_training_evaluation_and_libsvm_read_the_same_classes(run, labels, classes, used):
    write(label=labels * 2)
    said = run(f"train d.csv {FLAGS} --learner ridge-classifier --alpha 1e-6 -o m").stderr
    assert gk.load("m").classes.tolist() == classes
    assert f"on {used} items" in said and (f"Left out {12 - used} records" in said) == (used < 12)
    assert re.search(f"On {used} labels.* accuracy 1,", run("predict m d.csv").stderr)
    rows = [line.split() for line in run("gram d.csv --out-format libsvm").stdout.splitlines()]
    assert len(rows) == len(rows[0]) - 2 == used
    if "1.10" not in labels and len(labels[0]) < 9:  # which LIBSVM cannot have as classes
        assert len({float(row[0]) for row in rows}) == len(classes)


def test_the_training_file_decides_libsvms_numbers_and_columns(run):
    write("train.csv", label=["spam", "ham", ""] * 4)
    write("test.csv", label=["spam", "eggs"] * 6)
    rows = [line.split() for line in run("gram test.csv train.csv --out-format libsvm").stdout.splitlines()]
    assert [row[0] for row in rows] == ["2", "3"] * 6 and len(rows[0]) == 2 + 8
    assert "'3' of train.csv has no label" in run("gram train.csv test.csv --out-format libsvm", 1).stderr
    write("numbers.csv", label=["-1.5e3", "−2"] * 6)
    assert re.findall(r"(\S+) 0:[12] ", run("gram numbers.csv --out-format libsvm").stdout) == ["-1.5e3", "-2.0"]
    assert "LIBSVM needs one" in run("gram test.csv numbers.csv --out-format libsvm", 1).stderr


@pytest.mark.parametrize(("yes", "no"), [("TRUE", "FALSE"), (True, False), (1, 0)])
def test_booleans_are_measured_in_any_spelling(run, yes, no):
    write(label=["True"] * 6 + ["False"] * 6)
    train(run)
    lines = [json.dumps({"text": text, "label": yes if "lovely" in text else no}) for text in TEXTS]
    assert "accuracy 1," in run("predict m - --format jsonl", input="\n".join(lines)).stderr


@pytest.mark.parametrize("twin", ["Bad", "bad.", "ｂａｄ"])
def test_classes_that_look_alike_are_named(run, twin):
    write(label=["good", "bad", twin] * 4)
    said = run(f"train d.csv {FLAGS} -o m").stderr
    assert "{!r} and {!r} are two classes".format(*sorted(["bad", twin])) in said and "of 3 classes" in said


@pytest.mark.parametrize(
    ("labels", "numbers"),
    [
        (["1", "5", "NA"], [1, 5]),
        (["0,65", "1,240", "−2"], [0.65, 1.24, -2]),
        (["1,234.5", "12,000", "7"], [1234.5, 12000, 7]),
        (["1.250,5", "2.000", "0,5"], [1250.5, 2000, 0.5]),
        (["1\u00a0250,5", "2'000", "３"], [1250.5, 2000, 3]),
        (["−1", "1e1", "#N/A"], [-1, 10]),
    ],
)
def test_numbers_are_read_in_any_clear_spelling(run, labels, numbers):
    write(text=(texts := noisy(12)[0]), label=labels * 4)
    model = train(run, "--learner ridge --alpha 1e-9")
    assert model.classes is None and model.scores(texts[: len(numbers)]) == pytest.approx(numbers, abs=1e-4)
    assert f"On {4 * len(numbers)} labels" in (said := run("predict m d.csv").stderr) and "R2 1," in said


@pytest.mark.parametrize(
    ("learner", "others", "label", "cause"),
    [
        ("ridge", "2.5", "<1.3", "not a number"),
        ("ridge", "2", "#DIV/0!", "not a number"),
        ("ridge", "2", "1,234", "two ways"),
        ("svr", "2,5", "1.234", "two ways"),
        ("svr", "2", "10²", "not a number"),
        ("ridge", "2", "(5)", "not a number"),
        ("svr", "2", "inf", "not a number"),
        ("svc", "0", "#VALUE!", "spreadsheet's error"),
    ],
)
def test_any_other_label_stops_the_run_with_its_record(run, learner, others, label, cause):
    write(label=["1", others] * 5 + [label, others])
    said = run(f"train d.csv --learner {learner} -o m", 1).stderr
    assert f"record '11' of d.csv has the label '{label}'" in said and cause in said and not Path("m").exists()


LISTS = [[tone, "food"] if thing in ("soup", "cakes") else [tone] for tone in ("good", "bad") for thing in THINGS]
SEVERAL = {
    "d.ft": lambda text, names: " ".join([*(f"__label__{name}" for name in names), text]),
    "list.jsonl": lambda text, names: json.dumps({"text": text, "label": names}),
    "object.jsonl": lambda text, names: json.dumps({"text": text, "label": {"food": False} | dict.fromkeys(names, 1)}),
    "pandas.tsv --no-header --column 1 --label 2": lambda text, names: f"{text}\t{names}",
    "numpy.tsv --no-header --column 1 --label 2": lambda text, names: f"{text}\t{np.array(names)}",
    "d.tsv --no-header --column 1 --label 2 --multilabel '|'": lambda text, names: f"{text}\t{' | '.join(names)}",
}


@pytest.mark.parametrize("file", SEVERAL)
def test_several_labels_have_an_output_each(run, file):
    Path(file.split()[0]).write_text("\n".join(map(SEVERAL[file], TEXTS, LISTS)))
    model = train(run, "-C 10 --probability --cv 2", file)
    for name, scores in zip(["bad", "food", "good"], model.scores(TEXTS).T, strict=True):
        peer = svm.SVC(C=10, kernel="precomputed").fit(KERNEL.gram(TEXTS), [name in names for names in LISTS])
        assert scores == pytest.approx(peer.decision_function(KERNEL.gram(TEXTS)), abs=0.01)
    result = run(f"predict m {file.partition(' --column')[0]}")
    assert result.rows[0][2::3] == ["score_bad", "probability_bad"] and "micro F1 1," in result.stderr
    assert [row[1] for row in result.rows[1:]] == [",".join(sorted(names)) for names in LISTS]
    assert "several labels" in run(f"train {file} --learner svr -o n", 1).stderr


def test_cells_that_list_other_labels_need_the_flag(run):
    write(label=["good", "food", "good; food"] * 4)
    assert "such as 'good; food'; pass --multilabel ';', or" in run("train d.csv -o m", 1).stderr
    assert [len(train(run, f"--multilabel '{mark}'").classes) for mark in (";", "")] == [2, 3]
    write(label=["[1, 2]", "[2, 3]", "[3, 1]", "NA"] * 3)
    assert "pass --multilabel ','" in run("train d.csv -o n", 1).stderr
    assert train(run, "--multilabel ,").classes.tolist() == ["1", "2", "3"]
    assert "On 9 labels" in run("predict m d.csv").stderr


@pytest.mark.parametrize(
    ("labels", "flags", "cause"),
    [
        ([0.01, 0.02], "--learner svr --epsilon 0.1", "would be a constant; pass a smaller --epsilon"),
        ([3.5, 3.5], "--learner ridge", "would be a constant"),
        (["0.5;2", "1.5;3"], "--learner ridge --multilabel ;", "a regression fits one number"),
    ],
)
def test_labels_that_give_no_regression_are_refused(run, labels, flags, cause):
    write(label=labels * 6)
    assert cause in run(f"train d.csv {FLAGS} {flags} -o m", 1).stderr and not Path("m").exists()


def test_lists_of_one_label_are_classes_and_rows_of_bits_name_their_places(run):
    for labels, classes in (([["a b"], ["c"]], ["a b", "c"]), ([[0, 1, 1], [1, 0, 0]], ["1", "2", "3"])):
        lines = (json.dumps({"text": text, "label": labels[i // 6]}) for i, text in enumerate(TEXTS))
        Path("d.jsonl").write_text("\n".join(lines))
        model = train(run, file="d.jsonl")
        assert model.classes.tolist() == classes and model.multilabel == (len(classes) == 3)
        assert "macro F1 1" in run("predict m d.jsonl").stderr


@pytest.mark.parametrize("several", ["", "--multilabel ,"])
@pytest.mark.parametrize(("weights", "peer_weights"), [("yes=3", {True: 3}), ("balanced", "balanced")])
def test_class_weights_are_libsvms(run, weights, peer_weights, several):
    texts, labels = noisy(40, share=0.25)
    write(text=texts, label=labels)
    peer = svm.SVC(kernel="precomputed", class_weight=peer_weights).fit(K := KERNEL.gram(texts), labels == "yes")
    scores = train(run, f"--class-weight {weights} {several}").scores(texts).reshape(40, -1)[:, -1]
    assert scores == pytest.approx(peer.decision_function(K), abs=0.01)


@pytest.mark.parametrize("weights", ["", "spam", "spam=0", "spam=1,spam=2", "spam=3,ham"])
def test_class_weights_that_cannot_be_parsed(run, weights):
    assert "such as spam=3,ham=1" in run(f"train d.csv --class-weight '{weights}'", 2).stderr


@pytest.mark.parametrize("learner", ["svr", "ridge --alpha 0.01"])
@pytest.mark.parametrize(("offset", "scale"), [(300, 1), (0, 0.01), (-1e9, 10), (0, 1e-170), (1e170, 1e170)])
def test_regression_is_the_same_at_any_offset_and_scale(run, learner, offset, scale):
    write(text=SMILES, label=SIZES)
    plain = train(run, f"--learner {learner}").scores(SMILES)
    write(text=SMILES, label=offset + scale * SIZES)
    assert (train(run, f"--learner {learner}").scores(SMILES) - offset) / scale == pytest.approx(plain, abs=0.01)
    printed = float(re.search(r"R2 (\S+),", run("predict m d.csv").stderr)[1])
    assert printed == pytest.approx(metrics.r2_score(SIZES, plain), abs=0.01) and printed > 0.7


def test_the_defaults_of_svr_are_in_standard_deviations(run):
    write(text=SMILES, label=SIZES / 100)
    spread, K = SIZES.std() / 100, KERNEL.gram(SMILES)
    peer = svm.SVR(kernel="precomputed", C=spread, epsilon=spread / 10, tol=spread / 1e4).fit(K, SIZES / 100)
    assert train(run, "--learner svr").scores(SMILES) == pytest.approx(peer.predict(K), abs=spread / 100)


def test_cross_validation_shares_one_matrix_and_chooses(run, monkeypatch):
    made, make = [], gk.Kernel.matrix
    monkeypatch.setattr(gk.Kernel, "matrix", lambda *job, **how: made.append(job) or make(*job, **how))
    write(text=SMILES, label=SIZES)
    result = run(f"train d.csv {FLAGS} --learner ridge --no-intercept --alpha 30,0.1,3 --cv 4 --cv-scores s.csv -o m")
    held, K = pd.read_csv("s.csv"), KERNEL.gram(SMILES)
    peers = [kernel_ridge.KernelRidge(alpha, kernel="precomputed") for alpha in (30, 0.1, 3)]
    how = {"cv": PredefinedSplit(held.fold), "scoring": "neg_root_mean_squared_error"}
    errors = [-cross_val_score(peer, K, SIZES, **how).mean() for peer in peers]
    assert result.rows[0][:2] == ["alpha", "RMSE"] and len(made) == 1
    assert [float(row[1]) for row in result.rows[1:]] == pytest.approx(errors, abs=1e-4)
    assert "alpha = 0.1 has the best RMSE. The best of 3 is optimistic" in result.stderr
    assert ((held.prediction - held.label) ** 2).groupby(held.fold).mean().pow(0.5).mean() == pytest.approx(errors[1])
    assert gk.load("m").scores(SMILES) == pytest.approx(peers[1].fit(K, SIZES).predict(K), abs=1e-4)


def test_folds_whose_biases_differ_are_measured_and_calibrated_apart(run):
    texts, labels = noisy(102)
    write(text=texts, label=labels)
    printed = float(run(f"train d.csv {FLAGS} -C 0.01 --cv 5 --cv-scores s.csv --probability -o m").rows[1][1])
    held = pd.read_csv("s.csv")
    assert (
        list(held) == ["id", "label", "fold", "score"] and held.groupby(["fold", "label"]).size().isin([10, 11]).all()
    )
    assert printed == pytest.approx(np.mean([metrics.roc_auc_score(f.label, f.score) for _, f in held.groupby("fold")]))
    assert printed > metrics.roc_auc_score(held.label, held.score) + 0.05
    texts, labels = noisy(300, seed=1)
    assert metrics.brier_score_loss(labels == "yes", gk.load("m").probabilities(texts)) < 0.2


def test_equal_items_and_groups_share_a_fold(run):
    texts, rng = noisy(60)[0], np.random.default_rng(0)
    labels, sites = np.tile(rng.integers(2, size=60), 2), [f"s{i // 3}" if i < 30 else "" for i in range(120)]
    write(text=texts + [text.lower() for text in texts], label=labels, site=sites)
    for group in ("", "--group site"):
        result = run(f"train d.csv {FLAGS} --ignore-case -C 100 --cv 5 --cv-scores s.csv --force {group}")
        folds = pd.read_csv("s.csv").fold.to_numpy()
        assert (folds[:60] == folds[60:]).all() and float(result.rows[1][1]) < 0.7
        assert (np.ptp(folds[:30].reshape(10, 3), axis=1) == 0).all() == bool(group)
        assert np.ptp(np.bincount(folds)[1:]) <= 8


@pytest.mark.parametrize(
    ("copy", "flags"),
    [
        (lambda text: f"{text} ", ""),
        (lambda text: text[:-3] + text[-3:].lower(), ""),
        (reverse_complement, "--reverse-complement --rbf 1"),
    ],
)
def test_a_copy_in_another_spacing_case_or_strand_shares_its_fold(run, copy, flags):
    texts = noisy(30)[0]
    write(text=[*texts, *map(copy, texts)], label=[0, 1] * 30)
    run(f"train d.csv {FLAGS} {flags} --cv 5 --cv-scores s.csv")
    folds = pd.read_csv("s.csv").fold.tolist()
    assert folds[:30] == folds[30:] and len(set(folds)) == 5


def test_folds_of_one_record_do_not_flatter_the_rmse(run):
    write(text=SMILES, label=SIZES)
    row, held = run(f"train d.csv {FLAGS} --learner ridge --cv 12 --cv-scores s.csv").rows[1], pd.read_csv("s.csv")
    assert float(row[1]) == pytest.approx(metrics.root_mean_squared_error(held.label, held.prediction))


@pytest.mark.parametrize(("flags", "positive"), [("", "fraud"), ("--positive-class normal", "normal")])
def test_average_precision_is_of_the_named_or_the_rarer_class(run, flags, positive):
    texts, labels = noisy(60, share=0.2)
    write(text=texts, label=(labels := np.where(labels == "yes", "fraud", "normal")))
    result, sign = run(f"train d.csv {FLAGS} --cv 3 --cv-scores s.csv {flags} -o m"), 1 if flags else -1
    folds = [fold for _, fold in pd.read_csv("s.csv").groupby("fold")]
    expected = np.mean([metrics.average_precision_score(f.label == positive, sign * f.score) for f in folds])
    assert result.rows[0][2] == f"average precision of {positive}" and float(result.rows[1][2]) == pytest.approx(
        expected
    )
    whole = metrics.average_precision_score(labels == positive, sign * gk.load("m").scores(texts))
    assert f"average precision of {positive} {whole:.4g}" in run("predict m d.csv").stderr
    assert train(run, "--positive-class fraud").classes.tolist() == ["normal", "fraud"]


def test_probabilities_are_as_good_as_scikit_learns(run):
    (texts, labels), (new, truth) = noisy(200, share=0.3), noisy(200, seed=1, share=0.3)
    write(text=texts, label=labels)
    write("new.csv", text=new)
    model, rows = train(run, "--probability"), run("predict m new.csv").rows
    ours = np.array([row[3] for row in rows[1:]], float)
    assert rows[0] == ["id", "prediction", "score", "probability"] and ours == pytest.approx(model.probabilities(new))
    peer = calibration.CalibratedClassifierCV(svm.SVC(kernel="precomputed"), ensemble=False)
    theirs = peer.fit(KERNEL.gram(texts), labels).predict_proba(KERNEL.gram(new, texts))[:, 1]
    assert np.mean((ours - (truth == "yes")) ** 2) < np.mean((theirs - (truth == "yes")) ** 2) + 0.01


def test_a_model_reads_files_as_it_was_trained_unless_told_otherwise(run):
    write(text=[f"TICKET {i} AWFUL" for i in range(12)], clean=[text.replace("e", "é") for text in TEXTS], tone=TONES)
    model = train(run, "--column clean --label tone --case upper --fold-accents")
    expected = pytest.approx(model.scores([text.upper() for text in TEXTS]))
    write("unlabelled.csv", clean=TEXTS)
    Path("plain.txt").write_text("\n".join(TEXTS))
    for file in ("d.csv", "unlabelled.csv", "plain.txt"):
        result = run(f"predict m {file}")
        assert [float(row[2]) for row in result.rows[1:]] == expected
        assert ("accuracy 1," in result.stderr) == (file == "d.csv")
    assert "".join(row[2] for row in run("attribute m d.csv").rows[1:7]) == "LOVELY"
    assert "accuracy 0.5," in run("predict m d.csv --column text").stderr
    assert "12 of the 12 items" in run("predict m d.csv --case keep", 1).stderr
    write("other.csv")
    assert "no column named 'clean'" in run("predict m other.csv", 1).stderr


def test_a_model_remembers_the_shape_of_its_trees(run):
    sentences = [f"# label = {word}\n" + conllu((1, word, 0), (2, "b", 1)) for word in ("a", "c")]
    Path("d.conllu").write_text("\n".join(sentences))
    run("train d.conllu --kernel subset-tree --leaves --shape grct -o m")
    expected = gk.load("m").scores(gk.read("d.conllu", shape="grct"))
    assert [float(row[2]) for row in run("predict m d.conllu").rows[1:]] == pytest.approx(expected)


def test_text_is_composed_unless_the_model_has_it_otherwise(run):
    decomposed = [unicodedata.normalize("NFD", text.replace("l", "é")) for text in TEXTS]
    write(text=decomposed, label=TONES)
    assert set(train(run).items) <= {text.replace("l", "é") for text in TEXTS}
    for model in (train(run, "--keep-unicode"), gk.Model(KERNEL, decomposed, np.arange(12))):
        model.save("m")
        assert [float(row[-1]) for row in run("predict m d.csv").rows[1:]] == pytest.approx(model.scores(decomposed))
    Path("tokens.jsonl").write_text('["e\\u0301"]\n["\\u00e9"]\n')
    Path("trees.ptb").write_text("(S e\u0301)\n(S \u00e9)\n")
    for job in ("tokens.jsonl --length 1", "trees.ptb --kernel subtree"):
        values = [float(run(f"gram {job} {flag}").rows[1][2]) for flag in ("", "--keep-unicode")]
        assert values == pytest.approx([1, 0])


@pytest.mark.parametrize("kernel", ["gapped-kmer --length 6 --informative 4", "substring --length 6"])
@pytest.mark.parametrize("spoil", [str.lower, lambda text: text[:5]])
def test_items_that_share_no_feature_with_the_model(run, kernel, spoil):
    texts, labels = noisy(10)
    write(text=texts, label=labels)
    run(f"train d.csv --kernel {kernel} -o m")
    write("few.csv", text=[*map(spoil, texts[:2]), *texts[2:]])
    write("most.csv", text=[*map(spoil, texts[:6]), *texts[6:]])
    assert "Warning: 2 of the 10 items of few.csv have no feature in common" in run("predict m few.csv").stderr
    for command in ("predict", "attribute"):
        result = run(f"{command} m most.csv", 1)
        assert "Error: 6 of the 10 items of most.csv" in result.stderr and not result.stdout


def test_kept_columns_are_copied_as_text(run):
    write(label=TONES, score=["=1+1"] * 12)
    train(run, "--case upper")
    rows = run("predict m d.csv --keep text --keep score").rows
    assert rows[0][2:] == ["score", "text", "input_score"] and rows[1][3:] == [TEXTS[0], "'=1+1"]


def test_classes_that_would_be_written_alike_get_two_names(run):
    write(label=[name for name in ("a\tb", r"a\tb", "c") for _ in range(4)])
    train(run, "-C 100")
    header, *rows = run("predict m d.csv").rows
    assert len(set(header)) == 5 and len({row[1] for row in rows}) == 3


def test_a_stored_matrix_serves_many_trainings_and_grows(run):
    write(label=TONES)
    write("start.csv", text=TEXTS[:7])
    run(f"gram start.csv {FLAGS} -o K.zarr")
    run(f"gram d.csv {FLAGS} -o K.zarr --extend")
    chunks = {path: path.stat().st_mtime_ns for path in Path("K.zarr/c").rglob("*")}
    assert train(run, "--store K.zarr").scores(TEXTS) == pytest.approx(train(run).scores(TEXTS), abs=0.01)
    assert chunks and chunks == {path: path.stat().st_mtime_ns for path in Path("K.zarr/c").rglob("*")}
    train(run, "--store new.zarr")
    assert Path("new.zarr/c").exists()
    assert "K.zarr" in run("train d.csv --length 2 --store K.zarr -o n", 1).stderr
    assert "only a stored matrix can grow" in run("gram d.csv -o K.npy --extend", 1).stderr


def test_a_name_for_lsgkm_reads_other_letters_as_it_does_or_is_refused_before_training(run, monkeypatch):
    texts, labels = noisy(10)
    write(text=[f"{text}N" for text in texts], label=labels)
    for flags in ("-o x.model.txt", "--unknown A -o m"):
        run(f"train d.csv --kernel lsgkm --length 6 --informative 4 --mismatches 2 {flags}")
    assert Path("x.model.txt").read_text().startswith("svm_type c_svc")
    assert gk.load("x.model.txt").scores(texts) == pytest.approx(gk.load("m").scores(texts))
    monkeypatch.delattr(gk.Kernel, "matrix")
    assert "calibration" in run("train d.csv --kernel lsgkm --probability -o y.model.txt", 1).stderr


def test_what_lsgkms_format_forgets_is_said_or_refused(run):
    texts, labels = noisy(10)
    job = "train d.csv --kernel lsgkm --length 6 --informative 4 --mismatches 2 --column peak -o x.model.txt"
    write(text=texts[::-1], peak=texts, label=labels)
    assert "would score another column of d.csv" in run(job, 1).stderr
    pd.read_csv("d.csv").drop(columns="text").to_csv("d.csv", index=False)
    said = run(f"{job} --case lower").stderr
    assert "pass --column again" in said and "'no' is the class -1 and 'yes' is 1" in said
    assert "--column" in run("predict x.model.txt d.csv", 1).stderr
    model = gk.load("x.model.txt")  # which needs no --case
    assert (model.scores(texts) == model.scores([text.lower() for text in texts])).all()


def test_folds_that_lack_a_class_do_not_flatter_f1(run):
    write(label=["rare", "rare", *["common"] * 10])
    header, row = run(f"train d.csv {FLAGS} --cv 6 --cv-scores s.csv").rows
    held = pd.read_csv("s.csv")
    expected = metrics.f1_score(held.label == "rare", held.score > 0, average="macro")
    assert header[-1] == "macro F1" and float(row[-1]) == pytest.approx(expected) and expected < 0.5


@pytest.mark.parametrize("count", [3, 50_000])
def test_predict_tells_the_model_once_how_many_items_follow(run, monkeypatch, count):
    write(label=TONES)
    train(run)
    told, expecting = [], gk.Model.expecting
    monkeypatch.setattr(gk.Model, "expecting", lambda model, items: told.append(items) or expecting(model, items))
    Path("many.txt").write_text("lovely soup\n" * count)
    assert len(run("predict m many.txt").rows) == 1 + count and told == [pytest.approx(count, rel=0.25)]


@pytest.mark.parametrize("flag", ["--similarity", "--match-weights", "--gap-weights"])
def test_a_file_of_tokens_that_would_be_misapplied_stops_a_command(run, flag):
    write(label=TONES)
    Path("words.txt").write_text("soup 0.5\nwine 1\na 0.25\n")
    for job in ("gram d.csv", "train d.csv -o m"):
        job += f" --length 1 {flag} words.txt"
        assert "words.txt lists words, but" in run(job, 1).stderr
        assert "covers none of the items' tokens" in run(f"{job} --tokenizer words --case upper", 1).stderr
        for tokenizer in ("words", "characters"):
            assert "Warning" not in run(f"{job} --tokenizer {tokenizer} --force").stderr
    assert "Warning" in run(f"explain no yes {flag} words.txt --tokenizer words").stderr


@pytest.mark.filterwarnings("error")
def test_only_a_calls_whole_input_can_be_uncovered():
    kernel = gk.Subsequence(2, tokenizer="words", match_weights={"good": 2})
    for whole in (kernel, (kernel + KERNEL).rbf(1)):
        whole.nearest(["the film", "a play"], ["good film"], k=1)
        gk.Model(whole, ["good film", "the film"], [1, -1]).scores(["the film"])
        with pytest.warns(UserWarning, match="covers none"):
            whole.pairs(["the film"], ["a play"])
