"""What is particular to each format, to folders, and to choosing rows and columns."""

import datetime
import io
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gapkernel as gk
from gapkernel.encoding.trees import as_tree
from gapkernel.formats import ReadError, Records, dependency_tree
from gapkernel.formats.vectors import read_vectors
from tests.formats.samples import PACKERS, conllu, parquet, with_sheet_edited, xlsx, zipped

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = [{"text": "a", "label": 0}, {"text": "b", "label": 1}]
LABELLED = Records(["a", "b"], ["1", "2"], ["0", "1"])
NAMED = Records(["CCO", "CC(=O)O"], ["ethanol", "acetic acid"])
QUESTION = (
    "1\tWhat\twhat\tDET\tWDT\t_\t2\tdet\t_\t_\n"
    "2\tfilms\tfilm\tNOUN\tNNS\t_\t3\tnsubj\t_\t_\n"
    "3\tfeatured\tfeature\tVERB\tVBD\t_\t0\troot\t_\t_\n"
    "4\tDoyle\t_\tPROPN\t_\t_\t3\tobj\t_\t_\n"
)


@pytest.mark.parametrize(
    ("name", "content", "arguments", "expected"),
    [
        ("a.fa", "; by me\n>a\n;note\nAC\n# next\n\nGT\n >b\nGG\n", {}, Records(["ACGT", "GG"], ["a", "b"])),
        ("a.fa", ">1\nAC\n>0\nGT\n", {"label": "id"}, Records(["AC", "GT"], ["1", "0"], ["1", "0"])),
        ("a.fa", ">a Homo sapiens\nAC\n", {"label": "description"}, Records(["AC"], ["a"], ["Homo sapiens"])),
        ("a.fa", ">a [os=E. coli] gn=x\nAC\n", {"label": "os", "id": "gn"}, Records(["AC"], ["x"], ["E. coli"])),
        ("a.smi", "CCO ethanol\nCC(=O)O acetic acid\n", {}, NAMED),
        ("a.smi", "# mine\nCCO\tethanol\t1\nCC(=O)O\tacetic acid\t0\n", {}, NAMED),
        ("a.smi", "SMILES Name\nCCO   ethanol\nCC(=O)O acetic acid\n", {}, NAMED),
        ("a.smi", "#SMILES\tTitle\nCCO\tethanol\nCC(=O)O\tacetic acid\n", {}, NAMED),
        ("a.smi", "No\tcanonical_smiles\tSMILES\tname\n1\tC\tCN\tx\n", {}, Records(["CN"], ["x"])),
        ("a.smi", "chembl_id,canonical_smiles\nethanol,CCO\nacetic acid,CC(=O)O\n", {}, NAMED),
        ("a.cxsmiles", "CCO |$;;a$| ethanol\nCC(=O)O acetic acid\n", {}, NAMED),
        ("a.smi", "CCO\nCN b\n", {}, Records(["CCO", "CN"], ["1", "b"])),
        ("a.smi", "CCO 1.5\n", {"label": 2}, Records(["CCO"], ["1"], ["1.5"])),
        ("a.ft", "__label__a x __label__b  y\nz\n", {}, Records(["x y", "z"], ["1", "2"], ["a b", ""])),
        ("a.klp", "# x\n+1 |BT|(a(b c))|ET| # y\n", {}, Records([as_tree("(a (b c))")], ["2"], ["+1"])),
        ("a.klp", "x |BT:p| (a) |ET| |BT:q| (b) |ET|\n", {"column": "q"}, Records([as_tree("(b)")], ["1"], ["x"])),
        ("a.mrg", "(2 3\xa01/2)", {}, Records([as_tree("(2 3 1/2)")], ["1"])),
        ("a.conllu", conllu((1, "a", 0), (2, "  ", 1)), {}, Records([as_tree(("a", "  "))], ["1"])),
        ("a.conll", conllu((1, "a", 0)), {}, Records([as_tree("(a)")], ["1"])),
        ("a.conllu", conllu((1, "a", 0)).replace("\t", "   "), {}, Records([as_tree("(a)")], ["1"])),
        ("a.conll", "# # O\nx NN B\n", {"column": [1, 3]}, Records([[("#", "O"), ("x", "B")]], ["1"])),
        ("a.tsv", 'text\n"Well, no"\nhe said "no" twice\n', {}, Records(['"Well, no"', 'he said "no" twice'], [*"12"])),
        ("a.json", json.dumps({"text": ["a", "b"], "label": [0, 1]}), {}, LABELLED),
        ("a.json", json.dumps({"meta": {"n": 2}, "result": {"hits": ROWS}, "tags": ["x"]}), {}, LABELLED),
        ("a.json", json.dumps([{"row": row} for row in ROWS]), {"column": "row.text", "label": "row.label"}, LABELLED),
        ("a.json", "\n".join(map(json.dumps, ROWS)), {}, LABELLED),
        ("a.json", '"a"\n"b"\n', {}, Records(["a", "b"], ["1", "2"])),
        ("a.json", json.dumps({"x": ROWS[0]}), {"id": "index"}, Records(["a"], ["x"], ["0"])),
        ("a.json", json.dumps({"0": {"tokens": ["a"]}}), {}, Records([["a"]], ["1"])),
        ("a.json", json.dumps({"0": "a", "1": "b"}), {}, Records(["a", "b"], ["1", "2"])),
        ("a.json", json.dumps({"tokens": ["a", "b"], "label": 0}), {}, Records([["a", "b"]], ["1"], ["0"])),
        ("a.json", "[[1, 2], [3, 4.5]]", {}, Records([[1, 2], [3, 4.5]], ["1", "2"])),
        ("a.parquet", parquet(label=[0, 1], Text=["a", "b"], photo=[b"x", b"y"]), {}, LABELLED),
        ("a.parquet", parquet(tokens=[["a"], []], label=[None, 1.5]), {}, Records([["a"], []], [*"12"], ["", "1.5"])),
        ("a.xlsx", xlsx([], [None, "Text", "label"], [None, "a", 0], [], [None, "b", 1.0], blank=[]), {}, LABELLED),
        (
            "a.xlsx",
            xlsx(["a"], ["b", 1]),
            {"header": False, "column": 1, "label": 2},
            Records([*"ab"], [*"12"], ["", "1"]),
        ),
        ("a.xlsx", xlsx(["text"], ["a_x000D_\nb"], [7]), {}, Records(["a\nb", "7"], ["1", "2"])),
        (
            "a.xlsx",
            xlsx(["id", "label", "text"], [datetime.date(2020, 3, 1), True, "a"]),
            {},
            Records(["a"], ["2020-03-01"], ["TRUE"]),
        ),
        ("a.xlsx", with_sheet_edited(xlsx(["text"], ["a"], ["b"]), b"A1:A3", b"A1:A2"), {}, Records([*"ab"], [*"12"])),
        ("a.zip", zipped({"x/": "", "x/A.CSV": "text,label\na,0\nb,1\n", "__MACOSX/._A.CSV": "?"}), {}, LABELLED),
    ],
    ids=lambda value: "" if isinstance(value, bytes | Records) else ascii(value)[:30],
)
def test_a_file_gives_its_records(read, name, content, arguments, expected):
    assert read(name, content, **arguments) == expected


