import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import zarr
from sklearn.svm import SVC

import gapkernel as gk
from gapkernel.cli import main
from gapkernel.cli.kernels import KERNELS, flag_name
from tests.tiles.examples import cluster_in_this_process

ROOT = Path(__file__).parents[2]
QUESTIONS = ROOT / "examples" / "questions.tsv"
WORDS = ["cart", "cat", "carts"]
FILES = {
    "words.csv": "id,text\na,cart\nb,cat\nc,carts\n",
    "query.txt": "cars\n",
    "dna.fa": ">x\nACGTtgca\n>y\nTTGCNACGT\n",
    "trees.ptb": "(S (N cat) (V sat))\n(S (N cat) (V ran))\n",
    "rows.jsonl": "[1, 2]\n[3, 4.5]\n",
    "vectors.vec": "2 2\nt 1 0\nr 1 1\n",
    "bits.jsonl": "[1, 0, 1]\n[0, 0, 1]\n",
    "title.csv": "Export\ntext\na\n",
    "other.csv": "a=1,Body\n1,x\n",
    "empty.txt": "",
}


@pytest.fixture(autouse=True)
def files(run):
    for name, text in FILES.items():
        Path(name).write_text(text)


def table(text, delimiter="\t"):
    return [line.split(delimiter) for line in text.splitlines()]


