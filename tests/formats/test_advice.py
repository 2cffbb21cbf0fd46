"""Doing what an error or a warning advises gives the clean result, with no further message."""

import ast
import datetime
import gzip
import re
import warnings
from typing import Any, NamedTuple

import pytest

import gapkernel as gk
from gapkernel.encoding.trees import as_tree
from gapkernel.formats import ReadError
from tests.formats.samples import PACKERS, conllu, parquet, with_sheet_edited, xlsx, zipped

ITEMS = ["AC", "GT"]
CSV, TSV, FASTA = "id,text\na,AC\nb,GT\n", "id\ttext\na\tAC\nb\tGT\n", ">a\nAC\n>b\nGT\n"
FASTQ, JSONL = "@a\nAC\n+\nII\n@b\nGT\n+\nII\n", '{"text": "AC"}\n{"text": "GT"}\n'
ARRAY, ROWS = '[{"text": "AC"},\n {"text": "GT"}]', (["id", "text"], ["a", "AC"], ["b", "GT"])
XLSX, PARQUET = xlsx(*ROWS), parquet(text=ITEMS)
TREES, MOLECULES = [as_tree("(a b)")], ["CCO", "CN"]
SENTENCE = conllu((1, "a", 0), (2, "b", 1))


class Case(NamedTuple):
    """`advice` is quoted from the message. Any argument that it spells out in full is passed as it stands."""

    name: str
    content: Any
    advice: str
    items: list = ITEMS
    given: dict = {}  # noqa: RUF012
    chosen: dict = {}  # noqa: RUF012  the arguments that the advice leaves to the reader
    edited: Any = None
    renamed: str | None = None