def test_binary_formats_come_through_a_pipe(monkeypatch):
    for format, data in [("parquet", parquet(text=["a"])), ("xlsx", xlsx(["text"], ["a"]))]:
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(data)))
        assert gk.read("-", format=format).items == ["a"]


def test_a_wrong_encoding_is_named_and_not_advised(read):
    with pytest.raises(ReadError, match=r"line 2 is not cp1252 text[^;]*; (?!.*cp1252)"):
        read("a.csv", "text\nok ”\n", encoding="cp1252")


def test_features_beside_trees_get_a_warning(read):
    with pytest.warns(UserWarning, match="features beside the trees are left out of 1 row"):
        assert read("a.klp", "1 |BT| (a b) |ET| 1:0.5 |EV|\n").items == [as_tree("(a b)")]


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({"Split": "train"}, ["1", "3"]),
        ({"split": ["train", "dev"], "fold": 2}, ["2", "3"]),
        ({"fold": np.int64(1)}, ["1"]),
        ({"ok": True}, ["1", "2"]),
        ({}, ["1", "2", "3"]),
    ],
)
def test_where_keeps_records_with_their_numbers(read, where, ids):
    table = "text,split,fold,ok\na,train,1,TRUE\nb,dev,2,true\nc, train ,2,False\n"
    assert read("a.csv", table, where=where).ids == ids


def test_where_is_tested_before_a_record_is_checked(read):
    fasta = ">a split=train y=1\nAC\n>b split=test\nGT\n>c\nTT\n"
    assert read("a.fa", fasta, label="y", where={"split": "train"}) == Records(["AC"], ["a"], ["1"])
    with pytest.raises(ReadError, match=r"'split' equal to 'dev' \('split' is 'train', 'test'\)"):
        read("a.fa", fasta, where={"split": "dev"})
    with pytest.raises(ReadError, match="none has a 'fold'"):
        read("a.fa", fasta, where={"fold": 1})


@pytest.mark.parametrize("arguments", [{"where": "a=b"}, {"where": {"a": len}}, {"column": []}, {"colum": "a"}])
def test_bad_arguments_fail_before_the_file_is_opened(arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        gk.formats.read_batches("missing.csv", **arguments)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Title,x,body\ncat,1,dog\ncart,2,dot\n"),
        ("a.xlsx", xlsx(["Title", "body"], ["cat", "dog"], ["cart", "dot"])),
        ("a.parquet", parquet(body=["dog", "dot"], Title=["cat", "cart"])),
        ("a.json", '{"Title": ["cat", "cart"], "body": ["dog", "dot"]}'),
    ],
    ids=["csv", "xlsx", "parquet", "json"],
)
def test_several_columns_are_records_for_a_kernel_on_each(read, name, content):
    records, kernel = read(name, content, column=["title", "body"]), gk.Subsequence(2)
    assert records[0] == {"title": "cat", "body": "dog"}
    expected = kernel.gram(["cat", "cart"]) + kernel.gram(["dog", "dot"])
    np.testing.assert_allclose((kernel.on("title") + kernel.on("body")).gram(records), expected)