def test_the_example_runs_with_the_core_dependencies_alone():
    hidden = ["Bio", "cupy", "dask", "distributed", "matplotlib", "openpyxl", "pandas", "pyarrow", "sklearn", "zarr"]
    start = f"import runpy, sys; sys.modules.update(dict.fromkeys({hidden}))"
    start += "; runpy.run_module('gapkernel', run_name='__main__')"
    command = [sys.executable, "-c", start, "nearest", QUESTIONS, "--length", "5", "-k", "1"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert table(result.stdout)[1][:3] == ["q1", "1", "q51"] and len(table(result.stdout)) == 101
    assert re.match(r"Neighbours of 100 items in [\d.]+ s, [\d,]+ pairs a second", result.stderr)


def test_every_format_holds_the_same_matrix(run):
    K = gk.Subsequence().gram(WORDS)
    for name in ("K.npy", "K.zarr", "new/K.CSV", "K.tsv"):
        assert run(f"gram words.csv -o {name}").stdout == ""
    assert (np.load("K.npy") == K).all() and (zarr.open_array("K.zarr")[:] == K).all()
    rows = table(Path("new/K.CSV").read_text(), ",")
    assert rows == table(Path("K.tsv").read_text()) == table(run("gram words.csv").stdout)
    assert rows[0] == ["id", *"abc"] == [row[0] for row in rows]
    assert (np.array(rows)[1:, 1:].astype(float) == K).all()


def test_nearest_names_neighbours_by_id(run):
    values = gk.Subsequence().gram(["cars"], WORDS)[0]
    rows = table(run("nearest - words.csv -k 2", input="cars\n").stdout)
    assert [row[:3] for row in rows] == [["id", "rank", "neighbour"], ["1", "1", "c"], ["1", "2", "a"]]
    assert [float(row[3]) for row in rows[1:]] == pytest.approx(values[[2, 0]], abs=1e-12)


SOFT = gk.Similarity.from_vectors({"t": [1, 0], "r": [1, 1]})


@pytest.mark.parametrize(
    ("flags", "kernel"),
    [
        ("--length 2-5 --decay 0.9 --no-normalize", gk.Subsequence((2, 5), decay=0.9, normalize=False)),
        ("--length 1:0.25,3:4 --match-decay 1", gk.Subsequence({1: 0.25, 3: 4}, match_decay=1)),
        ("--length all --tokenizer words", gk.Subsequence("all", tokenizer="words")),
        ("--similarity vectors.vec", gk.Subsequence(similarity=SOFT)),
        ("--kernel substring --binary", gk.Substring(binary=True)),
        ("--kernel subsets --size 2", gk.Subsets(2)),
    ],
)
def test_flags_build_the_kernel_that_a_dry_run_prints(run, flags, kernel):
    output = run(f"gram words.csv query.txt {flags} --n-jobs 1 --dry-run -o K.npy").stdout
    assert output == f"{kernel!r}\n{kernel.plan(WORDS, ['cars'], n_jobs=1)}\n"
    assert not Path("K.npy").exists()


@pytest.mark.parametrize(
    ("arguments", "kernel", "items"),
    [
        (
            "dna.fa --kernel mismatch --length 3 --reverse-complement --unknown skip --case upper",
            gk.Mismatch(3, reverse_complement=True, unknown="skip"),
            ["ACGTTGCA", "TTGCNACGT"],
        ),
        ("trees.ptb --kernel subset-tree --leaves", gk.SubsetTree(leaves=True), FILES["trees.ptb"].splitlines()),
        ("rows.jsonl --kernel polynomial --dtype float32", gk.Polynomial(), [[1, 2], [3, 4.5]]),
    ],
)
def test_each_family_runs_from_its_files(run, arguments, kernel, items):
    run(f"gram {arguments} -o K.npy")
    assert (np.load("K.npy") == kernel.gram(items)).all()


@pytest.mark.parametrize("command", ["gram", "nearest", "explain"])
def test_every_parameter_has_a_flag_with_help(command):
    flags = {parameter.opts[0]: parameter for parameter in main.commands[command].params}
    assert len(KERNELS) >= 9
    for field in (field for kind in KERNELS.values() for field in fields(kind)):
        assert re.match(r"\S.*\.  \[", flags[flag_name(field.name)].help), field.name


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("gram missing.csv", "missing.csv: No such file"),
        ("gram 'a; skip=2 $skip.csv'", r"a; skip=2 \$skip.csv: No such file"),
        ("gram title.csv", "under a title.*; pass --skip 1, or .* with --column$"),
        ("gram other.csv", "only 'a=1', 'Body'; choose one with --column, or pass --no-header if"),
        ("gram words.csv --encoding utf-32", "--encoding cp1252"),
        ("gram empty.txt", "empty.txt has no records"),
        ("gram - -", "only once"),
        ("gram words.csv --decay 2", "decay must be"),
        ("gram words.csv --leaves", "subsequence kernel has no --leaves; it has --length, --decay"),
        ("gram dna.fa --kernel mismatch --alphabet ACGT", "--unknown skip"),
        ("gram dna.fa --kernel gapped-kmer --unknown skip", "skips nothing; pass --alphabet ACGT"),
        ("gram bits.jsonl --kernel subsets", "rows of bits"),
        ("gram words.csv --max-memory lots", "2GB"),
        ("gram words.csv -o K.xlsx", "end it in .npy, .zarr"),
        ("gram words.csv --out-format npy", "standard output"),
        ("gram words.csv -o K.csv --out-format npy", "end it in .npy"),
        ("gram words.csv -o other.csv", "other.csv exists; pass --force"),
        ("gram words.csv -o words.csv --force", "is an input"),
        ("gram words.csv -o query.txt/K.csv", "query.txt is not a folder"),
        ("gram trees.ptb", "trees.ptb holds trees; pass --kernel subset-tree"),
        ("gram trees.ptb query.txt --kernel subtree", "record 1 of query.txt is not a tree"),
        ("gram dna.fa --kernel mismatch --alphabet ACGT --case upper", "record 2 of dna.fa has 'N'"),
        ("gram words.csv --similarity missing.vec", "missing.vec: No such file"),
        ("gram words.csv --similarity words.csv", "'id,text' is not followed by its vector"),
        ("nearest words.csv -k 3", "only 2 others.* with -k$"),
        ("nearest words.csv -k 3 --dry-run", "only 2 others"),
        ("explain (a) b --kernel subtree", "T is not a tree.*starts with '\\('"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(run, command, message):
    result = run(command, status=1)
    assert re.fullmatch(f"Error: .*{message}.*", result.stderr.removesuffix("\n")), result.stderr
    assert result.stdout == "" and {path.name: path.read_text() for path in Path().iterdir()} == FILES


def test_an_error_keeps_its_arguments_on_the_way_from_another_process():
    with pytest.raises(ValueError, match="pass skip=1, or") as raised:
        gk.read("title.csv")
    assert pickle.loads(pickle.dumps(raised.value)).args[0].parts[2] == {"skip": 1}


def test_a_dry_run_of_nearest_counts_no_matrix(run):
    output = run("nearest - -k 1 --engine dp --n-jobs 1 --dry-run", input="cart\n" * 20_000).stdout
    assert re.search(r"The best 1 in each row of 20,000 × 20,000 .* [kM]B$", output)


def test_a_repeated_id_gets_a_warning(run):
    result = run("gram - --format fasta", input=">a\nACG\n>b\nACG\n>a\nCGT\n")
    assert result.stderr.startswith("Warning: 2 records of standard input have the id 'a'\n")


def test_force_replaces_a_file(run):
    run("nearest words.csv -k 1 -o other.csv --force")
    assert Path("other.csv").read_text().startswith("id,rank,neighbour,value\na,1,c,")


def test_a_stored_matrix_resumes_and_only_our_own_is_replaced(run):
    run("gram words.csv -o K.zarr")
    shutil.rmtree("K.zarr/c")
    assert "pairs a second" not in run("gram words.csv -o K.zarr").stderr
    assert "--force" in run("gram query.txt -o K.zarr", status=1).stderr
    assert (zarr.open_array("K.zarr")[:] == gk.Subsequence().gram(WORDS)).all()
    run("gram query.txt -o K.zarr --force")
    assert zarr.open_array("K.zarr").shape == (1, 1)
    zarr.save_array("theirs.zarr", np.arange(3))
    run("gram words.csv -o theirs.zarr --force", status=1)
    assert zarr.open_array("theirs.zarr")[:].tolist() == [0, 1, 2]


def test_progress_and_warnings_go_to_standard_error(run):
    result = run("gram - --format csv --progress", input="text,\ncart,left out\n")
    assert table(result.stdout) == [["id", "1"], ["1", "1.0"]]
    assert result.stderr.startswith("Warning: text in unnamed columns") and re.search(r"100%.* left", result.stderr)


@pytest.mark.skipif(not shutil.which("svm-train"), reason="svm-train is not installed; it is in Debian's libsvm-tools")
def test_libsvm_trains_and_predicts_as_scikit_learn_does(run):
    header, *lines = QUESTIONS.read_text().splitlines(keepends=True)
    Path("train.tsv").write_text("".join([header, *lines[:50]]))
    Path("test.tsv").write_text("".join([header, *(line for line in lines[50:] if "\tcooking\t" not in line)]))
    assert "Classes: 1 = cooking, 2 = garden" in run("gram train.tsv -o train.libsvm").stderr
    run("gram test.tsv train.tsv -o test.svm")
    subprocess.run(["svm-train", "-q", "-t", "4", "-c", "10", "train.libsvm", "model"], check=True)
    said = subprocess.run(["svm-predict", "test.svm", "model", "guesses"], check=True, capture_output=True, text=True)
    train, test = gk.read("train.tsv"), gk.read("test.tsv")
    model = SVC(kernel=gk.Subsequence(), C=10).fit(train.items, train.labels)
    guesses = model.predict(test.items)
    assert (model.classes_[np.loadtxt("guesses", int) - 1] == guesses).all()
    assert f"({(guesses == test.labels).sum()}/40)" in said.stdout


def test_a_cluster_gives_the_same_matrix(run):
    with cluster_in_this_process() as cluster:
        run(f"gram words.csv --client {cluster.scheduler_address} -o K.npy")
        assert cluster.workers[0].state.executed_count > 0
    assert (np.load("K.npy") == gk.Subsequence().gram(WORDS)).all()


def test_explain_shades_or_draws_bars(run):
    expected = gk.Subsequence(2).explain("cat", "cart", top=2)
    assert run("explain cat cart --length 2 --top 2").stdout == f"{expected}\n"
    assert "\x1b[38;5;16;48;2;245;130;32ma\x1b[0m" in run("explain cat cart --length 2 --color").stdout


def test_info(run):
    facts = dict(line.split(maxsplit=1) for line in run("info").stdout.splitlines())
    assert (facts["gapkernel"], facts["numpy"]) == (gk.__version__, np.__version__)
    assert re.match(r"(128|256|512)-bit", facts["vectors"])
    assert facts["gpus"] == (", ".join(gk.devices()[1:]) or "none")


def test_previews_fit_the_terminal_and_say_what_they_leave_out(run, monkeypatch):
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True)
    monkeypatch.setenv("COLUMNS", "32")
    assert run("nearest - -k 1 --length 1", input="猫" * 22 + "a\na\x1b[2J\n").stdout.splitlines() == [
        "item       value   neighbour",
        "猫猫猫猫…  0.0203  a\\x1b[2J",
        "a\\x1b[2J   0.0203  猫猫猫猫…",
    ]
    lines = run("gram words.csv").stdout.splitlines()
    assert [line.split() for line in lines[:3]] == [
        ["id", "a"],
        ["a", "1.0"],
        ["b", f"{gk.Subsequence().pair('cat', 'cart'):.4g}"],
    ]
    assert "--out" in lines[4]