ERRORS = [
    # Bytes and text
    Case("a.txt", "é\n".encode("cp1252"), "encoding='cp1252'", ["é"]),
    Case("a.txt", b"\x81\n", "encoding='latin-1'", ["\x81"], {"encoding": "cp1252"}),
    Case("a.txt", "”\n", "encoding='utf-8'", ["”"], {"encoding": "cp1252"}),
    Case("a.csv", CSV.encode("utf-16"), "encoding='utf-16'"),
    Case("a.csv", CSV.encode("utf-16-le"), "encoding='utf-16-le'"),
    Case("a.csv", CSV.encode("utf-16-le"), "encoding='utf-16-le'", given={"encoding": "utf-16"}),
    Case("a.csv", CSV.encode("utf-16-be"), "encoding='utf-16-be'"),
    Case("a.csv", CSV, "encoding='cp1252'", given={"encoding": "ansi-1"}),
    *(
        Case(f"a.fa.{end}", pack(FASTA.encode())[:-5], "fetch or save it again", edited=pack(FASTA.encode()))
        for end, pack in PACKERS.items()
    ),
    Case("a.csv", XLSX, "format='xlsx'", given={"format": "csv"}),
    Case("a.dat", PARQUET, "format='parquet'", given={"format": "csv"}),
    Case("a.dat", b"ARROW1\0\0", "save it as Parquet", edited=PARQUET, renamed="a.parquet"),
    Case("a.csv", b"\xd0\xcf\x11\xe0", "save it as .xlsx", edited=XLSX, renamed="a.xlsx"),
    Case("a.xls", b"\xd0\xcf\x11\xe0", "save it as .xlsx or CSV", edited=CSV, renamed="a.csv"),
    Case("a.zip", zipped({"1": "AC", "2": "GT"}), "read the folder", edited={"1": "AC", "2": "GT"}, renamed="a"),
    Case("a.tar.gz", gzip.compress(b""), "read the folder", edited={"1": "AC", "2": "GT"}, renamed="a"),
    # One format under the name of another
    Case("a.txt", FASTA, "format='fasta'"),
    Case("a.txt", "; note\n" + FASTA, "format='fasta'"),
    Case("a.txt", FASTA, "format='lines'", FASTA.split()),
    Case("a.txt", FASTQ, "format='fastq'"),
    Case("a.fa", FASTQ, "format='fastq'", given={"format": "fasta"}),
    Case("a.fq", FASTA, "format='fasta'", given={"format": "fastq"}),
    Case("a.txt", JSONL, "format='jsonl'"),
    Case("a.txt", ARRAY, "format='json'"),
    Case("a.txt", '["AC", "GT"]', "format='json'"),
    Case("a.txt", '{"text": ["AC", "GT"]}', "format='json'"),
    Case("a.txt", CSV, "format='csv'"),
    Case("a.txt", TSV, "format='tsv'"),
    Case("a.txt", "__label__x AC\n__label__y GT\n", "format='fasttext'"),
    Case("a.txt", "AC\t__label__x\nGT\t__label__y\n", "format='fasttext'"),
    Case("a.txt", "1 |BT| (a b) |ET|\n", "format='svmlight-tk'", TREES),
    Case("a.trees", "1 |BT| (a b) |ET|\n", "format='svmlight-tk'", TREES, {"format": "trees"}),
    Case("a.txt", "SMILES name\nCCO a\nCN b\n", "format='smiles'", MOLECULES),
    Case("a.txt", SENTENCE, "format='conllu'", TREES),
    Case("a.txt", "-DOCSTART- O\n\nAC O\nGT O\n", "format='conll'", [ITEMS]),
    Case("a.conllu", "AC O\nGT O\n", "format='conll'", [ITEMS]),
    Case("a.xlsx", CSV, "format='csv'"),
    Case("a.xlsx", XLSX[:-30], "save it again", edited=XLSX),
    Case("a.parquet", CSV, "check format=", chosen={"format": "csv"}),
    Case("a.parquet", PARQUET[:-5], "fetch it again", edited=PARQUET),
    Case("a.dat", "AC\nGT\n", "pass format=", chosen={"format": "lines"}),
    Case("a.txt", "AC\nGT\n", "pass format=", given={"format": "plain"}, chosen={"format": "lines"}),
    Case("a.fa", FASTA, "leave out column=", given={"column": "text"}, chosen={"column": None}),
    *(
        Case(name, content, "write each tree in brackets", TREES, edited="(a b)", renamed="a.tree")
        for name, content in [("a.tree", "((x:1,y:2):1,z:3);"), ("a.tree", "#NEXUS\n"), ("a.nwk", "(x,y)")]
    ),
    # Tables
    Case("a.csv", "x;text;y|text|z\n1;AC;2\n3;GT;4\n", "choose with delimiter=", chosen={"delimiter": ";"}),
    Case("a.csv", "Export\n\ntext\nAC\nGT\n", "skip=2"),
    Case("a.csv", "body,kind\nAC,text\nGT,x\n", "with column=", chosen={"column": "body"}),
    Case("a.csv", "Export\nid,body\na,AC\nb,GT\n", "skip=1", chosen={"column": "body"}),
    Case("a.csv", "id;body\na;AC\nb;GT\n", "choose one with column=", chosen={"column": "body"}),
    Case("a.csv", "id,body\na,AC\nb,GT\n", "choose one with column=", chosen={"column": "body"}),
    Case("a.csv", "AC\nGT\n", "header=False"),
    Case("a.csv", "a,AC\nb,GT\n", "choose one with column=", given={"header": False}, chosen={"column": 2}),
    Case("a.csv", "text,smiles\nAC,C\nGT,N\n", "choose one with column=", chosen={"column": "text"}),
    Case("a.csv", "text,text\na,AC\nb,GT\n", "rename one", edited=CSV),
    Case("a.csv", CSV, "choose one with label=", given={"label": "y"}, chosen={"label": "id"}),
    Case("a.csv", CSV, "choose one with where=", ["AC"], {"where": {"x": "a"}}, {"where": {"id": "a"}}),
    Case("a.csv", CSV, "change where=", ["AC"], {"where": {"id": "A"}}, {"where": {"id": "a"}}),
    Case("a.csv", CSV + "in May\n", "remove a row that is a comment", edited=CSV),
    Case("a.csv", "id,text\na,A,C\n", "put quotes around text", ["A,C"], edited='id,text\na,"A,C"\n'),
    Case("a.csv", 'id,text\na,"A"C\n', "format='tsv' delimiter=','", ['"A"C']),
    Case("a.csv", 'id,text\na,"A"C"\n', "double it inside quotes", ['A"C'], edited='id,text\na,"A""C"\n'),
    Case("a.tsv", 'id\ttext\na\t"A\nb\tC"\n', "format='csv' delimiter='tab'", ["A\nb\tC"]),
    Case("a.tsv", 'id\ttext\na\t"A\nb\tC"\n', "format='tsv' delimiter='tab'", ['"A', 'C"']),
    Case("a.tsv", "id\ttext\na\tA\tC\nb\tGT\n", "put quotes around text", ["A\tC"], edited='id\ttext\na\t"A\tC"\n'),
    Case("a.xlsx", xlsx(["Export"], [], ["text"], ["AC"], ["GT"]), "skip=2"),
    Case("a.xlsx", xlsx(["AC"], ["GT"]), "header=False"),
    Case("a.xlsx", xlsx(["Export"], ["x"], ["AC"], ["GT"]), "skip= if", chosen={"skip": 1, "column": "x"}),
    Case("a.xlsx", xlsx(["Notes"], data=ROWS), "choose one with sheet=", chosen={"sheet": "Data"}),
    Case("a.xlsx", xlsx(["Notes"], data=ROWS), "choose one with sheet=", given={"sheet": 3}, chosen={"sheet": 2}),
    Case(
        "a.xlsx",
        xlsx(["text"], ["=1+1"]),
        "open the workbook in Excel and save it",
        ["2"],
        edited=with_sheet_edited(xlsx(["text"], ["=1+1"]), b"</f>", b"</f><v>2</v>"),
    ),
    Case("a.parquet", parquet(text=[*ITEMS, None]), "drop such rows", edited=PARQUET),
    Case("a.parquet", parquet(text=[1, 2], body=ITEMS), "change column=", chosen={"column": "body"}),
    # JSON
    Case("a.jsonl", '["AC",\n"GT"]', "format='json'"),
    Case("a.json", '[["text"], ["AC"], ["GT"]]', "with column=", chosen={"column": "text"}),
    Case("a.json", '[["AC", 1], ["GT", 0]]', "header=False", chosen={"column": 1}),
    Case("a.json", '[["AC", 1], ["GT", 0]]', "header=False", [["AC", 1], ["GT", 0]]),
    Case("a.jsonl", JSONL, "change keep=", given={"keep": "y"}, chosen={"keep": "text"}),
    Case("a.jsonl", JSONL.replace("}", ",}"), "mend it there", edited=JSONL),
    Case("a.json", ARRAY[:-1], "check that the file is whole", edited=ARRAY),
    Case("a.jsonl", '"AC"\n"GT"\n', "leave out column=", given={"column": "x"}, chosen={"column": None}),
    Case("a.jsonl", '{"tokens": [{}], "x": "AC"}', "choose another with column=", ["AC"], chosen={"column": "x"}),
    Case("a.jsonl", JSONL, "change label=", given={"label": "y"}, chosen={"label": None}),
    Case("a.json", f'{{"a": [{{}}], "b": {ARRAY}}}', "with sheet=", chosen={"sheet": "b"}),
    Case("a.json", f'{{"b": {ARRAY}}}', "with sheet=", given={"sheet": "a"}, chosen={"sheet": "b"}),
    Case("a.json", '{"train": {"text": ["AC", "GT"]}}', "with sheet=", chosen={"sheet": "train"}),
    Case("a.json", '{"count": 2, "found": ["AC", "GT"]}', "with sheet=", chosen={"sheet": "found"}),
    Case("a.json", '{"tokens": ["AC", "GT"], "topics": []}', "format='jsonl'", [ITEMS]),
    Case("a.json", '{"text": ["AC", "GT"], "y": [1]}', "even them out", edited='{"text": ["AC", "GT"], "y": [1, 2]}'),
    Case("a.json", '[["x"], []]', "add the missing ones", ["AC"], {"column": "x"}, edited='[["x"], ["AC"]]'),
    # Sequences, molecules and trees
    Case("a.fa", "Export\n" + FASTA, "pass skip=", chosen={"skip": 1}),
    Case("a.fq", "Export\n" + FASTQ, "pass skip=", chosen={"skip": 1}),
    Case("a.fa", ">a\nAC>b\nGT\n", "start each title on a line of its own", edited=FASTA),
    Case("a.fa", ">a\nAC # x\n>b\nGT\n", "put each comment on a line of its own", edited=">a\nAC\n# x\n>b\nGT\n"),
    Case("a.fq", FASTQ[:-2], "check that the file is whole", edited=FASTQ),
    Case("a.smi", "My molecules\nCCO a\nCN b\n", "pass skip=", MOLECULES, chosen={"skip": 1}),
    Case("a.smi", "m1 CCO\nm2 CN\n", "or column=", MOLECULES, chosen={"column": 2}),
    Case("a.smi", "mol name\nCCO a\nCN b\n", "or column=", MOLECULES, chosen={"column": "mol"}),
    Case("a.smi", "CCO,a\nCN,b\n", "check delimiter=", MOLECULES, chosen={"delimiter": ","}),
    Case("a.smi", 'smiles,name\nCCO,"a,b"\nCN,c\n', "format='csv'", MOLECULES),
    Case("a.smi", "smiles id label\nCN a b 1\n", "put tabs", ["CN"], edited="smiles\tid\tlabel\nCN\ta b\t1\n"),
    Case("a.klp", "1 |BT| (x) |BT| (a b) |ET|\n", "choose one with column=", TREES, chosen={"column": 2}),
    Case("a.klp", "(a b)\n", "check format=", TREES, chosen={"format": "trees"}),
    Case("a.conllu", conllu((1, "AC", "_"), (2, "GT", "_")), "shape='sequence'", [ITEMS]),
    Case("a.conllu", SENTENCE, "pass shape=", TREES, {"shape": "tree"}, {"shape": "plain"}),
    Case("a.conllu", SENTENCE * 2, "put a blank line", TREES * 2, edited=f"{SENTENCE}\n{SENTENCE}"),
    Case("a.conllu", conllu((1, "a", 1), (2, "b", 1)), "give a root the head 0", TREES, edited=SENTENCE),
    Case("a.conllu", "1\ta\n2\tb\n", "give each word ten", TREES, {"column": "lemma"}, edited=SENTENCE),
    Case("a.conllu", SENTENCE.replace("\n", "\tx\n"), "give each word ten", TREES, edited=SENTENCE),
    Case("a.conllu", SENTENCE, "with column=", TREES, {"column": "xpos"}, {"column": "lemma"}),
    Case("a.smi", "CCO a\nCN b\nTotal 2\n", "remove that line", MOLECULES, edited="CCO a\nCN b\n"),
    Case("a", {"1.txt": FASTA}, "format='fasta'"),
    Case("a", {"1.txt": "> quoted"}, "format='document'", ["> quoted"]),
    Case("a", {"1.fa": FASTA, "notes": "x"}, "move it away", edited={"1.fa": FASTA}, renamed="b"),
    Case("a", {"1.fa": ">AC", "2": "GT"}, "format='document'", [">AC", "GT"]),
    Case("a.conll", "AC O\nGT\n", "give every word the same columns", [ITEMS], edited="AC O\nGT O\n"),
    Case("a.conll", "AC O\nGT O\n", "leave out shape=", [ITEMS], {"shape": "lct"}, {"shape": None}),
    Case("a", {"x/1": "AC", "y/1": "GT"}, "'folder'", ["AC"], {"where": {"label": "x"}}, {"where": {"folder": "x"}}),
]
WARNINGS = [
    Case("a.csv", "text,n\nAC\nGT,2\n", "remove a row that is a comment", edited=CSV),
    Case("a.csv", "text,n\n# AC\n", "give it all its cells", ["# AC"], edited="n,text\n,# AC\n"),
    Case("a.csv", "text,id\n# in May, 2020\nAC,a\nGT,b\n", "remove it", edited=CSV),
    Case("a.csv", CSV + "mol/l,\n", "remove any that is a total or a row of units", edited=CSV),
    Case("a.csv", "text,\nAC,x\nGT,\n", "name those columns", edited="text,note\nAC,x\nGT,\n"),
    Case("a.csv", "y,text\nx,AC\nX,GT\n", "list that too", ITEMS, {"where": {"y": "x"}}, {"where": {"y": ["x", "X"]}}),
    Case("a.xlsx", xlsx(*ROWS[:2], ["Total"]), "give it an item", edited=xlsx(*ROWS[:2], ["Total", "GT"])),
    Case("a.xlsx", xlsx(*ROWS[:2], ["b", "GT", "x"]), "clear them", edited=XLSX),
    Case("a.xlsx", xlsx(["text"], [datetime.date(2020, 3, 1)]), "as text", ["MAR1"], edited=xlsx(["text"], ["MAR1"])),
    Case("a.jsonl", '{"text": ["AC", "GT"], "label": [0, 1]}', "format='json'"),
    Case("a.json", '{"text": ["AC"], "y": [0], "n": 1}', "remove the other keys", ["AC"], edited='{"text": ["AC"]}'),
    Case("a.json", f'{{"text": "query", "hits": {ARRAY}}}', "their key as sheet=", chosen={"sheet": "hits"}),
    Case("a.fa", ">1\nnot good\n", "as lines of text", ["not good"], edited="not good\n", renamed="a.txt"),
    Case("a.fa", ">a\nAC2\n>b\nGT2\n", "remove any that count positions", edited=FASTA),
    Case("a", {"1": "AC", "LICENSE": "GT"}, "rename any", edited={"1": "AC", "2": "GT"}, renamed="b"),
    Case("a", {"x/1": "AC", "y": "GT"}, "move each into one", edited={"x/1": "AC", "y/1": "GT"}, renamed="b"),
]


def follow(case, message, write):
    assert case.advice in message.rpartition("; ")[2] and "\n" not in message
    spelt = re.findall(r"(\w+)=('[^']*'|\d+|False)", case.advice)
    arguments = case.given | {name: ast.literal_eval(value) for name, value in spelt} | case.chosen
    path = write(case.renamed or case.name, case.content if case.edited is None else case.edited)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert gk.read(path, **arguments).items == case.items


@pytest.mark.parametrize("case", ERRORS, ids=lambda case: f"{case.name} {case.advice}")
def test_the_advice_of_an_error(read, write, case):
    with pytest.raises(ReadError) as raised:
        read(case.name, case.content, **case.given)
    follow(case, str(raised.value), write)


@pytest.mark.parametrize("case", WARNINGS, ids=lambda case: f"{case.name} {case.advice}")
def test_the_advice_of_a_warning(read, write, case):
    with pytest.warns(UserWarning) as caught:
        read(case.name, case.content, **case.given)
    follow(case, str(caught[0].message), write)