@pytest.mark.parametrize(
    ("arguments", "item"),
    [
        ({}, as_tree("(featured (films What) Doyle)")),
        (
            {"shape": "grct"},
            as_tree("(root (nsubj (det (WDT what::w)) (NNS film::n)) (VBD feature::v) (obj (PROPN doyle::p)))"),
        ),
        (
            {"shape": "lct"},
            as_tree("(feature::v (film::n (what::w (WDT) (det)) (NNS) (nsubj)) (doyle::p (PROPN) (obj)) (VBD) (root))"),
        ),
        (
            {"shape": "grct", "column": "form"},
            as_tree("(root (nsubj (det (WDT What)) (NNS films)) (VBD featured) (obj (PROPN Doyle)))"),
        ),
        ({"shape": "sequence", "column": "upos"}, ["DET", "NOUN", "VERB", "PROPN"]),
        (
            {"shape": "sequence", "column": ["form", "deprel"]},
            [("What", "det"), ("films", "nsubj"), ("featured", "root"), ("Doyle", "obj")],
        ),
    ],
)
def test_each_shape_of_a_sentence(read, arguments, item):
    assert read("a.conllu", QUESTION, **arguments).items == [item]


def test_a_parse_from_python():
    tags, relations = ["N", "V"], ["nsubj", "root"]
    before = dependency_tree(["dogs", "bark"], [1, 1], tags, relations, "grct")
    after = dependency_tree(["bark", "dogs"], [-1, 0], tags[::-1], relations[::-1], "grct")
    assert (before, after) == (as_tree("(root (nsubj (N dogs)) (V bark))"), as_tree("(root (V bark) (nsubj (N dogs)))"))
    assert dependency_tree(["a", "b"], [-1, -1], tags, relations, "lct") == as_tree("(ROOT (a N nsubj) (b V root))")
    with pytest.raises(ValueError, match="tags must have an entry for each of the 2 words"):
        dependency_tree(["a", "b"], [1, 1], shape="lct")


def test_each_file_of_a_folder_is_read_by_its_extension(read):
    files = {"x/a.fasta": ">a one\nAAAA\nAAAA\n", "y/b.fa.xz": PACKERS["xz"](b">b\nCC\n>c label=z\nGG\n")}
    ids = ["x/a.fasta", "y/b.fa.xz:b", "y/b.fa.xz:c"]
    assert read("genomes", files) == Records(["AAAAAAAA", "CC", "GG"], ids, ["x", "y", "z"])
    assert read("genomes", files, label="folder").labels == ["x", "y", "y"]
    assert read("genomes", files, where={"folder": "y", "id": "c"}).ids == ids[2:]
    assert read("genomes", files, where={"file": "x/a.fasta"}).ids == ids[:1]
    assert read("texts.gz", {"a.txt": "x\ny\n"}, format="lines") == Records(["x", "y"], ["a.txt:1", "a.txt:2"])


def test_notes_about_a_folder_are_not_its_items(read):
    with pytest.warns(UserWarning, match=r"left out \('README.txt'\)"):
        assert read("corpus", {"README.txt": "About", "x/1.txt": "a", "y/1.txt": "b"}).labels == ["x", "y"]


def test_a_folder_that_links_to_itself_is_refused(write):
    folder = write("corpus", {"x/1.txt": "a"})
    (folder / "x" / "again").symlink_to(folder)
    with pytest.raises(ReadError, match=r"x/again is a link.*remove the link"):
        gk.read(folder)
    (folder / "x" / "again").unlink()
    assert gk.read(folder).items == ["a"]


@pytest.mark.parametrize("start", ["", "4 2\n", "400000 2\n"])
def test_word_vectors_may_be_zero_or_hold_spaces(write, start):
    with pytest.warns(UserWarning, match=r"1 row of zeros left out .*'<pad>'"):
        similarity = read_vectors(write("a.vec", f"{start}. . . 3 4\n<pad> 0 0\ncat 1 0 \ndog\t1\t1\n"))
    assert similarity == gk.Similarity.from_vectors({". . .": [3, 4], "cat": [1, 0], "dog": [1, 1]})


@pytest.mark.parametrize("row", ["c 1", "c 1 2 3", "c 1 x"])
def test_a_word_vector_of_another_size_is_refused(write, row):
    with pytest.raises(ReadError, match="'c' is not followed by its vector"):
        read_vectors(write("a.vec", f"a 1 0\nb 0 1\n{row}\n"))
