"""The flags that choose what is read, and reading in batches."""

import click
import pytest

import gapkernel as gk
from gapkernel.cli.inputs import INPUT_FLAGS, read_record_batches
from gapkernel.cli.messages import Command
from tests.formats.samples import conllu, xlsx

FILES = {
    "a.csv": b"id,text,split,fold\na,cart,train,1\nb,cat,dev,1\nc,carts,test,1\nd,car,train,2\n",
    "a.xlsx": xlsx(["Notes"], data=[["id", "text"], ["a", "cart"]]),
    "a.conllu": conllu((1, "a", 0), (2, "b", 1)).encode(),
    "lower.fa": b">a\nacgtacgtacgtaa\n>b\nacgtacgtacgtaa\n",
    "dna.txt": b"AC\nGT\nAA\nAN\n",
    "empty.txt": b"",
}


@click.command(cls=Command, params=[click.Argument(["file"]), *INPUT_FLAGS])
def batches(**flags):
    kernel = gk.Mismatch(1, mismatches=0, alphabet="ACGT")
    for batch in read_record_batches(flags["file"], flags, kernel, size=3):
        click.echo(f"{batch.ids} {batch.items}")
        batch.prepared(kernel)


@pytest.fixture(autouse=True)
def files(run, tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).write_bytes(data)


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        ("a.csv --where split=train", "ad"),
        ("a.csv --where split=train --where split=dev --where fold=1", "ab"),
        ("a.xlsx --sheet data", "a"),
        ("a.conllu --shape sequence --column form --column upos", "1"),
    ],
)
def test_flags_choose_the_records(run, arguments, ids):
    assert run(f"gram {arguments} --length 2").stdout.splitlines()[0].split() == ["id", *ids]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("a.csv --where split", 2, "such as split=train"),
        ("a.csv --where split!=test", 2, "such as split=train"),
        ("a.csv --where split=x", 1, "is 'train', 'dev', 'test'); change --where"),
        ("a.csv --column text --column split", 1, "pass --column once"),
        ("a.xlsx", 1, "choose one with --sheet"),
        ("a.conllu", 1, "--shape sequence"),
        ("a.csv --where fold=2 --kernel mismatch --alphabet ct", 1, "record 1 of those that --where keeps from a.csv"),
    ],
)
def test_an_error_names_the_flag(run, arguments, status, message):
    assert message in run(f"gram {arguments}", status).stderr


def test_lower_case_dna_is_cured_by_the_flag_that_its_error_names(run):
    command = "gram lower.fa --kernel gapped-kmer --reverse-complement"
    assert "pass --ignore-case" in run(command, status=1).stderr
    assert float(run(f"{command} --ignore-case").stdout.split()[-2]) == pytest.approx(1)


def test_batches_are_numbered_through_the_file(run):
    result = run("dna.txt", status=1, command=batches)
    assert result.stdout == "['1', '2', '3'] ['AC', 'GT', 'AA']\n['4'] ['AN']\n"
    assert "record 4 of dna.txt has 'N'" in result.stderr
    assert "ACGTACGTACGTAA" in run("lower.fa --case upper", command=batches).stdout
    assert "empty.txt has no records" in run("empty.txt", status=1, command=batches).stderr


@pytest.mark.parametrize("form", ["", "--keep-unicode"])
def test_files_of_weights_and_vectors_match_text_in_either_form(run, tmp_path, form):
    (tmp_path / "weights.txt").write_text("e\u0301 2\n")
    (tmp_path / "vectors.txt").write_text("e\u0301 1 0\nb 1 0\n")
    job = f"gram - --tokenizer words --length 1 --match-decay 1 --no-normalize {form}"
    assert run(f"{job} --match-weights weights.txt", input="e\u0301\n").rows[1][1] == "4.0"
    assert float(run(f"{job} --similarity vectors.txt", input="e\u0301\nb\n").rows[1][2]) == pytest.approx(1)
